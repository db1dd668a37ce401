//! Attributes, descriptions of messages, and queue entries.

use std::ffi::{c_char, c_int, c_void};

use libc::iovec;

use super::Ptr;

structs! {
    struct TxAttr = fi_tx_attr {
        caps: u64,
        mode: u64,
        op_flags: u64,
        msg_order: u64,
        comp_order: u64,
        inject_size: usize,
        size: usize,
        iov_limit: usize,
        rma_iov_limit: usize,
        tclass: u32,
    }
    struct RxAttr = fi_rx_attr {
        caps: u64,
        mode: u64,
        op_flags: u64,
        msg_order: u64,
        comp_order: u64,
        total_buffered_recv: usize,
        size: usize,
        iov_limit: usize,
    }
    struct EpAttr = fi_ep_attr {
        r#type: u32,
        protocol: u32,
        protocol_version: u32,
        max_msg_size: usize,
        msg_prefix_size: usize,
        max_order_raw_size: usize,
        max_order_war_size: usize,
        max_order_waw_size: usize,
        mem_tag_format: u64,
        tx_ctx_cnt: usize,
        rx_ctx_cnt: usize,
        auth_key_size: usize,
        auth_key: Ptr,
    }
    struct DomainAttr = fi_domain_attr {
        domain: Ptr,
        name: *mut c_char,
        threading: u32,
        control_progress: u32,
        data_progress: u32,
        resource_mgmt: u32,
        av_type: u32,
        mr_mode: c_int,
        mr_key_size: usize,
        cq_data_size: usize,
        cq_cnt: usize,
        ep_cnt: usize,
        tx_ctx_cnt: usize,
        rx_ctx_cnt: usize,
        max_ep_tx_ctx: usize,
        max_ep_rx_ctx: usize,
        max_ep_stx_ctx: usize,
        max_ep_srx_ctx: usize,
        cntr_cnt: usize,
        mr_iov_limit: usize,
        caps: u64,
        mode: u64,
        auth_key: Ptr,
        auth_key_size: usize,
        max_err_data: usize,
        mr_cnt: usize,
        tclass: u32,
    }
    struct FabricAttr = fi_fabric_attr {
        fabric: Ptr,
        name: *mut c_char,
        prov_name: *mut c_char,
        prov_version: u32,
        api_version: u32,
    }
    struct Info = fi_info {
        next: *mut Info,
        caps: u64,
        mode: u64,
        addr_format: u32,
        src_addrlen: usize,
        dest_addrlen: usize,
        src_addr: Ptr,
        dest_addr: Ptr,
        handle: Ptr,
        tx_attr: *mut TxAttr,
        rx_attr: *mut RxAttr,
        ep_attr: *mut EpAttr,
        domain_attr: *mut DomainAttr,
        fabric_attr: *mut FabricAttr,
        nic: Ptr,
    }
    struct AvAttr = fi_av_attr {
        r#type: u32,
        rx_ctx_bits: c_int,
        count: usize,
        ep_per_node: usize,
        name: *const c_char,
        map_addr: Ptr,
        flags: u64,
    }
    struct CqAttr = fi_cq_attr {
        size: usize,
        flags: u64,
        format: u32,
        wait_obj: u32,
        signaling_vector: c_int,
        wait_cond: u32,
        wait_set: Ptr,
    }
    struct CntrAttr = fi_cntr_attr {
        events: u32,
        wait_obj: u32,
        wait_set: Ptr,
        flags: u64,
    }
    struct EqAttr = fi_eq_attr {
        size: usize,
        flags: u64,
        wait_obj: u32,
        signaling_vector: c_int,
        wait_set: Ptr,
    }
    struct MrAttr = fi_mr_attr {
        mr_iov: *const iovec,
        iov_count: usize,
        access: u64,
        offset: u64,
        requested_key: u64,
        context: Ptr,
        auth_key_size: usize,
        auth_key: Ptr,
        iface: u32,
        device: u64,
    }
    struct Msg = fi_msg {
        msg_iov: *const iovec,
        desc: Ptr,
        iov_count: usize,
        addr: u64,
        context: Ptr,
        data: u64,
    }
    struct MsgTagged = fi_msg_tagged {
        msg_iov: *const iovec,
        desc: Ptr,
        iov_count: usize,
        addr: u64,
        tag: u64,
        ignore: u64,
        context: Ptr,
        data: u64,
    }
    struct RmaIov = fi_rma_iov {
        addr: u64,
        len: usize,
        key: u64,
    }
    struct MsgRma = fi_msg_rma {
        msg_iov: *const iovec,
        desc: Ptr,
        iov_count: usize,
        addr: u64,
        rma_iov: *const RmaIov,
        rma_iov_count: usize,
        context: Ptr,
        data: u64,
    }
    struct Ioc = fi_ioc {
        addr: Ptr,
        count: usize,
    }
    struct RmaIoc = fi_rma_ioc {
        addr: u64,
        count: usize,
        key: u64,
    }
    struct MsgAtomic = fi_msg_atomic {
        msg_iov: *const Ioc,
        desc: Ptr,
        iov_count: usize,
        addr: u64,
        rma_iov: *const RmaIoc,
        rma_iov_count: usize,
        datatype: u32,
        op: u32,
        context: Ptr,
        data: u64,
    }
    struct AtomicAttr = fi_atomic_attr {
        count: usize,
        size: usize,
    }
    struct CqEntry = fi_cq_entry {
        op_context: usize,
    }
    struct CqMsgEntry = fi_cq_msg_entry {
        op_context: usize,
        flags: u64,
        len: usize,
    }
    struct CqDataEntry = fi_cq_data_entry {
        op_context: usize,
        flags: u64,
        len: usize,
        buf: usize,
        data: u64,
    }
    struct CqTaggedEntry = fi_cq_tagged_entry {
        op_context: usize,
        flags: u64,
        len: usize,
        buf: usize,
        data: u64,
        tag: u64,
    }
    struct CqErrEntry = fi_cq_err_entry {
        op_context: usize,
        flags: u64,
        len: usize,
        buf: usize,
        data: u64,
        tag: u64,
        olen: usize,
        err: c_int,
        prov_errno: c_int,
        err_data: *mut c_void,
        err_data_size: usize,
    }
}
