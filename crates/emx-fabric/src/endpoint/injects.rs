//! An inject has no entry when it succeeds, and an error entry if its peer is lost before it has the message.
//!
//! The core keeps no record of each inject, so one entry stands for all that were lost with a peer.

use emx_core::{Context, Error};

use super::Guard;
use super::completion::Entry;
use crate::abi::*;
use crate::error::translate;

/// Behind a packet core the question takes a round trip, so a caller that polls asks once in so many rounds.
const ROUNDS_PER_CHECK: u32 = 1024;

#[derive(Default)]
pub struct Injects {
    pub were_made: bool,
    rounds: u32,
    /// The core's count of events when it was last asked.
    checked_at: u64,
    /// The first loss that the core has given up, which a close still has to report.
    pub loss: Option<Error>,
}

/// For each round of progress.
#[inline(always)]
pub fn watch(guard: &mut Guard<'_>) {
    let injects = &mut guard.state().injects;
    injects.rounds = injects.rounds.wrapping_add(1);
    if injects.rounds.is_multiple_of(ROUNDS_PER_CHECK) {
        check(guard);
    }
}

/// For a caller that may sleep next. Returns whether it has queued an entry.
#[cold]
pub fn check(guard: &mut Guard<'_>) -> bool {
    let (events, state) = (guard.events(), guard.state());
    let has_news = std::mem::replace(&mut state.injects.checked_at, events) != events;
    if !has_news || !state.injects.were_made || !state.is_open() {
        return false;
    }
    let loss = guard.engine(|engine| engine.take_loss());
    let Some(error) = loss.filter(|error| !guard.state().is_unwanted(error)) else { return false };
    // A peer that has closed wanted no more.
    let has_failed = matches!(error, Error::Unreachable(_) | Error::Incompatible(_));
    if has_failed {
        let context = Context(0, FI_SEND);
        guard.state().finish(context, Entry::new(context).failed(translate(&error)));
    }
    guard.state().injects.loss.get_or_insert(error);
    has_failed
}
