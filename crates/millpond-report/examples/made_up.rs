//! Makes up a long, busy run, for timing the reports.
//!
//! ```sh
//! cargo run --release --example made_up -- FILE MINUTES STACKS
//! ```
//!
//! It writes the recording. If `FILE` ends in `.html` it writes the page, and prints the seconds that
//! this took: a run can then have more stacks than a recording has room for.

use std::time::Instant;

use indexmap::IndexSet;
use millpond_explain::record::{
    Cell, Counts, Ending, Figures, Frame, Layout, Moment, Recorder, Recording, Row, Run, Site,
    Split,
};
use millpond_explain::{History, Verdict};

/// About what is left of a long run, once it has been thinned.
const MOMENTS: u64 = 4000;
const ROWS_PER_STACK: u64 = 6;

fn mixed(number: u64) -> u64 {
    let number = (number ^ number >> 31).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (number ^ number >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 16
}

/// Twelve frames of the program's under 24 of a framework's. Stacks part ways from the fourth on.
fn stack(site: u64) -> Vec<Frame> {
    let frame = |depth: u64| {
        let path = site >> 20u64.saturating_sub(3 * depth.saturating_sub(3));
        let choice = mixed(path * 64 + depth) % if depth < 12 { 1500 } else { 200 };
        let (function, line) = (format!("stage_{depth}_{}", choice / 10), choice as u32 + 1);
        match depth {
            ..12 => Frame {
                function,
                file: format!("/srv/app/part_{depth}.py"),
                line,
                ..Frame::default()
            },
            _ => Frame {
                function: format!("at::native::(anonymous namespace)::{function}_{line}"),
                module: "/srv/venv/site-packages/torch/lib/libtorch_cpu.so".into(),
                ..Frame::default()
            },
        }
    };
    (0..36).rev().map(frame).collect()
}

fn recording(minutes: u64, stacks: u64) -> Recording {
    let (command, allocator) = (vec!["python".into(), "serve.py".into()], "glibc".into());
    let ending = Ending::Exited.into();
    let run = Run { command, allocator, ending, memory_limit: 1 << 40, ..Run::default() };
    let (mut frames, mut moments) = (IndexSet::new(), Vec::new());
    let sites = Vec::from_iter((0..stacks).map(|site| {
        let stack = stack(site).into_iter().map(|frame| frames.insert_full(frame).0 as u32);
        Site { stack: stack.collect(), ..Site::default() }
    }));

    let (mut all, mut live) = (vec![Figures::default(); stacks as usize], 0);
    let turn_at = |index| index * stacks * ROWS_PER_STACK / MOMENTS;
    for index in 0..MOMENTS {
        let mut change = |site: u64, resident: u64| {
            let figures = &mut all[site as usize];
            live = live + resident - figures.resident;
            (figures.resident, figures.requested) = (resident, resident);
            *figures += Figures { allocated: resident, calls: 9, ..Figures::default() };
            Row { site: site as u32, figures: *figures }
        };
        let mut rows = vec![change(0, index << 16)];
        for turn in turn_at(index)..turn_at(index + 1) {
            let site = 1 + turn % (stacks - 1);
            rows.push(change(site, mixed(turn) % (32 << 10 << (mixed(site) % 97 / 16))));
        }
        let cell =
            |at| Cell { resident: 100, live: (mixed(at + index) % 101) as u32, ..Cell::default() };
        let layout = || Layout { process: 0, shift: 22, cells: (0..448).map(cell).collect() };
        moments.push(Moment {
            ms: index * minutes * 60_000 / MOMENTS + 1,
            split: Split { live, held: live / 9, files: 300 << 20, ..Split::default() },
            counts: Counts {
                allocations: index << 12,
                faults: index * 50,
                steps: index,
                ..Counts::default()
            },
            layout: index.is_multiple_of(8).then(layout),
            rows,
            ..Moment::default()
        });
    }
    Recording {
        run: Some(run),
        frames: frames.into_iter().collect(),
        sites,
        moments,
        processes: Vec::new(),
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [path, minutes, stacks] = &Vec::from_iter(std::env::args().skip(1))[..] else {
        return Err("usage: made_up FILE MINUTES STACKS".into());
    };
    let recording = recording(minutes.parse()?, stacks.parse()?);
    if path.ends_with(".html") {
        let (began, history) = (Instant::now(), History::new(&recording));
        let page = millpond_report::html(&history, &Verdict::of(&history, false), None, &|_| None);
        println!("{}", began.elapsed().as_secs_f64());
        return Ok(std::fs::write(path, page)?);
    }
    let Recording { run, frames, sites, moments, .. } = recording;
    let mut recorder = Recorder::create(path.as_ref(), run.unwrap_or_default())?;
    for site in sites {
        recorder.add_site(Site::default(), site.stack.iter().map(|&at| &frames[at as usize]));
    }
    moments.into_iter().for_each(|moment| recorder.add_moment(moment));
    Ok(recorder.flush()?)
}
