//! The libfabric that loaded us. Its functions are found at run time, so none is needed to build.

use std::ffi::CStr;
use std::mem::transmute;
use std::sync::OnceLock;

use crate::abi::{Info, Ptr};
use crate::error::tell;

type Version = unsafe extern "C" fn() -> u32;
type DupInfo = unsafe extern "C" fn(*const Info) -> *mut Info;

pub struct Host {
    pub version: u32,
    /// Given null, it makes a zeroed `fi_info` whose parts have the host's own sizes.
    pub dupinfo: DupInfo,
}

pub fn get() -> Option<&'static Host> {
    static HOST: OnceLock<Option<Host>> = OnceLock::new();
    HOST.get_or_init(|| {
        let host = find();
        if host.is_none() {
            tell("cannot find fi_version and fi_dupinfo in this process; use an MPI that links libfabric.so.1");
        }
        host
    })
    .as_ref()
}

fn find() -> Option<Host> {
    // By name first: Python, and Open MPI's plug-ins, load libfabric with RTLD_LOCAL. Failing that,
    // the handle is null, which is RTLD_DEFAULT and finds a libfabric that is part of the MPI.
    // SAFETY: RTLD_NOLOAD runs no code.
    let library = unsafe { libc::dlopen(c"libfabric.so.1".as_ptr(), libc::RTLD_NOLOAD | libc::RTLD_LAZY) };
    // SAFETY: the handle is open or RTLD_DEFAULT.
    let symbol = |name: &CStr| Some(unsafe { libc::dlsym(library, name.as_ptr()) }).filter(|at| !at.is_null());
    let (version, dupinfo) = (symbol(c"fi_version")?, symbol(c"fi_dupinfo")?);
    // SAFETY: these are the signatures in every libfabric.
    unsafe { Some(Host { version: transmute::<Ptr, Version>(version)(), dupinfo: transmute::<Ptr, DupInfo>(dupinfo) }) }
}
