//! A coarse map of a process's heap: what is resident, what of that is live, and what pins it.

use std::ops::Range;

use millpond_record::{Cell, Layout};

use super::sites::{SiteId, Sites};

const MOST_CELLS: usize = 448;
const LEAST_SHIFT: u32 = 14;

pub struct Sketch {
    shift: u32,
    /// Those with resident memory, in the order of their addresses.
    cells: Vec<Patch>,
}

#[derive(Default)]
struct Patch {
    number: u64,
    resident: u64,
    live: u64,
    /// The largest hole below a survivor in it.
    pin: Option<(u64, SiteId)>,
}

/// Each cell that `range` touches, with the bytes in it.
fn cut(range: &Range<u64>, shift: u32) -> impl Iterator<Item = (u64, u64)> + use<> {
    let Range { start, end } = *range;
    let numbers = start >> shift..if start < end { ((end - 1) >> shift) + 1 } else { 0 };
    numbers.map(move |number| (number, end.min((number + 1) << shift) - start.max(number << shift)))
}

impl Sketch {
    /// `resident` is in rising order.
    pub fn new(resident: &[Range<u64>]) -> Self {
        let of_shift = |shift| {
            let mut cells = Vec::<Patch>::new();
            for (number, bytes) in resident.iter().flat_map(|run| cut(run, shift)) {
                if cells.last().is_none_or(|last| last.number != number) {
                    cells.push(Patch { number, ..Patch::default() });
                }
                if cells.len() > MOST_CELLS {
                    return None;
                }
                cells.last_mut()?.resident += bytes;
            }
            Some(Self { shift, cells })
        };
        (LEAST_SHIFT..).find_map(of_shift).expect("a few cells cover all addresses")
    }

    fn cell(&mut self, number: u64) -> Option<&mut Patch> {
        let index = self.cells.binary_search_by_key(&number, |cell| cell.number).ok()?;
        Some(&mut self.cells[index])
    }

    /// A sample stands for more bytes than it has, and those are `around` it.
    pub fn add_live(&mut self, resident: impl Iterator<Item = Range<u64>>, mut around: u64) {
        for run in resident {
            for (number, bytes) in cut(&run, self.shift) {
                self.cell(number)
                    .into_iter()
                    .for_each(|cell| cell.live += bytes + std::mem::take(&mut around));
            }
        }
    }

    pub fn add_pin(&mut self, address: u64, site: SiteId, bytes: u64) {
        let cell = self.cell(address >> self.shift);
        if let Some(cell) = cell.filter(|cell| cell.pin.is_none_or(|(most, _)| bytes > most)) {
            cell.pin = Some((bytes, site));
        }
    }

    pub fn into_layout(mut self, process: u32, sites: &Sites) -> Layout {
        // What a cell has no room for goes to its neighbours: the earlier ones, and then the later.
        for _ in 0..2 {
            self.cells.reverse();
            for run in self.cells.chunk_by_mut(|one, next| one.number.abs_diff(next.number) <= 1) {
                let mut surplus = 0;
                for cell in run.iter_mut() {
                    let wanted = cell.live + surplus;
                    cell.live = wanted.min(cell.resident);
                    surplus = wanted - cell.live;
                }
                run[run.len() - 1].live += surplus;
            }
        }
        let (percent, mut next) = (|bytes: u64| (bytes * 100).div_ceil(1 << self.shift) as u32, 0);
        // A gap between samples can look like a hole, in a heap that is full.
        let is_hollow = |at: usize| self.cells[at].live < self.cells[at].resident / 2;
        let cells = self.cells.iter().enumerate().map(|(at, cell)| Cell {
            gap: cell.number - std::mem::replace(&mut next, cell.number + 1),
            resident: percent(cell.resident),
            live: percent(cell.live.min(cell.resident)),
            pinned_by: cell
                .pin
                .filter(|_| is_hollow(at) || is_hollow(at.saturating_sub(1)))
                .and_then(|(_, site)| sites.recorded(site)),
        });
        Layout { process, shift: self.shift, cells: cells.collect() }
    }
}
