//! `fi_getinfo`: what we offer, and whether that meets the caller's hints.

use std::ffi::{CStr, c_char, c_int};

use emx_core::{Address, EAGER_MAX};

use crate::abi::*;
use crate::endpoint::{RECEIVE_DEFAULTS, SEND_DEFAULTS, STRENGTHS};
use crate::error::{Result, ensure, status};
use crate::object::slice;
use crate::{NAME, av, host};

const KINDS: u64 = FI_MSG | FI_TAGGED;
const DIRECTIONS: u64 = FI_SEND | FI_RECV;
const REACH: u64 = FI_LOCAL_COMM | FI_REMOTE_COMM;
const TX_CAPS: u64 = KINDS | FI_SEND;
const RX_CAPS: u64 = KINDS | FI_RECV | FI_DIRECTED_RECV | FI_MULTI_RECV | FI_SOURCE;
/// MPICH takes this for its hints, so it lists all that works and nothing else.
const CAPS: u64 = TX_CAPS | RX_CAPS | REACH | FI_REMOTE_CQ_DATA;

/// Queues grow as needed. This is reported to callers that size their own by ours.
const QUEUE_SIZE: usize = 1 << 16;
/// Only memory and descriptors limit the number of objects.
const OBJECTS: usize = 1 << 16;
/// As `IOV_MAX` is for the kernel.
pub const IOV_LIMIT: usize = 1024;
/// MPICH moves a larger message by RMA, whether or not we offer that.
const MAX_MESSAGE: usize = isize::MAX as usize;
/// libfabric's way to write 64 bits that are each a field of their own.
const ANY_TAG_FORMAT: u64 = 0xaaaa_aaaa_aaaa_aaaa;
/// The top bit marks a protocol that libfabric does not know.
const PROTOCOL: u32 = 1 << 31 | u32::from_be_bytes(*b"\0emx");
/// Error entries and memory modes had another form before 1.5.
const OLD_VERSIONS: std::ops::Range<u32> = 1 << 16..(1 << 16 | 5);
/// Set when a utility provider looks for another to run on. They add nothing to this one.
const LAYERING: u64 = 1 << 59;

/// The caller's `fi_info`, with zero, which asks for nothing, wherever it left a part out.
pub struct Hints {
    info: Info,
    pub tx: TxAttr,
    pub rx: RxAttr,
    ep: EpAttr,
    domain: DomainAttr,
    fabric: FabricAttr,
}

impl Hints {
    /// Fails with `FI_ENODATA` where we cannot give what is asked.
    ///
    /// # Safety
    /// `info` is null or a valid `fi_info`.
    pub unsafe fn read(info: *const Info) -> Result<Self> {
        unsafe fn or_zero<T: Copy>(at: *const T) -> T {
            // SAFETY: it is null or valid, and these structs hold only integers and raw pointers.
            unsafe { at.as_ref().copied().unwrap_or_else(|| std::mem::zeroed()) }
        }
        // SAFETY: each pointer in a valid `fi_info` is null or valid.
        unsafe {
            let info = or_zero(info);
            let (tx, rx, ep) = (or_zero(info.tx_attr), or_zero(info.rx_attr), or_zero(info.ep_attr));
            let hints = Self { info, tx, rx, ep, domain: or_zero(info.domain_attr), fabric: or_zero(info.fabric_attr) };
            let ours = |name: *mut c_char| name.is_null() || CStr::from_ptr(name) == NAME;
            ensure(ours(hints.domain.name) && ours(hints.fabric.name) && hints.can_be_met(), FI_ENODATA)?;
            Ok(hints)
        }
    }

    fn can_be_met(&self) -> bool {
        let Self { info, tx, rx, ep, domain, .. } = self;
        let flags = [
            (info.caps | tx.caps | rx.caps | domain.caps, CAPS),
            (tx.op_flags, SEND_DEFAULTS),
            (rx.op_flags, RECEIVE_DEFAULTS),
            (tx.msg_order | rx.msg_order, FI_ORDER_SAS),
            (tx.comp_order | rx.comp_order, 0),
        ];
        let sizes = [
            (tx.inject_size, EAGER_MAX),
            (tx.iov_limit.max(rx.iov_limit), IOV_LIMIT),
            (tx.rma_iov_limit, 0),
            (ep.max_msg_size, MAX_MESSAGE),
            (ep.tx_ctx_cnt.max(ep.rx_ctx_cnt).max(domain.max_ep_tx_ctx).max(domain.max_ep_rx_ctx), 1),
            (domain.max_ep_stx_ctx.max(domain.max_ep_srx_ctx), 0),
            (ep.auth_key_size.max(domain.auth_key_size), 0),
            (domain.cq_data_size, size_of::<u64>()),
        ];
        flags.iter().all(|(asked, offered)| asked & !offered == 0)
            && sizes.iter().all(|(asked, offered)| asked <= offered)
            && [0, FI_EP_RDM].contains(&ep.r#type)
            && [0, PROTOCOL].contains(&ep.protocol)
            && info.addr_format == FI_FORMAT_UNSPEC
            // An address is made anew for each endpoint, so none can be asked for.
            && info.src_addr.is_null()
            // The standby thread does all but fill multi-receive buffers.
            && (domain.data_progress != FI_PROGRESS_AUTO || (info.caps | rx.caps) & FI_MULTI_RECV == 0)
    }

    /// What was asked for, and all of each group of capabilities of which nothing was.
    pub fn caps(&self) -> u64 {
        let asked = self.info.caps | self.tx.caps | self.rx.caps;
        if asked == 0 {
            return if self.domain.data_progress == FI_PROGRESS_AUTO { CAPS & !FI_MULTI_RECV } else { CAPS };
        }
        let groups = [KINDS, DIRECTIONS, REACH];
        groups.iter().filter(|&group| asked & group == 0).fold(asked, |caps, group| caps | group)
    }

    fn fill_endpoint(&self, tx: &mut TxAttr, rx: &mut RxAttr, ep: &mut EpAttr) {
        let strength = if self.tx.op_flags & STRENGTHS == 0 { FI_INJECT_COMPLETE } else { 0 };
        tx.caps = self.caps() & TX_CAPS;
        tx.op_flags = self.tx.op_flags | strength;
        tx.msg_order = FI_ORDER_SAS;
        tx.inject_size = EAGER_MAX;
        tx.size = self.tx.size.max(QUEUE_SIZE);
        tx.iov_limit = IOV_LIMIT;

        rx.caps = self.caps() & RX_CAPS;
        rx.op_flags = self.rx.op_flags;
        rx.msg_order = FI_ORDER_SAS;
        rx.size = self.rx.size.max(QUEUE_SIZE);
        rx.iov_limit = IOV_LIMIT;

        ep.r#type = FI_EP_RDM;
        (ep.protocol, ep.protocol_version) = (PROTOCOL, 1);
        ep.max_msg_size = MAX_MESSAGE;
        ep.mem_tag_format = or(self.ep.mem_tag_format, ANY_TAG_FORMAT);
        (ep.tx_ctx_cnt, ep.rx_ctx_cnt) = (1, 1);
    }

    fn fill_domain(&self, domain: &mut DomainAttr) {
        // Every model is met, but MPICH aborts unless it is answered with the one that it asked for.
        domain.threading = or(self.domain.threading, FI_THREAD_SAFE);
        domain.control_progress = or(self.domain.control_progress, FI_PROGRESS_AUTO);
        domain.data_progress = or(self.domain.data_progress, FI_PROGRESS_MANUAL);
        domain.resource_mgmt = FI_RM_ENABLED;
        domain.av_type = or(self.domain.av_type, FI_AV_TABLE);
        domain.mr_key_size = size_of::<u64>();
        domain.cq_data_size = size_of::<u64>();
        (domain.cq_cnt, domain.ep_cnt, domain.cntr_cnt, domain.mr_cnt) = (OBJECTS, OBJECTS, OBJECTS, OBJECTS);
        (domain.tx_ctx_cnt, domain.rx_ctx_cnt) = (OBJECTS, OBJECTS);
        (domain.max_ep_tx_ctx, domain.max_ep_rx_ctx) = (1, 1);
        domain.mr_iov_limit = IOV_LIMIT;
        domain.caps = REACH;
    }
}

fn or<T: Default + PartialEq>(asked: T, otherwise: T) -> T {
    if asked == T::default() { otherwise } else { asked }
}

/// A copy that `fi_freeinfo` can free.
fn malloc_copy<T>(bytes: &[u8]) -> *mut T {
    // SAFETY: the block is checked, and is as long as what is copied into it.
    unsafe {
        let block = libc::malloc(bytes.len()).cast::<u8>();
        if block.is_null() {
            std::alloc::handle_alloc_error(std::alloc::Layout::for_value(bytes));
        }
        block.copy_from(bytes.as_ptr(), bytes.len());
        block.cast()
    }
}

/// Settings are not read here. An error would only make the caller pick another provider.
pub unsafe extern "C" fn getinfo(
    version: u32,
    node: *const c_char,
    service: *const c_char,
    flags: u64,
    hints: *const Info,
    out: *mut *mut Info,
) -> c_int {
    status(|| {
        ensure(node.is_null() && service.is_null(), FI_ENODATA)?;
        ensure(flags & LAYERING == 0 && !OLD_VERSIONS.contains(&version), FI_ENODATA)?;
        // SAFETY: the caller's hints are null or valid.
        let hints = unsafe { Hints::read(hints) }?;
        let mut destination = None;
        if !hints.info.dest_addr.is_null() {
            ensure(hints.info.dest_addrlen == Address::LEN, FI_ENODATA)?;
            // SAFETY: the hints give its length.
            let bytes = unsafe { slice(hints.info.dest_addr.cast(), Address::LEN) };
            destination = Some(av::parse(bytes).or(Err(FI_ENODATA))?);
        }

        // SAFETY: `fi_dupinfo` gives an `fi_info` with all its parts, or null.
        unsafe {
            let made = (host::get().ok_or(FI_ENODATA)?.dupinfo)(std::ptr::null());
            let info = made.as_mut().ok_or(FI_ENOMEM)?;
            info.caps = hints.caps();
            if let Some(address) = destination {
                (info.dest_addr, info.dest_addrlen) = (malloc_copy(address.as_bytes()), Address::LEN);
            }
            hints.fill_endpoint(&mut *info.tx_attr, &mut *info.rx_attr, &mut *info.ep_attr);
            hints.fill_domain(&mut *info.domain_attr);
            (*info.domain_attr).name = malloc_copy(NAME.to_bytes_with_nul());
            // `prov_name` stays null: libfabric takes a name there for a provider beneath us.
            (*info.fabric_attr).name = malloc_copy(NAME.to_bytes_with_nul());
            out.write(made);
        }
        Ok(())
    })
}
