//! Endpoints: opening, binding and options.

mod atomic;
mod calls;
mod cancel;
mod closing;
mod completion;
mod injects;
mod multi;
mod orphans;
mod receive;
mod rma;
mod send;
mod state;
mod unmatched;

use std::ffi::c_int;
use std::sync::Arc;

use emx_core::{Address, Endpoint, OpenError};

pub use atomic::query as query_atomic;
pub use closing::close_all;
use completion::collect_accesses;
pub use completion::{Entry, Reader, collect_counts, poll, progress, take};
pub use injects::check as check_injects;
pub use receive::RECEIVE_DEFAULTS;
pub use send::{SEND_DEFAULTS, STRENGTHS};
pub use state::addr_of;
use state::{COUNTED, RX, State, TX};

use crate::abi::*;
use crate::av::{self, Av};
use crate::counter::{self, Counter};
use crate::cq::{self, Cq};
use crate::domain::Domain;
use crate::error::{Result, count, ensure, status};
use crate::hints::Hints;
use crate::object::{Head, borrow, copy_out, fid_ops, publish, share, unsupported, unsupported_ops};
use crate::region::{Exposure, REMOTE};
use crate::{caller, eq, log, parameters};

pub type Guard<'a> = emx_core::Guard<'a, State>;

#[repr(C)]
pub struct Ep {
    head: Head<FidEp>,
    pub core: Endpoint<State>,
    exposure: Arc<Exposure>,
}

static FID_OPS: FidOps = FidOps { close: closing::close, bind, control, ..fid_ops::<Ep>() };

static OPS: EpOps = EpOps {
    size: size_of::<EpOps>(),
    cancel,
    getopt,
    setopt,
    tx_ctx: unsupported,
    rx_ctx: unsupported,
    rx_size_left: unsupported,
    tx_size_left: unsupported,
};

static CM_OPS: CmOps = CmOps {
    size: size_of::<CmOps>(),
    setname: unsupported,
    getname,
    getpeer: unsupported,
    connect: unsupported,
    listen: unsupported,
    accept: unsupported,
    reject: unsupported,
    shutdown: unsupported,
    join: unsupported,
};

pub unsafe extern "C" fn open(domain: Ptr, info: *mut Info, out: Out, context: Ptr) -> c_int {
    status(|| {
        // SAFETY: the caller's `info` is valid.
        let hints = unsafe { Hints::read(info) }.or(Err(FI_EINVAL))?;
        let is_mpi = caller::is_mpi();
        if is_mpi {
            crate::mpich_yield::redirect();
        }
        let state = State::new(&hints, is_mpi, parameters::early_sends(is_mpi)?);
        let core = Endpoint::open(&parameters::settings()?, state).map_err(|error| {
            log::tell(&error);
            cause(&error)
        })?;
        hints.source.iter().try_for_each(|name| name.listen(&mut core.lock()))?;
        log::info(FI_LOG_EP_CTRL, format_args!("opened an endpoint: {:?}", core.address()));
        let head = Head::new(FidEp {
            fid: Fid { fclass: FI_CLASS_EP, context, ops: &FID_OPS },
            ops: &OPS,
            cm: &CM_OPS,
            msg: &calls::MSG_OPS,
            rma: &rma::OPS,
            tagged: &calls::TAGGED_OPS,
            atomic: &atomic::OPS,
            collective: &const { unsupported_ops() },
        });
        // SAFETY: the caller passes its domain.
        let exposure = unsafe { borrow::<Domain>(domain) }.exposure.clone();
        let ep = Arc::new(Ep { head, core, exposure });
        ep.core.list_for_exit(&closing::OPEN, &ep);
        // SAFETY: the caller's `out` is writable.
        unsafe { publish(ep, out) }
    })
}

/// libfabric's error numbers are the system's.
fn cause(error: &OpenError) -> c_int {
    match error {
        OpenError::System { cause, .. } => cause.raw_os_error().unwrap_or(FI_EIO),
        OpenError::Setting(_) | OpenError::Key(_) | OpenError::Core(_) => FI_EINVAL,
    }
}

impl Ep {
    /// Drops what is remembered of a peer that has left the address vector.
    ///
    /// A removal is one-sided: the peer may go on sending. So its session stays for as long as it lives.
    pub fn forget(&self, addr: u64, address: &Address) {
        let mut guard = self.core.lock();
        guard.state().forget(addr);
        if guard.state().is_open() {
            guard.release_peer(address);
        }
    }

    fn enable(self: &Arc<Self>) -> Result {
        let mut guard = self.core.lock();
        let exposes = guard.state().enable()? && guard.state().caps & REMOTE != 0;
        if exposes && guard.state().caps & FI_RMA_EVENT != 0 {
            collect_accesses(&mut guard);
        }
        drop(guard);
        if exposes { self.exposure.attach(self) } else { Ok(()) }
    }

    fn bind_av(self: &Arc<Self>, state: &mut State, av: Arc<Av>) -> Result {
        ensure(state.av.is_none(), FI_EINVAL)?;
        av.attach(self);
        state.av = Some(av);
        Ok(())
    }

    fn bind_cq(self: &Arc<Self>, guard: &mut Guard<'_>, cq: &Arc<Cq>, flags: u64) -> Result {
        let state = guard.state();
        ensure(flags & !(FI_SEND | FI_RECV | FI_SELECTIVE_COMPLETION) == 0, FI_EBADFLAGS)?;
        let first = sides(flags).next().ok_or(FI_EBADFLAGS)?;
        ensure(sides(flags).all(|side| state.sides[side].cq.is_none()), FI_EINVAL)?;
        let sharing = state.sides.iter().find(|side| side.cq.as_ref().is_some_and(|bound| Arc::ptr_eq(bound, cq)));
        let queue = match sharing {
            Some(side) => side.queue,
            None => cq.members.add(self, guard, first).map(|()| first)?,
        };
        for side in sides(flags) {
            let side = &mut guard.state().sides[side];
            (side.cq, side.queue) = (Some(cq.clone()), queue);
            side.forced = if flags & FI_SELECTIVE_COMPLETION == 0 { FI_COMPLETION } else { 0 };
        }
        Ok(())
    }

    fn bind_counter(self: &Arc<Self>, guard: &mut Guard<'_>, counter: &Arc<Counter>, flags: u64) -> Result {
        let state = guard.state();
        let served = if state.caps & FI_RMA_EVENT != 0 { REMOTE } else { 0 };
        ensure(flags & !(FI_SEND | FI_RECV | FI_READ | FI_WRITE | served) == 0, FI_EBADFLAGS)?;
        let kinds = || (0..COUNTED.len()).filter(|&kind| flags & COUNTED[kind] != 0);
        ensure(kinds().all(|kind| state.tallies[kind].counter.is_none()), FI_EINVAL)?;
        // What has ended before is not this counter's.
        collect_counts(guard);
        self.join(guard, counter)?;
        kinds().for_each(|kind| guard.state().tallies[kind].counter = Some(counter.clone()));
        Ok(())
    }

    /// Makes a read of the counter collect from this endpoint.
    fn join(self: &Arc<Self>, guard: &mut Guard<'_>, counter: &Arc<Counter>) -> Result {
        if !guard.state().counters.iter().any(|bound| Arc::ptr_eq(bound, counter)) {
            counter.members.add(self, guard, 0)?;
            guard.state().counters.push(counter.clone());
        }
        Ok(())
    }

    /// Has `counter`, or none, count the writes to a region from now on, if this endpoint has `FI_RMA_EVENT`.
    pub fn count_writes(self: &Arc<Self>, guard: &mut Guard<'_>, key: u64, counter: Option<&Arc<Counter>>) -> Result {
        if guard.state().caps & FI_RMA_EVENT == 0 || !guard.state().is_open() {
            return Ok(());
        }
        collect_accesses(guard);
        if let Some(counter) = counter {
            self.join(guard, counter)?;
            guard.state().region_counters.insert(key, counter.clone());
        } else if let Some(old) = guard.state().region_counters.remove(&key) {
            let State { tallies, region_counters, counters, .. } = guard.state();
            let mut used = tallies.iter().flat_map(|tally| &tally.counter).chain(region_counters.values());
            if !used.any(|other| Arc::ptr_eq(other, &old)) {
                counters.retain(|other| !Arc::ptr_eq(other, &old));
                old.members.remove(self, guard);
            }
        }
        Ok(())
    }
}

/// The sides that `FI_SEND` and `FI_RECV` in `flags` name.
fn sides(flags: u64) -> impl Iterator<Item = usize> {
    [(FI_SEND, TX), (FI_RECV, RX)].into_iter().filter(move |(flag, _)| flags & flag != 0).map(|(_, side)| side)
}

unsafe extern "C" fn bind(fid: Ptr, other: Ptr, flags: u64) -> c_int {
    // SAFETY: the caller passes its endpoint and an open object, whose table shows what type of ours it is.
    status(|| unsafe {
        let ep = share::<Ep>(fid);
        let table = other.cast::<Fid>().as_ref().ok_or(FI_EINVAL)?.ops;
        let is = |ours: &FidOps| std::ptr::eq(table, ours);
        let mut guard = ep.core.lock();
        // Sandia OpenSHMEM binds its counters to an endpoint that it has enabled.
        let state = guard.state();
        ensure(if is(&counter::FID_OPS) { state.is_open() } else { state.is_new() }, FI_EOPBADSTATE)?;
        if is(&av::FID_OPS) {
            ep.bind_av(guard.state(), share(other))
        } else if is(&cq::FID_OPS) {
            let cq = share::<Cq>(other);
            ep.bind_cq(&mut guard, &cq, flags)?;
            drop(guard);
            cq.members.wake();
            Ok(())
        } else if is(&counter::FID_OPS) {
            let counter = share::<Counter>(other);
            ep.bind_counter(&mut guard, &counter, flags)?;
            drop(guard);
            counter.members.wake();
            Ok(())
        } else {
            ensure(is(&eq::FID_OPS), FI_EINVAL)
        }
    })
}

unsafe extern "C" fn control(fid: Ptr, command: c_int, argument: Ptr) -> c_int {
    status(|| {
        // SAFETY: the caller passes its endpoint.
        let ep = unsafe { share::<Ep>(fid) };
        if command == FI_ENABLE {
            return ep.enable();
        }
        ensure(matches!(command, FI_GETOPSFLAG | FI_SETOPSFLAG), FI_ENOSYS)?;
        // SAFETY: the argument of these two commands is a word of flags.
        let flags = unsafe { argument.cast::<u64>().as_mut() }.ok_or(FI_EINVAL)?;
        let (side, allowed) = match *flags & (FI_SEND | FI_RECV) {
            FI_SEND => (TX, SEND_DEFAULTS),
            FI_RECV => (RX, RECEIVE_DEFAULTS),
            _ => return Err(FI_EINVAL),
        };
        let mut guard = ep.core.lock();
        let defaults = &mut guard.state().sides[side].defaults;
        if command == FI_GETOPSFLAG {
            *flags = *defaults;
        } else {
            ensure(*flags & !(allowed | FI_SEND | FI_RECV) == 0, FI_EBADFLAGS)?;
            *defaults = *flags & allowed;
        }
        Ok(())
    })
}

unsafe extern "C" fn cancel(fid: Ptr, context: Ptr) -> isize {
    // SAFETY: the caller passes its endpoint.
    count(|| cancel::cancel(unsafe { borrow::<Ep>(fid) }, context as u64).map(|()| 0))
}

unsafe extern "C" fn getname(fid: Ptr, out: Ptr, len: *mut usize) -> c_int {
    // SAFETY: the caller passes its endpoint and a buffer of `*len` bytes.
    status(|| unsafe { ensure(copy_out(borrow::<Ep>(fid).core.address().as_bytes(), out, len), FI_ETOOSMALL) })
}

unsafe extern "C" fn getopt(fid: Ptr, level: c_int, name: c_int, out: Ptr, len: *mut usize) -> c_int {
    // SAFETY: the caller passes its endpoint and a buffer of `*len` bytes.
    status(|| unsafe {
        ensure((level, name) == (FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV), FI_ENOPROTOOPT)?;
        let value = borrow::<Ep>(fid).core.lock().state().multi.min_room;
        ensure(copy_out(&value.to_ne_bytes(), out, len), FI_ETOOSMALL)
    })
}

unsafe extern "C" fn setopt(fid: Ptr, level: c_int, name: c_int, value: Ptr, len: usize) -> c_int {
    status(|| {
        ensure((level, name) == (FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV), FI_ENOPROTOOPT)?;
        ensure(len == size_of::<usize>(), FI_EINVAL)?;
        // SAFETY: the caller passes its endpoint and `len` bytes.
        unsafe { borrow::<Ep>(fid).core.lock().state().multi.min_room = value.cast::<usize>().read_unaligned() };
        Ok(())
    })
}
