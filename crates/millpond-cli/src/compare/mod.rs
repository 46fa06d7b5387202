//! `millpond compare`.

mod allocators;
mod trial;

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueHint};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use millpond_report::explain::Contest;
use millpond_report::printable;

pub use allocators::{PROBE, malloc_provider};

use crate::cli::{COMMAND_FAILED, Failure, print, say};
use crate::{destination, obstacle, subject};
use allocators::Allocator;
use trial::Outcome;

#[derive(Args)]
pub struct Options {
    /// Runs on each allocator, after one to warm the caches
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..=1000))]
    runs: u32,
    /// Also try this library; may be repeated
    #[arg(long, value_name = "LIB")]
    with: Vec<PathBuf>,
    /// Print JSON, with every run
    #[arg(long)]
    json: bool,
    /// Draw the result as an SVG picture
    #[arg(long, value_name = "OUT")]
    plot: Option<PathBuf>,
    /// The command and its arguments. It gets no input, and its output is hidden
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

pub fn compare(Options { runs, with, json, plot, command }: Options) -> Result<u8, Failure> {
    if let Some(obstacle) = obstacle::find(&command[0], &[]) {
        return Err(format!("no allocator can take effect: {obstacle}").into());
    }
    plot.as_deref().map(destination::check_output).transpose()?;
    let mut allocators = allocators::installed(&with)?;
    let is_complete = take_turns(&mut allocators, runs, &command)?;

    let command = command.iter().map(|word| word.to_string_lossy().into_owned()).collect();
    let contest =
        Contest { command, entrants: allocators.into_iter().map(|one| one.entrant).collect() };
    print(if json { millpond_report::contest::json } else { millpond_report::contest::text }(
        &contest,
    ))?;
    if let Some(path) = plot {
        destination::save(
            &path,
            millpond_report::contest::plot(&contest),
            "Open it in a browser.",
        )?;
    }
    Ok(if is_complete { 0 } else { 128 + libc::SIGINT as u8 })
}

/// Says whether all runs were made.
fn take_turns(
    allocators: &mut [Allocator],
    rounds: u32,
    words: &[OsString],
) -> Result<bool, Failure> {
    let (count, rounds) = (allocators.len(), rounds as usize);
    // Each round starts one further on, so that none always follows the same one.
    let turns = (0..rounds).flat_map(|round| (0..count).map(move |at| (round + at) % count));
    // Before the bar's thread starts.
    subject::block_signals();
    let style = ProgressStyle::with_template("{msg:16} {wide_bar} {pos}/{len}, {eta} left");
    let bar = ProgressBar::new((1 + count * rounds) as u64).with_finish(ProgressFinish::AndClear);
    bar.set_style(style.expect("the template is right"));
    bar.enable_steady_tick(Duration::from_millis(500));

    for (turn, index) in bar.wrap_iter([0].into_iter().chain(turns).enumerate()) {
        let allocator = &mut allocators[index];
        if allocator.entrant.failure.is_some() {
            continue;
        }
        let name = if turn == 0 { "warming up".into() } else { printable(&allocator.entrant.name) };
        if bar.is_hidden() {
            say(format_args!("run {} of {}: {name}", turn + 1, 1 + count * rounds));
        }
        bar.set_message(name);
        match (trial::run(allocator, words)?, &mut allocator.entrant) {
            (Outcome::Interrupted, _) => return Ok(false),
            (Outcome::Failed(why), _) if index == 0 => {
                let message = printable(&format!("it fails without any preload. {why}"));
                return Err(Failure { status: COMMAND_FAILED, message });
            }
            (Outcome::Failed(why) | Outcome::NoEffect(why), entrant) => {
                (entrant.trials, entrant.failure) = (Vec::new(), Some(why));
            }
            (Outcome::Measured(_, Some(own)), entrant) if turn == 0 => {
                entrant.name = format!("its own {own}")
            }
            (Outcome::Measured(trial, _), entrant) => {
                entrant.trials.extend((turn > 0).then_some(trial))
            }
        }
    }
    Ok(true)
}
