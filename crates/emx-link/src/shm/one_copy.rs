//! Reading a body straight from the sender's memory.
//!
//! The reader takes the body and then the sender's *pass*, a random word, in one system call. A
//! pass that matches proves that the pid still names the sender, and that the sender had not
//! withdrawn the body by the time that the last byte of it was read.

use std::sync::atomic::{AtomicU64, Ordering, fence};
use std::{hint, io, ptr};

use crate::interfaces::random;
use crate::sys::check;

/// The kernel cuts a call short at 2 GiB.
const MOST_AT_ONCE: usize = 1 << 30;

#[derive(Debug)]
pub(super) struct Pass(Box<AtomicU64>);

impl Pass {
    pub(super) fn new() -> io::Result<Self> {
        let mut bytes = [0; 8];
        random(&mut bytes)?;
        Ok(Self(Box::new(AtomicU64::new(u64::from_ne_bytes(bytes)))))
    }

    pub(super) fn address(&self) -> u64 {
        self.0.as_ptr().expose_provenance() as u64
    }

    pub(super) fn value(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }

    pub(super) fn change(&mut self) {
        // An odd step comes back to no earlier value in 2^64 changes.
        self.0.store(self.value().wrapping_add(0x9e37_79b9_7f4a_7c15), Ordering::Relaxed);
        // The store is for another process: it must be made, and seen before any change to a body.
        hint::black_box(&*self.0);
        fence(Ordering::SeqCst);
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        self.change();
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fetched {
    Whole,
    Failed,
    /// The kernel does not let us read this process.
    Forbidden,
}

pub(super) fn fetch(pid: libc::pid_t, mut at: u64, pass_at: u64, pass: u64, mut into: &mut [u8]) -> Fetched {
    let remote = |at: u64, iov_len| libc::iovec { iov_base: ptr::without_provenance_mut(at as usize), iov_len };
    let local = |bytes: &mut [u8]| libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
    loop {
        let (part, rest) = into.split_at_mut(into.len().min(MOST_AT_ONCE));
        let mut seen = [0; 8];
        let from = [remote(at, part.len()), remote(pass_at, seen.len())];
        let to = [local(part), local(&mut seen)];
        // SAFETY: `to` describes two buffers that we may write. The kernel checks `from`.
        match check(unsafe { libc::process_vm_readv(pid, to.as_ptr(), 2, from.as_ptr(), 2, 0) }) {
            Ok(read) if read as usize == part.len() + seen.len() && seen == pass.to_ne_bytes() => {}
            Err(error) if matches!(error.raw_os_error(), Some(libc::EPERM | libc::EACCES | libc::ENOSYS)) => {
                return Fetched::Forbidden;
            }
            _ => return Fetched::Failed,
        }
        if rest.is_empty() {
            return Fetched::Whole;
        }
        (at, into) = (at.wrapping_add(MOST_AT_ONCE as u64), rest);
    }
}
