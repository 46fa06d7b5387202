//! Reading a recording: a line that names the format, then pieces, each after its length.

use std::fmt;
use std::io::{self, Read};

use prost::Message;

use crate::{Layout, Process, Recording, Site, bulk};

pub const VERSION: u32 = 1;
const MAGIC: &str = "millpond recording ";
/// Twice what a [`Recorder`](crate::Recorder) lets a file grow to.
const MAX_BYTES: u64 = 32 << 20;
/// No count or size comes near this, so sums of many cannot overflow.
const MAX_FIGURE: u64 = 1 << 60;
/// Pieces are kept short, so that a cut loses little.
const PIECE_ITEMS: usize = 64;
/// These are all several times what a recorder can write.
const MAX_DECODED_BYTES: usize = 512 << 20;
const MAX_SITES_BY_MOMENTS: usize = 1 << 32;
const MAX_STACK: usize = 8192;
const MAX_STACK_TEXT: usize = 4 << 20;

#[derive(Debug)]
pub enum ReadError {
    Io(io::Error),
    Foreign,
    Newer(u32),
    TooLarge,
    TooManyRecords,
    /// It ends, or is damaged, before the description of its run.
    Empty,
}

impl fmt::Display for ReadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Io(error) => error.fmt(f),
            Self::Foreign => f.write_str("it is not a recording of `millpond why`"),
            Self::Newer(version) => write!(
                f,
                "it has format {version}, and this millpond reads up to {VERSION}. Upgrade millpond"
            ),
            Self::TooLarge => {
                write!(f, "it is over {} MiB, which no recording is", MAX_BYTES >> 20)
            }
            Self::TooManyRecords => f.write_str("it has more records than any recording"),
            Self::Empty => f.write_str("it is cut off or damaged before its first record"),
        }
    }
}

impl std::error::Error for ReadError {}

pub(crate) fn heading() -> Vec<u8> {
    format!("{MAGIC}{VERSION}\n").into()
}

pub(crate) fn encode(recording: &Recording, into: &mut Vec<u8>) {
    let empty = Recording::default;
    let run = recording.run.iter().map(|run| Recording { run: Some(run.clone()), ..empty() });
    let frames = recording.frames.chunks(PIECE_ITEMS);
    let frames = frames.map(|frames| Recording { frames: frames.into(), ..empty() });
    let sites = recording.sites.chunks(PIECE_ITEMS);
    let sites = sites.map(|sites| Recording { sites: sites.into(), ..empty() });
    let processes = recording.processes.chunks(PIECE_ITEMS);
    let processes = processes.map(|processes| Recording { processes: processes.into(), ..empty() });
    let moments = recording.moments.chunks(1);
    let moments = moments.map(|moments| Recording { moments: moments.into(), ..empty() });
    for piece in run.chain(frames).chain(sites).chain(processes).chain(moments) {
        piece.encode_length_delimited(into).expect("a vector has room");
    }
}

pub fn is_recording(mut file: impl Read) -> bool {
    let mut start = [0; MAGIC.len()];
    file.read_exact(&mut start).is_ok() && start == MAGIC.as_bytes()
}

/// Returns everything before the first fault, and whether there was one. In the result there is a
/// run, every index is valid, and time goes forward.
pub fn read(mut file: impl Read) -> Result<(Recording, bool), ReadError> {
    let mut bytes = Vec::new();
    let mut read = |len| {
        bytes.clear();
        file.by_ref().take(len).read_to_end(&mut bytes).map_err(ReadError::Io)?;
        Ok(std::mem::take(&mut bytes))
    };
    match read(MAGIC.len() as u64)? {
        start if start == MAGIC.as_bytes() => {}
        start if MAGIC.as_bytes().starts_with(&start) => return Err(ReadError::Empty),
        _ => return Err(ReadError::Foreign),
    }
    let bytes = read(MAX_BYTES)?;
    let end = bytes.iter().position(|&byte| byte == b'\n').ok_or(ReadError::Empty)?;
    match String::from_utf8_lossy(&bytes[..end]).parse() {
        Ok(1..=VERSION) if bytes.len() as u64 == MAX_BYTES => return Err(ReadError::TooLarge),
        Ok(1..=VERSION) => {}
        Ok(0) | Err(_) => return Err(ReadError::Foreign),
        Ok(newer) => return Err(ReadError::Newer(newer)),
    }

    let (mut rest, mut whole) = (&bytes[end + 1..], Recording::default());
    if bulk::of_pieces(rest) > MAX_DECODED_BYTES {
        return Err(ReadError::TooManyRecords);
    }
    let mut cut = false;
    while !rest.is_empty() && !cut {
        match Recording::decode_length_delimited(&mut rest) {
            Ok(piece) if fits(&piece, &whole) => whole.append(piece),
            _ => cut = true,
        }
    }
    if whole.sites.len() * whole.moments.len() > MAX_SITES_BY_MOMENTS {
        return Err(ReadError::TooManyRecords);
    }
    if whole.run.is_none() { Err(ReadError::Empty) } else { Ok((whole, cut)) }
}

fn fits(piece: &Recording, before: &Recording) -> bool {
    let text_of = |&index: &u32| {
        let earlier = before.frames.get(index as usize);
        let frame = earlier.or_else(|| piece.frames.get(index as usize - before.frames.len()))?;
        Some(frame.function.len() + frame.file.len() + frame.module.len())
    };
    let is_named = |site: &Site| {
        let text: Option<usize> = site.stack.iter().map(text_of).sum();
        site.stack.len() <= MAX_STACK && text.is_some_and(|len| len <= MAX_STACK_TEXT)
    };
    let sites = before.sites.len() + piece.sites.len();
    let times = before.moments.last().into_iter().chain(&piece.moments).map(|moment| moment.ms);
    let is_listed = |count: usize, process: &Process| {
        let is_after_parent = process.parent.is_none_or(|parent| parent < process.index);
        (is_after_parent && process.index as usize <= count)
            .then(|| count.max(process.index as usize + 1))
    };
    let is_mapped = |layout: &Layout| {
        let mut pinners = layout.cells.iter().filter_map(|cell| cell.pinned_by);
        layout.shift < u64::BITS && pinners.all(|site| (site as usize) < sites)
    };
    piece.sites.iter().all(is_named)
        && piece.processes.iter().try_fold(before.processes.len(), is_listed).is_some()
        && times.is_sorted_by(|earlier, later| earlier < later)
        && piece.moments.iter().all(|moment| {
            let totals = moment.split.values().chain(moment.counts.values());
            let figures = moment.rows.iter().flat_map(|row| row.figures.values());
            let pools = moment
                .pools
                .iter()
                .flat_map(|pool| pool.figures.values().chain(pool.labels.values().copied()));
            totals.chain(figures).chain(pools).chain([moment.ms]).all(|value| value < MAX_FIGURE)
                && moment.rows.iter().all(|row| (row.site as usize) < sites)
                && moment.layout.as_ref().is_none_or(is_mapped)
        })
}
