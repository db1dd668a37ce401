//! Event queues. Unconnected endpoints raise no events, so a queue holds only what the caller writes.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use crate::abi::*;
use crate::error::{Result, count, ensure, lock, status, strerror};
use crate::object::{Head, borrow, fid_ops, publish, slice};
use crate::wait::{self, WaitObject, Waitable};

#[repr(C)]
pub struct Eq {
    head: Head<FidEq>,
    events: Mutex<VecDeque<(u32, Box<[u8]>)>>,
    written: Condvar,
    /// Rung for as long as there are events.
    wait: WaitObject,
}

impl Waitable for Eq {
    fn wait_object(&self) -> &WaitObject {
        &self.wait
    }

    fn arm(&self) -> Result {
        ensure(lock(&self.events).is_empty(), FI_EAGAIN)
    }
}

pub static FID_OPS: FidOps = FidOps { control: wait::control::<Eq>, ..fid_ops::<Eq>() };
static OPS: EqOps = EqOps { size: size_of::<EqOps>(), read, readerr, write, sread, strerror };

pub unsafe extern "C" fn open(_: Ptr, attr: *mut EqAttr, out: Out, context: Ptr) -> c_int {
    status(|| {
        // SAFETY: the caller's `attr` is null or valid.
        let wait = WaitObject::new(unsafe { attr.as_ref() }.ok_or(FI_EINVAL)?.wait_obj)?;
        let head = Head::new(FidEq { fid: Fid { fclass: FI_CLASS_EQ, context, ops: &FID_OPS }, ops: &OPS });
        // SAFETY: the caller's `out` is writable.
        unsafe { publish(Arc::new(Eq { head, events: Mutex::default(), written: Condvar::new(), wait }), out) }
    })
}

/// Binds a queue to an object that raises no events: its calls all end before they return.
pub unsafe extern "C" fn bind(_: Ptr, eq: Ptr, flags: u64) -> c_int {
    status(|| {
        // SAFETY: the caller passes an open object.
        let table = unsafe { eq.cast::<Fid>().as_ref() }.ok_or(FI_EINVAL)?.ops;
        ensure(std::ptr::eq(table, &FID_OPS), FI_EINVAL)?;
        ensure(flags == 0, FI_EBADFLAGS)
    })
}

unsafe extern "C" fn write(fid: Ptr, event: u32, buf: Ptr, len: usize, _flags: u64) -> isize {
    count(|| {
        // SAFETY: the caller passes its queue and `len` bytes.
        let (eq, bytes) = unsafe { (borrow::<Eq>(fid), slice(buf.cast::<u8>(), len)) };
        let mut events = lock(&eq.events);
        events.push_back((event, bytes.into()));
        eq.wait.ring();
        eq.written.notify_all();
        Ok(len)
    })
}

unsafe extern "C" fn read(fid: Ptr, event: *mut u32, buf: Ptr, len: usize, flags: u64) -> isize {
    // SAFETY: the same contract.
    unsafe { sread(fid, event, buf, len, 0, flags) }
}

unsafe extern "C" fn sread(fid: Ptr, event: *mut u32, buf: Ptr, len: usize, timeout: c_int, flags: u64) -> isize {
    count(|| {
        // SAFETY: the caller passes its queue.
        let eq = unsafe { borrow::<Eq>(fid) };
        let timeout = u64::try_from(timeout).map_or(Duration::MAX, Duration::from_millis);
        let waited = eq.written.wait_timeout_while(lock(&eq.events), timeout, |events| events.is_empty());
        let (mut events, _) = waited.unwrap_or_else(PoisonError::into_inner);
        let (kind, bytes) = events.front().ok_or(FI_EAGAIN)?;
        let size = bytes.len();
        ensure(size <= len, FI_ETOOSMALL)?;
        // SAFETY: the caller's `event` is writable, and its buffer is long enough.
        unsafe {
            event.write(*kind);
            buf.cast::<u8>().copy_from(bytes.as_ptr(), size);
        }
        if flags & FI_PEEK == 0 {
            events.pop_front();
        }
        if events.is_empty() {
            eq.wait.silence();
        }
        Ok(size)
    })
}

extern "C" fn readerr(_: Ptr, _: Ptr, _: u64) -> isize {
    -FI_EAGAIN as isize
}
