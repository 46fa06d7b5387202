//! Allocating and freeing alone, beside CubeCL's memory manager. No memory is touched.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cubecl_ir::MemoryDeviceProperties;
use cubecl_server::memory_management::{
    ErrorGraph, MemoryConfiguration, MemoryManagement, MemoryManagementOptions, PageUpdate,
};
use cubecl_server::storage::BytesStorage;
use millpond::backend::{Properties, Simulated};
use millpond::{Pool, PoolOptions};

use crate::kernels::Failure;
use crate::{median, mib, target};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
const ALIGNMENT: usize = 256;
const TIME_FOR_ONE_RUN: Duration = Duration::from_millis(500);

/// A slot, and the size of the buffer that replaces the one in it.
type Trace = Vec<(usize, usize)>;

fn traces() -> [(&'static str, usize, Trace); 5] {
    let mut state = 1u64;
    let mut below = move |bound: usize| {
        state =
            state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 33) as usize % bound
    };
    let layer = [3 * MIB, 3 * MIB, 48 * MIB, 48 * MIB, 3 * MIB, 12 * MIB, 16 * KIB, 256];
    let mut random = |slots: usize, least: usize, doublings: usize| {
        let size = |fraction, doubling: usize| (least + fraction) << doubling;
        let slot = |index: usize, chosen| if index < slots { index } else { chosen };
        Vec::from_iter(
            (0..slots + 100_000)
                .map(|index| (slot(index, below(slots)), size(below(least), below(doublings)))),
        )
    };
    [
        ("one buffer of 1 MiB", 1, vec![(0, MIB); 1000]),
        ("a layer's sizes", 8, layer.into_iter().enumerate().cycle().take(1000).collect()),
        ("4,000 of 1 MiB, in turn", 4000, (0..8000).map(|index| (index % 4000, MIB)).collect()),
        ("1,000 of 256 B to 1 MiB", 1000, random(1000, 256, 12)),
        ("100,000 of 256 B to 16 KiB", 100_000, random(100_000, 256, 6)),
    ]
}

/// Nanoseconds for one allocation and free, after every slot has been filled and some replaced.
fn play<T>(slots: usize, trace: &Trace, mut allocate: impl FnMut(usize) -> T) -> f64 {
    let mut live = Vec::from_iter((0..slots).map(|_| None));
    let mut replace = |&(slot, size): &(usize, usize)| {
        live[slot] = None;
        live[slot] = Some(allocate(size));
    };
    // With 100,000 buffers CubeCL takes a millisecond for each.
    trace.iter().take(slots + 5000).for_each(&mut replace);
    let (began, mut done) = (Instant::now(), 0);
    for part in
        trace[slots..].chunks(500).cycle().take_while(|_| began.elapsed() < TIME_FOR_ONE_RUN)
    {
        part.iter().for_each(&mut replace);
        done += part.len();
    }
    began.elapsed().as_secs_f64() * 1e9 / done as f64
}

fn ours(slots: usize, trace: &Trace) -> Result<(f64, usize), Failure> {
    let device = Simulated::new(Properties {
        sub_allocates: true,
        alignment: ALIGNMENT,
        ..Properties::default()
    });
    let queue = Pool::with_options(device.clone(), PoolOptions::new().budget(1 << 40))
        .queue(device.queue(true))?;
    Ok((play(slots, trace, |size| queue.allocate(size).expect("there is room")), device.peak()))
}

fn cubecl(slots: usize, trace: &Trace) -> (f64, usize) {
    let mut manager = MemoryManagement::from_configuration(
        BytesStorage::default(),
        &MemoryDeviceProperties::new(2048 << 20, ALIGNMENT as u64),
        MemoryConfiguration::default(),
        Arc::default(),
        MemoryManagementOptions::new("bench"),
    );
    let mut failures = ErrorGraph::default();
    let allocate = |size| {
        manager.reserve(size as u64, PageUpdate::Allow, &mut failures).expect("there is room")
    };
    (play(slots, trace, allocate), manager.memory_report().usage().bytes_reserved as usize)
}

pub fn compare(rounds: usize) -> Result<(), Failure> {
    println!(
        "| trace | millpond, ns | CubeCL, ns | millpond, MiB | CubeCL, MiB |\n|---|---|---|---|---|"
    );
    for (name, slots, trace) in traces() {
        let runs = (0..if slots > 10_000 { 1 } else { rounds })
            .map(|_| Ok([ours(slots, &trace)?, cubecl(slots, &trace)]));
        let runs = runs.collect::<Result<Vec<_>, Failure>>()?;
        let [time, their_time] =
            [0, 1].map(|who| median(runs.iter().map(|run| run[who].0).collect()));
        let [size, their_size] =
            [0, 1].map(|who| median(runs.iter().map(|run| mib(run[who].1)).collect()));
        println!("| {name} | {time:.0} | {their_time:.0} | {size:.1} | {their_size:.1} |");
        target(&format!("{name}: time over CubeCL's"), time / their_time, 0.5);
        target(&format!("{name}: reserved over CubeCL's"), size / their_size, 1.0);
    }
    Ok(())
}
