//! Sending fragments.
//!
//! A fragment is never refused. ob1 would queue it and let later ones pass, and its sequence numbers have only 16 bits.

use std::ffi::c_int;
use std::{ptr, slice};

use emx_core::{EAGER_MAX, Error, Memory, PeerId, Posted, SendMode};

use super::fragment::Fragment;
use super::state::{Guard, Operation, Upcall};
use super::wire::Heading;
use super::{Btl, rendezvous};
use crate::abi::*;
use crate::host::is_plain;

/// Up to this much may be reported sent while the endpoint still holds it. Further sends complete only once the
/// endpoint is done with them, which slows a sender down as a full TCP socket does.
const BACKLOG_MAX: usize = 4 << 20;
/// What `btl_send` returns for a send that is complete, and will have no callback.
const COMPLETE: c_int = 1;

#[inline(always)]
fn post(
    guard: &mut Guard<'_>,
    peer: PeerId,
    heading: Heading,
    memory: Memory,
    mode: SendMode,
    operation: Operation,
) -> Result<Posted, Error> {
    let sequence = guard.state().peers.get(peer).next_out;
    let posted = guard.send(peer, heading.label(sequence, memory.size()), memory, mode, operation.into())?;
    guard.state().peers.get(peer).next_out = sequence.next();
    Ok(posted)
}

/// Sends a fragment of whose end nobody is told.
pub fn send_and_forget(guard: &mut Guard<'_>, peer: PeerId, heading: Heading, fragment: Fragment) {
    let operation = Operation::Backlogged(peer, fragment.descriptor());
    // SAFETY: the fragment is given up below, unless the send has ended.
    match post(guard, peer, heading, unsafe { fragment.memory() }, SendMode::Standard, operation) {
        Ok(Posted::Pending) => {
            guard.state().backlog += fragment.room();
            fragment.into_raw();
        }
        Ok(Posted::Done) => guard.state().pool.give(fragment),
        Err(error) => _ = guard.state().fail(peer, &error),
    }
}

/// Where a fragment starts in its buffer, so that packed data is aligned for all types but `long double`. Open MPI packs an
/// aligned one without its padding, and the receiver could then get what the buffer last held as that.
#[inline]
fn start_for(convertor_packs: bool, header_len: usize) -> usize {
    if convertor_packs && header_len.is_multiple_of(16) { 8 } else { 0 }
}

pub unsafe extern "C" fn alloc(_: *mut Module, _: Endpoint, _order: u8, len: usize, flags: u32) -> *mut Descriptor {
    let mut fragment = Btl::running().endpoint.lock().state().pool.take(len);
    fragment.describe(0, len, flags);
    fragment.into_raw()
}

pub unsafe extern "C" fn free(_: *mut Module, descriptor: *mut Descriptor) -> c_int {
    // SAFETY: the caller gives back a descriptor of ours.
    Btl::running().endpoint.lock().state().pool.give(unsafe { Fragment::from_raw(descriptor) });
    OPAL_SUCCESS
}

pub unsafe extern "C" fn prepare_src(
    _: *mut Module,
    _: Endpoint,
    convertor: *mut Convertor,
    _order: u8,
    reserved: usize,
    len: *mut usize,
    flags: u32,
) -> *mut Descriptor {
    let btl = Btl::running();
    // SAFETY: the caller's convertor has `len` bytes to send, and the fragment has room for them.
    unsafe {
        let at = start_for(!is_plain(&*convertor), reserved);
        let mut fragment = btl.endpoint.lock().state().pool.take(at + reserved + *len);
        (_, *len) = btl.host.pack(convertor, fragment.data().add(at + reserved), *len);
        fragment.describe(at, reserved + *len, flags);
        fragment.into_raw()
    }
}

pub unsafe extern "C" fn send(_: *mut Module, endpoint: Endpoint, descriptor: *mut Descriptor, tag: u8) -> c_int {
    let (btl, peer, heading) = (Btl::running(), endpoint.peer(), Heading::bare(tag));
    // SAFETY: the caller hands over a descriptor of ours.
    let fragment = unsafe { Fragment::from_raw(descriptor) };
    btl.pace.poll_from_now_on();
    let mut guard = btl.endpoint.lock();
    if !guard.state().unannounced.is_empty() {
        guard.expect_more();
    }
    let manner = fragment.flags() & (MCA_BTL_DES_FLAGS_BTL_OWNERSHIP | MCA_BTL_DES_SEND_ALWAYS_CALLBACK);
    let status = if manner == MCA_BTL_DES_FLAGS_BTL_OWNERSHIP && guard.state().backlog < BACKLOG_MAX {
        send_and_forget(&mut guard, peer, heading, fragment);
        COMPLETE
    } else {
        // SAFETY: the fragment is given up below, unless the send has ended.
        let memory = unsafe { fragment.memory() };
        let ended = match post(&mut guard, peer, heading, memory, SendMode::Standard, Operation::Send(peer, descriptor))
        {
            Ok(Posted::Pending) => None,
            Ok(Posted::Done) => Some(OPAL_SUCCESS),
            Err(error) => Some(guard.state().fail(peer, &error)),
        };
        match ended {
            Some(status) => guard.state().upcalls.push_back(Upcall::Sent(peer, fragment, status)),
            None => _ = fragment.into_raw(),
        }
        OPAL_SUCCESS
    };
    rendezvous::send_announced_bodies(&mut guard);
    status
}

/// Sends a header and the convertor's data at once, or else gives the caller a descriptor to fill and send.
pub unsafe extern "C" fn send_inline(
    _: *mut Module,
    endpoint: Endpoint,
    convertor: *mut Convertor,
    header: *const u8,
    header_len: usize,
    len: usize,
    _order: u8,
    flags: u32,
    tag: u8,
    descriptor: *mut *mut Descriptor,
) -> c_int {
    let (btl, peer) = (Btl::running(), endpoint.peer());
    btl.pace.poll_from_now_on();
    let mut guard = btl.endpoint.lock();
    // SAFETY: the caller passes its header, a place for a descriptor or null, and unless `len` is 0, a convertor with that
    // many bytes. An injected send is done with them when it returns.
    unsafe {
        if guard.state().backlog >= BACKLOG_MAX {
            if !descriptor.is_null() {
                let mut fragment = guard.state().pool.take(header_len + len);
                fragment.describe(0, header_len + len, flags);
                *descriptor = fragment.into_raw();
            }
            return OPAL_ERR_OUT_OF_RESOURCE;
        }
        let header = slice::from_raw_parts(header, header_len);
        let (heading, header) = Heading::with(tag, header).map_or((Heading::bare(tag), header), |short| (short, &[]));
        let in_place = (len == 0 || is_plain(&*convertor)).then(|| btl.host.pack(convertor, ptr::null_mut(), len).0);
        if let Some(start) = in_place.filter(|_| header.is_empty() && len <= EAGER_MAX)
            && post(&mut guard, peer, heading, Memory::new(start, len), SendMode::Inject, Operation::Other(peer))
                .is_ok()
        {
            return OPAL_SUCCESS;
        }
        let at = start_for(in_place.is_none(), header.len());
        let mut fragment = guard.state().pool.take(at + header.len() + len);
        let payload = fragment.data().add(at + header.len());
        fragment.data().add(at).copy_from_nonoverlapping(header.as_ptr(), header.len());
        match in_place {
            Some(start) => payload.copy_from_nonoverlapping(start, len),
            None => _ = btl.host.pack(convertor, payload, len),
        }
        fragment.describe(at, header.len() + len, flags);
        send_and_forget(&mut guard, peer, heading, fragment);
    }
    OPAL_SUCCESS
}
