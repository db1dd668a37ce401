//! The libfabric provider `emx`: reliable, unconnected endpoints with messages and remote memory.
//!
//! | Module | Job |
//! |---|---|
//! | `abi` | libfabric's structs and constants |
//! | `object`, `error` | handing objects and errors to C |
//! | `host`, `log`, `parameters` | the libfabric that loaded us, its log and its variables |
//! | `caller` | which library is calling |
//! | `hints`, `info` | what is asked of us, and what we offer |
//! | `domain`, `region`, `av`, `eq` | fabrics, domains, memory regions, address vectors, event queues |
//! | `name` | node and service names |
//! | `endpoint` | sends, receives, accesses, and the completions that they leave |
//! | `cq`, `counter`, `members`, `wait` | reading those completions, and waiting for them |
//!
//! All that a message touches lives under its endpoint's one lock, completions included: a
//! completion queue or a counter only knows which endpoints to ask. An address vector's lock is
//! taken only to change it, or to read of a peer that an endpoint has not met. It may be taken
//! under an endpoint's lock, never the other way round.
//!
//! Every `unsafe extern "C"` function here asks of its caller what libfabric's manual asks for the
//! call of that name. A panic is a bug in emx: Rust aborts the process where it reaches such a function.

mod abi;
mod av;
mod caller;
mod counter;
mod cq;
mod domain;
mod endpoint;
mod eq;
mod error;
mod hints;
mod host;
mod info;
mod log;
mod members;
mod mpich_yield;
mod name;
mod object;
mod parameters;
mod region;
mod wait;

use std::ffi::{CStr, c_void};
use std::sync::atomic::Ordering;

/// The name of the provider, of its fabric and of its domain.
const NAME: &CStr = c"emx";

/// The entry point that libfabric looks for. It opens nothing, since libfabric loads every provider
/// that it finds, wanted or not.
#[unsafe(no_mangle)]
pub extern "C" fn fi_prov_ini() -> *mut c_void {
    let Some(host) = host::get() else { return std::ptr::null_mut() };
    let number = |text: &str| text.parse::<u32>().unwrap_or(0);
    let provider = abi::Provider {
        version: number(env!("CARGO_PKG_VERSION_MAJOR")) << 16 | number(env!("CARGO_PKG_VERSION_MINOR")),
        // libfabric passes over a provider older than the version asked for, and MPICH asks for the newest.
        fi_version: host.version,
        context: [0; 4],
        name: NAME.as_ptr(),
        getinfo: info::getinfo,
        fabric: domain::open_fabric,
        cleanup: endpoint::close_all,
    };
    // libfabric writes into it, and keeps it to the end.
    let provider = Box::into_raw(Box::new(provider));
    host::PROVIDER.store(provider, Ordering::Release);
    // SAFETY: it is never freed.
    unsafe { parameters::define(host, provider) };
    provider.cast()
}
