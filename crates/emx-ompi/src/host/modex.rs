//! The modex, by which the launcher gives each rank the others' addresses.

use std::ffi::{CStr, c_char, c_int};
use std::{ptr, slice};

use super::{Library, Series, list};
use crate::abi::*;

const KEY: &CStr = c"btl.emx";

/// How long the launcher may take to fetch a rank's data. It would wait for ever for a key that the rank never gave.
const FETCH_SECONDS: c_int = 60;

/// What PMIx is told to do about a key that this host's launcher lacks.
#[derive(Clone, Copy)]
enum Missing {
    GiveUp,
    Fetch,
}

pub struct Modex {
    calls: Calls,
    /// The key under which `btl/tcp` publishes.
    tcp_key: &'static CStr,
}

enum Calls {
    /// Series 4.1 has a layer of its own over PMIx and Slurm's PMI.
    Opal(*const OpalPmix),
    Pmix {
        put: unsafe extern "C" fn(u8, *const c_char, *const PmixValue) -> c_int,
        get: unsafe extern "C" fn(*const PmixProc, *const c_char, Ptr, usize, *mut *mut PmixValue) -> c_int,
        namespace_of: unsafe extern "C" fn(*mut c_char, u32) -> c_int,
    },
}

impl Modex {
    pub fn new(library: Library, series: Series) -> Result<Self, String> {
        let calls = match series {
            Series::V4_1 => Calls::Opal(library.symbol(c"opal_pmix")?),
            Series::V5_0 => Calls::Pmix {
                put: library.symbol(c"PMIx_Put")?,
                get: library.symbol(c"PMIx_Get")?,
                namespace_of: library.symbol(c"opal_pmix_convert_jobid")?,
            },
        };
        Ok(Self { calls, tcp_key: if series == Series::V4_1 { c"btl.tcp.4.1" } else { c"btl.tcp.5.0" } })
    }

    /// Offers `bytes` to all ranks, and says whether that worked.
    ///
    /// # Safety
    ///
    /// Open MPI is starting its BTLs.
    pub unsafe fn publish(&self, bytes: &[u8]) -> bool {
        // SAFETY: the launcher is connected by now. Both calls copy the value, and read only the fields set here.
        let status = unsafe {
            match self.calls {
                Calls::Opal(pmix) => {
                    let data = OpalBytes { size: bytes.len() as i32, bytes: bytes.as_ptr() };
                    let value =
                        OpalValue { super_: std::mem::zeroed(), key: KEY.as_ptr(), type_: OPAL_BYTE_OBJECT, data };
                    ((*pmix).put)(PMIX_GLOBAL.into(), &value)
                }
                Calls::Pmix { put, .. } => {
                    let data = PmixBytes { bytes: bytes.as_ptr(), size: bytes.len() };
                    put(PMIX_GLOBAL, KEY.as_ptr(), &PmixValue { type_: PMIX_BYTE_OBJECT, data })
                }
            }
        };
        status == OPAL_SUCCESS
    }

    /// What a rank has published. It may wait for the launcher. `has_tcp`: whether the job has `btl/tcp`.
    ///
    /// # Safety
    ///
    /// Open MPI has exchanged the modex, and is not finalized.
    pub unsafe fn look_up(&self, rank: Name, has_tcp: bool) -> Option<Vec<u8>> {
        // SAFETY: the caller's promise.
        let get = |key, missing| unsafe { self.get(rank, key, missing) };
        get(KEY, Missing::GiveUp).or_else(|| {
            // A rank's data may not be here yet, even after a fence. It comes all at once, so a key that every rank has
            // shows that ours will not follow.
            let is_here = has_tcp && get(self.tcp_key, Missing::Fetch).is_some();
            get(KEY, if is_here { Missing::GiveUp } else { Missing::Fetch })
        })
    }

    /// # Safety
    ///
    /// As for [`Modex::look_up`], and the key is a BTL's.
    unsafe fn get(&self, rank: Name, key: &CStr, missing: Missing) -> Option<Vec<u8>> {
        let (directive, type_) = match missing {
            // A directive with no value is true.
            Missing::GiveUp => (c"pmix.immediate", PMIX_UNDEF),
            Missing::Fetch => (c"pmix.timeout", PMIX_INT),
        };
        // SAFETY: a BTL's value is a byte object. It is ours to free.
        unsafe {
            match self.calls {
                Calls::Opal(pmix) => {
                    let data = OpalBytes { size: FETCH_SECONDS, bytes: ptr::null() };
                    let mut info = OpalValue { super_: std::mem::zeroed(), key: directive.as_ptr(), type_, data };
                    let (mut infos, mut value) = (std::mem::zeroed::<List>(), ptr::null_mut());
                    let infos = &raw mut infos;
                    list::clear(infos);
                    list::append(infos, (&raw mut info).cast());
                    if ((*pmix).get)(&rank, key.as_ptr(), infos.cast(), &mut value) != OPAL_SUCCESS {
                        return None;
                    }
                    let data = value.as_ref()?.data;
                    let bytes = slice::from_raw_parts(data.bytes, data.size as usize).to_vec();
                    release(value.cast());
                    Some(bytes)
                }
                Calls::Pmix { get, namespace_of, .. } => {
                    let (mut proc, mut value) = (PmixProc { nspace: [0; 256], rank: rank.vpid }, ptr::null_mut());
                    namespace_of(proc.nspace.as_mut_ptr(), rank.jobid);
                    let number = PmixNumber { type_: type_.into(), data: [FETCH_SECONDS; 6], ..Default::default() };
                    let mut info = PmixInfo { key: [0; 512], flags: 0, value: number };
                    info.key[..directive.count_bytes()].copy_from_slice(directive.to_bytes());
                    if get(&proc, key.as_ptr(), (&raw mut info).cast(), 1, &mut value) != OPAL_SUCCESS {
                        return None;
                    }
                    let data = value.as_ref()?.data;
                    let bytes = slice::from_raw_parts(data.bytes, data.size).to_vec();
                    libc::free(data.bytes.cast_mut().cast());
                    libc::free(value.cast());
                    Some(bytes)
                }
            }
        }
    }
}

/// # Safety
///
/// The object came from `OBJ_NEW`, and this is its only reference.
unsafe fn release(object: *mut Object) {
    // SAFETY: a class lists its destructors, and ends the list with null.
    unsafe {
        let destructors = (*(*object).obj_class).cls_destruct_array;
        (0..).map_while(|index| *destructors.add(index)).for_each(|destruct| destruct(object.cast()));
        libc::free(object.cast());
    }
}
