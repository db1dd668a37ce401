//! Completion queues. The entries stay with their endpoints until they are read.

use std::ffi::c_int;
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use crate::abi::*;
use crate::domain::Domain;
use crate::endpoint::{self, Entry, Guard, Reader};
use crate::error::{Result, count, ensure, status, strerror};
use crate::members::Members;
use crate::object::{Head, borrow, deadline, fid_ops, publish};
use crate::wait::{self, WaitObject, Waitable};

/// From this version of the API on, an error entry ends in `src_addr`.
const SOURCE_IN_ERRORS: u32 = 1 << 16 | 20;

#[repr(C)]
pub struct Cq {
    head: Head<FidCq>,
    pub members: Members,
    /// The member to ask first, so that a busy one does not hide the others.
    turn: AtomicUsize,
    signalled: AtomicBool,
    api_version: u32,
}

/// The caller's array of entries of format `F`, and perhaps of sources.
struct Array<F> {
    entries: *mut F,
    sources: *mut u64,
    filled: usize,
    room: usize,
}

impl<F> Array<F> {
    /// # Safety
    /// `entries`, and `sources` unless it is null, have `room` elements.
    #[inline(always)]
    unsafe fn new(entries: Ptr, sources: *mut u64, room: usize) -> Self {
        Self { entries: entries.cast(), sources, filled: 0, room }
    }

    /// `next` is what stopped the reading: `FI_EAVAIL` for an error entry, `FI_EAGAIN` for the end.
    #[inline(always)]
    fn result(&self, next: Result) -> Result<usize> {
        if self.filled > 0 { Ok(self.filled) } else { next.map(|()| 0) }
    }
}

impl<F: From<Entry>> Reader for Array<F> {
    #[inline(always)]
    fn is_full(&self) -> bool {
        self.filled == self.room
    }

    #[inline(always)]
    fn put(&mut self, guard: &mut Guard<'_>, entry: Entry) {
        assert!(!self.is_full());
        // SAFETY: `filled` is below `room`.
        unsafe {
            self.entries.add(self.filled).write(entry.into());
            if !self.sources.is_null() {
                self.sources.add(self.filled).write(endpoint::addr_of(guard, entry.source));
            }
        }
        self.filled += 1;
    }
}

macro_rules! formats {
    ($($format:ident { $($field:ident),+ })+) => {$(
        impl From<Entry> for $format {
            #[inline(always)]
            fn from(entry: Entry) -> Self {
                Self { $($field: entry.$field),+ }
            }
        }
    )+};
}

formats! {
    CqEntry { op_context }
    CqMsgEntry { op_context, flags, len }
    CqDataEntry { op_context, flags, len, buf, data }
    CqTaggedEntry { op_context, flags, len, buf, data, tag }
}

impl Cq {
    #[inline(always)]
    fn read<F: From<Entry>>(&self, mut array: Array<F>) -> Result<usize> {
        let Some(member) = self.members.sole() else { return self.read_several(array) };
        let next = endpoint::poll(&mut member.ep.core.lock(), member.queue, &mut array);
        crate::mpich_yield::note_read();
        array.result(next)
    }

    #[inline(never)]
    fn read_several<F: From<Entry>>(&self, mut array: Array<F>) -> Result<usize> {
        let all = self.members.all();
        let first = self.turn.fetch_add(1, Ordering::Relaxed) % all.len().max(1);
        let mut next = Err(FI_EAGAIN);
        for member in all[first..].iter().chain(&all[..first]) {
            let mut guard = member.ep.core.lock();
            match endpoint::poll(&mut guard, member.queue, &mut array) {
                Err(FI_EAGAIN) if !guard.state().is_open() => self.members.remove(&member.ep, &mut guard),
                Err(FI_EAGAIN) => {}
                // An error entry goes first, or a busy neighbour could hide it for ever.
                Err(error) if array.filled == 0 => return Err(error),
                stop => next = stop,
            }
        }
        array.result(next)
    }

    fn wait<F: From<Entry>>(&self, mut array: Array<F>, timeout: c_int) -> Result<usize> {
        let ended = self.members.wait(deadline(timeout), |member| {
            let next = member.map_or(Err(FI_EAGAIN), |(guard, queue)| endpoint::take(guard, queue, &mut array));
            let result = array.result(next);
            (result != Err(FI_EAGAIN) || self.signalled.swap(false, Ordering::AcqRel)).then_some(result)
        });
        ended.unwrap_or(Err(FI_EAGAIN))
    }
}

impl Waitable for Cq {
    fn wait_object(&self) -> &WaitObject {
        &self.members.wait
    }

    fn arm(&self) -> Result {
        self.members.wait.silence();
        ensure(!self.signalled.swap(false, Ordering::AcqRel), FI_EAGAIN)?;
        self.members.arm(|guard, queue| !guard.state().queues[queue].is_empty())
    }
}

pub static FID_OPS: FidOps = FidOps { control: wait::control::<Cq>, ..fid_ops::<Cq>() };

const fn ops<F: From<Entry>>() -> CqOps {
    CqOps {
        size: size_of::<CqOps>(),
        read: read::<F>,
        readfrom: readfrom::<F>,
        readerr,
        sread: sread::<F>,
        sreadfrom: sreadfrom::<F>,
        signal,
        strerror,
    }
}

/// The size asked for is ignored: a queue grows, and never overruns.
pub unsafe extern "C" fn open(domain: Ptr, attr: *mut CqAttr, out: Out, context: Ptr) -> c_int {
    status(|| {
        // SAFETY: the caller's `attr` is null or valid.
        let attr = unsafe { attr.as_mut() }.ok_or(FI_EINVAL)?;
        ensure(attr.flags & !FI_AFFINITY == 0, FI_EBADFLAGS)?;
        if attr.format == FI_CQ_FORMAT_UNSPEC {
            attr.format = FI_CQ_FORMAT_CONTEXT;
        }
        let ops = match attr.format {
            FI_CQ_FORMAT_CONTEXT => &const { ops::<CqEntry>() },
            FI_CQ_FORMAT_MSG => &const { ops::<CqMsgEntry>() },
            FI_CQ_FORMAT_DATA => &const { ops::<CqDataEntry>() },
            FI_CQ_FORMAT_TAGGED => &const { ops::<CqTaggedEntry>() },
            _ => return Err(FI_EINVAL),
        };
        let head = Head::new(FidCq { fid: Fid { fclass: FI_CLASS_CQ, context, ops: &FID_OPS }, ops });
        // SAFETY: the caller passes its domain.
        let api_version = unsafe { borrow::<Domain>(domain) }.api_version;
        let members = Members::new(attr.wait_obj)?;
        let cq = Cq { head, members, turn: 0.into(), signalled: false.into(), api_version };
        // SAFETY: the caller's `out` is writable.
        unsafe { publish(Arc::new(cq), out) }
    })
}

unsafe extern "C" fn read<F: From<Entry>>(fid: Ptr, buf: Ptr, room: usize) -> isize {
    // SAFETY: the caller passes its queue and room for so many entries.
    count(|| unsafe { borrow::<Cq>(fid).read(Array::<F>::new(buf, null_mut(), room)) })
}

unsafe extern "C" fn readfrom<F: From<Entry>>(fid: Ptr, buf: Ptr, room: usize, sources: *mut u64) -> isize {
    // SAFETY: the caller passes its queue and room for so many entries and sources.
    count(|| unsafe { borrow::<Cq>(fid).read(Array::<F>::new(buf, sources, room)) })
}

unsafe extern "C" fn sread<F: From<Entry>>(fid: Ptr, buf: Ptr, room: usize, condition: Ptr, timeout: c_int) -> isize {
    // SAFETY: the same contract.
    unsafe { sreadfrom::<F>(fid, buf, room, null_mut(), condition, timeout) }
}

/// A threshold is a hint that a provider may ignore.
unsafe extern "C" fn sreadfrom<F: From<Entry>>(
    fid: Ptr,
    buf: Ptr,
    room: usize,
    sources: *mut u64,
    _condition: Ptr,
    timeout: c_int,
) -> isize {
    // SAFETY: the caller passes its queue and room for so many entries and sources.
    count(|| unsafe { borrow::<Cq>(fid).wait(Array::<F>::new(buf, sources, room), timeout) })
}

unsafe extern "C" fn readerr(fid: Ptr, out: *mut CqErrEntry, _flags: u64) -> isize {
    count(|| {
        // SAFETY: the caller passes its queue.
        let Cq { members, api_version, .. } = unsafe { borrow::<Cq>(fid) };
        let take = |member: &crate::members::Member| {
            let mut guard = member.ep.core.lock();
            let entry = guard.state().take_error(member.queue)?;
            Some((entry, endpoint::addr_of(&mut guard, entry.source)))
        };
        let (entry, source) =
            members.sole().map_or_else(|| members.all().iter().find_map(take), take).ok_or(FI_EAGAIN)?;
        let Entry { op_context, flags, len, buf, data, tag, olen, err, prov_errno, .. } = entry;
        // SAFETY: the caller's entry is as long as its version of the API says, and it has set the two `err_data` fields.
        unsafe {
            // A size says that `err_data` is the caller's own buffer.
            let err_data = if (*out).err_data_size == 0 { null_mut() } else { (*out).err_data };
            let err_data_size = 0;
            out.write(CqErrEntry {
                op_context,
                flags,
                len,
                buf,
                data,
                tag,
                olen,
                err,
                prov_errno,
                err_data,
                err_data_size,
            });
            if *api_version >= SOURCE_IN_ERRORS {
                out.add(1).cast::<u64>().write(source);
            }
        }
        Ok(1)
    })
}

unsafe extern "C" fn signal(fid: Ptr) -> c_int {
    status(|| {
        // SAFETY: the caller passes its queue.
        let cq = unsafe { borrow::<Cq>(fid) };
        cq.signalled.store(true, Ordering::Release);
        cq.members.wake();
        Ok(())
    })
}
