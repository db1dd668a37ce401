//! Lays out and writes the packets of one call to a link.

use emx_wire::{Check, Frame, Place, Sequence, Token, Writer};

use super::ack_tracker::Owed;
use super::acks::{AckSet, Acks};
use super::path::Path;
use super::schedule::Slot;
use super::wire::{BATCH_MAX, Wire};
use crate::seam::{BASE_PACKET, Body, Bundle, Chunk};
use crate::{Io, PEEK};

/// The kernel's limit on the packets of one batch, in every version.
const SEGMENTS_MAX: usize = 64;
/// A vectored buffer's shorter spans are better gathered than sent one by one.
const SPAN_MIN: usize = 16 << 10;

/// What one call carries.
pub(super) struct Load<'a, T> {
    pub slot: Slot,
    pub bundle: Option<&'a Bundle>,
    pub chunk: Option<(Chunk, &'a T)>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Layout {
    /// Whether the chunk follows as a train.
    pub train: bool,
    /// The bytes of the chunk that are in the first packet, that fill each later one, and in all.
    pub first: usize,
    pub later: usize,
    pub body: usize,
    pub acks: AckSet,
    /// Whether the last packet asks for an ack at once.
    pub urgent: bool,
    /// The word that follows a train that is lent.
    pub loan: Option<u64>,
    check: Check,
}

impl<T: Body> Load<'_, T> {
    #[inline]
    fn frames(&self) -> &[u8] {
        self.bundle.map_or(&[], Bundle::bytes)
    }

    #[inline(always)]
    pub fn lay_out(&self, path: &Path, acks: &Acks, check: Check) -> Layout {
        let (Slot { len, urgent, .. }, shape) = (self.slot, path.recovery.mtu.shape());
        let (packet, head) = (shape.packet, Sequence::HEADER + self.frames().len() + check.size());
        let urgent = urgent || self.bundle.is_some_and(|bundle| bundle.awaited);
        let select = |room: usize| acks.select(Some(&path.route), room.min(BASE_PACKET / 2), Owed::Soon, None);
        let Some((chunk, source)) = self.chunk else {
            return Layout {
                train: false,
                first: 0,
                later: 0,
                body: 0,
                acks: select(packet - head),
                urgent,
                loan: None,
                check,
            };
        };
        let (fixed, span) = (head + Frame::BODY_OVERHEAD, source.span(chunk.offset).len().min(len));
        let is_long = len > BASE_PACKET && (fixed + len > packet || len > 4096);
        let train = is_long
            && (span == len || span >= SPAN_MIN)
            && (path.caps().local || path.caps().stream || path.recovery.takes_trains());
        let acks = select(match train {
            true => PEEK - head - Frame::TRAIN - check.train_tag(),
            false => packet.checked_sub(fixed + len).unwrap_or(usize::MAX),
        });
        let later = packet.saturating_sub(Sequence::HEADER + Frame::BODY_OVERHEAD + check.size());
        let first = match train {
            // A local link takes a train as one packet.
            true if path.caps().local => span.min(packet - head - Frame::TRAIN - acks.len),
            true => span,
            false => len.min(packet - fixed - acks.len),
        };
        let more = if train || !shape.batched { 0 } else { SEGMENTS_MAX.min(BATCH_MAX / packet) - 1 };
        // Where more of the chunk follows anyway, a short last packet would be waste.
        let waste = if chunk.len > len && len > first { (len - first) % later } else { 0 };
        let body = (first + more * later).min(len - waste);
        let urgent = urgent || (body == chunk.len && source.is_awaited(chunk.offset + body));
        Layout { train, first, later, body, acks, urgent, loan: None, check }
    }

    /// Writes all but a train's bytes to the staging area, and returns their length.
    #[inline(always)]
    pub fn write(
        &self,
        layout: &Layout,
        wire: &mut Wire,
        io: &impl Io,
        (path, acks, token): (&Path, &Acks, Token),
    ) -> usize {
        let (mut len, mut done) = (0, 0);
        for ahead in 0.. {
            let part = if ahead == 0 { layout.first } else { layout.later.min(layout.body - done) };
            let urgent = layout.urgent && done + part == layout.body;
            let sequence = (!path.caps().local).then(|| path.recovery.sequence(self.slot.path, ahead, urgent));
            let mut out = Writer::new(&mut wire.staging[len..]);
            emx_wire::begin(&mut out, token, sequence);
            if ahead == 0 {
                acks.write(&mut out, io, wire.fan_in.senders(), layout.acks);
                out.put(self.frames());
            }
            if let Some((chunk, source)) = self.chunk {
                let offset = chunk.offset + done;
                let place = Place { number: chunk.number, offset: offset as u64 };
                if layout.train {
                    let is_hashed = layout.check == Check::Xxh3;
                    let hash = if is_hashed {
                        emx_wire::train_hash(&source.span(offset)[..part])
                    } else {
                        layout.loan.unwrap_or(0)
                    };
                    Frame::put_train(&mut out, place, part, hash);
                    out.reserve(layout.check.train_tag());
                } else {
                    Frame::put_body(&mut out, place, part);
                    source.read(offset, out.reserve(part));
                }
            }
            emx_wire::finish(&mut out, layout.check);
            len += out.position();
            done += part;
            if done == layout.body {
                break;
            }
        }
        len
    }
}
