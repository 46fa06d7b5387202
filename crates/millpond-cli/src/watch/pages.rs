//! A process's mappings, and which of their pages are resident.

use std::fs::File;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

use rangemap::RangeSet;

use super::kernel;

/// Only sanitizers and language runtimes reserve more, and reading its page map would take seconds.
const MAX_AREA: u64 = 256 << 30;

/// A line of `/proc/ID/maps`.
pub struct Area {
    pub range: Range<u64>,
    permissions: String,
    pub offset: u64,
    /// Major and minor.
    pub device: (u32, u32),
    pub inode: u64,
    pub name: String,
}

impl Area {
    fn parse(line: &str) -> Option<Self> {
        let mut fields = line.splitn(6, ' ');
        let hex = |text| u64::from_str_radix(text, 16).ok();
        let (start, end) = fields.next()?.split_once('-')?;
        let (permissions, offset) = (fields.next()?.into(), hex(fields.next()?)?);
        let (major, minor) = fields.next()?.split_once(':')?;
        Some(Self {
            range: hex(start)?..hex(end)?,
            permissions,
            offset,
            device: (hex(major)? as u32, hex(minor)? as u32),
            inode: fields.next()?.parse().ok()?,
            name: fields.next().unwrap_or("").trim_start().into(),
        })
    }

    pub fn allows(&self, permission: char) -> bool {
        self.permissions.contains(permission)
    }

    pub fn is_closed(&self) -> bool {
        self.permissions.starts_with("---")
    }

    pub fn is_file(&self) -> bool {
        self.device != (0, 0)
    }

    pub fn len(&self) -> u64 {
        self.range.end - self.range.start
    }
}

pub fn areas(id: u32) -> Vec<Area> {
    kernel::text(id, "maps").lines().filter_map(Area::parse).collect()
}

/// Ranges of addresses in rising order, each with the bytes in those before it.
#[derive(Default)]
pub struct Runs(Vec<(Range<u64>, u64)>);

impl Runs {
    fn push(&mut self, run: Range<u64>) {
        let before = self.total();
        match self.0.last_mut() {
            Some((last, _)) if last.end == run.start => last.end = run.end,
            // The list of mappings is not read at one instant, and can repeat itself.
            Some((last, _)) if last.end > run.start => {}
            _ => self.0.push((run, before)),
        }
    }

    pub fn total(&self) -> u64 {
        self.below(u64::MAX)
    }

    fn below(&self, address: u64) -> u64 {
        let started = &self.0[..self.0.partition_point(|(run, _)| run.start < address)];
        started.last().map_or(0, |(run, before)| before + address.min(run.end) - run.start)
    }

    pub fn bytes_in(&self, range: &Range<u64>) -> u64 {
        self.below(range.end).saturating_sub(self.below(range.start))
    }

    pub fn within(&self, range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let runs = self.0[self.0.partition_point(|(run, _)| run.end <= range.start)..].iter();
        let runs = runs.take_while(move |(run, _)| run.start < range.end);
        runs.map(move |(run, _)| run.start.max(range.start)..run.end.min(range.end))
    }
}

#[derive(Default)]
pub struct Pages {
    /// Anonymous pages that are counted in this process.
    pub own: Runs,
    /// Bytes of those that are counted in another, or are the kernel's page of zeros.
    pub elsewhere: u64,
    pub of_files: Runs,
}

/// With `claims_shared`, pages that this process shares with its forks count as its own.
pub fn read<'a>(
    id: u32,
    areas: impl Iterator<Item = &'a Area>,
    claims_shared: bool,
) -> Option<Pages> {
    const PRESENT: u64 = 1 << 63;
    const FILE: u64 = 1 << 61;
    const EXCLUSIVE: u64 = 1 << 56;
    let (map, page) = (File::open(format!("/proc/{id}/pagemap")).ok()?, kernel::page());
    let (mut pages, mut buffer) = (Pages::default(), vec![0; 256 << 10]);
    let step = buffer.len() / 8 * page as usize;
    for area in areas.filter(|area| !area.is_closed() && area.len() <= MAX_AREA) {
        let mut zeros = None;
        for mut address in area.range.clone().step_by(step) {
            let len = ((area.range.end - address).min(step as u64) / page * 8) as usize;
            map.read_exact_at(&mut buffer[..len], address / page * 8).ok()?;
            let state = |entry: &[u8; 8]| u64::from_ne_bytes(*entry) & (PRESENT | FILE | EXCLUSIVE);
            for alike in buffer[..len].as_chunks().0.chunk_by(|a, b| state(a) == state(b)) {
                let (state, run) = (state(&alike[0]), address..address + alike.len() as u64 * page);
                address = run.end;
                if state & PRESENT == 0 {
                    continue;
                } else if state & FILE != 0 {
                    pages.of_files.push(run);
                } else if state & EXCLUSIVE != 0 {
                    pages.own.push(run);
                } else if claims_shared {
                    let zeros = zeros.get_or_insert_with(|| zero_pages(&map, area.range.clone()));
                    zeros.gaps(&run).for_each(|written| pages.own.push(written));
                } else {
                    pages.elsewhere += run.end - run.start;
                }
            }
        }
    }
    Some(pages)
}

/// Pages that were only read, and look like shared ones in the page map. None before Linux 6.7.
fn zero_pages(map: &File, mut range: Range<u64>) -> RangeSet<u64> {
    const PAGEMAP_SCAN: u32 = 0xc060_6610;
    const PAGE_IS_PFNZERO: u64 = 1 << 5;
    let (mut all, mut regions) = (RangeSet::new(), [[0u64; 3]; 256]);
    while !range.is_empty() {
        let (into, room) = (regions.as_mut_ptr().expose_provenance() as u64, regions.len() as u64);
        let wanted = PAGE_IS_PFNZERO;
        // `struct pm_scan_arg`. The fifth member comes back as where the scan stopped.
        let mut scan = [96, 0, range.start, range.end, 0, into, room, 0, 0, wanted, 0, wanted];
        // SAFETY: the kernel writes at most `room` regions of three words.
        let found = unsafe { libc::ioctl(map.as_raw_fd(), PAGEMAP_SCAN as _, &raw mut scan) };
        let Ok(found @ 1..) = usize::try_from(found) else { break };
        all.extend(regions[..found].iter().map(|&[start, end, _]| start..end));
        range.start = scan[4];
    }
    all
}
