//! `mapped_files`, `shared_memory`, `copy_on_write` and `unattributed`.

use std::collections::HashMap;

use millpond_record::{Figures, Kind, Mode, Split};

use super::{MIB, matters};
use crate::finding::{Cause, Finding};
use crate::history::{Group, History, quantile};
use crate::trend::{self, Trend};
use crate::words::size;

pub fn find(history: &History) -> impl Iterator<Item = Finding> {
    [files(history), shared(history), copied(history), unattributed(history)].into_iter().flatten()
}

/// The most that all groups of a kind held together, and the largest of them.
fn largest<'a>(history: &'a History, kind: Kind) -> Option<(u64, &'a Group<'a>)> {
    let groups = || history.groups.iter().filter(move |group| group.kind == kind);
    let part = |split: &Split| if kind == Kind::File { split.files } else { split.shared };
    // A file that was unmapped during a look at the process comes once more, without its stack.
    let mut by_name = HashMap::new();
    for group in groups() {
        let most: &mut u64 = by_name.entry(group.name).or_default();
        *most = group.most(|at| at.resident).max(*most);
    }
    let has_stack = |group: &Group| !history.place(group, |most| most.resident).stack.is_empty();
    let rank = |group: &Group| (has_stack(group), group.most(|at| at.resident));
    let (&name, _) = by_name.iter().max_by_key(|&(name, bytes)| (bytes, name))?;
    let group = groups().filter(|group| group.name == name).max_by_key(|&group| rank(group))?;
    let total = by_name.into_values().fold(0, u64::saturating_add);
    Some((total.min(history.moments.iter().map(|moment| part(&moment.split)).max()?), group))
}

fn named(history: &History, group: &Group, finding: Finding) -> Finding {
    let share = size(group.most(|at| at.resident).min(finding.bytes));
    Finding {
        evidence: format!("{} {share} of it is {}.", finding.evidence, group.name),
        place: history.place(group, |most| most.resident),
        ..finding
    }
}

/// The pages of programs and libraries are in the split, and are no finding.
fn files(history: &History) -> Option<Finding> {
    let (bytes, group) = largest(history, Kind::File)?;
    let evidence = "Pages of mapped files count as resident once they have been read.";
    let advice = "This is no leak. The kernel takes these pages back when memory is short. To see a \
                  lower figure, call `madvise(MADV_DONTNEED)` on parts that are done with.";
    let finding = Finding::new(Cause::MappedFiles, bytes, evidence.into(), advice);
    matters(history, bytes, 16 * MIB).then(|| named(history, group, finding))
}

fn shared(history: &History) -> Option<Finding> {
    let (bytes, group) = largest(history, Kind::Shared)?;
    let curve = history.curve(|split| split.shared);
    let evidence = format!("The kernel cannot take shared memory back.{}", course(&curve));
    let advice = "Close and unlink segments that are done with. For a DataLoader, lower `num_workers` \
                  or `prefetch_factor`, and `.clone()` what you keep of a batch. No allocator can help.";
    let finding = Finding::new(Cause::SharedMemory, bytes, evidence, advice);
    matters_or_grows(history, bytes, &curve).then(|| named(history, group, finding))
}

fn copied(history: &History) -> Option<Finding> {
    let bytes = history.moments.iter().map(|moment| moment.split.copied).max()?;
    let copied = |figures: &Figures| figures.copied;
    let source = history.owners().max_by_key(|group| group.most(copied));
    let source = source.filter(|group| group.most(copied) > 0);
    let mut evidence =
        "Forked children have written to pages that they shared with their parent, and \
                        each has its own copy now."
            .to_owned();
    if source.is_some() {
        evidence += " This line made most of what was copied.";
    }
    let advice = "In Python even reading an object writes its reference count. Keep such data in a \
                  NumPy or Arrow array and not in a list, and call `gc.freeze()` before forking. No \
                  allocator can help.";
    matters(history, bytes, 16 * MIB).then(|| Finding {
        place: source.map(|group| history.place(group, copied)).unwrap_or_default(),
        estimated: true,
        ..Finding::new(Cause::CopyOnWrite, bytes, evidence, advice)
    })
}

fn unattributed(history: &History) -> Option<Finding> {
    let curve = history.curve(|split| split.unattributed);
    // A brief reading may be a block that came and went during one look at the process.
    let bytes = quantile(&curve, 0.9).max(curve.iter().rev().take(3).map(|point| point.1).min()?);
    let evidence = format!("No hook saw this memory being made.{}", course(&curve));
    let advice = "Look for raw `mmap` system calls, a driver, or a runtime with a heap of its own, \
                  such as Go's. `strace -f -k -e trace=mmap` shows who maps it.";
    let is_untraced = bytes > history.moments.last()?.split.live;
    let counts =
        matters_or_grows(history, bytes, &curve) || is_untraced && !course(&curve).is_empty();
    (history.run.mode() != Mode::Outside && counts).then(|| Finding {
        estimated: true,
        ..Finding::new(Cause::Unattributed, bytes, evidence, advice)
    })
}

fn matters_or_grows(history: &History, bytes: u64, curve: &[(u64, u64)]) -> bool {
    matters(history, bytes, 16 * MIB)
        || bytes >= 16 * MIB && matches!(trend::of(curve), Trend::Growing { .. })
}

fn course(curve: &[(u64, u64)]) -> String {
    match trend::of(curve) {
        Trend::Growing { per_second, .. } => {
            format!(" It is still rising, by {} a minute.", size((per_second * 60.0) as u64))
        }
        _ => String::new(),
    }
}
