use std::time::Duration;

use super::slabs;
use crate::Size;
use crate::backend::Properties;

/// How a [`Pool`](crate::Pool) is bounded. The defaults need no tuning.
#[derive(Clone, Debug)]
#[must_use]
pub struct PoolOptions {
    budget: Option<usize>,
    cache_limit: usize,
    headroom: f64,
    steps_in_flight: usize,
    any_queue: bool,
    pub(super) idle: Duration,
}

impl Default for PoolOptions {
    fn default() -> Self {
        Self::new()
    }
}

impl PoolOptions {
    /// The defaults.
    pub const fn new() -> Self {
        Self {
            budget: None,
            cache_limit: usize::MAX,
            headroom: 0.06,
            steps_in_flight: 2,
            any_queue: false,
            idle: Duration::from_secs(5),
        }
    }

    /// The most bytes that the pool ever has from the driver: live, cached and in flight.
    ///
    /// The default is nine tenths of the device's memory. Where that is the machine's own or is not
    /// known, it is at most three quarters of the machine's, or of the cgroup's limit.
    pub const fn budget(self, bytes: usize) -> Self {
        Self { budget: Some(bytes), ..self }
    }

    /// The most bytes to keep in unused allocations, once their work has ended. The default is none.
    pub const fn cache_limit(self, bytes: usize) -> Self {
        Self { cache_limit: bytes, ..self }
    }

    /// The share by which the pool may exceed its peak of live bytes before it gives up memory of
    /// the wrong size, waiting for that if need be. The default is 0.06. With [`f64::INFINITY`] it
    /// waits only at the budget.
    pub const fn headroom(self, share: f64) -> Self {
        Self { headroom: share.max(0.0), ..self }
    }

    /// How many of a queue's [steps](crate::Step) may be unfinished, the open one included. The
    /// default is 2, and the least is 1.
    pub const fn steps_in_flight(self, steps: usize) -> Self {
        Self { steps_in_flight: steps, ..self }
    }

    /// Counts every buffer as used on every queue, for a runtime that cannot tell which were. With
    /// several queues, a dropped buffer then waits for a fence on each.
    ///
    /// A queue that is registered after the first drop must be ordered after the others' work.
    pub const fn any_queue(self) -> Self {
        Self { any_queue: true, ..self }
    }

    /// Memory that goes unused for this long, or at most twice that, is released with no call from
    /// the program. The default is 5 seconds. With [`Duration::MAX`] the pool needs no thread.
    pub const fn idle_release(self, after: Duration) -> Self {
        Self { idle: after, ..self }
    }
}

/// The options and the device's properties, settled.
#[derive(Clone, Copy)]
pub struct Limits {
    pub budget: usize,
    pub cache: usize,
    pub headroom: f64,
    pub steps: usize,
    pub any_queue: bool,
    pub largest: usize,
    pub alignment: usize,
    pub sub_allocates: bool,
}

impl Limits {
    pub fn new(options: &PoolOptions, device: &Properties) -> Self {
        let &Properties { alignment, transfer_unit, sub_allocates, .. } = device;
        assert!(
            alignment.is_power_of_two()
                && transfer_unit.is_power_of_two()
                && transfer_unit <= alignment,
            "the alignment ({alignment}) and the transfer unit ({transfer_unit}) of {} must be powers \
             of two, and the first no smaller",
            device.name
        );
        let budget = options.budget.unwrap_or_else(|| default_budget(device, host_memory()));
        Self {
            budget: budget.min(usize::MAX / 4) / alignment * alignment,
            cache: options.cache_limit,
            headroom: options.headroom,
            steps: options.steps_in_flight.max(1),
            any_queue: options.any_queue,
            largest: device.largest.min(slabs::MAX_LEN) / alignment * alignment,
            alignment,
            sub_allocates,
        }
    }
}

fn host_memory() -> usize {
    "100%".parse().map_or(usize::MAX, |Size(bytes)| bytes)
}

fn default_budget(device: &Properties, host: usize) -> usize {
    match device.memory {
        Some(own) if !device.shares_host_memory => own / 10 * 9,
        own => own.map_or(usize::MAX, |own| own / 10 * 9).min(host / 4 * 3),
    }
}

#[test]
fn the_default_budget_comes_from_the_device_or_the_machine() {
    for (memory, shares_host_memory, budget) in
        [(Some(800), false, 720), (Some(800), true, 300), (Some(100), true, 90), (None, false, 300)]
    {
        let device = Properties { memory, shares_host_memory, ..Properties::default() };
        assert_eq!(default_budget(&device, 400), budget);
    }
}
