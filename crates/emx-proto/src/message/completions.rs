//! The ends of operations, until their caller takes them.

use std::collections::VecDeque;

use crate::{Completion, Context, Outcome};

pub(crate) struct Completions<B> {
    queue: VecDeque<Completion<B>>,
    events: u64,
    /// Whether a caller waits for messages to leave or be acknowledged, which makes the next that does an event.
    sends_watched: bool,
}

impl<B> Default for Completions<B> {
    fn default() -> Self {
        Self { queue: VecDeque::new(), events: 0, sends_watched: false }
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
