//! The checks that every back end must pass. Call [`check`] from one of your tests.

use crate::backend::Backend;
use crate::{Buffer, Pool, PoolError, PoolOptions, Queue};

const MIB: usize = 1 << 20;

type Check<B> = fn(&[Queue<B>]) -> Result<(), PoolError>;

/// Runs all checks, each on a new pool of at most 128 MiB, and panics if one fails.
///
/// `open` gives the back end and one or more of its queues. Give two, and one that is out of order,
/// if the device has them.
pub fn check<B: Backend>(open: impl Fn() -> (B, Vec<B::Queue>)) {
    let queues = |budget: usize| {
        let (backend, raw) = open();
        let pool = Pool::with_options(backend, PoolOptions::new().budget(budget));
        Vec::from_iter(raw.into_iter().map(|raw| pool.queue(raw).expect("a few queues")))
    };
    let checks: [(&str, Check<B>); 5] = [
        ("transfers keep bytes", transfers_keep_bytes),
        ("an upload never overtakes", an_upload_never_overtakes),
        ("no queue reuses early", no_queue_reuses_early),
        ("the budget is whole and hard", the_budget_is_whole_and_hard),
        ("steps release what they hold", steps_release_what_they_hold),
    ];
    for (name, check) in checks {
        check(&queues(128 * MIB)).unwrap_or_else(|error| panic!("{name}: {error}"));
    }
    for seed in 0..4 {
        random_schedule(&queues(4 * MIB), seed, 400)
            .unwrap_or_else(|error| panic!("seed {seed}: {error}"));
    }
}

fn pattern(seed: u64, len: usize) -> Vec<u8> {
    let period = Vec::from_iter(
        (0..251).map(|index| (seed.wrapping_mul(index + 77) >> 3) as u8 ^ index as u8),
    );
    let mut bytes = period.repeat(len.div_ceil(period.len()));
    bytes.truncate(len);
    bytes
}

fn contents<B: Backend>(queue: &Queue<B>, buffer: &Buffer<B>) -> Result<Vec<u8>, PoolError> {
    let mut bytes = vec![0; buffer.len()];
    queue.read(buffer, 0, &mut bytes).map(|()| bytes)
}

fn copy_of<B: Backend>(queue: &Queue<B>, source: &Buffer<B>) -> Result<Buffer<B>, PoolError> {
    let mut copy = queue.allocate(source.len())?;
    queue.copy((source, 0), (&mut copy, 0), source.len()).map(|()| copy)
}

/// Gives the queue work that takes a while, which widens any race.
fn delay<B: Backend>(queue: &Queue<B>) -> Result<[Buffer<B>; 2], PoolError> {
    let (source, mut target) = (queue.allocate(24 * MIB)?, queue.allocate(24 * MIB)?);
    (0..4).try_for_each(|_| queue.copy((&source, 0), (&mut target, 0), 24 * MIB))?;
    Ok([source, target])
}

fn transfers_keep_bytes<B: Backend>(queues: &[Queue<B>]) -> Result<(), PoolError> {
    for queue in queues {
        assert!(contents(queue, &queue.upload(&[])?)?.is_empty());
        let lens = [64, 64, 4096, 100_000 * 16, 20 * MIB];
        let buffers = lens.map(|len| queue.upload(&pattern(len as u64, len)));
        for (buffer, len) in buffers.into_iter().zip(lens) {
            let (mut buffer, mut expected) = (copy_of(queue, &buffer?)?, pattern(len as u64, len));
            queue.write(&mut buffer, len - 32, &[7; 16])?;
            expected[len - 32..][..16].fill(7);
            assert!(contents(queue, &buffer)? == expected, "{len} bytes were changed");
            let mut part = [0; 32];
            queue.read(&buffer, len - 48, &mut part)?;
            assert_eq!(part, expected[len - 48..][..32]);
        }
    }
    Ok(())
}

fn an_upload_never_overtakes<B: Backend>(queues: &[Queue<B>]) -> Result<(), PoolError> {
    for queue in queues {
        let (mut buffer, _slow) = (queue.upload(&pattern(1, 4096))?, delay(queue)?);
        let before = copy_of(queue, &buffer)?;
        queue.write(&mut buffer, 0, &pattern(2, 4096))?;
        assert!(contents(queue, &before)? == pattern(1, 4096), "an upload overtook a copy");
    }
    Ok(())
}

fn no_queue_reuses_early<B: Backend>(queues: &[Queue<B>]) -> Result<(), PoolError> {
    for (first, second) in
        queues.iter().flat_map(|first| queues.iter().map(move |second| (first, second)))
    {
        for (len, heir) in [(4096, first), (4096, second), (MIB, first), (MIB, second)] {
            let (source, _slow) = (first.upload(&pattern(1, len))?, delay(first)?);
            let copy = copy_of(first, &source)?;
            first.submit()?;
            drop(source);
            let mut next = heir.allocate(len)?;
            second.write(&mut next, 0, &pattern(2, len))?;
            second.finish()?;
            assert!(contents(first, &copy)? == pattern(1, len), "memory was reused too early");
        }
    }
    Ok(())
}

fn the_budget_is_whole_and_hard<B: Backend>(queues: &[Queue<B>]) -> Result<(), PoolError> {
    let pool = queues[0].pool();
    for (queue, count) in queues.iter().cycle().zip([16, 4, 64, 8]) {
        let mut buffers =
            (0..count).map(|_| queue.allocate(128 * MIB / count)).collect::<Result<Vec<_>, _>>()?;
        buffers.iter_mut().try_for_each(|buffer| queue.write(buffer, 0, &[1; 64]))?;
        assert!(matches!(queue.allocate(1), Err(PoolError::OverBudget { .. })));
    }
    assert!(queues[0].allocate(usize::MAX).is_err());
    assert_eq!(pool.stats().peak_reserved, 128 * MIB);
    pool.finish()?;
    assert_eq!((pool.trim()?, pool.stats().reserved), (128 * MIB, 0));
    Ok(())
}

fn steps_release_what_they_hold<B: Backend>(queues: &[Queue<B>]) -> Result<(), PoolError> {
    let object = std::sync::Arc::new(());
    for queue in queues {
        for _ in 0..50 {
            let step = queue.step()?;
            // The pool's own thread may be about to drop one more.
            assert!(std::sync::Arc::strong_count(&object) <= 3, "too many steps are in flight");
            step.hold(object.clone());
            step.upload(&[1; 4096])?;
        }
        queue.finish()?;
    }
    let stats = queues[0].pool().stats();
    assert_eq!((stats.held, stats.buffers, stats.staged), (0, 0, 0));
    Ok(())
}

/// Allocates, uploads, copies, drops and reads at random on all the queues, which are one pool's. It
/// panics if a buffer's contents are wrong or the budget is passed. Threads may run it at once.
pub fn random_schedule<B: Backend>(
    queues: &[Queue<B>],
    seed: u64,
    operations: usize,
) -> Result<(), PoolError> {
    let mut state = seed;
    let mut below = |bound: usize| {
        state =
            state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 33) as usize % bound
    };
    let (pool, mut live) = (queues[0].pool(), Vec::<(Buffer<B>, u64)>::new());
    let largest = (pool.stats().budget / 4).min(MIB);
    for _ in 0..operations {
        let (queue, chosen) = (&queues[below(queues.len())], below(live.len().max(1)));
        let made = match below(if live.is_empty() { 1 } else { 12 }) {
            0..3 => {
                let (seed, len) =
                    (below(1 << 30) as u64, (largest >> below(8)) / 4 * (2 + below(3)) / 16 * 16);
                queues[below(queues.len())].allocate(len).and_then(|mut buffer| {
                    queue.write(&mut buffer, 0, &pattern(seed, len)).map(|()| Some((buffer, seed)))
                })
            }
            3..6 => {
                let (source, seed) = live.swap_remove(chosen);
                copy_of(queue, &source).map(|copy| Some((copy, seed)))
            }
            6 | 7 => {
                let (buffer, seed) = live.swap_remove(chosen);
                assert!(
                    contents(queue, &buffer)? == pattern(seed, buffer.len()),
                    "a buffer was changed"
                );
                Ok(None)
            }
            8 => queue.step().map(|step| step.hold(live.swap_remove(chosen).0)).map(|()| None),
            9 => queue.submit().map(|()| None),
            10 => queue.finish().map(|()| None),
            _ => pool.trim().map(|_| None),
        };
        match made {
            Ok(made) => live.extend(made),
            Err(PoolError::OverBudget { .. } | PoolError::Refused { .. }) => {
                live.truncate(live.len() / 2)
            }
            Err(error) => return Err(error),
        }
    }
    for (buffer, seed) in live {
        assert!(
            contents(&queues[0], &buffer)? == pattern(seed, buffer.len()),
            "a buffer was changed"
        );
    }
    let stats = pool.stats();
    assert!(stats.peak_reserved <= stats.budget, "{stats:?}");
    Ok(())
}
