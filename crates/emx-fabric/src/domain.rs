//! Fabrics and domains. All that their endpoints share is the list of memory regions.

use std::ffi::c_int;
use std::sync::Arc;

use crate::abi::*;
use crate::error::status;
use crate::hints::Hints;
use crate::object::{Head, fid_ops, publish, unsupported};
use crate::region::{self, Exposure};
use crate::{av, counter, cq, endpoint, eq, wait};

#[repr(C)]
pub struct Domain {
    head: Head<FidDomain>,
    /// It may outlive the domain, since an MPI closes that even where the program has left a window open.
    pub exposure: Arc<Exposure>,
    /// The version that the caller gave to `fi_getinfo`, which fixes the sizes of its structs.
    pub api_version: u32,
}

static FABRIC_OPS: FabricOps = FabricOps {
    size: size_of::<FabricOps>(),
    domain: open_domain,
    passive_ep: unsupported,
    eq_open: eq::open,
    wait_open: unsupported,
    trywait: wait::trywait,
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
    query_atomic: endpoint::query_atomic,
    query_collective: unsupported,
    endpoint2: unsupported,
};

pub unsafe extern "C" fn open_fabric(attr: *mut FabricAttr, out: Out, context: Ptr) -> c_int {
    static OPS: FidOps = fid_ops::<Head<FidFabric>>();
    let fid = Fid { fclass: FI_CLASS_FABRIC, context, ops: &OPS };
    // SAFETY: libfabric has checked `attr`, and the caller's `out` is writable.
    status(|| unsafe {
        publish(Arc::new(Head::new(FidFabric { fid, ops: &FABRIC_OPS, api_version: (*attr).api_version })), out)
    })
}

unsafe extern "C" fn open_domain(fabric: Ptr, info: *mut Info, out: Out, context: Ptr) -> c_int {
    static OPS: FidOps = FidOps { bind: eq::bind, ..fid_ops::<Domain>() };
    let fid = Fid { fclass: FI_CLASS_DOMAIN, context, ops: &OPS };
    // SAFETY: the caller's fabric and `info` are valid, and its `out` is writable.
    status(|| unsafe {
        Hints::read(info).or(Err(FI_EINVAL))?;
        let head = Head::new(FidDomain { fid, ops: &DOMAIN_OPS, mr: &region::OPS });
        let api_version = (*fabric.cast::<FidFabric>()).api_version;
        publish(Arc::new(Domain { head, exposure: Arc::default(), api_version }), out)
    })
}
