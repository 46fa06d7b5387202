//! Threads and their scratch memory, under the budget.

use std::sync::{Mutex, PoisonError};

use candle_core::{Result, bail};
use millpond::Size;

use super::vectors::LANES;

/// Less work than this, in multiplications, does not repay waking a thread.
const LEAST_WORK: usize = 1 << 18;

/// Zeroed arrays that begin on cache lines.
pub struct Arrays<const N: usize> {
    numbers: Vec<f32>,
    lengths: [usize; N],
}

impl<const N: usize> Arrays<N> {
    pub fn bytes(lengths: [usize; N]) -> usize {
        let numbers: usize = lengths.iter().map(|len| len.next_multiple_of(LANES)).sum();
        (numbers + LANES) * size_of::<f32>()
    }

    pub fn new(lengths: [usize; N]) -> Self {
        Self { numbers: vec![0.0; Self::bytes(lengths) / size_of::<f32>()], lengths }
    }

    pub fn all(&mut self) -> [&mut [f32]; N] {
        let skipped = self.numbers.as_ptr().align_offset(LANES * size_of::<f32>());
        let mut rest = &mut self.numbers[skipped..];
        self.lengths.map(|len| {
            let array = rest.split_off_mut(..len.next_multiple_of(LANES));
            &mut array.expect("`bytes` counted it")[..len]
        })
    }
}

/// How many threads, of `each` bytes, to use for some work.
pub fn count(budget: usize, each: usize, multiplications: usize) -> Result<usize> {
    if budget < each {
        bail!(
            "these shapes need {} of scratch, and the budget is {}. Raise it with `with_scratch`",
            Size(each),
            Size(budget)
        );
    }
    let useful = multiplications.div_ceil(LEAST_WORK).max(1);
    Ok(rayon::current_num_threads().min(budget / each).min(useful))
}

/// The calling thread is one of the `workers`, so that work begins before the others wake.
pub fn share<Task, const N: usize>(
    workers: usize,
    lengths: [usize; N],
    tasks: impl Iterator<Item = Task> + Send,
    perform: impl Fn(&mut Arrays<N>, Task) + Sync,
) {
    let tasks = Mutex::new(tasks);
    let work = || {
        let (mut scratch, next) =
            (None, || tasks.lock().unwrap_or_else(PoisonError::into_inner).next());
        while let Some(task) = next() {
            perform(scratch.get_or_insert_with(|| Arrays::new(lengths)), task);
        }
    };
    rayon::in_place_scope(|scope| {
        (1..workers).for_each(|_| scope.spawn(|_| work()));
        work();
    });
}
