//! Errors on their way to C, and to the user.

use std::ffi::{CString, c_char, c_int};
use std::fmt::Display;
use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};

use emx_core::names::Failure;
use emx_core::{Denial, Error};

use crate::abi::*;
use crate::log;

/// The error is one of the `FI_E*` numbers, positive.
pub type Result<T = ()> = std::result::Result<T, c_int>;

/// Runs the body of a function that returns a count or a negated error.
#[inline(always)]
pub fn count(body: impl FnOnce() -> Result<usize>) -> isize {
    match body() {
        Ok(count) => count as isize,
        Err(error) => -error as isize,
    }
}

/// As [`count`], where success is 0.
#[inline(always)]
pub fn status(body: impl FnOnce() -> Result) -> c_int {
    count(|| body().map(|()| 0)) as c_int
}

/// Fails with `error` unless `holds`.
#[inline(always)]
pub fn ensure(holds: bool, error: c_int) -> Result {
    if holds { Ok(()) } else { Err(error) }
}

/// A lock is poisoned only while the process aborts.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The reasons told so far. `prov_errno` is an index into it, plus one. None is ever removed.
static REASONS: Mutex<Vec<CString>> = Mutex::new(Vec::new());
/// When a whole cluster is lost, this many lines say enough.
const MAX_REASONS: usize = 256;

/// Tells the user a reason, once, and gives the `prov_errno` that stands for it.
#[cold]
#[track_caller]
pub fn tell_once(reason: impl Display) -> c_int {
    let (number, new) = remember(&reason);
    if new {
        log::tell(reason);
    }
    number
}

/// As [`tell_once`], for a reason that the core has put on stderr already.
fn log_once(reason: impl Display) -> c_int {
    let (number, new) = remember(&reason);
    if new {
        log::warn(FI_LOG_EP_DATA, reason);
    }
    number
}

/// A reason's `prov_errno`, and whether it is new.
fn remember(reason: impl Display) -> (c_int, bool) {
    let text = log::c_text(reason);
    let mut reasons = lock(&REASONS);
    match reasons.iter().position(|known| *known == text) {
        Some(index) => (index as c_int + 1, false),
        None if reasons.len() == MAX_REASONS => (0, false),
        None => {
            reasons.push(text);
            (reasons.len() as c_int, true)
        }
    }
}

/// The `err` and `prov_errno` for an error. The user is told of those that a program does not expect.
#[cold]
pub fn translate(error: &Error) -> (c_int, c_int) {
    let number = match error {
        Error::Busy => return (FI_EAGAIN, 0),
        Error::Cancelled => return (FI_ECANCELED, 0),
        Error::Unreachable(_) => return (FI_EHOSTUNREACH, log_once(error)),
        Error::Incompatible(_) => return (FI_ECONNREFUSED, log_once(error)),
        Error::Connect(Failure::WrongKey | Failure::Denied, _) => FI_ECONNREFUSED,
        Error::Connect(..) => FI_EADDRNOTAVAIL,
        Error::Closed => FI_EOPBADSTATE,
        Error::Withdrawn => FI_ECONNABORTED,
        Error::PeerClosed(_) => FI_ECONNRESET,
        Error::Invalid(_) => FI_EINVAL,
        Error::Denied(Denial::Key) => FI_EKEYREJECTED,
        Error::Denied(Denial::Range) => FI_EFAULT,
        Error::Denied(Denial::Rights) => FI_EACCES,
        Error::Denied(Denial::Overrun) => FI_EOVERRUN,
    };
    (number, tell_once(error))
}

/// Tells the user what the system has refused. libfabric's error numbers are the system's.
#[track_caller]
pub fn refused(error: io::Error) -> c_int {
    log::tell(&error);
    error.raw_os_error().unwrap_or(FI_EIO)
}

/// `fi_cq_strerror` and `fi_eq_strerror`.
pub unsafe extern "C" fn strerror(_: Ptr, prov_errno: c_int, _: Ptr, buf: *mut c_char, len: usize) -> *const c_char {
    let reasons = lock(&REASONS);
    let reason = reasons.get((prov_errno as usize).wrapping_sub(1));
    let text = reason.map_or(c"no more is known than fi_strerror says", CString::as_c_str);
    // SAFETY: the caller's buffer holds `len` bytes.
    unsafe { crate::object::copy_text(text.to_bytes(), buf, len) };
    text.as_ptr()
}
