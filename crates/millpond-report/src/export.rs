//! Stacks for other tools: pprof's `profile.proto`, and the folded lines of flame graphs.

use std::collections::BTreeMap;
use std::io::Write;

use flate2::{Compression, write::GzEncoder};
use indexmap::IndexSet;
use millpond_explain::record::Frame;
use millpond_explain::words::file_name;
use millpond_explain::{History, Measure, Verdict};
use prost::Message;

use crate::printable;

const NO_STACK: &str = "(no stack)";

fn function(frame: &Frame) -> &str {
    if frame.function.is_empty() { file_name(&frame.module) } else { &frame.function }
}

/// A line for each stack: its frames from the outermost, between semicolons, and its bytes.
pub fn folded(history: &History, verdict: &Verdict, measure: Measure) -> String {
    let word = |text: &str| printable(text).replace(';', ":");
    let names = Vec::from_iter(history.recording.frames.iter().map(|frame| match frame.line {
        0 => word(function(frame)),
        line => word(&format!("{} ({}:{line})", function(frame), file_name(&frame.file))),
    }));
    let mut stacks = BTreeMap::<_, u64>::new();
    for (site, series) in history.memory_groups().flat_map(|group| &group.sites) {
        let (site, bytes) = (&history.recording.sites[*site], measure.of(series, history, verdict));
        if bytes > 0 {
            let mapped = Some(word(&site.name)).filter(|name| !name.is_empty());
            let frames = site.stack.iter().rev().map(|&frame| &*names[frame as usize]);
            let sum = stacks.entry(Vec::from_iter(frames.chain(mapped.as_deref())).join(";"));
            let sum = sum.or_default();
            *sum = sum.saturating_add(bytes);
        }
    }
    let line = |(stack, bytes): (String, u64)| {
        format!("{} {bytes}\n", if stack.is_empty() { NO_STACK } else { &stack })
    };
    stacks.into_iter().map(line).collect()
}

/// Text is an index into `strings`. Ids begin at 1.
#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = "1")]
    sample_types: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
    #[prost(message, repeated, tag = "4")]
    locations: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    functions: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    strings: Vec<String>,
    #[prost(uint64, tag = "10")]
    duration_nanos: u64,
    #[prost(uint64, tag = "14")]
    default_sample_type: u64,
}

#[derive(Message)]
struct ValueType {
    #[prost(uint64, tag = "1")]
    name: u64,
    #[prost(uint64, tag = "2")]
    unit: u64,
}

#[derive(Message)]
struct Sample {
    #[prost(uint64, repeated, tag = "1")]
    locations: Vec<u64>,
    #[prost(uint64, repeated, tag = "2")]
    values: Vec<u64>,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(message, required, tag = "4")]
    line: Line,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function: u64,
    #[prost(uint32, tag = "2")]
    line: u32,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    name: u64,
    #[prost(uint64, tag = "4")]
    file: u64,
}

/// It has every measure, under the names of Go's heap profiles where there is one. `shown` is the one
/// that a reader starts with.
pub fn pprof(history: &History, verdict: &Verdict, shown: Measure) -> Vec<u8> {
    const MEASURES: [(Measure, &str); 4] = [
        (Measure::Peak, "peak_space"),
        (Measure::End, "inuse_space"),
        (Measure::Growth, "growth_space"),
        (Measure::Churn, "alloc_space"),
    ];
    let mut strings = IndexSet::from([String::new()]);
    let mut text = |text: &str| strings.insert_full(printable(text)).0 as u64;
    let mut profile = Profile::default();
    for (measure, name) in MEASURES {
        profile.sample_types.push(ValueType { name: text(name), unit: text("bytes") });
        if measure == shown {
            profile.default_sample_type = text(name);
        }
    }
    profile.sample_types.push(ValueType { name: text("alloc_objects"), unit: text("count") });

    let (mut functions, mut locations) = (IndexSet::new(), IndexSet::new());
    let mut location = |name: &str, file: &str, line: u32| {
        let function = functions.insert_full((text(name), text(file))).0 as u64 + 1;
        locations.insert_full((function, line)).0 as u64 + 1
    };
    let frames = history.recording.frames.iter();
    let frames =
        Vec::from_iter(frames.map(|frame| location(function(frame), &frame.file, frame.line)));
    for (site, series) in history.memory_groups().flat_map(|group| &group.sites) {
        let site = &history.recording.sites[*site];
        let leaf = Some(&*site.name).filter(|name| !name.is_empty());
        let leaf =
            leaf.or(site.stack.is_empty().then_some(NO_STACK)).map(|name| location(name, "", 0));
        let values = MEASURES.map(|(measure, _)| measure.of(series, history, verdict));
        profile.samples.push(Sample {
            locations: leaf
                .into_iter()
                .chain(site.stack.iter().map(|&at| frames[at as usize]))
                .collect(),
            values: values.into_iter().chain([series.last().calls]).collect(),
        });
    }
    let (functions, locations) = ((1..).zip(functions), (1..).zip(locations));
    profile.functions = functions.map(|(id, (name, file))| Function { id, name, file }).collect();
    profile.locations = locations
        .map(|(id, (function, line))| Location { id, line: Line { function, line } })
        .collect();
    profile.strings = strings.into_iter().collect();
    profile.duration_nanos = verdict.duration_ms.saturating_mul(1_000_000);

    let mut zipped = GzEncoder::new(Vec::new(), Compression::fast());
    zipped
        .write_all(&profile.encode_to_vec())
        .and_then(|()| zipped.finish())
        .expect("a vector has room")
}
