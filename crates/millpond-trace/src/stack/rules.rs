//! How to get from an instruction to its caller: read once from `.eh_frame`, then kept in a word.

use std::sync::atomic::Ordering::Relaxed;

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, NativeEndian, Register, RegisterRule,
    UnwindContext, UnwindContextStorage, UnwindSection, UnwindTableRow,
};

use super::modules;
use crate::tables::TABLES;

#[cfg(target_arch = "x86_64")]
const STACK_FRAME_RETURN: [Register; 3] =
    [gimli::X86_64::RSP, gimli::X86_64::RBP, gimli::X86_64::RA];
#[cfg(target_arch = "aarch64")]
const STACK_FRAME_RETURN: [Register; 3] =
    [gimli::AArch64::SP, gimli::AArch64::X29, gimli::AArch64::X30];

/// Offsets are from the caller's stack pointer.
#[derive(Clone, Copy)]
pub struct Rule {
    /// The caller's stack pointer is `distance` above the frame pointer, and not above ours.
    pub from_frame_pointer: bool,
    pub distance: u32,
    pub return_address: i16,
    /// Zero if this function leaves the frame pointer alone.
    pub frame_pointer: i16,
}

/// The word for an instruction whose caller cannot be found.
const DEAD_END: u64 = 0;

impl Rule {
    fn pack(self) -> u64 {
        u64::from(self.distance << 1 | u32::from(self.from_frame_pointer))
            | u64::from(self.return_address as u16) << 32
            | u64::from(self.frame_pointer as u16) << 48
    }

    #[inline(always)]
    fn unpack(word: u64) -> Option<Self> {
        (word != DEAD_END).then_some(Self {
            from_frame_pointer: word & 1 != 0,
            distance: word as u32 >> 1,
            return_address: (word >> 32) as i16,
            frame_pointer: (word >> 48) as i16,
        })
    }
}

#[inline(always)]
pub fn at(address: usize) -> Option<Rule> {
    let [check, rule] = &TABLES.rules[(address ^ address >> 15) % TABLES.rules.len()];
    let mut word = rule.load(Relaxed);
    // The check holds both, so that a half-written entry matches nothing.
    if check.load(Relaxed) != address as u64 ^ word {
        word = read(address).map_or(DEAD_END, Rule::pack);
        rule.store(word, Relaxed);
        check.store(address as u64 ^ word, Relaxed);
    }
    Rule::unpack(word)
}

/// Small, since it lies on the program's stack.
struct OnStack;

impl UnwindContextStorage<usize> for OnStack {
    type Rules = [(Register, RegisterRule<usize>); 24];
    type Stack = [UnwindTableRow<usize, Self>; 3];
}

#[cold]
#[inline(never)]
fn read(address: usize) -> Option<Rule> {
    let module = modules::find(address)?;
    let rest_of_module = |start: usize| {
        let len = module.range.contains(&start).then(|| module.range.end - start)?;
        // SAFETY: the module stays loaded while its code is on this stack. Only the bytes that its
        // tables point to are read, as when an exception is thrown.
        Some(unsafe { std::slice::from_raw_parts(std::ptr::with_exposed_provenance(start), len) })
    };
    let bases = BaseAddresses::default().set_eh_frame_hdr(module.unwind_index as u64);
    let index = EhFrameHdr::new(rest_of_module(module.unwind_index)?, NativeEndian);
    let index = index.parse(&bases, 8).ok()?;
    let start = index.eh_frame_ptr().direct().ok()?;
    let mut section = EhFrame::new(rest_of_module(start as usize)?, NativeEndian);
    if cfg!(target_arch = "aarch64") {
        section.set_vendor(gimli::Vendor::AArch64);
    }
    let (bases, mut context) = (bases.set_eh_frame(start), UnwindContext::<_, OnStack>::new_in());
    let (table, address) = (index.table()?, address as u64);
    let row = table
        .unwind_info_for_address(&section, &bases, &mut context, address, EhFrame::cie_from_offset)
        .ok()?;

    let [stack_pointer, frame_pointer, return_address] = STACK_FRAME_RETURN;
    let &CfaRule::RegisterAndOffset { register, offset } = row.cfa() else { return None };
    let saved = |register| match row.register(register) {
        RegisterRule::Offset(offset) => i16::try_from(offset).ok(),
        _ => None,
    };
    [stack_pointer, frame_pointer].contains(&register).then_some(Rule {
        from_frame_pointer: register == frame_pointer,
        distance: u32::try_from(offset).ok().filter(|&distance| distance < 1 << 31)?,
        return_address: saved(return_address)?,
        frame_pointer: saved(frame_pointer).unwrap_or(0),
    })
}
