//! Large contiguous messages, which ob1 sends as a header and has the receiver get.
//!
//! A real get would cost a round trip. So the sender sends the body unasked, right behind the header, as a message
//! tagged with the key in the header's registration handle. The receiver's `btl_get` is a receive for that message,
//! straight into the program's buffer, and of no more than that buffer holds.
//!
//! ob1 does not get into a receive with gaps. It has the data sent again in fragments, and the sender then tells the
//! receiver to discard the body.

use emx_core::{Error, Label, Memory, Outcome, PeerId, Posted, Selector, SendMode, Space};

use super::fragment::Fragment;
use super::pace::coarse_clock;
use super::state::{Callback, Guard, Operation, Upcall};
use super::wire::Heading;
use super::{Btl, progress, send};
use crate::abi::*;

/// From a sender: no receive will be posted for the body with this key.
const DISCARD: u8 = MCA_BTL_TAG_BTL + 14;
/// The answer, if the body was indeed sent in vain.
const DISCARDED: u8 = MCA_BTL_TAG_BTL + 15;
pub const TAGS: [u8; 2] = [DISCARD, DISCARDED];

/// After a body was sent in vain, so many large messages go in fragments. That holds the waste to a sixteenth.
const IN_FRAGMENTS_AFTER_DISCARD: u32 = 15;
/// The most bodies that wait for one peer. Further messages go in fragments, so that the envelopes that the peer's
/// endpoint may hold are never used up by ones that only wait.
const BODIES_MAX: u32 = 256;
/// How long the ack of a matched body is waited for. It fails to come only where ULFM has found the receiver dead.
const ACK_PATIENCE_MS: u64 = 100;
/// So many large messages in a row, of more than this size, make a stream. A halo has fewer for one neighbour.
const STREAM_MIN: (u32, usize) = (8, 128 << 10);
/// Sets the tags of bodies apart from those of the receives in `waits`.
const BODY_TAG: u64 = 1 << 63;

/// A large send that ob1 has registered.
pub struct Body {
    peer: PeerId,
    /// `None` once the endpoint has it.
    memory: Option<Memory>,
    is_done: bool,
}

/// A large receive that ob1 has registered.
pub struct Landing {
    peer: PeerId,
    /// Its key in the state's `accesses`.
    posted: Option<usize>,
}

impl Landing {
    pub fn new(peer: PeerId) -> Self {
        Self { peer, posted: None }
    }
}

fn body_selector(peer: PeerId, key: u64) -> Selector {
    Selector { source: Some(peer), space: Space::Tagged, tag: BODY_TAG | key, ignore: 0 }
}

/// Notes a large send within the host, and returns whether this rank does nothing else. Only then is there a core to spare,
/// with which two copies through emx's queue beat the single one of Open MPI's shared memory.
pub fn streams_to(btl: &Btl, guard: &mut Guard<'_>, peer: PeerId, len: usize) -> bool {
    let one_way = &mut guard.state().one_way;
    let run = one_way.filter(|&(last, _)| last == peer).map_or(1, |(_, run)| run.saturating_add(1));
    *one_way = Some((peer, run));
    run > STREAM_MIN.0 && len > STREAM_MIN.1 && !guard.shares_core() && !btl.host.yields_when_idle()
}

/// Returns the body's key, or `None` to have ob1 send fragments. `header_follows`: whether this BTL will carry the header,
/// which must then go first, so that the receive is posted when the body comes.
pub fn register(guard: &mut Guard<'_>, peer: PeerId, memory: Memory, header_follows: bool) -> Option<u64> {
    let state = guard.state();
    let known = state.peers.get(peer);
    if known.in_fragments > 0 || known.bodies == BODIES_MAX {
        known.in_fragments = known.in_fragments.saturating_sub(1);
        return None;
    }
    known.bodies += 1;
    let key = state.new_key();
    state.bodies.insert(key, Body { peer, memory: Some(memory), is_done: false });
    match header_follows {
        true => state.unannounced.push(key),
        false => send_body(guard, key),
    }
    Some(key)
}

/// To be called after each send of a descriptor, whose packet the body may share. Another thread's send may let a body
/// overtake its header, which costs a copy and no more.
#[inline]
pub fn send_announced_bodies(guard: &mut Guard<'_>) {
    while let Some(key) = guard.state().unannounced.pop() {
        send_body(guard, key);
        guard.flush();
    }
}

fn send_body(guard: &mut Guard<'_>, key: u64) {
    let Some(body) = guard.state().bodies.get_mut(&key) else { return };
    let (peer, Some(memory)) = (body.peer, body.memory.take()) else { return };
    let label = Label { space: Space::Tagged, tag: BODY_TAG | key, data: None };
    // A synchronous send ends only once a receive has matched, which tells `deregister` that nothing is left behind.
    match guard.send(peer, label, memory, SendMode::Sync, Operation::Body(peer, key).into()) {
        Ok(Posted::Pending) => {}
        Ok(Posted::Done) => on_body_sent(guard, peer, key, Outcome::Sent),
        Err(error) => on_body_sent(guard, peer, key, Outcome::Failed(error)),
    }
}

pub fn on_body_sent(guard: &mut Guard<'_>, peer: PeerId, key: u64, outcome: Outcome) {
    let state = guard.state();
    if let Outcome::Failed(error) = outcome {
        state.fail(peer, &error);
    }
    if let Some(body) = state.bodies.get_mut(&key) {
        body.is_done = true;
    }
}

/// ob1 is about to give the buffer back to the program, so this returns only once the endpoint has let go of it.
pub fn deregister(btl: &Btl, key: u64) {
    let mut guard = btl.endpoint.lock();
    let is_held =
        |guard: &mut Guard<'_>| guard.state().bodies.get(&key).is_some_and(|it| !it.is_done && it.memory.is_none());
    let Some(peer) = guard.state().bodies.get(&key).map(|body| body.peer) else { return };
    let (context, mut cancel_at) = (Operation::Body(peer, key).into(), None);
    while is_held(&mut guard) {
        progress::poll(btl, &mut guard);
        // ob1's word that the body has arrived comes by another link than its ack, and may overtake that. To cancel such a
        // send would reset its connection.
        let patience = if guard.is_matched(peer, context) { ACK_PATIENCE_MS } else { 0 };
        let now = coarse_clock();
        if now >= *cancel_at.get_or_insert(now + patience) && is_held(&mut guard) {
            guard.cancel_send(peer, context);
            notify(&mut guard, peer, DISCARD, key);
            cancel_at = Some(u64::MAX);
        }
        drop(guard);
        guard = btl.endpoint.lock();
    }
    guard.state().bodies.remove(&key);
    guard.state().peers.get(peer).bodies -= 1;
}

fn notify(guard: &mut Guard<'_>, peer: PeerId, tag: u8, key: u64) {
    let mut fragment = guard.state().pool.take(size_of_val(&key));
    fragment.describe(0, size_of_val(&key), 0);
    // SAFETY: the fragment has room for it, and is aligned.
    unsafe { fragment.data().cast::<u64>().write(key) };
    send::send_and_forget(guard, peer, Heading::bare(tag), fragment);
}

/// Takes a fragment with one of [`TAGS`].
pub fn on_notice(guard: &mut Guard<'_>, peer: PeerId, tag: u8, fragment: Fragment) {
    // SAFETY: `notify` sent it, and every buffer has room for a key.
    let key = unsafe { fragment.segment().seg_addr.cast::<u64>().read_unaligned() };
    guard.state().pool.give(fragment);
    if tag == DISCARDED {
        guard.state().peers.get(peer).in_fragments = IN_FRAGMENTS_AFTER_DISCARD;
    } else if let Some((_, claim)) = guard.claim(&body_selector(peer, key)) {
        guard.receive_claimed(claim, Memory::nothing(), Operation::Discard.into());
        notify(guard, peer, DISCARDED, key);
    }
}

/// Receives the body with `key`. With no `memory`, it has ob1 ask for fragments instead.
pub fn land(guard: &mut Guard<'_>, landing: &mut Landing, key: u64, memory: Option<Memory>, done: Callback) {
    let Some(memory) = memory else { return guard.state().upcalls.push_back(Upcall::Accessed(done, OPAL_ERROR)) };
    let (peer, access) = (landing.peer, guard.state().accesses.insert(done));
    guard.receive(body_selector(peer, key), memory, Operation::Landing(peer, access).into());
    landing.posted = Some(access);
    // The program may go on to compute, and the sender waits to hear of the match.
    guard.flush();
}

pub fn on_landed(guard: &mut Guard<'_>, peer: PeerId, access: usize, outcome: Outcome) {
    let state = guard.state();
    let done = state.accesses.remove(access);
    match outcome {
        Outcome::Failed(Error::Cancelled) => {}
        // ob1 would answer an error by asking the lost peer again. Its error handler ends the receive instead.
        Outcome::Failed(error) => state.lose(peer, &error),
        _ => state.upcalls.push_back(Upcall::Accessed(done, OPAL_SUCCESS)),
    }
}

/// ob1 is about to give the buffer back to the program. The body is still under way only if ULFM has found its sender
/// dead, and then nothing more may be written, nor ob1 be called.
pub fn deregister_landing(btl: &Btl, landing: &Landing, handle: Ptr) {
    let Some(access) = landing.posted else { return };
    let mut guard = btl.endpoint.lock();
    let under_way =
        |guard: &mut Guard<'_>| guard.state().accesses.get(access).is_some_and(|it| it.local_handle == handle);
    if under_way(&mut guard) && !guard.cancel_receive(Operation::Landing(landing.peer, access).into()) {
        guard.abandon(landing.peer);
    }
    while under_way(&mut guard) {
        progress::poll(btl, &mut guard);
    }
    guard.state().upcalls.retain(|upcall| !matches!(upcall, Upcall::Accessed(done, _) if done.local_handle == handle));
}
