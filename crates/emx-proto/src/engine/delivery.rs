//! *Generations*, which count changes so that a packet core's client can cache answers, and *marks*, which are positions
//! in the sequence of sends to a peer, by which a caller can tell how far those have got.

use emx_wire::{MessageNumber, Space};

use super::Engine;
use crate::seam::Importance;
use crate::{Buffer, Error, PeerId, Selector, Time};

impl<B: Buffer> Engine<B> {
    /// For each space: 0 if no unexpected message waits, or else a number that each new one raises.
    #[inline]
    pub fn unexpected_generations(&self) -> [u64; Space::ALL.len()] {
        self.shared.store.unexpected.generations()
    }

    /// The room that unexpected messages take, with what is still to come of them unasked.
    pub fn unexpected_bytes(&self) -> usize {
        self.shared.store.pool.held
    }

    /// Whether a message that `selector` selects had come by this generation of its space.
    pub fn has_waited(&mut self, selector: &Selector, generation: u64) -> bool {
        self.shared.store.unexpected.generation_of(selector).is_some_and(|own| own <= generation)
    }

    /// Changes whenever a peer is lost, or its id comes to mean something else.
    #[inline]
    pub fn peers_generation(&self) -> u64 {
        self.shared.roster.generation
    }

    /// Since when sends have been waiting to share a packet. [`Engine::flush`] sends them.
    #[inline]
    pub fn held_since(&self) -> Option<Time> {
        self.shared.store.coalescer.held_since().filter(|_| !self.shared.scheduler.dirty.is_empty())
    }

    /// Keeps the next send from waiting to share a packet.
    #[inline]
    pub fn expect_no_more(&mut self) {
        self.shared.store.coalescer.end_runs();
    }

    /// A mark after the sends to `peer` so far, unless nothing waits for a link.
    #[inline]
    pub fn unsent(&self, peer: PeerId) -> Option<u64> {
        self.peers.session(peer).map(|session| &session.channel().tx).filter(|tx| tx.has_unsent()).map(|tx| tx.mark().0)
    }

    /// A mark for each peer that may lack something that was reported sent. It visits all peers.
    pub fn undelivered(&mut self) -> Vec<(PeerId, u64)> {
        let marks = self.peers.sessions().map(|session| (session.channel().tx.mark(), session));
        marks
            .filter(|(mark, session)| !session.is_delivered(*mark))
            .map(|(mark, session)| (session.peer, mark.0))
            .collect()
    }

    /// Whether what was reported sent before `mark` is on a link, or lost with `peer`. If not, an event follows.
    pub fn is_on_link(&mut self, peer: PeerId, mark: u64) -> bool {
        let done = self.peers.session(peer).is_none_or(|session| session.channel().tx.is_on_link(MessageNumber(mark)));
        self.watch_sends_unless(done)
    }

    /// As [`Engine::is_on_link`], for whether the peer has it.
    pub fn is_delivered(&mut self, peer: PeerId, mark: u64) -> bool {
        let done = self.peers.session(peer).is_none_or(|session| session.is_delivered(MessageNumber(mark)));
        self.watch_sends_unless(done)
    }

    fn watch_sends_unless(&mut self, done: bool) -> bool {
        if !done {
            self.shared.store.completions.watch_sends();
        }
        done
    }

    /// Whether a peer would miss anything if this process ended now. It visits every session.
    pub fn has_undelivered(&mut self) -> bool {
        self.peers.sessions().any(|session| session.undelivered() != Importance::Optional)
    }

    /// For a caller that waits, about once a millisecond: completes from a copy the standard sends that have long had no
    /// receive, while there is room. Returns whether any is left. It visits every session.
    pub fn copy_unmatched_sends(&mut self) -> bool {
        self.peers.sessions().fold(false, |any, session| session.copy_unmatched_sends(&mut self.shared) | any)
    }

    /// Whether a send to another endpoint is pending, or waits for its receive in such a copy. It visits every session.
    pub fn has_pending_sends(&mut self) -> bool {
        self.peers.sessions().any(|session| session.channel().tx.has_pending())
    }

    /// Why something that was reported sent has been lost. A close then no longer reports it.
    pub fn take_loss(&mut self) -> Option<Error> {
        self.shared.roster.undelivered.take()
    }
}
