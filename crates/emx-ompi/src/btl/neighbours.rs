//! Open MPI's own BTLs, which run beside ours. We change a few entries of their modules' tables.
//!
//! - `self` and shared memory keep a host's small messages and most large ones, for which they are the faster.
//!   A stream of large ones gets our [rendezvous](super::rendezvous). Either way, a short receive is respected.
//! - `tcp` is shown only the processes that have no emx. For each that it is given, it has every round of progress
//!   make a system call.

use std::ffi::c_int;
use std::ptr;
use std::sync::OnceLock;

use super::Btl;
use super::memory::{self, RemoteHandle};
use crate::abi::*;
use crate::host::{Host, list};

struct Neighbour {
    module: *mut Module,
    /// Its table as it was.
    original: Module,
    is_tcp: bool,
    /// Its own `btl_get`, which shared memory settles on only as it adds its first process.
    own_get: OnceLock<Option<Transfer>>,
}

pub struct Neighbours(Vec<Neighbour>);

impl Neighbours {
    /// # Safety
    ///
    /// Open MPI has started all other BTLs, and uses none yet.
    pub unsafe fn find(host: &Host) -> Self {
        // SAFETY: the caller's promise.
        let started = unsafe { list::items::<ModuleItem>(host.btl_modules).map(|item| *item) };
        let neighbours = started.filter_map(|ModuleItem { btl_component, btl_module: module, .. }| {
            // SAFETY: as above.
            let (name, original) = unsafe { ((*btl_component).mca_component_name, *module) };
            let name = name.split(|&byte| byte == 0).next()?;
            // With KNEM, shared memory has registrations of its own, and is left alone.
            let is_local = matches!(name, b"self" | b"sm" | b"vader") && original.btl_register_mem.is_none();
            let is_tcp = name == b"tcp";
            (is_local || is_tcp).then(|| Neighbour { module, original, is_tcp, own_get: OnceLock::new() })
        });
        Self(neighbours.collect())
    }

    /// The longest fragment that TCP would send without waiting for a receive.
    pub fn tcp_eager_limit(&self) -> Option<usize> {
        self.0.iter().filter(|it| it.is_tcp).map(|tcp| tcp.original.btl_eager_limit).max()
    }

    /// # Safety
    ///
    /// As for [`Neighbours::find`]. [`Btl::running`] has this list until [`Neighbours::restore`].
    pub unsafe fn adapt(&self) {
        for neighbour in &self.0 {
            // SAFETY: the caller's promise.
            unsafe { (*neighbour.module).btl_add_procs = if neighbour.is_tcp { add_remote } else { add_local } };
        }
    }

    /// Those of this host have static tables, which a later session would find. TCP frees its own.
    ///
    /// # Safety
    ///
    /// Open MPI is closing its BTLs, and has not unloaded them.
    pub unsafe fn restore(&self) {
        for neighbour in self.0.iter().filter(|it| !it.is_tcp) {
            // SAFETY: the caller's promise.
            unsafe { *neighbour.module = neighbour.original };
        }
    }

    fn of(&self, module: *mut Module) -> &Neighbour {
        self.0.iter().find(|it| it.module == module).expect("only a neighbour's table has our functions")
    }

    pub fn own_get(&self, module: *mut Module) -> Option<Transfer> {
        *self.of(module).own_get.get()?
    }
}

/// Sets what ob1 reads of a module to decide on a get, and makes that get ours.
pub fn use_rendezvous(module: &mut Module) {
    module.btl_flags |= MCA_BTL_FLAGS_GET;
    module.btl_get = Some(memory::get);
    module.btl_get_limit = usize::MAX;
    module.btl_register_mem = Some(memory::register);
    module.btl_deregister_mem = Some(memory::deregister);
    module.btl_registration_handle_size = size_of::<RemoteHandle>();
    // One-sided calls need not register their own buffers.
    module.btl_get_local_registration_threshold = usize::MAX;
    module.btl_put_local_registration_threshold = usize::MAX;
    // No message is long enough for ob1's pipeline of puts, which also writes past a short receive.
    module.btl_min_rdma_pipeline_size = usize::MAX;
}

unsafe extern "C" fn add_local(
    module: *mut Module,
    count: usize,
    procs: *const *const Proc,
    endpoints: *mut Endpoint,
    reachable: Ptr,
) -> c_int {
    let btl = Btl::running();
    let neighbour = btl.neighbours.of(module);
    // SAFETY: the arguments are the caller's own. Open MPI adds processes under a lock, the first of them as it starts.
    unsafe {
        let status = (neighbour.original.btl_add_procs)(module, count, procs, endpoints, reachable);
        for index in (0..count).filter(|&index| *endpoints.add(index) != Endpoint(0)) {
            if let Some(peer) = btl.peer_of(*procs.add(index)) {
                btl.endpoint.lock().state().peers.local.insert(*endpoints.add(index), peer);
            }
        }
        // Shared memory may have replaced its `btl_get` in that call.
        neighbour.own_get.get_or_init(|| (*module).btl_get);
        use_rendezvous(&mut *module);
        status
    }
}

unsafe extern "C" fn add_remote(
    module: *mut Module,
    count: usize,
    procs: *const *const Proc,
    endpoints: *mut Endpoint,
    reachable: Ptr,
) -> c_int {
    let btl = Btl::running();
    let add = btl.neighbours.of(module).original.btl_add_procs;
    // SAFETY: the caller passes `count` processes, as many places for endpoints, and a bitmap or null.
    unsafe {
        for index in (0..count).filter(|&index| btl.peer_of(*procs.add(index)).is_none()) {
            let added = add(module, 1, procs.add(index), endpoints.add(index), ptr::null_mut()) == OPAL_SUCCESS;
            if added && *endpoints.add(index) != Endpoint(0) && !reachable.is_null() {
                (btl.host.set_bit)(reachable, index as c_int);
            }
        }
    }
    OPAL_SUCCESS
}
