//! Myrinet's internals, which old programs link to. Ethernet has no mapper, and no routes to set.

use std::ffi::{c_int, c_void};

use crate::abi::Place;
use crate::boards;
use crate::codes::Code;
use crate::fault::{call, fault};

/// The start of `mx_mapper_state_t`, which is all that Open MPI reads.
#[derive(Clone, Copy)]
#[repr(C)]
struct MapperState {
    board: u32,
    mapper: [u8; 6],
    port: u16,
}

/// emx registers no memory, so it has none to forget.
#[unsafe(no_mangle)]
extern "C" fn mx__regcache_clean(_start: *mut c_void, _len: usize) -> c_int {
    0
}

/// The handle is the board's number, and needs no closing.
#[unsafe(no_mangle)]
extern "C" fn mx_open_board(board: c_int, handle: Place<c_int>) -> Code {
    call("mx_open_board", None, || boards::board(board as u32).map(|_| handle.set(board)))
}

/// Open MPI pairs the boards that have the same mapper, and any of ours may reach any other.
#[unsafe(no_mangle)]
extern "C" fn mx__get_mapper_state(handle: c_int, state: Place<MapperState>) -> Code {
    call("mx__get_mapper_state", None, || {
        boards::board(handle as u32)?;
        state.required()?.set(MapperState { board: handle as u32, mapper: [0; 6], port: 0 });
        Ok(())
    })
}

/// There is no raw endpoint, and so no descriptor.
#[unsafe(no_mangle)]
extern "C" fn mx_raw_handle() -> c_int {
    -1
}

/// They read no argument, so they declare none: in C's convention it is the caller that clears up.
macro_rules! refused {
    ($($name:ident)+) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name() -> Code {
            let reason = "emx has no raw interface, since it finds its peers without a mapper";
            call(stringify!($name), None, || Err(fault(Code::FAILURE, reason)))
        }
    )+};
}

refused! {
    mx_raw_open_endpoint mx_raw_close_endpoint mx_raw_send mx_raw_next_event mx_raw_num_ports mx_raw_line_speed
    mx_raw_set_route_begin mx_raw_set_route_end mx_raw_set_route mx_raw_set_route_mag mx_raw_clear_routes
    mx_raw_remove_peer mx_raw_set_map_version mx_raw_set_hostname mx_raw_set_peer_name mx_raw_set_nic_reply_info
}
