//! The frames that wait to go to one peer.

use std::collections::VecDeque;

use emx_wire::{Frame, Writer};

use crate::seam::{Bundle, Importance, Needs};
use crate::tuning::tuning;

/// Bundles that are kept for reuse.
#[derive(Default)]
#[expect(clippy::vec_box, reason = "they move between queues, and are large")]
pub(crate) struct BundlePool(Vec<Box<Bundle>>);

impl BundlePool {
    /// Enough for what is in flight to a few busy peers.
    const MAX: usize = 512;

    #[inline]
    pub fn give(&mut self, mut bundle: Box<Bundle>) {
        if self.0.len() < Self::MAX {
            bundle.clear();
            self.0.push(bundle);
        }
    }
}

#[derive(Default)]
pub(crate) struct FrameQueue {
    pub(super) bundles: VecDeque<Box<Bundle>>,
    /// Of all the parts that write here.
    pub needs: Needs,
}

impl FrameQueue {
    /// Whether new messages are to wait in their callers' buffers.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.bundles.len() >= tuning().bundles_queued_max
    }

    /// Appends what `write` writes, which is at most `most` bytes, to the last bundle or to a new one.
    #[inline]
    pub(super) fn append(
        &mut self,
        pool: &mut BundlePool,
        most: usize,
        importance: Importance,
        write: impl FnOnce(&mut Writer<'_>),
    ) -> &mut Bundle {
        if self.bundles.back().is_none_or(|last| most > last.room()) {
            self.bundles.push_back(pool.0.pop().unwrap_or_else(Bundle::new));
        }
        let last = self.bundles.len() - 1;
        self.bundles[last].append(importance, write);
        &mut self.bundles[last]
    }

    /// Queues a control frame, to be sent at the next poll.
    pub(super) fn control(
        &mut self,
        pool: &mut BundlePool,
        importance: Importance,
        write: impl FnOnce(&mut Writer<'_>),
    ) {
        self.append(pool, Frame::CONTROL_MAX, importance, write);
        self.needs.add(Needs::POLL);
    }
}
