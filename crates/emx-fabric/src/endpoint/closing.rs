//! Closing an endpoint, when the caller asks and when it never does.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use super::completion::{collect_counts, settle_all};
use super::{Ep, multi::Multi};
use crate::abi::*;
use crate::error::{lock, status};
use crate::log::{self, tell};

/// How long an exit waits for a lock. `exit` may be called by a signal handler that has interrupted
/// the holder, or in a child forked while it was held, and then the lock never comes free.
const PATIENCE: Duration = Duration::from_secs(1);

static ENDPOINTS: Mutex<Vec<Weak<Ep>>> = Mutex::new(Vec::new());

pub fn register(ep: &Arc<Ep>) {
    let mut endpoints = lock(&ENDPOINTS);
    endpoints.retain(|other| other.strong_count() > 0);
    endpoints.push(Arc::downgrade(ep));
}

impl Ep {
    pub fn is_ours(&self) -> bool {
        self.owner == std::process::id()
    }

    /// Delivers what was reported sent, and stops touching the caller's memory.
    fn shut(&self) {
        let mut guard = self.core.lock();
        // What has completed can still be read afterwards.
        collect_counts(&mut guard);
        guard.state().multi = Multi::default();
        if guard.state().disable() {
            let earlier = guard.state().injects.loss.take();
            drop(guard);
            if let Some(error) = earlier.or(self.core.close().err()) {
                tell(format_args!("closed an endpoint before all its messages were delivered: {error}"));
            }
            let mut guard = self.core.lock();
            settle_all(&mut guard);
            let counters = guard.counters();
            drop(guard);
            let counted = counters.named().filter(|(_, value)| *value > 0);
            let counted: String = counted.map(|(name, value)| format!(" {name}={value}")).collect();
            log::info(FI_LOG_EP_CTRL, format_args!("closed endpoint {}{counted}", self.core.address().id()));
        }
    }

    /// Lets go of the objects that it is bound to, so that they can be closed.
    fn unbind(&self) {
        let mut guard = self.core.lock();
        let state = guard.state();
        state.av = None;
        state.counters.drain(..).for_each(|counter| counter.members.remove(self));
        state.tallies = Default::default();
        for side in &mut state.sides {
            if let Some(cq) = side.cq.take().filter(|_| state.queues[side.queue].is_empty()) {
                cq.members.remove(self);
            }
        }
    }
}

pub unsafe extern "C" fn close(fid: Ptr) -> c_int {
    status(|| {
        // SAFETY: the caller gives up its reference.
        let ep = unsafe { Arc::from_raw(fid.cast::<Ep>()) };
        if ep.is_ours() {
            ep.shut();
            ep.unbind();
        } else {
            std::mem::forget(ep);
        }
        Ok(())
    })
}

fn soon<T>(mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        match attempt() {
            None if start.elapsed() < PATIENCE => std::thread::sleep(Duration::from_millis(1)),
            result => return result,
        }
    }
}

/// The provider's `cleanup`, which libfabric's destructor calls at exit.
///
/// A handler of our own in `atexit` would be too early: programs call `MPI_Finalize` from theirs.
pub extern "C" fn close_all() {
    status(|| {
        let all = soon(|| ENDPOINTS.try_lock().ok()).map(|endpoints| endpoints.clone()).unwrap_or_default();
        let mut closers = Vec::new();
        for ep in all.iter().filter_map(Weak::upgrade).filter(|ep| ep.is_ours()) {
            let reached = Arc::new(AtomicBool::new(false));
            let signal = reached.clone();
            let closer = std::thread::Builder::new().spawn(move || {
                drop(ep.core.lock());
                signal.store(true, Ordering::Release);
                ep.shut();
            });
            closers.extend(closer.map(|closer| (closer, reached)));
        }
        for (closer, reached) in closers {
            if soon(|| reached.load(Ordering::Acquire).then_some(())).is_some() {
                let _ = closer.join();
            }
        }
        Ok(())
    });
}
