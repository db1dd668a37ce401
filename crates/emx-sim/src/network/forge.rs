//! Alters packets so that they still pass their check, as a faulty peer would send them.

use std::ops::Range;

use emx_proto::Link;
use emx_wire::{Check, Frame, Packet, Writer};

use crate::Sabotage;

/// The bytes before a packet's sequence or frames.
const HEADER: usize = 12;

pub(crate) fn check_for(link: Link) -> Check {
    link.caps().check
}

/// Gives `contents` the length and the check of a packet.
pub(crate) fn seal(link: Link, contents: &[u8]) -> Vec<u8> {
    let check = check_for(link);
    let mut bytes = vec![0; contents.len() + check.size()];
    let mut out = Writer::new(&mut bytes);
    out.put(contents);
    if contents.len() >= HEADER {
        emx_wire::finish(&mut out, check);
    }
    bytes
}

/// Lets `change` alter the first packet in `bytes`, less its check.
pub(super) fn rewrite(link: Link, bytes: &mut Vec<u8>, change: impl FnOnce(&mut Vec<u8>)) {
    let check = check_for(link);
    if let Ok((_, len)) = Packet::parse(bytes, check) {
        let mut contents = bytes[..len - check.size()].to_vec();
        change(&mut contents);
        bytes.splice(..len, seal(link, &contents));
    }
}

/// A change to a packet that is yet to be sent.
#[derive(Clone, Debug)]
pub(crate) struct Forgery {
    /// How many transmits pass before it.
    pub after: u8,
    /// Where `bytes` go.
    pub at: usize,
    pub bytes: Vec<u8>,
    /// Whether they replace all that follows, or are added to the bytes that are there.
    pub replaces: bool,
}

impl Forgery {
    pub(super) fn apply(&self, contents: &mut Vec<u8>) {
        if self.replaces {
            contents.truncate(self.at);
            contents.extend_from_slice(&self.bytes);
        } else {
            contents.iter_mut().skip(self.at).zip(&self.bytes).for_each(|(byte, by)| *byte = byte.wrapping_add(*by));
        }
    }
}

/// Makes `bytes` what a protocol with this fault would have sent.
pub(super) fn sabotage(sabotage: Sabotage, link: Link, bytes: &mut Vec<u8>) {
    let Ok((Packet::Frames { sequence, mut frames, .. }, _)) = Packet::parse(bytes, check_for(link)) else { return };
    let frames: Vec<_> = std::iter::from_fn(|| frames.read()).collect();
    // The field that ends `before` bytes ahead of a payload.
    let field = |payload: &[u8], before: usize, len: usize| -> Range<usize> {
        let end = payload.as_ptr().addr() - bytes.as_ptr().addr() - before;
        end - len..end
    };
    match (sabotage, &frames[..]) {
        (Sabotage::AcksHideGaps, [Frame::Ack(ack, _)]) if sequence.is_none() => {
            let (ack, mut frame) = (*ack, [0; emx_wire::Ack::size(0)]);
            ack.write(&mut Writer::new(&mut frame), std::iter::empty());
            rewrite(link, bytes, |contents| drop(contents.splice(HEADER.., frame)));
        }
        (Sabotage::SwappedNumbers, [.., Frame::Inline(_, _, first), Frame::Inline(_, _, second)]) => {
            let pairs = field(first, 2, 4).zip(field(second, 2, 4));
            rewrite(link, bytes, |contents| pairs.for_each(|(a, b)| contents.swap(a, b)));
        }
        (Sabotage::MisplacedBodies, [.., Frame::Body(place, payload)]) if place.offset > 0 => {
            let (offset, earlier) = (field(payload, 2, 8), (place.offset - 1).to_le_bytes());
            rewrite(link, bytes, |contents| contents[offset].copy_from_slice(&earlier));
        }
        _ => {}
    }
}
