//! Whatever the reader lets through, every report can be made of it.

use millpond_report::explain::record::*;
use millpond_report::explain::{Budget, History, Measure, Verdict, changes};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use prost::Message;

fn figure() -> impl Strategy<Value = u64> + Clone {
    prop_oneof![2 => Just(0), 8 => 0..1u64 << 30, 1 => 0..3u64, 1 => (1u64 << 60) - 3..1 << 60]
}

/// A message whose fields are all counters.
fn counters<T: Message + Default + std::fmt::Debug>() -> impl Strategy<Value = T> {
    vec(figure(), 11).prop_map(|figures| {
        let mut bytes = Vec::new();
        (1..)
            .zip(figures)
            .for_each(|(tag, it)| prost::encoding::uint64::encode(tag, &it, &mut bytes));
        T::decode(&*bytes).unwrap()
    })
}

fn name() -> impl Strategy<Value = String> {
    const NAMES: &[&str] =
        &["", "a.py", "<frozen importlib>", "/site-packages/", "libmlx.so", "é\0\n<"];
    select(NAMES).prop_map(String::from)
}

prop_compose! {
    fn moment()(
        ms in prop_oneof![60 => 1..600u64, 1 => 1..1u64 << 59],
        split in counters(),
        counts in counters(),
        rows in vec((0..4u32, counters()), 0..4),
        pools in vec((name(), counters()), 0..2),
        sections in vec(name(), 0..2),
        shift in 0..64u32,
        cells in vec(any::<(u64, u32, u32)>(), 0..3),
    ) -> Moment {
        let rows = rows.into_iter().map(|(site, figures)| Row { site, figures }).collect();
        let pool = |(name, figures)| Pool { name, figures, ..Pool::default() };
        let cell = |(gap, resident, live)| Cell { gap, resident, live, pinned_by: Some(1) };
        let cells = cells.into_iter().map(cell).collect();
        let (pools, layout) = (pools.into_iter().map(pool).collect(), Layout { process: 0, shift, cells });
        Moment { ms, split, counts, rows, pools, sections, layout: Some(layout), ..Moment::default() }
    }
}

/// Steady growth takes other paths than noise does.
fn follow(before: &Moment, moment: &mut Moment, rises: bool) {
    moment.ms += before.ms;
    if rises {
        moment.split = before.split.combine(before.split, |bytes, _| bytes + bytes / 16);
        moment.rows.clone_from(&before.rows);
        for row in &mut moment.rows {
            row.figures = row.figures.combine(row.figures, |bytes, _| bytes + bytes / 16);
        }
    }
}

prop_compose! {
    fn recording()(
        frames in vec((name(), name(), name(), 0..3u32), 4),
        sites in vec((0..6, vec(0..4u32, 0..4), name()), 4),
        mut moments in vec(moment(), 0..40),
        command in vec(name(), 0..2),
        (mode, ending) in (0..4, 0..7),
        times in any::<[u64; 5]>(),
        (exits, rises) in any::<(bool, bool)>(),
    ) -> Recording {
        for index in 1..moments.len() {
            follow(&moments[index - 1].clone(), &mut moments[index], rises);
        }
        let [exit_ms, memory_limit, ms, began_ms, peak] = times.map(|time| time >> (time % 64));
        let interruptions = vec![Interruption { section: "test".into(), ms }];
        let run = Run { command, mode, ending, exit_ms, memory_limit, ..Run::default() };
        let frame = |(function, file, module, line)| Frame { function, file, line, module };
        Recording {
            run: Some(Run { exit_began_ms: exits.then_some(ms), interruptions, ..run }),
            frames: frames.into_iter().map(frame).collect(),
            sites: sites.into_iter().map(|(kind, stack, name)| Site { kind, stack, name }).collect(),
            processes: vec![Process { began_ms, ended_ms: Some(ms), peak, ..Process::default() }],
            moments,
        }
    }
}

fn file_of(mut recording: Recording) -> Vec<u8> {
    let (mut bytes, moments) =
        (b"millpond recording 1\n".to_vec(), std::mem::take(&mut recording.moments));
    let pieces =
        moments.into_iter().map(|it| Recording { moments: vec![it], ..Recording::default() });
    for piece in [recording].into_iter().chain(pieces) {
        piece.encode_length_delimited(&mut bytes).unwrap();
    }
    bytes
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, max_shrink_iters: 0, ..Default::default() })]

    #[test]
    fn no_file_makes_a_report_panic(recording in recording(), damage in vec(any::<(Index, u8)>(), 0..3)) {
        let mut bytes = file_of(recording);
        for (place, byte) in damage {
            *place.get_mut(&mut bytes) = byte;
        }
        let Ok((recording, cut)) = read(&bytes[..]) else { return Ok(()) };
        let history = History::new(&recording);
        let verdict = Verdict::of(&history, cut);
        let changes = changes((&history, &verdict), &history, &verdict);
        for changes in [None, Some(&changes)] {
            prop_assert!(!millpond_report::text(&verdict, changes).contains('\0'));
            serde_json::from_str::<serde_json::Value>(&millpond_report::json(&verdict, changes)).unwrap();
            millpond_report::html(&history, &verdict, changes, &|_| None);
        }
        for measure in [Measure::Peak, Measure::End, Measure::Growth, Measure::Churn] {
            millpond_report::pprof(&history, &verdict, measure);
            millpond_report::folded(&history, &verdict, measure);
        }
        Budget { peak: Some(1), growth: Some(1.0) }.judge(&history, &verdict, 2);
    }
}
