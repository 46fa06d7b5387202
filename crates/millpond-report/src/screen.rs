//! Lines for a terminal. Whatever goes in comes out as text.

use console::{Style, Term};

use crate::printable;

const WIDTH: usize = 100;

#[derive(Default)]
pub struct Screen(String);

impl Screen {
    pub fn line(&mut self, line: &str) {
        self.styled(&Style::new(), line);
    }

    pub fn styled(&mut self, style: &Style, line: &str) {
        self.0 += &format!("{}\n", style.apply_to(printable(line).trim_end()));
    }

    pub fn paragraph(&mut self, indent: &str, text: &str) {
        let columns = Term::stderr().size_checked().map_or(WIDTH, |(_, columns)| columns.into());
        let options = textwrap::Options::new(WIDTH.min(columns))
            .initial_indent(indent)
            .subsequent_indent(indent);
        let options =
            options.break_words(false).word_splitter(textwrap::WordSplitter::NoHyphenation);
        textwrap::wrap(&printable(text), options).iter().for_each(|line| self.line(line));
    }

    pub fn finish(self) -> String {
        self.0.trim_end().to_owned() + "\n"
    }
}
