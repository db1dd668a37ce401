//! Spares MPICH the yield that follows each of its polls.
//!
//! That adds a system call to every round of a wait, and to the latency of each message. No setting turns it off. So its
//! library's pointer to `sched_yield` is redirected here. The endpoint's own poll yields where the core is shared, and a yield
//! that follows no poll stays.

use std::ffi::c_int;
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use emx_link::imports;

/// How the libraries of MPICH's ABI are named.
const FILES: [&str; 2] = ["libmpi.so.12", "libmpich.so.12"];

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

pub fn redirect() {
    static ONCE: Once = Once::new();
    // SAFETY: it has the type of `sched_yield`, and the provider is never unloaded.
    ONCE.call_once(|| unsafe { imports::redirect(&FILES, c"sched_yield", yield_unless_polled as *const ()) });
}
