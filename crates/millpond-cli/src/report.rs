//! `millpond report`.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use clap::{Args, ValueEnum};
use millpond_record::{ReadError, Recording};
use millpond_report::explain::{self, History, Job, Member, Verdict};
use rayon::prelude::*;

use crate::cli::{Failure, print};
use crate::destination;

/// A recording from someone else must not put any other file of yours on the page.
const SOURCE_KINDS: [&str; 19] = [
    "py", "pyx", "c", "h", "cc", "cpp", "cxx", "hh", "hpp", "tcc", "cu", "cuh", "rs", "go", "zig",
    "f", "f90", "m", "swift",
];
const LARGEST_SOURCE: u64 = 2 << 20;

#[derive(Args)]
pub struct Options {
    /// The recording; or those of a job's ranks, for one report of them all
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// Show what has changed since this earlier recording, by line
    #[arg(long, value_name = "BASE", conflicts_with = "export")]
    against: Option<PathBuf>,
    /// Print JSON, with every finding and whole stacks
    #[arg(long)]
    json: bool,
    /// Write a page that works offline, with charts and flame graphs
    #[arg(long, value_name = "OUT")]
    html: Option<PathBuf>,
    #[command(flatten)]
    export: Export,
    /// What --folded counts, and what --pprof shows first
    #[arg(long, value_enum, ignore_case = true, default_value = "peak", requires = "export")]
    measure: Measure,
}

#[derive(Args)]
#[group(id = "export")]
struct Export {
    /// Write a profile for pprof; `-` is standard output
    #[arg(long, value_name = "OUT")]
    pprof: Option<PathBuf>,
    /// Write folded stacks for flamegraph.pl, inferno or speedscope
    #[arg(long, value_name = "OUT")]
    folded: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Measure {
    /// Bytes when most was in use
    Peak,
    /// Bytes at the end, before teardown
    End,
    /// The rise after warm-up
    Growth,
    /// All that was allocated
    Churn,
}

fn read(path: &Path) -> Result<(Recording, bool), String> {
    let read = File::open(path).map_err(ReadError::Io).and_then(millpond_record::read);
    read.map_err(|error| format!("cannot read {path:?}: {error}."))
}

fn explained((recording, cut): &(Recording, bool)) -> (History<'_>, Verdict) {
    let history = History::new(recording);
    let verdict = Verdict::of(&history, *cut);
    (history, verdict)
}

pub fn report(options: Options) -> Result<u8, Failure> {
    let Options { files, against, json, html, export: Export { pprof, folded }, measure } = options;
    let [file] = &files[..] else {
        if [&against, &html, &pprof, &folded].into_iter().any(Option::is_some) {
            return Err(format!(
                "several recordings make only text or JSON. For anything else, name one of the {}.",
                files.len()
            )
            .into());
        }
        return report_job(&files, json);
    };
    let outputs = Vec::from_iter(
        [&html, &pprof, &folded].into_iter().flatten().cloned().chain(json.then(|| "-".into())),
    );
    if let Some(twice) =
        outputs.iter().find(|&path| outputs.iter().filter(|&other| other == path).count() > 1)
    {
        return Err(format!("two reports cannot both go to {twice:?}.").into());
    }
    let (current, base) = (read(file)?, against.as_deref().map(read).transpose()?);
    let ((history, verdict), base) = (&explained(&current), base.as_ref().map(explained));
    let changes = base.as_ref().map(|base| explain::changes((&base.0, &base.1), history, verdict));
    let measure = match measure {
        Measure::Peak => explain::Measure::Peak,
        Measure::End => explain::Measure::End,
        Measure::Growth => explain::Measure::Growth,
        Measure::Churn => explain::Measure::Churn,
    };

    if (pprof.is_some() || folded.is_some()) && history.owners().next().is_none() {
        return Err(format!("{file:?} has no stacks to export: nothing in it was traced.").into());
    }
    if json {
        print(millpond_report::json(verdict, changes.as_ref()))?;
    } else if html.is_none() && pprof.is_none() && folded.is_none() {
        print(millpond_report::text(verdict, changes.as_ref()))?;
    }
    if let Some(path) = html {
        let recorded = fs::metadata(file).and_then(|file| file.modified()).ok();
        let page = millpond_report::html(history, verdict, changes.as_ref(), &|path| {
            source(path, recorded)
        });
        destination::save(&path, page, "Open it in a browser.")?;
    }
    if let Some(path) = pprof {
        let profile = millpond_report::pprof(history, verdict, measure);
        destination::save(&path, profile, "Open it with `pprof` or `go tool pprof`.")?;
    }
    if let Some(path) = folded {
        let stacks = millpond_report::folded(history, verdict, measure);
        destination::save(&path, stacks, "Draw it with `flamegraph.pl --countname bytes`.")?;
    }
    Ok(0)
}

fn report_job(files: &[PathBuf], json: bool) -> Result<u8, Failure> {
    let member = |file: &PathBuf| {
        let verdict = explained(&read(file)?).1;
        let rank = verdict.run.rank.map(|rank| format!("rank {rank}"));
        Ok(Member { name: rank.unwrap_or_else(|| file.to_string_lossy().into()), verdict })
    };
    // A rank that died at its start is no reason not to report on the others.
    let (mut members, mut unread) = (Vec::new(), Vec::new());
    for (file, read) in
        files.iter().zip(files.par_iter().map(member).collect::<Vec<Result<_, String>>>())
    {
        match read {
            Ok(member) => members.push((member, file)),
            Err(why) => unread.push(why),
        }
    }
    if members.is_empty() {
        return Err(unread.swap_remove(0).into());
    }
    members.sort_by_key(|(member, _)| member.verdict.run.rank);
    // Recordings of several jobs have the same ranks.
    let is_ambiguous = members.windows(2).any(|pair| pair[0].0.name == pair[1].0.name);
    let named = |(member, file): (Member, &PathBuf)| match is_ambiguous {
        true => Member { name: file.to_string_lossy().into(), ..member },
        false => member,
    };
    let members = Vec::from_iter(members.into_iter().map(named));
    let show = if json { millpond_report::job::json } else { millpond_report::job::text };
    print(show(&Job::of(&members), &unread))?;
    Ok(0)
}

/// A file that has been edited since would show the wrong lines.
fn source(path: &str, recorded: Option<SystemTime>) -> Option<String> {
    let path = fs::canonicalize(path).ok()?;
    let (kind, about) = (path.extension()?.to_str()?.to_lowercase(), fs::metadata(&path).ok()?);
    let is_source =
        SOURCE_KINDS.contains(&&*kind) && about.is_file() && about.len() <= LARGEST_SOURCE;
    let bytes = (is_source && about.modified().ok() <= recorded).then(|| fs::read(path))?;
    Some(String::from_utf8_lossy(&bytes.ok()?).into())
}
