//! Fabrics, domains and memory regions. Endpoints share nothing, so these hold nothing.

use std::ffi::c_int;
use std::sync::Arc;

use crate::abi::*;
use crate::error::{ensure, status};
use crate::hints::Hints;
use crate::object::{Head, fid_ops, publish, unsupported};
use crate::{av, counter, cq, endpoint, eq};

static FABRIC_OPS: FabricOps = FabricOps {
    size: size_of::<FabricOps>(),
    domain: open_domain,
    passive_ep: unsupported,
    eq_open: eq::open,
    wait_open: unsupported,
    trywait: unsupported,
    domain2: unsupported,
};

static DOMAIN_OPS: DomainOps = DomainOps {
    size: size_of::<DomainOps>(),
    av_open: av::open,
    cq_open: cq::open,
    endpoint: endpoint::open,
    scalable_ep: unsupported,
    cntr_open: counter::open,
    poll_open: unsupported,
    stx_ctx: unsupported,
    srx_ctx: unsupported,
    query_atomic: unsupported,
    query_collective: unsupported,
    endpoint2: unsupported,
};

static MR_OPS: MrOps = MrOps { size: size_of::<MrOps>(), reg: register, regv: register, regattr: register_attr };

pub unsafe extern "C" fn open_fabric(attr: *mut FabricAttr, out: Out, context: Ptr) -> c_int {
    static OPS: FidOps = fid_ops::<Head<FidFabric>>();
    let fid = Fid { fclass: FI_CLASS_FABRIC, context, ops: &OPS };
    // SAFETY: libfabric has checked `attr`, and the caller's `out` is writable.
    status(|| unsafe {
        publish(Arc::new(Head::new(FidFabric { fid, ops: &FABRIC_OPS, api_version: (*attr).api_version })), out)
    })
}

unsafe extern "C" fn open_domain(_: Ptr, info: *mut Info, out: Out, context: Ptr) -> c_int {
    static OPS: FidOps = fid_ops::<Head<FidDomain>>();
    let fid = Fid { fclass: FI_CLASS_DOMAIN, context, ops: &OPS };
    // SAFETY: the caller's `info` is valid and its `out` is writable.
    status(|| unsafe {
        Hints::read(info).or(Err(FI_EINVAL))?;
        publish(Arc::new(Head::new(FidDomain { fid, ops: &DOMAIN_OPS, mr: &MR_OPS })), out)
    })
}

/// No memory needs registering, but portable programs register their buffers anyway.
unsafe extern "C" fn register(
    _domain: Ptr,
    _memory: Ptr,
    _len: usize,
    access: u64,
    _offset: u64,
    key: u64,
    flags: u64,
    out: Out,
    context: Ptr,
) -> c_int {
    static OPS: FidOps = fid_ops::<Head<FidMr>>();
    status(|| {
        ensure(access & (FI_REMOTE_READ | FI_REMOTE_WRITE) == 0, FI_ENOSYS)?;
        ensure(flags == 0, FI_EBADFLAGS)?;
        let fid = Fid { fclass: FI_CLASS_MR, context, ops: &OPS };
        // SAFETY: the caller's `out` is writable.
        unsafe { publish(Arc::new(Head::new(FidMr { fid, mem_desc: std::ptr::null_mut(), key })), out) }
    })
}

unsafe extern "C" fn register_attr(domain: Ptr, attr: *const MrAttr, flags: u64, out: Out) -> c_int {
    // SAFETY: the caller's `attr` is valid and its `out` is writable. `iface` is not read: it counts only with FI_HMEM.
    unsafe {
        let (access, key, context) = ((*attr).access, (*attr).requested_key, (*attr).context);
        register(domain, std::ptr::null_mut(), 0, access, 0, key, flags, out, context)
    }
}
