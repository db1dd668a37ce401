//! The libfabric that loaded us. Its functions are found at run time, so none is needed to build.

use std::ffi::{CStr, CString, c_char, c_int};
use std::mem::transmute;
use std::os::unix::ffi::OsStringExt;
use std::sync::OnceLock;
use std::sync::atomic::AtomicPtr;

use crate::abi::{Info, Provider, Ptr};
use crate::caller;

type Version = unsafe extern "C" fn() -> u32;
type DupInfo = unsafe extern "C" fn(*const Info) -> *mut Info;
type LogEnabled = unsafe extern "C" fn(*const Provider, u32, u32) -> c_int;
type Log = unsafe extern "C" fn(*const Provider, u32, u32, *const c_char, c_int, *const c_char, ...);
type DefineParam = unsafe extern "C" fn(*const Provider, *const c_char, u32, *const c_char, ...) -> c_int;

/// What libfabric knows us by. Null until it has loaded us.
pub static PROVIDER: AtomicPtr<Provider> = AtomicPtr::new(std::ptr::null_mut());

pub struct Host {
    pub version: u32,
    /// Given null, it makes a zeroed `fi_info` whose parts have the host's own sizes.
    pub dupinfo: DupInfo,
    /// A libfabric that is part of an MPI may hide these two.
    pub log: Option<(LogEnabled, Log)>,
    pub define_param: Option<DefineParam>,
}

pub fn get() -> Option<&'static Host> {
    static HOST: OnceLock<Option<Host>> = OnceLock::new();
    HOST.get_or_init(|| {
        let host = find();
        if host.is_none() {
            emx_core::say(
                "cannot find fi_version and fi_dupinfo in this process; use an MPI that links libfabric.so.1",
            );
        }
        host
    })
    .as_ref()
}

/// The first call is from `fi_prov_ini`, so the caller is libfabric, or an MPI with libfabric built in. Python and
/// Open MPI load those with `RTLD_LOCAL`, which hides them from `RTLD_DEFAULT`.
fn find() -> Option<Host> {
    let file = caller::file().and_then(|file| CString::new(file.into_os_string().into_vec()).ok());
    // SAFETY: RTLD_NOLOAD runs no code.
    let open = |file: CString| unsafe { libc::dlopen(file.as_ptr(), libc::RTLD_NOLOAD | libc::RTLD_LAZY) };
    // It is null, which is RTLD_DEFAULT, where the caller is the program itself.
    let library = file.map_or(libc::RTLD_DEFAULT, open);
    // SAFETY: the handle is open or RTLD_DEFAULT.
    let within =
        |library: Ptr, name: &CStr| Some(unsafe { libc::dlsym(library, name.as_ptr()) }).filter(|at| !at.is_null());
    let symbol = |name: &CStr| within(library, name).or_else(|| within(libc::RTLD_DEFAULT, name));
    let log = symbol(c"fi_log_enabled").zip(symbol(c"fi_log"));
    // SAFETY: these are the signatures in every libfabric.
    unsafe {
        Some(Host {
            version: transmute::<Ptr, Version>(symbol(c"fi_version")?)(),
            dupinfo: transmute::<Ptr, DupInfo>(symbol(c"fi_dupinfo")?),
            log: log.map(|(enabled, log)| (transmute::<Ptr, LogEnabled>(enabled), transmute::<Ptr, Log>(log))),
            define_param: symbol(c"fi_param_define").map(|at| transmute::<Ptr, DefineParam>(at)),
        })
    }
}
