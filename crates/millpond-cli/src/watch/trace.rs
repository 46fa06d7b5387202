//! Follows one tracer's events.

use millpond_record::wire::{Event, Owner, PYTHON_FRAME, StackKey};
use millpond_record::{Figures, Kind};
use rangemap::RangeMap;
use rustc_hash::FxHashMap;

use super::ledger::{Claim, Ledger, whole_pages};
use super::pools::Pools;
use super::sites::{FrameId, RawFrame, SiteId, Sites, StackId, Text};

/// No address space is larger. An event that says so has been overwritten by the program.
const MAX_SIZE: u64 = 1 << 48;

#[derive(Default)]
pub struct Trace {
    pub ledger: Ledger,
    pub allocator: String,
    pub unknown_python: Option<String>,
    pub exit: Option<Exit>,
    pub pools: Pools,
    stacks: FxHashMap<StackKey, (StackId, Option<SiteId>)>,
    lines: FxHashMap<u64, FrameId>,
    calls: FxHashMap<u64, FrameId>,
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
            *sites.figures(site) +=
                Figures { exit_ms: (ms - since).min(MAX_SIZE), ..Figures::default() };
        }
    }
}

impl Trace {
    pub fn with(ledger: Ledger) -> Self {
        Self { ledger, ..Self::default() }
    }

    fn stack(&self, key: StackKey) -> StackId {
        self.stacks.get(&key).map(|&(stack, _)| stack).unwrap_or_default()
    }

    #[inline]
    fn site(&mut self, key: StackKey, sites: &mut Sites) -> SiteId {
        let Some((stack, site)) = self.stacks.get_mut(&key) else { return SiteId::default() };
        *site.get_or_insert_with(|| sites.site(Kind::Blocks, *stack, ""))
    }

    #[inline]
    pub fn follow(&mut self, event: Event, sites: &mut Sites, now_ms: u64) {
        let text = |bytes| String::from_utf8_lossy(bytes);
        match event {
            Event::Allocated(block)
                if block.size.max(block.weight) < MAX_SIZE && block.address >= 16 =>
            {
                let site = self.site(block.stack, sites);
                sites.add_allocation(site, &block);
                self.ledger.allocate(block, site, now_ms, sites);
            }
            Event::Allocated(_) => {}
            Event::Freeing { address } => self.ledger.free(address, now_ms, sites),
            Event::Mapped { start, len, owner } => {
                let Some(range) = whole_pages(start, len).filter(|_| len < MAX_SIZE) else {
                    return;
                };
                let claim = match owner {
                    Owner::Program(stack) if !self.ledger.homes.contains(&start) => {
                        let site = sites.site(Kind::Mapping, self.stack(stack), "");
                        *sites.figures(site) +=
                            Figures { allocated: len, calls: 1, ..Figures::default() };
                        Claim::Program { site, born_ms: now_ms, share: None, is_filling: false }
                    }
                    Owner::File(stack) => Claim::File(self.site(stack, sites)),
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
                self.exit = Some(Exit { began_ms, latest: (self.stack(stack), ms) });
            }
            Event::Stack { key, outer, frames } if !self.stacks.contains_key(&key) => {
                let frames =
                    Vec::from_iter(frames.iter().filter_map(|&frame| self.frame(frame, sites)));
                self.stacks.insert(key, (sites.stack(&frames, self.stack(outer)), None));
            }
            Event::Stack { .. } => {}
            Event::Line { key, line, names } => {
                let names = sites.text(&text(names));
                self.lines.insert(key, sites.frame(RawFrame::Python { names, line: line as u32 }));
            }
            Event::Module { start, end, bias, path } if start < end => {
                let module = (sites.text(&text(path)), bias);
                if self.modules.overlapping(start..end).any(|(_, old)| *old != module) {
                    self.calls.clear();
                }
                self.modules.insert(start..end, module);
            }
            Event::Module { .. } => {}
            Event::Pool { numbers, names } => _ = self.pools.update(numbers, &text(names)),
            Event::Section { exact, name } => self.ledger.sections.begin(&text(name), exact),
            Event::Allocator { path } => self.allocator = allocator_name(&text(path)),
            Event::Python { understood, version } => {
                self.unknown_python = (!understood).then(|| text(version).into());
            }
        }
    }

    fn frame(&mut self, frame: u64, sites: &mut Sites) -> Option<FrameId> {
        if frame & PYTHON_FRAME != 0 {
            return self.lines.get(&frame).copied();
        }
        self.calls.get(&frame).copied().or_else(|| {
            let &(module, bias) = self.modules.get(&frame)?;
            let new = sites.frame(RawFrame::Native { module, offset: frame.wrapping_sub(bias) });
            Some(*self.calls.entry(frame).or_insert(new))
        })
    }
}

fn allocator_name(path: &str) -> String {
    let file = millpond_report::explain::words::file_name(path);
    match file.trim_start_matches("lib").split(['.', '-', '_']).next().unwrap_or(file) {
        "c" => "glibc".into(),
        name => name.into(),
    }
}
