//! Long runs, and their end.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Instant;

use millpond::PoolOptions;

use crate::kernels::wgpu::OnWgpu;
use crate::kernels::{Device, Failure, Shape};
use crate::{median, mib, target};

fn resident() -> Result<f64, Failure> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let kib =
        status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.split_whitespace().next());
    Ok(mib(kib.ok_or("no RssAnon")?.parse::<usize>()? << 10))
}

/// Each step uploads twice, and runs a kernel.
pub fn steps<D: Device>(open: fn(PoolOptions) -> Result<D, Failure>) -> Result<(), Failure> {
    let (device, shape) =
        (open(PoolOptions::new())?, Shape { heads: 4, queries: 1, keys: 1, width: 16 });
    let queue = device.queue();
    let after = |steps| {
        for _ in 0..steps {
            let step = queue.step()?;
            let (on_device, x) = (step.upload(&shape.bytes())?, step.upload(&[0; 256])?);
            device.launch(
                "project",
                [&on_device, &x, &x, &*step.allocate(256)?],
                shape.inputs(),
            )?;
        }
        let stats = queue.pool().stats();
        queue.finish()?;
        Ok::<_, Failure>((
            resident()?,
            stats.allocations + stats.buffers,
            stats.fences + stats.held,
        ))
    };
    let (before, began) = (after(5000)?, Instant::now());
    let (later, name) =
        (after(100_000)?, std::any::type_name::<D::Backend>().rsplit("::").next().unwrap_or(""));
    println!(
        "{name}: {:.0} µs a step, and {} objects in flight",
        began.elapsed().as_secs_f64() * 10.0,
        later.2
    );
    target(&format!("{name}: MiB added by 100,000 steps"), later.0 - before.0, 1.0);
    target(&format!("{name}: allocations added"), later.1 as f64 - before.1 as f64, 0.0);
    Ok(())
}

/// On wgpu each buffer is an object of the driver's.
pub fn fill_and_end(is_kept: bool) -> Result<(), Failure> {
    let device = OnWgpu::open(PoolOptions::new())?;
    if is_kept {
        device.queue().pool().clone().process_wide();
    }
    drop((0..100_000).map(|_| device.queue().allocate(256)).collect::<Result<Vec<_>, _>>()?);
    println!("ending");
    Ok(())
}

pub fn exit(rounds: usize) -> Result<(), Failure> {
    let milliseconds = |case| {
        let mut child = Command::new(std::env::current_exe()?)
            .args([case, "1"])
            .stdout(Stdio::piped())
            .spawn()?;
        BufReader::new(child.stdout.as_mut().ok_or("no pipe")?).read_line(&mut String::new())?;
        let began = Instant::now();
        child
            .wait()?
            .success()
            .then(|| began.elapsed().as_secs_f64() * 1000.0)
            .ok_or(Failure::from("it failed"))
    };
    let runs = (0..rounds).map(|_| Ok([milliseconds("exit-kept")?, milliseconds("exit-dropped")?]));
    let runs = runs.collect::<Result<Vec<_>, Failure>>()?;
    let [kept, dropped] = [0, 1].map(|which| median(runs.iter().map(|run| run[which]).collect()));
    println!(
        "Exit with 100,000 cached buffers: {kept:.0} ms process-wide, {dropped:.0} ms releasing them"
    );
    target("time over releasing them", kept / dropped, 0.1);
    Ok(())
}
