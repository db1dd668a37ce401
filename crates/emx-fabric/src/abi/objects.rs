//! Objects and their tables of functions.

use std::ffi::{c_char, c_int, c_void};

use libc::iovec;

use super::data::*;

/// A pointer to anything: an object of ours, a buffer, or the caller's context.
pub type Ptr = *mut c_void;
/// Where a new object is handed back.
pub type Out = *mut Ptr;
/// A function that we do not offer. It reads no argument, so it fits every signature.
pub type Unsupported = extern "C" fn() -> isize;
/// Describes the `prov_errno` of an error entry.
pub type StrError = unsafe extern "C" fn(Ptr, c_int, Ptr, *mut c_char, usize) -> *const c_char;
/// Says how many elements of a type an atomic op takes.
pub type Valid = unsafe extern "C" fn(Ptr, u32, u32, *mut usize) -> c_int;
type Iocs = *const Ioc;

/// A table of `N` functions, none of them offered.
#[repr(C)]
pub struct UnsupportedOps<const N: usize> {
    pub size: usize,
    pub slots: [Unsupported; N],
}
pub type CollectiveOps = UnsupportedOps<11>;

structs! {
    struct Provider = fi_provider {
        version: u32,
        fi_version: u32,
        context: [usize; 4],
        name: *const c_char,
        getinfo: unsafe extern "C" fn(u32, *const c_char, *const c_char, u64, *const Info, *mut *mut Info) -> c_int,
        fabric: unsafe extern "C" fn(*mut FabricAttr, Out, Ptr) -> c_int,
        cleanup: unsafe extern "C" fn(),
    }
    struct Fid = fid {
        fclass: usize,
        context: Ptr,
        ops: &'static FidOps,
    }
    struct FidOps = fi_ops {
        size: usize,
        close: unsafe extern "C" fn(Ptr) -> c_int,
        bind: unsafe extern "C" fn(Ptr, Ptr, u64) -> c_int,
        control: unsafe extern "C" fn(Ptr, c_int, Ptr) -> c_int,
        ops_open: Unsupported,
        tostr: Option<Unsupported>,
        ops_set: Unsupported,
    }
    struct FidFabric = fid_fabric {
        fid: Fid,
        ops: &'static FabricOps,
        api_version: u32,
    }
    struct FabricOps = fi_ops_fabric {
        size: usize,
        domain: unsafe extern "C" fn(Ptr, *mut Info, Out, Ptr) -> c_int,
        passive_ep: Unsupported,
        eq_open: unsafe extern "C" fn(Ptr, *mut EqAttr, Out, Ptr) -> c_int,
        wait_open: Unsupported,
        trywait: unsafe extern "C" fn(Ptr, *const Ptr, c_int) -> c_int,
        domain2: Unsupported,
    }
    struct FidDomain = fid_domain {
        fid: Fid,
        ops: &'static DomainOps,
        mr: &'static MrOps,
    }
    struct DomainOps = fi_ops_domain {
        size: usize,
        av_open: unsafe extern "C" fn(Ptr, *mut AvAttr, Out, Ptr) -> c_int,
        cq_open: unsafe extern "C" fn(Ptr, *mut CqAttr, Out, Ptr) -> c_int,
        endpoint: unsafe extern "C" fn(Ptr, *mut Info, Out, Ptr) -> c_int,
        scalable_ep: Unsupported,
        cntr_open: unsafe extern "C" fn(Ptr, *mut CntrAttr, Out, Ptr) -> c_int,
        poll_open: Unsupported,
        stx_ctx: Unsupported,
        srx_ctx: Unsupported,
        query_atomic: unsafe extern "C" fn(Ptr, u32, u32, *mut AtomicAttr, u64) -> c_int,
        query_collective: Unsupported,
        endpoint2: Unsupported,
    }
    struct FidMr = fid_mr {
        fid: Fid,
        mem_desc: Ptr,
        key: u64,
    }
    struct MrOps = fi_ops_mr {
        size: usize,
        reg: unsafe extern "C" fn(Ptr, Ptr, usize, u64, u64, u64, u64, Out, Ptr) -> c_int,
        regv: unsafe extern "C" fn(Ptr, *const iovec, usize, u64, u64, u64, u64, Out, Ptr) -> c_int,
        regattr: unsafe extern "C" fn(Ptr, *const MrAttr, u64, Out) -> c_int,
    }
    struct FidAv = fid_av {
        fid: Fid,
        ops: &'static AvOps,
    }
    struct AvOps = fi_ops_av {
        size: usize,
        insert: unsafe extern "C" fn(Ptr, Ptr, usize, *mut u64, u64, Ptr) -> c_int,
        insertsvc: unsafe extern "C" fn(Ptr, *const c_char, *const c_char, *mut u64, u64, Ptr) -> c_int,
        insertsym: unsafe extern "C" fn(Ptr, *const c_char, usize, *const c_char, usize, *mut u64, u64, Ptr) -> c_int,
        remove: unsafe extern "C" fn(Ptr, *mut u64, usize, u64) -> c_int,
        lookup: unsafe extern "C" fn(Ptr, u64, Ptr, *mut usize) -> c_int,
        straddr: unsafe extern "C" fn(Ptr, Ptr, *mut c_char, *mut usize) -> *const c_char,
        av_set: Unsupported,
    }
    struct FidEq = fid_eq {
        fid: Fid,
        ops: &'static EqOps,
    }
    struct EqOps = fi_ops_eq {
        size: usize,
        read: unsafe extern "C" fn(Ptr, *mut u32, Ptr, usize, u64) -> isize,
        readerr: unsafe extern "C" fn(Ptr, Ptr, u64) -> isize,
        write: unsafe extern "C" fn(Ptr, u32, Ptr, usize, u64) -> isize,
        sread: unsafe extern "C" fn(Ptr, *mut u32, Ptr, usize, c_int, u64) -> isize,
        strerror: StrError,
    }
    struct FidCq = fid_cq {
        fid: Fid,
        ops: &'static CqOps,
    }
    struct CqOps = fi_ops_cq {
        size: usize,
        read: unsafe extern "C" fn(Ptr, Ptr, usize) -> isize,
        readfrom: unsafe extern "C" fn(Ptr, Ptr, usize, *mut u64) -> isize,
        readerr: unsafe extern "C" fn(Ptr, *mut CqErrEntry, u64) -> isize,
        sread: unsafe extern "C" fn(Ptr, Ptr, usize, Ptr, c_int) -> isize,
        sreadfrom: unsafe extern "C" fn(Ptr, Ptr, usize, *mut u64, Ptr, c_int) -> isize,
        signal: unsafe extern "C" fn(Ptr) -> c_int,
        strerror: StrError,
    }
    struct FidCntr = fid_cntr {
        fid: Fid,
        ops: &'static CntrOps,
    }
    struct CntrOps = fi_ops_cntr {
        size: usize,
        read: unsafe extern "C" fn(Ptr) -> u64,
        readerr: unsafe extern "C" fn(Ptr) -> u64,
        add: unsafe extern "C" fn(Ptr, u64) -> c_int,
        set: unsafe extern "C" fn(Ptr, u64) -> c_int,
        wait: unsafe extern "C" fn(Ptr, u64, c_int) -> c_int,
        adderr: unsafe extern "C" fn(Ptr, u64) -> c_int,
        seterr: unsafe extern "C" fn(Ptr, u64) -> c_int,
    }
    struct FidEp = fid_ep {
        fid: Fid,
        ops: &'static EpOps,
        cm: &'static CmOps,
        msg: &'static MsgOps,
        rma: &'static RmaOps,
        tagged: &'static TaggedOps,
        atomic: &'static AtomicOps,
        collective: &'static CollectiveOps,
    }
    struct EpOps = fi_ops_ep {
        size: usize,
        cancel: unsafe extern "C" fn(Ptr, Ptr) -> isize,
        getopt: unsafe extern "C" fn(Ptr, c_int, c_int, Ptr, *mut usize) -> c_int,
        setopt: unsafe extern "C" fn(Ptr, c_int, c_int, Ptr, usize) -> c_int,
        tx_ctx: Unsupported,
        rx_ctx: Unsupported,
        rx_size_left: Unsupported,
        tx_size_left: Unsupported,
    }
    struct CmOps = fi_ops_cm {
        size: usize,
        setname: Unsupported,
        getname: unsafe extern "C" fn(Ptr, Ptr, *mut usize) -> c_int,
        getpeer: Unsupported,
        connect: Unsupported,
        listen: Unsupported,
        accept: Unsupported,
        reject: Unsupported,
        shutdown: Unsupported,
        join: Unsupported,
    }
    struct MsgOps = fi_ops_msg {
        size: usize,
        recv: unsafe extern "C" fn(Ptr, Ptr, usize, Ptr, u64, Ptr) -> isize,
        recvv: unsafe extern "C" fn(Ptr, *const iovec, Ptr, usize, u64, Ptr) -> isize,
        recvmsg: unsafe extern "C" fn(Ptr, *const Msg, u64) -> isize,
        send: unsafe extern "C" fn(Ptr, Ptr, usize, Ptr, u64, Ptr) -> isize,
        sendv: unsafe extern "C" fn(Ptr, *const iovec, Ptr, usize, u64, Ptr) -> isize,
        sendmsg: unsafe extern "C" fn(Ptr, *const Msg, u64) -> isize,
        inject: unsafe extern "C" fn(Ptr, Ptr, usize, u64) -> isize,
        senddata: unsafe extern "C" fn(Ptr, Ptr, usize, Ptr, u64, u64, Ptr) -> isize,
        injectdata: unsafe extern "C" fn(Ptr, Ptr, usize, u64, u64) -> isize,
    }
    struct TaggedOps = fi_ops_tagged {
        size: usize,
        recv: unsafe extern "C" fn(Ptr, Ptr, usize, Ptr, u64, u64, u64, Ptr) -> isize,
        recvv: unsafe extern "C" fn(Ptr, *const iovec, Ptr, usize, u64, u64, u64, Ptr) -> isize,
        recvmsg: unsafe extern "C" fn(Ptr, *const MsgTagged, u64) -> isize,
        send: unsafe extern "C" fn(Ptr, Ptr, usize, Ptr, u64, u64, Ptr) -> isize,
        sendv: unsafe extern "C" fn(Ptr, *const iovec, Ptr, usize, u64, u64, Ptr) -> isize,
        sendmsg: unsafe extern "C" fn(Ptr, *const MsgTagged, u64) -> isize,
        inject: unsafe extern "C" fn(Ptr, Ptr, usize, u64, u64) -> isize,
        senddata: unsafe extern "C" fn(Ptr, Ptr, usize, Ptr, u64, u64, u64, Ptr) -> isize,
        injectdata: unsafe extern "C" fn(Ptr, Ptr, usize, u64, u64, u64) -> isize,
    }
    struct RmaOps = fi_ops_rma {
        size: usize,
        read: unsafe extern "C" fn(Ptr, Ptr, usize, Ptr, u64, u64, u64, Ptr) -> isize,
        readv: unsafe extern "C" fn(Ptr, *const iovec, Ptr, usize, u64, u64, u64, Ptr) -> isize,
        readmsg: unsafe extern "C" fn(Ptr, *const MsgRma, u64) -> isize,
        write: unsafe extern "C" fn(Ptr, Ptr, usize, Ptr, u64, u64, u64, Ptr) -> isize,
        writev: unsafe extern "C" fn(Ptr, *const iovec, Ptr, usize, u64, u64, u64, Ptr) -> isize,
        writemsg: unsafe extern "C" fn(Ptr, *const MsgRma, u64) -> isize,
        inject: unsafe extern "C" fn(Ptr, Ptr, usize, u64, u64, u64) -> isize,
        writedata: unsafe extern "C" fn(Ptr, Ptr, usize, Ptr, u64, u64, u64, u64, Ptr) -> isize,
        injectdata: unsafe extern "C" fn(Ptr, Ptr, usize, u64, u64, u64, u64) -> isize,
    }
    struct AtomicOps = fi_ops_atomic {
        size: usize,
        write: unsafe extern "C" fn(Ptr, Ptr, usize, Ptr, u64, u64, u64, u32, u32, Ptr) -> isize,
        writev: unsafe extern "C" fn(Ptr, Iocs, Ptr, usize, u64, u64, u64, u32, u32, Ptr) -> isize,
        writemsg: unsafe extern "C" fn(Ptr, *const MsgAtomic, u64) -> isize,
        inject: unsafe extern "C" fn(Ptr, Ptr, usize, u64, u64, u64, u32, u32) -> isize,
        readwrite: unsafe extern "C" fn(Ptr, Ptr, usize, Ptr, Ptr, Ptr, u64, u64, u64, u32, u32, Ptr) -> isize,
        readwritev: unsafe extern "C" fn(
            Ptr, Iocs, Ptr, usize, Iocs, Ptr, usize, u64, u64, u64, u32, u32, Ptr
        ) -> isize,
        readwritemsg: unsafe extern "C" fn(Ptr, *const MsgAtomic, Iocs, Ptr, usize, u64) -> isize,
        compwrite: unsafe extern "C" fn(
            Ptr, Ptr, usize, Ptr, Ptr, Ptr, Ptr, Ptr, u64, u64, u64, u32, u32, Ptr
        ) -> isize,
        compwritev: unsafe extern "C" fn(
            Ptr, Iocs, Ptr, usize, Iocs, Ptr, usize, Iocs, Ptr, usize, u64, u64, u64, u32, u32, Ptr
        ) -> isize,
        compwritemsg: unsafe extern "C" fn(Ptr, *const MsgAtomic, Iocs, Ptr, usize, Iocs, Ptr, usize, u64) -> isize,
        writevalid: Valid,
        readwritevalid: Valid,
        compwritevalid: Valid,
    }
}
