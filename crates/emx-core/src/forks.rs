//! Tells a forked child from its parent, with no system call.

use std::io;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// How many forks lie between the first [`Generation::current`] and this process.
static DEPTH: AtomicU32 = AtomicU32::new(0);

extern "C" fn in_child() {
    DEPTH.fetch_add(1, Relaxed);
}

/// A process, as opposed to its descendants.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Generation(u32);

impl Generation {
    pub fn current() -> io::Result<Self> {
        static STATUS: OnceLock<libc::c_int> = OnceLock::new();
        // SAFETY: the handler only adds to an atomic, which a child may do.
        match *STATUS.get_or_init(|| unsafe { libc::pthread_atfork(None, None, Some(in_child)) }) {
            0 => Ok(Self(DEPTH.load(Relaxed))),
            status => Err(io::Error::from_raw_os_error(status)),
        }
    }

    /// Makes it stand for this process.
    pub fn catch_up(&mut self) {
        self.0 = DEPTH.load(Relaxed);
    }

    #[inline]
    pub fn is_current(self) -> bool {
        self.0 == DEPTH.load(Relaxed)
    }
}
