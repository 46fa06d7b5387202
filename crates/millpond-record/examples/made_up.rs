//! Writes the recording of a long, busy run that never was, for timing the reports.
//!
//! ```sh
//! cargo run --release --example made_up -- FILE MINUTES STACKS
//! ```

use millpond_record::{
    Cell, Counts, Ending, Figures, Frame, Layout, Moment, Recorder, Row, Run, Site, Split,
};

const ROWS_PER_MOMENT: u64 = 100;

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

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [path, minutes, stacks] = &Vec::from_iter(std::env::args().skip(1))[..] else {
        return Err("usage: made_up FILE MINUTES STACKS".into());
    };
    let (moments, stacks): (u64, u64) = (minutes.parse::<u64>()? * 240, stacks.parse()?);
    let (command, allocator) = (vec!["python".into(), "serve.py".into()], "glibc".into());
    let ending = Ending::Exited.into();
    let run = Run { command, allocator, ending, memory_limit: 64 << 30, ..Run::default() };
    let mut recorder = Recorder::create(path.as_ref(), run)?;
    (0..stacks).for_each(|site| recorder.add_site(Site::default(), &stack(site)));

    let (mut all, mut live) = (vec![Figures::default(); stacks as usize], 0);
    for index in 0..moments {
        let mut change = |site: u64, resident: u64| {
            let figures = &mut all[site as usize];
            live = live + resident - figures.resident;
            (figures.resident, figures.requested) = (resident, resident);
            *figures += Figures { allocated: resident, calls: 9, ..Figures::default() };
            Row { site: site as u32, figures: *figures }
        };
        let mut rows = vec![change(0, index << 14)];
        for turn in index * ROWS_PER_MOMENT..(index + 1) * ROWS_PER_MOMENT {
            let site = 1 + turn % (stacks - 1);
            rows.push(change(site, mixed(turn) % (32 << 10 << (mixed(site) % 97 / 16))));
        }
        let cell =
            |at| Cell { resident: 100, live: (mixed(at + index) % 101) as u32, ..Cell::default() };
        let layout = || Layout { process: 0, shift: 22, cells: (0..448).map(cell).collect() };
        recorder.add_moment(Moment {
            ms: index * 250 + 1,
            split: Split { live, held: live / 9, files: 300 << 20, ..Split::default() },
            counts: Counts {
                allocations: index << 12,
                faults: index * 50,
                steps: index,
                ..Counts::default()
            },
            layout: index.is_multiple_of(moments / 500 + 1).then(layout),
            rows,
            ..Moment::default()
        });
        if index % 100 == 99 {
            recorder.flush()?;
        }
    }
    Ok(recorder.flush()?)
}
