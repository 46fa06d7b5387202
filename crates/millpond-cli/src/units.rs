//! Rates and times as people type them.

use std::time::Duration;

use millpond::Size;

/// A bare number is seconds.
pub fn time(text: &str) -> Result<Duration, String> {
    // Otherwise `5M` would be months.
    let text = text.trim().to_lowercase();
    let unit = if text.parse::<f64>().is_ok() { "s" } else { "" };
    humantime::parse_duration(&format!("{text}{unit}"))
        .map_err(|_| "expected a time such as 30s, 5 min or 1.5h".into())
}

pub fn size(text: &str) -> Result<u64, String> {
    match text.parse::<Size>().map_err(|error| error.to_string())? {
        Size(..1_048_576) => Err("no program fits in less than 1 MiB; is the unit missing?".into()),
        Size(bytes) => Ok(bytes as u64),
    }
}

/// In bytes a second.
pub fn rate(text: &str) -> Result<f64, String> {
    const FORM: &str = "expected a size and a time, such as 10MiB/min, 1 GB/h or 64k/s";
    let text = text.to_lowercase().replace(" per ", "/");
    let Some((amount, per)) = text.split_once('/') else {
        return if text.parse() == Ok(Size(0)) { Ok(0.0) } else { Err(FORM.into()) };
    };
    let Size(bytes) = amount.parse().map_err(|error| format!("before the slash, {error}"))?;
    let count = if per.trim().starts_with(char::is_alphabetic) { "1" } else { "" };
    let per = time(&format!("{count}{}", per.trim())).ok().filter(|per| !per.is_zero());
    Ok(bytes as f64 / per.ok_or(FORM)?.as_secs_f64())
}
