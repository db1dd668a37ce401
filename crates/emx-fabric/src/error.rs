//! Errors on their way to C, and to the user.

use std::ffi::{CString, c_char, c_int};
use std::fmt::Display;
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, MutexGuard, PoisonError};

use emx_core::Error;

use crate::abi::*;

/// The error is one of the `FI_E*` numbers, positive.
pub type Result<T = ()> = std::result::Result<T, c_int>;

/// Runs the body of a function that returns a count or a negated error, and stops a panic there.
#[inline(always)]
pub fn count(body: impl FnOnce() -> Result<usize>) -> isize {
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(count)) => count as isize,
        Ok(Err(error)) => -error as isize,
        Err(_) => -FI_EOTHER as isize,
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

/// A panic has already been reported as an error, and closing must still work after it.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Writes a line on stderr, since an MPI shows only the number of an error. It is one write, so
/// that ranks do not garble each other.
pub fn tell(what: impl Display) {
    let _ = std::io::stderr().write_all(format!("emx: {what}\n").as_bytes());
}

/// The reasons told so far. `prov_errno` is an index into it, plus one. None is ever removed.
static REASONS: Mutex<Vec<CString>> = Mutex::new(Vec::new());
/// When a whole cluster is lost, this many lines say enough.
const MAX_REASONS: usize = 256;

/// Tells the user a reason, once, and gives the `prov_errno` that stands for it.
#[cold]
pub fn tell_once(reason: impl Display) -> c_int {
    remember(&reason, || tell(&reason))
}

fn remember(reason: impl Display, if_new: impl FnOnce()) -> c_int {
    let Ok(text) = CString::new(reason.to_string()) else { return 0 };
    let mut reasons = lock(&REASONS);
    let index = match reasons.iter().position(|known| *known == text) {
        Some(index) => index,
        None if reasons.len() == MAX_REASONS => return 0,
        None => {
            if_new();
            reasons.push(text);
            reasons.len() - 1
        }
    };
    index as c_int + 1
}

/// The `err` and `prov_errno` for an error. The user is told of those that a program does not expect.
#[cold]
pub fn translate(error: &Error) -> (c_int, c_int) {
    let number = match error {
        Error::Busy => return (FI_EAGAIN, 0),
        Error::Cancelled => return (FI_ECANCELED, 0),
        // The core has named a lost peer on stderr already.
        Error::Unreachable(_) => return (FI_EHOSTUNREACH, remember(error, || ())),
        Error::Incompatible(_) => return (FI_ECONNREFUSED, remember(error, || ())),
        Error::Closed => FI_EOPBADSTATE,
        Error::Withdrawn => FI_ECONNABORTED,
        Error::PeerClosed(_) => FI_ECONNRESET,
        Error::Invalid(_) | Error::Denied(_) => FI_EINVAL,
    };
    (number, tell_once(error))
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
