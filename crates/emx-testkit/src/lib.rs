//! What emx's tests and benchmarks share. It depends on no other crate of emx.
//!
//! A [`Namespace`] is for the threads of a test, and [`Hosts`] are for processes. A test that cannot run here calls
//! [`skip`], and nothing else.

pub mod bench;
mod cores;
mod hosts;
mod namespace;
mod process;
mod wait;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{env, thread};

pub use cores::{cores, last_core, pin};
pub use hosts::Hosts;
pub use namespace::{Namespace, become_user, in_namespace, ip};
pub use process::{AS_NOBODY, Background, LAUNCHER_SEGMENTS, Ran, bounded};
pub use wait::{LONG, await_asleep, eventually, spawn_blocked, thread_id};

/// A path in this repository.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

/// Says that the running test is skipped. In CI that is a failure.
#[track_caller]
pub fn skip<T>(why: &str) -> Option<T> {
    assert!(env::var("CI").as_deref() != Ok("true"), "CI may skip nothing, but {why}");
    // Not `eprintln!`, which the test harness hides.
    let _ = writeln!(std::io::stderr(), "SKIPPED {}: {why}", thread::current().name().unwrap_or("a test"));
    None
}

/// Whether this runs in the emulated machine of bench/guest.
pub fn in_guest() -> bool {
    Path::new("/run/emx-guest").exists()
}

/// Starts the running program again, under the emulator that `TEST_EMULATOR` names, if any.
pub fn this_program() -> Command {
    let mut words = env::var_os("TEST_EMULATOR").into_iter().chain(env::current_exe().map(Into::into));
    let mut command = Command::new(words.next().expect("the test has a path"));
    command.args(words);
    command
}

/// Held while processes that spin are running, since two sets of them would only slow each other down.
pub fn alone() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Whether this program's endpoints get a packet core.
pub fn has_packet_core() -> bool {
    env::var("EMX_PROGRESS").is_ok_and(|value| value.starts_with("core:"))
}

/// Runs the tests of this program that `filters` choose again, with a packet core for every endpoint.
#[track_caller]
pub fn rerun_with_packet_core(filters: &[&str]) {
    if has_packet_core() {
        return;
    }
    let _alone = alone();
    let ran = Ran::new(this_program().args(filters).env("EMX_PROGRESS", last_core()));
    ran.check(ran.succeeded && !ran.stdout.contains(" 0 passed"), "the tests pass with a packet core");
    print!("{}", ran.stdout);
}
