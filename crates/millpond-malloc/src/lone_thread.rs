//! Calls that a second thread, such as our keeper, would upset.
//!
//! The kernel refuses some changes of namespace. glibc repeats a change of user on every thread, and
//! aborts if one of them lacks a capability that the caller gave only to itself.

use std::ffi::{c_char, c_int};

use libc::{gid_t, uid_t};
use millpond::raw;
use millpond_interpose::pass_on;

/// A new keeper inherits the rights of the thread that starts it, so one may start meanwhile.
fn after_keeper(call: impl FnOnce() -> c_int) -> c_int {
    raw::keeping_errno(|| raw::without_keeper(|| ()));
    call()
}

// They are often called between `clone` and `exec`, where `dlsym` is not safe.
pass_on! {
    UNSHARE = c"unshare": raw::without_keeper, fn unshare(flags: c_int);
    SETNS = c"setns": raw::without_keeper, fn setns(descriptor: c_int, kind: c_int);
    UID = c"setuid": after_keeper, fn setuid(user: uid_t);
    GID = c"setgid": after_keeper, fn setgid(group: gid_t);
    EUID = c"seteuid": after_keeper, fn seteuid(user: uid_t);
    EGID = c"setegid": after_keeper, fn setegid(group: gid_t);
    REUID = c"setreuid": after_keeper, fn setreuid(real: uid_t, effective: uid_t);
    REGID = c"setregid": after_keeper, fn setregid(real: gid_t, effective: gid_t);
    RESUID = c"setresuid": after_keeper, fn setresuid(real: uid_t, effective: uid_t, saved: uid_t);
    RESGID = c"setresgid": after_keeper, fn setresgid(real: gid_t, effective: gid_t, saved: gid_t);
    GROUPS = c"setgroups": after_keeper, fn setgroups(count: usize, groups: *const gid_t);
    INITGROUPS = c"initgroups": after_keeper, fn initgroups(user: *const c_char, group: gid_t);
}
