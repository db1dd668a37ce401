//! The two components that Open MPI loads: a hook, which runs first and corrects its choices, and the BTL.

use std::cell::UnsafeCell;
use std::ffi::c_int;
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use emx_core::{Settings, say};

use crate::abi::*;
use crate::host::{Host, Library, list, parameters};
use crate::{btl, fail, idup, selection};

/// Open MPI writes into a component, to register its version as parameters.
#[repr(transparent)]
pub struct Exported<T>(UnsafeCell<T>);

// SAFETY: only the thread that starts Open MPI touches it.
unsafe impl<T> Sync for Exported<T> {}

const fn padded<const N: usize>(text: &str) -> [u8; N] {
    let mut field = [0; N];
    field.split_at_mut(text.len()).0.copy_from_slice(text.as_bytes());
    field
}

const fn number(text: &str) -> c_int {
    match c_int::from_str_radix(text, 10) {
        Ok(number) => number,
        Err(_) => panic!("a version is made of numbers"),
    }
}

const fn component(project: &str, framework: &str, major_version: c_int) -> Component {
    Component {
        mca_major_version: 2,
        mca_minor_version: 1,
        mca_release_version: 0,
        mca_project_name: padded(project),
        mca_project_major_version: 0,
        mca_project_minor_version: 0,
        mca_project_release_version: 0,
        mca_type_name: padded(framework),
        mca_type_major_version: major_version,
        mca_type_minor_version: 0,
        mca_type_release_version: 0,
        mca_component_name: padded("emx"),
        mca_component_major_version: number(env!("CARGO_PKG_VERSION_MAJOR")),
        mca_component_minor_version: number(env!("CARGO_PKG_VERSION_MINOR")),
        mca_component_release_version: number(env!("CARGO_PKG_VERSION_PATCH")),
        mca_open_component: None,
        mca_close_component: None,
        mca_query_component: None,
        mca_register_component_params: None,
        mca_component_flags: 0,
        reserved: [0; 28],
    }
}

/// What Open MPI looks for in `mca_hook_emx.so`.
#[unsafe(export_name = "mca_hook_emx_component")]
pub static HOOK: Exported<HookComponent> = Exported(UnsafeCell::new(HookComponent {
    hookm_version: Component { mca_open_component: Some(open_hook), ..component("ompi", "hook", 1) },
    hookm_data: [0; 9],
    callbacks: [None; 12],
}));

/// What Open MPI looks for in `mca_btl_emx.so`.
#[unsafe(export_name = "mca_btl_emx_component")]
pub static BTL: Exported<BtlComponent> = Exported(UnsafeCell::new(BtlComponent {
    btl_version: Component { mca_register_component_params: Some(register_btl), ..component("opal", "btl", 3) },
    btl_data: [0; 9],
    btl_init: start_btl,
    btl_progress: btl::progress,
}));

/// Whether [`replaces_btl_ofi`] has added the BTL, and Open MPI has yet to start it.
static ADDED: AtomicBool = AtomicBool::new(false);

fn settings() -> Settings {
    parameters::settings().unwrap_or_else(|error| fail(error))
}

/// The job runs as it would without emx, unless that would put in clear what a key is to protect.
fn do_without(why: &str, settings: &Settings) {
    if settings.key_file.is_some() {
        fail(format_args!("{why}; EMX_KEY_FILE is set, so the job will not run over TCP"));
    }
    say(&format!("{why}; this rank will use TCP"));
}

extern "C" fn open_hook() -> c_int {
    let settings = settings();
    // SAFETY: Open MPI opens its hooks before the frameworks that carry messages.
    let corrected = Host::get().map_err(String::from).and_then(|host| unsafe { selection::correct(host, &settings) });
    if let Err(why) = corrected {
        do_without(&why, &settings);
    }
    // The hook has no more to do, and this status closes it without a word.
    OPAL_ERR_NOT_AVAILABLE
}

/// The BTL components that Open MPI has loaded, in the order in which it starts them.
///
/// # Safety
///
/// The framework is registered, and no other thread is starting or ending Open MPI.
unsafe fn components(host: &Host) -> (*mut List, Vec<*mut ComponentItem>) {
    // SAFETY: the caller's promise.
    unsafe {
        let components = &raw mut (*host.btl_framework).framework_components;
        (components, list::items(components).collect())
    }
}

/// Moves the BTL to the end of the list, since it adapts the modules of those that start before it.
extern "C" fn register_btl() -> c_int {
    let Ok(host) = Host::get() else { return OPAL_ERR_NOT_AVAILABLE };
    // SAFETY: Open MPI is going through this list, and has noted the next item already. It comes to ours once more.
    unsafe {
        let (components, items) = components(host);
        for item in items.into_iter().filter(|&item| ptr::eq((*item).cli_component, BTL.0.get().cast())) {
            list::remove(components, item.cast());
            list::append(components, item.cast());
        }
    }
    OPAL_SUCCESS
}

unsafe extern "C" fn start_btl(count: *mut c_int, _progress_threads: bool, _mpi_threads: bool) -> *mut *mut Module {
    ADDED.store(false, Relaxed);
    let (Ok(host), settings) = (Host::get(), settings()) else { return ptr::null_mut() };
    // SAFETY: Open MPI is starting its BTLs. It frees the array.
    unsafe {
        let Ok(module) = btl::start(host, BTL.0.get(), &settings).inspect_err(|why| do_without(why, &settings)) else {
            return ptr::null_mut();
        };
        idup::redirect(host);
        let modules = libc::malloc(size_of::<*mut Module>()).cast::<*mut Module>();
        if let Some(first) = modules.as_mut() {
            *first = module;
            *count = 1;
        }
        modules
    }
}

/// For an Open MPI that loads no plug-ins, such as PyPI's, and reaches this library only as a libfabric provider.
///
/// If its `btl/ofi` is asking for providers right now, this adds the BTL to those that it has yet to start, and returns
/// `true`. The provider must then offer nothing, so that `btl/ofi` drops out.
pub fn replaces_btl_ofi() -> bool {
    if ADDED.load(Relaxed) || Library::find().is_none() {
        return ADDED.load(Relaxed);
    }
    let Ok(host) = Host::get() else { return false };
    // SAFETY: an open framework has both lists. A component that is in the first and has no module in the second has
    // not finished starting, and that is on this thread: no other may use libfabric's providers during `MPI_Init`.
    unsafe {
        if (*host.btl_framework).framework_flags & MCA_BASE_FRAMEWORK_FLAG_OPEN == 0 {
            return false;
        }
        let (components, items) = components(host);
        let named =
            |name| items.iter().copied().find(|&item| (*(*item).cli_component).mca_component_name == padded(name));
        let Some(ofi) = named("ofi").filter(|_| named("emx").is_none()) else { return false };
        let mut started = list::items::<ModuleItem>(host.btl_modules);
        // Open MPI has noted the item after the one that it is starting, and so would miss one added right behind it.
        if items.last() == Some(&ofi) || started.any(|module| (*module).btl_component == (*ofi).cli_component) {
            return false;
        }
        let item = libc::malloc(size_of::<ComponentItem>()).cast::<ComponentItem>();
        if item.is_null() {
            return false;
        }
        item.write(ComponentItem { cli_component: BTL.0.get().cast(), ..*ofi });
        list::append(components, item.cast());
    }
    ADDED.store(true, Relaxed);
    true
}
