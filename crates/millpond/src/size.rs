//! Sizes as people type and read them.

use std::fmt;
use std::str::FromStr;

/// A number of bytes. It displays as `1.5 GiB`.
///
/// It parses from `512M`, `8GiB` or `1.5 gb`, in any letter case; every unit is a power of 1024,
/// as in Docker and Slurm. `80%` is a share of the memory that the process may use: the machine's,
/// or its cgroup's limit if that is lower.
///
/// ```
/// assert_eq!("1.5 gb".parse(), Ok(millpond::Size(3 << 29)));
/// assert_eq!(millpond::Size(3 << 29).to_string(), "1.5 GiB");
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub usize);

/// Why a text is not a [`Size`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SizeError {
    /// It is not a number with a known unit.
    Malformed,
    /// It has a comma, which may separate thousands or decimals.
    Comma,
    /// It does not fit in an address.
    TooLarge,
    /// A percentage is not above 0 and at most 100.
    ShareOutOfRange,
    /// It is a percentage, and the total is not known here.
    UnknownTotal,
}

impl Size {
    fn parse(text: &str, total: impl FnOnce() -> Option<usize>) -> Result<Self, SizeError> {
        let text = text.trim();
        if text.contains(',') {
            return Err(SizeError::Comma);
        }
        if let Some(percent) = text.strip_suffix('%') {
            let percent: f64 = percent.trim_end().parse().map_err(|_| SizeError::Malformed)?;
            if !(percent > 0.0 && percent <= 100.0) {
                return Err(SizeError::ShareOutOfRange);
            }
            let total = total().ok_or(SizeError::UnknownTotal)?;
            return Ok(Self((total as f64 * percent / 100.0) as usize));
        }
        match parse_size::Config::new().with_binary().parse_size(text) {
            Ok(bytes) => usize::try_from(bytes).map(Self).map_err(|_| SizeError::TooLarge),
            Err(parse_size::Error::PosOverflow) => Err(SizeError::TooLarge),
            Err(_) => Err(SizeError::Malformed),
        }
    }
}

impl FromStr for Size {
    type Err = SizeError;

    fn from_str(text: &str) -> Result<Self, SizeError> {
        #[cfg(all(target_os = "linux", target_pointer_width = "64"))]
        let total = || crate::os::Limits::of_this_process().total();
        #[cfg(all(target_os = "linux", not(target_pointer_width = "64")))]
        let total = || None;
        #[cfg(not(target_os = "linux"))]
        let total = || {
            let mut system = sysinfo::System::new();
            system.refresh_memory();
            usize::try_from(system.total_memory()).ok().filter(|&total| total > 0)
        };
        Self::parse(text, total)
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        bytesize::ByteSize(self.0 as u64).display().iec().fmt(f)
    }
}

impl fmt::Display for SizeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Malformed => "expected a size such as 512M, 8GiB, 1.5 gb or 80%",
            Self::Comma => "a comma is ambiguous; write 1.5G or 1500M",
            Self::TooLarge => "that is more than any address space",
            Self::ShareOutOfRange => "a percentage must be above 0 and at most 100",
            Self::UnknownTotal => "the machine's memory is unknown here; give a size such as 8GiB",
        })
    }
}

impl std::error::Error for SizeError {}

#[cfg(test)]
mod tests {
    use super::*;

    const GIB: usize = 1 << 30;

    #[test]
    fn sizes_read_as_people_type_them() {
        for (texts, bytes) in [
            (&["512M", "512m", "512 MB", "512Mi", "512mib", " 512 MiB\r\n", "0.5G"][..], GIB / 2),
            (&["1.5 gb", "1.5G", "1536M", "1_536M", "1610612736", "1610612736 B"], 3 * GIB / 2),
            (&["80%", "80 %", "80.0%", "8GiB"], 8 * GIB),
        ] {
            for text in texts {
                assert_eq!(Size::parse(text, || Some(10 * GIB)), Ok(Size(bytes)), "{text:?}");
            }
        }
    }

    #[test]
    fn bad_sizes_name_their_fault() {
        for (texts, error) in [
            (&["", "G", "lots", "-1G", "1.5.2G", "8 gigs", "%"][..], SizeError::Malformed),
            (&["1,5G", "1,500M", "12,5%"], SizeError::Comma),
            (&["99999999999T"], SizeError::TooLarge),
            (&["0%", "101%", "-5%", "nan%"], SizeError::ShareOutOfRange),
            (&["50%"], SizeError::UnknownTotal),
        ] {
            for text in texts {
                assert_eq!(Size::parse(text, || None), Err(error), "{text:?}");
            }
        }
    }
}
