//! Starting and status_code the library.

use std::ffi::c_int;
use std::sync::Mutex;

use emx_core::Settings;

use crate::codes::Code;
use crate::fault::{Result, call, ensure, fault, lock};

/// `MX_API`, less the low byte, which may differ.
const API: c_int = 3;

/// As they were at `mx_init`.
static SETTINGS: Mutex<Option<Settings>> = Mutex::new(None);

pub fn settings() -> Result<Settings> {
    lock(&SETTINGS).clone().ok_or_else(|| fault(Code::NOT_INITIALIZED, "call mx_init first"))
}

#[unsafe(no_mangle)]
extern "C" fn mx__init_api(api: c_int) -> Code {
    call("mx_init", None, || {
        if api >> 8 != API {
            return Err(fault(Code::BAD_LIB_VERSION, format_args!("the program needs MX {api:#x}, and this is 0x301")));
        }
        let mut settings = lock(&SETTINGS);
        ensure(settings.is_none(), Code::ALREADY_INITIALIZED, "it has been called already")?;
        *settings = Some(Settings::from_env().map_err(|error| fault(Code::BAD_PARAM_VAL, error))?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn mx_finalize() -> Code {
    *lock(&SETTINGS) = None;
    Code::SUCCESS
}
