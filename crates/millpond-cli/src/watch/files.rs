//! Mapped files and shared memory, counted once however many processes map them.

use std::collections::HashMap;

use millpond_record::{Figures, Kind, Split};
use rangemap::RangeSet;

use super::process::Process;
use super::sites::{SiteId, Sites};
use super::survey::MappedFile;

/// What the latest surveys found.
#[derive(Default)]
pub struct Files(Vec<(SiteId, Kind, u64)>);

fn bytes<'a>(runs: impl IntoIterator<Item = &'a std::ops::Range<u64>>) -> u64 {
    runs.into_iter().map(|run| run.end - run.start).sum()
}

impl Files {
    pub fn of<'a>(processes: impl Iterator<Item = &'a Process>, sites: &mut Sites) -> Self {
        let mut files = HashMap::new();
        for process in processes {
            for file in &process.survey.files {
                let (_, _, resident) = files.entry(file.identity).or_insert_with(|| {
                    let mapper = process.trace.ledger.mapper_of(file.address);
                    let stack = mapper.map(|site| sites.stack_of(site)).unwrap_or_default();
                    let kind = if file.is_shared_memory { Kind::Shared } else { Kind::File };
                    (sites.site(kind, stack, &name(file)), kind, RangeSet::new())
                });
                resident.extend(file.resident.iter().cloned());
            }
        }
        Self(
            files
                .into_values()
                .map(|(site, kind, runs)| (site, kind, bytes(runs.iter())))
                .collect(),
        )
    }

    pub fn split<'a>(
        &self,
        processes: impl Iterator<Item = &'a Process>,
        sites: &mut Sites,
    ) -> Split {
        // Related processes run much the same code, so the one with most stands for all.
        let code = processes.map(|process| {
            let data = process.survey.files.iter().filter(|file| !file.is_shared_memory);
            process.memory.files as i64 - bytes(data.flat_map(|file| &file.resident)) as i64
        });
        let mut split = Split::default();
        for &(site, kind, resident) in &self.0 {
            *if kind == Kind::Shared { &mut split.shared } else { &mut split.files } += resident;
            sites.add_present(site, Figures { resident, ..Figures::default() });
        }
        split.files = split.files.saturating_add_signed(code.max().unwrap_or(0));
        split
    }
}

/// Segments get random names, which would make a site of each.
fn name(file: &MappedFile) -> String {
    match file.name.find(|c: char| c == '_' || c == '-' || c.is_ascii_digit()) {
        _ if file.name == "/dev/zero" => "anonymous shared memory".into(),
        Some(end) if file.is_shared_memory => format!("{}*", &file.name[..end]),
        _ => file.name.clone(),
    }
}
