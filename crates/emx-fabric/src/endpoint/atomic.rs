//! Atomics on a peer's memory, and the queries that say which there are.

use std::ffi::c_int;

use emx_core::{ATOMIC_MAX, AtomicOp, Datatype, Memory, Operands, Verb};

use super::Ep;
use super::calls::table;
use super::rma::{ACCESS_FLAGS, Call, Target, access, at};
use crate::abi::*;
use crate::error::{Result, ensure, status};
use crate::hints::IOV_LIMIT;
use crate::object::slice;

/// The three families of calls, named by the flags of `fi_query_atomic`.
const PLAIN: u64 = 0;
const FETCH: u64 = FI_FETCH_ATOMIC;
const COMPARE: u64 = FI_COMPARE_ATOMIC;

/// The core numbers types and ops as libfabric does.
#[inline(always)]
fn supported(family: u64, datatype: u32, op: u32) -> Result<(Datatype, AtomicOp)> {
    let (&datatype, &op) =
        Datatype::ALL.get(datatype as usize).zip(AtomicOp::ALL.get(op as usize)).ok_or(FI_EOPNOTSUPP)?;
    let belongs = matches!((family, op.arity()), (PLAIN, 1) | (FETCH, 0 | 1) | (COMPARE, 2));
    ensure(belongs && op.takes(datatype), FI_EOPNOTSUPP)?;
    Ok((datatype, op))
}

/// Arrays of elements that the caller has lent. Only the calls below make them.
#[derive(Clone, Copy)]
enum Arrays<'a> {
    Plain(&'a [Ioc]),
    /// Operands and results.
    Fetch(&'a [Ioc], &'a [Ioc]),
    /// Operands, comparands and results.
    Compare(&'a [Ioc], &'a [Ioc], &'a [Ioc]),
}

fn elements(pieces: &[Ioc]) -> usize {
    pieces.iter().fold(0, |sum, piece| sum.saturating_add(piece.count))
}

/// Copies elements of `size` bytes, and gives the part of `to` that they fill.
fn gather<'a>(pieces: &[Ioc], size: usize, to: &'a mut [u8]) -> &'a [u8] {
    let mut filled = 0;
    for piece in pieces {
        // SAFETY: the caller lends so many elements for the call.
        let bytes = unsafe { slice(piece.addr.cast::<u8>(), piece.count * size) };
        to[filled..][..bytes.len()].copy_from_slice(bytes);
        filled += bytes.len();
    }
    &to[..filled]
}

/// `range` is the number of elements that the caller says the target has, where it says so.
fn apply(
    ep: &Ep,
    arrays: Arrays<'_>,
    (target, range): (Target, Option<usize>),
    what: (u32, u32),
    call: Call,
) -> Result {
    let (family, operands, comparands, results) = match arrays {
        Arrays::Plain(operands) => (PLAIN, operands, &[][..], &[][..]),
        Arrays::Fetch(operands, results) => (FETCH, operands, &[][..], results),
        Arrays::Compare(operands, comparands, results) => (COMPARE, operands, comparands, results),
    };
    let (datatype, op) = supported(family, what.0, what.1)?;
    // A read has no operands, whatever is passed for them.
    let (count, operands) = if op.arity() == 0 { (elements(results), &[][..]) } else { (elements(operands), operands) };
    let size = datatype.size();
    ensure(count <= ATOMIC_MAX / size, FI_EMSGSIZE)?;
    ensure(family == PLAIN || elements(results) == count, FI_EINVAL)?;
    ensure(family != COMPARE || elements(comparands) == count, FI_EINVAL)?;
    ensure(range.is_none_or(|range| range == count), FI_EINVAL)?;

    let [first, second] = &mut [[0; ATOMIC_MAX]; 2];
    let operands = Operands::new(gather(operands, size, first), gather(comparands, size, second));
    // SAFETY: the caller lends the results until the operation ends.
    let memory = unsafe { Memory::vectored(results.iter().map(|piece| (piece.addr.cast(), piece.count * size))) };
    let kind = FI_ATOMIC | if family == PLAIN { FI_WRITE } else { FI_READ };
    access(ep, target, Verb::Atomic { op, datatype, count, operands }, memory, kind, call)
}

fn one(addr: Ptr, count: usize) -> [Ioc; 1] {
    [Ioc { addr, count }]
}

/// # Safety
/// `pieces` is null or has `n` elements.
unsafe fn many<'a>(pieces: *const Ioc, n: usize) -> Result<&'a [Ioc]> {
    ensure(n <= IOV_LIMIT, FI_EINVAL)?;
    // SAFETY: by the contract.
    Ok(if pieces.is_null() { &[] } else { unsafe { slice(pieces, n) } })
}

/// The calls that describe all but their comparands and results in `msg`.
///
/// # Safety
/// `msg` is valid.
unsafe fn described<'a>(
    ep: &Ep,
    msg: *const MsgAtomic,
    flags: u64,
    arrays: impl FnOnce(&'a [Ioc]) -> Arrays<'a>,
) -> Result {
    ensure(flags & !ACCESS_FLAGS == 0, FI_EBADFLAGS)?;
    // SAFETY: by the contract, and a range is read only where the count says that there is one.
    let (msg, operands, range) = unsafe {
        ensure((*msg).rma_iov_count == 1, FI_EINVAL)?;
        (&*msg, many((*msg).msg_iov, (*msg).iov_count)?, (*msg).rma_iov.as_ref().ok_or(FI_EINVAL)?)
    };
    let target = (at(msg.addr, range.addr, range.key), Some(range.count));
    apply(ep, arrays(operands), target, (msg.datatype, msg.op), Call::Flagged(msg.context, flags))
}

fn to(addr: u64, offset: u64, key: u64) -> (Target, Option<usize>) {
    (at(addr, offset, key), None)
}

table! {
    OPS: AtomicOps { writevalid: valid::<PLAIN>, readwritevalid: valid::<FETCH>, compwritevalid: valid::<COMPARE> }, ep;
    write(buf: Ptr, n: usize, _: Ptr, addr: u64, offset: u64, key: u64, ty: u32, op: u32, context: Ptr) =>
        apply(ep, Arrays::Plain(&one(buf, n)), to(addr, offset, key), (ty, op), Call::Plain(context));
    writev(iov: *const Ioc, _: Ptr, n: usize, addr: u64, offset: u64, key: u64, ty: u32, op: u32, context: Ptr) =>
        apply(ep, Arrays::Plain(many(iov, n)?), to(addr, offset, key), (ty, op), Call::Plain(context));
    writemsg(msg: *const MsgAtomic, flags: u64) =>
        described(ep, msg, flags, Arrays::Plain);
    inject(buf: Ptr, n: usize, addr: u64, offset: u64, key: u64, ty: u32, op: u32) =>
        apply(ep, Arrays::Plain(&one(buf, n)), to(addr, offset, key), (ty, op), Call::Inject);

    readwrite(
        buf: Ptr, n: usize, _: Ptr, result: Ptr, _: Ptr,
        addr: u64, offset: u64, key: u64, ty: u32, op: u32, context: Ptr
    ) => apply(ep, Arrays::Fetch(&one(buf, n), &one(result, n)), to(addr, offset, key), (ty, op), Call::Plain(context));
    readwritev(
        iov: *const Ioc, _: Ptr, n: usize, results: *const Ioc, _: Ptr, n_results: usize,
        addr: u64, offset: u64, key: u64, ty: u32, op: u32, context: Ptr
    ) => {
        let arrays = Arrays::Fetch(many(iov, n)?, many(results, n_results)?);
        apply(ep, arrays, to(addr, offset, key), (ty, op), Call::Plain(context))
    };
    readwritemsg(msg: *const MsgAtomic, results: *const Ioc, _: Ptr, n_results: usize, flags: u64) => {
        let results = many(results, n_results)?;
        described(ep, msg, flags, |operands| Arrays::Fetch(operands, results))
    };

    compwrite(
        buf: Ptr, n: usize, _: Ptr, compare: Ptr, _: Ptr, result: Ptr, _: Ptr,
        addr: u64, offset: u64, key: u64, ty: u32, op: u32, context: Ptr
    ) => {
        let [operands, comparands, results] = &[buf, compare, result].map(|start| one(start, n));
        apply(ep, Arrays::Compare(operands, comparands, results), to(addr, offset, key), (ty, op), Call::Plain(context))
    };
    compwritev(
        iov: *const Ioc, _: Ptr, n: usize, compares: *const Ioc, _: Ptr, n_compares: usize,
        results: *const Ioc, _: Ptr, n_results: usize, addr: u64, offset: u64, key: u64, ty: u32, op: u32, context: Ptr
    ) => {
        let arrays = Arrays::Compare(many(iov, n)?, many(compares, n_compares)?, many(results, n_results)?);
        apply(ep, arrays, to(addr, offset, key), (ty, op), Call::Plain(context))
    };
    compwritemsg(
        msg: *const MsgAtomic, compares: *const Ioc, _: Ptr, n_compares: usize,
        results: *const Ioc, _: Ptr, n_results: usize, flags: u64
    ) => {
        let (comparands, results) = (many(compares, n_compares)?, many(results, n_results)?);
        described(ep, msg, flags, |operands| Arrays::Compare(operands, comparands, results))
    };
}

unsafe extern "C" fn valid<const FAMILY: u64>(_: Ptr, datatype: u32, op: u32, count: *mut usize) -> c_int {
    status(|| {
        let (datatype, _) = supported(FAMILY, datatype, op)?;
        // SAFETY: the caller's `count` is null or writable.
        unsafe { count.as_mut() }.into_iter().for_each(|count| *count = ATOMIC_MAX / datatype.size());
        Ok(())
    })
}

/// `fi_query_atomic`
pub unsafe extern "C" fn query(_: Ptr, datatype: u32, op: u32, attr: *mut AtomicAttr, flags: u64) -> c_int {
    status(|| {
        ensure(flags & FI_TAGGED == 0, FI_EOPNOTSUPP)?;
        ensure([PLAIN, FETCH, COMPARE].contains(&flags), FI_EBADFLAGS)?;
        let size = supported(flags, datatype, op)?.0.size();
        // SAFETY: the caller's `attr` is null or writable.
        unsafe { attr.as_mut() }.into_iter().for_each(|attr| *attr = AtomicAttr { count: ATOMIC_MAX / size, size });
        Ok(())
    })
}
