//! Receives and probes.

use emx_core::{Claim, Context, Envelope, Error, Memory, Selector, Space};

use super::calls::{Pieces, kind};
use super::completion::{CLAIMED, DISCARDED, Entry, progress};
use super::state::{RX, State, peer_at};
use super::{Ep, Guard, multi};
use crate::abi::*;
use crate::error::{Result, ensure, translate};

/// The flags that an endpoint may have as its defaults.
pub const RECEIVE_DEFAULTS: u64 = FI_COMPLETION | FI_MULTI_RECV;
/// These say nothing that a receive does not do anyway. Callers pass them all the same.
const HARMLESS: u64 = FI_MORE | FI_REMOTE_CQ_DATA | super::STRENGTHS;
const PROBING: u64 = FI_PEEK | FI_CLAIM | FI_DISCARD;

/// How often a probe that misses asks whether its peer is lost. A prime, so that a loop over
/// several peers asks about each.
const MISSES_PER_CHECK: u32 = 251;

/// What a receive takes, with its source as the caller names it.
#[derive(Clone, Copy)]
pub struct Wanted {
    pub addr: u64,
    pub space: Space,
    pub tag: u64,
    pub ignore: u64,
}

impl Wanted {
    #[inline(always)]
    fn selector(self, guard: &mut Guard<'_>) -> Result<Selector> {
        let directed = self.addr != FI_ADDR_UNSPEC && guard.state().caps & FI_DIRECTED_RECV != 0;
        let source = if directed { Some(peer_at(guard, self.addr)?) } else { None };
        Ok(Selector { source, space: self.space, tag: self.tag, ignore: self.ignore })
    }
}

/// `own` is the call's flags, or `None` for the calls that take none.
#[inline(always)]
pub fn receive(ep: &Ep, pieces: impl Pieces, wanted: Wanted, context: Ptr, own: Option<u64>) -> Result {
    let special = if wanted.space == Space::Tagged { PROBING } else { FI_MULTI_RECV };
    ensure(own.unwrap_or(0) & !(FI_COMPLETION | HARMLESS | special) == 0, FI_EBADFLAGS)?;
    let mut guard = ep.core.lock();
    let flags = guard.state().flags(RX, own)?;
    let context = Context(context as u64, FI_RECV | kind(wanted.space) | flags & FI_COMPLETION);
    match own.unwrap_or(0) & PROBING {
        0 => {}
        FI_DISCARD | PROBING => return Err(FI_EBADFLAGS),
        _ if flags & FI_PEEK != 0 => return peek(&mut guard, wanted, context, flags),
        _ => return receive_claimed(&mut guard, pieces, context, flags),
    }
    let selector = wanted.selector(&mut guard)?;
    if wanted.space == Space::Untagged {
        if flags & FI_MULTI_RECV != 0 {
            multi::post_buffer(&mut guard, selector, pieces.single().ok_or(FI_EINVAL)?, context);
            return Ok(());
        }
        if guard.state().multi.is_waiting() {
            multi::post_behind(&mut guard, selector, pieces.memory(), context);
            return Ok(());
        }
    }
    guard.receive(selector, pieces.memory(), context);
    Ok(())
}

/// The answer is always an entry, even where completion is selective: it is all that a probe does.
fn peek(guard: &mut Guard<'_>, wanted: Wanted, context: Context, flags: u64) -> Result {
    let selector = wanted.selector(guard)?;
    let key = context.0 as usize;
    ensure(flags & FI_CLAIM == 0 || (key != 0 && !guard.state().claims.contains_key(&key)), FI_EINVAL)?;
    // MPICH probes once from any source as it frees a communicator, and aborts if a message is left. Over TCP it does not
    // find one that came while the program computed, so neither may it find what the standby thread has taken in.
    let State { is_mpi, read_generation, .. } = *guard.state();
    let found = match is_mpi && selector.source.is_none() {
        true => guard.probe_as_of(&selector, read_generation),
        false => guard.probe(&selector),
    };
    // The read that fetches a miss finds an entry, and so makes no progress of its own. What this round brings is
    // left for the next probe: MPI_Dist_graph_create in MPICH counts on its own shared memory being asked first.
    if found.is_none() {
        progress(guard);
    }
    let entry = match found {
        Some(envelope) => Entry::of_message(context, &envelope),
        None => Entry { tag: selector.tag, ..Entry::new(context) }.failed(miss(guard, &selector)),
    };
    if found.is_some() && flags & (FI_CLAIM | FI_DISCARD) != 0 {
        let claimed = guard.claim(&selector).ok_or(FI_EOTHER)?;
        if flags & FI_DISCARD != 0 {
            discard(guard, claimed.1);
        } else {
            guard.state().claims.insert(key, claimed);
        }
    }
    guard.state().enqueue(RX, entry);
    guard.wake();
    Ok(())
}

/// The error for a probe that found nothing. `MPI_Probe` is a loop of these, which must end if the peer is lost.
fn miss(guard: &mut Guard<'_>, selector: &Selector) -> (i32, i32) {
    if let Some(peer) = selector.source {
        let misses = &mut guard.state().misses;
        *misses = (*misses + 1) % MISSES_PER_CHECK;
        // A program may well poll for a peer that has finished.
        if *misses == 0
            && let Err(error @ (Error::Unreachable(_) | Error::Incompatible(_))) = guard.check_peer(peer)
        {
            return translate(&error);
        }
    }
    (FI_ENOMSG, 0)
}

/// The context alone names the message: Open MPI passes any address here.
fn receive_claimed(guard: &mut Guard<'_>, pieces: impl Pieces, context: Context, flags: u64) -> Result {
    let (envelope, claim): (Envelope, Claim) = guard.state().claims.remove(&(context.0 as usize)).ok_or(FI_EINVAL)?;
    if flags & FI_DISCARD == 0 {
        guard.receive_claimed(claim, pieces.memory(), Context(context.0, context.1 | CLAIMED));
    } else {
        discard(guard, claim);
        guard.state().finish(context, Entry { len: 0, ..Entry::of_message(context, &envelope) });
        guard.wake();
    }
    Ok(())
}

/// Lets the senders of all messages that wait go on.
pub fn discard_unexpected(guard: &mut Guard<'_>) {
    for space in [Space::Tagged, Space::Untagged] {
        while let Some((_, claim)) = guard.claim(&Selector { source: None, space, tag: 0, ignore: u64::MAX }) {
            discard(guard, claim);
        }
    }
}

fn discard(guard: &mut Guard<'_>, claim: Claim) {
    guard.receive_claimed(claim, Memory::nothing(), Context(0, DISCARDED));
}
