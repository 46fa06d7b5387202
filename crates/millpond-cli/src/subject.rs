//! The process that `why` watches: its start, the signals meant for it, and its end.

use std::ffi::{OsStr, OsString, c_int};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};
use std::time::Duration;
use std::{fs, mem, ptr};

use millpond_record::{Ending, wire};

use crate::cli::{Failure, say};
use crate::{library, obstacle, run, watch};

/// Sent to us, these are meant for the command.
const PASSED_ON: [c_int; 7] = [
    libc::SIGHUP,
    libc::SIGINT,
    libc::SIGQUIT,
    libc::SIGTERM,
    libc::SIGUSR1,
    libc::SIGUSR2,
    libc::SIGALRM,
];
/// The first wakes us. The others would end us over a write that failed.
const KEPT: [c_int; 3] = [libc::SIGCHLD, libc::SIGPIPE, libc::SIGXFSZ];

pub struct Subject {
    pub id: u32,
    /// None for `--pid`.
    child: Option<Child>,
    status: Option<ExitStatus>,
    kills_before: u64,
}

fn set_of(signals: impl IntoIterator<Item = c_int>) -> libc::sigset_t {
    // SAFETY: zeros are an empty set, and the set is valid.
    unsafe {
        let mut set = mem::zeroed();
        signals.into_iter().for_each(|signal| _ = libc::sigaddset(&mut set, signal));
        set
    }
}

fn awaited() -> libc::sigset_t {
    set_of(PASSED_ON.into_iter().chain(KEPT))
}

/// Returns the mask from before. It is called before any thread starts, so all inherit it.
fn block_signals() -> libc::sigset_t {
    let mut before = set_of([]);
    // SAFETY: both sets are valid.
    unsafe { libc::sigprocmask(libc::SIG_BLOCK, &awaited(), &mut before) };
    before
}

impl Subject {
    pub fn attach(id: u32) -> Self {
        block_signals();
        Self { id, child: None, status: None, kills_before: 0 }
    }

    pub fn launch(words: &[OsString], watcher: &str) -> Result<Self, Failure> {
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]);
        let mask = block_signals();
        let obstacle = obstacle::find(&words[0], &[]);
        if let Some(obstacle) = &obstacle {
            say(format_args!("allocations cannot be traced: {obstacle}"));
        }
        if !obstacle.is_some_and(|obstacle| obstacle.breaks_if_preloaded()) {
            // First, so that it stands in front of any allocator.
            let mut preload = library::TRACER.cached()?.path.into_os_string();
            for other in run::preloaded().iter().filter(|other| !library::TRACER.is(other)) {
                preload.extend([":".as_ref(), other.as_os_str()]);
            }
            command.env("LD_PRELOAD", preload);
            command.env(OsStr::from_bytes(wire::VARIABLE.to_bytes()), watcher);
        }
        // SAFETY: `signal` and `sigprocmask` may be called between `fork` and `exec`. They give the
        // command the dispositions and the mask that we were started with.
        unsafe {
            let reset = |signal| (signal, libc::signal(signal, libc::SIG_DFL));
            let dispositions = [libc::SIGCHLD, libc::SIGPIPE].map(reset);
            command.pre_exec(move || {
                for (signal, disposition) in dispositions {
                    libc::signal(signal, disposition);
                }
                libc::sigprocmask(libc::SIG_SETMASK, &mask, ptr::null_mut());
                Ok(())
            });
        }
        let kills_before = kills_for_memory();
        let child = command.spawn().map_err(|error| run::cannot_run(&words[0], &error))?;
        Ok(Self { id: child.id(), child: Some(child), status: None, kills_before })
    }

    /// Waits at most `pause`. If the watching is over, says how, with the status or the signal.
    pub fn wait(&mut self, pause: Duration) -> Option<(Ending, i32)> {
        let pause = libc::timespec { tv_sec: 0, tv_nsec: pause.subsec_nanos().into() };
        // SAFETY: zeros are a valid `siginfo_t`, and all three arguments are valid.
        let (signal, origin) = unsafe {
            let mut about: libc::siginfo_t = mem::zeroed();
            (libc::sigtimedwait(&awaited(), &mut about, &pause), about.si_code)
        };
        let is_for_command = PASSED_ON.contains(&signal);
        let Some(child) = &mut self.child else {
            let gone = (!watch::is_alive(self.id)).then_some((Ending::Gone, 0));
            return gone.or(is_for_command.then_some((Ending::Detached, 0)));
        };
        // The terminal sends its keys to the command too, but a hang-up only to a session's leader.
        if is_for_command && (origin != libc::SI_KERNEL || signal == libc::SIGHUP) {
            // SAFETY: the child has not been reaped, so the id is still its own.
            unsafe { libc::kill(child.id() as i32, signal) };
        }
        self.status = child.try_wait().expect("the command is our child");
        self.status.map(|status| match status.signal() {
            Some(libc::SIGKILL) if kills_for_memory() > self.kills_before => {
                (Ending::OutOfMemory, libc::SIGKILL)
            }
            Some(signal) => (Ending::Signalled, signal),
            None => (Ending::Exited, status.code().unwrap_or(0)),
        })
    }

    pub fn pass_on_status(self) -> u8 {
        let Some(status) = self.status else { return 0 };
        if status.signal() == Some(libc::SIGINT) {
            // A shell stops its script at Ctrl-C only if the command died of it.
            // SAFETY: no preconditions.
            unsafe {
                libc::signal(libc::SIGINT, libc::SIG_DFL);
                libc::sigprocmask(libc::SIG_UNBLOCK, &set_of([libc::SIGINT]), ptr::null_mut());
                libc::raise(libc::SIGINT);
            }
        }
        status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(0) as u8
    }
}

fn kills_for_memory() -> u64 {
    watch::number_after(&fs::read_to_string("/proc/vmstat").unwrap_or_default(), "oom_kill ")
}
