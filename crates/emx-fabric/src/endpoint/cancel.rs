//! `fi_cancel`.
//!
//! MPICH ignores the result. To cancel a receive from any source, it reads its completion queue once, and reports the
//! receive cancelled unless that read has completed it. So where an MPI's receive has matched, the call waits for
//! its entry, and puts that first.

use emx_core::Context;

use super::completion::{END_OF_READ, Entry, take_completions};
use super::state::{RX, State};
use super::{Ep, Guard, multi};
use crate::abi::*;
use crate::error::{Result, ensure};

/// Cancels a receive with this context that has not matched. Sends run to their end.
pub fn cancel(ep: &Ep, context: u64) -> Result {
    let mut guard = ep.core.lock();
    ensure(guard.state().is_open(), FI_EOPBADSTATE)?;
    let forms = [FI_TAGGED | FI_COMPLETION, FI_MSG | FI_COMPLETION, FI_TAGGED, FI_MSG];
    let forms = forms.map(|flags| Context(context, FI_RECV | flags));
    if guard.engine(|engine| forms.into_iter().any(|form| engine.cancel_receive(form)))
        || multi::cancel(&mut guard, context)
    {
        return Ok(());
    }
    take_completions(&mut guard);
    if let Some(context) = guard.state().orphans.take(context) {
        guard.state().finish(context, Entry::new(context).failed((FI_ECANCELED, 0)));
        guard.wake();
        return Ok(());
    }
    if guard.state().is_mpi && !put_first(guard.state(), context) {
        drop(guard);
        // Peers are asked only after events, since that visits them all.
        let mut seen = None;
        ep.core.wait(None, |guard| {
            let events = Some(guard.events());
            (std::mem::replace(&mut seen, events) != events && has_ended(guard, context)).then_some(())
        });
    }
    Err(FI_ENOENT)
}

/// Whether no body is arriving for the receive any more. Its entry, if it has one, is then first.
fn has_ended(guard: &mut Guard<'_>, context: u64) -> bool {
    let arriving =
        guard.engine(|engine| engine.arriving_for(Context(context, FI_RECV | FI_TAGGED | FI_COMPLETION))).is_some();
    take_completions(guard);
    put_first(guard.state(), context) || !arriving
}

/// Makes the next read give this receive's entry, and no other: MPICH frees its request once more after that read,
/// which is harmless only while no other entry's handler has taken the request for something new.
fn put_first(state: &mut State, context: u64) -> bool {
    let queue = &mut state.queues[state.sides[RX].queue];
    let place = queue.iter().position(|entry| entry.op_context as u64 == context && entry.flags & FI_RECV != 0);
    let Some(entry) = place.and_then(|place| queue.remove(place)) else { return false };
    if entry.err == 0 {
        queue.push_front(Entry::new(Context::default()).failed((END_OF_READ, 0)));
    }
    queue.push_front(entry);
    true
}
