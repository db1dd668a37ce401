//! The words that callers and the engine share.

use std::ops::{Add, Range, Sub};
use std::sync::Arc;
use std::time::Duration;

use emx_wire::{Denial, Label, Space};

/// A moment, in nanoseconds from a start that the caller chooses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(pub u64);

impl Time {
    /// Later than every deadline.
    pub const NEVER: Self = Self(u64::MAX);

    /// A `span` later, less up to an eighth of it. Such deadlines fall on a grid, so that one wake-up serves many peers.
    pub(crate) fn roughly_plus(self, span: Duration) -> Self {
        let (at, step) = ((self + span).0, (span.as_nanos() as u64 / 8).max(1));
        Self(at - at % step)
    }

    /// When to say again what a peer that shares memory has left unanswered, after so many `repeats`.
    pub(crate) fn next_local_repeat(self, repeats: u32) -> Self {
        self.roughly_plus(crate::tuning::tuning().local_repeat * (1 << repeats.min(3)))
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    #[inline]
    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(u64::try_from(span.as_nanos()).unwrap_or(u64::MAX)))
    }
}

/// Zero where `earlier` is not earlier.
impl Sub for Time {
    type Output = Duration;

    #[inline]
    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

/// A peer of one endpoint. Ids count up from 0, and an address keeps its id until the peer is forgotten.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct PeerId(pub u32);

/// The caller's own name for an operation, given back in its completion.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Context(pub u64, pub u64);

impl Context {
    /// As the second word, it marks the engine's own operations. No caller may use it.
    pub(crate) const OWN: u64 = u64::MAX;
    /// As the second word, it marks a receive that is always posted. Nobody waits for it, so `emx stat` leaves it out.
    pub const UNLISTED: u64 = u64::MAX - 1;
}

/// Which messages a receive or a probe takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Selector {
    /// The one peer to take from, or any.
    pub source: Option<PeerId>,
    /// Where to match.
    pub space: Space,
    /// The tag, in the bits that are not ignored.
    pub tag: u64,
    /// The bits of the tag that may have any value.
    pub ignore: u64,
}

impl Selector {
    /// Whether the message with this envelope is one of those selected.
    #[inline]
    pub fn selects(&self, envelope: &Envelope) -> bool {
        (self.tag ^ envelope.label.tag) & !self.ignore == 0
            && self.space == envelope.label.space
            && self.source.is_none_or(|source| source == envelope.source)
    }
}

/// All that is known of a message apart from its body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope {
    /// Who sent it.
    pub source: PeerId,
    /// What the sender wrote on it.
    pub label: Label,
    /// Its length as sent. A shorter receive holds the first part.
    pub len: u64,
    /// Its place among the messages from its source.
    pub order: Order,
}

/// The low 31 bits of a message's number, which tell the older of two that are in the endpoint at once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Order(pub(crate) u32);

impl Order {
    /// The lowest bit is left for those who keep one.
    #[inline]
    pub(crate) fn of(number: u64) -> Self {
        Self((number as u32) << 1)
    }

    /// Whether this message was sent before `other`, which has the same source.
    pub fn precedes(self, other: Self) -> bool {
        other.0.wrapping_sub(self.0).cast_signed() > 0
    }
}

/// When a send completes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SendMode {
    /// Within the call, or it is refused as [`Error::Busy`]. For at most [`crate::EAGER_MAX`] bytes.
    Inject,
    /// As soon as the buffer may be reused.
    Standard,
    /// When the message is in the peer's endpoint or its shared-memory queue, or a receive has taken all that it wants of it.
    Delivered,
    /// When it is in the buffer of a receive, or the peer has found none for it. That costs a frame back.
    Placed,
    /// When a receive has matched the message, and it has been delivered.
    Sync,
}

/// What became of a send that was accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Posted {
    /// It is complete, the buffer is free, and no completion follows.
    Done,
    /// Exactly one completion follows.
    Pending,
}

/// The end of an operation.
#[derive(Debug)]
pub struct Completion<B> {
    /// As it was posted.
    pub context: Context,
    /// As it was posted. The engine no longer touches it.
    pub buffer: B,
    /// What happened.
    pub outcome: Outcome,
}

/// How an operation ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// A send succeeded.
    Sent,
    /// A receive succeeded. It was truncated where the envelope's length is above the buffer's.
    Received(Envelope),
    /// An access has been carried out.
    Accessed,
    /// Not the end of an operation: a put with data has landed in the window with this context. The tag is its
    /// offset, and the buffer its range.
    Notice(Envelope),
    /// A connect has found this peer, and met it.
    Connected(PeerId),
    /// An operation failed.
    Failed(Error),
}

/// Why an operation was refused or failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// Only for [`SendMode::Inject`]. Nothing was sent. Progress clears it.
    #[error("the message cannot be buffered now; make progress and try again")]
    Busy,
    /// The caller cancelled it.
    #[error("the operation was cancelled")]
    Cancelled,
    /// The receive matched a message whose sender cancelled it before all of it had left.
    #[error("the sender cancelled the message")]
    Withdrawn,
    /// The peer never answered, or stopped answering. The text names it and what was tried.
    #[error("{0}")]
    Unreachable(Arc<str>),
    /// The peer closed its endpoint. The text names it.
    #[error("{0}")]
    PeerClosed(Arc<str>),
    /// The peer speaks another wire version, or differs over the key. The text names it and says which.
    #[error("{0}")]
    Incompatible(Arc<str>),
    /// The peer refused an access, and touched nothing.
    #[error("{0}")]
    Denied(Denial),
    /// A connect by name failed. The text names the listener and the cause.
    #[error("{1}")]
    Connect(Failure, Arc<str>),
    /// This endpoint is closed.
    #[error("the endpoint is closed")]
    Closed,
    /// The call can never succeed, for the reason given.
    #[error("{0}")]
    Invalid(&'static str),
}

/// Why a connect by name failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// Nothing answers to the host's name, or the host has no such board.
    HostNotFound,
    /// Nothing listens there under the number.
    NoSuchEndpoint,
    /// The listener's key is another.
    WrongKey,
    /// The listener takes no callers from this network.
    Denied,
    /// No answer came in time.
    TimedOut,
}

/// Memory that an operation reads or fills, in one piece or several.
pub trait Buffer: Sized {
    /// The length of all the pieces.
    fn size(&self) -> usize;
    /// The bytes from `offset`, which is below the size, to the end of their piece. Never empty.
    fn span(&self, offset: usize) -> &[u8];
    /// As [`Buffer::span`]. Called only for receives and windows.
    fn span_mut(&mut self, offset: usize) -> &mut [u8];
    /// No bytes.
    fn nothing() -> Self;
    /// The same memory, in `range`. A window is used only through its parts, several at a time.
    fn part(&self, range: Range<usize>) -> Self;

    /// Changes the little-endian element of `size` bytes at `offset`, and returns it as it was. Memory that
    /// others may change too does so in one step.
    fn update(&mut self, offset: usize, size: usize, change: impl Fn(u64) -> u64) -> u64 {
        crate::memory::update(self, offset, size, change)
    }
}
