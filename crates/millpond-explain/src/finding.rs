use millpond_record::Frame;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cause {
    Growth,
    Plateau,
    Allocator,
    Peak,
    Churn,
    MappedFiles,
    SharedMemory,
    Backlog,
    CopyOnWrite,
    SlowExit,
    Unattributed,
}

impl Cause {
    pub fn name(self) -> &'static str {
        match self {
            Self::Growth => "growth",
            Self::Plateau => "plateau",
            Self::Allocator => "allocator",
            Self::Peak => "peak",
            Self::Churn => "churn",
            Self::MappedFiles => "mapped_files",
            Self::SharedMemory => "shared_memory",
            Self::Backlog => "backlog",
            Self::CopyOnWrite => "copy_on_write",
            Self::SlowExit => "slow_exit",
            Self::Unattributed => "unattributed",
        }
    }

    /// It explains memory, and needs no cure.
    pub fn is_harmless(self) -> bool {
        matches!(self, Self::Plateau | Self::MappedFiles)
    }
}

#[derive(Clone, Debug)]
pub struct Finding {
    pub cause: Cause,
    pub bytes: u64,
    /// `bytes` comes from samples.
    pub estimated: bool,
    pub evidence: String,
    pub advice: String,
    pub place: Place,
    pub bytes_per_second: Option<f64>,
    pub bytes_per_step: Option<f64>,
    /// When it grew.
    pub during_ms: Option<std::ops::Range<u64>>,
    pub seconds_to_limit: Option<f64>,
    pub seconds_lost: Option<f64>,
    /// What it is ranked by, in bytes or their worth.
    pub(crate) weight: f64,
}

/// A stack, cut at the user's own frame. Both parts are innermost first.
#[derive(Clone, Debug, Default)]
pub struct Place {
    /// The user's frame, then its callers.
    pub stack: Vec<Frame>,
    /// The frames of libraries that it called.
    pub inside: Vec<Frame>,
}

impl Finding {
    /// A plateau is the background against which the rest happens.
    pub(crate) fn rank(&self) -> (bool, u64) {
        (self.cause != Cause::Plateau, self.weight as u64)
    }

    pub(crate) fn new(
        cause: Cause,
        bytes: u64,
        evidence: String,
        advice: impl Into<String>,
    ) -> Self {
        Self {
            cause,
            bytes,
            estimated: false,
            evidence,
            advice: advice.into(),
            place: Place::default(),
            bytes_per_second: None,
            bytes_per_step: None,
            during_ms: None,
            seconds_to_limit: None,
            seconds_lost: None,
            weight: bytes as f64,
        }
    }
}
