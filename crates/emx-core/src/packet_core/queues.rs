//! All that the two sides share.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};

use emx_link::wait::Waker;
use rtrb::{Consumer, Producer, RingBuffer};

use super::Worker;
use crate::{Access, Claim, Completion, Context, EAGER_MAX, Label, Memory, PeerId, Selector, SendMode, Space};

/// Enough to ride out a round of bulk work on the packet core, and small enough to stay in its cache.
const SLOTS: usize = 1024;
pub(super) const SPACES: usize = Space::ALL.len();
pub(super) const PAYLOAD_BYTES: usize = 8 * EAGER_MAX;
/// What fits in a command, which is two cache lines.
pub(super) const INLINE_MAX: usize = 80;

/// From the application to the packet core.
#[repr(align(64))]
pub(super) enum Command {
    /// A send that has been reported complete. Beyond [`INLINE_MAX`], its bytes are in the payload queue.
    Copied {
        peer: PeerId,
        label: Label,
        len: u32,
        inline: [u8; INLINE_MAX],
    },
    /// A send from the caller's memory. `asks`: whether to answer with [`Notice::Ready`], if that is so.
    Lent {
        peer: PeerId,
        label: Label,
        memory: Memory,
        mode: SendMode,
        context: Context,
        asks: bool,
    },
    Access {
        peer: PeerId,
        access: Access,
        memory: Memory,
        context: Context,
    },
    Receive {
        selector: Selector,
        memory: Memory,
        context: Context,
    },
    Claimed {
        claim: Claim,
        memory: Memory,
        context: Context,
    },
    Call(Call),
}

/// A closure on the stack of a thread that waits until [`Status::answered`] has moved on.
pub(super) struct Call(pub *mut (dyn FnMut(&mut Worker) + Send));

// SAFETY: the closure is `Send`, and its owner leaves it alone until the answer.
unsafe impl Send for Call {}

/// From the packet core to the application.
pub(super) enum Notice {
    Ended(Completion),
    /// For as long as the epoch is this one, small sends to the peer may be reported complete unseen.
    Ready(PeerId, u64),
}

/// Keeps what changes at different times out of each other's cache lines, which are fetched in pairs.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct CachePadded<T>(pub T);

/// What changes with the traffic.
#[derive(Default)]
pub(super) struct Traffic {
    /// Changes after everything else that a waiter may look at.
    pub events: AtomicU64,
    /// [`emx_proto::Engine::unexpected_generations`].
    pub generations: [AtomicU64; SPACES],
    /// Whether there are notices that their queue had no room for.
    pub overflowing: AtomicBool,
}

pub(super) struct Status {
    pub traffic: CachePadded<Traffic>,
    /// Changes whenever something that the application remembers of its peers may no longer hold.
    pub epoch: CachePadded<AtomicU64>,
    /// Counts the calls that have been run.
    pub answered: CachePadded<AtomicU64>,
    /// Whether to ring the bell at the next event.
    pub asleep: CachePadded<AtomicBool>,
    pub bell: Waker,
}

pub(super) struct ClientEnds {
    pub commands: Producer<Command>,
    pub payload: Producer<u8>,
    pub notices: Consumer<Notice>,
    pub status: Arc<Status>,
}

pub(super) struct WorkerEnds {
    pub commands: Consumer<Command>,
    pub payload: Consumer<u8>,
    pub notices: Producer<Notice>,
    pub status: Arc<Status>,
}

pub(super) fn open() -> std::io::Result<(ClientEnds, WorkerEnds)> {
    let status = Arc::new(Status {
        traffic: CachePadded::default(),
        epoch: CachePadded::default(),
        answered: CachePadded::default(),
        asleep: CachePadded::default(),
        bell: Waker::new()?,
    });
    let (commands, payload, notices) = (RingBuffer::new(SLOTS), RingBuffer::new(PAYLOAD_BYTES), RingBuffer::new(SLOTS));
    Ok((
        ClientEnds { commands: commands.0, payload: payload.0, notices: notices.1, status: status.clone() },
        WorkerEnds { commands: commands.1, payload: payload.1, notices: notices.0, status },
    ))
}

#[cfg(test)]
#[test]
fn a_command_is_two_cache_lines() {
    assert_eq!(size_of::<Command>(), 128);
}
