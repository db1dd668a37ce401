//! Registered memory, and the gets that read it: for ob1's large messages, and for `osc/rdma`'s windows.

use std::ffi::c_int;
use std::ptr;

use emx_core::{Memory, Rights, Verb};

use super::rendezvous::{self, Landing};
use super::state::{Callback, Operation};
use super::{Btl, one_sided, progress};
use crate::abi::*;

/// The part of a registration that Open MPI copies to peers.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct RemoteHandle {
    pub key: u64,
    /// Where a window starts in its owner's memory.
    pub base: u64,
}

#[repr(C)]
struct Handle {
    remote: RemoteHandle,
    kind: Kind,
}

enum Kind {
    Body,
    Landing(Landing),
    Window,
    /// Memory that emx needs to know nothing of: a one-sided call's own buffer, or what another BTL serves by itself.
    Unused,
}

/// The key of a send whose receiver is to read it with its own BTL.
const NO_BODY: u64 = 0;
/// ob1's flags for the buffer of a send and of a receive.
const FOR_SEND: u32 = MCA_BTL_REG_FLAG_REMOTE_READ;
const FOR_RECEIVE: u32 = MCA_BTL_REG_FLAG_LOCAL_WRITE | MCA_BTL_REG_FLAG_REMOTE_WRITE;

/// `module` is ours, or a [neighbour's](super::neighbours).
pub unsafe extern "C" fn register(module: *mut Module, endpoint: Endpoint, base: Ptr, len: usize, flags: u32) -> Ptr {
    let btl = Btl::running();
    let (is_own, mut guard) = (module == btl.module(), btl.endpoint.lock());
    let peer = match endpoint {
        MCA_BTL_ENDPOINT_ANY => None,
        _ if is_own => Some(endpoint.peer()),
        _ => guard.state().peers.local.get(&endpoint).copied(),
    };
    // SAFETY: the memory stays as the flags say until it is deregistered, which waits for the endpoint to let go of it.
    let memory = unsafe { Memory::new(base.cast(), len) };
    let has_own_get = !is_own && btl.neighbours.own_get(module).is_some();
    let (key, kind) = match (peer, flags) {
        (Some(peer), FOR_SEND) if has_own_get && !rendezvous::streams_to(btl, &mut guard, peer, len) => {
            (NO_BODY, Kind::Unused)
        }
        (Some(peer), FOR_SEND) => match rendezvous::register(&mut guard, peer, memory, is_own) {
            Some(key) => (key, Kind::Body),
            None => return ptr::null_mut(),
        },
        (Some(peer), FOR_RECEIVE) => {
            guard.state().one_way = None;
            (0, Kind::Landing(Landing::new(peer)))
        }
        (None, _) if is_own => {
            let allows = |flag| flags & (flag | MCA_BTL_REG_FLAG_REMOTE_ATOMIC) != 0;
            let rights =
                Rights { read: allows(MCA_BTL_REG_FLAG_REMOTE_READ), write: allows(MCA_BTL_REG_FLAG_REMOTE_WRITE) };
            let key = guard.state().new_key();
            if guard.engine(|engine| engine.open_window(key, memory, rights, Operation::Discard.into())).is_err() {
                return ptr::null_mut();
            }
            (key, Kind::Window)
        }
        _ => (NO_BODY, Kind::Unused),
    };
    if !matches!(kind, Kind::Unused) {
        btl.pace.begin();
    }
    Box::into_raw(Box::new(Handle { remote: RemoteHandle { key, base: base as u64 }, kind })).cast()
}

pub unsafe extern "C" fn deregister(_: *mut Module, address: Ptr) -> c_int {
    // SAFETY: the caller gives back a handle of ours.
    let (btl, handle) = (Btl::running(), unsafe { Box::from_raw(address.cast::<Handle>()) });
    match &handle.kind {
        Kind::Body => rendezvous::deregister(btl, handle.remote.key),
        Kind::Landing(landing) => rendezvous::deregister_landing(btl, landing, address),
        Kind::Window => loop {
            let mut guard = btl.endpoint.lock();
            if guard.engine(|engine| engine.close_window(handle.remote.key)) {
                break;
            }
            progress::poll(btl, &mut guard);
        },
        Kind::Unused => return OPAL_SUCCESS,
    }
    btl.pace.end();
    OPAL_SUCCESS
}

/// `module` is ours, or a [neighbour's](super::neighbours).
pub unsafe extern "C" fn get(
    module: *mut Module,
    endpoint: Endpoint,
    local_address: Ptr,
    remote_address: u64,
    local_handle: Ptr,
    remote_handle: Ptr,
    len: usize,
    flags: c_int,
    order: c_int,
    function: OnAccessed,
    context: Ptr,
    data: Ptr,
) -> c_int {
    let btl = Btl::running();
    let done = Callback { function, module, endpoint, local_address, local_handle, context, data };
    // SAFETY: both handles are ours, and the local one may be null. Only ob1 registers a landing, and `room` bounds
    // what is written there. Other callers have `len` bytes, until their callback.
    unsafe {
        let mut room = Some(len);
        if let Some(Handle { kind: Kind::Landing(landing), .. }) = local_handle.cast::<Handle>().as_mut() {
            room = btl.host.requests.room(local_address, remote_address, remote_handle).map(|room| room.min(len));
            let key = remote_handle.cast::<RemoteHandle>().read_unaligned().key;
            if key != NO_BODY {
                let memory = room.map(|room| Memory::new(local_address.cast(), room));
                rendezvous::land(&mut btl.endpoint.lock(), landing, key, memory, done);
                return OPAL_SUCCESS;
            }
        }
        if module == btl.module() {
            one_sided::access(remote_handle, remote_address, Verb::Get, Memory::new(local_address.cast(), len), done)
        } else if let Some((own, len)) = btl.neighbours.own_get(module).zip(room) {
            let (local, remote) = (local_address, remote_address);
            own(
                module,
                endpoint,
                local,
                remote,
                local_handle,
                remote_handle,
                len,
                flags,
                order,
                function,
                context,
                data,
            )
        } else {
            // The error makes ob1 ask for fragments.
            function(module, endpoint, local_address, local_handle, context, data, OPAL_ERROR);
            OPAL_SUCCESS
        }
    }
}
