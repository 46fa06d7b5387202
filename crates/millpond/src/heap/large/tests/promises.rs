//! What the heap promises on a machine where everything works.

use super::*;
use crate::os::GIB;

fn program() -> Program {
    Program::on(Machine::default())
}

#[test]
fn resident_memory_follows_the_live_peak_and_is_rarely_faulted_in_again() {
    let mut program = program();
    program.churn(48, 1500, |program| assert!(program.os().resident() <= program.peak + SLACK));
    assert!(program.os().counts.borrow().faulted < 2 * program.peak);
    assert!(program.heap.totals().moved > program.peak);
}

#[test]
fn survivors_in_every_frame_do_not_pin_the_rest() {
    let mut program = program();
    (0..800).for_each(|_| program.allocate(plain(250 * KIB)).unwrap());
    (0..800).rev().filter(|index| index % 8 != 0).for_each(|index| program.free(index));
    (0..10).for_each(|_| program.allocate(plain(16 * MIB)).unwrap());
    assert!(program.os().resident() <= program.peak + 16 * MIB);

    program.heap.trim();
    program.os().fill_huge_frames();
    assert!(program.os().resident() <= 160 * MIB + 100 * 256 * KIB + 2 * MIB);
}

#[test]
fn reuse_in_place_makes_no_system_call() {
    let mut program = program();
    for size in [100 * KIB, 3 * MIB, 50 * MIB] {
        let mut cycle = || {
            program.allocate(plain(size)).unwrap();
            program.free(0);
            program.os().counts.borrow().calls
        };
        assert_eq!(cycle(), cycle());
    }
}

#[test]
fn a_sparse_table_costs_what_is_written_and_is_not_cached() {
    for zeroed in [false, true] {
        let mut program = program();
        program.allocate(plain(400 * MIB)).unwrap();
        program.heap.examine_trials();
        program.free(0);

        let start = program.heap.allocate(Request { zeroed, ..plain(8 * GIB) }).unwrap();
        for _ in 0..1000 {
            let at = start + program.draw() * 4;
            program.os().write(Span::at(at, 1), |_| 1);
        }
        program.heap.examine_trials();
        program.os().fill_huge_frames();
        assert!(program.os().resident() < 16 * MIB);
        program.heap.free(start).unwrap();
        assert!(program.heap.cached() < 16 * MIB);
    }
}

#[test]
fn many_barely_used_blocks_get_few_huge_pages() {
    for size in [MIB, 8 * MIB, 100 * MIB] {
        let program = program();
        for _ in 0..500 {
            program.os().write(Span::at(program.heap.allocate(plain(size)).unwrap(), 1), |_| 1);
        }
        assert!(program.os().resident() < 70 * MIB);
    }
}

#[test]
fn a_block_that_is_being_filled_earns_huge_pages() {
    let program = program();
    let start = program.heap.allocate(plain(GIB)).unwrap();
    assert!(program.heap.take_unwatched_trials());
    for part in Span::at(start, GIB).pieces(4 * FRAME) {
        program.os().write(part, |_| 1);
        program.heap.examine_trials();
    }
    assert!(program.os().counts.borrow().small_faults * 4 * KIB <= 16 * MIB);
}

#[test]
fn a_collapse_does_not_refill_what_was_dropped_since_the_frame_was_full() {
    let program = program();
    let start = program.heap.allocate(plain(GIB)).unwrap().down(FRAME);
    program.os().write(Span::at(start, 8 * FRAME), |_| 1);
    program.os().discarded_meanwhile.set(Span::at(start + FRAME + MIB, 6 * FRAME));
    assert!(program.heap.examine_trials());
    assert_eq!(program.os().resident(), 2 * FRAME);
}

#[test]
fn only_recycled_memory_is_cleared() {
    let mut program = program();
    program.allocate(Request { zeroed: true, ..plain(10 * MIB) }).unwrap();
    assert_eq!(program.os().counts.borrow().zeroed, 0);
    program.free(0);
    program.allocate(Request { zeroed: true, ..plain(30 * MIB) }).unwrap();
    // And the page that times a fault.
    assert_eq!(program.os().counts.borrow().zeroed, 12 * MIB + 4 * KIB);
}

#[test]
fn a_big_block_grows_without_being_copied() {
    let mut program = program();
    program.allocate(plain(100 * MIB)).unwrap();
    program.allocate(plain(MIB)).unwrap();
    let before = program.live[0].start;
    program.resize(0, 200 * MIB).unwrap();
    let moved = program.live[1].start;
    program.resize(1, 300 * MIB).unwrap();
    assert!(before != moved && moved == program.live[1].start);
    assert!(program.os().counts.borrow().copied <= 2 * FRAME);
}

#[test]
fn blocks_that_grow_by_small_steps_are_rarely_copied() {
    let mut program = program();
    (0..16).for_each(|_| program.allocate(plain(64 * KIB)).unwrap());
    for size in (64 * KIB..=MIB).step_by(8 * KIB) {
        (0..16).for_each(|_| program.resize(0, size).unwrap());
    }
    assert!(program.os().counts.borrow().copied <= 8 * 16 * MIB);
    assert!(program.heap.totals().live <= 16 * MIB * 6 / 5);
}

#[test]
fn a_block_that_grew_a_little_fits_its_last_hole() {
    let mut program = program();
    for size in [1500 * KIB, 64 * KIB] {
        program.allocate(plain(size)).unwrap();
    }
    let hole = program.live[0].start;
    program.free(0);
    program.allocate(plain(1504 * KIB)).unwrap();
    assert_eq!(program.live[1].start, hole);
}

#[test]
fn equal_blocks_start_at_different_page_offsets() {
    let program = program();
    let offsets = (0..16).map(|_| program.heap.allocate(plain(4 * MIB)).unwrap().0 % (4 * KIB));
    assert!(offsets.collect::<std::collections::BTreeSet<_>>().len() >= 12);
}

#[test]
fn the_limit_counts_live_blocks_and_the_cache_gives_way() {
    let mut program = program();
    program.heap.ledger.set_limit(100 * MIB);
    (0..9).for_each(|_| program.allocate(plain(10 * MIB)).unwrap());
    assert_eq!(program.allocate(plain(10 * MIB)), Err(Refusal::Limit));
    assert_eq!(program.resize(0, 20 * MIB), Err(Refusal::Limit));
    program.free_all();
    program.allocate(Request { zeroed: true, ..plain(99 * MIB) }).unwrap();
    assert!(program.os().resident() <= 101 * MIB);
}

#[test]
fn only_the_start_of_a_live_block_can_be_freed() {
    let program = program();
    for size in [100 * KIB, 5 * MIB] {
        let start = program.heap.allocate(plain(size)).unwrap();
        for wrong in [start + 16, start + 64 * KIB, start + 100 * GIB] {
            assert_eq!(program.heap.free(wrong), Err(NotLive));
        }
        assert_eq!(program.heap.free(start), Ok(()));
        assert_eq!(program.heap.free(start), Err(NotLive));
    }
}

#[test]
fn absurd_sizes_are_refused() {
    let mut program = program();
    program.allocate(plain(MIB)).unwrap();
    for size in [usize::MAX, isize::MAX as usize, 2048 * GIB] {
        assert_eq!(program.allocate(plain(size)), Err(Refusal::System));
        assert_eq!(program.resize(0, size), Err(Refusal::System));
    }
    program.check();
}
