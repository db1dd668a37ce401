//! Polls the endpoint, and calls Open MPI with what has happened.

use std::ffi::{CString, c_int};
use std::mem::transmute;
use std::ptr;

use emx_core::{Completion, Error, Outcome, say};

use super::fragment::Fragment;
use super::pace::coarse_clock;
use super::state::{Callback, Guard, Operation, Upcall};
use super::{Btl, one_sided, receive, rendezvous, waits};
use crate::abi::*;
use crate::host::Series;

/// No more fragments are taken from the endpoint while so many calls are due. It keeps the rest in less memory.
const UPCALLS_MAX: usize = 16;

/// Open MPI calls this in every round of its own progress. It returns the number of calls made to Open MPI.
pub extern "C" fn progress() -> c_int {
    let Some(btl) = Btl::get().filter(|btl| btl.pace.is_due(coarse_clock)) else { return 0 };
    let mut guard = btl.endpoint.lock();
    let events = guard.events();
    if guard.state().upcalls.is_empty() || btl.pace.is_due_beside_calls(coarse_clock()) {
        guard.progress_and_answer();
    }
    collect(btl, &mut guard);
    if guard.state().upcalls.is_empty() {
        if btl.host.yields_when_idle() {
            guard.cancel_yield();
        }
        if guard.events() != events {
            guard.flush();
        }
        if guard.state().waits.is_due(coarse_clock()) {
            drop(guard);
            // SAFETY: the lock is free.
            unsafe { waits::mirror(btl) };
        }
        return 0;
    }
    // A callback may make progress itself, and wait for what that brings. Any other thread must leave the calls to this one.
    // SAFETY: it has no precondition.
    let this = Some(unsafe { libc::pthread_self() });
    let outer = guard.state().caller;
    if outer.is_some() && outer != this {
        guard.flush();
        return 0;
    }
    guard.state().caller = this;
    waits::on_activity(&mut guard);
    let mut calls = 0;
    while let Some(upcall) = guard.state().upcalls.pop_front() {
        drop(guard);
        // SAFETY: the lock is free.
        let spare = unsafe { call(btl, upcall) };
        calls += 1;
        guard = btl.endpoint.lock();
        spare.into_iter().for_each(|fragment| guard.state().pool.give(fragment));
        collect(btl, &mut guard);
    }
    guard.state().caller = outer;
    // The callbacks' answers must not wait for the program's next call.
    guard.flush();
    calls
}

/// One round of the endpoint's progress. It calls nothing of Open MPI's.
#[inline]
pub fn poll(btl: &Btl, guard: &mut Guard<'_>) {
    guard.progress();
    collect(btl, guard);
}

/// Turns what the endpoint has completed into calls that are due. It reads no link.
#[inline]
pub fn collect(btl: &Btl, guard: &mut Guard<'_>) {
    loop {
        while let Some(completion) = guard.next_completion() {
            complete(btl, guard, completion);
        }
        let events = guard.events();
        if events == guard.state().events_seen || guard.state().upcalls.len() >= UPCALLS_MAX {
            return;
        }
        if guard.state().buffers_to_post > 0 {
            guard.state().buffers_to_post -= 1;
            receive::post_buffer(guard);
        } else if !receive::claim_one(guard) {
            guard.state().events_seen = events;
            return;
        }
    }
}

#[inline]
fn complete(btl: &Btl, guard: &mut Guard<'_>, Completion { context, outcome, .. }: Completion) {
    // SAFETY: an operation completes once, and has the only handle on its fragment.
    let take = |descriptor| unsafe { Fragment::from_raw(descriptor) };
    let mut status_of =
        |peer| if let Outcome::Failed(error) = &outcome { guard.state().fail(peer, error) } else { OPAL_SUCCESS };
    match Operation::from(context) {
        operation @ (Operation::Posted(descriptor) | Operation::Claimed(descriptor)) => {
            let goes_on = matches!(operation, Operation::Posted(_)) && outcome != Outcome::Failed(Error::Closed);
            guard.state().buffers_to_post += usize::from(goes_on);
            match outcome {
                Outcome::Received(envelope) => receive::on_received(btl, guard, take(descriptor), &envelope),
                // Its sender was lost halfway, which whoever waits for that peer finds out.
                _ => guard.state().pool.give(take(descriptor)),
            }
        }
        Operation::Backlogged(peer, descriptor) => {
            status_of(peer);
            let fragment = take(descriptor);
            guard.state().backlog -= fragment.room();
            guard.state().pool.give(fragment);
        }
        Operation::Send(peer, descriptor) => {
            let status = status_of(peer);
            guard.state().upcalls.push_back(Upcall::Sent(peer, take(descriptor), status));
        }
        Operation::Other(peer) => _ = status_of(peer),
        Operation::Body(peer, key) => rendezvous::on_body_sent(guard, peer, key, outcome),
        Operation::Landing(peer, access) => rendezvous::on_landed(guard, peer, access, outcome),
        Operation::Access(peer, access) => one_sided::on_accessed(guard, peer, access, outcome),
        Operation::Discard => {}
    }
}

/// Returns the fragment that the call has left to us.
///
/// # Safety
///
/// This thread does not hold the lock.
#[inline]
unsafe fn call(btl: &Btl, upcall: Upcall) -> Option<Fragment> {
    // SAFETY: each callback gets the arguments that its series' `btl.h` gives it. A fragment outlives the call.
    unsafe {
        match upcall {
            Upcall::Arrived(peer, tag, fragment) => {
                let Trigger { cbfunc, cbdata } = *btl.host.triggers.add(tag.into());
                match btl.host.series {
                    _ if cbfunc.is_null() => {
                        say(&format!("dropped a fragment with tag {tag}, which nothing in Open MPI takes"))
                    }
                    Series::V4_1 => {
                        transmute::<Ptr, OnFragment4>(cbfunc)(btl.module(), tag, fragment.descriptor(), cbdata)
                    }
                    Series::V5_0 => {
                        let (endpoint, des_segments) = (peer.into(), &fragment.segment());
                        let descriptor =
                            ReceiveDescriptor { endpoint, des_segments, des_segment_count: 1, tag, cbdata };
                        transmute::<Ptr, OnFragment5>(cbfunc)(btl.module(), &descriptor);
                    }
                }
                Some(fragment)
            }
            Upcall::Sent(peer, fragment, status) => {
                let is_ours = fragment.flags() & MCA_BTL_DES_FLAGS_BTL_OWNERSHIP != 0;
                let descriptor = fragment.into_raw();
                if let Some(function) = (*descriptor).des_cbfunc {
                    function(btl.module(), peer.into(), descriptor, status);
                }
                is_ours.then(|| Fragment::from_raw(descriptor))
            }
            Upcall::Accessed(
                Callback { function, module, endpoint, local_address, local_handle, context, data },
                status,
            ) => {
                function(module, endpoint, local_address, local_handle, context, data, status);
                None
            }
            Upcall::Lost(peer, why) => {
                let mut guard = btl.endpoint.lock();
                let (name, on_error) = (guard.state().peers.get(peer).name, guard.state().on_error);
                drop(guard);
                let why = format!("lost rank {}: {why}", name.map_or("?".into(), |name| name.vpid.to_string()));
                say(&why);
                let proc = name.map_or(ptr::null(), |name| (*btl.host.proc_for_name)(name));
                on_error?(
                    btl.module(),
                    MCA_BTL_ERROR_FLAGS_FATAL,
                    proc,
                    CString::new(why).unwrap_or_default().as_ptr(),
                );
                None
            }
        }
    }
}
