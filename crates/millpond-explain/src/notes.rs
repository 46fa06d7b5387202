//! What a verdict cannot know.

use millpond_record::{Ending, Mode};

use crate::history::History;
use crate::words::millis;

/// Growth takes a second to show, after a program's start-up.
const SHORT_RUN_MS: u64 = 2000;

pub fn about(history: &History, cut: bool) -> Vec<String> {
    let run = &history.run;
    let has_pools = history.moments.iter().any(|moment| !moment.pools.is_empty());
    let but = if has_pools { ", except in the pools" } else { "" };
    let notes = [
        (run.mode() == Mode::Outside).then(|| {
            "Seen from outside, live blocks cannot be told from what the allocator holds, and there \
             are no stacks. For those, start the program under `millpond why`."
                .into()
        }),
        (!run.untraced.is_empty()).then(|| {
            format!(
                "The tracer could not enter {}, so its memory is unattributed. Such a program is \
                 static or setuid, uses another libc, or was started without LD_PRELOAD.",
                run.untraced.join(", ")
            )
        }),
        (!run.gpu_driver.is_empty()).then(|| {
            format!("A GPU driver is loaded ({}). Device memory was not observed{but}.", run.gpu_driver)
        }),
        (!run.unknown_python.is_empty()).then(|| {
            format!(
                "Python {} is not known (3.10 to 3.14 are), so its stacks are native only.",
                run.unknown_python
            )
        }),
        run.events_lost.then(|| {
            "The watcher stalled, so tracing stopped early. After that only the kernel's figures are \
             right."
                .into()
        }),
        cut.then(|| "The file is cut off or damaged. This is what comes before that.".into()),
        (!cut && run.ending() == Ending::Unknown)
            .then(|| "The program is still running, or its watcher was stopped.".into()),
        (history.duration_ms() < SHORT_RUN_MS)
            .then(|| format!("It worked for {}, which is too short to show slow growth.", millis(history.duration_ms()))),
    ];
    notes.into_iter().flatten().collect()
}
