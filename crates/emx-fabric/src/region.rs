//! Memory regions. One that peers may use is a window on each endpoint of its domain, later ones included.

use std::collections::HashMap;
use std::ffi::c_int;
use std::sync::{Arc, Mutex, Weak};

use emx_core::{Context, Memory, Rights};
use libc::iovec;

use crate::abi::*;
use crate::counter::{self, Counter};
use crate::domain::Domain;
use crate::endpoint::{Ep, Guard};
use crate::error::{Result, ensure, lock, status};
use crate::hints::{IOV_LIMIT, MAX_MESSAGE};
use crate::log;
use crate::object::{Head, borrow, fid_ops, publish, share, slice};

pub const REMOTE: u64 = FI_REMOTE_READ | FI_REMOTE_WRITE;

/// What a domain shows to peers. No message or access takes this lock. It is taken before an endpoint's.
#[derive(Default)]
pub struct Exposure(Mutex<Exposed>);

#[derive(Default)]
struct Exposed {
    /// By key. `None` keeps the key of a region that is being closed.
    regions: HashMap<u64, Option<Region>>,
    /// Those that are enabled, and are targets of remote access.
    endpoints: Vec<Weak<Ep>>,
}

struct Region {
    /// Addresses and lengths.
    pieces: Box<[(usize, usize)]>,
    access: u64,
    /// Counts the peers' writes.
    counter: Option<Arc<Counter>>,
}

impl Region {
    fn open_on(&self, guard: &mut Guard<'_>, key: u64) {
        let access = self.access & guard.state().caps;
        let rights = Rights { read: access & FI_REMOTE_READ != 0, write: access & FI_REMOTE_WRITE != 0 };
        // SAFETY: the caller lends the memory until it closes the region, which waits for the window.
        let memory = unsafe { Memory::vectored(self.pieces.iter().map(|&(start, len)| (start as *mut u8, len))) };
        // The key is free, so only an endpoint that has closed refuses, and that needs no window.
        let _ = guard.engine(|engine| engine.open_window(key, memory, rights, Context(0, FI_RMA | FI_REMOTE_WRITE)));
    }
}

impl Exposed {
    fn endpoints(&self) -> impl Iterator<Item = Arc<Ep>> {
        self.endpoints.iter().filter_map(Weak::upgrade).filter(|ep| !ep.core.is_forked())
    }
}

impl Exposure {
    /// Opens all regions on an endpoint, from now on.
    pub fn attach(&self, ep: &Arc<Ep>) -> Result {
        let Exposed { regions, endpoints } = &mut *lock(&self.0);
        endpoints.retain(|other| other.strong_count() > 0);
        endpoints.push(Arc::downgrade(ep));
        let mut guard = ep.core.lock();
        for (&key, region) in regions.iter().filter_map(|(key, region)| Some((key, region.as_ref()?))) {
            region.open_on(&mut guard, key);
            ep.count_writes(&mut guard, key, region.counter.as_ref())?;
        }
        Ok(())
    }

    fn bind(&self, key: u64, counter: &Arc<Counter>) -> Result {
        let mut exposed = lock(&self.0);
        let region = exposed.regions.get_mut(&key).and_then(Option::as_mut).filter(|region| region.counter.is_none());
        region.ok_or(FI_EINVAL)?.counter = Some(counter.clone());
        exposed.endpoints().try_for_each(|ep| ep.count_writes(&mut ep.core.lock(), key, Some(counter)))
    }

    fn open(&self, key: u64, region: Region) -> Result {
        let mut exposed = lock(&self.0);
        if exposed.regions.contains_key(&key) {
            log::warn(FI_LOG_MR, format_args!("another region of this domain has the key {key:#x}"));
            return Err(FI_ENOKEY);
        }
        exposed.endpoints().for_each(|ep| region.open_on(&mut ep.core.lock(), key));
        exposed.regions.insert(key, Some(region));
        Ok(())
    }

    /// Returns once no peer touches the memory. A lost peer's access ends with `EMX_PEER_TIMEOUT`.
    fn close(&self, key: u64) {
        let mut exposed = lock(&self.0);
        exposed.regions.insert(key, None);
        let busy: Vec<Arc<Ep>> =
            exposed.endpoints().filter(|ep| !ep.core.lock().engine(|engine| engine.close_window(key))).collect();
        if !busy.is_empty() {
            drop(exposed);
            for ep in busy {
                ep.core.wait(None, |guard| guard.engine(|engine| engine.close_window(key)).then_some(()));
            }
            exposed = lock(&self.0);
        }
        // Only binding a counter can fail.
        exposed.endpoints().for_each(|ep| _ = ep.count_writes(&mut ep.core.lock(), key, None));
        exposed.regions.remove(&key);
    }
}

#[repr(C)]
struct Mr {
    head: Head<FidMr>,
    /// Where peers may use it, and under which key.
    exposed: Option<(Arc<Exposure>, u64)>,
}

impl Drop for Mr {
    fn drop(&mut self) {
        if let Some((exposure, key)) = &self.exposed {
            exposure.close(*key);
        }
    }
}

static FID_OPS: FidOps = FidOps { bind, control, ..fid_ops::<Mr>() };
pub static OPS: MrOps = MrOps { size: size_of::<MrOps>(), reg, regv, regattr };

unsafe extern "C" fn bind(fid: Ptr, other: Ptr, flags: u64) -> c_int {
    // SAFETY: the caller passes its region and an open object, whose table shows what type of ours it is.
    status(|| unsafe {
        ensure(std::ptr::eq(other.cast::<Fid>().as_ref().ok_or(FI_EINVAL)?.ops, &counter::FID_OPS), FI_EINVAL)?;
        ensure(flags == FI_REMOTE_WRITE, FI_EBADFLAGS)?;
        let (exposure, key) = borrow::<Mr>(fid).exposed.as_ref().ok_or(FI_EINVAL)?;
        exposure.bind(*key, &share(other))
    })
}

/// A region is enabled from the start.
extern "C" fn control(_: Ptr, command: c_int, _: Ptr) -> c_int {
    status(|| ensure(command == FI_ENABLE, FI_ENOSYS))
}

unsafe extern "C" fn reg(
    domain: Ptr,
    start: Ptr,
    len: usize,
    access: u64,
    offset: u64,
    key: u64,
    flags: u64,
    out: Out,
    context: Ptr,
) -> c_int {
    // SAFETY: the same contract.
    unsafe { regv(domain, &iovec { iov_base: start, iov_len: len }, 1, access, offset, key, flags, out, context) }
}

/// Local use needs no region, but portable programs register their buffers anyway.
unsafe extern "C" fn regv(
    domain: Ptr,
    pieces: *const iovec,
    n: usize,
    access: u64,
    offset: u64,
    key: u64,
    flags: u64,
    out: Out,
    context: Ptr,
) -> c_int {
    status(|| {
        ensure(flags & !FI_RMA_EVENT == 0, FI_EBADFLAGS)?;
        ensure(offset == 0 && n <= IOV_LIMIT && (n == 0 || !pieces.is_null()), FI_EINVAL)?;
        // SAFETY: the caller passes its domain and `n` pieces.
        let (exposure, pieces) = unsafe { (&borrow::<Domain>(domain).exposure, slice(pieces, n)) };
        let mut exposed = None;
        if access & REMOTE != 0 {
            let pieces: Box<[_]> = pieces.iter().map(|piece| (piece.iov_base as usize, piece.iov_len)).collect();
            check(&pieces)?;
            exposure.open(key, Region { pieces, access, counter: None })?;
            exposed = Some((exposure.clone(), key));
        }
        let fid = Fid { fclass: FI_CLASS_MR, context, ops: &FID_OPS };
        let head = Head::new(FidMr { fid, mem_desc: std::ptr::null_mut(), key });
        // SAFETY: the caller's `out` is writable.
        unsafe { publish(Arc::new(Mr { head, exposed }), out) }
    })
}

/// A region of the whole address space would let a peer's wrong offset crash this process. MPICH
/// tries one for a dynamic window, and uses messages when it is refused.
fn check(pieces: &[(usize, usize)]) -> Result {
    let len = pieces.iter().fold(0, |sum: usize, (_, len)| sum.saturating_add(*len));
    let is_memory = |&(start, len): &(usize, usize)| len == 0 || (start != 0 && start.checked_add(len).is_some());
    ensure(len <= MAX_MESSAGE && pieces.iter().all(is_memory), FI_EINVAL)
        .inspect_err(|_| log::info(FI_LOG_MR, "a region for remote access must be memory that exists"))
}

unsafe extern "C" fn regattr(domain: Ptr, attr: *const MrAttr, flags: u64, out: Out) -> c_int {
    // SAFETY: the caller's `attr` is null or valid. `iface` is not read: it counts only with FI_HMEM.
    unsafe {
        if attr.is_null() || (*attr).auth_key_size != 0 {
            return -FI_EINVAL;
        }
        let (pieces, n, key) = ((*attr).mr_iov, (*attr).iov_count, (*attr).requested_key);
        regv(domain, pieces, n, (*attr).access, (*attr).offset, key, flags, out, (*attr).context)
    }
}
