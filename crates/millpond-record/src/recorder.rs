//! Writes a recording as it is made, and keeps it small.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use prost::Message;

use crate::{Frame, Moment, Process, Recording, Run, Site, file, thin::thin};

const MAX_BYTES: usize = 16 << 20;
const MAX_MOMENTS: usize = 8192;
/// Frames and sites are never dropped, so past this new ones go without a stack.
const MAX_NAME_BYTES: usize = MAX_BYTES / 2;

/// Holds the whole recording, so that there is a verdict even if the file cannot be written.
#[derive(Default)]
pub struct Recorder {
    whole: Recording,
    unwritten: Recording,
    frames: HashMap<Frame, u32>,
    bytes: usize,
    name_bytes: usize,
    output: Option<(Option<PathBuf>, File)>,
}

impl Recorder {
    /// Replaces a file at `path` with one that only its owner can read. A pipe or a device is
    /// written to, and gets the whole history.
    pub fn create(path: &Path, run: Run) -> io::Result<Self> {
        let mut recorder = Self::default();
        recorder.whole.run = Some(run);
        let bytes = recorder.encode_whole();
        recorder.output = Some(if path.exists() && !path.is_file() {
            let mut stream = File::options().write(true).open(path)?;
            stream.write_all(&bytes)?;
            (None, stream)
        } else {
            (Some(path.into()), replace(path, &bytes)?)
        });
        Ok(recorder)
    }

    pub fn set_run(&mut self, run: Run) {
        self.unwritten.run = Some(run);
    }

    /// Sites are numbered in the order that they are added.
    pub fn add_site<'a>(&mut self, mut site: Site, stack: impl IntoIterator<Item = &'a Frame>) {
        if self.name_bytes < MAX_NAME_BYTES {
            site.stack = stack.into_iter().map(|frame| self.index_of(frame)).collect();
        } else {
            site.name.clear();
        }
        self.name_bytes += site.encoded_len();
        self.unwritten.sites.push(site);
    }

    fn index_of(&mut self, frame: &Frame) -> u32 {
        self.frames.get(frame).copied().unwrap_or_else(|| {
            let next = self.frames.len() as u32;
            self.name_bytes += frame.encoded_len();
            self.unwritten.frames.push(frame.clone());
            self.frames.insert(frame.clone(), next);
            next
        })
    }

    pub fn add_processes(&mut self, processes: Vec<Process>) {
        self.unwritten.processes.extend(processes);
    }

    pub fn add_moment(&mut self, moment: Moment) {
        self.unwritten.moments.push(moment);
    }

    /// After an error the file is left as it is, and the recording goes on in memory.
    pub fn flush(&mut self) -> io::Result<()> {
        let mut bytes = Vec::new();
        file::encode(&self.unwritten, &mut bytes);
        self.whole.append(std::mem::take(&mut self.unwritten));
        self.bytes += bytes.len();
        let too_long = self.bytes > MAX_BYTES || self.whole.moments.len() > MAX_MOMENTS;
        let shortened = too_long.then(|| self.shorten());
        let Some((path, mut file)) = self.output.take() else { return Ok(()) };
        match path.as_ref().zip(shortened) {
            Some((path, whole)) => file = replace(path, &whole)?,
            None => file.write_all(&bytes)?,
        }
        self.output = Some((path, file));
        Ok(())
    }

    fn shorten(&mut self) -> Vec<u8> {
        let mut spans = self.whole.moments.len() as u64 / 4 + 1;
        loop {
            self.whole.moments = thin(std::mem::take(&mut self.whole.moments), spans);
            let bytes = self.encode_whole();
            self.bytes = bytes.len();
            if self.bytes < MAX_BYTES / 4 * 3 || spans == 1 {
                return bytes;
            }
            spans /= 2;
        }
    }

    fn encode_whole(&self) -> Vec<u8> {
        let mut bytes = file::heading();
        file::encode(&self.whole, &mut bytes);
        bytes
    }

    /// Up to the last flush.
    pub fn so_far(&self) -> &Recording {
        &self.whole
    }

    pub fn finish(mut self) -> Recording {
        self.whole.append(self.unwritten);
        self.whole
    }
}

/// Renamed into place, so that a reader or a crash finds the old file or the new one.
fn replace(path: &Path, bytes: &[u8]) -> io::Result<File> {
    let folder = path.parent().unwrap_or(Path::new("."));
    let mut file = tempfile::Builder::new().prefix(".millpond").tempfile_in(folder)?;
    file.write_all(bytes)?;
    Ok(file.persist(path)?)
}
