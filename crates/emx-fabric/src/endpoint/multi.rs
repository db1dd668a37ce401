//! Multi-receive buffers, each of which takes many untagged messages.
//!
//! The core does not know of them. Their messages wait there as unexpected, and are claimed into
//! slices of the oldest buffer that selects them. A plain receive that is posted after a buffer
//! waits here too, since the core would let it overtake.
//!
//! One peer's messages get their entries in the order sent, though a short one may be whole before
//! a long one. MPICH loses part of a header that comes out of order, and then reads the wrong memory.

use std::collections::{HashMap, VecDeque};

use emx_core::{Context, Memory, PeerId, Selector, Space};

use super::Guard;
use super::completion::{Entry, SLICE};
use super::state::{RX, State};
use crate::abi::*;

/// What libfabric's own providers start with.
const DEFAULT_MIN_ROOM: usize = 16 << 10;
const ANY: Selector = Selector { source: None, space: Space::Untagged, tag: 0, ignore: 0 };

pub struct Multi {
    /// `FI_OPT_MIN_MULTI_RECV`: a buffer with less room than this is given back.
    pub min_room: usize,
    /// In the order of posting.
    waiting: VecDeque<(Selector, Waiting)>,
    /// Those not yet given back. An id is a place here, and stays the same.
    buffers: slab::Slab<Buffer>,
    /// Those that have no entry in the queue yet, and each peer's in order.
    slices: slab::Slab<Slice>,
    order: HashMap<PeerId, VecDeque<usize>>,
}

struct Slice {
    buffer: usize,
    source: PeerId,
    /// There once it has ended.
    entry: Option<Entry>,
}

enum Waiting {
    Buffer(usize),
    Plain(Memory, Context),
}

struct Buffer {
    context: Context,
    start: usize,
    len: usize,
    used: usize,
    /// One for each slice that is being filled, and one while it is waiting.
    holds: usize,
    cancelled: bool,
}

impl Default for Multi {
    fn default() -> Self {
        let (waiting, buffers, slices, order) = Default::default();
        Self { min_room: DEFAULT_MIN_ROOM, waiting, buffers, slices, order }
    }
}

impl Multi {
    #[inline(always)]
    pub fn is_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }
}

pub fn post_buffer(guard: &mut Guard<'_>, selector: Selector, (start, len): (*mut u8, usize), context: Context) {
    let multi = &mut guard.state().multi;
    let id = multi.buffers.insert(Buffer { context, start: start as usize, len, used: 0, holds: 1, cancelled: false });
    multi.waiting.push_back((selector, Waiting::Buffer(id)));
    feed(guard);
}

pub fn post_behind(guard: &mut Guard<'_>, selector: Selector, memory: Memory, context: Context) {
    guard.state().multi.waiting.push_back((selector, Waiting::Plain(memory, context)));
    feed(guard);
}

/// Gives the messages that have arrived to those that wait. MPICH always has buffers posted, so
/// this is part of every empty poll.
#[inline(always)]
pub fn feed(guard: &mut Guard<'_>) {
    if guard.state().multi.is_waiting() && guard.probe(&ANY).is_some() {
        feed_in_order(guard);
    }
}

#[inline(never)]
fn feed_in_order(guard: &mut Guard<'_>) {
    let mut place = 0;
    while let Some(&(selector, ref waiting)) = guard.state().multi.waiting.get(place) {
        if let Waiting::Buffer(id) = *waiting {
            if fill(guard, &selector, id) {
                guard.state().multi.waiting.remove(place);
                release(guard.state(), id);
                guard.wake();
                continue;
            }
        } else if place == 0 || guard.probe(&selector).is_some() {
            // It overtakes nothing: no buffer is ahead of it, or none of them wants this message.
            hand_over(guard, place);
            continue;
        }
        place += 1;
    }
}

fn hand_over(guard: &mut Guard<'_>, place: usize) {
    if let Some((selector, Waiting::Plain(memory, context))) = guard.state().multi.waiting.remove(place) {
        guard.receive(selector, memory, context);
    }
}

/// Claims messages into a buffer. Says whether it is used up.
fn fill(guard: &mut Guard<'_>, selector: &Selector, id: usize) -> bool {
    while let Some(envelope) = guard.probe(selector) {
        let buffer = &guard.state().multi.buffers[id];
        let room = buffer.len - buffer.used;
        // A message is cut only where a whole buffer is too small for it.
        if envelope.len > room as u64 && buffer.used > 0 {
            return true;
        }
        let Some((_, claim)) = guard.claim(selector) else { break };
        let multi = &mut guard.state().multi;
        let buffer = &mut multi.buffers[id];
        let len = envelope.len.min(room as u64) as usize;
        // SAFETY: the slice is within the buffer and is given out once, and the buffer is held until it ends.
        let slice = unsafe { Memory::new((buffer.start + buffer.used) as *mut u8, len) };
        buffer.used += len;
        buffer.holds += 1;
        let key = multi.slices.insert(Slice { buffer: id, source: envelope.source, entry: None });
        multi.order.entry(envelope.source).or_default().push_back(key);
        let (context, used_up) = (Context(key as u64, buffer.context.1 | SLICE), room - len < multi.min_room.max(1));
        guard.receive_claimed(claim, slice, context);
        if used_up {
            return true;
        }
    }
    false
}

/// Queues the entry of the slice with `key`, unless it waits for an earlier one, and those that waited for it.
pub fn slice_ended(state: &mut State, key: u64, entry: Entry) {
    let slice = &mut state.multi.slices[key as usize];
    slice.entry = Some(entry);
    let source = slice.source;
    while let Multi { order, slices, buffers, .. } = &mut state.multi
        && let Some(keys) = order.get_mut(&source)
        && let Some(&key) = keys.front()
        && let Slice { buffer, entry: Some(entry), .. } = slices[key]
    {
        keys.pop_front();
        slices.remove(key);
        let context = buffers[buffer].context;
        state.finish(context, Entry { op_context: context.0 as usize, ..entry });
        release(state, buffer);
    }
}

/// Drops one hold. After the last, the buffer is given back by an entry of its own, which thus
/// follows those of all its messages.
fn release(state: &mut State, id: usize) {
    let holds = &mut state.multi.buffers[id].holds;
    *holds -= 1;
    if *holds == 0 {
        let buffer = state.multi.buffers.remove(id);
        let entry = Entry { flags: FI_MULTI_RECV, ..Entry::new(buffer.context) };
        state.enqueue(RX, if buffer.cancelled { entry.failed((FI_ECANCELED, 0)) } else { entry });
    }
}

/// Says whether anything with this context was waiting.
pub fn cancel(guard: &mut Guard<'_>, wanted: u64) -> bool {
    let state = guard.state();
    let Multi { waiting, buffers, .. } = &mut state.multi;
    let place = waiting.iter().position(|(_, waiting)| match waiting {
        Waiting::Buffer(id) => buffers[*id].context.0 == wanted,
        Waiting::Plain(_, context) => context.0 == wanted,
    });
    match place.and_then(|place| waiting.remove(place)) {
        None => return false,
        Some((_, Waiting::Buffer(id))) => {
            buffers[id].cancelled = true;
            release(state, id);
        }
        Some((_, Waiting::Plain(_, context))) => state.finish(context, Entry::new(context).failed((FI_ECANCELED, 0))),
    }
    feed_in_order(guard);
    guard.wake();
    true
}
