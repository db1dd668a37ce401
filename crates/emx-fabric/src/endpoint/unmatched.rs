//! Ends MPI's sends that wait for a receive which will not be posted before they end.
//!
//! MPI lets a send wait for its receive. But MPICH over TCP buffers many megabytes, so programs in which all ranks send first
//! work there. Only a caller that keeps polling is served, since one that computes would gain nothing by a copy.

use std::time::{Duration, Instant};

use super::Guard;

/// The clock is read in one of so many rounds.
const ROUNDS: u32 = 32;
const LOOK_EVERY: Duration = Duration::from_millis(1);

#[derive(Default)]
pub struct Unmatched {
    /// Whether a send may be waiting for its receive.
    pub may_wait: bool,
    rounds: u32,
    look_at: Option<Instant>,
}

/// For each round of progress.
#[inline(always)]
pub fn watch(guard: &mut Guard<'_>) {
    let unmatched = &mut guard.state().unmatched;
    if unmatched.may_wait {
        unmatched.rounds = (unmatched.rounds + 1) % ROUNDS;
        if unmatched.rounds == 0 {
            look(guard);
        }
    }
}

#[cold]
fn look(guard: &mut Guard<'_>) {
    let now = Instant::now();
    if guard.state().unmatched.look_at.is_none_or(|at| at <= now) {
        let may_wait = guard.engine(|engine| engine.copy_unmatched_sends());
        guard.state().unmatched = Unmatched { may_wait, rounds: 0, look_at: Some(now + LOOK_EVERY) };
    }
}
