//! Names for frames. They go into the recording, which then needs no binaries.

use std::collections::HashMap;
use std::sync::Arc;

use blazesym::symbolize::source::{Elf, Source};
use blazesym::symbolize::{CodeInfo, Input, Symbolizer};
use millpond_record::Frame;
use millpond_report::explain::is_runtime;

use super::sites::RawFrame;

/// C++ templates make names of many kilobytes.
const MAX_NAME: usize = 300;

pub struct Symbols {
    symbolizer: Symbolizer,
    named: HashMap<RawFrame<Arc<str>>, Vec<Frame>>,
}

impl Symbols {
    pub fn new() -> Self {
        let builder = Symbolizer::builder().enable_demangling(false).enable_auto_reload(false);
        Self { symbolizer: builder.build(), named: HashMap::new() }
    }

    pub fn name_all(&mut self, stack: &[RawFrame<Arc<str>>]) -> impl Iterator<Item = &Frame> {
        for frame in stack {
            if !self.named.contains_key(frame) {
                self.named.insert(frame.clone(), self.name(frame));
            }
        }
        stack.iter().flat_map(|frame| &self.named[frame])
    }

    /// Several where calls were inlined, innermost first.
    fn name(&self, frame: &RawFrame<Arc<str>>) -> Vec<Frame> {
        match frame {
            RawFrame::Native { module, offset } => self.native(module, *offset),
            RawFrame::Python { names, line } => {
                let (function, file) = names.split_once('\0').unwrap_or_default();
                vec![Frame {
                    function: function.into(),
                    file: file.into(),
                    line: *line,
                    ..Frame::default()
                }]
            }
        }
    }

    fn native(&self, module: &str, offset: u64) -> Vec<Frame> {
        let bare = Frame { module: module.into(), ..Frame::default() };
        // The lines of libc and the interpreter are slow to read, and never the answer.
        let source = Source::Elf(Elf { debug_syms: !is_runtime(&bare), ..Elf::new(module) });
        let found = self.symbolizer.symbolize_single(&source, Input::VirtOffset(offset));
        let Some(symbol) = found.ok().and_then(|found| found.into_sym()) else { return vec![bare] };
        let frame = |name: &str, place: Option<&CodeInfo>| Frame {
            function: demangled(name).chars().take(MAX_NAME).collect(),
            file: place.map(|place| place.to_path().to_string_lossy().into()).unwrap_or_default(),
            line: place.and_then(|place| place.line).unwrap_or(0),
            module: module.into(),
        };
        let inlined =
            symbol.inlined.iter().rev().map(|call| frame(&call.name, call.code_info.as_ref()));
        inlined.chain([frame(&symbol.name, symbol.code_info.as_deref())]).collect()
    }
}

fn demangled(name: &str) -> String {
    let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
    let cpp = || cpp_demangle::Symbol::new(name).ok()?.demangle_with_options(&options).ok();
    match rustc_demangle::try_demangle(name) {
        Ok(rust) => format!("{rust:#}"),
        Err(_) => name.starts_with("_Z").then(cpp).flatten().unwrap_or_else(|| name.into()),
    }
}
