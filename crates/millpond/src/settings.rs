//! The allocator's settings, and the `MILLPOND_*` variables that hold them.

use std::ffi::CStr;
use std::fmt;

use crate::os::process::{say, variable};
use crate::{Size, SizeError};

/// The settings of the host allocator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Settings {
    /// `MILLPOND_LIMIT`: the most that [`Stats::live`](crate::Stats::live) may reach.
    pub limit: Option<Size>,
    /// `MILLPOND_MOVES`: whether frames may be moved with `mremap`.
    pub moves: bool,
    /// `MILLPOND_STATS`: whether the preloaded library prints a summary at exit.
    pub stats: bool,
}

/// Why a text is not a value for its setting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SettingError {
    /// The limit is not a size.
    Size(SizeError),
    /// No program can start under this limit, so its unit was probably left out.
    TinyLimit(Size),
    /// It is neither a yes nor a no.
    NotASwitch,
}

impl Settings {
    /// Reads a limit as `--limit` and `MILLPOND_LIMIT` take it.
    pub fn parse_limit(text: &str) -> Result<Size, SettingError> {
        match text.parse().map_err(SettingError::Size)? {
            limit if limit < Size(1 << 20) => Err(SettingError::TinyLimit(limit)),
            limit => Ok(limit),
        }
    }

    /// Reads the variables that `lookup` finds. One that is empty counts as unset; one that makes
    /// no sense is passed to `reject`, and left at its default.
    pub fn read<'a>(
        lookup: impl Fn(&CStr) -> Option<&'a [u8]>,
        mut reject: impl FnMut(fmt::Arguments),
    ) -> Self {
        fn setting<T>(
            (name, value): (&CStr, Option<&[u8]>),
            parse: impl Fn(&str) -> Result<T, SettingError>,
            reject: &mut impl FnMut(fmt::Arguments),
        ) -> Option<T> {
            let value = value.map(<[u8]>::trim_ascii).filter(|value| !value.is_empty())?;
            let (name, shown) = (name.to_bytes().escape_ascii(), value.escape_ascii());
            let parsed = parse(str::from_utf8(value).unwrap_or("?"));
            parsed.inspect_err(|error| reject(format_args!("{name}={shown}: {error}"))).ok()
        }
        let find = |name| (name, lookup(name));
        Self {
            limit: setting(find(c"MILLPOND_LIMIT"), Self::parse_limit, &mut reject),
            moves: setting(find(c"MILLPOND_MOVES"), parse_switch, &mut reject).unwrap_or(true),
            stats: setting(find(c"MILLPOND_STATS"), parse_switch, &mut reject).unwrap_or(false),
        }
    }

    /// Like [`Self::read`], with each fault said on standard error.
    #[doc(hidden)]
    pub fn read_or_complain<'a>(lookup: impl Fn(&CStr) -> Option<&'a [u8]>) -> Self {
        Self::read(lookup, |fault| say(format_args!("ignoring {fault}")))
    }

    pub(crate) fn from_environment() -> Self {
        Self::read_or_complain(variable)
    }
}

fn parse_switch(text: &str) -> Result<bool, SettingError> {
    let among = |words: [&str; 4]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    match (among(["1", "on", "yes", "true"]), among(["0", "off", "no", "false"])) {
        (false, false) => Err(SettingError::NotASwitch),
        (on, _) => Ok(on),
    }
}

impl fmt::Display for SettingError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Size(error) => error.fmt(f),
            Self::TinyLimit(limit) => {
                write!(
                    f,
                    "{limit} is below the smallest limit, 1 MiB; give a unit, as in 512M or 8GiB"
                )
            }
            Self::NotASwitch => f.write_str("expected on or off"),
        }
    }
}

impl std::error::Error for SettingError {}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(limit: &[u8], moves: &[u8], stats: &[u8]) -> (Settings, Vec<String>) {
        let mut faults = Vec::new();
        let lookup = |name: &CStr| match name.to_bytes() {
            b"MILLPOND_LIMIT" => Some(limit),
            b"MILLPOND_MOVES" => Some(moves),
            _ => Some(stats),
        };
        (Settings::read(lookup, |fault| faults.push(fault.to_string())), faults)
    }

    #[test]
    fn case_spaces_and_line_ends_make_no_difference() {
        let expected = Settings { limit: Some(Size(2 << 30)), moves: false, stats: true };
        assert_eq!(read(b" 2 gb\r", b"OFF\r", b" Yes"), (expected, vec![]));
    }

    #[test]
    fn empty_values_are_unset_and_bad_ones_are_named_as_text() {
        let defaults = Settings { limit: None, moves: true, stats: false };
        assert_eq!(read(b"", b" ", b""), (defaults, vec![]));
        let (settings, faults) = read(b"512", b"\x1b[2J\xff", b"");
        assert_eq!(settings, defaults);
        assert!(faults[0].starts_with("MILLPOND_LIMIT=512: 512 B is below the smallest limit"));
        assert_eq!(faults[1], r"MILLPOND_MOVES=\x1b[2J\xff: expected on or off");
    }
}
