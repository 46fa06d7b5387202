//! Placement against a model with one cell for each unit.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const UNIT: usize = 256;
const UNITS: usize = 512;
const KINDS: [Kind; 3] = [Kind::Warm, Kind::Hollow, Kind::Vacant];

fn cells(span: Span) -> std::ops::Range<usize> {
    span.start.0 / UNIT..span.end.0 / UNIT
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn extents_match_the_model(steps in prop::collection::vec((0..4, 0..3usize, 1..40usize, 0..4u32), 1..200)) {
        let mut extents = Extents::new(vec![Node::default(); 1]);
        extents.seed(Span::at(Offset(0), UNITS * UNIT), Kind::Vacant);
        let mut model = [Some(Kind::Vacant); UNITS];
        let mut taken: Vec<Id> = Vec::new();
        for (action, kind, number, align_log) in steps {
            if extents.spare() < 2 {
                extents.adopt(vec![Node::default(); 2 * extents.capacity() + 2]);
            }
            let (kind, len, align) = (KINDS[kind], number * UNIT, UNIT << align_log);
            match action {
                0 | 1 => if let Some((id, span)) = extents.best_fit(kind, len, align) {
                    assert_eq!((span.len(), span.start.0 % align), (len, 0));
                    assert!(model[cells(span)].iter().all(|&cell| cell == Some(kind)));
                    model[cells(span)].fill(None);
                    taken.push(extents.take(id, span));
                } else {
                    let roomy = 2 * (len + align) / UNIT;
                    assert!(!model.windows(roomy).any(|run| run.iter().all(|&cell| cell == Some(kind))));
                },
                2 if !taken.is_empty() => {
                    let id = taken.swap_remove(number % taken.len());
                    model[cells(extents.get(id).span)].fill(Some(kind));
                    extents.give(id, kind);
                }
                _ => if let Some(&id) = taken.last().filter(|&&id| extents.get(id).span.len() > len) {
                    let at = extents.get(id).span.start + len;
                    taken.push(extents.split(id, at));
                },
            }
            let all = extents.checked();
            let seen = all.iter().flat_map(|extent| cells(extent.span).map(|_| extent.kind));
            assert!(seen.eq(model));
            assert_eq!(all.iter().filter(|extent| extent.kind.is_none()).count(), taken.len());
        }
    }
}

#[test]
fn the_tightest_hole_is_chosen() {
    let mut extents = Extents::new(vec![Node::default(); 16]);
    extents.seed(Span::at(Offset(0), 1 << 20), Kind::Vacant);
    let mut holes = Vec::new();
    for len in [9000, 8300, 8200, 8400, 4000] {
        let (id, span) = extents.best_fit(Kind::Vacant, len + 1, 1).unwrap();
        let id = extents.take(id, span);
        extents.split(id, span.start + len);
        holes.push(extents.give(id, Kind::Warm).id);
    }
    assert_eq!(extents.best_fit(Kind::Warm, 8250, 1).unwrap().0, holes[1]);
    assert_eq!(extents.best_fit(Kind::Warm, 9001, 1), None);
}

#[test]
fn pieces_are_cut_at_multiples() {
    let span = |start, end| Span::between(Offset(start), Offset(end));
    assert!(span(3, 17).pieces(8).eq([span(3, 8), span(8, 16), span(16, 17)]));
    assert_eq!(span(8, 8).pieces(8).count(), 0);
}
