//! Sends.

use emx_core::{Context, EAGER_MAX, Label, Memory, Posted, SendMode};

use super::Ep;
use super::calls::{Pieces, kind};
use super::completion::{COPIED, Entry};
use super::state::{TX, peer_at};
use crate::abi::*;
use crate::counter::SUCCESSES;
use crate::error::{Result, ensure, translate};

const REMOTE_STRENGTHS: u64 = FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE;
/// The flags that say when a send completes.
pub const STRENGTHS: u64 = FI_INJECT_COMPLETE | REMOTE_STRENGTHS;
/// The flags that an endpoint may have as its defaults.
pub const SEND_DEFAULTS: u64 = FI_COMPLETION | FI_INJECT | STRENGTHS;
const SEND_FLAGS: u64 = SEND_DEFAULTS | FI_REMOTE_CQ_DATA | FI_MORE;

/// `flags` is `None` for the calls that take none.
#[inline(always)]
pub fn send(ep: &Ep, pieces: impl Pieces, addr: u64, label: Label, context: Ptr, flags: Option<u64>) -> Result {
    ensure(flags.unwrap_or(0) & !SEND_FLAGS == 0, FI_EBADFLAGS)?;
    let mut memory = pieces.memory();
    let mut guard = ep.core.lock();
    let flags = guard.state().flags(TX, flags)?;
    let peer = peer_at(&mut guard, addr)?;
    let mut context = Context(context as u64, FI_SEND | kind(label.space) | flags & FI_COMPLETION);
    let mut mode = match flags & REMOTE_STRENGTHS {
        0 => SendMode::Standard,
        _ if flags & FI_MATCH_COMPLETE != 0 => SendMode::Sync,
        _ if flags & FI_DELIVERY_COMPLETE != 0 => SendMode::Placed,
        _ => SendMode::Delivered,
    };
    let (len, mut copy) = (memory.size(), None);
    if flags & FI_INJECT != 0 {
        ensure(memory.size() <= EAGER_MAX, FI_EMSGSIZE)?;
        if mode == SendMode::Standard {
            mode = SendMode::Inject;
        } else if memory.size() > 0 {
            // The buffer is the caller's again on return, yet the send lasts until the peer answers.
            let bytes = copy.insert(memory.read(memory.size()).into_boxed_slice());
            // SAFETY: unless the send ends within this call, the copy is leaked below until `free_copy`.
            memory = unsafe { Memory::new(bytes.as_mut_ptr(), bytes.len()) };
            context.1 |= COPIED;
        }
    }
    if flags & FI_MORE != 0 {
        guard.expect_more();
    }
    match guard.send(peer, label, memory, mode, context) {
        Ok(Posted::Pending) => {
            std::mem::forget(copy);
            let state = guard.state();
            state.unmatched.may_wait |= state.is_mpi && len > EAGER_MAX;
        }
        Err(error) if !guard.state().is_unwanted(&error) => return Err(translate(&error).0),
        Ok(Posted::Done) | Err(_) => {
            guard.state().finish(context, Entry::new(context));
            // The core knows nothing of this entry, and another thread may be asleep waiting for it.
            guard.wake();
        }
    }
    Ok(())
}

/// Frees the memory of a send that is marked [`COPIED`].
pub fn free_copy(memory: &Memory) {
    // SAFETY: `send` leaked this box, and an operation completes once.
    drop(unsafe { Box::from_raw(std::ptr::slice_from_raw_parts_mut(memory.start(), memory.size())) });
}

#[inline(always)]
pub fn inject(ep: &Ep, pieces: impl Pieces, addr: u64, label: Label) -> Result {
    let memory = pieces.memory();
    ensure(memory.size() <= EAGER_MAX, FI_EMSGSIZE)?;
    let mut guard = ep.core.lock();
    ensure(guard.state().sides[TX].enabled, FI_EOPBADSTATE)?;
    let peer = peer_at(&mut guard, addr)?;
    if let Err(error) = guard.send(peer, label, memory, SendMode::Inject, Context::default())
        && !guard.state().is_unwanted(&error)
    {
        return Err(translate(&error).0);
    }
    let state = guard.state();
    state.injects.were_made = true;
    state.tallies[TX].counts[SUCCESSES] += 1;
    if state.tallies[TX].counter.is_some() {
        guard.wake();
    }
    Ok(())
}
