//! The BTL's one module, from its start to its end.
//!
//! | Module | Job |
//! |---|---|
//! | `state`, `fragment`, `wire`, `peers` | What is kept, and how it travels |
//! | `send`, `receive` | Fragments: small messages, messages with gaps, and ob1's control messages |
//! | `memory`, `rendezvous`, `one_sided` | Large messages and windows |
//! | `progress`, `pace`, `waits` | Polling, and calling Open MPI back |
//! | `neighbours`, `networks` | What the other BTLs do and were told |

mod fragment;
mod memory;
mod neighbours;
mod networks;
mod one_sided;
mod pace;
mod peers;
mod progress;
mod receive;
mod rendezvous;
mod send;
mod state;
mod waits;
mod wire;

use std::cell::UnsafeCell;
use std::ffi::c_int;
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering};

use emx_core::{Error, OpenError, Settings, say};

use self::neighbours::Neighbours;
use self::pace::Pace;
pub use self::progress::progress;
use self::state::State;
use crate::abi::*;
use crate::host::{Host, Series};

/// `btl/tcp`'s default. Programs that send before they receive work over TCP up to its limit, so ours is no lower.
const EAGER_LIMIT: usize = 64 << 10;

/// A module's table, and zeros for the fields that follow ours in any build.
#[repr(C)]
struct Table(Module, [u8; MODULE_TAIL_MAX]);

struct Btl {
    host: &'static Host,
    /// Open MPI may write into it.
    table: UnsafeCell<Table>,
    endpoint: emx_core::Endpoint<State>,
    neighbours: Neighbours,
    pace: Pace,
    /// Whether `btl/tcp` is there for a peer that has no emx.
    has_tcp: bool,
}

static RUNNING: AtomicPtr<Btl> = AtomicPtr::new(ptr::null_mut());

impl Btl {
    #[inline]
    fn get() -> Option<&'static Self> {
        // SAFETY: it is freed only by `finalize`, beside which Open MPI makes no other call.
        unsafe { RUNNING.load(Ordering::Acquire).as_ref() }
    }

    /// For the functions in a module's table.
    #[inline]
    fn running() -> &'static Self {
        Self::get().expect("Open MPI calls a module only between its start and its end")
    }

    fn module(&self) -> *mut Module {
        self.table.get().cast()
    }
}

/// Opens the endpoint, and publishes its address.
///
/// # Safety
///
/// Open MPI has started all other BTLs, and uses none yet.
pub unsafe fn start(
    host: &'static Host,
    component: *const BtlComponent,
    settings: &Settings,
) -> Result<*mut Module, String> {
    let settings = networks::as_for_tcp(host, settings.clone());
    let endpoint = emx_core::Endpoint::open(&settings, State::new()).map_err(|error| match error {
        OpenError::System { .. } => error.to_string(),
        // The user has asked for something, and would not get it over TCP.
        _ => crate::fail(error),
    })?;
    // SAFETY: the caller's promise.
    unsafe {
        if !host.modex.publish(endpoint.address().as_bytes()) {
            return Err("the launcher did not take this rank's address".into());
        }
        let neighbours = Neighbours::find(host);
        let tcp_limit = neighbours.tcp_eager_limit();
        let module = table(host, component, tcp_limit.unwrap_or(0).max(EAGER_LIMIT));
        let has_tcp = tcp_limit.is_some();
        let table = UnsafeCell::new(Table(module, [0; MODULE_TAIL_MAX]));
        let btl = Box::into_raw(Box::new(Btl { host, table, endpoint, neighbours, pace: Pace::default(), has_tcp }));
        RUNNING.store(btl, Ordering::Release);
        (*btl).neighbours.adapt();
        Ok((*btl).module())
    }
}

fn table(host: &Host, component: *const BtlComponent, eager_limit: usize) -> Module {
    // In 4.1, windows between hosts are made of messages by osc/pt2pt, as over TCP.
    let has_windows = host.series == Series::V5_0;
    let for_windows =
        MCA_BTL_FLAGS_PUT | MCA_BTL_FLAGS_ATOMIC_OPS | MCA_BTL_FLAGS_ATOMIC_FOPS | MCA_BTL_FLAGS_RDMA_REMOTE_COMPLETION;
    let mut module = Module {
        btl_component: component,
        btl_eager_limit: eager_limit,
        btl_rndv_eager_limit: EAGER_LIMIT,
        btl_max_send_size: wire::POSTED_MAX,
        btl_rdma_pipeline_send_length: 0,
        btl_rdma_pipeline_frag_size: 0,
        btl_min_rdma_pipeline_size: 0,
        // Above TCP, and below `self` and shared memory.
        btl_exclusivity: MCA_BTL_EXCLUSIVITY_DEFAULT,
        btl_latency: 1,
        // ob1 gets through a BTL only if it has half the bandwidth of all that reach the peer, so ours must not count.
        btl_bandwidth: 1,
        btl_flags: MCA_BTL_FLAGS_SEND | if has_windows { for_windows } else { 0 },
        btl_atomic_flags: if has_windows { one_sided::ATOMIC_FLAGS } else { 0 },
        btl_registration_handle_size: 0,
        btl_get_limit: 0,
        btl_get_alignment: 1,
        btl_put_limit: usize::MAX,
        btl_put_alignment: 1,
        btl_get_local_registration_threshold: 0,
        btl_put_local_registration_threshold: 0,
        btl_add_procs: peers::add_procs,
        btl_del_procs: peers::del_procs,
        btl_register: ptr::null_mut(),
        btl_finalize: finalize,
        btl_alloc: send::alloc,
        btl_free: send::free,
        btl_prepare_src: send::prepare_src,
        btl_send: send::send,
        btl_sendi: Some(send::send_inline),
        btl_put: Some(one_sided::put),
        btl_get: None,
        btl_dump: host.btl_dump,
        btl_atomic_op: Some(one_sided::op),
        btl_atomic_fop: Some(one_sided::fetch_and_op),
        btl_atomic_cswap: Some(one_sided::compare_and_swap),
        btl_register_mem: None,
        btl_deregister_mem: None,
        btl_mpool: ptr::null_mut(),
        btl_register_error: Some(register_error),
    };
    neighbours::use_rendezvous(&mut module);
    module
}

extern "C" fn register_error(_: *mut Module, on_error: OnError) -> c_int {
    Btl::running().endpoint.lock().state().on_error = Some(on_error);
    OPAL_SUCCESS
}

unsafe extern "C" fn finalize(_: *mut Module) -> c_int {
    // SAFETY: `start` made it, and Open MPI is closing its BTLs.
    let btl = unsafe { Box::from_raw(RUNNING.swap(ptr::null_mut(), Ordering::AcqRel)) };
    // SAFETY: as above.
    unsafe { btl.neighbours.restore() };
    // Closing would cancel the backlog. Peers that are delivering their own need this end to go on receiving.
    loop {
        let mut guard = btl.endpoint.lock();
        guard.state().upcalls.clear();
        if guard.state().backlog == 0 {
            break;
        }
        progress::poll(&btl, &mut guard);
    }
    match btl.endpoint.close() {
        // As in `State::fail`, a peer that has left MPI wanted no more.
        Ok(()) | Err(Error::PeerClosed(_)) => {}
        Err(error) => say(&format!("MPI ended before all its messages were delivered: {error}")),
    }
    progress::poll(&btl, &mut btl.endpoint.lock());
    OPAL_SUCCESS
}
