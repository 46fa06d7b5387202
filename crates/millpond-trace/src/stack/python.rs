//! Reads the calling thread's Python frames. Only that thread changes them, so the GIL is not needed.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use arrayvec::{ArrayString, ArrayVec};
use millpond_interpose::symbols;
use millpond_record::wire::{Event, PYTHON_FRAME};

use super::layouts::{self, Layout, Position};
use crate::tables::mix;
use crate::{link, thread};

type Object = *const u8;

/// In every object, after the reference count.
const TYPE: usize = 8;
/// Owners from this one up are the interpreter's own frames.
const FIRST_HIDDEN_OWNER: u8 = 3;

symbols! {
    fn look_up_symbols;
    VERSION = First(c"Py_GetVersion"): unsafe extern "C" fn() -> *const c_char;
    THIS_THREAD = First(c"PyGILState_GetThisThreadState"): unsafe extern "C" fn() -> Object;
    LINE = First(c"PyCode_Addr2Line"): unsafe extern "C" fn(Object, c_int) -> c_int;
    IS_FINALIZING = First(c"Py_IsFinalizing"): unsafe extern "C" fn() -> c_int;
    IS_FINALIZING_BEFORE_3_13 = First(c"_Py_IsFinalizing"): unsafe extern "C" fn() -> c_int;
    EVALUATE = First(c"_PyEval_EvalFrameDefault"): *const c_void;
    FINALIZE = First(c"Py_FinalizeEx"): *const c_void;
    CODE_TYPE = First(c"PyCode_Type"): Object;
    ONLY_WITHOUT_GIL = First(c"_Py_MergeZeroLocalRefcount"): *const c_void;
}

struct Interpreter {
    version: ArrayString<32>,
    layout: Option<&'static Layout>,
    evaluate: Range<usize>,
    finalize: Range<usize>,
}

static INTERPRETER: OnceLock<Interpreter> = OnceLock::new();
/// The code of the function by which importlib runs a module, once it has been seen.
static IMPORTER: AtomicUsize = AtomicUsize::new(0);
static READERS: AtomicUsize = AtomicUsize::new(0);

pub fn find() {
    if VERSION.look_up().is_null() {
        return;
    }
    look_up_symbols();
    // SAFETY: it may be called before the interpreter starts, and returns a C string.
    let banner = unsafe { CStr::from_ptr(VERSION.get()()) }.to_str().unwrap_or_default();
    let mut version = ArrayString::new();
    let _ = version.try_push_str(banner.split(' ').next().unwrap_or_default());
    if ONLY_WITHOUT_GIL.known().is_some() {
        let _ = version.try_push('t');
    }
    let complete = THIS_THREAD.known().is_some() && LINE.known().is_some();
    let layout = layouts::of(&version).filter(|_| complete && CODE_TYPE.known().is_some());
    let [evaluate, finalize] =
        [&EVALUATE, &FINALIZE].map(|symbol| symbol.known().map_or(0..0, extent));
    let _ = INTERPRETER.set(Interpreter { version, layout, evaluate, finalize });
}

fn extent(function: *const c_void) -> Range<usize> {
    const RTLD_DL_SYMENT: c_int = 1;
    let mut about = std::mem::MaybeUninit::uninit();
    let mut symbol: *const libc::Elf64_Sym = std::ptr::null();
    // SAFETY: the loader fills `about`, and points `symbol` at its own table or at nothing.
    let symbol = unsafe {
        libc::dladdr1(function, about.as_mut_ptr(), (&raw mut symbol).cast(), RTLD_DL_SYMENT);
        symbol.as_ref()
    };
    function.addr()..function.addr() + symbol.map_or(0, |symbol| symbol.st_size as usize)
}

pub fn announce() {
    if let Some(Interpreter { version, layout, .. }) = INTERPRETER.get() {
        link::send(&Event::Python { understood: layout.is_some(), version: version.as_bytes() });
    }
}

/// A build without the GIL maps its objects' memory itself, where `mmap` shows it.
pub fn has_small_objects() -> bool {
    let is_cpython_3 = |python: &Interpreter| python.version.starts_with("3.");
    INTERPRETER.get().is_some_and(is_cpython_3)
        && EVALUATE.known().is_some()
        && ONLY_WITHOUT_GIL.known().is_none()
}

pub fn is_finalizer(address: usize) -> bool {
    INTERPRETER.get().is_some_and(|python| python.finalize.contains(&address))
}

#[inline]
pub fn is_finalizing() -> bool {
    // SAFETY: it reads one word of the runtime's static state.
    IS_FINALIZING
        .known()
        .or(IS_FINALIZING_BEFORE_3_13.known())
        .is_some_and(|ask| unsafe { ask() } != 0)
}

/// Finalisation frees the frames of daemon threads that are still running native code. Before it
/// frees anything, it waits here for those that are reading theirs.
#[inline(always)]
pub fn let_readers_finish() {
    #[cold]
    #[inline(never)]
    fn wait() {
        let deadline = link::now_ms() + 1000;
        while is_finalizing() && READERS.load(SeqCst) != 0 && link::now_ms() < deadline {
            rustix::thread::sched_yield();
        }
    }
    if READERS.load(Relaxed) != 0 {
        wait();
    }
}

pub fn forget_readers() {
    READERS.store(0, Relaxed);
}

/// While it lives, the thread's frames stay valid.
pub struct Reader {
    layout: &'static Layout,
    innermost: Object,
}

/// # Safety
/// The object is live, and has a `T` at `offset`.
#[inline(always)]
unsafe fn field<T>(object: Object, offset: usize) -> T {
    // SAFETY: the caller's promise.
    unsafe { object.add(offset).cast::<T>().read() }
}

impl Reader {
    /// None on a thread that is running no Python code.
    pub fn of_this_thread() -> Option<Self> {
        let layout = INTERPRETER.get()?.layout?;
        READERS.fetch_add(1, SeqCst);
        let mut reader = Self { layout, innermost: std::ptr::null() };
        if is_finalizing() && !thread::current().is_main.get() {
            return None;
        }
        // SAFETY: the call only reads a thread-local. The offsets are this version's.
        unsafe {
            let present = |object: Object| (!object.is_null()).then_some(object);
            let follow = |object, &offset| present(field(object, offset));
            let state = present(THIS_THREAD.get()())?;
            reader.innermost = layout.to_frame.iter().try_fold(state, follow)?;
        }
        Some(reader)
    }

    /// Not under the main script, nor in the wait for threads that are still at work.
    pub fn may_be_exit_handler(&self) -> bool {
        self.lines().last().is_some_and(|root| {
            let ([name, _], _) = root.names_and_first_line();
            // SAFETY: the code object is live, and holds its name.
            let is = |known: &str| unsafe { root.text(name) }.eq(known.chars());
            !["<module>", "_run_module_as_main", "_shutdown"].into_iter().any(is)
        })
    }

    pub fn interpreter_loop(&self) -> Range<usize> {
        INTERPRETER.get().map_or(0..0, |python| python.evaluate.clone())
    }

    #[inline(always)]
    pub fn lines(&self) -> impl Iterator<Item = Line<'_>> {
        let (layout, code_type) = (self.layout, CODE_TYPE.get());
        // SAFETY: a live frame points to the live one before it, or to nothing.
        let previous = move |&frame: &Object| unsafe {
            Some(field::<Object>(frame, layout.frame_previous)).filter(|frame| !frame.is_null())
        };
        // SAFETY: a frame of the program's holds a reference to its code.
        std::iter::successors(Some(self.innermost), previous).filter_map(move |frame| unsafe {
            let owner = layout.frame_owner.map_or(0, |offset| field::<u8>(frame, offset));
            if owner >= FIRST_HIDDEN_OWNER {
                return None;
            }
            // From 3.14, references have tags in their low bits.
            let code = field::<Object>(frame, layout.frame_code).map_addr(|address| address & !3);
            if code.is_null() || field::<Object>(code, TYPE) != code_type {
                return None;
            }
            let offset = match layout.frame_position {
                Position::Index(index) => field::<c_int>(frame, index).wrapping_mul(2),
                Position::Pointer { frame: pointer, code: start } => {
                    field::<usize>(frame, pointer).wrapping_sub(code.addr() + start) as c_int
                }
            };
            Some(Line { layout, code, offset })
        })
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        READERS.fetch_sub(1, SeqCst);
    }
}

/// An instruction that one of the thread's frames is at.
pub struct Line<'a> {
    layout: &'a Layout,
    code: Object,
    offset: c_int,
}

impl Line<'_> {
    fn names_and_first_line(&self) -> ([Object; 2], c_int) {
        let Layout { code_name, code_file, code_first_line, .. } = *self.layout;
        // SAFETY: the code object is live, and the offsets are this version's.
        unsafe {
            let names = [field(self.code, code_name), field(self.code, code_file)];
            (names, field(self.code, code_first_line))
        }
    }

    #[inline(always)]
    pub fn runs_an_import(&self) -> bool {
        self.code.addr() == IMPORTER.load(Relaxed)
    }

    /// More than the code's address, which other code takes over once this is freed.
    #[inline]
    pub fn key(&self) -> u64 {
        let ([name, file], first_line) = self.names_and_first_line();
        let place = (first_line as u64) << 32 | u64::from(self.offset as u32);
        let names = (name.addr() as u64).rotate_left(21) ^ (file.addr() as u64).rotate_left(42);
        mix(self.code.addr() as u64 ^ names, place.wrapping_mul(0xa076_1d64_78bd_642f))
            | PYTHON_FRAME
    }

    #[inline(never)]
    pub fn announce(&self) {
        let ([name, file], first_line) = self.names_and_first_line();
        // SAFETY: the code object is live, and holds both strings. The call reads its line table.
        let (line, characters) = unsafe {
            let characters = self.text(name).take(200).chain(['\0']).chain(self.text(file));
            (LINE.get()(self.code, self.offset), characters)
        };
        let mut names = ArrayVec::<u8, 1024>::new();
        for character in characters {
            let _ = names.try_extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
        }
        if names.starts_with(b"_call_with_frames_removed\0<frozen importlib") {
            IMPORTER.store(self.code.addr(), Relaxed);
        }
        let line = if line > 0 { line } else { first_line } as u64;
        link::send(&Event::Line { key: self.key(), line, names: &names });
    }

    /// # Safety
    /// `string` is a `str` that outlives the result.
    unsafe fn text(&self, string: Object) -> impl Iterator<Item = char> {
        // SAFETY: every `str` has its length and its state there.
        let (len, state) = unsafe { (field::<usize>(string, 16), field::<u32>(string, 32)) };
        let (width, compact, ascii) = (state >> 2 & 7, state & 32 != 0, state & 64 != 0);
        let start = self.layout.text[usize::from(!ascii)];
        (0..if compact { len.min(1024) } else { 0 }).map(move |index| {
            // SAFETY: a compact string's characters follow its header, in that width.
            let point = unsafe {
                match width {
                    1 => field::<u8>(string, start + index).into(),
                    2 => field::<u16>(string, start + 2 * index).into(),
                    _ => field::<u32>(string, start + 4 * index),
                }
            };
            char::from_u32(point).unwrap_or(char::REPLACEMENT_CHARACTER)
        })
    }
}
