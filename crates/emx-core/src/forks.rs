//! Tells a forked child from its parent.

use std::io;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// How many forks lie between the first [`Process::current`] and this process.
static DEPTH: AtomicU32 = AtomicU32::new(0);

extern "C" fn in_child() {
    DEPTH.fetch_add(1, Relaxed);
}

/// A process, as opposed to its descendants.
#[derive(Clone, Copy, Debug)]
pub struct Process {
    depth: u32,
    pid: u32,
}

impl Process {
    pub(crate) fn current() -> io::Result<Self> {
        static STATUS: OnceLock<libc::c_int> = OnceLock::new();
        // SAFETY: the handler only adds to an atomic, which a child may do.
        match *STATUS.get_or_init(|| unsafe { libc::pthread_atfork(None, None, Some(in_child)) }) {
            0 => Ok(Self { depth: DEPTH.load(Relaxed), pid: std::process::id() }),
            status => Err(io::Error::from_raw_os_error(status)),
        }
    }

    /// Makes it stand for this process.
    pub(crate) fn catch_up(&mut self) {
        self.depth = DEPTH.load(Relaxed);
        self.pid = std::process::id();
    }

    /// For the hot path: it makes no system call, and misses a child of `vfork` or `clone`, which run no handlers.
    #[inline]
    pub(crate) fn is_current(self) -> bool {
        self.depth == DEPTH.load(Relaxed)
    }

    /// Whether it stands for the calling process.
    pub fn is_this_process(self) -> bool {
        self.is_current() && self.pid == std::process::id()
    }
}
