//! Machines that lack something: the heap stays correct, and as lean.

use super::*;
use crate::os::fake::Moves;

fn stays_lean(machine: Machine) -> Program {
    let mut program = Program::on(machine);
    program.churn(48, 800, |program| assert!(program.os().resident() <= program.peak + SLACK));
    program.check();
    program
}

#[test]
fn when_moves_fail() {
    assert_eq!(
        stays_lean(Machine { moves: Moves::Fail, ..Machine::default() }).heap.totals().moved,
        0
    );
}

#[test]
fn when_moves_are_unsafe() {
    assert_eq!(
        stays_lean(Machine { moves: Moves::Unsafe, ..Machine::default() }).heap.totals().moved,
        0
    );
}

#[test]
fn without_huge_pages_at_any_page_size() {
    for page_size in [4 * KIB, 16 * KIB, 64 * KIB] {
        let program = stays_lean(Machine { huge_pages: false, page_size, ..Machine::default() });
        assert!(program.os().counts.borrow().faulted < 2 * program.peak);
    }
}

#[test]
fn scarce_huge_pages_are_left_for_later() {
    let mut program = stays_lean(Machine { huge_fault: SLOW_FAULT, ..Machine::default() });
    program.free_all();
    program.heap.trim();
    let began = program.os().now();
    (0..16).for_each(|_| program.allocate(plain(32 * MIB)).unwrap());
    assert!(program.os().now() - began <= 16 * SLOW_FAULT, "more than the probes were huge");

    let small = program.heap.trials.bytes();
    for _ in 0..100 {
        program.os().counts.borrow_mut().time += 10 * SLOW_FAULT;
        program.heap.examine_trials();
    }
    assert!((10..20).contains(&((small - program.heap.trials.bytes()) / FRAME)));
}

#[test]
fn when_mappings_run_short() {
    let mut program = Program::on(Machine { mapping_limit: 64, ..Machine::default() });
    program.churn(48, 800, |program| {
        assert!(program.os().mapping_count() <= 64);
        assert!(program.os().resident() <= program.peak + SLACK);
    });
}

#[test]
fn under_an_address_limit_freed_addresses_come_back() {
    let mut program = Program::on(Machine { address_limit: 256 * MIB, ..Machine::default() });
    for mib in (130..245).step_by(10) {
        program.allocate(plain(mib * MIB)).unwrap();
        program.allocate(plain(100 * KIB)).unwrap();
        program.free(program.live.len() - 2);
        if program.live.len() > 2 {
            program.free(0);
        }
    }
    assert_eq!(program.allocate(plain(257 * MIB)), Err(Refusal::System));
    program.check();
}
