//! Sends and receives.

use emx_core::{EAGER_MAX, Label, Memory, Posted, SendMode};

use crate::abi::{Array, MAX_SEGMENTS, Opaque, Pointer, Segment, Status};
use crate::codes::Code;
use crate::completion::{fail, reap};
use crate::endpoint::{Endpoint, Handle, selector};
use crate::fault::{Result, ensure, fault};
use crate::peers::Addr;
use crate::requests::{self, Kind};
use crate::unexpected;

type Request = Pointer<requests::Handle>;

#[inline(always)]
fn memory(segments: &Array<Segment>, count: u32) -> Result<Memory> {
    ensure(count <= MAX_SEGMENTS, Code::BAD_SEG_CNT, "a message has at most 256 segments")?;
    let segments = segments.get(count).ok_or_else(|| fault(Code::BAD_SEG_LIST, "the list of segments is NULL"))?;
    let check = |segment: &Segment| {
        ensure(segment.len == 0 || !segment.start.is_null(), Code::BAD_SEG_MEM, "a segment with a length is NULL")
    };
    if let [only] = segments {
        // SAFETY: the caller leaves the memory to the request until that completes or is cancelled.
        return check(only).map(|()| unsafe { Memory::new(only.start, only.len as usize) });
    }
    segments.iter().try_for_each(check)?;
    let total: u64 = segments.iter().map(|segment| u64::from(segment.len)).sum();
    ensure(total <= u32::MAX.into(), Code::BAD_SEG_LIST, "the segments add up to 4 GiB or more")?;
    // SAFETY: as above, for each segment.
    Ok(unsafe { Memory::vectored(segments.iter().map(|segment| (segment.start, segment.len as usize))) })
}

/// In MX a send to the endpoint itself is buffered at once, though it completes only when it is matched.
/// The copy must be kept until then.
#[cold]
fn replace_by_copy(memory: &mut Memory) -> Result<Vec<u8>> {
    let mut copy = Vec::new();
    copy.try_reserve_exact(memory.size()).map_err(|error| fault(Code::NO_RESOURCES, error))?;
    memory.read_into(&mut copy, memory.size());
    // SAFETY: the request owns the copy, and leaves it alone, until the engine has completed the send.
    *memory = unsafe { Memory::new(copy.as_mut_ptr(), copy.len()) };
    Ok(copy)
}

#[inline(always)]
fn send(ep: &Endpoint, mut memory: Memory, synchronous: bool, mut status: Status, out: Request) -> Result {
    let len = memory.size();
    (status.msg_length, status.xfer_length) = (len as u32, len as u32);
    let copy = if status.source == ep.addr { Some(replace_by_copy(&mut memory)?) } else { None };
    // In MX these wait for their receive, and so can learn that it was too short.
    let waits = synchronous || len > EAGER_MAX || copy.is_some();
    let mode = if waits { SendMode::Sync } else { SendMode::Standard };
    let mut guard = ep.core.lock();
    let state = guard.state();
    let peer = state.peers.check(status.source)?;
    let slot = state.requests.post(Kind::Send, status, out);
    state.requests[slot].copy = copy;
    let context = state.requests.context(slot);
    let posted = guard.send(peer, Label { tag: status.match_info, ..Label::default() }, memory, mode, context);
    // What the engine has completed is older, and a caller that only sends must not pile it up.
    reap(&mut guard);
    match posted {
        Ok(Posted::Pending) => return Ok(()),
        Ok(Posted::Done) => {}
        Err(error) => fail(&mut guard.state().requests[slot], &error),
    }
    guard.state().requests.complete(slot);
    // The engine knows nothing of this completion, and another thread may be asleep waiting for it.
    guard.wake();
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn mx_isend(
    ep: Handle,
    segments: Array<Segment>,
    count: u32,
    source: Addr,
    match_info: u64,
    context: Opaque,
    out: Request,
) -> Code {
    let status = Status { source, match_info, context, ..Status::default() };
    ep.call("mx_isend", |ep| send(ep, memory(&segments, count)?, false, status, out))
}

#[unsafe(no_mangle)]
extern "C" fn mx_issend(
    ep: Handle,
    segments: Array<Segment>,
    count: u32,
    source: Addr,
    match_info: u64,
    context: Opaque,
    out: Request,
) -> Code {
    let status = Status { source, match_info, context, ..Status::default() };
    ep.call("mx_issend", |ep| send(ep, memory(&segments, count)?, true, status, out))
}

#[unsafe(no_mangle)]
extern "C" fn mx_irecv(
    ep: Handle,
    segments: Array<Segment>,
    count: u32,
    match_info: u64,
    mask: u64,
    context: Opaque,
    out: Request,
) -> Code {
    ep.call("mx_irecv", |ep| {
        let (selector, memory) = (selector(match_info, mask)?, memory(&segments, count)?);
        let reason = "the mask must cover the bits of the context id";
        ensure(ep.context_id & !mask == 0, Code::BAD_MATCHING_FOR_CONTEXT_ID_MASK, reason)?;
        let mut guard = ep.core.lock();
        let status = Status { match_info, context, ..Status::default() };
        let slot = guard.state().requests.post(Kind::Receive, status, out);
        unexpected::receive(&mut guard, slot, selector, memory);
        Ok(())
    })
}

fn one_sided(_: &Endpoint) -> Result {
    Err(fault(Code::FAILURE, "MX has no call that exposes memory to it; use a send and a receive"))
}

#[unsafe(no_mangle)]
extern "C" fn mx_iput(ep: Handle, _: Opaque, _: u32, _: Addr, _: u64, _: Opaque, _: Request) -> Code {
    ep.call("mx_iput", one_sided)
}

#[unsafe(no_mangle)]
extern "C" fn mx_iget(ep: Handle, _: Opaque, _: u32, _: Addr, _: u64, _: Opaque, _: Request) -> Code {
    ep.call("mx_iget", one_sided)
}
