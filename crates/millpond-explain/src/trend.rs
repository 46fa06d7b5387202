//! The shape of a curve of live bytes.
//!
//! It is judged by its *floor*: at each time, the least that it will ever be again. Temporaries and
//! the teeth of a sawtooth never lift that, and memory that is kept does.

use crate::history::quantile;

/// Less than this is the noise of sampling, or too little to matter yet.
pub const MIN_RISE: u64 = 384 << 10;
const MIN_SPAN_MS: u64 = 1000;
const MIN_STEPS: usize = 4;
/// A leak for each epoch has few steps.
const LARGE_RISE: u64 = 64 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trend {
    /// It has risen by `rise` since `since_ms`, and still rises at this rate.
    Growing {
        since_ms: u64,
        until_ms: u64,
        rise: u64,
        per_second: f64,
    },
    Levelled {
        at_ms: u64,
        level: u64,
    },
    Neither,
}

/// A point is a time in milliseconds and a value.
pub fn of(curve: &[(u64, u64)]) -> Trend {
    of_estimate(curve, |_, _, _| 0.0, |_| 0)
}

/// `error` gives the standard error of a rise between two times, and `work` how much the program
/// had done by a time.
pub fn of_estimate(
    curve: &[(u64, u64)],
    error: impl Fn(u64, u64, u64) -> f64,
    work: impl Fn(u64) -> u64,
) -> Trend {
    let curve = without_final_release(curve);
    let Some(&(end, _)) = curve.last() else { return Trend::Neither };
    let length = end - curve[0].0;
    let mut floor = curve.to_vec();
    for index in (1..floor.len()).rev() {
        floor[index - 1].1 = floor[index - 1].1.min(floor[index].1);
    }
    let at =
        |ms: u64| floor[..floor.partition_point(|point| point.0 <= ms)].last().map_or(0, |p| p.1);
    let first_above =
        |level| floor.iter().find(|point| point.1 > level).map_or(end, |point| point.0);
    // The very last points are their own floor, whatever happens to be live in them.
    let settled = end - length / 50;
    let level = at(settled);
    if level < MIN_RISE {
        return Trend::Neither;
    }
    let start = first_above(level / 50);
    let mut earlier = curve.iter().take_while(|point| point.0 < start);
    if earlier.any(|point| point.1 >= level / 3 * 2) {
        // It has been about this high before, and came down again.
        return Trend::Neither;
    }

    // A site that fills quickly and then drips is judged after its filling.
    let starts = [start, start + (settled - start) / 3];
    let growing = starts.into_iter().find_map(|start| {
        let (span, rise) = (settled - start, level - at(start));
        let steps = floor.windows(2).filter(|pair| pair[0].0 >= start && pair[1].1 > pair[0].1);
        let steps = steps.count();
        if span < MIN_SPAN_MS.max(length / 5)
            || rise < MIN_RISE
            || steps < if rise >= LARGE_RISE { MIN_STEPS - 1 } else { MIN_STEPS }
        {
            return None;
        }
        // The floor of mere noise rises toward the end too, as fewer points are left to lower it.
        let gaps = curve.iter().zip(&floor).filter(|(point, _)| point.0 >= start);
        let gaps = Vec::from_iter(gaps.map(|(point, floor)| (point.0, point.1 - floor.1)));
        let by_third = |value: &dyn Fn(u64) -> u64| {
            [0, 1, 2].map(|n| {
                value(start + span * (n + 1) / 3).saturating_sub(value(start + span * n / 3))
            })
        };
        let (thirds, done) = (by_third(&at), by_third(&work));
        // A leak slows down with its program, which it may itself be slowing.
        let slowdown = |n: usize| (done[0] as f64 / done[n].max(1) as f64).clamp(1.0, 3.0);
        let paced = [0, 1, 2].map(|n| thirds[n] as f64 * slowdown(n));
        // The last stretch is long enough to hold a few steps.
        let last = (span / 10).max(span.saturating_mul(5) / steps as u64).min(span / 3);
        let expected = rise as f64 * last as f64 / span as f64 / slowdown(2).sqrt();
        let steady = paced.iter().all(|&third| third >= rise as f64 / 10.0)
            && paced[2] >= paced[1] / 2.0
            && thirds[1] + thirds[2] >= 3 * quantile(&gaps, 0.5)
            && paced[2] >= 2.5 * error(settled - span / 3, settled, thirds[2])
            && (level - at(settled - last)) as f64 >= expected / 3.0;
        let per_second = (thirds[1] + thirds[2]) as f64 * 1500.0 / span as f64;
        steady.then_some(Trend::Growing { since_ms: start, until_ms: end, rise, per_second })
    });
    growing.unwrap_or_else(|| {
        let slack =
            (level / 20).max(3 * error(start.midpoint(settled), settled, 0) as u64).min(level / 4);
        let at_ms = first_above(level - slack);
        let stayed = end - at_ms >= (length / 20).max(500);
        if stayed { Trend::Levelled { at_ms, level } } else { Trend::Neither }
    })
}

/// How far the usual value has dropped, from an earlier quarter of the curve to its last.
pub fn fall(curve: &[(u64, u64)]) -> u64 {
    let quarters = curve.chunks(curve.len().div_ceil(4).max(1));
    let usual = Vec::from_iter(quarters.map(|quarter| quantile(quarter, 0.1)));
    usual.iter().max().zip(usual.last()).map_or(0, |(most, last)| most - last)
}

/// A program frees what it has kept when its main function returns, just before its exit.
pub fn without_final_release(curve: &[(u64, u64)]) -> &[(u64, u64)] {
    let Some(&(end, last)) = curve.last() else { return curve };
    let ending = curve.partition_point(|point| end - point.0 > (end / 8).clamp(300, 5000));
    let highest = (ending.saturating_sub(1)..curve.len()).max_by_key(|&index| curve[index].1);
    match highest {
        Some(index) if last < curve[index].1 / 8 * 7 => &curve[..=index],
        _ => curve,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Twenty seconds of a function from seconds to MiB.
    fn trend(mib: impl Fn(f64) -> f64) -> Trend {
        let point = |ms| (ms, (mib(ms as f64 / 1000.0).max(0.0) * 1048576.0) as u64);
        of(&(0..=20_000).step_by(100).map(point).collect::<Vec<_>>())
    }

    #[track_caller]
    fn assert_grows_by_a_mib_a_second(mib: impl Fn(f64) -> f64) {
        let Trend::Growing { per_second, .. } = trend(&mib) else { panic!("{:?}", trend(mib)) };
        assert!((per_second / 1048576.0 - 1.0).abs() < 0.2, "{per_second}");
    }

    #[test]
    fn kept_memory_is_growth_at_its_rate_after_warm_up() {
        assert_grows_by_a_mib_a_second(|t| t);
        assert_grows_by_a_mib_a_second(|t| t - 12.0);
        assert_grows_by_a_mib_a_second(|t| t + 500.0 * t.min(2.0));
        assert_grows_by_a_mib_a_second(|t| t + (t * 2.0).fract() * 8.0);
        assert_grows_by_a_mib_a_second(|t| (t / 2.0).floor() * 2.0);
        assert_grows_by_a_mib_a_second(|t| if t < 19.5 { t } else { 0.0 });
    }

    #[test]
    fn a_cache_that_has_filled_is_level() {
        for full in [1.0, 8.0, 17.0] {
            assert!(matches!(trend(|t| t.min(full)), Trend::Levelled { .. }), "{full}");
        }
        assert!(matches!(trend(|t| 100.0 * (1.0 - (-t / 4.0).exp())), Trend::Levelled { .. }));
    }

    #[test]
    fn a_sawtooth_is_never_growth() {
        for period in [0.7, 2.01, 5.02, 6.7, 10.1, 11.0] {
            for base in [0.0, 50.0] {
                let found = trend(|t| base + t % period * 10.0);
                assert!(!matches!(found, Trend::Growing { .. }), "{period} {base} {found:?}");
            }
        }
    }
}
