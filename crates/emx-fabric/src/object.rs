//! Objects in C's hands. Each is an `Arc` whose value begins with the struct that C sees.

use std::cell::UnsafeCell;
use std::ffi::{c_char, c_int};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::abi::*;
use crate::error::{Result, ensure, status};

/// The part of an object that C reads, and may write.
#[repr(transparent)]
pub struct Head<F>(UnsafeCell<F>);

impl<F> Head<F> {
    pub fn new(fid: F) -> Self {
        Self(UnsafeCell::new(fid))
    }
}

// SAFETY: Rust never touches the contents once they are made.
unsafe impl<F> Send for Head<F> {}
// SAFETY: as above.
unsafe impl<F> Sync for Head<F> {}

/// Gives C one reference to `object`, which must be `repr(C)` and begin with a [`Head`].
///
/// # Safety
/// `out` is writable.
pub unsafe fn publish<T>(object: Arc<T>, out: Out) -> Result {
    // SAFETY: by the contract.
    unsafe { out.write(Arc::into_raw(object).cast_mut().cast()) };
    Ok(())
}

/// # Safety
/// `fid` is a published `T` that stays open for `'a`.
#[inline(always)]
pub unsafe fn borrow<'a, T>(fid: Ptr) -> &'a T {
    // SAFETY: by the contract.
    unsafe { &*fid.cast() }
}

/// Another reference to an object.
///
/// # Safety
/// `fid` is a published `T` that is open.
pub unsafe fn share<T>(fid: Ptr) -> Arc<T> {
    // SAFETY: C's own reference keeps the count above zero.
    unsafe {
        Arc::increment_strong_count(fid.cast::<T>());
        Arc::from_raw(fid.cast())
    }
}

/// `fi_close` for an object that needs no more than dropping. It is busy while an endpoint is bound to it.
pub unsafe extern "C" fn close<T>(fid: Ptr) -> c_int {
    status(|| {
        // SAFETY: this function is only in the table of a `T`.
        let object = unsafe { share::<T>(fid) };
        ensure(Arc::strong_count(&object) == 2, FI_EBUSY)?;
        // SAFETY: the caller gives up its reference.
        unsafe { Arc::decrement_strong_count(fid.cast::<T>()) };
        Ok(())
    })
}

pub extern "C" fn unsupported() -> isize {
    -FI_ENOSYS as isize
}

extern "C" fn no_bind(_: Ptr, _: Ptr, _: u64) -> c_int {
    -FI_ENOSYS
}

extern "C" fn no_control(_: Ptr, _: c_int, _: Ptr) -> c_int {
    -FI_ENOSYS
}

/// The table of an object that can only be closed.
pub const fn fid_ops<T>() -> FidOps {
    FidOps {
        size: size_of::<FidOps>(),
        close: close::<T>,
        bind: no_bind,
        control: no_control,
        ops_open: unsupported,
        // `fi_tostr` describes an object that does not describe itself.
        tostr: None,
        ops_set: unsupported,
    }
}

pub const fn unsupported_ops<const N: usize>() -> UnsupportedOps<N> {
    UnsupportedOps { size: size_of::<UnsupportedOps<N>>(), slots: [unsupported; N] }
}

/// A negative timeout is for ever.
pub fn deadline(timeout_ms: c_int) -> Option<Instant> {
    u64::try_from(timeout_ms).ok().map(|ms| Instant::now() + Duration::from_millis(ms))
}

/// As `slice::from_raw_parts`, but null is allowed where the length is 0.
///
/// # Safety
/// As that function.
#[inline(always)]
pub unsafe fn slice<'a, T>(start: *const T, len: usize) -> &'a [T] {
    // SAFETY: by the contract.
    if len == 0 { &[] } else { unsafe { std::slice::from_raw_parts(start, len) } }
}

/// Copies as much of `bytes` as fits, and leaves their whole length in `len`. Says whether all did.
///
/// # Safety
/// `len` is valid, and `to` holds that many bytes or is null.
pub unsafe fn copy_out(bytes: &[u8], to: Ptr, len: *mut usize) -> bool {
    // SAFETY: by the contract.
    unsafe {
        let room = len.replace(bytes.len());
        if !to.is_null() {
            to.cast::<u8>().copy_from(bytes.as_ptr(), room.min(bytes.len()));
        }
        !to.is_null() && room >= bytes.len()
    }
}

/// Copies as much of `text` as fits, and a terminating zero.
///
/// # Safety
/// `to` holds `room` bytes or is null.
pub unsafe fn copy_text(text: &[u8], to: *mut c_char, room: usize) {
    if !to.is_null() && room > 0 {
        let len = text.len().min(room - 1);
        // SAFETY: `len` is below `room`.
        unsafe {
            to.cast::<u8>().copy_from(text.as_ptr(), len);
            to.add(len).write(0);
        }
    }
}
