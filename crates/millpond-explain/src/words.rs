//! Figures and places as people read them.

use millpond_record::{Ending, Frame, Run};

pub fn size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).display().iec().to_string()
}

pub fn per_minute(bytes_per_second: f64) -> String {
    format!("{}/min", size((bytes_per_second * 60.0) as u64))
}

pub fn time(seconds: f64) -> String {
    match seconds {
        ..90.0 => format!("{seconds:.1} s"),
        ..5400.0 => format!("{:.0} min", seconds / 60.0),
        ..172_800.0 => format!("{:.1} h", seconds / 3600.0),
        _ => format!("{:.0} days", seconds / 86_400.0),
    }
}

pub fn millis(ms: u64) -> String {
    time(ms as f64 / 1000.0)
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

pub fn shortened(text: &str, most: usize) -> String {
    text.char_indices().nth(most).map_or(text.into(), |(end, _)| format!("{}...", &text[..end]))
}

pub fn frame(frame: &Frame) -> String {
    let place = match frame.line {
        0 => file_name(&frame.module).into(),
        line => format!("{}:{line}", file_name(&frame.file)),
    };
    match &*frame.function {
        "" => place,
        function => format!("{place} in {}", shortened(function, 60)),
    }
}

/// What stands between a command and its time.
pub fn ending(run @ Run { status, .. }: &Run) -> String {
    match run.ending() {
        Ending::Unknown | Ending::Detached => "was watched for".into(),
        Ending::Gone => "ended after being watched for".into(),
        Ending::Exited => format!("exited with status {status} after"),
        Ending::Signalled => format!("was ended by signal {status} after"),
        Ending::OutOfMemory => "was killed for lack of memory after".into(),
    }
}

pub fn importing(package: &str) -> String {
    if package == "import" { "(importing)".into() } else { format!("(importing {package})") }
}

/// A line, or what is mapped.
pub fn site(line: Option<&Frame>, mapped: &str) -> String {
    match (line, mapped) {
        (None, "") => "an unknown place".into(),
        (None, mapped) => mapped.into(),
        (Some(line), "") => frame(line),
        (Some(line), mapped) => format!("{}, mapping {mapped}", frame(line)),
    }
}
