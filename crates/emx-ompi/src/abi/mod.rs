//! Open MPI's internal binary interface: BTL 3.1 of series 4.1 and BTL 3.3 of series 5.0.
//!
//! A struct here has only the leading fields on which both series and all build options agree. `host` checks at run
//! time what depends on the build.
#![allow(dead_code, non_snake_case, reason = "these are the fields that C has, in its order")]

use std::ffi::{c_char, c_int, c_void};

#[cfg(test)]
mod tests;

/// Declares C constants, and for tests the C expressions that must hold of them.
macro_rules! constants {
    ($($ty:ty { $($name:ident = $value:expr,)+ })+) => {
        $($(pub const $name: $ty = $value;)+)+

        #[cfg(test)]
        fn constant_facts() -> Vec<String> {
            vec![$($(format!("{} == {}", stringify!($name), $name),)+)+]
        }
    };
}

/// Declares C structs, and for tests the C type and the expressions that must hold of its layout. A field after `..`
/// has no name in C.
macro_rules! structs {
    ($($(#[$meta:meta])* struct $name:ident = $c:ident { $($field:ident: $ty:ty,)+ $(.. $rest:ident: $rest_ty:ty,)? })+) => {
        $(
            $(#[$meta])*
            #[repr(C)]
            #[derive(Clone, Copy)]
            pub struct $name {
                $(pub $field: $ty,)+
                $(pub $rest: $rest_ty,)?
            }
        )+

        #[cfg(test)]
        fn layout_facts() -> Vec<(&'static str, String)> {
            vec![$($((stringify!($c), format!(
                "FIELD({}, {}, {}, {})",
                stringify!($c),
                stringify!($field).trim_end_matches('_'),
                std::mem::offset_of!($name, $field),
                size_of::<$ty>(),
            )),)+)+]
        }
    };
}

pub type Ptr = *mut c_void;

constants! {
    c_int {
        OPAL_SUCCESS = 0,
        OPAL_ERROR = -1,
        OPAL_ERR_OUT_OF_RESOURCE = -2,
        OPAL_ERR_NOT_SUPPORTED = -8,
        OPAL_ERR_UNREACH = -12,
        OPAL_ERR_NOT_AVAILABLE = -16,
        MCA_BASE_FRAMEWORK_FLAG_REGISTERED = 2,
        MCA_BASE_FRAMEWORK_FLAG_OPEN = 8,
        MCA_BASE_VAR_TYPE_STRING = 5,
        MCA_BASE_VAR_FLAG_SETTABLE = 4,
        MCA_BASE_VAR_SCOPE_ALL_EQ = 6,
        OPAL_INFO_LVL_2 = 1,
        OMPI_REQUEST_ACTIVE = 2,
        MPI_ANY_TAG = -1,
        MCA_BTL_ERROR_FLAGS_FATAL = 1,
        MCA_BTL_ATOMIC_FLAG_32BIT = 1,
        MCA_BTL_ATOMIC_ADD = 0x01,
        MCA_BTL_ATOMIC_AND = 0x11,
        MCA_BTL_ATOMIC_OR = 0x12,
        MCA_BTL_ATOMIC_XOR = 0x14,
        MCA_BTL_ATOMIC_SWAP = 0x1a,
    }
    u32 {
        MCA_BTL_FLAGS_SEND = 0x1,
        MCA_BTL_FLAGS_PUT = 0x2,
        MCA_BTL_FLAGS_GET = 0x4,
        MCA_BTL_FLAGS_ATOMIC_OPS = 0x8000,
        MCA_BTL_FLAGS_ATOMIC_FOPS = 0x1_0000,
        MCA_BTL_EXCLUSIVITY_DEFAULT = 1024,
        MCA_BTL_DES_FLAGS_BTL_OWNERSHIP = 0x2,
        MCA_BTL_DES_SEND_ALWAYS_CALLBACK = 0x4,
        MCA_BTL_REG_FLAG_LOCAL_WRITE = 0x1,
        MCA_BTL_REG_FLAG_REMOTE_READ = 0x2,
        MCA_BTL_REG_FLAG_REMOTE_WRITE = 0x4,
        MCA_BTL_REG_FLAG_REMOTE_ATOMIC = 0x8,
        MCA_BTL_ATOMIC_SUPPORTS_ADD = 0x1,
        MCA_BTL_ATOMIC_SUPPORTS_AND = 0x200,
        MCA_BTL_ATOMIC_SUPPORTS_OR = 0x400,
        MCA_BTL_ATOMIC_SUPPORTS_XOR = 0x800,
        MCA_BTL_ATOMIC_SUPPORTS_SWAP = 0x1_0000,
        MCA_BTL_ATOMIC_SUPPORTS_32BIT = 0x100_0000,
        MCA_BTL_ATOMIC_SUPPORTS_CSWAP = 0x1000_0000,
        MCA_BTL_ATOMIC_SUPPORTS_GLOB = 0x2000_0000,
        CONVERTOR_NO_OP = 0x10_0000,
    }
    u16 {
        OPAL_PROC_ON_HOST = 0x4,
    }
    u8 {
        MCA_BTL_TAG_BTL = 0x20,
        MCA_BTL_NO_ORDER = 255,
    }
    usize {
        MPI_MAX_LIBRARY_VERSION_STRING = 256,
    }
}

/// Only in series 5.0.
pub const MCA_BTL_FLAGS_RDMA_REMOTE_COMPLETION: u32 = 0x80_0000;
/// The flags of a convertor whose buffer is a GPU's, which the two series name differently.
pub const CONVERTOR_ON_DEVICE: u32 = 0x1040_0000;
pub const MCA_BTL_ENDPOINT_ANY: Endpoint = Endpoint(usize::MAX);
/// More bytes than follow [`Module`] in any build.
pub const MODULE_TAIL_MAX: usize = 512;
/// The `req_complete` of a request that has completed.
pub const REQUEST_COMPLETED: usize = 1;
/// In 5.0 these are PMIx's numbers, and in 4.1 OPAL's own.
pub const PMIX_GLOBAL: u8 = 3;
pub const PMIX_BYTE_OBJECT: u16 = 27;
pub const OPAL_BYTE_OBJECT: u8 = 20;
/// These two are the same in both.
pub const PMIX_UNDEF: u8 = 0;
pub const PMIX_INT: u8 = 6;

/// A BTL's name for a peer. It is a pointer in C, but only the BTL that made it looks inside.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Endpoint(pub usize);

pub type Phase = Option<extern "C" fn() -> c_int>;
pub type AddProcs = unsafe extern "C" fn(*mut Module, usize, *const *const Proc, *mut Endpoint, Ptr) -> c_int;
pub type OnError = unsafe extern "C" fn(*mut Module, c_int, *const Proc, *const c_char);
pub type OnSent = unsafe extern "C" fn(*mut Module, Endpoint, *mut Descriptor, c_int);
pub type OnAccessed = unsafe extern "C" fn(*mut Module, Endpoint, Ptr, Ptr, Ptr, Ptr, c_int);
pub type OnFragment4 = unsafe extern "C" fn(*mut Module, u8, *mut Descriptor, Ptr);
pub type OnFragment5 = unsafe extern "C" fn(*mut Module, *const ReceiveDescriptor);
pub type Alloc = unsafe extern "C" fn(*mut Module, Endpoint, u8, usize, u32) -> *mut Descriptor;
pub type PrepareSource =
    unsafe extern "C" fn(*mut Module, Endpoint, *mut Convertor, u8, usize, *mut usize, u32) -> *mut Descriptor;
pub type SendInline = unsafe extern "C" fn(
    *mut Module,
    Endpoint,
    *mut Convertor,
    *const u8,
    usize,
    usize,
    u8,
    u32,
    u8,
    *mut *mut Descriptor,
) -> c_int;
pub type Transfer =
    unsafe extern "C" fn(*mut Module, Endpoint, Ptr, u64, Ptr, Ptr, usize, c_int, c_int, OnAccessed, Ptr, Ptr) -> c_int;
pub type Atomic =
    unsafe extern "C" fn(*mut Module, Endpoint, u64, Ptr, c_int, u64, c_int, c_int, OnAccessed, Ptr, Ptr) -> c_int;
/// `Third` is the operation of a fetching atomic, or the comparand of a compare-and-swap.
pub type FetchingAtomic<Third> = unsafe extern "C" fn(
    *mut Module,
    Endpoint,
    Ptr,
    u64,
    Ptr,
    Ptr,
    Third,
    u64,
    c_int,
    c_int,
    OnAccessed,
    Ptr,
    Ptr,
) -> c_int;

structs! {
    struct Class = opal_class_t {
        cls_name: *const c_char,
        cls_parent: *const Class,
        cls_construct: Ptr,
        cls_destruct: Ptr,
        cls_initialized: c_int,
        cls_depth: c_int,
        cls_construct_array: Ptr,
        cls_destruct_array: *const Option<unsafe extern "C" fn(Ptr)>,
        cls_sizeof: usize,
    }
    struct Object = opal_object_t {
        obj_class: *const Class,
        obj_reference_count: i32,
    }
    struct ListItem = opal_list_item_t {
        super_: Object,
        opal_list_next: *mut ListItem,
        opal_list_prev: *mut ListItem,
        item_free: i32,
    }
    struct List = opal_list_t {
        super_: Object,
        opal_list_sentinel: ListItem,
        opal_list_length: usize,
    }
    struct FreeListItem = opal_free_list_item_t {
        super_: ListItem,
        registration: Ptr,
        ptr: Ptr,
    }
    struct Framework = mca_base_framework_t {
        framework_project: *const c_char,
        framework_name: *const c_char,
        framework_description: *const c_char,
        framework_register: Ptr,
        framework_open: Ptr,
        framework_close: Ptr,
        framework_flags: c_int,
        framework_refcnt: c_int,
        framework_static_components: Ptr,
        framework_selection: *mut c_char,
        framework_verbose: c_int,
        framework_output: c_int,
        framework_components: List,
    }
    struct Component = mca_base_component_t {
        mca_major_version: c_int,
        mca_minor_version: c_int,
        mca_release_version: c_int,
        mca_project_name: [u8; 16],
        mca_project_major_version: c_int,
        mca_project_minor_version: c_int,
        mca_project_release_version: c_int,
        mca_type_name: [u8; 32],
        mca_type_major_version: c_int,
        mca_type_minor_version: c_int,
        mca_type_release_version: c_int,
        mca_component_name: [u8; 64],
        mca_component_major_version: c_int,
        mca_component_minor_version: c_int,
        mca_component_release_version: c_int,
        mca_open_component: Phase,
        mca_close_component: Phase,
        mca_query_component: Phase,
        mca_register_component_params: Phase,
        mca_component_flags: i32,
        reserved: [u8; 28],
    }
    struct ComponentItem = mca_base_component_list_item_t {
        super_: ListItem,
        cli_component: *const Component,
    }
    struct BtlComponent = mca_btl_base_component_t {
        btl_version: Component,
        btl_data: [u32; 9],
        btl_init: unsafe extern "C" fn(*mut c_int, bool, bool) -> *mut *mut Module,
        btl_progress: extern "C" fn() -> c_int,
    }
    struct HookComponent = ompi_hook_base_component_t {
        hookm_version: Component,
        hookm_data: [u32; 9],
        .. callbacks: [Phase; 12],
    }
    struct ModuleItem = mca_btl_base_selected_module_t {
        super_: ListItem,
        btl_component: *const Component,
        btl_module: *mut Module,
    }
    /// The fields after these depend on the series and on CUDA. All may be zero.
    struct Module = mca_btl_base_module_t {
        btl_component: *const BtlComponent,
        btl_eager_limit: usize,
        btl_rndv_eager_limit: usize,
        btl_max_send_size: usize,
        btl_rdma_pipeline_send_length: usize,
        btl_rdma_pipeline_frag_size: usize,
        btl_min_rdma_pipeline_size: usize,
        btl_exclusivity: u32,
        btl_latency: u32,
        btl_bandwidth: u32,
        btl_flags: u32,
        btl_atomic_flags: u32,
        btl_registration_handle_size: usize,
        btl_get_limit: usize,
        btl_get_alignment: usize,
        btl_put_limit: usize,
        btl_put_alignment: usize,
        btl_get_local_registration_threshold: usize,
        btl_put_local_registration_threshold: usize,
        btl_add_procs: AddProcs,
        btl_del_procs: extern "C" fn(*mut Module, usize, Ptr, Ptr) -> c_int,
        btl_register: Ptr,
        btl_finalize: unsafe extern "C" fn(*mut Module) -> c_int,
        btl_alloc: Alloc,
        btl_free: unsafe extern "C" fn(*mut Module, *mut Descriptor) -> c_int,
        btl_prepare_src: PrepareSource,
        btl_send: unsafe extern "C" fn(*mut Module, Endpoint, *mut Descriptor, u8) -> c_int,
        btl_sendi: Option<SendInline>,
        btl_put: Option<Transfer>,
        btl_get: Option<Transfer>,
        btl_dump: Ptr,
        btl_atomic_op: Option<Atomic>,
        btl_atomic_fop: Option<FetchingAtomic<c_int>>,
        btl_atomic_cswap: Option<FetchingAtomic<u64>>,
        btl_register_mem: Option<unsafe extern "C" fn(*mut Module, Endpoint, Ptr, usize, u32) -> Ptr>,
        btl_deregister_mem: Option<unsafe extern "C" fn(*mut Module, Ptr) -> c_int>,
        btl_mpool: Ptr,
        btl_register_error: Option<extern "C" fn(*mut Module, OnError) -> c_int>,
    }
    struct Segment = mca_btl_base_segment_t {
        seg_addr: *mut u8,
        seg_len: u64,
    }
    struct Descriptor = mca_btl_base_descriptor_t {
        super_: FreeListItem,
        des_segments: *mut Segment,
        des_segment_count: usize,
        des_cbfunc: Option<OnSent>,
        des_cbdata: Ptr,
        des_context: Ptr,
        des_flags: u32,
        order: u8,
    }
    /// Only in series 5.0.
    struct ReceiveDescriptor = mca_btl_base_receive_descriptor_t {
        endpoint: Endpoint,
        des_segments: *const Segment,
        des_segment_count: usize,
        tag: u8,
        cbdata: Ptr,
    }
    /// What to call with a fragment of one tag: an [`OnFragment4`] or an [`OnFragment5`].
    struct Trigger = mca_btl_active_message_callback_t {
        cbfunc: Ptr,
        cbdata: Ptr,
    }
    struct Convertor = opal_convertor_t {
        super_: Object,
        remoteArch: u32,
        flags: u32,
        local_size: usize,
    }
    #[derive(Debug, PartialEq, Eq, Hash)]
    struct Name = opal_process_name_t {
        jobid: u32,
        vpid: u32,
    }
    struct Proc = opal_proc_t {
        super_: ListItem,
        proc_name: Name,
        proc_arch: u32,
        proc_flags: u16,
    }
    struct Request = ompi_request_t {
        super_: FreeListItem,
        req_type: c_int,
        req_status: [u64; 3],
        req_complete: usize,
        req_state: c_int,
    }
    /// Only in series 4.1, with the data as a byte object.
    struct OpalValue = opal_value_t {
        super_: ListItem,
        key: *const c_char,
        type_: u8,
        .. data: OpalBytes,
    }
    struct OpalBytes = opal_byte_object_t {
        size: i32,
        bytes: *const u8,
    }
    /// Only in series 5.0, with the data as a byte object.
    struct PmixValue = pmix_value_t {
        type_: u16,
        .. data: PmixBytes,
    }
    struct PmixBytes = pmix_byte_object_t {
        bytes: *const u8,
        size: usize,
    }
    struct PmixInfo = pmix_info_t {
        key: [u8; 512],
        flags: u32,
        value: PmixNumber,
    }
    struct PmixProc = pmix_proc_t {
        nspace: [c_char; 256],
        rank: u32,
    }
}

/// A whole `pmix_value_t`, with the data as an `int`.
#[repr(C, align(8))]
#[derive(Clone, Copy, Default)]
pub struct PmixNumber {
    pub type_: u16,
    pub padding: [u16; 3],
    pub data: [c_int; 6],
}

/// Only in series 4.1: the start of `opal_pmix_base_module_t`.
#[repr(C)]
pub struct OpalPmix {
    earlier: [Ptr; 8],
    pub put: unsafe extern "C" fn(c_int, *const OpalValue) -> c_int,
    pub get: unsafe extern "C" fn(*const Name, *const c_char, Ptr, *mut *mut OpalValue) -> c_int,
}

/// The fields of `opal_free_list_t` between its LIFO and its mutex.
#[repr(C)]
pub struct FreeListSizes {
    fl_max_to_alloc: usize,
    pub fl_num_allocated: usize,
    pub fl_num_per_alloc: usize,
    fl_num_waiting: usize,
    pub fl_frag_size: usize,
    pub fl_frag_alignment: usize,
    fl_payload_buffer: [usize; 2],
    pub fl_frag_class: *const Class,
    fl_mpool: Ptr,
    fl_rcache: Ptr,
}

/// The bytes of `mca_pml_base_request_t` between its `ompi_request_t` and its convertor.
pub const BEFORE_CONVERTOR: usize = 32;

/// The fields of `mca_pml_base_request_t` after its convertor.
#[repr(C)]
pub struct RequestEnvelope {
    req_addr: Ptr,
    req_count: usize,
    pub req_peer: i32,
    pub req_tag: i32,
    pub req_proc: *const Proc,
    req_sequence: u64,
}

/// The fields of `mca_pml_ob1_rdma_frag_t` that come just before its `remote_handle`. No installed header has them.
#[repr(C)]
pub struct RdmaFragment {
    pub rdma_req: *const u8,
    retries: u32,
    cbfunc: Ptr,
    pub rdma_offset: u64,
    pub local_address: Ptr,
    local_handle: Ptr,
    pub remote_address: u64,
}
