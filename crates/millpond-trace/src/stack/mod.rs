//! The calling thread's stack: native frames up to the interpreter, then Python's.
//!
//! A stack is known by its hash. Its frames are sent only the first time.

mod layouts;
pub mod modules;
pub mod python;
mod rules;
pub mod trail;
mod unwind;

use arrayvec::ArrayVec;
use millpond_record::wire::{Event, StackKey};

use self::unwind::Step;
use crate::tables::{announce_once, is_announced, mix};
use crate::{link, provider, thread};

const MAX_PYTHON: usize = 96;
/// Enough to see past a wrapper or two.
const GLANCE_NATIVE: usize = 3;
const GLANCE_PYTHON: usize = 2;
const EMPTY: StackKey = 0;

#[inline(always)]
pub fn here() -> StackKey {
    if unwind::has_room() { whole(python::Reader::of_this_thread()) } else { EMPTY }
}

pub fn without_python() -> StackKey {
    if unwind::has_room() { whole(None) } else { EMPTY }
}

#[inline(never)]
fn whole(python: Option<python::Reader>) -> StackKey {
    let end = python.as_ref().map_or(0..0, python::Reader::interpreter_loop);
    let trail = &thread::current().trail;
    let hash = trail.follow(end.clone());
    native(hash, python.as_ref().map_or(EMPTY, of_python), || trail.frames(end))
}

/// A hash of the innermost frames, at a small part of a stack's cost.
#[inline(always)]
pub fn glance(class: usize, is_object: bool) -> u64 {
    let python = python::Reader::of_this_thread();
    let lines = python.iter().flat_map(python::Reader::lines).take(GLANCE_PYTHON);
    let mut hash = lines.fold(mix(1, class as u64), |hash, line| mix(hash, line.key()));
    if (!is_object || python.is_none()) && unwind::has_room() {
        let mut left = GLANCE_NATIVE;
        unwind::walk(|Step { address, .. }| {
            (hash, left) = (mix(hash, address as u64), left - 1);
            left > 0
        });
    }
    hash
}

/// Python calls its `atexit` handlers before it says that it is finalising.
pub fn is_in_python_exit_handler() -> bool {
    let mut found = false;
    let python = python::Reader::of_this_thread();
    if python.is_some_and(|python| python.may_be_exit_handler()) && unwind::has_room() {
        unwind::walk(|Step { address, .. }| {
            found = python::is_finalizer(address);
            !found
        });
    }
    found
}

/// The native frames of a Python object are the interpreter's, and not worth their time.
pub fn of_object() -> StackKey {
    python::Reader::of_this_thread().as_ref().map_or_else(here, of_python)
}

/// A stack of one function, or of none.
pub fn of_function(start: Option<usize>) -> StackKey {
    start.map_or(EMPTY, |start| native(start as u64, EMPTY, || [start as u64]))
}

pub fn is_called_by_allocator() -> bool {
    if !unwind::has_room() {
        return false;
    }
    let mut caller = 0;
    unwind::walk(|Step { address, .. }| {
        caller = address;
        false
    });
    provider::is_caller(caller)
}

#[inline(always)]
fn key_of(outer: StackKey, frames: u64) -> StackKey {
    mix(outer, frames) | 1 << 32
}

#[inline(always)]
fn native<F: AsRef<[u64]>>(hash: u64, outer: StackKey, frames: impl FnOnce() -> F) -> StackKey {
    let key = key_of(outer, mix(modules::epoch(), hash));
    announce_once(key, || {
        let frames = frames();
        let frames = frames.as_ref();
        frames.iter().for_each(|&address| modules::announce(address as usize));
        link::send(&Event::Stack { key, outer, frames });
    });
    key
}

/// Python's stacks are deep and differ near their tips, so each frame is a part of its own.
#[inline(never)]
fn of_python(python: &python::Reader) -> StackKey {
    let mut keys = ArrayVec::<u64, MAX_PYTHON>::new();
    for line in python.lines() {
        // Imports nest a hundred frames deep, and who asked for a module explains nothing.
        if keys.try_push(line.key()).is_err() || line.runs_an_import() {
            break;
        }
    }
    let mut outer = EMPTY;
    for key in keys.iter_mut().rev() {
        outer = key_of(outer, *key);
        *key = outer;
    }
    let new = keys.iter().take_while(|&&key| !is_announced(key)).count();
    for index in (0..new).rev() {
        let Some(line) = python.lines().nth(index) else { break };
        let (key, outer) = (keys[index], keys.get(index + 1).copied().unwrap_or(EMPTY));
        announce_once(line.key(), || line.announce());
        announce_once(key, || link::send(&Event::Stack { key, outer, frames: &[line.key()] }));
    }
    outer
}
