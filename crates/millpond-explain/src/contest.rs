//! One command on several allocators, and which of them to use.

use millpond_record::Split;

use crate::History;
use crate::history::quantile;
use crate::words::size;

/// A smaller difference is not worth a change of allocator, even if it is real.
const LEAST_SHARE: f64 = 0.05;
const LEAST_BYTES: f64 = 8.0 * 1048576.0;
const LEAST_SECONDS: f64 = 0.02;
/// With fewer runs, ranges are apart by chance too often.
const LEAST_RUNS: usize = 3;

pub struct Contest {
    pub command: Vec<String>,
    /// The first is what the command gets without a preload.
    pub entrants: Vec<Entrant>,
}

#[derive(Default)]
pub struct Entrant {
    pub name: String,
    pub library: Option<String>,
    /// What to put in front of the command to use it.
    pub launcher: String,
    pub trials: Vec<Trial>,
    /// Why it has no trials.
    pub failure: Option<String>,
}

/// Memory is what the kernel cannot take back: anonymous, shared and swapped.
pub struct Trial {
    pub seconds: f64,
    pub faults: u64,
    pub peak: u64,
    /// The median of the run's last tenth, which teardown does not move.
    pub last: u64,
    /// Milliseconds and bytes.
    pub curve: Vec<(u64, u64)>,
}

impl Trial {
    pub fn new(history: &History, seconds: f64, faults: u64) -> Self {
        let curve = history.curve(Split::unreclaimable);
        let ending = history.index_at(history.duration_ms() / 10 * 9);
        let peak = curve.iter().map(|point| point.1).max().unwrap_or(0);
        Self { seconds, faults, peak, last: quantile(&curve[ending..], 0.5), curve }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Figure {
    Seconds,
    Peak,
    Last,
    Faults,
}

#[derive(Clone, Copy)]
pub struct Spread {
    pub least: f64,
    pub median: f64,
    pub most: f64,
}

impl Figure {
    pub const ALL: [Self; 4] = [Self::Seconds, Self::Peak, Self::Last, Self::Faults];

    pub fn of(self, trial: &Trial) -> f64 {
        match self {
            Self::Seconds => trial.seconds,
            Self::Peak => trial.peak as f64,
            Self::Last => trial.last as f64,
            Self::Faults => trial.faults as f64,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Seconds => "time",
            Self::Peak => "peak memory",
            Self::Last => "final memory",
            Self::Faults => "page faults",
        }
    }

    pub fn show(self, value: f64) -> String {
        match self {
            Self::Seconds => format!("{value:.2} s"),
            Self::Peak | Self::Last if value == 0.0 => "too brief".into(),
            Self::Peak | Self::Last => size(value as u64),
            Self::Faults => format!("{value:.0}"),
        }
    }
}

impl Entrant {
    /// It has trials.
    pub fn spread(&self, figure: Figure) -> Spread {
        let mut values = Vec::from_iter(self.trials.iter().map(|trial| figure.of(trial)));
        values.sort_by(f64::total_cmp);
        let last = values.len() - 1;
        let median = values[last / 2].midpoint(values[last.div_ceil(2)]);
        Spread { least: values[0], median, most: values[last] }
    }

    /// Each of its runs is better than any of the other's, and by enough to matter.
    fn beats(&self, other: &Self, figure: Figure) -> bool {
        let (own, theirs) = (self.spread(figure), other.spread(figure));
        let least = if figure == Figure::Seconds { LEAST_SECONDS } else { LEAST_BYTES };
        own.most < theirs.least
            && theirs.median - own.median >= least.max(theirs.median * LEAST_SHARE)
    }

    /// Such as `time 1.00 s against 2.00 s`, for each figure in which it beats the other.
    fn gains_over(&self, other: &Self) -> Vec<String> {
        let won = DECIDING.into_iter().filter(|&figure| self.beats(other, figure));
        let words = |figure: Figure| {
            let [own, theirs] = [self, other].map(|one| figure.show(one.spread(figure).median));
            format!("{} {own} against {theirs}", figure.name())
        };
        won.map(words).collect()
    }
}

/// In the order in which they decide.
const DECIDING: [Figure; 3] = [Figure::Seconds, Figure::Peak, Figure::Last];

pub struct Advice<'a> {
    /// None if the runs cannot tell.
    pub choice: Option<&'a Entrant>,
    pub sentences: Vec<String>,
}

impl Contest {
    pub fn finishers(&self) -> impl Iterator<Item = &Entrant> + Clone {
        self.entrants.iter().filter(|entrant| !entrant.trials.is_empty())
    }

    /// No allocator is favoured, except that a tie goes to the one that needs no change.
    pub fn advice(&self) -> Advice<'_> {
        let all = Vec::from_iter(self.finishers());
        let none = |why: &str| Advice { choice: None, sentences: vec![why.into()] };
        if all.len() < 2 {
            return none(
                "Fewer than two allocators were measured, so there is nothing to compare.",
            );
        } else if all.iter().any(|entrant| entrant.trials.len() < LEAST_RUNS) {
            return none(
                "With fewer than three runs each, a difference cannot be told from noise.",
            );
        }
        let (usual, mut best) = (all[0], all.clone());
        for figure in DECIDING {
            let rivals = best.clone();
            best.retain(|entrant| !rivals.iter().any(|rival| rival.beats(entrant, figure)));
        }
        let cost = |entrant: &Entrant| {
            let medians = DECIDING.map(|figure| entrant.spread(figure).median);
            if entrant.gains_over(usual).is_empty() { f64::MAX } else { medians[0] * medians[1] }
        };
        best.sort_by(|one, other| cost(one).total_cmp(&cost(other)));
        let choice = Some(best[0]).filter(|&best| cost(best) < f64::MAX).unwrap_or(usual);

        let (name, others) = (&choice.name, all.iter().filter(|other| other.name != choice.name));
        let mut sentences = vec![match &choice.gains_over(usual)[..] {
            [] => format!("Stay on {name}."),
            gains => format!("Use {name}. Beside {}, it has {}.", usual.name, gains.join(", ")),
        }];
        let (mut ties, mut beaten, mut drawbacks) = (Vec::new(), Vec::new(), Vec::new());
        for other in others {
            match (&other.gains_over(choice)[..], &choice.gains_over(other)[..]) {
                ([], []) => ties.push(&*other.name),
                ([], _) => beaten.push(&*other.name),
                (gains, _) => {
                    drawbacks.push(format!("But {} has {}.", other.name, gains.join(", ")))
                }
            }
        }
        if !ties.is_empty() {
            let ties = ties.join(", ");
            sentences.push(format!("Its difference from {ties} is noise, or too small to matter."));
        }
        if !beaten.is_empty() {
            sentences.push(format!("It does better than {}.", beaten.join(", ")));
        }
        sentences.extend(drawbacks);
        Advice { choice: Some(choice), sentences }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each entrant has its times, and its peak in MiB.
    fn advice(entrants: &[(&str, &[f64], u64)]) -> String {
        let entrants = entrants.iter().map(|&(name, times, mib)| {
            let trial =
                |&seconds| Trial { seconds, faults: 0, peak: mib << 20, last: 0, curve: vec![] };
            Entrant {
                name: name.into(),
                trials: times.iter().map(trial).collect(),
                ..Entrant::default()
            }
        });
        Contest { command: Vec::new(), entrants: entrants.collect() }.advice().sentences.join(" ")
    }

    const FAST: &[f64] = &[1.0, 1.1, 1.2];
    const SLOW: &[f64] = &[2.0, 2.1, 2.2];

    #[test]
    fn noise_is_called_noise() {
        let said = advice(&[("glibc", &[1.15, 1.4, 1.5], 100), ("millpond", FAST, 97)]);
        assert_eq!(
            said,
            "Stay on glibc. Its difference from millpond is noise, or too small to matter."
        );
        assert!(
            advice(&[("glibc", &[9.0], 900), ("millpond", &[1.0], 100)]).contains("from noise")
        );
    }

    #[test]
    fn millpond_can_lose() {
        let said =
            advice(&[("glibc", SLOW, 500), ("millpond", SLOW, 100), ("jemalloc", FAST, 200)]);
        assert!(
            said.starts_with("Use jemalloc. Beside glibc, it has time 1.10 s against 2.10 s"),
            "{said}"
        );
        assert!(
            said.contains("But millpond has peak memory 100.0 MiB against 200.0 MiB."),
            "{said}"
        );
        assert!(
            advice(&[("glibc", FAST, 100), ("millpond", SLOW, 100)])
                .starts_with("Stay on glibc. It does")
        );
    }

    #[test]
    fn memory_decides_among_the_fastest() {
        let said =
            advice(&[("glibc", FAST, 500), ("tcmalloc", FAST, 300), ("millpond", FAST, 100)]);
        assert!(
            said.starts_with("Use millpond.") && said.ends_with("than glibc, tcmalloc."),
            "{said}"
        );
    }
}
