//! Finds the library that has called into the provider.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::abi::Ptr;

/// More than the provider's own frames, even where nothing is inlined.
const FRAMES_MAX: usize = 64;
/// How the file names begin of MPICH's and Open MPI's libraries, and of Open MPI's plug-ins.
const MPI_FILES: [&str; 6] = ["libmpi.", "libmpi_", "libmpich", "libopen-pal.", "mca_btl_ofi.", "mca_mtl_ofi."];

/// The start and the file of the loaded object that holds `code`.
fn object_at(code: Ptr) -> Option<(Ptr, PathBuf)> {
    // SAFETY: `Dl_info` is plain pointers, and the name is copied while its object, which is on the stack, is loaded.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        let found = libc::dladdr(code, &mut info) != 0 && !info.dli_fname.is_null();
        found.then(|| (info.dli_fbase, OsStr::from_bytes(CStr::from_ptr(info.dli_fname).to_bytes()).into()))
    }
}

/// The file of the innermost function on this thread's stack that is not the provider's.
pub fn file() -> Option<PathBuf> {
    let (own, _) = object_at(file as Ptr)?;
    let mut frames = [std::ptr::null_mut(); FRAMES_MAX];
    // SAFETY: it writes no more than so many addresses.
    let depth = unsafe { libc::backtrace(frames.as_mut_ptr(), FRAMES_MAX as libc::c_int) };
    let objects = frames.into_iter().take(depth as usize).filter_map(object_at);
    // A sanitizer's `backtrace` adds a frame of its own before ours.
    objects.skip_while(|(start, _)| *start != own).find(|(start, _)| *start != own).map(|(_, file)| file)
}

/// Whether the caller is an MPI library, and not another user of libfabric in the same process.
pub fn is_mpi() -> bool {
    let name = |file: &Path| Some(file.file_name()?.to_str()?.to_owned());
    file().as_deref().and_then(name).is_some_and(|name| MPI_FILES.iter().any(|start| name.starts_with(start)))
}
