//! Errors on their way to a handler, and from there to the caller.

use std::ffi::{CStr, c_char};
use std::fmt::Display;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::codes::Code;

pub type ErrorHandler = unsafe extern "C" fn(*mut c_char, Code) -> Code;
pub type Result<T = ()> = std::result::Result<T, Box<Fault>>;

pub struct Fault {
    code: Code,
    reason: String,
}

/// The process's handler, where one has been set.
static HANDLER: Mutex<Option<ErrorHandler>> = Mutex::new(None);

#[unsafe(no_mangle)]
static MX_ERRORS_ARE_FATAL: ErrorHandler = errors_are_fatal;

#[unsafe(no_mangle)]
static MX_ERRORS_RETURN: ErrorHandler = errors_return;

// Callers compare handlers, so each of these two must have one address.
#[inline(never)]
unsafe extern "C" fn errors_are_fatal(message: *mut c_char, code: Code) -> Code {
    // SAFETY: a handler is given a string.
    let message = if message.is_null() { code.text() } else { unsafe { CStr::from_ptr(message) } };
    emx_core::say(&message.to_string_lossy());
    std::process::exit(1)
}

#[inline(never)]
extern "C" fn errors_return(_: *mut c_char, code: Code) -> Code {
    code
}

fn default_handler() -> ErrorHandler {
    let setting = ["OMX_FATAL_ERRORS", "MX_ERRORS_ARE_FATAL"].into_iter().find_map(std::env::var_os);
    if setting.is_some_and(|value| value == "0") { MX_ERRORS_RETURN } else { MX_ERRORS_ARE_FATAL }
}

#[unsafe(no_mangle)]
extern "C" fn mx_set_error_handler(handler: Option<ErrorHandler>) -> ErrorHandler {
    std::mem::replace(&mut *lock(&HANDLER), handler).unwrap_or_else(default_handler)
}

#[cold]
pub fn fault(code: Code, reason: impl Display) -> Box<Fault> {
    Box::new(Fault { code, reason: reason.to_string() })
}

#[inline(always)]
pub fn ensure(holds: bool, code: Code, otherwise: &str) -> Result {
    if holds { Ok(()) } else { Err(fault(code, otherwise)) }
}

impl Fault {
    /// Tells `handler`, or else the process's. No lock may be held.
    #[cold]
    pub fn report(&self, call: &str, handler: Option<ErrorHandler>) -> Code {
        let handler = handler.or_else(|| *lock(&HANDLER)).unwrap_or_else(default_handler);
        let mut message = format!("{call}: {}\0", self.reason).into_bytes();
        // SAFETY: whoever set the handler vouched for it, and the message ends in NUL.
        unsafe { handler(message.as_mut_ptr().cast(), self.code) }
    }
}

/// Runs the body of the call `name`, and takes an error to the handler. A panic aborts at the exported function.
#[inline(always)]
pub fn call(name: &str, handler: Option<ErrorHandler>, body: impl FnOnce() -> Result) -> Code {
    match body() {
        Ok(()) => Code::SUCCESS,
        Err(fault) => fault.report(name, handler),
    }
}

/// A panic aborts the process, so no lock is ever found poisoned.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
