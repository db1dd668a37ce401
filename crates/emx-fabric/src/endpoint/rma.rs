//! Reads and writes of a peer's memory.
//!
//! An access completes once it has been carried out at the target, whatever strength is asked for.

use emx_core::{Access, Context, EAGER_MAX, Memory, Verb};
use libc::iovec;

use super::calls::{Many, One, Pieces, data_if, table};
use super::state::{TX, peer_at};
use super::{Ep, SEND_DEFAULTS};
use crate::abi::*;
use crate::error::{Result, ensure, translate};

/// The flags of every access that takes any.
pub const ACCESS_FLAGS: u64 = SEND_DEFAULTS | FI_MORE;

/// A place in a peer's memory.
#[derive(Clone, Copy)]
pub struct Target {
    pub addr: u64,
    pub offset: u64,
    pub key: u64,
}

#[inline(always)]
pub fn at(addr: u64, offset: u64, key: u64) -> Target {
    Target { addr, offset, key }
}

/// Where an access gets its flags from, and with them the caller's context.
#[derive(Clone, Copy)]
pub enum Call {
    Plain(Ptr),
    Flagged(Ptr, u64),
    /// One of the inject calls, whose success makes no entry.
    Inject,
}

/// `kind` is the flags that its entry will have.
#[inline(always)]
pub fn access(ep: &Ep, target: Target, verb: Verb, memory: Memory, kind: u64, call: Call) -> Result {
    let mut guard = ep.core.lock();
    let state = guard.state();
    let (context, flags) = match call {
        Call::Plain(context) => (context as u64, state.flags(TX, None)?),
        Call::Flagged(context, flags) => (context as u64, state.flags(TX, Some(flags))?),
        Call::Inject => (0, state.flags(TX, Some(FI_INJECT))? & !FI_COMPLETION),
    };
    // An atomic's operands are always copied.
    let inject = flags & FI_INJECT != 0 && matches!(verb, Verb::Put { .. });
    ensure(!inject || memory.size() <= EAGER_MAX, FI_EMSGSIZE)?;
    let peer = peer_at(&mut guard, target.addr)?;
    let access = Access { key: target.key, offset: target.offset, verb, inject };
    guard
        .access(peer, access, memory, Context(context, kind | flags & FI_COMPLETION))
        .map_err(|error| translate(&error).0)
}

#[inline(always)]
fn get(ep: &Ep, pieces: impl Pieces, target: Target, call: Call) -> Result {
    access(ep, target, Verb::Get, pieces.memory(), FI_RMA | FI_READ, call)
}

#[inline(always)]
fn put(ep: &Ep, pieces: impl Pieces, target: Target, data: Option<u64>, call: Call) -> Result {
    access(ep, target, Verb::Put { data }, pieces.memory(), FI_RMA | FI_WRITE, call)
}

/// The one remote range of a call, which is as long as the local pieces are.
///
/// # Safety
/// `msg` is valid.
unsafe fn unpack<'a>(msg: *const MsgRma, flags: u64, allowed: u64) -> Result<(Many<'a>, Target, Call)> {
    ensure(flags & !allowed == 0, FI_EBADFLAGS)?;
    // SAFETY: by the contract, and a range is read only where the count says that there is one.
    unsafe {
        let (msg, pieces) = (&*msg, Many::new((*msg).msg_iov, (*msg).iov_count)?);
        ensure(msg.rma_iov_count == 1, FI_EINVAL)?;
        let range = msg.rma_iov.as_ref().ok_or(FI_EINVAL)?;
        ensure(pieces.size() == range.len, FI_EINVAL)?;
        Ok((pieces, at(msg.addr, range.addr, range.key), Call::Flagged(msg.context, flags)))
    }
}

table! {
    OPS: RmaOps, ep;
    read(buf: Ptr, len: usize, _: Ptr, addr: u64, offset: u64, key: u64, context: Ptr) =>
        get(ep, One::new(buf, len), at(addr, offset, key), Call::Plain(context));
    readv(iov: *const iovec, _: Ptr, n: usize, addr: u64, offset: u64, key: u64, context: Ptr) =>
        get(ep, Many::new(iov, n)?, at(addr, offset, key), Call::Plain(context));
    readmsg(msg: *const MsgRma, flags: u64) => {
        let (pieces, target, call) = unpack(msg, flags, ACCESS_FLAGS)?;
        get(ep, pieces, target, call)
    };
    write(buf: Ptr, len: usize, _: Ptr, addr: u64, offset: u64, key: u64, context: Ptr) =>
        put(ep, One::new(buf, len), at(addr, offset, key), None, Call::Plain(context));
    writev(iov: *const iovec, _: Ptr, n: usize, addr: u64, offset: u64, key: u64, context: Ptr) =>
        put(ep, Many::new(iov, n)?, at(addr, offset, key), None, Call::Plain(context));
    writemsg(msg: *const MsgRma, flags: u64) => {
        let (pieces, target, call) = unpack(msg, flags, ACCESS_FLAGS | FI_REMOTE_CQ_DATA)?;
        put(ep, pieces, target, data_if(flags, (*msg).data), call)
    };
    inject(buf: Ptr, len: usize, addr: u64, offset: u64, key: u64) =>
        put(ep, One::new(buf, len), at(addr, offset, key), None, Call::Inject);
    writedata(buf: Ptr, len: usize, _: Ptr, data: u64, addr: u64, offset: u64, key: u64, context: Ptr) =>
        put(ep, One::new(buf, len), at(addr, offset, key), Some(data), Call::Plain(context));
    injectdata(buf: Ptr, len: usize, data: u64, addr: u64, offset: u64, key: u64) =>
        put(ep, One::new(buf, len), at(addr, offset, key), Some(data), Call::Inject);
}
