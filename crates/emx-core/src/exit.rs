//! Delivers what was reported sent, when a process exits with an endpoint still open.
//!
//! The endpoint is not closed: other threads and later exit handlers may still be using it.

use std::sync::{Arc, Mutex, Once, PoisonError, Weak};
use std::time::{Duration, Instant};

use crate::Endpoint;
use crate::endpoint::Hub;

/// How long an exit waits for a lock. It never comes free if `exit` was called by a signal handler
/// that interrupted its holder, or in a child forked while it was held.
const PATIENCE: Duration = Duration::from_secs(1);
/// How long an exit waits for peers where the timeout is otherwise endless.
pub(crate) const LINGER_MAX: Duration = Duration::from_secs(30);
const PAUSE: Duration = Duration::from_micros(200);

trait Flush: Send + Sync {
    /// Makes progress, and tells whether all is delivered. `None`: the lock is held.
    fn flush(&self) -> Option<bool>;
}

#[derive(Clone)]
struct Open {
    hub: Weak<dyn Flush>,
    process: u32,
    linger: Duration,
}

static OPEN: Mutex<Vec<Open>> = Mutex::new(Vec::new());

impl<S: Send> Flush for Hub<S> {
    fn flush(&self) -> Option<bool> {
        let mut locked = self.try_lock()?;
        let delivered = locked.driver.deliver();
        self.rouse(&mut locked);
        Some(delivered)
    }
}

impl<S: Send + 'static> Endpoint<S> {
    /// Makes the process's exit wait, as long as a close might, for what was reported sent.
    pub fn deliver_at_exit(&self) {
        static HANDLER: Once = Once::new();
        HANDLER.call_once(|| emx_link::wait::at_exit(deliver));
        let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
        open.retain(|other| other.hub.strong_count() > 0);
        let hub: Weak<Hub<S>> = Arc::downgrade(&self.hub);
        open.push(Open { hub, process: std::process::id(), linger: self.linger });
    }
}

fn soon<T>(mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        match attempt() {
            None if start.elapsed() < PATIENCE => std::thread::sleep(PAUSE),
            result => return result,
        }
    }
}

extern "C" fn deliver() {
    let (start, all) = (Instant::now(), soon(|| OPEN.try_lock().ok().map(|open| open.clone())));
    for open in all.iter().flatten().filter(|open| open.process == std::process::id()) {
        let Some(hub) = open.hub.upgrade() else { continue };
        // Between these calls, the standby thread or the packet core does the work.
        while soon(|| hub.flush()) == Some(false) {
            if start.elapsed() > open.linger {
                crate::output::say("exiting before all that was reported sent has been delivered (EMX_PEER_TIMEOUT)");
                break;
            }
            std::thread::sleep(PAUSE);
        }
    }
}
