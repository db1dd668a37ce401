//! The sender's side of flow control for requests.
//!
//! After each [`STRIDE`] of requests to a peer, an empty synchronous message follows: a *marker*. The peer receives it
//! once it has worked off most of what came before. While [`MARKERS`] are unreceived, further requests wait here, in
//! their callers' buffers. So requests never fill the session, and replies pass them in both directions.

use std::collections::VecDeque;

use emx_core::{Completion, Context, Error, Label, Memory, Outcome, PeerId, Posted, SendMode};
use rustc_hash::FxHashMap;

use super::{Class, nothing, purpose};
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
struct Window {
    /// The weight sent since the last marker.
    unmarked: u32,
    markers: u32,
    queue: VecDeque<Queued>,
}

#[derive(Default)]
pub struct Windows {
    by_peer: FxHashMap<PeerId, Window>,
    /// At this size, the windows of peers that were forgotten are dropped.
    sweep_at: usize,
}

fn windows<'a>(guard: &'a mut Guard<'_>) -> &'a mut Windows {
    &mut guard.state().active.windows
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
    let table = windows(guard);
    if table.by_peer.len() >= table.sweep_at {
        sweep(guard);
    }
    let window = windows(guard).by_peer.entry(peer).or_default();
    if window.markers >= MARKERS || !window.queue.is_empty() {
        window.queue.push_back(Queued { label, memory, context });
        return Ok(Posted::Pending);
    }
    send(guard, peer, Queued { label, memory, context })
}

#[inline]
fn send(guard: &mut Guard<'_>, peer: PeerId, Queued { label, memory, context }: Queued) -> Result<Posted, Error> {
    let weight = weight(memory.size() as u64);
    let posted = guard.send(peer, label, memory, SendMode::Standard, context)?;
    let window = windows(guard).by_peer.entry(peer).or_default();
    window.unmarked += weight;
    if window.unmarked >= STRIDE {
        window.unmarked = 0;
        let context = Context(peer.0.into(), purpose::MARKER);
        if guard.send(peer, Class::Marker.label(0, None), nothing(), SendMode::Sync, context) == Ok(Posted::Pending) {
            windows(guard).by_peer.entry(peer).or_default().markers += 1;
        }
    }
    Ok(posted)
}

/// A marker has been received, or has failed with its peer.
pub fn on_marker(guard: &mut Guard<'_>, peer: PeerId, outcome: &Outcome) {
    let Some(window) = windows(guard).by_peer.get_mut(&peer) else { return };
    window.markers -= 1;
    while let Some(window) = windows(guard).by_peer.get_mut(&peer).filter(|window| window.markers < MARKERS)
        && let Some(queued) = window.queue.pop_front()
    {
        let context = queued.context;
        if !window.queue.is_empty() {
            guard.expect_more();
        }
        let posted = if let Outcome::Failed(error) = outcome { Err(error.clone()) } else { send(guard, peer, queued) };
        match posted {
            Ok(Posted::Pending) => {}
            Ok(Posted::Done) => end(guard, context, Outcome::Sent),
            Err(error) => end(guard, context, Outcome::Failed(error)),
        }
    }
    if let Some(window) = windows(guard).by_peer.get_mut(&peer).filter(|window| window.queue.is_empty()) {
        window.queue = VecDeque::new();
    }
}

/// As [`Guard::cancel_send`], for a request.
pub fn cancel(guard: &mut Guard<'_>, peer: PeerId, context: Context) {
    let queue = windows(guard).by_peer.get_mut(&peer).map(|window| &mut window.queue);
    match queue.and_then(|queue| queue.remove(queue.iter().position(|queued| queued.context == context)?)) {
        Some(_) => end(guard, context, Outcome::Failed(Error::Cancelled)),
        None => _ = guard.cancel_send(peer, context),
    }
}

/// Ends a request that has no completion coming from the engine.
fn end(guard: &mut Guard<'_>, context: Context, outcome: Outcome) {
    operation::complete(guard, Completion { context, buffer: nothing(), outcome });
    guard.wake();
}

#[cold]
fn sweep(guard: &mut Guard<'_>) {
    let mut by_peer = std::mem::take(&mut windows(guard).by_peer);
    by_peer.retain(|&peer, window| window.markers > 0 || guard.peer_address(peer).is_some());
    let sweep_at = SWEEP_MIN.max(2 * by_peer.len());
    by_peer.shrink_to(sweep_at);
    *windows(guard) = Windows { by_peer, sweep_at };
}
