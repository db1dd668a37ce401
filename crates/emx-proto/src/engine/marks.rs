//! Cheap signs of change, by which another thread can tell that an answer it was given still holds.

use emx_wire::Space;

use super::Engine;
use crate::{Buffer, ReceiveId, Selector, Time};

impl<B: Buffer> Engine<B> {
    /// For each space: 0 if no unexpected message waits, or else a number that each new one raises.
    #[inline]
    pub fn unexpected_marks(&self) -> [u64; Space::ALL.len()] {
        self.shared.unexpected.marks()
    }

    /// Whether a message that `selector` selects has been waiting since its space had this mark.
    pub fn has_waited(&mut self, selector: &Selector, mark: u64) -> bool {
        self.shared.unexpected.mark_of(selector).is_some_and(|own| own <= mark)
    }

    /// Changes whenever a peer is lost, or its id comes to mean something else.
    #[inline]
    pub fn peers_mark(&self) -> u64 {
        self.shared.peers_mark
    }

    /// Since when sends have been waiting to share a packet. [`Engine::flush`] sends them.
    #[inline]
    pub fn held_since(&self) -> Option<Time> {
        self.shared.coalescer.held_since().filter(|_| !self.shared.dirty.is_empty())
    }

    /// Whether a receive is still unmatched.
    #[inline]
    pub fn is_posted(&self, id: ReceiveId) -> bool {
        self.shared.receives.slot_of(id).is_some()
    }
}
