//! Waiting for a condition, in place of sleeping for a time that may be too short.

use std::sync::mpsc;
use std::thread::{self, Scope, ScopedJoinHandle};
use std::time::{Duration, Instant};

/// Far more than anything takes, even on a loaded machine.
pub const LONG: Duration = Duration::from_secs(20);

/// Fails the test unless `holds` comes true. Returns how long that took.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) -> Duration {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < LONG, "it never came true that {what}");
        thread::sleep((start.elapsed() / 8).clamp(Duration::from_millis(1), Duration::from_millis(10)));
    }
    start.elapsed()
}

/// The kernel's id for this thread.
pub fn thread_id() -> u32 {
    // SAFETY: the call takes no pointers.
    unsafe { libc::syscall(libc::SYS_gettid) as u32 }
}

/// Waits until a thread of this process has been asleep at several looks in a row, which one that only waits its turn
/// for a lock is not.
#[track_caller]
pub fn await_asleep(thread: u32) {
    let mut looks = 0;
    eventually("the thread is asleep", || {
        let stat = std::fs::read_to_string(format!("/proc/self/task/{thread}/stat")).expect("the thread has not ended");
        looks = if stat.rsplit_once(") ").is_some_and(|(_, rest)| rest.starts_with('S')) { looks + 1 } else { 0 };
        looks == 5
    });
}

/// Starts a thread, and returns once it is blocked in `call`.
#[track_caller]
pub fn spawn_blocked<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    call: impl FnOnce() -> T + Send + 'scope,
) -> ScopedJoinHandle<'scope, T> {
    let (tell, hear) = mpsc::channel();
    let thread = scope.spawn(move || {
        let _ = tell.send(thread_id());
        call()
    });
    await_asleep(hear.recv().expect("the thread starts"));
    thread
}
