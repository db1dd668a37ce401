//! Closing an endpoint, when the caller asks and when it never does.

use std::ffi::c_int;
use std::sync::Arc;
use std::{iter, ptr};

use emx_core::{Endpoint, ExitList};

use super::completion::{collect_counts, take_completions};
use super::receive::discard_unexpected;
use super::{Ep, Guard, multi::Multi};
use crate::abi::*;
use crate::error::status;
use crate::log::{self, tell};

pub static OPEN: ExitList<Ep> = ExitList::new();

impl Ep {
    /// Delivers what was reported sent, and stops touching the caller's memory.
    fn shut(&self) {
        let mut guard = self.core.lock();
        // What has completed can still be read afterwards.
        collect_counts(&mut guard);
        guard.state().multi = Multi::default();
        if guard.state().disable() {
            let earlier = guard.state().injects.loss.take();
            drop(guard);
            let closed = self.core.close();
            let mut guard = self.core.lock();
            if let Some(error) = earlier.or(closed.err().filter(|error| !guard.state().is_unwanted(error))) {
                tell(format_args!("closed an endpoint before all its messages were delivered: {error}"));
            }
            take_completions(&mut guard);
            let counters = guard.counters();
            drop(guard);
            let counted = counters.named().filter(|(_, value)| *value > 0);
            let counted: String = counted.map(|(name, value)| format!(" {name}={value}")).collect();
            log::info(FI_LOG_EP_CTRL, format_args!("closed endpoint {}{counted}", self.core.address().id()));
        }
    }

    /// MPI lets a program free the request of a send and finalize, and MPICH then closes without waiting for that send. So it
    /// is finished here. Two ranks may both be here with sends that nobody receives, so each discards what comes
    /// meanwhile, on all the endpoints that it is about to close.
    fn finish_freed_sends(&self) {
        let is_open_for_mpi = |ep: &Self| {
            let mut guard = ep.core.lock();
            guard.state().is_mpi && guard.state().is_open()
        };
        let has_pending = |guard: &mut Guard<'_>| guard.engine(|engine| engine.has_pending_sends());
        if !is_open_for_mpi(self) || !has_pending(&mut self.core.lock()) {
            return;
        }
        let others: Vec<_> = OPEN.own().into_iter().filter(|ep| !ptr::eq(&**ep, self) && is_open_for_mpi(ep)).collect();
        let all = iter::once(&self.core).chain(others.iter().map(|ep| &ep.core));
        Endpoint::wait_any(all, None, |index, guard| {
            discard_unexpected(guard);
            (index == 0 && !has_pending(guard)).then_some(())
        });
    }

    /// Lets go of the objects that it is bound to, so that they can be closed.
    fn unbind(&self) {
        let mut guard = self.core.lock();
        let state = guard.state();
        state.av = None;
        state.tallies = Default::default();
        state.region_counters.clear();
        let counters = std::mem::take(&mut state.counters);
        let read_out =
            state.sides.each_mut().map(|side| side.cq.take().filter(|_| state.queues[side.queue].is_empty()));
        counters.iter().for_each(|counter| counter.members.remove(self, &mut guard));
        read_out.iter().flatten().for_each(|cq| cq.members.remove(self, &mut guard));
    }
}

pub unsafe extern "C" fn close(fid: Ptr) -> c_int {
    status(|| {
        // SAFETY: the caller gives up its reference.
        let ep = unsafe { Arc::from_raw(fid.cast::<Ep>()) };
        if ep.core.is_forked() {
            // A child must not speak for its parent.
            std::mem::forget(ep);
        } else {
            ep.finish_freed_sends();
            ep.shut();
            ep.unbind();
        }
        Ok(())
    })
}

/// The provider's `cleanup`, which libfabric's destructor calls at exit.
///
/// A handler of our own in `atexit` would be too early: programs call `MPI_Finalize` from theirs.
pub extern "C" fn close_all() {
    // All at once, since each may wait for a lock or for its peers.
    let close = |ep: Arc<Ep>| emx_core::spawn("emx-close", move || ep.core.is_usable_at_exit().then(|| ep.shut()));
    let closers: Vec<_> = OPEN.own().into_iter().flat_map(close).collect();
    closers.into_iter().for_each(|closer| drop(closer.join()));
}
