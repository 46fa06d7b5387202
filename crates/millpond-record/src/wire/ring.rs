//! A queue from all threads of a process to its watcher, in shared memory that outlives a kill.
//!
//! A sender reserves words by moving the head, fills them, and writes the first one last. The
//! receiver zeroes what it has read. It trusts nothing, since the program can overwrite anything.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::event::Event;

/// Words to a cache line.
const LINE: usize = 8;
const HEAD: usize = 0;
const TAIL: usize = LINE;
const ABANDONED: usize = 2 * LINE;
/// Twice the count of steps, and odd while the label in the rest of the line is being written.
const STEPS: usize = 3 * LINE;
const LABEL_BYTES: usize = 8 * (LINE - 1);
const FIRST_TALLY: usize = 4 * LINE;
const QUEUE: usize = 8192;
const CAPACITY: usize = 1 << 18;

#[derive(Clone, Copy)]
pub struct Ring<'a>(pub &'a [AtomicU64; QUEUE + CAPACITY]);

/// One thread's exact counts. They wrap, since a thread may free more than it has allocated.
#[derive(Clone, Copy)]
pub struct Tally<'a>(&'a [AtomicU64; 3]);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub calls: u64,
    pub bytes: u64,
    /// Live bytes in blocks of [`Family::Tallied`](super::Family::Tallied).
    pub live: i64,
}

impl Tally<'_> {
    /// `alone` says that no other thread adds to this tally, which spares the locked instructions.
    #[inline(always)]
    pub fn add(self, totals: Totals, alone: bool) {
        let add = |counter: &AtomicU64, amount: u64| match alone {
            true => counter.store(counter.load(Relaxed).wrapping_add(amount), Relaxed),
            false => _ = counter.fetch_add(amount, Relaxed),
        };
        if totals.calls != 0 {
            add(&self.0[0], totals.calls);
            add(&self.0[1], totals.bytes);
        }
        add(&self.0[2], totals.live as u64);
    }
}

impl<'a> Ring<'a> {
    pub const WORDS: usize = QUEUE + CAPACITY;
    pub const BYTES: usize = Self::WORDS * 8;
    pub const TALLIES: usize = 512;

    #[inline]
    pub fn tally(self, index: usize) -> Tally<'a> {
        let words = &self.0[FIRST_TALLY + index % Self::TALLIES * LINE..];
        Tally(words.first_chunk().expect("the tallies end before the queue"))
    }

    pub fn totals(self) -> Totals {
        let sum = |counter: usize| {
            let counts = (0..Self::TALLIES).map(|index| self.tally(index).0[counter].load(Relaxed));
            counts.fold(0, u64::wrapping_add)
        };
        Totals { calls: sum(0), bytes: sum(1), live: sum(2) as i64 }
    }

    /// Steps can come faster than events may, so only their count and the latest label are kept.
    pub fn mark_step(self, label: &[u8]) {
        let (mut padded, len) = ([0; LABEL_BYTES], label.len().min(LABEL_BYTES));
        padded[..len].copy_from_slice(&label[..len]);
        self.0[STEPS].fetch_add(1, AcqRel);
        for (word, bytes) in self.0[STEPS + 1..].iter().zip(padded.as_chunks().0) {
            word.store(u64::from_ne_bytes(*bytes), Release);
        }
        self.0[STEPS].fetch_add(1, Release);
    }

    pub fn steps(self) -> u64 {
        self.0[STEPS].load(Relaxed) / 2
    }

    /// With zeros after it. None if it is being changed.
    pub fn step_label(self) -> Option<[u8; LABEL_BYTES]> {
        let (before, mut label) = (self.0[STEPS].load(Acquire), [0; LABEL_BYTES]);
        for (word, bytes) in self.0[STEPS + 1..].iter().zip(label.as_chunks_mut().0) {
            *bytes = word.load(Acquire).to_ne_bytes();
        }
        (before.is_multiple_of(2) && self.0[STEPS].load(Relaxed) == before).then_some(label)
    }

    /// A position after every event so far.
    pub fn sent(self) -> u64 {
        self.0[HEAD].load(Relaxed)
    }

    pub fn has_received(self, position: u64) -> bool {
        self.0[TAIL].load(Relaxed) >= position
    }

    /// Whether a sender gave up waiting, so that events are missing.
    pub fn is_abandoned(self) -> bool {
        self.0[ABANDONED].load(Relaxed) != 0
    }

    #[inline]
    fn word(self, position: u64) -> &'a AtomicU64 {
        &self.0[QUEUE + position as usize % CAPACITY]
    }

    /// While the ring is full, `wait` is called, and says whether to try again.
    #[inline]
    pub fn send(self, event: &Event, mut wait: impl FnMut() -> bool) -> bool {
        event.encode(|(kind, numbers, text)| {
            let text = &text[..text.len().min(u16::MAX.into())];
            let len = (1 + numbers.len() + text.len().div_ceil(8)) as u64;
            let reserve = |head: u64| {
                let end = head.wrapping_add(len);
                let used = end.wrapping_sub(self.0[TAIL].load(Acquire)) as i64;
                (used <= CAPACITY as i64).then_some(end)
            };
            let start = loop {
                match self.0[HEAD].fetch_update(Relaxed, Relaxed, reserve) {
                    Ok(start) => break start,
                    Err(_) if wait() => {}
                    Err(_) => {
                        self.0[ABANDONED].store(1, Relaxed);
                        return false;
                    }
                }
            };
            let packed = text.chunks(8).map(|chunk| {
                let mut bytes = [0; 8];
                bytes[..chunk.len()].copy_from_slice(chunk);
                u64::from_ne_bytes(bytes)
            });
            for (index, word) in numbers.iter().copied().chain(packed).enumerate() {
                self.word(start.wrapping_add(1 + index as u64)).store(word, Relaxed);
            }
            let header = u64::from(kind) | (numbers.len() as u64) << 16 | (text.len() as u64) << 32;
            self.word(start).store(header, Release);
            true
        })
    }

    /// Hands over the waiting events, one ring's worth at most, and says what share of one it was.
    pub fn receive(self, mut handle: impl FnMut(Event)) -> f32 {
        let (mut numbers, mut text) = (Vec::new(), Vec::new());
        let first = self.0[TAIL].load(Relaxed);
        let (mut read, mut released) = (0, 0);
        while read < CAPACITY as u64 {
            let header = self.word(first.wrapping_add(read)).load(Acquire);
            if header == 0 {
                break;
            }
            let mut take = || {
                let word = self.word(first.wrapping_add(read));
                let value = word.load(Relaxed);
                word.store(0, Relaxed);
                read += 1;
                value
            };
            let (count, len) = ((header >> 16) as u16, usize::from((header >> 32) as u16));
            take();
            let count = usize::from(count);
            if numbers.len() < count {
                numbers.resize(count, 0);
            }
            numbers[..count].fill_with(&mut take);
            text.clear();
            for _ in 0..len.div_ceil(8) {
                text.extend(take().to_ne_bytes());
            }
            if let Some(event) = Event::decode((header as u8, &numbers[..count], &text[..len])) {
                handle(event);
            }
            // Every sender reads the tail, so it is written seldom.
            if read - released >= 4096 {
                self.0[TAIL].store(first.wrapping_add(read), Release);
                released = read;
            }
        }
        self.0[TAIL].store(first.wrapping_add(read), Release);
        read as f32 / CAPACITY as f32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn memory() -> Box<[AtomicU64; Ring::WORDS]> {
        let words: Vec<_> = (0..Ring::WORDS).map(|_| AtomicU64::new(0)).collect();
        words.try_into().unwrap()
    }

    #[test]
    fn each_threads_events_arrive_whole_and_in_order() {
        const EACH: u64 = 100_000;
        let memory = memory();
        let ring = Ring(&memory);
        let names = |line: u64| &b"remember\0serve.py"[..line as usize % 18];
        let mut next = [0; 4];
        std::thread::scope(|scope| {
            for key in 0..4 {
                scope.spawn(move || {
                    for line in 0..EACH {
                        assert!(ring.send(&Event::Line { key, line, names: names(line) }, || true));
                    }
                });
            }
            while next != [EACH; 4] {
                ring.receive(|event| {
                    let Event::Line { key, .. } = event else { panic!("{event:?}") };
                    let line = next[key as usize];
                    assert_eq!(event, Event::Line { key, line, names: names(line) });
                    next[key as usize] += 1;
                });
            }
        });
    }

    #[test]
    fn a_sender_that_gives_up_leaves_word_of_it() {
        let memory = memory();
        let ring = Ring(&memory);
        let sent = (0..).take_while(|&address| ring.send(&Event::Freeing { address }, || false));
        assert_eq!(sent.count(), CAPACITY / 2);
        assert!(ring.is_abandoned());
    }
}
