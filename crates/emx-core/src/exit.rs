//! What an exit needs to finish the endpoints that are still open.
//!
//! A lock never comes free if `exit` was called by a signal handler that interrupted its holder, or in a child that was
//! forked while it was held. So an exit waits for none for long.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Instant;

use emx_proto::tuning::tuning;

use crate::forks::Process;

/// Things to finish at exit, unless they have been dropped by then.
pub struct ExitList<T: ?Sized>(Mutex<Vec<(Process, Weak<T>)>>);

impl<T: ?Sized> ExitList<T> {
    /// An empty list.
    #[expect(clippy::new_without_default, reason = "it is only ever a static")]
    pub const fn new() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    /// Adds one that belongs to `process`.
    pub fn add(&self, process: Process, item: Weak<T>) {
        let mut items = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        items.retain(|(_, other)| other.strong_count() > 0);
        items.push((process, item));
    }

    /// Those that belong to this process, and not to its parent.
    pub fn own(&self) -> Vec<Arc<T>> {
        let Some(items) = try_lock(&self.0) else { return Vec::new() };
        items.iter().filter(|(process, _)| process.is_this_process()).filter_map(|(_, item)| item.upgrade()).collect()
    }
}

pub(crate) fn try_lock<T>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
    let start = Instant::now();
    loop {
        match mutex.try_lock() {
            Err(_) if start.elapsed() < tuning().exit_lock_patience => std::thread::sleep(tuning().exit_poll),
            result => return result.ok(),
        }
    }
}
