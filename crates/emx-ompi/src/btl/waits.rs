//! Tells the endpoint whom a stuck rank waits for.
//!
//! ob1 keeps its receives to itself. So once nothing has happened for a while, each is mirrored by a receive of the
//! endpoint's that nothing will match. The endpoint then watches those peers, and `emx stat` shows the wait.

use emx_core::{Memory, PeerId, Selector, Space};

use super::Btl;
use super::state::{Guard, Operation};
use crate::abi::MPI_ANY_TAG;

/// How long nothing must happen, in milliseconds. Looking through 20,000 receives that often takes 0.1% of the time.
const QUIET: u64 = 250;
/// The most receives that are mirrored.
const MIRRORS_MAX: usize = 256;

#[derive(Default)]
pub struct Waits {
    /// When to look next, by the coarse clock. Zero after something has happened.
    look_at: u64,
    /// The source and tag of each mirrored receive.
    mirrors: Vec<(PeerId, i32)>,
}

impl Waits {
    /// For a round in which nothing happened.
    #[inline]
    pub fn is_due(&mut self, now: u64) -> bool {
        let (is_first, is_over) = (self.look_at == 0, now >= self.look_at);
        if is_over {
            self.look_at = now + QUIET;
        }
        is_over && !is_first
    }
}

#[inline]
pub fn on_activity(guard: &mut Guard<'_>) {
    guard.state().waits.look_at = 0;
    while let Some((peer, _)) = guard.state().waits.mirrors.pop() {
        guard.cancel_receive(Operation::Other(peer).into());
    }
}

/// # Safety
///
/// Open MPI is making progress on this thread, which does not hold the lock.
#[cold]
pub unsafe fn mirror(btl: &Btl) {
    // SAFETY: the caller's promise. A pending receive keeps its process.
    let awaited: Vec<(PeerId, i32)> = unsafe {
        let pending = btl.host.requests.pending().take(MIRRORS_MAX);
        pending.filter_map(|receive| Some((btl.peer_of(receive.source)?, receive.tag))).collect()
    };
    let mut guard = btl.endpoint.lock();
    if guard.state().waits.mirrors == awaited {
        return;
    }
    on_activity(&mut guard);
    for (peer, tag) in awaited {
        let (bits, ignore) = if tag == MPI_ANY_TAG { (0, u32::MAX) } else { (tag.cast_unsigned(), 0) };
        let selector = Selector { source: Some(peer), space: Space::Tagged, tag: bits.into(), ignore: ignore.into() };
        guard.receive(selector, Memory::nothing(), Operation::Other(peer).into());
        guard.state().waits.mirrors.push((peer, tag));
    }
}
