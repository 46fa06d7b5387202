//! Where each CPython keeps its frames: `offsetof` in its headers, for 64-bit builds with the GIL.

pub struct Layout {
    /// In `PyThreadState`, and then in what that points to, the way to the innermost frame.
    pub to_frame: &'static [usize],
    pub frame_previous: usize,
    pub frame_code: usize,
    pub frame_position: Position,
    /// The byte that tells the interpreter's own frames from the program's.
    pub frame_owner: Option<usize>,
    pub code_first_line: usize,
    pub code_file: usize,
    pub code_name: usize,
    /// The sizes of `PyASCIIObject` and `PyCompactUnicodeObject`, which their text follows.
    pub text: [usize; 2],
}

pub enum Position {
    /// An `int` in the frame counts instructions.
    Index(usize),
    /// The frame points into the instructions, which start at `code` in the code object.
    Pointer { frame: usize, code: usize },
}

const PYTHON_3_10: Layout = Layout {
    to_frame: &[24],
    frame_previous: 24,
    frame_code: 32,
    frame_position: Position::Index(96),
    frame_owner: None,
    code_first_line: 40,
    code_file: 104,
    code_name: 112,
    text: [48, 72],
};

const PYTHON_3_11: Layout = Layout {
    to_frame: &[56, 8],
    frame_previous: 48,
    frame_position: Position::Pointer { frame: 56, code: 184 },
    code_first_line: 72,
    code_file: 112,
    code_name: 120,
    ..PYTHON_3_10
};

const PYTHON_3_12: Layout = Layout {
    to_frame: &[56, 0],
    frame_previous: 8,
    frame_code: 0,
    frame_position: Position::Pointer { frame: 56, code: 192 },
    frame_owner: Some(70),
    code_first_line: 68,
    text: [40, 56],
    ..PYTHON_3_11
};

const PYTHON_3_13: Layout = Layout {
    to_frame: &[72],
    frame_position: Position::Pointer { frame: 56, code: 200 },
    ..PYTHON_3_12
};

const PYTHON_3_14: Layout = Layout {
    frame_position: Position::Pointer { frame: 56, code: 208 },
    frame_owner: Some(74),
    ..PYTHON_3_13
};

/// `version` is like `3.12.1`. Layouts still change between pre-releases, so those have none.
pub fn of(version: &str) -> Option<&'static Layout> {
    let (series, patch) = version.trim_end_matches('+').rsplit_once('.')?;
    patch.parse::<u32>().ok()?;
    match series {
        "3.10" => Some(&PYTHON_3_10),
        "3.11" => Some(&PYTHON_3_11),
        "3.12" => Some(&PYTHON_3_12),
        "3.13" => Some(&PYTHON_3_13),
        "3.14" => Some(&PYTHON_3_14),
        _ => None,
    }
}
