//! `Allocator` as the global allocator of a real process.
#![cfg(target_os = "linux")]

use std::alloc::{GlobalAlloc, Layout};
use std::collections::BTreeMap;
use std::sync::mpsc;
use std::thread;

#[global_allocator]
static ALLOCATOR: millpond::Allocator = millpond::Allocator;

#[test]
fn vectors_keep_their_contents_as_they_grow_and_shrink_between_threads() {
    let (sender, receiver) = mpsc::sync_channel::<Vec<u32>>(4);
    thread::scope(|scope| {
        for lane in 0..3 {
            let sender = sender.clone();
            scope.spawn(move || {
                for doublings in (0..23).chain(10..23) {
                    let mut numbers = Vec::new();
                    (0..(1 << doublings) + lane).for_each(|number| numbers.push(number));
                    sender.send(numbers).unwrap();
                }
            });
        }
        drop(sender);
        for mut numbers in receiver {
            numbers.truncate(numbers.len() / 3);
            numbers.shrink_to_fit();
            assert!(numbers.iter().copied().eq(0..numbers.len() as u32));
        }
    });
    assert!(ALLOCATOR.stats().reused > 0);
}

#[test]
fn alignment_and_zeroing_hold_at_every_size_and_survive_realloc() {
    for align in (0..24).map(|log| 1 << log) {
        for size in [1, 100, 9000, 70_000, 5 << 20] {
            let (layout, grown) = (Layout::from_size_align(size, align).unwrap(), 3 * size);
            // SAFETY: each pointer is used within its layout, and freed once.
            unsafe {
                let block = ALLOCATOR.alloc_zeroed(layout);
                let neighbour = ALLOCATOR.alloc(layout);
                assert!(!block.is_null() && block.addr().is_multiple_of(align));
                assert!(std::slice::from_raw_parts(block, size).iter().all(|&byte| byte == 0));
                block.write_bytes(7, size);
                let block = ALLOCATOR.realloc(block, layout, grown);
                assert!(!block.is_null() && block.addr().is_multiple_of(align));
                assert!(std::slice::from_raw_parts(block, size).iter().all(|&byte| byte == 7));
                ALLOCATOR.dealloc(block, Layout::from_size_align(grown, align).unwrap());
                ALLOCATOR.dealloc(neighbour, layout);
            }
        }
    }
}

#[test]
fn small_objects_outgrow_the_first_arena() {
    let map: BTreeMap<_, _> = (0..1_000_000).map(|key| (key, format!("{key:100}"))).collect();
    assert!(ALLOCATOR.stats().small > 100 << 20);
    assert!(map.iter().all(|(key, text)| text.trim_start().parse() == Ok(*key)));
}

#[test]
fn an_impossible_request_is_an_error() {
    assert!(Vec::<u8>::new().try_reserve(1 << 60).is_err());
}
