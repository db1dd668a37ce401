//! Cheap signs of change, by which another thread can tell that an answer it was given still holds.

use emx_wire::Space;

use super::Engine;
use crate::{Buffer, ReceiveId};

impl<B: Buffer> Engine<B> {
    /// For each space: 0 if no unexpected message waits, or else a number that each new one changes.
    #[inline]
    pub fn unexpected_marks(&self) -> [u64; Space::ALL.len()] {
        self.shared.unexpected.marks()
    }

    /// Changes whenever a peer is lost, or its id comes to mean something else.
    #[inline]
    pub fn peers_mark(&self) -> u64 {
        self.shared.peers_mark
    }

    /// Whether a receive is still unmatched.
    #[inline]
    pub fn is_posted(&self, id: ReceiveId) -> bool {
        self.shared.receives.slot_of(id).is_some()
    }
}
