//! The process that is watched: its start, the signals meant for it, and its end.

use std::ffi::{OsStr, OsString, c_int};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};
use std::sync::OnceLock;
use std::time::{Duration, Instant};
use std::{mem, ptr};

use millpond::raw::Limits;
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
    kills_before: usize,
    began: Instant,
    /// For how long, once it has ended.
    pub ran: Duration,
    /// We were sent a signal that is meant for it.
    pub was_interrupted: bool,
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

/// The mask that we were started with, and the dispositions that we change.
type Inherited = (libc::sigset_t, [(c_int, libc::sighandler_t); 2]);

/// Call it before any thread starts, so that all inherit the mask.
pub fn block_signals() -> Inherited {
    static INHERITED: OnceLock<Inherited> = OnceLock::new();
    // SAFETY: both sets are valid, and so is the disposition.
    *INHERITED.get_or_init(|| unsafe {
        let mut before = set_of([]);
        libc::sigprocmask(libc::SIG_BLOCK, &awaited(), &mut before);
        let reset = |signal| (signal, libc::signal(signal, libc::SIG_DFL));
        (before, [libc::SIGCHLD, libc::SIGPIPE].map(reset))
    })
}

/// Calls `react` on a thread of its own when the terminal changes size, and at Ctrl-Z. That stops this
/// process only when `react` has returned, and what it returns is kept until it goes on. Call this after
/// [`block_signals`], and before any other thread starts.
pub fn on_terminal_signal<T>(react: impl Fn() -> T + Send + 'static) {
    let (signals, mut signal) = (set_of([libc::SIGTSTP, libc::SIGWINCH]), 0);
    // SAFETY: the set and the place for the signal are valid.
    unsafe {
        libc::sigprocmask(libc::SIG_BLOCK, &signals, ptr::null_mut());
        std::thread::spawn(move || {
            while libc::sigwait(&signals, &mut signal) == 0 {
                let _kept = react();
                if signal == libc::SIGTSTP {
                    libc::raise(libc::SIGSTOP);
                }
            }
        });
    }
}

impl Subject {
    fn new(id: u32, child: Option<Child>, began: Instant, kills_before: usize) -> Self {
        let ran = Duration::ZERO;
        Self { id, child, status: None, kills_before, began, ran, was_interrupted: false }
    }

    pub fn attach(id: u32) -> Self {
        block_signals();
        Self::new(id, None, Instant::now(), 0)
    }

    /// With the tracer.
    pub fn launch(words: &[OsString], watcher: &str) -> Result<Self, Failure> {
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]);
        block_signals();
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
        Self::spawn(command)
    }

    pub fn spawn(mut command: Command) -> Result<Self, Failure> {
        let (mask, dispositions) = block_signals();
        // SAFETY: `signal` and `sigprocmask` may be called between `fork` and `exec`. They give the
        // command the dispositions and the mask that we were started with.
        unsafe {
            command.pre_exec(move || {
                for (signal, disposition) in dispositions {
                    libc::signal(signal, disposition);
                }
                libc::sigprocmask(libc::SIG_SETMASK, &mask, ptr::null_mut());
                Ok(())
            });
        }
        let (kills_before, began) = (kills_for_memory(), Instant::now());
        let child =
            command.spawn().map_err(|error| run::cannot_run(command.get_program(), &error))?;
        Ok(Self::new(child.id(), Some(child), began, kills_before))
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
        (self.ran, self.was_interrupted) =
            (self.began.elapsed(), self.was_interrupted || is_for_command);
        let Some(child) = &mut self.child else {
            let gone = (!watch::is_alive(self.id)).then_some((Ending::Gone, 0));
            return gone.or(is_for_command.then_some((Ending::Detached, 0)));
        };
        let id = child.id() as i32;
        let is_key = origin == libc::SI_KERNEL && [libc::SIGINT, libc::SIGQUIT].contains(&signal);
        // SAFETY: the child has not been reaped, so the id is still its own.
        unsafe {
            // The terminal sends its keys to our whole group, which `timeout` for one leaves.
            if is_key && libc::getpgid(id) == id {
                libc::kill(-id, signal);
            } else if is_for_command && !is_key {
                libc::kill(id, signal);
            }
        }
        reap_orphans(id);
        self.status = child.try_wait().expect("the command is our child");
        self.status.map(|status| match status.signal() {
            Some(libc::SIGKILL) if kills_for_memory() > self.kills_before => {
                (Ending::OutOfMemory, libc::SIGKILL)
            }
            Some(signal) => (Ending::Signalled, signal),
            None => (Ending::Exited, status.code().unwrap_or(0)),
        })
    }

    pub fn see_out(&mut self) {
        while self.child.is_some() && self.wait(Duration::from_millis(100)).is_none() {}
    }

    /// A shell stops its script at Ctrl-C only if the command died of it.
    pub fn pass_on_interrupt(&self) {
        if self.status.and_then(|status| status.signal()) == Some(libc::SIGINT) {
            // SAFETY: no preconditions.
            unsafe {
                libc::signal(libc::SIGINT, libc::SIG_DFL);
                libc::sigprocmask(libc::SIG_UNBLOCK, &set_of([libc::SIGINT]), ptr::null_mut());
                libc::raise(libc::SIGINT);
            }
        }
    }

    pub fn status(&self) -> u8 {
        let Some(status) = self.status else { return 0 };
        status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(0) as u8
    }
}

/// They become ours where we are a container's first process.
fn reap_orphans(command: i32) {
    let peek = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT;
    // SAFETY: zeros are a valid `siginfo_t`, and say that no child has ended.
    unsafe {
        while libc::getpid() == 1 {
            let mut ended: libc::siginfo_t = mem::zeroed();
            libc::waitid(libc::P_ALL, 0, &mut ended, peek);
            if [0, command].contains(&ended.si_pid()) {
                break;
            }
            libc::waitpid(ended.si_pid(), ptr::null_mut(), 0);
        }
    }
}

/// Of the commands that have ended, with the descendants that they waited for.
pub struct Usage {
    pub faults: u64,
    /// The most resident bytes of any one.
    pub peak: u64,
}

pub fn children_usage() -> Usage {
    // SAFETY: zeros are a valid `rusage`.
    let usage = unsafe {
        let mut usage: libc::rusage = mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
        usage
    };
    Usage {
        faults: (usage.ru_minflt + usage.ru_majflt) as u64,
        peak: (usage.ru_maxrss as u64) << 10,
    }
}

fn kills_for_memory() -> usize {
    Limits::of_this_process().kills().unwrap_or(0)
}
