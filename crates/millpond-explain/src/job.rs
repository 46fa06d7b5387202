//! The verdicts on the ranks of one job, together.

use std::collections::HashMap;

use crate::words::{self, file_name, per_minute, size};
use crate::{Finding, Verdict};

/// A rank differs if it is this far from the median, and by a quarter of it.
const LEAST_BYTES: u64 = 16 << 20;

pub struct Member {
    pub name: String,
    pub verdict: Verdict,
}

/// What several members have at one line.
pub struct Shared<'a> {
    /// The worst of them.
    pub finding: &'a Finding,
    /// Their indices, in order.
    pub members: Vec<usize>,
}

pub struct Job<'a> {
    pub members: &'a [Member],
    /// The most important first.
    pub findings: Vec<Shared<'a>>,
    /// Members that are unlike most, each with how.
    pub outliers: Vec<(usize, Vec<String>)>,
}

impl<'a> Job<'a> {
    pub fn of(members: &'a [Member]) -> Self {
        let (mut findings, mut known) = (Vec::<Shared>::new(), HashMap::new());
        for (index, member) in members.iter().enumerate() {
            for finding in &member.verdict.findings {
                // Machines may keep the program in different folders.
                let line = finding
                    .place
                    .stack
                    .first()
                    .map(|at| (&at.function, file_name(&at.file), at.line));
                let at = *known.entry((finding.cause, line)).or_insert(findings.len());
                if at == findings.len() {
                    findings.push(Shared { finding, members: Vec::new() });
                }
                let shared = &mut findings[at];
                shared.finding = std::cmp::max_by_key(shared.finding, finding, |one| one.rank());
                shared
                    .members
                    .extend(Some(index).filter(|index| shared.members.last() != Some(index)));
            }
        }
        findings.sort_by_key(|shared| std::cmp::Reverse(shared.finding.rank()));
        let mut job = Self { members, findings, outliers: Vec::new() };
        let all = (0..members.len()).zip(job.differences());
        job.outliers = all.filter(|(_, differences)| !differences.is_empty()).collect();
        job
    }

    /// The lower of the two in the middle, so that of two members the larger is the one that differs.
    pub fn median(&self, of: fn(&Verdict) -> u64) -> u64 {
        let mut all = Vec::from_iter(self.members.iter().map(|member| of(&member.verdict)));
        all.sort_unstable();
        all.get(all.len().saturating_sub(1) / 2).copied().unwrap_or(0)
    }

    pub fn is_healthy(&self) -> bool {
        self.members.iter().all(|member| member.verdict.is_healthy())
    }

    /// By member.
    fn differences(&self) -> Vec<Vec<String>> {
        let peak: fn(&Verdict) -> u64 = |verdict| verdict.peak.split.resident();
        let growth: fn(&Verdict) -> u64 = |verdict| (verdict.growth_per_second * 60.0) as u64;
        let [usual_peak, usual_growth] = [peak, growth].map(|of| self.median(of));
        let is_far = |own: u64, usual: u64| own.abs_diff(usual) >= LEAST_BYTES.max(usual / 4);
        let ending = |verdict: &Verdict| (verdict.run.ending, verdict.run.status);
        let mut endings = HashMap::new();
        self.members
            .iter()
            .for_each(|member| *endings.entry(ending(&member.verdict)).or_insert(0) += 1);

        let of_member = |Member { verdict, .. }: &Member| {
            let ends_alone = 2 * endings[&ending(verdict)] < self.members.len();
            let differences = [
                ends_alone.then(|| {
                    format!(
                        "it {} {}",
                        words::ending(&verdict.run),
                        words::millis(verdict.duration_ms)
                    )
                }),
                is_far(peak(verdict), usual_peak).then(|| {
                    format!("its peak is {}, against {}", size(peak(verdict)), size(usual_peak))
                }),
                is_far(growth(verdict), usual_growth).then(|| {
                    let [own, usual] =
                        [growth(verdict), usual_growth].map(|rate| per_minute(rate as f64 / 60.0));
                    format!("it grows by {own}, against {usual}")
                }),
            ];
            Vec::from_iter(differences.into_iter().flatten())
        };
        let mut all = Vec::from_iter(self.members.iter().map(of_member));
        let rare =
            self.findings.iter().filter(|shared| 2 * shared.members.len() <= self.members.len());
        for Shared { finding, members } in rare.filter(|shared| !shared.finding.cause.is_harmless())
        {
            let line =
                finding.place.stack.first().map(|frame| format!(" at {}", words::frame(frame)));
            let said = format!("it has {}{}", finding.cause.name(), line.unwrap_or_default());
            members.iter().for_each(|&member| all[member].push(said.clone()));
        }
        all
    }
}
