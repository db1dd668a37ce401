//! The sender's side of flow control for requests.
//!
//! After each [`STRIDE`] of requests to a peer, an empty synchronous message follows: a *marker*. The peer receives it
//! once it has worked off most of what came before. While [`MARKERS`] are unreceived, further requests wait here, in
//! their callers' buffers. So requests never fill the session, and replies pass them in both directions.

use std::collections::VecDeque;

use emx_core::{Completion, Context, Error, Label, Memory, Outcome, PeerId, Posted, SendMode};
use rustc_hash::FxHashMap;

use super::{Class, purpose};
use crate::operation::{self, Guard};

/// The weight of the requests between two markers.
pub const STRIDE: u32 = 256;
pub const MARKERS: u32 = 4;
/// A smaller table is not worth sweeping.
const SWEEP_MIN: usize = 64;

/// What a request of `len` bytes counts for: one, and one for each 4 KiB that may arrive before it is received.
#[inline]
pub fn weight(len: u64) -> u32 {
    1 + (len.min(256 << 10) >> 12) as u32
}

struct Queued {
    label: Label,
    memory: Memory,
    context: Context,
}

#[derive(Default)]
struct Flow {
    /// The weight sent since the last marker.
    unmarked: u32,
    markers: u32,
    queue: VecDeque<Queued>,
}

#[derive(Default)]
pub struct Flows {
    by_peer: FxHashMap<PeerId, Flow>,
    /// At this size, the entries of peers that were forgotten are dropped.
    sweep_at: usize,
}

fn flows<'a>(guard: &'a mut Guard<'_>) -> &'a mut Flows {
    &mut guard.state().active.flows
}

/// As [`Guard::send`], for a request.
#[inline]
pub fn post(
    guard: &mut Guard<'_>,
    peer: PeerId,
    label: Label,
    memory: Memory,
    context: Context,
) -> Result<Posted, Error> {
    let table = flows(guard);
    if table.by_peer.len() >= table.sweep_at {
        sweep(guard);
    }
    let flow = flows(guard).by_peer.entry(peer).or_default();
    if flow.markers >= MARKERS || !flow.queue.is_empty() {
        flow.queue.push_back(Queued { label, memory, context });
        return Ok(Posted::Pending);
    }
    send(guard, peer, Queued { label, memory, context })
}

#[inline]
fn send(guard: &mut Guard<'_>, peer: PeerId, Queued { label, memory, context }: Queued) -> Result<Posted, Error> {
    let weight = weight(memory.size() as u64);
    let posted = guard.send(peer, label, memory, SendMode::Standard, context)?;
    let flow = flows(guard).by_peer.entry(peer).or_default();
    flow.unmarked += weight;
    if flow.unmarked >= STRIDE {
        flow.unmarked = 0;
        let context = Context(peer.0.into(), purpose::MARKER);
        if guard.send(peer, Class::Marker.label(0, None), Memory::nothing(), SendMode::Sync, context)
            == Ok(Posted::Pending)
        {
            flows(guard).by_peer.entry(peer).or_default().markers += 1;
        }
    }
    Ok(posted)
}

/// A marker has been received, or has failed with its peer.
pub fn on_marker(guard: &mut Guard<'_>, peer: PeerId, outcome: &Outcome) {
    let Some(flow) = flows(guard).by_peer.get_mut(&peer) else { return };
    flow.markers -= 1;
    while let Some(flow) = flows(guard).by_peer.get_mut(&peer).filter(|flow| flow.markers < MARKERS)
        && let Some(queued) = flow.queue.pop_front()
    {
        let context = queued.context;
        if !flow.queue.is_empty() {
            guard.expect_more();
        }
        let posted = if let Outcome::Failed(error) = outcome { Err(error.clone()) } else { send(guard, peer, queued) };
        match posted {
            Ok(Posted::Pending) => {}
            Ok(Posted::Done) => end(guard, context, Outcome::Sent),
            Err(error) => end(guard, context, Outcome::Failed(error)),
        }
    }
    if let Some(flow) = flows(guard).by_peer.get_mut(&peer).filter(|flow| flow.queue.is_empty()) {
        flow.queue = VecDeque::new();
    }
}

/// As [`Guard::cancel_send`], for a request.
pub fn cancel(guard: &mut Guard<'_>, peer: PeerId, context: Context) {
    let queue = flows(guard).by_peer.get_mut(&peer).map(|flow| &mut flow.queue);
    match queue.and_then(|queue| queue.remove(queue.iter().position(|queued| queued.context == context)?)) {
        Some(_) => end(guard, context, Outcome::Failed(Error::Cancelled)),
        None => _ = guard.cancel_send(peer, context),
    }
}

/// Ends a request that has no completion coming from the engine.
fn end(guard: &mut Guard<'_>, context: Context, outcome: Outcome) {
    operation::complete(guard, Completion { context, buffer: Memory::nothing(), outcome });
    guard.wake();
}

#[cold]
fn sweep(guard: &mut Guard<'_>) {
    let mut by_peer = std::mem::take(&mut flows(guard).by_peer);
    by_peer.retain(|&peer, flow| flow.markers > 0 || guard.peer_address(peer).is_some());
    let sweep_at = SWEEP_MIN.max(2 * by_peer.len());
    by_peer.shrink_to(sweep_at);
    *flows(guard) = Flows { by_peer, sweep_at };
}
