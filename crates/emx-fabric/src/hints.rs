//! What a caller asks of us in an `fi_info`, and whether we can give it.

use std::ffi::{CStr, c_char};

use emx_core::{ATOMIC_MAX, EAGER_MAX};

use crate::abi::*;
use crate::endpoint::{RECEIVE_DEFAULTS, SEND_DEFAULTS};
use crate::error::Result;
use crate::name::Name;
use crate::object::slice;
use crate::region::REMOTE;
use crate::{NAME, log};

const MESSAGES: u64 = FI_MSG | FI_TAGGED;
const ACCESSES: u64 = FI_RMA | FI_ATOMIC;
const KINDS: u64 = MESSAGES | ACCESSES;
pub const REACH: u64 = FI_LOCAL_COMM | FI_REMOTE_COMM;
/// The capabilities that need the sending side.
pub const OUTGOING: u64 = FI_SEND | FI_READ | FI_WRITE;
pub const TX_CAPS: u64 = KINDS | OUTGOING;
pub const RX_CAPS: u64 = KINDS | FI_RECV | REMOTE | FI_DIRECTED_RECV | FI_MULTI_RECV | FI_SOURCE;
/// MPICH takes this for its hints, so it lists all that works and nothing else.
const CAPS: u64 = TX_CAPS | RX_CAPS | REACH | FI_REMOTE_CQ_DATA;
/// It costs each access something, so it is given only to those who ask.
const ON_REQUEST: u64 = FI_RMA_EVENT;

pub const ORDERS: u64 =
    FI_ORDER_SAS | FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW;

/// As `IOV_MAX` is for the kernel.
pub const IOV_LIMIT: usize = 1024;
/// The most that a slice can hold. MPICH would move a message above the limit in its own, slower way.
pub const MAX_MESSAGE: usize = isize::MAX as usize;
/// The top bit marks a protocol that libfabric does not know.
pub const PROTOCOL: u32 = 1 << 31 | u32::from_be_bytes(*b"\0emx");

/// The caller's `fi_info`, with zero, which asks for nothing, wherever it left a part out.
pub struct Hints {
    pub info: Info,
    pub tx: TxAttr,
    pub rx: RxAttr,
    pub ep: EpAttr,
    pub domain: DomainAttr,
    fabric: FabricAttr,
    /// What `src_addr` names, unless it is something else than a name.
    pub source: Option<Name>,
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
            let source = match info.src_addr.is_null() {
                true => Some(Name::default()),
                false => Name::from_bytes(slice(info.src_addr.cast(), info.src_addrlen)),
            };
            let (domain, fabric) = (or_zero(info.domain_attr), or_zero(info.fabric_attr));
            let hints = Self { info, tx, rx, ep, domain, fabric, source };
            let ours = |name: *mut c_char| name.is_null() || CStr::from_ptr(name) == NAME;
            let foreign = !ours(hints.domain.name) || !ours(hints.fabric.name);
            let Some(unmet) = hints.unmet().or(foreign.then(|| "another fabric or domain than emx".into())) else {
                return Ok(hints);
            };
            log::info(FI_LOG_CORE, format_args!("cannot give what is asked for: {unmet}"));
            Err(FI_ENODATA)
        }
    }

    /// The first thing that is asked for and not offered.
    fn unmet(&self) -> Option<String> {
        let Self { info, tx, rx, ep, domain, .. } = self;
        let flags = [
            ("caps", info.caps | tx.caps | rx.caps | domain.caps, CAPS | ON_REQUEST),
            ("tx_attr->op_flags", tx.op_flags, SEND_DEFAULTS),
            ("rx_attr->op_flags", rx.op_flags, RECEIVE_DEFAULTS),
            ("msg_order", tx.msg_order | rx.msg_order, ORDERS),
            ("comp_order", tx.comp_order | rx.comp_order, 0),
        ];
        let contexts = ep.tx_ctx_cnt.max(ep.rx_ctx_cnt).max(domain.max_ep_tx_ctx).max(domain.max_ep_rx_ctx);
        let sizes = [
            ("inject_size", tx.inject_size, EAGER_MAX),
            ("iov_limit", tx.iov_limit.max(rx.iov_limit).max(domain.mr_iov_limit), IOV_LIMIT),
            ("rma_iov_limit", tx.rma_iov_limit, 1),
            (
                "max_order sizes",
                ep.max_order_raw_size.max(ep.max_order_war_size).max(ep.max_order_waw_size),
                ATOMIC_MAX,
            ),
            ("max_msg_size", ep.max_msg_size, MAX_MESSAGE),
            ("contexts an endpoint", contexts, 1),
            ("shared contexts", domain.max_ep_stx_ctx.max(domain.max_ep_srx_ctx), 0),
            ("auth_key_size", ep.auth_key_size.max(domain.auth_key_size), 0),
            ("cq_data_size", domain.cq_data_size, size_of::<u64>()),
            ("mr_key_size", domain.mr_key_size, size_of::<u64>()),
        ];
        let others = [
            ("another type of endpoint than FI_EP_RDM", ![0, FI_EP_RDM].contains(&ep.r#type)),
            ("another protocol", ![0, PROTOCOL].contains(&ep.protocol)),
            ("another addr_format than FI_FORMAT_UNSPEC", info.addr_format != FI_FORMAT_UNSPEC),
            // An address is made anew for each endpoint, so none can be asked for.
            ("a src_addr that fi_getinfo did not make", self.source.is_none()),
            // The target of an access is an offset within its region, never a virtual address.
            (
                "FI_MR_BASIC",
                domain.mr_mode & (FI_MR_BASIC | FI_MR_SCALABLE) == FI_MR_BASIC && self.caps() & ACCESSES != 0,
            ),
            // The standby thread does all but fill multi-receive buffers.
            (
                "FI_MULTI_RECV with FI_PROGRESS_AUTO",
                domain.data_progress == FI_PROGRESS_AUTO && (info.caps | rx.caps) & FI_MULTI_RECV != 0,
            ),
        ];
        let flags = flags.into_iter().filter(|(_, asked, offered)| asked & !offered != 0);
        let sizes = sizes.into_iter().filter(|(_, asked, offered)| asked > offered);
        flags
            .map(|(name, asked, offered)| format!("{name} {:#x}", asked & !offered))
            .chain(sizes.map(|(name, asked, offered)| format!("{name} {asked}, above {offered}")))
            .chain(others.into_iter().filter(|(_, asked)| *asked).map(|(name, _)| name.into()))
            .next()
    }

    /// What was asked for, and all of each group of capabilities of which nothing was.
    pub fn caps(&self) -> u64 {
        let asked = self.info.caps | self.tx.caps | self.rx.caps;
        if asked == 0 {
            return if self.domain.data_progress == FI_PROGRESS_AUTO { CAPS & !FI_MULTI_RECV } else { CAPS };
        }
        let or_all = |group: u64| if asked & group == 0 { group } else { 0 };
        let caps = asked | or_all(KINDS) | or_all(REACH);
        let directions = [(MESSAGES, FI_SEND | FI_RECV), (ACCESSES, FI_READ | FI_WRITE | REMOTE)];
        directions.iter().filter(|(kinds, _)| caps & kinds != 0).fold(caps, |caps, (_, group)| caps | or_all(*group))
    }
}
