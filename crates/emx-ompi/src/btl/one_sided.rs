//! Puts, gets and atomics for `osc/rdma`, as accesses to remote memory. The target need make no MPI call.

use std::ffi::c_int;

use emx_core::{Access, AtomicOp, Datatype, Memory, Operands, Outcome, PeerId, Verb};

use super::memory::RemoteHandle;
use super::state::{Callback, Guard, Operation, Upcall};
use super::{Btl, progress};
use crate::abi::*;

/// The endpoint uses the processor's own atomics, so a rank may mix those with ours (`GLOB`).
pub const ATOMIC_FLAGS: u32 = MCA_BTL_ATOMIC_SUPPORTS_ADD
    | MCA_BTL_ATOMIC_SUPPORTS_AND
    | MCA_BTL_ATOMIC_SUPPORTS_OR
    | MCA_BTL_ATOMIC_SUPPORTS_XOR
    | MCA_BTL_ATOMIC_SUPPORTS_SWAP
    | MCA_BTL_ATOMIC_SUPPORTS_CSWAP
    | MCA_BTL_ATOMIC_SUPPORTS_32BIT
    | MCA_BTL_ATOMIC_SUPPORTS_GLOB;

/// # Safety
///
/// `window` is a copy of a handle that the peer has registered.
pub unsafe fn access(window: Ptr, address: u64, verb: Verb, memory: Memory, done: Callback) -> c_int {
    // SAFETY: the caller's promise.
    let RemoteHandle { key, base } = unsafe { window.cast::<RemoteHandle>().read_unaligned() };
    let access = Access { key, offset: address.wrapping_sub(base), verb, inject: false };
    let btl = Btl::running();
    let (peer, mut guard) = (done.endpoint.peer(), btl.endpoint.lock());
    let pending = guard.state().accesses.insert(done);
    if let Err(error) = guard.access(peer, access, memory, Operation::Access(peer, pending).into()) {
        on_accessed(&mut guard, peer, pending, Outcome::Failed(error));
    }
    progress::collect(btl, &mut guard);
    OPAL_SUCCESS
}

pub fn on_accessed(guard: &mut Guard<'_>, peer: PeerId, pending: usize, outcome: Outcome) {
    let state = guard.state();
    let status = match outcome {
        // osc/rdma ignores the status, so only the error handler keeps a failed call from passing for a success.
        Outcome::Failed(error) => {
            state.lose(peer, &error);
            OPAL_ERR_UNREACH
        }
        _ => OPAL_SUCCESS,
    };
    let done = state.accesses.remove(pending);
    state.upcalls.push_back(Upcall::Accessed(done, status));
}

pub unsafe extern "C" fn put(
    module: *mut Module,
    endpoint: Endpoint,
    local_address: Ptr,
    remote_address: u64,
    local_handle: Ptr,
    remote_handle: Ptr,
    len: usize,
    _flags: c_int,
    _order: c_int,
    function: OnAccessed,
    context: Ptr,
    data: Ptr,
) -> c_int {
    let done = Callback { function, module, endpoint, local_address, local_handle, context, data };
    // SAFETY: the caller leaves its bytes alone until the callback.
    unsafe {
        access(remote_handle, remote_address, Verb::Put { data: None }, Memory::new(local_address.cast(), len), done)
    }
}

/// Fetches the old element to the callback's local address, unless that is null.
unsafe fn atomic(
    window: Ptr,
    address: u64,
    op: AtomicOp,
    values: (u64, Option<u64>),
    flags: c_int,
    done: Callback,
) -> c_int {
    let datatype = if flags & MCA_BTL_ATOMIC_FLAG_32BIT == 0 { Datatype::U64 } else { Datatype::U32 };
    let (operand, comparand, size) = (values.0.to_le_bytes(), values.1.map(u64::to_le_bytes), datatype.size());
    let operands = Operands::new(&operand[..size], comparand.as_ref().map_or(&[], |bytes| &bytes[..size]));
    // SAFETY: the caller has room for one element, until the callback.
    unsafe {
        let old =
            if done.local_address.is_null() { Memory::nothing() } else { Memory::new(done.local_address.cast(), size) };
        access(window, address, Verb::Atomic { op, datatype, count: 1, operands }, old, done)
    }
}

pub unsafe extern "C" fn fetch_and_op(
    module: *mut Module,
    endpoint: Endpoint,
    local_address: Ptr,
    remote_address: u64,
    local_handle: Ptr,
    remote_handle: Ptr,
    op: c_int,
    operand: u64,
    flags: c_int,
    _order: c_int,
    function: OnAccessed,
    context: Ptr,
    data: Ptr,
) -> c_int {
    let op = match op {
        MCA_BTL_ATOMIC_ADD => AtomicOp::Sum,
        MCA_BTL_ATOMIC_AND => AtomicOp::And,
        MCA_BTL_ATOMIC_OR => AtomicOp::Or,
        MCA_BTL_ATOMIC_XOR => AtomicOp::Xor,
        MCA_BTL_ATOMIC_SWAP => AtomicOp::Write,
        _ => return OPAL_ERR_NOT_SUPPORTED,
    };
    if flags & !MCA_BTL_ATOMIC_FLAG_32BIT != 0 {
        return OPAL_ERR_NOT_SUPPORTED;
    }
    let done = Callback { function, module, endpoint, local_address, local_handle, context, data };
    // SAFETY: the caller's arguments are those that `atomic` needs.
    unsafe { atomic(remote_handle, remote_address, op, (operand, None), flags, done) }
}

pub unsafe extern "C" fn op(
    module: *mut Module,
    endpoint: Endpoint,
    address: u64,
    handle: Ptr,
    op: c_int,
    operand: u64,
    flags: c_int,
    order: c_int,
    function: OnAccessed,
    context: Ptr,
    data: Ptr,
) -> c_int {
    let none = std::ptr::null_mut();
    // SAFETY: with no local address, nothing is fetched.
    unsafe {
        fetch_and_op(module, endpoint, none, address, none, handle, op, operand, flags, order, function, context, data)
    }
}

pub unsafe extern "C" fn compare_and_swap(
    module: *mut Module,
    endpoint: Endpoint,
    local_address: Ptr,
    remote_address: u64,
    local_handle: Ptr,
    remote_handle: Ptr,
    comparand: u64,
    value: u64,
    flags: c_int,
    _order: c_int,
    function: OnAccessed,
    context: Ptr,
    data: Ptr,
) -> c_int {
    let done = Callback { function, module, endpoint, local_address, local_handle, context, data };
    // SAFETY: the caller's arguments are those that `atomic` needs.
    unsafe { atomic(remote_handle, remote_address, AtomicOp::SwapIfEqual, (value, Some(comparand)), flags, done) }
}
