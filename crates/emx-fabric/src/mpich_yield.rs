//! Spares MPICH the yield that follows each of its polls.
//!
//! That adds a system call to every round of a wait, and to the latency of each message. No setting turns it off. So its
//! library's pointer to `sched_yield` is redirected here. The endpoint's own poll yields where the core is shared, and a yield
//! that follows no poll stays.

use std::ffi::{CStr, c_int, c_void};
use std::sync::Once;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

/// How the libraries of MPICH's ABI are named.
const FILES: [&[u8]; 2] = [b"libmpi.so.12", b"libmpich.so.12"];

/// Whether a completion queue has been read since the last yield. Between threads, it only moves a yield.
static POLLED: AtomicBool = AtomicBool::new(false);

#[inline(always)]
pub fn note_read() {
    POLLED.store(true, Relaxed);
}

extern "C" fn yield_unless_polled() -> c_int {
    if POLLED.load(Relaxed) {
        POLLED.store(false, Relaxed);
    } else {
        std::thread::yield_now();
    }
    0
}

/// The provider is never unloaded, so the pointer stays good.
pub fn redirect() {
    static ONCE: Once = Once::new();
    // SAFETY: the callback has the type that the call asks for, and ignores its data.
    ONCE.call_once(|| _ = unsafe { libc::dl_iterate_phdr(Some(redirect_in), std::ptr::null_mut()) });
}

/// Looks only among the pointers that were bound at load time. Where there is none, or it cannot be written, all yields stay.
unsafe extern "C" fn redirect_in(object: *mut libc::dl_phdr_info, _: usize, _: *mut c_void) -> c_int {
    // SAFETY: the loader describes an object that stays loaded during the call. Its RELRO segment is mapped and aligned, and the
    // loader has made the whole pages of it read-only, as they are left. A word there that equals a function's address points to it.
    unsafe {
        let (object, page) = (&*object, libc::sysconf(libc::_SC_PAGESIZE) as usize);
        let name = CStr::from_ptr(object.dlpi_name).to_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        let headers = std::slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into());
        let is_mpich = FILES.iter().any(|file| name.starts_with(file));
        for relro in headers.iter().filter(|header| is_mpich && header.p_type == libc::PT_GNU_RELRO) {
            let start = (object.dlpi_addr + relro.p_vaddr) as usize;
            let end = (start + relro.p_memsz as usize) / page * page;
            for at in (start.next_multiple_of(size_of::<usize>())..end).step_by(size_of::<usize>()) {
                let (word, its_page) = (at as *mut usize, (at / page * page) as *mut c_void);
                if word.read() == libc::sched_yield as *const () as usize
                    && libc::mprotect(its_page, page, libc::PROT_READ | libc::PROT_WRITE) == 0
                {
                    AtomicUsize::from_ptr(word).store(yield_unless_polled as *const () as usize, Relaxed);
                    libc::mprotect(its_page, page, libc::PROT_READ);
                }
            }
        }
    }
    0
}
