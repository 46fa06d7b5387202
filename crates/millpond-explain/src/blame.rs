//! Which frame of a stack is the user's own.

use millpond_record::Frame;

use crate::words::file_name;

const INSTALLED: [&str; 7] = [
    "/site-packages/",
    "/dist-packages/",
    "/lib/python3",
    "/lib64/python3",
    "/.cargo/registry/",
    "/.cargo/git/",
    "/include/c++/",
];
const SYSTEM: [&str; 7] =
    ["<frozen ", "/usr/lib", "/usr/include/", "/lib/", "/lib64/", "/rustc/", "library/"];
const RUNTIMES: [&str; 9] = [
    "python",
    "libpython",
    "libc.so",
    "ld-linux",
    "libstdc++",
    "libc++",
    "libffi",
    "libgomp",
    "libmillpond",
];
const RUNTIME_FUNCTIONS: [&str; 10] = [
    "std::",
    "__gnu_cxx::",
    "alloc::",
    "core::",
    "hashbrown::",
    "__rust",
    "__rdl_",
    "millpond::",
    "millpond_candle::",
    "operator new",
];

pub fn is_python(frame: &Frame) -> bool {
    frame.module.is_empty() && !frame.file.is_empty()
}

/// Part of a language's machinery, which says nothing of what the memory is for.
pub fn is_runtime(frame: &Frame) -> bool {
    let function = frame.function.trim_start_matches('<');
    // A trait's method on a type parameter or a primitive, like `<u8 as alloc::…>::from_elem`.
    let of_trait = function.split_once(" as ").filter(|(of, _)| !of.contains("::"));
    let function = of_trait.map_or(function, |(_, name)| name);
    RUNTIMES.iter().any(|name| file_name(&frame.module).starts_with(name))
        || RUNTIME_FUNCTIONS.iter().any(|name| function.starts_with(name))
        || ["_start", "__static_initialization_and_destruction_0"].contains(&function)
}

pub fn is_own(frame: &Frame) -> bool {
    let is_theirs = |path: &str| {
        INSTALLED.iter().any(|part| path.contains(part))
            || SYSTEM.iter().any(|start| path.starts_with(start))
    };
    let is_named = !frame.module.is_empty() || !frame.file.is_empty();
    is_named && !is_runtime(frame) && !is_theirs(&frame.module) && !is_theirs(&frame.file)
}

/// The Python package, the crate or the library that a frame is from.
pub fn package_of(frame: &Frame) -> &str {
    let path = if frame.module.is_empty() { &frame.file } else { &frame.module };
    let in_folder = path.rsplit_once("-packages/").map(|(_, rest)| rest).or_else(|| {
        frame.file.split_once("/.cargo/registry/src/")?.1.split_once('/').map(|(_, rest)| rest)
    });
    match in_folder {
        Some(rest) => rest.split('/').next().unwrap_or(rest),
        None if frame.file.starts_with("<frozen importlib") => "import",
        None if path.contains("/lib/python3") || path.starts_with("<frozen ") => "standard library",
        None => file_name(path),
    }
}

/// A frame with what its names say, which is worked out once for all the stacks that it is in.
#[derive(Clone, Copy)]
pub struct Known<'a> {
    pub frame: &'a Frame,
    is_own: bool,
    is_python: bool,
    is_runtime: bool,
    is_importer: bool,
    /// pytest calls a test or a fixture from here.
    is_test_runner: bool,
    /// Its file has a name like `<string>`.
    has_no_file: bool,
}

impl<'a> Known<'a> {
    pub fn new(frame: &'a Frame) -> Self {
        Self {
            frame,
            is_own: is_own(frame),
            is_python: is_python(frame),
            is_runtime: is_runtime(frame),
            is_importer: frame.file.starts_with("<frozen importlib"),
            is_test_runner: frame.file.contains("/pluggy/"),
            has_no_file: frame.file.starts_with('<'),
        }
    }
}

/// The script that started pytest is no more the user's than pytest is.
pub fn within_test<'a, 'b>(stack: &'a [Known<'b>]) -> &'a [Known<'b>] {
    stack.split_inclusive(|known| known.is_test_runner).next().unwrap_or(stack)
}

/// The index of the frame to lead with. A program that is itself an installed package has no frame
/// of its own, and leads with its innermost Python line.
pub fn lead(stack: &[Known]) -> usize {
    let stack = within_test(stack);
    // Code without a file is generated, unless the program itself was typed in.
    let main = stack.iter().rfind(|known| known.is_python).map(|known| &known.frame.file);
    let is_generated = |&Known { frame: Frame { file, .. }, has_no_file, .. }: &Known| {
        let is_typed = || main == Some(file) || file.starts_with("<ipython");
        has_no_file && (file.starts_with("<frozen ") || !is_typed())
    };
    let tests: [&dyn Fn(&Known) -> bool; 4] = [
        &|known| known.is_own && known.frame.line != 0 && !is_generated(known),
        &|known| known.is_python && !is_generated(known),
        &|known| known.is_own && !known.is_python,
        &|known| !known.is_runtime,
    ];
    tests.iter().find_map(|test| stack.iter().position(test)).unwrap_or(0)
}

/// A library is being imported, with no Python of the user's in between.
pub fn is_import(stack: &[Known]) -> bool {
    let mut inside = stack.iter().take_while(|known| !(known.is_python && known.is_own));
    inside.any(|known| known.is_importer)
}
