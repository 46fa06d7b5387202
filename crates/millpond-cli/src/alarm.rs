//! Says what holds the memory while there still is some. A kill for memory may take the watcher too.

use millpond_record::Recording;
use millpond_report::explain::{History, Standstill};

use crate::cli::say;

const FIRST_PERCENT: u64 = 80;
const STEP_PERCENT: u64 = 5;

#[derive(Default)]
pub struct Alarm {
    told_percent: u64,
}

impl Alarm {
    pub fn consider(&mut self, recording: &Recording) {
        let (Some(run), Some(moment)) = (&recording.run, recording.moments.last()) else { return };
        let in_memory = moment.split.unreclaimable() - moment.split.swap;
        let percent = in_memory.checked_div(run.memory_limit / 100).unwrap_or(0).min(100);
        if percent < FIRST_PERCENT.max(self.told_percent + STEP_PERCENT) {
            return;
        }
        self.told_percent = percent;
        if let Some(now) = Standstill::latest(&History::new(recording)) {
            let holders = millpond_report::standstill(&now);
            say(format_args!("{percent}% of the memory is in use. {}", holders.trim_end()));
        }
    }
}
