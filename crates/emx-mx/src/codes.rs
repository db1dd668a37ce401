//! MX's two sets of codes, and their words.

use std::ffi::{CStr, c_char};

macro_rules! codes {
    ($($(#[doc = $help:literal])+ $set:ident { $($number:literal $name:ident $text:literal,)+ })+) => {$(
        $(#[doc = $help])+
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[repr(transparent)]
        pub struct $set(u32);

        #[allow(dead_code, reason = "MX has codes for faults that emx cannot have")]
        impl $set {
            $(pub const $name: Self = Self($number);)+

            pub fn text(self) -> &'static CStr {
                match self {
                    $(Self::$name => $text,)+
                    _ => c"an unknown code",
                }
            }
        }
    )+};
}

codes! {
    /// `mx_return_t`. Any number may come from C.
    Code {
        0 SUCCESS c"success",
        1 BAD_BAD_BAD c"a fault in the library",
        2 FAILURE c"the operation failed",
        3 ALREADY_INITIALIZED c"the library is initialized already",
        4 NOT_INITIALIZED c"the library is not initialized",
        5 NO_DEV c"there is no such device",
        6 NO_DRIVER c"there is no driver",
        7 NO_PERM c"permission is denied",
        8 BOARD_UNKNOWN c"there is no such board",
        9 BAD_ENDPOINT c"the endpoint is not valid",
        10 BAD_SEG_LIST c"the list of segments is not valid",
        11 BAD_SEG_MEM c"a segment's memory is not valid",
        12 BAD_SEG_CNT c"there are too many segments",
        13 BAD_REQUEST c"the request is not valid for this call",
        14 BAD_MATCH_MASK c"the match value has bits outside the mask",
        15 NO_RESOURCES c"a resource has run out",
        16 BAD_ADDR_LIST c"the address is not valid",
        17 BAD_ADDR_COUNT c"the count of addresses is not valid",
        18 BAD_ROOT c"the root is not valid",
        19 NOT_COMPLETED c"the request has not completed",
        20 BUSY c"the resource is in use",
        21 BAD_INFO_KEY c"there is no such information key",
        22 BAD_INFO_VAL c"the information's value is not valid",
        23 BAD_NIC c"the NIC is not valid",
        24 BAD_PARAM_LIST c"the list of parameters is not valid",
        25 BAD_PARAM_NAME c"there is no such parameter",
        26 BAD_PARAM_VAL c"a parameter's value is not valid",
        27 BAD_HOSTNAME_ARGS c"the host name is not valid",
        28 HOST_NOT_FOUND c"the host was not found",
        29 REQUEST_PENDING c"the request is pending",
        30 TIMEOUT c"the time ran out",
        31 NO_MATCH c"nothing matches",
        32 BAD_ENDPOINT_ID c"the endpoint number is out of range",
        33 CONNECTION_FAILED c"the connection failed",
        34 BAD_CONNECTION_KEY c"the peer has another service id (MX's key)",
        35 BAD_INFO_LENGTH c"the buffer is too short for the information",
        36 NIC_NOT_FOUND c"the NIC was not found",
        37 BAD_KERNEL_VERSION c"the kernel is of the wrong version",
        38 BAD_LIB_VERSION c"the library is of the wrong version",
        39 NIC_DEAD c"the NIC has failed",
        40 CANCEL_NOT_SUPPORTED c"the request cannot be cancelled",
        41 CLOSE_IN_HANDLER c"an endpoint cannot be closed from its handler",
        42 BAD_MATCHING_FOR_CONTEXT_ID_MASK c"the mask leaves out bits of the context id",
        43 NOT_SUPPORTED_WITH_CONTEXT_ID c"the call is not supported with context ids",
    }

    /// `mx_status_code_t`.
    StatusCode {
        0 SUCCESS c"success",
        1 PENDING c"the request is pending",
        2 BUFFERED c"the message is buffered",
        3 REJECTED c"the peer refused",
        4 TIMEOUT c"the time ran out",
        5 TRUNCATED c"the message was longer than its receive",
        6 CANCELLED c"the request was cancelled",
        7 ENDPOINT_UNKNOWN c"the peer is unknown",
        8 ENDPOINT_CLOSED c"the peer's endpoint is closed",
        9 ENDPOINT_UNREACHABLE c"the peer is unreachable",
        10 BAD_SESSION c"the peer has been opened anew",
        11 BAD_KEY c"the peer has another service id (MX's key)",
        12 BAD_ENDPOINT c"the peer's endpoint number is out of range",
        13 BAD_RDMAWIN c"the window is not valid",
        14 ABORTED c"the message was given up",
        15 EVENTQ_FULL c"the event queue is full",
        16 NO_RESOURCES c"a resource has run out",
    }
}

#[unsafe(no_mangle)]
extern "C" fn mx_strerror(code: Code) -> *const c_char {
    code.text().as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn mx_strstatus(status_code: StatusCode) -> *const c_char {
    status_code.text().as_ptr()
}
