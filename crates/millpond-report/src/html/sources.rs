//! The lines around a frame.

use std::collections::HashMap;

use millpond_explain::record::Frame;
use millpond_explain::words::shortened;
use serde::Serialize;

use crate::printable;

const AROUND: u32 = 2;
const MOST_FILES: usize = 200;
const WIDTH: usize = 160;

pub struct Sources<'a> {
    read: &'a dyn Fn(&str) -> Option<String>,
    files: HashMap<String, Vec<String>>,
}

#[derive(Serialize)]
pub struct Excerpt {
    pub first: u32,
    pub lines: Vec<String>,
}

impl<'a> Sources<'a> {
    pub fn new(read: &'a dyn Fn(&str) -> Option<String>) -> Self {
        Self { read, files: HashMap::new() }
    }

    pub fn around(&mut self, Frame { file, line, .. }: &Frame) -> Option<Excerpt> {
        if *line > 0 && self.files.len() < MOST_FILES && !self.files.contains_key(file) {
            let text = (self.read)(file).unwrap_or_default();
            let lines = text.trim_start_matches('\u{feff}').lines().map(String::from);
            self.files.insert(file.clone(), lines.collect());
        }
        let lines =
            self.files.get(file).filter(|lines| (1..=lines.len()).contains(&(*line as usize)))?;
        let first = line.saturating_sub(AROUND).max(1);
        let lines = lines.iter().take((line + AROUND) as usize).skip(first as usize - 1);
        let shown = |line: &String| printable(&shortened(&line.replace('\t', "    "), WIDTH));
        Some(Excerpt { first, lines: lines.map(shown).collect() })
    }
}
