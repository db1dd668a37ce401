//! Breaks the protocol on purpose, to show that the checker notices.

use emx_proto::{Buffer, Completion, Error, Outcome, Selector, SendMode};

use crate::memory::Memory;

/// A fault put between the engines and the checker, or into what the engines tell each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sabotage {
    /// The last byte of a message is wrong.
    WrongByte,
    /// A byte lands after the end of a message.
    Overrun,
    /// A receive's completion is lost.
    LostCompletion,
    /// A send completes twice.
    RepeatedCompletion,
    /// A send that succeeded is reported as failed.
    FalseFailure,
    /// A synchronous send does not wait for its receive.
    EagerSync,
    /// A send that is to wait until its message is placed waits only until it is delivered.
    EarlyPlaced,
    /// A receive takes from any source, whichever it names.
    AnySource,
    /// A receive for any tag prefers messages with an odd one.
    OddFirst,
    /// Acks leave out the packets that are missing.
    AcksHideGaps,
    /// Two messages in a packet get each other's numbers.
    SwappedNumbers,
    /// Parts of bodies land a byte early.
    MisplacedBodies,
    /// A damaged packet passes its check.
    NoCheck,
}

impl Sabotage {
    pub(crate) fn mode(self, mode: SendMode) -> SendMode {
        match (self, mode) {
            (Self::EagerSync, SendMode::Sync) => SendMode::Standard,
            (Self::EarlyPlaced, SendMode::Placed) => SendMode::Delivered,
            _ => mode,
        }
    }

    /// `waits` says whether a message that a selector takes is already there.
    pub(crate) fn selector(self, selector: Selector, waits: impl FnOnce(&Selector) -> bool) -> Selector {
        let odd = Selector { tag: selector.tag | 1, ignore: selector.ignore & !1, ..selector };
        match self {
            Self::AnySource => Selector { source: None, ..selector },
            Self::OddFirst if selector.ignore & 1 == 1 && waits(&odd) => odd,
            _ => selector,
        }
    }

    pub(crate) fn completion(self, mut completion: Completion<Memory>) -> Vec<Completion<Memory>> {
        let size = completion.buffer.size();
        match (self, &completion.outcome) {
            (Self::WrongByte, Outcome::Received(envelope)) if (1..=size).contains(&(envelope.len as usize)) => {
                completion.buffer.span_mut(envelope.len as usize - 1)[0] ^= 1;
            }
            (Self::Overrun, Outcome::Received(envelope)) if (envelope.len as usize) < size => {
                completion.buffer.span_mut(envelope.len as usize)[0] ^= 1;
            }
            (Self::LostCompletion, Outcome::Received(_)) => return Vec::new(),
            (Self::RepeatedCompletion, Outcome::Sent) => {
                let buffer = Memory::Real(Vec::new());
                return vec![Completion { context: completion.context, buffer, outcome: Outcome::Sent }, completion];
            }
            (Self::FalseFailure, Outcome::Sent) => completion.outcome = Outcome::Failed(Error::Unreachable("".into())),
            _ => {}
        }
        vec![completion]
    }
}
