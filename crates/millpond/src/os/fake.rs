//! A system in which each page is one number, and any call can fail. It panics at whatever would
//! be a crash or damage in a real process, and at a call made under the heap's lock.

use std::cell::{Cell, RefCell, RefMut};
use std::collections::BTreeMap;
use std::time::Duration;

use super::{FRAME, GIB, KIB, MapError, MappingCount, Os, Pages, Table};
use crate::placement::{Offset, Span};

thread_local! {
    pub static LOCK_HELD: Cell<bool> = const { Cell::new(false) };
}

pub const ZONE: Span = Span { start: Offset(1024 * GIB), end: Offset(2048 * GIB) };

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moves {
    Work,
    /// As under a sandbox that refuses `mremap`.
    Fail,
    /// As with MPI loaded.
    Unsafe,
}

#[derive(Clone, Copy, Debug)]
pub struct Machine {
    pub page_size: usize,
    pub huge_pages: bool,
    /// How long a huge page takes to fault in or collapse. Nothing else takes time.
    pub huge_fault: Duration,
    pub moves: Moves,
    /// As under `ulimit -v` or strict overcommit.
    pub address_limit: usize,
    pub mapping_limit: usize,
    /// Each call that can fail does so once in this many, or never for zero. A move that fails may
    /// unmap its destination, as on old kernels.
    pub fail_one_in: u64,
    pub seed: u64,
}

impl Default for Machine {
    fn default() -> Self {
        Self {
            page_size: 4 * KIB,
            huge_pages: true,
            huge_fault: Duration::ZERO,
            moves: Moves::Work,
            address_limit: usize::MAX,
            mapping_limit: 65_530,
            fail_one_in: 0,
            seed: 0,
        }
    }
}

struct Frame {
    /// `None` without memory.
    pages: Vec<Option<u64>>,
    huge: bool,
    /// Where it was first mapped. Frames form one mapping only if they were neighbours there too.
    origin: Offset,
    foreign: bool,
}

#[derive(Default)]
pub struct Counts {
    pub calls: usize,
    pub faulted: usize,
    pub small_faults: usize,
    pub copied: usize,
    pub zeroed: usize,
    pub time: Duration,
}

#[derive(Default)]
struct State {
    frames: BTreeMap<Offset, Frame>,
    random: u64,
    /// Undoing a half-done `realloc` is the one step that must not fail in turn.
    undoing: bool,
    lost: Option<Offset>,
}

pub struct Fake {
    pub machine: Machine,
    pub counts: RefCell<Counts>,
    /// What another thread discards during the next collapse.
    pub discarded_meanwhile: Cell<Span>,
    state: RefCell<State>,
}

impl Fake {
    pub fn new(machine: Machine) -> Self {
        let state = State { random: machine.seed, ..State::default() };
        let (counts, discarded_meanwhile) = Default::default();
        Self { machine, counts, discarded_meanwhile, state: RefCell::new(state) }
    }

    /// Somebody else's mapping.
    pub fn occupy(&self, at: Offset) {
        let frame = Frame { foreign: true, ..self.new_frame(at) };
        self.state.borrow_mut().frames.insert(at, frame);
    }

    /// Writes the pages that `bytes` touches, each with the value for its index.
    pub fn write(&self, bytes: Span, value: impl Fn(usize) -> u64) {
        let (mut index, mut counts) = (0, self.counts.borrow_mut());
        self.each_part(bytes, |frame, range| {
            if frame.huge && self.machine.huge_pages && frame.pages.iter().all(Option::is_none) {
                frame.pages.fill(Some(0));
                counts.faulted += FRAME;
                counts.time += self.machine.huge_fault;
            }
            for page in &mut frame.pages[range] {
                if page.replace(value(index)).is_none() {
                    counts.faulted += self.machine.page_size;
                    counts.small_faults += 1;
                }
                index += 1;
            }
        });
    }

    pub fn read(&self, bytes: Span) -> Vec<u64> {
        let mut values = Vec::new();
        self.each_part(bytes, |frame, range| {
            values.extend(frame.pages[range].iter().map(|page| page.unwrap_or(0)))
        });
        values
    }

    pub fn resident(&self) -> usize {
        let state = self.state.borrow();
        state.frames.values().flat_map(|frame| frame.pages.iter().flatten()).count()
            * self.machine.page_size
    }

    /// Our own frames in `span`.
    pub fn mapped(&self, span: Span) -> usize {
        self.state
            .borrow()
            .frames
            .range(span.start..span.end)
            .filter(|(_, frame)| !frame.foreign)
            .count()
            * FRAME
    }

    pub fn mapping_count(&self) -> usize {
        let state = self.state.borrow();
        let pairs = state.frames.iter().zip(state.frames.iter().skip(1));
        let joined = pairs.filter(|((at, a), (next, b))| {
            **at + FRAME == **next && a.origin + FRAME == b.origin && a.huge == b.huge
        });
        state.frames.len() - joined.count()
    }

    /// What khugepaged does, given time.
    pub fn fill_huge_frames(&self) {
        let mut state = self.state.borrow_mut();
        let touched = |frame: &&mut Frame| frame.huge && frame.pages.iter().any(Option::is_some);
        state.frames.values_mut().filter(touched).for_each(fill);
    }

    fn new_frame(&self, origin: Offset) -> Frame {
        // Huge unless advised otherwise, as with the system-wide setting `always`.
        Frame {
            pages: vec![None; FRAME / self.machine.page_size],
            huge: true,
            origin,
            foreign: false,
        }
    }

    fn each_part(&self, bytes: Span, mut visit: impl FnMut(&mut Frame, std::ops::Range<usize>)) {
        let (page, mut state) = (self.machine.page_size, self.state.borrow_mut());
        for part in bytes.outer(page).pieces(FRAME).filter(|_| !bytes.is_empty()) {
            let frame = state.frames.get_mut(&part.start.down(FRAME)).expect("segmentation fault");
            assert!(!frame.foreign, "somebody else's memory was touched");
            let first = part.start.0 % FRAME / page;
            visit(frame, first..first + part.len() / page);
        }
    }

    fn call(&self) -> RefMut<'_, State> {
        assert!(!LOCK_HELD.get(), "a call under the heap's lock");
        self.counts.borrow_mut().calls += 1;
        self.state.borrow_mut()
    }

    fn fails(&self, state: &mut State, one_in: u64) -> bool {
        state.random =
            state.random.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        self.machine.fail_one_in != 0 && (state.random >> 33).is_multiple_of(one_in)
    }

    fn call_fails(&self) -> bool {
        self.fails(&mut self.call(), self.machine.fail_one_in)
    }
}

fn fill(frame: &mut Frame) {
    frame.pages.iter_mut().for_each(|page| _ = page.get_or_insert(0));
}

impl Os for Fake {
    fn zone(&self) -> Span {
        ZONE
    }

    fn page_size(&self) -> usize {
        self.machine.page_size
    }

    fn now(&self) -> Duration {
        self.counts.borrow().time
    }

    fn core(&self) -> usize {
        0
    }

    fn table<T: Copy + Default>(&self, len: usize) -> Option<Table<T>> {
        if self.call_fails() { None } else { Table::new(len) }
    }

    fn map(&self, frames: Span) -> Result<(), MapError> {
        assert!(frames == frames.inner(FRAME) && ZONE.contains(frames));
        let mut state = self.call();
        if state.frames.range(frames.start..frames.end).next().is_some() {
            return Err(MapError::Occupied);
        }
        let remapping = state.lost.take() == Some(frames.start);
        let fails = self.fails(&mut state, if remapping { 2 } else { self.machine.fail_one_in });
        state.undoing = remapping && fails;
        if fails || state.frames.len() * FRAME + frames.len() > self.machine.address_limit {
            return Err(MapError::NoMemory);
        }
        state
            .frames
            .extend(frames.pieces(FRAME).map(|frame| (frame.start, self.new_frame(frame.start))));
        Ok(())
    }

    fn unmap(&self, frames: Span) -> bool {
        assert_eq!(frames, frames.inner(FRAME));
        if self.call_fails() {
            return false;
        }
        for frame in frames.pieces(FRAME) {
            assert!(
                self.state
                    .borrow_mut()
                    .frames
                    .remove(&frame.start)
                    .is_none_or(|frame| !frame.foreign)
            );
        }
        true
    }

    fn discard(&self, pages: Span) -> bool {
        assert_eq!(pages, pages.inner(self.machine.page_size));
        let fails = self.call_fails();
        if !fails {
            self.each_part(pages, |frame, range| frame.pages[range].fill(None));
        }
        !fails
    }

    fn renew(&self, pages: Span) -> bool {
        self.discard(pages)
    }

    fn move_frame(&self, from: Offset, to: Offset) -> bool {
        assert_ne!(self.machine.moves, Moves::Unsafe, "a move under a registration cache");
        let mut state = self.call();
        assert!(state.frames.get(&to).map_or(state.undoing, |frame| !frame.foreign));
        if self.machine.moves == Moves::Fail
            || !state.undoing && self.fails(&mut state, self.machine.fail_one_in)
        {
            if self.fails(&mut state, 2) {
                state.frames.remove(&to);
                state.lost = Some(to);
            }
            return false;
        }
        let frame = state.frames.remove(&from).expect("the source is mapped");
        state.frames.insert(to, frame);
        true
    }

    fn zero(&self, bytes: Span) {
        assert!(!LOCK_HELD.get(), "clearing under the heap's lock");
        self.counts.borrow_mut().zeroed += bytes.len();
        self.write(bytes, |_| 0);
    }

    fn copy(&self, from: Span, to: Offset) {
        assert!(!LOCK_HELD.get(), "copying under the heap's lock");
        self.counts.borrow_mut().copied += from.len();
        let values = self.read(from);
        self.write(Span::at(to, from.len()), |index| {
            values.get(index).copied().unwrap_or(u64::MAX)
        });
    }

    fn has_huge_pages(&self) -> bool {
        self.machine.huge_pages
    }

    fn advise(&self, frames: Span, pages: Pages) {
        let mut state = self.call();
        state
            .frames
            .range_mut(frames.start..frames.end)
            .for_each(|(_, frame)| frame.huge = pages == Pages::Huge);
    }

    fn collapse(&self, frame: Span) {
        self.counts.borrow_mut().time += self.machine.huge_fault;
        self.call().frames.get_mut(&frame.start).into_iter().for_each(fill);
        self.each_part(self.discarded_meanwhile.take(), |frame, range| {
            frame.pages[range].fill(None)
        });
    }

    fn present(&self, pages: Span) -> usize {
        let (page, state) = (self.machine.page_size, self.call());
        let first = pages.start.0 % FRAME / page;
        let frame = state.frames.get(&pages.start.down(FRAME));
        frame.map_or(0, |frame| {
            frame.pages[first..][..pages.len() / page].iter().flatten().count() * page
        })
    }

    fn written(&self, frame: Span) -> usize {
        self.present(frame)
    }

    fn moves_are_safe(&self, _: Duration) -> bool {
        drop(self.call());
        self.machine.moves != Moves::Unsafe
    }

    fn mappings(&self) -> Option<MappingCount> {
        let count = MappingCount { used: self.mapping_count(), limit: self.machine.mapping_limit };
        (!self.call_fails()).then_some(count)
    }
}
