//! The calling thread's stack: native frames up to the interpreter, then Python's.
//!
//! A stack is known by its hash. Its frames are sent only the first time.

mod layouts;
pub mod modules;
pub mod python;
mod rules;
mod unwind;

use arrayvec::ArrayVec;
use millpond_record::wire::{Event, PYTHON_FRAME, StackKey};

use crate::tables::{announce_once, mix};
use crate::{link, provider};

const MAX_NATIVE: usize = 64;
const MAX_PYTHON: usize = 96;
/// Enough to see past a wrapper or two.
const GLANCE_NATIVE: usize = 3;
const GLANCE_PYTHON: usize = 2;

type Frames = ArrayVec<u64, { MAX_NATIVE + MAX_PYTHON }>;

#[inline(never)]
pub fn here() -> StackKey {
    let mut frames = Frames::new();
    let python = python::Reader::of_this_thread();
    unwind::walk(|address| {
        if python.is_some() && python::is_interpreter_loop(address) {
            return false;
        }
        frames.push(address as u64);
        frames.len() < MAX_NATIVE
    });
    key_with(&mut frames, python.as_ref())
}

/// A hash of the innermost frames, at a small part of a stack's cost.
#[inline(always)]
pub fn glance(class: usize, is_object: bool) -> u64 {
    let python = python::Reader::of_this_thread();
    let lines = python.iter().flat_map(python::Reader::lines).take(GLANCE_PYTHON);
    let mut hash = lines.fold(mix(1, class as u64), |hash, line| mix(hash, line.key()));
    if !is_object || python.is_none() {
        let mut left = GLANCE_NATIVE;
        unwind::walk(|address| {
            (hash, left) = (mix(hash, address as u64), left - 1);
            left > 0
        });
    }
    hash
}

/// Python calls its `atexit` handlers before it says that it is finalising.
pub fn is_in_python_exit_handler() -> bool {
    let mut found = false;
    if python::Reader::of_this_thread().is_some_and(|python| python.may_be_exit_handler()) {
        unwind::walk(|address| {
            found = python::is_finalizer(address);
            !found
        });
    }
    found
}

/// The native frames of a Python object are the interpreter's, and not worth their time.
pub fn of_object() -> StackKey {
    match python::Reader::of_this_thread() {
        Some(python) => key_with(&mut Frames::new(), Some(&python)),
        None => here(),
    }
}

/// A stack of one function, or of none.
pub fn of_function(start: Option<usize>) -> StackKey {
    key_with(&mut start.into_iter().map(|start| start as u64).collect(), None)
}

pub fn is_called_by_allocator() -> bool {
    let mut caller = 0;
    unwind::walk(|address| {
        caller = address;
        false
    });
    provider::is_caller(caller)
}

fn key_with(frames: &mut Frames, python: Option<&python::Reader>) -> StackKey {
    let lines = || python.into_iter().flat_map(python::Reader::lines).take(MAX_PYTHON);
    frames.extend(lines().map(|line| line.key()));
    let key = frames.iter().fold(modules::epoch(), |hash, &frame| mix(hash, frame)) | 1 << 32;
    announce_once(key, || {
        let native = frames.iter().filter(|&frame| frame & PYTHON_FRAME == 0);
        native.for_each(|&address| modules::announce(address as usize));
        lines().for_each(|line| announce_once(line.key(), || line.announce()));
        link::send(&Event::Stack { key, frames });
    });
    key
}
