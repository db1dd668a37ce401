//! Active messages, and calls that wait for their replies.
//!
//! They are ordinary messages in a space of their own, whose tags [`Class`] describes. The label's data is the hash of
//! the handler's name in a request, and a [`Failure`] in a reply that is one. Their lengths are not known beforehand,
//! so each is claimed and then received.
//!
//! A client keeps its `calls`, and sends requests under `flow` control. A server's `inbox` puts them in `queues`, from
//! which the `handler` thread takes them.

mod call;
mod calls;
mod flow;
mod handler;
mod inbox;
mod queues;

use std::alloc::{Layout, alloc_zeroed};
use std::sync::Weak;
use std::time::Duration;

use emx_core::{Completion, Context, Envelope, Error, Label, Memory, Outcome, PeerId, Posted, Selector, Space};
use slab::Slab;

pub use self::call::Call;
use self::calls::Calls;
pub use self::calls::expire;
use self::flow::Flows;
pub use self::flow::cancel;
pub use self::handler::{Message, Responder};
use self::inbox::Inbox;
use crate::buffer::Owner;
use crate::operation::Guard;
use crate::table::Table;

/// The longest reply, and the highest limit that a server may set on requests.
const PAYLOAD_MAX: usize = 1 << 30;
const TOO_LONG: &str = "an active message or a reply has at most 1 GiB";
/// Why a server did not take a request.
pub const NO_ROOM: &str = "the request is longer than the peer takes (64 MiB, unless it has called `limit_requests`) \
                           or has memory for";

/// The top 2 bits of a tag. The next 8 say how long a call may wait for its handler to be registered. The low 54
/// number the call, or are 0 where no reply is wanted.
#[derive(Clone, Copy)]
enum Class {
    Request = 0,
    /// See [`flow`].
    Marker = 1,
    Reply = 2,
    /// Never sent. A receive for it ends only when its peer is lost.
    Silence = 3,
}

impl Class {
    const SHIFT: u32 = 62;
    const NUMBER_BITS: u32 = 54;
    const HANDLER_WAIT_UNIT: Duration = Duration::from_millis(20);

    fn label(self, low: u64, data: Option<u64>) -> Label {
        Label { space: Space::Active, tag: (self as u64) << Self::SHIFT | low, data }
    }

    fn of(envelope: &Envelope) -> Self {
        [Self::Request, Self::Marker, Self::Reply, Self::Silence][(envelope.label.tag >> Self::SHIFT) as usize]
    }

    fn number(envelope: &Envelope) -> u64 {
        envelope.label.tag & ((1 << Self::NUMBER_BITS) - 1)
    }

    /// The bits of a call's tag that say how long it may wait for its handler. A quarter of its limit is left for the refusal to come back.
    fn handler_wait_bits(limit: Duration) -> u64 {
        let millis = (limit.as_millis() * 3 / 4).min(inbox::STARTUP.as_millis()) as u64;
        (millis / Self::HANDLER_WAIT_UNIT.as_millis() as u64) << Self::NUMBER_BITS
    }

    fn handler_wait(envelope: &Envelope) -> Duration {
        Self::HANDLER_WAIT_UNIT * u32::from((envelope.label.tag >> Self::NUMBER_BITS) as u8)
    }
}

/// Why a reply is not the handler's own.
#[derive(Clone, Copy)]
pub enum Failure {
    Unknown = 1,
    /// The payload is the reason, as text.
    Failed = 2,
    TooLong = 3,
}

/// The second word of a context. The first is a key, in a table that depends on it.
mod purpose {
    pub const SEND: u64 = 1;
    pub const REQUEST: u64 = 2;
    pub const REPLY: u64 = 3;
    pub const WATCH: u64 = 4;
    pub const MARKER: u64 = 5;
    pub const DISCARD: u64 = 6;
}

#[derive(Clone, Copy)]
enum Role {
    /// With its number.
    Call(u64),
    /// To this peer, of this length.
    Reply(PeerId, usize),
}

/// A payload that is being sent.
struct Sending {
    _owner: Owner,
    role: Role,
    /// Whether a flush or a close waits for it.
    awaited: bool,
}

#[derive(Default)]
pub struct Active {
    calls: Calls,
    flows: Flows,
    inbox: Inbox,
    sending: Slab<Sending>,
    /// The count of events when arrivals were last looked for.
    seen: u64,
    /// For the handlers' thread, which starts at the first handler or request.
    pub endpoint: Weak<emx_core::Endpoint<Table>>,
}

impl Active {
    /// Marks the payloads that a flush waits for, or without `all` those that a close does, which are those that no
    /// caller waits for. Returns how many.
    pub fn await_sends(&mut self, all: bool) -> usize {
        let mut marked = 0;
        for (_, sending) in &mut self.sending {
            let has_caller = matches!(sending.role, Role::Call(number) if self.calls.find(number).is_some());
            sending.awaited = all || !has_caller;
            marked += usize::from(sending.awaited);
        }
        marked
    }

    /// How many notifications have come that no handler has run for.
    pub fn unhandled(&self) -> usize {
        self.inbox.unhandled()
    }
}

/// FNV-1a.
fn hash(name: &str) -> u64 {
    name.bytes().fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}

/// As [`Guard::send`], for a request to the handler whose name has the hash `handler`. `low` is the rest of its tag.
#[inline]
pub fn request(
    guard: &mut Guard<'_>,
    peer: PeerId,
    (handler, low): (u64, u64),
    memory: Memory,
    context: Context,
) -> Result<Posted, Error> {
    if memory.size() > PAYLOAD_MAX {
        return Err(Error::Invalid(TOO_LONG));
    }
    flow::post(guard, peer, Class::Request.label(low, Some(handler)), memory, context)
}

/// Bytes that stay valid for as long as this does, wherever it is moved.
struct Payload(Owner, Memory);

impl Payload {
    fn new(buffer: impl crate::SendBuffer) -> Self {
        let (owner, memory) = crate::buffer::keep(buffer);
        Self(owner, memory)
    }

    fn empty() -> Self {
        Self(Owner::Caller, Memory::nothing())
    }
}

/// Sends a payload by `post`, and keeps it for as long as that takes. Returns its key in [`Active::sending`], if it is
/// still there.
#[inline]
fn send(
    guard: &mut Guard<'_>,
    Payload(owner, memory): Payload,
    role: Role,
    post: impl FnOnce(&mut Guard<'_>, Memory, Context) -> Result<Posted, Error>,
) -> Result<Option<usize>, Error> {
    let context = Context(guard.state().active.sending.vacant_key() as u64, purpose::SEND);
    Ok(match post(guard, memory, context)? {
        Posted::Done => None,
        Posted::Pending => Some(guard.state().active.sending.insert(Sending { _owner: owner, role, awaited: false })),
    })
}

fn discard(guard: &mut Guard<'_>, claim: emx_core::Claim) {
    guard.receive_claimed(claim, Memory::nothing(), Context(0, purpose::DISCARD));
}

/// Room for a message, and the same for the engine. The caller keeps the bytes, untouched, until the receive ends.
///
/// The length is a peer's word, so a lack of memory is no reason to abort. The allocator maps a long run of zeros
/// without touching it, so it takes pages only as bytes arrive.
fn room_for(len: u64) -> Option<(Vec<u8>, Memory)> {
    if len == 0 {
        return Some((Vec::new(), Memory::nothing()));
    }
    let layout = Layout::array::<u8>(len.try_into().ok()?).ok()?;
    // SAFETY: the layout is not empty.
    let start = Some(unsafe { alloc_zeroed(layout) }).filter(|start| !start.is_null())?;
    // SAFETY: the bytes are initialized, and are from the global allocator, with the layout of such a vector. Moving the
    // vector leaves them in place for the engine.
    Some(unsafe { (Vec::from_raw_parts(start, layout.size(), layout.size()), Memory::new(start, layout.size())) })
}

/// Claims the requests, markers and replies that have come.
#[inline]
pub fn take_arrivals(guard: &mut Guard<'_>) {
    let events = guard.events();
    if std::mem::replace(&mut guard.state().active.seen, events) == events {
        return;
    }
    let all = Selector { source: None, space: Space::Active, tag: 0, ignore: u64::MAX };
    while let Some((envelope, claim)) = guard.claim(&all) {
        match Class::of(&envelope) {
            Class::Request => {
                // Where no thread can be started now, the next request tries again.
                _ = handler::start_thread(guard);
                inbox::on_request(guard, envelope, claim);
            }
            Class::Marker => inbox::on_marker(guard, envelope.source, claim),
            Class::Reply => calls::on_reply(guard, &envelope, claim),
            Class::Silence => discard(guard, claim),
        }
    }
}

/// Takes a completion whose context is not an operation's.
#[inline(never)]
pub fn complete(guard: &mut Guard<'_>, Completion { context: Context(key, purpose), outcome, .. }: Completion) {
    match purpose {
        purpose::SEND => {
            let table = guard.state();
            let Sending { role, awaited, .. } = table.active.sending.remove(key as usize);
            table.unfinished.awaited -= usize::from(awaited);
            match role {
                Role::Call(number) => calls::sent(guard, number, outcome),
                Role::Reply(peer, len) => inbox::on_replied(guard, peer, len),
            }
        }
        purpose::REQUEST => inbox::on_body(guard, key as usize, &outcome),
        purpose::REPLY => calls::replied(guard, key as usize, outcome),
        purpose::WATCH => {
            if let Outcome::Failed(error) = outcome {
                calls::lost(guard, PeerId(key as u32), &error);
            } else {
                calls::watch_again(guard, PeerId(key as u32));
            }
        }
        purpose::MARKER => flow::on_marker(guard, PeerId(key as u32), &outcome),
        _ => {}
    }
}
