//! One close look at a process: its resident pages, laid over what its tracer has said.
//!
//! This is the slow part of watching, and runs on a thread of its own.

use std::collections::HashSet;
use std::ops::Range;

use rangemap::RangeMap;
use rustc_hash::FxHashMap;

use super::kernel;
use super::layout::Sketch;
use super::ledger::{Claim, Sample};
use super::pages::{self, Area, Pages, Runs};
use super::sites::SiteId;

/// Less free memory than this between two samples is ordinary slack.
const MIN_HOLE: u64 = 64 << 10;
const GPU_DRIVERS: [(&str, &str); 8] = [
    ("/libcuda.so", "CUDA"),
    ("/dev/nvidia", "NVIDIA"),
    ("/libamdhip64", "ROCm"),
    ("/dev/kfd", "ROCm"),
    ("/libze_intel_gpu", "Level Zero"),
    ("/libigdrcl", "Intel OpenCL"),
    ("/dev/dri/", "DRM"),
    ("/dev/dxg", "DirectX"),
];

#[derive(Default)]
pub struct Job {
    pub id: u32,
    pub claims_shared: bool,
    pub wants_sketch: bool,
    pub ring_inode: Option<u64>,
    pub samples: Vec<(u64, Sample)>,
    /// The parent's samples from before the fork.
    pub inherited: Vec<(u64, Sample)>,
    pub claims: RangeMap<u64, Claim>,
    /// Addresses around blocks whose mapping no hook saw.
    pub arenas: Vec<Range<u64>>,
}

/// Anonymous bytes that are neither blocks nor an allocator's.
#[derive(Clone, Copy, Default)]
pub struct Rest {
    pub stacks: u64,
    pub static_data: u64,
    pub tracer: u64,
    pub unattributed: u64,
    /// Shared with a relative that counts it.
    pub elsewhere: u64,
}

pub struct MappedFile {
    pub identity: ((u32, u32), u64),
    pub name: String,
    pub is_shared_memory: bool,
    pub address: u64,
    /// Offsets in the file.
    pub resident: Vec<Range<u64>>,
}

#[derive(Default)]
pub struct Survey {
    /// The kernel's total when the look began.
    pub anonymous: u64,
    pub rest: Rest,
    /// Resident runs that nothing in the job explains.
    pub unexplained: Vec<Range<u64>>,
    /// Samples whose resident weight is new or has changed.
    pub samples: Vec<(u64, Sample)>,
    /// The program's own mappings, with their anonymous resident bytes. None for a file's.
    pub mappings: Vec<(Range<u64>, Claim, Option<u64>)>,
    pub pinned: FxHashMap<SiteId, u64>,
    pub copied: FxHashMap<SiteId, u64>,
    pub files: Vec<MappedFile>,
    pub sketch: Option<Sketch>,
    pub gpu_driver: Option<&'static str>,
    /// The process has become a program that the tracer did not enter.
    pub lost_ring: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Use {
    Unknown,
    Known,
    Stack,
    StaticData,
    Tracer,
}

/// None if the process has ended, or its pages are not ours to read.
pub fn take(mut job: Job) -> Option<Survey> {
    job.id = kernel::thread_with_memory(job.id);
    let anonymous = kernel::memory(job.id).anonymous;
    let mut areas = pages::areas(job.id);
    let is_ring = |area: &Area| Some(area.inode) == job.ring_inode && area.name.contains("memfd:");
    let lost_ring = job.ring_inode.is_some() && !areas.iter().any(is_ring);
    areas.retain(|area| !area.name.starts_with("/memfd:millpond") && !area.name.starts_with("[v"));
    let code: HashSet<_> = areas.iter().filter(|area| area.allows('x')).map(identity).collect();
    let is_data = |area: &Area| area.is_file() && !code.contains(&identity(area));
    let of_interest = |area: &&Area| !area.is_file() || area.allows('w') || is_data(area);
    areas.first()?;
    let pages = pages::read(job.id, areas.iter().filter(of_interest), job.claims_shared)?;

    job.samples.sort_unstable_by_key(|&(address, _)| address);
    let mut survey = Survey { anonymous, lost_ring, ..Survey::default() };
    let uses = uses(&areas, &job);
    sort_pages(&uses, &pages, &mut survey);
    let pins = pins(&job, &uses, &pages.own);
    pins.iter().for_each(|&(_, site, bytes)| *survey.pinned.entry(site).or_default() += bytes);
    survey.sketch = job.wants_sketch.then(|| sketch(&job, &uses, &pages.own, &pins));
    for &(address, sample) in &job.samples {
        let resident = Some(sample.weight_within(address, &pages.own));
        let is_filling = resident > sample.resident;
        if (resident, is_filling) != (sample.resident, sample.is_filling) {
            survey.samples.push((address, Sample { resident, is_filling, ..sample }));
        }
    }
    for &(address, sample) in &job.inherited {
        *survey.copied.entry(sample.site).or_default() += sample.weight_within(address, &pages.own);
    }
    for (range, &claim) in job.claims.iter().filter(|(_, claim)| claim.site().is_some()) {
        let area = areas.get(areas.partition_point(|area| area.range.end <= range.start));
        let resident = area.is_none_or(|area| !area.is_file()).then(|| pages.own.bytes_in(range));
        survey.mappings.push((range.clone(), claim, resident));
    }
    survey.files = files(job.id, areas.iter().filter(|area| is_data(area)), &pages.of_files);
    let is_mapped = |part| areas.iter().any(|area| area.name.contains(part));
    survey.gpu_driver = GPU_DRIVERS.iter().find(|(part, _)| is_mapped(*part)).map(|found| found.1);
    Some(survey)
}

fn identity(area: &Area) -> ((u32, u32), u64) {
    (area.device, area.inode)
}

/// What each address is for. Later entries override earlier ones.
fn uses(areas: &[Area], job: &Job) -> RangeMap<u64, Use> {
    let mut uses = RangeMap::new();
    uses.insert(0..u64::MAX, Use::Unknown);
    job.arenas.iter().for_each(|arena| uses.insert(arena.clone(), Use::Known));
    for (index, area) in areas.iter().enumerate() {
        let below = areas[..index].last().filter(|below| below.range.end == area.range.start);
        let purpose = match (&*area.name, below) {
            ("[heap]", _) if job.ring_inode.is_some() => Use::Known,
            ("[stack]", _) => Use::Stack,
            _ if area.is_file() => Use::StaticData,
            ("", Some(below)) if below.is_file() && below.allows('w') && below.allows('p') => {
                Use::StaticData
            }
            ("", Some(guard)) if guard.is_closed() && guard.len() <= 64 << 10 => Use::Stack,
            _ => continue,
        };
        uses.insert(area.range.clone(), purpose);
    }
    for (range, claim) in job.claims.iter() {
        let area = areas.get(areas.partition_point(|area| area.range.end <= range.start));
        match claim {
            Claim::Tracer => uses.insert(range.clone(), Use::Tracer),
            _ if area.is_some_and(|area| area.is_file() && area.range.contains(&range.start)) => {}
            _ => uses.insert(range.clone(), Use::Known),
        }
    }
    let mappings = job.samples.iter().filter_map(|(address, sample)| sample.own_mapping(*address));
    mappings.for_each(|mapping| uses.insert(mapping, Use::Known));
    uses
}

fn sort_pages(uses: &RangeMap<u64, Use>, pages: &Pages, survey: &mut Survey) {
    survey.rest.elsewhere = pages.elsewhere;
    for (range, purpose) in uses.iter() {
        match purpose {
            Use::Known => {}
            Use::Unknown => survey.unexplained.extend(pages.own.within(range.clone())),
            Use::Stack => survey.rest.stacks += pages.own.bytes_in(range),
            Use::StaticData => survey.rest.static_data += pages.own.bytes_in(range),
            Use::Tracer => survey.rest.tracer += pages.own.bytes_in(range),
        }
    }
}

fn sketch(job: &Job, uses: &RangeMap<u64, Use>, resident: &Runs, pins: &[Pin]) -> Sketch {
    let heaps = uses.iter().filter(|(_, purpose)| **purpose == Use::Known);
    let mut sketch =
        Sketch::new(&Vec::from_iter(heaps.flat_map(|(range, _)| resident.within(range.clone()))));
    for &(address, Sample { size, weight, .. }) in job.samples.iter().chain(&job.inherited) {
        sketch.add_live(
            resident.within(address..address.saturating_add(size)),
            weight.saturating_sub(size),
        );
    }
    for (range, _) in job.claims.iter().filter(|(_, claim)| matches!(claim, Claim::Program { .. }))
    {
        sketch.add_live(resident.within(range.clone()), 0);
    }
    pins.iter().for_each(|&(address, site, bytes)| sketch.add_pin(address, site, bytes));
    sketch
}

/// A survivor's address and site, and the bytes of the hole below it.
type Pin = (u64, SiteId, u64);

/// Charges each resident hole to the small survivor above it, which keeps a heap from shrinking.
fn pins(job: &Job, uses: &RangeMap<u64, Use>, resident: &Runs) -> Vec<Pin> {
    let mut pins = Vec::new();
    let (mut previous_end, mut previous_weight) = (0, 0);
    for &(address, sample) in &job.samples {
        // Samples stand for the blocks around them, which fill part of the gap.
        let filled = 4 * (sample.weight + previous_weight);
        let gap = address.saturating_sub(previous_end);
        if gap >= MIN_HOLE.max(filled) && sample.is_old && sample.size < MIN_HOLE {
            let heap = uses.get_key_value(&address).map_or(0, |(range, _)| range.start);
            let hole = previous_end.max(heap)..address;
            let mut others =
                job.claims.overlapping(&hole).filter(|(_, claim)| claim.site().is_some());
            let start = others.next_back().map_or(hole.start, |(range, _)| range.end);
            let bytes = resident.bytes_in(&(start..address));
            if bytes >= MIN_HOLE.max(filled) {
                pins.push((address, sample.site, bytes));
            }
        }
        previous_end = address.saturating_add(sample.size);
        previous_weight = sample.weight.saturating_sub(sample.size);
    }
    pins
}

fn files<'a>(id: u32, areas: impl Iterator<Item = &'a Area>, resident: &Runs) -> Vec<MappedFile> {
    let mounts = kernel::text(id, "mountinfo");
    let in_memory = mounts.lines().filter(|mount| mount.contains(" - tmpfs "));
    let in_memory: Vec<_> = in_memory.filter_map(|mount| mount.split(' ').nth(2)).collect();
    let file = |area: &Area| {
        let in_file = |address: u64| address - area.range.start + area.offset;
        let runs = resident.within(area.range.clone());
        let (major, minor) = area.device;
        let unmounted = ["/memfd:", "/SYSV", "/dev/zero", "[anon_shmem"];
        MappedFile {
            identity: identity(area),
            name: area.name.trim_end_matches(" (deleted)").into(),
            is_shared_memory: unmounted.iter().any(|start| area.name.starts_with(start))
                || in_memory.contains(&&*format!("{major}:{minor}")),
            address: area.range.start,
            resident: runs.map(|run| in_file(run.start)..in_file(run.end)).collect(),
        }
    };
    areas.map(file).filter(|file| !file.resident.is_empty()).collect()
}
