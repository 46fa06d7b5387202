//! Follows one tracer's events.

use millpond_record::{Figures, Kind};
use millpond_record::wire::{Event, Owner, PYTHON_FRAME, StackKey};
use rangemap::RangeMap;
use rustc_hash::FxHashMap;

use super::ledger::{Claim, Ledger, whole_pages};
use super::sites::{FrameId, RawFrame, SiteId, Sites, StackId, Text};

/// No address space is larger. An event that says so has been overwritten by the program.
const MAX_SIZE: u64 = 1 << 48;

#[derive(Default)]
pub struct Trace {
    pub ledger: Ledger,
    pub allocator: String,
    pub unknown_python: Option<String>,
    pub exit: Option<Exit>,
    stacks: FxHashMap<StackKey, (StackId, SiteId)>,
    lines: FxHashMap<u64, FrameId>,
    modules: RangeMap<u64, (Text, u64)>,
}

/// Times are the monotonic clock's.
#[derive(Clone, Copy)]
pub struct Exit {
    pub began_ms: u64,
    latest: (StackId, u64),
}

impl Exit {
    /// The time since the last word from the process goes to where it was then.
    pub fn charge_until(&self, ms: u64, sites: &mut Sites) {
        let (stack, since) = self.latest;
        if ms > since {
            let site = sites.site(Kind::Exit, stack, "");
            sites.add_total(site, Figures { exit_ms: (ms - since).min(MAX_SIZE), ..Figures::default() });
        }
    }
}

impl Trace {
    pub fn with(ledger: Ledger) -> Self {
        Self { ledger, ..Self::default() }
    }

    fn stack(&self, key: StackKey) -> (StackId, SiteId) {
        self.stacks.get(&key).copied().unwrap_or_default()
    }

    #[inline]
    pub fn follow(&mut self, event: Event, sites: &mut Sites, now_ms: u64) {
        let text = |bytes| String::from_utf8_lossy(bytes);
        match event {
            Event::Allocated(block)
                if block.size.max(block.weight) < MAX_SIZE && block.address >= 16 =>
            {
                let (_, site) = self.stack(block.stack);
                sites.add_allocation(site, &block);
                self.ledger.allocate(block, site, now_ms);
            }
            Event::Allocated(_) => {}
            Event::Freeing { address } => {
                if let Some(old) = self.ledger.free(address, now_ms) {
                    sites.add_total(old.site, Figures { turnover: old.variance(), ..Figures::default() });
                }
            }
            Event::Mapped { start, len, owner } => {
                let Some(range) = whole_pages(start, len).filter(|_| len < MAX_SIZE) else {
                    return;
                };
                let claim = match owner {
                    Owner::Program(stack) if !self.ledger.homes.contains(&start) => {
                        let site = sites.site(Kind::Mapping, self.stack(stack).0, "");
                        sites.add_total(site, Figures { allocated: len, calls: 1, ..Figures::default() });
                        Claim::Program { site, born_ms: now_ms, share: None, is_filling: false }
                    }
                    Owner::File(stack) => Claim::File(self.stack(stack).1),
                    Owner::Program(_) | Owner::Allocator => Claim::Allocator,
                    Owner::Tracer => Claim::Tracer,
                    Owner::Home => {
                        self.ledger.homes.insert(range.clone());
                        Claim::Allocator
                    }
                };
                self.ledger.map(range, claim);
            }
            Event::Unmapping { start, len } => {
                whole_pages(start, len).into_iter().for_each(|range| self.ledger.unmap(range));
            }
            Event::Exiting { stack, ms } => {
                self.exit.inspect(|exit| exit.charge_until(ms, sites));
                let began_ms = self.exit.map_or(ms, |exit| exit.began_ms);
                self.exit = Some(Exit { began_ms, latest: (self.stack(stack).0, ms) });
            }
            Event::Stack { key, frames } => {
                let frames = frames.iter().filter_map(|&frame| self.frame(frame, sites)).collect();
                let stack = sites.stack(frames);
                self.stacks.insert(key, (stack, sites.site(Kind::Blocks, stack, "")));
            }
            Event::Line { key, line, names } => {
                let names = sites.text(&text(names));
                self.lines.insert(key, sites.frame(RawFrame::Python { names, line: line as u32 }));
            }
            Event::Module { start, end, bias, path } if start < end => {
                self.modules.insert(start..end, (sites.text(&text(path)), bias));
            }
            Event::Module { .. } => {}
            Event::Allocator { path } => self.allocator = allocator_name(&text(path)),
            Event::Python { understood, version } => {
                self.unknown_python = (!understood).then(|| text(version).into());
            }
        }
    }

    fn frame(&self, frame: u64, sites: &mut Sites) -> Option<FrameId> {
        if frame & PYTHON_FRAME != 0 {
            return self.lines.get(&frame).copied();
        }
        let &(module, bias) = self.modules.get(&frame)?;
        Some(sites.frame(RawFrame::Native { module, offset: frame.wrapping_sub(bias) }))
    }
}

fn allocator_name(path: &str) -> String {
    let file = millpond_report::explain::words::file_name(path);
    match file.trim_start_matches("lib").split(['.', '-', '_']).next().unwrap_or(file) {
        "c" => "glibc".into(),
        name => name.into(),
    }
}
