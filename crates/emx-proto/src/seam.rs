//! What the message layer and the transport give each other.
//!
//! The message layer offers frames in [`Bundle`]s and bodies in [`Chunk`]s, and hears which were delivered or lost. The
//! transport owns all between that and the wire. It hands arriving frames up whole, and bodies by their place.

use std::collections::VecDeque;

use emx_wire::{Check, Frame, MessageNumber, Place, Sequence, Writer};

/// Passes every IPv6 path and every common tunnel (`BASE_PLPMTU` of RFC 8899).
pub(crate) const BASE_PACKET: usize = 1200;
/// A bundle fits every path, so it never has to be taken apart again.
const BUNDLE_MAX: usize = BASE_PACKET - Sequence::HEADER - Check::Sealed.size();
/// The largest message that travels within its envelope.
pub(crate) const INLINE_MAX: usize = BUNDLE_MAX - Frame::INLINE_OVERHEAD;

/// A packet that passed its check says something that no endpoint would.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Violation;

/// A stretch of a body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Chunk {
    pub number: MessageNumber,
    pub offset: usize,
    pub len: usize,
}

/// What it means if a frame is never delivered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Importance {
    /// Nothing, once the session closes.
    #[default]
    Optional,
    /// The peer would misread what follows, so a close waits for it.
    Control,
    /// A message that was reported sent is lost.
    Message,
}

/// Frames that are sent, and resent, together.
#[derive(Debug)]
pub(crate) struct Bundle {
    len: usize,
    /// The transfers whose envelopes are here.
    pub announces: Vec<MessageNumber>,
    /// Whether a caller waits for the ack.
    pub awaited: bool,
    pub importance: Importance,
    bytes: [u8; BUNDLE_MAX],
}

impl Bundle {
    pub fn new() -> Box<Self> {
        let importance = Importance::Optional;
        Box::new(Self { len: 0, announces: Vec::new(), awaited: false, importance, bytes: [0; BUNDLE_MAX] })
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }

    #[inline]
    pub fn room(&self) -> usize {
        BUNDLE_MAX - self.len
    }

    #[inline]
    pub fn append(&mut self, importance: Importance, write: impl FnOnce(&mut Writer<'_>)) {
        let mut out = Writer::new(&mut self.bytes[self.len..]);
        write(&mut out);
        self.len += out.position();
        self.importance = self.importance.max(importance);
    }

    #[inline]
    pub fn clear(&mut self) {
        self.len = 0;
        self.awaited = false;
        self.importance = Importance::Optional;
        self.announces.clear();
    }
}

/// What one packet carries for the message layer.
#[derive(Debug, Default)]
pub(crate) struct Cargo {
    pub bundle: Option<Box<Bundle>>,
    pub chunk: Option<Chunk>,
}

/// The bytes of a message that is being sent.
pub(crate) trait Body {
    /// From `offset` to the end of their piece of memory.
    fn span(&self, offset: usize) -> &[u8];
    fn read(&self, offset: usize, out: &mut [u8]);
    /// Whether it stays as it is until its chunks are delivered, or its send is ended.
    fn may_be_lent(&self) -> bool;
    /// Whether a caller waits for the ack of a chunk that ends at `end`, and is the last queued.
    fn is_awaited(&self, end: usize) -> bool;
}

/// The sending half of the message layer, as the transport sees it.
pub(crate) trait Outgoing {
    fn bundles(&self) -> &VecDeque<Box<Bundle>>;
    fn next_chunk(&mut self) -> Option<Chunk>;
    /// That of the last [`Outgoing::next_chunk`].
    fn body(&self, number: MessageNumber) -> &impl Body;
    /// The bytes in all queued chunks.
    fn backlog(&self) -> usize;
    /// Whether any body is unfinished.
    fn has_bodies(&self) -> bool;
    /// The first bundle has left if `bundled`, and `len` bytes of the next chunk. Hands that bundle over.
    fn on_sent(&mut self, bundled: bool, len: usize) -> Option<Box<Bundle>>;
    fn on_delivered(&mut self, cargo: Cargo);
    fn on_lost(&mut self, cargo: Cargo);
}

/// How the bytes of a train come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Coming {
    /// Before any other event, and with a check.
    AtOnce,
    /// In parts, with a check over all.
    InParts,
    /// In parts, with no check that would show that others have written there.
    Unchecked,
}

/// The receiving half of the message layer, as a train sees it.
pub(crate) trait Incoming {
    /// Where `len` bytes may be written before they are checked: in one piece, within their own message, and where no
    /// checked byte is yet.
    fn landing(&mut self, place: Place, len: usize, coming: Coming) -> Option<&mut [u8]>;
    /// Bytes in their landing have passed their check.
    fn on_landed(&mut self, place: Place, len: usize) -> Result<(), Violation>;
    /// Takes bytes that have passed their check.
    fn on_body(&mut self, place: Place, bytes: &[u8]) -> Result<(), Violation>;
}

/// What the transport to a peer can do just now.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TransportCaps {
    /// The peer may be able to read this process's memory.
    pub single_copy: bool,
    /// A call to the link costs so much that small messages are worth a copy into one train.
    pub aggregates: bool,
    /// Large bodies have lately taken a stream, whose calls are long.
    pub streams: bool,
}

/// What a part asks of its session, as bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Needs(u8);

impl Needs {
    pub const NOTHING: Self = Self(0);
    /// There is something to send at the next poll.
    pub const POLL: Self = Self(1);
    /// Something now waits for the peer, so its silence matters.
    pub const WATCH: Self = Self(2);
    /// The peer is to be told that it is behind NAT.
    pub const TELL_TRANSLATED: Self = Self(4);
    /// A deadline has moved closer.
    pub const TIMER: Self = Self(8);
    /// There is something to send with the ack of the packet that is being read.
    pub const WITH_ACK: Self = Self(16);

    #[inline]
    pub fn add(&mut self, other: Self) {
        self.0 |= other.0;
    }

    #[inline]
    pub fn has(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}
