//! A time-stepping loop on the system's `malloc`. Its fields are large and short-lived, and each
//! stage leaves a small record in a log. Under glibc the records land between the fields and keep
//! the holes apart, so memory grows although almost nothing stays alive.
//!
//! `examples/fragment` runs it with and without millpond.

use std::time::{Duration, Instant};

const FIELDS: usize = 24;
const STEPS: usize = 8;
const MIB: f64 = (1 << 20) as f64;

/// Aligned for vector instructions, as the buffers of PyTorch and OpenCL are.
#[derive(Clone, Copy)]
#[repr(align(128))]
struct Cells([f64; 16]);

fn main() {
    let started = Instant::now();
    let mut log = Vec::new();
    let mut checksum = 0.0;
    for mesh_kib in [400, 1200, 3000, 700, 2000, 4000] {
        for step in 0..STEPS {
            let mut fields = Vec::new();
            for field in 0..FIELDS {
                fields.push(vec![Cells([(step + field) as f64; 16]); mesh_kib * 8]);
                log.push(format!("step {step}, field {field}"));
                log.push("-".repeat(40 + field));
            }
            checksum += fields.iter().flatten().map(|cells| cells.0[0]).sum::<f64>();
        }
    }
    let (seconds, peak) = (started.elapsed().as_secs_f64(), memory("VmHWM:"));
    std::thread::sleep(Duration::from_secs(4));
    let later = memory("VmRSS:");
    let records = log.len();
    println!(
        "{seconds:.2} s, peak {peak:4.0} MiB, 4 s later {later:4.0} MiB ({records} records, checksum {checksum})"
    );
}

fn memory(field: &str) -> f64 {
    let status = std::fs::read_to_string("/proc/self/status").expect("this example needs Linux");
    let kib = status.lines().find_map(|line| line.strip_prefix(field)?.trim().strip_suffix(" kB"));
    kib.and_then(|kib| kib.parse::<f64>().ok()).expect("the kernel reports it") * 1024.0 / MIB
}
