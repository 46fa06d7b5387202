//! Random programs on random machines, whose calls fail at random.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use super::*;
use crate::os::fake::Moves;

#[derive(Clone, Debug)]
enum Step {
    Allocate(Request),
    Free(Index),
    Resize(Index, usize),
    Release(usize),
    Examine,
    Alter(Index),
}

fn size() -> impl Strategy<Value = usize> {
    prop_oneof![
        4 => (0..9u32, 64 * KIB..128 * KIB).prop_map(|(doublings, size)| size << doublings),
        1 => (1..6usize, 0..3usize).prop_map(|(frames, less)| frames * FRAME - less * 4 * KIB),
    ]
}

fn step() -> impl Strategy<Value = Step> {
    let align = select(vec![16, 16, 16, 64, 128, 4 * KIB, 64 * KIB, FRAME, 4 * FRAME]);
    prop_oneof![
        8 => (size(), align, any::<bool>()).prop_map(|(size, align, zeroed)| Step::Allocate(Request { size, align, zeroed })),
        7 => any::<Index>().prop_map(Step::Free),
        4 => (any::<Index>(), size()).prop_map(|(index, size)| Step::Resize(index, size)),
        1 => size().prop_map(Step::Release),
        1 => Just(Step::Examine),
        1 => any::<Index>().prop_map(Step::Alter),
    ]
}

prop_compose! {
    fn machine()(
        page_size in select(vec![4 * KIB, 16 * KIB, 64 * KIB]),
        huge_pages: bool,
        huge_fault in select(vec![Duration::ZERO, SLOW_FAULT]),
        moves in select(vec![Moves::Work, Moves::Work, Moves::Work, Moves::Fail, Moves::Unsafe]),
        address_limit in select(vec![usize::MAX, usize::MAX, 96 * MIB]),
        mapping_limit in select(vec![65_530, 65_530, 16]),
        fail_one_in in select(vec![0, 4, 12, 50]),
        seed: u64,
    ) -> Machine {
        Machine { page_size, huge_pages, huge_fault, moves, address_limit, mapping_limit, fail_one_in, seed }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 600, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn live_blocks_never_overlap_or_change(
        machine in machine(),
        foreign in prop::collection::vec(0..64usize, 0..3),
        steps in prop::collection::vec(step(), 1..150),
    ) {
        let mut program = Program::on(machine);
        foreign.iter().for_each(|frame| program.os().occupy(ZONE.start + frame * FRAME));
        let healthy = machine.fail_one_in == 0 && machine.address_limit == usize::MAX;
        for step in steps {
            let count = program.live.len();
            let mut outcome = Ok(());
            match step {
                Step::Allocate(request) => outcome = program.allocate(request),
                Step::Free(index) if count > 0 => program.free(index.index(count)),
                Step::Resize(index, size) if count > 0 => outcome = program.resize(index.index(count), size),
                Step::Alter(index) if count > 0 => {
                    let block = program.live[index.index(count)];
                    program.heap.note_altered(Span::at(block.start + block.request.size / 2, 1));
                    assert!(program.heap.blocks.get(ZONE, block.start).unwrap().altered);
                }
                Step::Release(bytes) => program.heap.release(bytes),
                _ => _ = program.heap.examine_trials(),
            }
            assert!(outcome.is_ok() || !healthy);
            program.check();
        }
        program.free_all();
        program.heap.trim();
        program.check();
        if healthy {
            assert!(program.os().resident() <= program.heap.cached() + 2 * FRAME);
            assert!(program.heap.cached() < MIB);
        }
    }
}
