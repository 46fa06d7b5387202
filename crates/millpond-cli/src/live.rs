//! `why --live`. The terminal scrolls only above a panel at its bottom, so the program keeps its own
//! streams and nothing of its output passes through us.

use std::fs::File;
use std::io::{IsTerminal, Write};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use millpond_record::Recording;
use millpond_report::GLANCE_LINES;
use millpond_report::explain::History;
use rustix::{process, termios};

use crate::cli::say;
use crate::subject;

const PANEL_PERIOD: Duration = Duration::from_millis(250);
const LOG_PERIOD: Duration = Duration::from_secs(5);
/// Of a core, one part in this many.
const SHARE: u32 = 50;
const LEAST_FOR_PROGRAM: usize = 4;
const SAVE: &str = "\x1b7";
const RESTORE: &str = "\x1b8";
const SCROLL_ALL: &str = "\x1b[r";

/// None where standard error is no terminal, and gets a line now and then.
static PANEL: Mutex<Option<Panel>> = Mutex::new(None);

pub struct Live {
    due: Instant,
}

struct Panel {
    terminal: File,
    /// The terminal's rows and columns when the room was made.
    size: Option<[usize; 2]>,
}

fn panel() -> MutexGuard<'static, Option<Panel>> {
    PANEL.lock().unwrap_or_else(PoisonError::into_inner)
}

/// It is not drawn again while the guard is held.
fn remove_panel() -> MutexGuard<'static, Option<Panel>> {
    let mut panel = panel();
    panel.iter_mut().for_each(Panel::remove);
    panel
}

impl Live {
    /// Call it before any other thread starts.
    pub fn start() -> Self {
        let can_draw = std::io::stderr().is_terminal()
            && std::env::var("TERM").is_ok_and(|name| name != "dumb");
        // Opened anew, since the program may make its own descriptor non-blocking.
        let terminal =
            can_draw.then(|| File::options().write(true).open("/dev/tty").ok()).flatten();
        let Some(terminal) = terminal else { return Self { due: Instant::now() + LOG_PERIOD } };
        *panel() = Some(Panel { terminal, size: None });
        subject::on_terminal_signal(remove_panel);
        Self { due: Instant::now() }
    }

    pub fn show(&mut self, recording: &Recording) {
        let began = Instant::now();
        if began < self.due {
            return;
        }
        let history = History::new(recording);
        let pause = began.elapsed() * SHARE;
        let period = if panel().as_mut().is_some_and(|panel| panel.draw(&history)) {
            PANEL_PERIOD
        } else {
            say(millpond_report::status(&history));
            LOG_PERIOD
        };
        self.due = began + pause.max(period);
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        *remove_panel() = None;
    }
}

impl Panel {
    /// Says whether the terminal has room for it.
    fn draw(&mut self, history: &History) -> bool {
        let is_in_front = termios::tcgetpgrp(&self.terminal) == Ok(process::getpgrp());
        let size = termios::tcgetwinsize(&self.terminal).map(|size| [size.ws_row, size.ws_col]);
        let size @ [rows, columns] = size.unwrap_or_default().map(usize::from);
        if self.size != Some(size) {
            self.remove();
        }
        let has_room = rows >= GLANCE_LINES + LEAST_FOR_PROGRAM && columns > 0;
        if !is_in_front || !has_room {
            return has_room;
        }
        let (mut codes, above) = (String::new(), rows - GLANCE_LINES);
        if self.size.replace(size).is_none() {
            // Down and up again, which scrolls if the cursor is too low, and keeps its column.
            codes += &format!("{}\x1b[{GLANCE_LINES}A", "\x1bD".repeat(GLANCE_LINES));
        }
        codes += &format!("{SAVE}\x1b[1;{above}r\x1b[m");
        for (row, line) in (above + 1..).zip(millpond_report::glance(history, columns)) {
            codes += &format!("\x1b[{row}H\x1b[2K{line}");
        }
        self.send(&(codes + RESTORE));
        true
    }

    fn remove(&mut self) {
        // From the line below the cursor, since after a change of size the panel can be anywhere there.
        if self.size.take().is_some() {
            self.send(&format!("{SAVE}{SCROLL_ALL}{RESTORE}\x1bD{SAVE}\r\x1b[J{RESTORE}\x1b[A"));
        }
    }

    /// In one write, which the kernel does not mix with the program's.
    fn send(&mut self, codes: &str) {
        let _ = self.terminal.write_all(codes.as_bytes());
    }
}
