//! Active messages, and calls that wait for their replies.
//!
//! They are ordinary messages in a space of their own. A [`Class`] and the number of the call make up the tag. The
//! label's data is the hash of the handler's name in a request, and a [`Failure`] in a reply that is one.
//! Their lengths are not known beforehand, so each is claimed and then received.

mod call;
mod calls;
mod handler;
mod inbox;

use emx_core::{Completion, Context, EAGER_MAX, Label, Memory, Outcome, PeerId, Posted, Selector, SendMode, Space};
use slab::Slab;

pub use self::call::Call;
use self::calls::Calls;
pub use self::handler::{Message, Responder};
use self::inbox::Inbox;
use crate::buffer::Owner;
use crate::operation::Guard;

/// The receiver makes room for whatever is announced, so there has to be a limit.
const PAYLOAD_MAX: usize = 1 << 30;
const TOO_LONG: &str = "an active message or a reply has at most 1 GiB";

/// The top two bits of a tag. The rest number the call, or are 0 where no reply is wanted.
#[derive(Clone, Copy)]
enum Class {
    Short = 0,
    /// Kept apart, so that short requests never wait for room behind long ones.
    Long = 1,
    Reply = 2,
    /// Never sent. A receive for it ends only when its peer is lost.
    Silence = 3,
}

impl Class {
    const SHIFT: u32 = 62;
    const NUMBER: u64 = (1 << Self::SHIFT) - 1;

    fn label(self, number: u64, data: Option<u64>) -> Label {
        Label { space: Space::Active, tag: (self as u64) << Self::SHIFT | number, data }
    }

    fn selector(self) -> Selector {
        Selector { source: None, space: Space::Active, tag: (self as u64) << Self::SHIFT, ignore: Self::NUMBER }
    }
}

/// Why a reply is not the handler's own.
#[derive(Clone, Copy)]
enum Failure {
    Unknown = 1,
    /// The payload is the reason, as text.
    Failed = 2,
}

/// The second word of a context. The first is a key, in a table that depends on it.
mod purpose {
    pub const SEND: u64 = 1;
    pub const REQUEST: u64 = 2;
    pub const REPLY: u64 = 3;
    pub const WATCH: u64 = 4;
    pub const REFUSE: u64 = 5;
    pub const DISCARD: u64 = 6;
}

#[derive(Default)]
pub struct Active {
    calls: Calls,
    inbox: Inbox,
    /// The payloads that the engine is sending, each with the number of the call that its failure ends, or 0.
    sending: Slab<(Owner, u64)>,
}

impl Active {
    #[inline]
    pub fn has_called(&self) -> bool {
        self.calls.any_made()
    }
}

pub use self::calls::{expire, take_replies};
pub use self::inbox::start_refusing;

/// FNV-1a.
fn hash(name: &str) -> u64 {
    name.bytes().fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}

/// The label of a request for the handler whose name has the hash `handler`.
pub fn request_label(handler: u64, number: u64, len: usize) -> Result<Label, emx_core::Error> {
    let class = if len > EAGER_MAX { Class::Long } else { Class::Short };
    if len > PAYLOAD_MAX { Err(emx_core::Error::Invalid(TOO_LONG)) } else { Ok(class.label(number, Some(handler))) }
}

/// Bytes that stay valid for as long as this does, wherever it is moved.
struct Payload(Owner, Memory);

impl Payload {
    fn new(buffer: impl crate::SendBuffer) -> Self {
        let (owner, memory) = crate::buffer::keep(buffer);
        Self(owner, memory)
    }

    fn empty() -> Self {
        Self(Owner::Caller, nothing())
    }
}

fn nothing() -> Memory {
    <Memory as emx_core::Buffer>::nothing()
}

/// Sends a message that nobody waits for. Returns its key in [`Active::sending`], if it is still there.
fn send(
    guard: &mut Guard<'_>,
    peer: PeerId,
    label: Label,
    Payload(owner, memory): Payload,
    call: u64,
) -> Result<Option<usize>, emx_core::Error> {
    let context = Context(guard.state().active.sending.vacant_key() as u64, purpose::SEND);
    Ok(match guard.send(peer, label, memory, SendMode::Standard, context)? {
        Posted::Done => None,
        Posted::Pending => Some(guard.state().active.sending.insert((owner, call))),
    })
}

fn discard(guard: &mut Guard<'_>, claim: emx_core::Claim) {
    guard.receive_claimed(claim, nothing(), Context(0, purpose::DISCARD));
}

/// Room for a message that has been claimed.
fn receive(guard: &mut Guard<'_>, claim: emx_core::Claim, len: u64, context: Context) -> Vec<u8> {
    let mut bytes = vec![0; len as usize];
    // SAFETY: both callers keep the bytes in the table, untouched, until the completion.
    guard.receive_claimed(claim, unsafe { Memory::new(bytes.as_mut_ptr(), bytes.len()) }, context);
    bytes
}

/// Takes a completion whose context is not an operation's.
#[inline(never)]
pub fn complete(guard: &mut Guard<'_>, Completion { context: Context(key, purpose), outcome, .. }: Completion) {
    match purpose {
        purpose::SEND => {
            let (_, call) = guard.state().active.sending.remove(key as usize);
            calls::sent(guard, call, outcome);
        }
        purpose::REQUEST => guard.state().active.inbox.arrived(key as usize, &outcome),
        purpose::REPLY => calls::replied(guard, key as usize, outcome),
        purpose::WATCH => {
            if let Outcome::Failed(error) = outcome {
                calls::lost(guard, PeerId(key as u32), &error);
            } else {
                calls::watch_again(guard, PeerId(key as u32));
            }
        }
        purpose::REFUSE => inbox::refuse(guard, outcome),
        _ => {}
    }
}
