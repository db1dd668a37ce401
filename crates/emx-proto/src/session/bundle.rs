//! Frames that are sent, and resent, together.

use std::collections::VecDeque;

use emx_wire::{Check, Frame, MessageNumber, Sequence, Writer};

use crate::path::BASE_PACKET;

/// A bundle fits every path, so it never has to be taken apart again.
const CAPACITY: usize = BASE_PACKET - Sequence::HEADER - Check::Sealed.size();
/// The largest message that travels within its envelope.
pub(super) const INLINE_MAX: usize = CAPACITY - Frame::INLINE_OVERHEAD;
/// Enough for what is in flight to a few busy peers.
const SPARE_MAX: usize = 512;

pub(crate) type Bundle = Box<Contents>;

#[derive(Debug)]
pub(crate) struct Contents {
    len: usize,
    /// The transfers whose envelopes are here.
    pub announces: Vec<MessageNumber>,
    /// Whether a caller waits for the ack.
    pub awaited: bool,
    pub weight: Weight,
    bytes: [u8; CAPACITY],
}

/// What it means if a frame is never delivered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Weight {
    /// Nothing, once the session closes.
    Light,
    /// The peer would misread what follows, so a close waits for it.
    Vital,
    /// A message that was reported sent is lost.
    Reported,
}

impl Contents {
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

/// Appends what `write` writes, which is at most `most` bytes, to the last bundle of `queue` or
/// to a new one.
#[inline]
pub(super) fn append<'a>(
    queue: &'a mut VecDeque<Bundle>,
    spare: &mut Vec<Bundle>,
    most: usize,
    weight: Weight,
    write: impl FnOnce(&mut Writer<'_>),
) -> &'a mut Contents {
    if queue.back().is_none_or(|last| last.len + most > CAPACITY) {
        let fresh =
            || Box::new(Contents { len: 0, announces: Vec::new(), awaited: false, weight, bytes: [0; CAPACITY] });
        queue.push_back(spare.pop().unwrap_or_else(fresh));
    }
    let last = queue.len() - 1;
    let bundle = &mut *queue[last];
    let mut out = Writer::new(&mut bundle.bytes[bundle.len..]);
    write(&mut out);
    bundle.len += out.position();
    bundle.weight = bundle.weight.max(weight);
    bundle
}

#[inline]
pub(super) fn recycle(spare: &mut Vec<Bundle>, mut bundle: Bundle) {
    if spare.len() < SPARE_MAX {
        (bundle.len, bundle.awaited, bundle.weight) = (0, false, Weight::Light);
        bundle.announces.clear();
        spare.push(bundle);
    }
}
