//! `fi_getinfo`: what we offer.

use std::ffi::{c_char, c_int};

use emx_core::{ATOMIC_MAX, Address};

use crate::abi::*;
use crate::endpoint::STRENGTHS;
use crate::error::{ensure, status};
use crate::hints::{Hints, IOV_LIMIT, MAX_MESSAGE, ORDERS, PROTOCOL, REACH, RX_CAPS, TX_CAPS};
use crate::name::Name;
use crate::object::slice;
use crate::{NAME, host, log};

/// Queues grow as needed. This is reported to callers that size their own by ours.
const QUEUE_SIZE: usize = 1 << 16;
/// Only memory and descriptors limit the number of objects.
const OBJECTS: usize = 1 << 16;
/// libfabric's way to write 64 bits that are each a field of their own.
const ANY_TAG_FORMAT: u64 = 0xaaaa_aaaa_aaaa_aaaa;
/// Error entries and memory modes had another form before 1.5.
const OLD_VERSIONS: std::ops::Range<u32> = 1 << 16..(1 << 16 | 5);
/// Set when a utility provider looks for another to run on. They add nothing to this one.
const LAYERING: u64 = 1 << 59;

impl Hints {
    fn fill_endpoint(&self, tx: &mut TxAttr, rx: &mut RxAttr, ep: &mut EpAttr) {
        let strength = if self.tx.op_flags & STRENGTHS == 0 { FI_INJECT_COMPLETE } else { 0 };
        tx.caps = self.caps() & TX_CAPS;
        tx.op_flags = self.tx.op_flags | strength;
        tx.msg_order = ORDERS;
        tx.inject_size = crate::parameters::inject_size().max(self.tx.inject_size);
        tx.size = self.tx.size.max(QUEUE_SIZE);
        tx.iov_limit = IOV_LIMIT;
        tx.rma_iov_limit = 1;

        rx.caps = self.caps() & (RX_CAPS | FI_RMA_EVENT);
        rx.op_flags = self.rx.op_flags;
        rx.msg_order = ORDERS;
        rx.size = self.rx.size.max(QUEUE_SIZE);
        rx.iov_limit = IOV_LIMIT;

        ep.r#type = FI_EP_RDM;
        (ep.protocol, ep.protocol_version) = (PROTOCOL, 1);
        ep.max_msg_size = MAX_MESSAGE;
        (ep.max_order_raw_size, ep.max_order_war_size, ep.max_order_waw_size) = (ATOMIC_MAX, ATOMIC_MAX, ATOMIC_MAX);
        ep.mem_tag_format = or(self.ep.mem_tag_format, ANY_TAG_FORMAT);
        (ep.tx_ctx_cnt, ep.rx_ctx_cnt) = (1, 1);
    }

    fn fill_domain(&self, domain: &mut DomainAttr) {
        // Every model is met, but MPICH aborts unless it is answered with the one that it asked for.
        domain.threading = or(self.domain.threading, FI_THREAD_SAFE);
        domain.control_progress = or(self.domain.control_progress, FI_PROGRESS_AUTO);
        domain.data_progress = or(self.domain.data_progress, FI_PROGRESS_MANUAL);
        domain.resource_mgmt = FI_RM_ENABLED;
        // No type means that either works. But MPICH uses a table only if its first, open question finds one.
        domain.av_type = if self.info.caps == 0 { or(self.domain.av_type, FI_AV_TABLE) } else { self.domain.av_type };
        // No mode is needed. An old name for that is given back to those who use it.
        domain.mr_mode = if self.domain.mr_mode == FI_MR_SCALABLE { FI_MR_SCALABLE } else { 0 };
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

/// The answer's source and destination. A node and a service stand for one of the two, and the hints for the other.
///
/// # Safety
/// `node` and `service` are null or strings, and the `fi_info` of the hints still lives.
unsafe fn addresses(
    node: *const c_char,
    service: *const c_char,
    flags: u64,
    hints: &Hints,
) -> Result<(Name, Option<Vec<u8>>), String> {
    // SAFETY: by the contract.
    let name = (!node.is_null() || !service.is_null()).then(|| unsafe { Name::new(node, service) }).transpose()?;
    let mut source = hints.source.clone().unwrap_or_default();
    match name {
        Some(name) if flags & FI_NUMERICHOST != 0 && !name.is_numeric() => {
            return Err(format!("{name} is not numeric"));
        }
        Some(name) if flags & FI_SOURCE != 0 => source = name,
        Some(name) if !name.has_service() => return Err(format!("the destination {name} has no service")),
        Some(name) => return Ok((source, Some(name.to_bytes()))),
        None => {}
    }
    if hints.info.dest_addr.is_null() {
        return Ok((source, None));
    }
    // SAFETY: the hints give its length.
    let bytes = unsafe { slice(hints.info.dest_addr.cast(), hints.info.dest_addrlen) };
    if Name::from_bytes(bytes).is_none() {
        Address::from_bytes(bytes).map_err(|error| format!("cannot use the dest_addr: {error}"))?;
    }
    Ok((source, Some(bytes.to_vec())))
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
        ensure(flags & LAYERING == 0 && !OLD_VERSIONS.contains(&version), FI_ENODATA)?;
        ensure(!emx_ompi::replaces_btl_ofi(), FI_ENODATA)?;
        // SAFETY: the caller's hints are null or valid.
        let hints = unsafe { Hints::read(hints) }?;
        // SAFETY: the caller's node and service are null or strings, and its hints are valid.
        let (source, destination) = unsafe { addresses(node, service, flags, &hints) }.map_err(|reason| {
            log::info(FI_LOG_CORE, reason);
            FI_ENODATA
        })?;

        // SAFETY: `fi_dupinfo` gives an `fi_info` with all its parts, or null.
        unsafe {
            let made = (host::get().ok_or(FI_ENODATA)?.dupinfo)(std::ptr::null());
            let info = made.as_mut().ok_or(FI_ENOMEM)?;
            info.caps = hints.caps();
            (info.src_addr, info.src_addrlen) = (malloc_copy(&source.to_bytes()), Address::LEN);
            if let Some(bytes) = destination {
                (info.dest_addr, info.dest_addrlen) = (malloc_copy(&bytes), Address::LEN);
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
