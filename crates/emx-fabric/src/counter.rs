//! Counters. An endpoint counts under its own lock, and its counts are collected when one is read.

use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::abi::*;
use crate::endpoint;
use crate::error::{Result, ensure, status};
use crate::members::{Member, Members};
use crate::object::{Head, borrow, deadline, fid_ops, publish};
use crate::wait::{self, WaitObject, Waitable};

pub const SUCCESSES: usize = 0;
pub const ERRORS: usize = 1;

#[repr(C)]
pub struct Counter {
    head: Head<FidCntr>,
    pub members: Members,
    values: [AtomicU64; 2],
    /// The values at the last `fi_trywait`.
    armed_at: [AtomicU64; 2],
}

impl Counter {
    pub fn add(&self, which: usize, count: u64) {
        if count > 0 {
            self.values[which].fetch_add(count, Ordering::AcqRel);
            self.members.wait.ring();
        }
    }

    fn value(&self, which: usize) -> u64 {
        self.values[which].load(Ordering::Acquire)
    }

    fn collect(&self) {
        let collect = |member: &Member| {
            let mut guard = member.ep.core.lock();
            endpoint::progress(&mut guard);
            endpoint::collect_counts(&mut guard);
        };
        self.members.sole().map_or_else(|| self.members.all().iter().for_each(collect), collect);
    }
}

impl Waitable for Counter {
    fn wait_object(&self) -> &WaitObject {
        &self.members.wait
    }

    /// There is something to read if a value has changed since the last time.
    fn arm(&self) -> Result {
        self.members.arm(|_, _| false)?;
        self.members.wait.silence();
        let unchanged = [SUCCESSES, ERRORS].map(|which| {
            let value = self.value(which);
            self.armed_at[which].swap(value, Ordering::AcqRel) == value
        });
        ensure(unchanged == [true; 2], FI_EAGAIN)
    }
}

pub static FID_OPS: FidOps = FidOps { control: wait::control::<Counter>, ..fid_ops::<Counter>() };
static OPS: CntrOps = CntrOps {
    size: size_of::<CntrOps>(),
    read: read::<SUCCESSES>,
    readerr: read::<ERRORS>,
    add: add::<SUCCESSES>,
    set: set::<SUCCESSES>,
    wait,
    adderr: add::<ERRORS>,
    seterr: set::<ERRORS>,
};

pub unsafe extern "C" fn open(_: Ptr, attr: *mut CntrAttr, out: Out, context: Ptr) -> c_int {
    status(|| {
        // SAFETY: the caller's `attr` is null or valid.
        let attr = unsafe { attr.as_ref() }.ok_or(FI_EINVAL)?;
        ensure(attr.events == FI_CNTR_EVENTS_COMP, FI_ENOSYS)?;
        ensure(attr.flags == 0, FI_EBADFLAGS)?;
        let members = Members::new(attr.wait_obj)?;
        let head = Head::new(FidCntr { fid: Fid { fclass: FI_CLASS_CNTR, context, ops: &FID_OPS }, ops: &OPS });
        // SAFETY: the caller's `out` is writable.
        unsafe {
            publish(Arc::new(Counter { head, members, values: Default::default(), armed_at: Default::default() }), out)
        }
    })
}

unsafe extern "C" fn read<const WHICH: usize>(fid: Ptr) -> u64 {
    // SAFETY: the caller passes its counter.
    let counter = unsafe { borrow::<Counter>(fid) };
    counter.collect();
    counter.value(WHICH)
}

unsafe extern "C" fn add<const WHICH: usize>(fid: Ptr, value: u64) -> c_int {
    status(|| {
        // SAFETY: the caller passes its counter.
        let counter = unsafe { borrow::<Counter>(fid) };
        counter.add(WHICH, value);
        counter.members.wake();
        Ok(())
    })
}

unsafe extern "C" fn set<const WHICH: usize>(fid: Ptr, value: u64) -> c_int {
    status(|| {
        // SAFETY: the caller passes its counter.
        let counter = unsafe { borrow::<Counter>(fid) };
        // What has already completed must not be added afterwards.
        counter.collect();
        counter.values[WHICH].store(value, Ordering::Release);
        counter.members.wake();
        Ok(())
    })
}

unsafe extern "C" fn wait(fid: Ptr, threshold: u64, timeout: c_int) -> c_int {
    status(|| {
        // SAFETY: the caller passes its counter.
        let counter = unsafe { borrow::<Counter>(fid) };
        // An error that is still to be collected is news to the caller, so it ends the wait too.
        let errors = counter.value(ERRORS);
        let ended = counter.members.wait(deadline(timeout), |member| {
            if let Some((guard, _)) = member {
                endpoint::check_injects(guard);
                endpoint::collect_counts(guard);
            }
            let reached = counter.value(SUCCESSES) >= threshold;
            (reached || counter.value(ERRORS) != errors).then(|| ensure(reached, FI_EAVAIL))
        });
        ended.unwrap_or(Err(FI_ETIMEDOUT))
    })
}
