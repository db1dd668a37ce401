//! The ends of operations, until their caller takes them.

use std::collections::VecDeque;

use emx_wire::{Action, Request};
use rustc_hash::FxHashMap;

use crate::{Completion, Context, Outcome};

pub(crate) struct Completions<B> {
    queue: VecDeque<Completion<B>>,
    events: u64,
    /// Whether a caller waits for messages to leave or be acknowledged, which makes the next that does an event.
    sends_watched: bool,
    /// Where a caller counts them, the peers' accesses that have ended: reads and writes, by the window's key.
    accesses: Option<FxHashMap<u64, [u64; 2]>>,
}

impl<B> Default for Completions<B> {
    fn default() -> Self {
        Self { queue: VecDeque::new(), events: 0, sends_watched: false, accesses: None }
    }
}

impl<B> Completions<B> {
    #[inline(always)]
    pub fn push(&mut self, context: Context, buffer: B, outcome: Outcome) {
        self.events += 1;
        self.queue.push_back(Completion { context, buffer, outcome });
    }

    #[inline]
    pub fn pop(&mut self) -> Option<Completion<B>> {
        self.queue.pop_front()
    }

    pub fn len(&self) -> usize {
        self.queue.len()
    }

    /// Counts completions, unexpected messages and lost peers: all that a caller may wait for.
    #[inline]
    pub fn events(&self) -> u64 {
        self.events
    }

    #[inline]
    pub fn note_event(&mut self) {
        self.events += 1;
    }

    /// A peer's access has been carried out. Of atomics, only a plain read is no write.
    #[inline]
    pub fn note_access(&mut self, request: &Request) {
        if let Some(accesses) = &mut self.accesses {
            let only_reads =
                matches!(request.action, Action::Get | Action::Atomic { op: emx_wire::AtomicOp::Read, .. });
            accesses.entry(request.key).or_default()[usize::from(!only_reads)] += 1;
            self.events += 1;
        }
    }

    /// Those since the last call. The first call starts the counting.
    pub fn take_accesses(&mut self) -> impl Iterator<Item = (u64, [u64; 2])> {
        self.accesses.get_or_insert_default().drain()
    }

    pub fn watch_sends(&mut self) {
        self.sends_watched = true;
    }

    /// Something has been put on a link, or acknowledged.
    #[inline]
    pub fn sends_moved(&mut self) {
        if self.sends_watched {
            self.sends_watched = false;
            self.events += 1;
        }
    }
}
