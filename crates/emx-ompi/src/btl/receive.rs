//! Receiving fragments, and putting each peer's back in order.
//!
//! A short fragment can complete while a longer one before it waits for a resend. ob1 could reorder them itself, but
//! only within its 16-bit sequence numbers, which a fast sender gets through in 30 ms.

use emx_core::{Envelope, PeerId};

use super::fragment::Fragment;
use super::state::{Guard, Operation, Upcall};
use super::wire::{ANY_FRAGMENT, FITTING_FRAGMENT, HEADER_LEN, Heading, PAYLOAD_AT, POSTED_MAX};
use super::{Btl, rendezvous};

/// The buffers that are always posted. More would spare a burst a copy, and would push each other out of the cache.
pub const POSTED_BUFFERS: usize = 4;

fn buffer(guard: &mut Guard<'_>, len: usize) -> Fragment {
    let mut fragment = guard.state().pool.take(PAYLOAD_AT + len);
    fragment.describe(PAYLOAD_AT, len, 0);
    fragment
}

#[inline]
pub fn post_buffer(guard: &mut Guard<'_>) {
    let fragment = buffer(guard, POSTED_MAX);
    // SAFETY: the fragment is given up until the receive completes.
    let memory = unsafe { fragment.memory() };
    guard.receive(FITTING_FRAGMENT, memory, Operation::Posted(fragment.into_raw()).into());
}

/// Gives the oldest fragment that found no posted buffer one of its own, and says whether there was one. So no
/// fragment waits for a slow peer's that have taken all the posted ones.
pub fn claim_one(guard: &mut Guard<'_>) -> bool {
    let Some((envelope, claim)) = guard.claim(&ANY_FRAGMENT) else { return false };
    let fragment = buffer(guard, envelope.len as usize);
    // SAFETY: the fragment is given up until the receive completes.
    let memory = unsafe { fragment.memory() };
    guard.receive_claimed(claim, memory, Operation::Claimed(fragment.into_raw()).into());
    true
}

#[inline]
pub fn on_received(btl: &Btl, guard: &mut Guard<'_>, mut fragment: Fragment, envelope: &Envelope) {
    let ((heading, sequence), peer) = (Heading::read(&envelope.label), envelope.source);
    let len = envelope.len as usize;
    match heading.header {
        Some(header) => {
            fragment.describe(PAYLOAD_AT - HEADER_LEN, HEADER_LEN + len, 0);
            // SAFETY: the segment starts with room for the header.
            unsafe { fragment.segment().seg_addr.cast::<[u8; HEADER_LEN]>().write(header) };
        }
        None => fragment.describe(PAYLOAD_AT, len, 0),
    }
    if sequence != guard.state().peers.get(peer).next_in {
        let fragment = shrunk(guard, fragment);
        guard.state().early.insert((peer, sequence), (heading.tag, fragment));
        return;
    }
    let mut next = Some((heading.tag, fragment));
    while let Some((tag, fragment)) = next {
        deliver(btl, guard, peer, tag, fragment);
        let state = guard.state();
        let expected = &mut state.peers.get(peer).next_in;
        *expected = expected.next();
        next = if state.early.is_empty() { None } else { state.early.remove(&(peer, *expected)) };
    }
}

/// The same bytes, in no more room than they need.
#[cold]
fn shrunk(guard: &mut Guard<'_>, fragment: Fragment) -> Fragment {
    let (segment, pool) = (fragment.segment(), &mut guard.state().pool);
    let mut copy = pool.take(segment.seg_len as usize);
    copy.describe(0, segment.seg_len as usize, 0);
    // SAFETY: both segments have this length.
    unsafe { copy.data().copy_from_nonoverlapping(segment.seg_addr, segment.seg_len as usize) };
    pool.give(fragment);
    copy
}

#[inline]
fn deliver(btl: &Btl, guard: &mut Guard<'_>, peer: PeerId, tag: u8, fragment: Fragment) {
    if rendezvous::TAGS.contains(&tag) {
        return rendezvous::on_notice(guard, peer, tag, fragment);
    }
    btl.pace.poll_from_now_on();
    guard.state().upcalls.push_back(Upcall::Arrived(peer, tag, fragment));
}
