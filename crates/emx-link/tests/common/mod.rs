//! Network namespaces for tests, which need root.

#![allow(dead_code, reason = "each test binary uses a part")]

use std::io::Write;
use std::process::Command;
use std::{io, thread};

/// Says that a test did not run, past the harness's capture of output.
pub fn skip(why: &str) {
    let test = thread::current().name().unwrap_or_default().to_owned();
    let _ = writeln!(io::stderr(), "SKIPPED {test}: {why}");
}

/// Runs `body` on a thread in a new network namespace with loopback up. /sys stays as it was.
pub fn in_namespace(body: impl FnOnce() + Send) {
    let run = || {
        // SAFETY: the call takes no pointers, and affects only this thread.
        if unsafe { libc::unshare(libc::CLONE_NEWNET) } != 0 {
            return skip("making a network namespace needs root");
        }
        ip("link set lo up");
        body();
    };
    let builder = thread::Builder::new().name(thread::current().name().unwrap_or_default().into());
    thread::scope(|scope| builder.spawn_scoped(scope, run).unwrap().join().unwrap());
}

/// Runs iproute2's `ip` in this thread's namespace.
pub fn ip(arguments: &str) {
    let status = Command::new("ip").args(arguments.split(' ')).status().expect("iproute2 is needed");
    assert!(status.success(), "ip {arguments}");
}

/// Makes this thread, and no other, an unprivileged user's. Returns false without root.
pub fn become_stranger() -> bool {
    // SAFETY: the call takes no pointers. The C library's wrapper would change every thread.
    unsafe { libc::geteuid() == 0 && libc::syscall(libc::SYS_setresuid, 54321, 54321, 54321) == 0 }
}
