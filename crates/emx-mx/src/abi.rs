//! The types of the headers, and the pointers that C passes.

use std::ffi::{CStr, c_char, c_void};
use std::time::Duration;

use crate::codes::{Code, StatusCode};
use crate::fault::{ErrorHandler, Result, ensure, fault};
use crate::peers::Addr;

/// `MX_ANY_NIC` and `MX_ANY_ENDPOINT`.
pub const ANY: u32 = u32::MAX;
pub const MAX_SEGMENTS: u32 = 256;
pub const MAX_HOSTNAME_LEN: usize = 80;
pub const MAX_STR_LEN: usize = 128;

/// A pointer of the caller's, which is only ever handed back.
#[derive(Clone, Copy, Debug, Default)]
#[repr(transparent)]
pub struct Opaque(pub usize);

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Segment {
    pub start: *mut u8,
    pub len: u32,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Status {
    pub code: StatusCode,
    pub source: Addr,
    pub match_info: u64,
    pub msg_length: u32,
    pub xfer_length: u32,
    pub context: Opaque,
}

#[repr(C)]
pub struct RawParam {
    key: u32,
    value: ParamValue,
}

#[repr(C)]
union ParamValue {
    handler: Option<ErrorHandler>,
    bytes: u32,
    context_id: [u8; 2],
}

pub enum Param {
    ErrorHandler(Option<ErrorHandler>),
    UnexpectedMax(u32),
    ContextId { bits: u8, shift: u8 },
}

impl RawParam {
    pub fn read(&self) -> Result<Param> {
        // SAFETY: the key says which member the caller has set.
        unsafe {
            match self.key {
                0 => Ok(Param::ErrorHandler(self.value.handler)),
                1 => Ok(Param::UnexpectedMax(self.value.bytes)),
                2 => Ok(Param::ContextId { bits: self.value.context_id[0], shift: self.value.context_id[1] }),
                key => Err(fault(Code::BAD_PARAM_NAME, format_args!("no parameter has the key {key}"))),
            }
        }
    }
}

/// Milliseconds, where 0 is for ever.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Timeout(u32);

impl Timeout {
    #[inline]
    pub fn get(self) -> Option<Duration> {
        (self.0 != 0).then(|| Duration::from_millis(self.0.into()))
    }
}

/// A `T` of the caller's, or NULL. It is no reference, since a handler may use the same memory.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Pointer<T>(*mut T);

impl<T: Copy> Pointer<T> {
    #[inline]
    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    /// For a result that the call would be of no use without.
    pub fn required(self) -> Result<Self> {
        ensure(!self.is_null(), Code::FAILURE, "the pointer for the result is NULL").map(|()| self)
    }

    #[inline]
    pub fn get(self) -> Option<T> {
        // SAFETY: the caller passed a `T`, and has set those that the call reads.
        (!self.is_null()).then(|| unsafe { self.0.read() })
    }

    #[inline]
    pub fn set(self, value: T) {
        if !self.is_null() {
            // SAFETY: the caller passed room for a `T`.
            unsafe { self.0.write(value) }
        }
    }
}

/// The start of an array of the caller's, or NULL.
#[repr(transparent)]
pub struct Array<T>(*const T);

impl<T> Array<T> {
    /// `count` is the one that came with it. `None`: there should be entries, but it is NULL.
    #[inline]
    pub fn get(&self, count: u32) -> Option<&[T]> {
        match count {
            0 => Some(&[]),
            // SAFETY: the caller passed so many, and leaves them alone during the call.
            _ => (!self.0.is_null()).then(|| unsafe { std::slice::from_raw_parts(self.0, count as usize) }),
        }
    }
}

/// A string of the caller's, or NULL.
#[repr(transparent)]
pub struct Text(*const c_char);

impl Text {
    pub fn get(&self) -> Option<&str> {
        // SAFETY: the caller passed a string that ends in NUL.
        (!self.0.is_null()).then(|| unsafe { CStr::from_ptr(self.0) })?.to_str().ok()
    }
}

/// Memory of the caller's for a result, or NULL.
#[repr(transparent)]
pub struct OutBytes(*mut c_void);

impl OutBytes {
    /// `size` is the one that came with it, or that the header gives.
    pub fn fill(&self, size: usize, bytes: &[u8]) -> Result {
        ensure(!self.0.is_null(), Code::BAD_INFO_VAL, "the pointer for the result is NULL")?;
        if size < bytes.len() {
            return Err(fault(Code::BAD_INFO_LENGTH, format_args!("{} bytes do not fit in {size}", bytes.len())));
        }
        // SAFETY: the caller passed room for `size` bytes.
        unsafe { self.0.cast::<u8>().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        Ok(())
    }
}

/// MX's lengths have 32 bits, but a peer that does not use MX may send more.
#[inline]
pub fn length(len: u64) -> u32 {
    u32::try_from(len).unwrap_or(u32::MAX)
}
