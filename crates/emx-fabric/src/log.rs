//! libfabric's log, which `FI_LOG_LEVEL` turns on and a program may take over.

use std::ffi::{CString, c_int};
use std::fmt::Display;
use std::panic::Location;
use std::sync::atomic::Ordering;

use crate::abi::*;
use crate::host;

/// Says whether the log takes lines of this level and subsystem.
#[track_caller]
fn write(level: u32, subsystem: u32, what: impl Display) -> bool {
    let (provider, at) = (host::PROVIDER.load(Ordering::Acquire), Location::caller());
    let Some((enabled, log)) = host::get().and_then(|host| host.log).filter(|_| !provider.is_null()) else {
        return false;
    };
    // SAFETY: the provider is never freed.
    if unsafe { enabled(provider, level, subsystem) } == 0 {
        return false;
    }
    let module = at.file().rsplit("src/").next().unwrap_or_default().trim_end_matches(".rs").trim_end_matches("/mod");
    let (module, text) = (c_text(module), c_text(what));
    // SAFETY: the format takes one string.
    unsafe { log(provider, level, subsystem, module.as_ptr(), at.line() as c_int, c"%s\n".as_ptr(), text.as_ptr()) };
    true
}

pub fn c_text(text: impl Display) -> CString {
    CString::new(text.to_string().replace('\0', "")).unwrap_or_default()
}

/// What helps to follow a run.
#[track_caller]
pub fn info(subsystem: u32, what: impl Display) {
    write(FI_LOG_INFO, subsystem, what);
}

/// What went wrong, where the user has been told already or the caller's error number says enough.
#[track_caller]
pub fn warn(subsystem: u32, what: impl Display) {
    write(FI_LOG_WARN, subsystem, what);
}

/// What the user must hear, since an MPI shows only the number of an error: on stderr if the log is off.
#[track_caller]
pub fn tell(what: impl Display) {
    if !write(FI_LOG_WARN, FI_LOG_CORE, &what) {
        emx_core::say(&what.to_string());
    }
}
