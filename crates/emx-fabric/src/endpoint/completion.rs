//! From the core's completions to entries and counts.
//!
//! An operation needs no record of its own. Its `Context` holds the caller's context, and a word
//! with the flags that its entry will have, `FI_COMPLETION` if success makes an entry, and the
//! marks below.

use std::ffi::c_int;

use emx_core::{Completion, Context, Envelope, Error, Outcome, PeerId, Space};

use super::state::{COUNTED, NO_PEER, RX, SERVED, State, TX};
use super::{Guard, injects, multi, send, unmatched};
use crate::abi::*;
use crate::counter::{ERRORS, SUCCESSES};
use crate::error::{Result, translate};

const ENTRY_FLAGS: u64 =
    FI_SEND | FI_RECV | FI_MSG | FI_TAGGED | FI_READ | FI_WRITE | FI_REMOTE_WRITE | FI_RMA | FI_ATOMIC;
/// The memory is a copy of ours, to be freed.
pub const COPIED: u64 = 1 << 32;
/// Nobody waits for the result.
pub const DISCARDED: u64 = 1 << 33;
/// The memory is a slice of a multi-receive buffer, whose key stands in place of the caller's context.
pub const SLICE: u64 = 1 << 34;
/// A receive of a message that a probe has claimed.
pub const CLAIMED: u64 = 1 << 35;

/// As its `err`, this makes an entry a mark that follows a successful one, and ends the read that has taken that.
pub const END_OF_READ: c_int = -1;

/// A reader that always finds entries would otherwise never let input in or timers run.
const MAX_READS_WITHOUT_PROGRESS: u32 = 32;

/// All that any format of entry may say.
#[derive(Clone, Copy)]
pub struct Entry {
    pub op_context: usize,
    pub flags: u64,
    pub len: usize,
    pub buf: usize,
    pub data: u64,
    pub tag: u64,
    pub olen: usize,
    pub err: c_int,
    pub prov_errno: c_int,
    pub source: PeerId,
}

impl Entry {
    /// An entry that describes no message.
    #[inline(always)]
    pub fn new(context: Context) -> Self {
        let (op_context, flags) = (context.0 as usize, context.1 & ENTRY_FLAGS);
        Self { op_context, flags, len: 0, buf: 0, data: 0, tag: 0, olen: 0, err: 0, prov_errno: 0, source: NO_PEER }
    }

    #[inline(always)]
    pub fn of_message(context: Context, envelope: &Envelope) -> Self {
        let (bare, label) = (Self::new(context), envelope.label);
        Self {
            flags: bare.flags | if label.data.is_some() { FI_REMOTE_CQ_DATA } else { 0 },
            len: envelope.len as usize,
            data: label.data.unwrap_or(0),
            tag: label.tag,
            source: envelope.source,
            ..bare
        }
    }

    #[inline(always)]
    pub fn failed(self, (err, prov_errno): (c_int, c_int)) -> Self {
        Self { err, prov_errno, ..self }
    }
}

/// Where a read puts entries.
pub trait Reader {
    fn is_full(&self) -> bool;
    fn put(&mut self, guard: &mut Guard<'_>, entry: Entry);
}

impl State {
    /// Queues an entry and counts nothing.
    #[inline(always)]
    pub fn enqueue(&mut self, side: usize, entry: Entry) {
        self.queues[self.sides[side].queue & 1].push_back(entry);
    }

    /// Counts the end of an operation, and queues its entry if it failed or one is wanted.
    #[inline(always)]
    pub fn finish(&mut self, context: Context, entry: Entry) {
        let side = if context.1 & FI_RECV != 0 { RX } else { TX };
        let kind = COUNTED[..SERVED].iter().position(|kind| context.1 & kind != 0).unwrap_or(side);
        self.tallies[kind].counts[if entry.err == 0 { SUCCESSES } else { ERRORS }] += 1;
        if entry.err != 0 || context.1 & FI_COMPLETION != 0 {
            self.enqueue(side, entry);
        }
    }

    /// Wakes those who sleep on the descriptor of a queue that has entries here.
    pub fn ring_queues(&self) {
        let filled = self.sides.iter().filter(|side| !self.queues[side.queue].is_empty());
        filled.filter_map(|side| side.cq.as_ref()).for_each(|cq| cq.members.wait.ring());
    }

    pub fn take_error(&mut self, queue: usize) -> Option<Entry> {
        let queue = &mut self.queues[queue];
        queue.front().filter(|entry| entry.err != 0)?;
        queue.pop_front()
    }
}

/// Handles any completion.
#[inline(never)]
fn on_completion(state: &mut State, completion: Completion) {
    let Completion { context, buffer, outcome } = completion;
    if context.1 & COPIED != 0 {
        send::free_copy(&buffer);
    }
    // Operations that are pending at a close vanish.
    if context.1 & DISCARDED != 0 || !state.is_open() {
        return;
    }
    let entry = match outcome {
        Outcome::Sent | Outcome::Accessed | Outcome::Connected(_) => Entry::new(context),
        Outcome::Notice(_) if state.sides[RX].cq.is_none() => return,
        // It ends no operation of this endpoint's, so no counter or selection applies.
        Outcome::Notice(envelope) => {
            return state.enqueue(RX, Entry { tag: 0, ..Entry::of_message(context, &envelope) });
        }
        Outcome::Failed(Error::PeerClosed(reason)) if context.1 & (FI_RECV | SLICE | CLAIMED) == FI_RECV => {
            return state.orphans.keep(context, reason);
        }
        Outcome::Failed(error) if context.1 & FI_SEND != 0 && state.is_unwanted(&error) => Entry::new(context),
        Outcome::Failed(error) => Entry::new(context).failed(translate(&error)),
        Outcome::Received(envelope) => {
            let whole = Entry { buf: buffer.start() as usize, ..Entry::of_message(context, &envelope) };
            match whole.len.saturating_sub(buffer.size()) {
                0 => whole,
                olen => Entry { len: buffer.size(), olen, ..whole }.failed((FI_ETRUNC, 0)),
            }
        }
    };
    if context.1 & SLICE == 0 { state.finish(context, entry) } else { multi::slice_ended(state, context.0, entry) }
}

pub fn take_completions(guard: &mut Guard<'_>) {
    while let Some(completion) = guard.next_completion() {
        on_completion(guard.state(), completion);
    }
}

/// Gives the reader the entries that are ready. Unless it fills up, the result says what comes next:
/// `FI_EAVAIL` for an error entry, `FI_EAGAIN` for nothing.
#[inline(always)]
fn fill(guard: &mut Guard<'_>, queue: usize, reader: &mut impl Reader, found: &mut bool) -> Result {
    guard.state().read_generation = guard.unexpected_generation(Space::Tagged);
    loop {
        while let Some(&entry) = guard.state().queues[queue & 1].front() {
            *found = true;
            if entry.err != 0 {
                return stop_at(guard.state(), queue);
            }
            if reader.is_full() {
                return Ok(());
            }
            guard.state().queues[queue & 1].pop_front();
            reader.put(guard, entry);
        }
        let Some(completion) = guard.next_completion() else { return Err(FI_EAGAIN) };
        let (context, state) = (completion.context, guard.state());
        match completion.outcome {
            Outcome::Received(ref envelope)
                if context.1 & (FI_COMPLETION | SLICE | DISCARDED) == FI_COMPLETION
                    && envelope.len <= completion.buffer.size() as u64
                    && state.sides[RX].queue == queue
                    && state.is_open()
                    && !reader.is_full() =>
            {
                *found = true;
                state.tallies[RX].counts[SUCCESSES] += 1;
                let buf = completion.buffer.start() as usize;
                reader.put(guard, Entry { buf, ..Entry::of_message(context, envelope) });
            }
            _ => on_completion(state, completion),
        }
    }
}

/// What a read comes to when the next entry is no success.
#[cold]
fn stop_at(state: &mut State, queue: usize) -> Result {
    let queue = &mut state.queues[queue & 1];
    if queue.front().is_none_or(|entry| entry.err != END_OF_READ) {
        return Err(FI_EAVAIL);
    }
    queue.pop_front();
    // The read must not go on after a round of progress either.
    state.reads = 0;
    Ok(())
}

/// One round of the core's progress, and of ours.
#[inline(always)]
pub fn progress(guard: &mut Guard<'_>) {
    let state = guard.state();
    state.reads = 0;
    state.orphans.watch();
    if state.is_open() {
        guard.progress();
        multi::feed(guard);
        injects::watch(guard);
        unmatched::watch(guard);
    }
}

/// Reads as [`fill`] does, making progress only where there was nothing to read.
#[inline(always)]
pub fn poll(guard: &mut Guard<'_>, queue: usize, reader: &mut impl Reader) -> Result {
    let mut found = false;
    let next = fill(guard, queue, reader, &mut found);
    let reads = &mut guard.state().reads;
    *reads += 1;
    if found && *reads < MAX_READS_WITHOUT_PROGRESS {
        return next;
    }
    progress(guard);
    fill(guard, queue, reader, &mut found)
}

/// Reads as [`fill`] does, for a caller inside the core's `wait`, which makes the progress.
pub fn take(guard: &mut Guard<'_>, queue: usize, reader: &mut impl Reader) -> Result {
    guard.state().orphans.watch();
    multi::feed(guard);
    let mut found = false;
    let next = fill(guard, queue, reader, &mut found);
    if !found && injects::check(guard) { fill(guard, queue, reader, &mut found) } else { next }
}

/// Adds to the endpoint's counters all that has ended.
pub fn collect_counts(guard: &mut Guard<'_>) {
    multi::feed(guard);
    take_completions(guard);
    if guard.state().caps & FI_RMA_EVENT != 0 {
        collect_accesses(guard);
    }
    for tally in guard.state().tallies.iter_mut().filter(|tally| tally.counts != [0; 2]) {
        if let Some(counter) = &tally.counter {
            [SUCCESSES, ERRORS].into_iter().for_each(|which| counter.add(which, tally.counts[which]));
        }
        tally.counts = [0; 2];
    }
}

/// The first call starts the counting.
pub fn collect_accesses(guard: &mut Guard<'_>) {
    let (counters, mut totals) = (std::mem::take(&mut guard.state().region_counters), [0; 2]);
    guard.engine(|engine| {
        engine.take_accesses(|key, [reads, writes]| {
            totals = [totals[0] + reads, totals[1] + writes];
            counters.get(&key).inspect(|counter| counter.add(SUCCESSES, writes));
        })
    });
    let state = guard.state();
    state.region_counters = counters;
    state.tallies[SERVED..].iter_mut().zip(totals).for_each(|(tally, total)| tally.counts[SUCCESSES] += total);
}
