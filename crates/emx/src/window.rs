//! Memory that peers may read and change.

use std::fmt;
use std::hash::{BuildHasher, RandomState};

use emx_core::{Context, Memory, Rights};

use crate::operation::{reap, without_unwinding};
use crate::{Endpoint, Error, Remote, Result};

/// Bytes that peers put to, get from and apply atomics to, through a [`Remote`], while this end does anything else.
///
/// The window owns its memory, and its owner goes through [`local`](Self::local) just as peers do, so no reference
/// to bytes that may change ever exists. Dropping it closes it. If it is forgotten, it stays open and is never freed.
///
/// ```
/// # let open = || emx::Endpoint::builder().interfaces("lo").open();
/// # let (owner, visitor) = (open()?, open()?);
/// let window = owner.open_window(vec![0; 4096])?;
///
/// // The visitor needs the owner's address and the window's key.
/// let remote = visitor.remote(visitor.add_peer(&owner.address())?, window.key());
/// remote.put(100, "hello")?;
/// assert_eq!(remote.fetch(0, emx::Atomic::Add, 5_u64)?, 0);
///
/// let bytes = window.close();
/// assert_eq!((bytes[0], &bytes[100..105]), (5, &b"hello"[..]));
/// # Ok::<(), emx::Error>(())
/// ```
pub struct Window<'a> {
    endpoint: &'a Endpoint,
    key: u64,
    /// Not touched while the window is open.
    bytes: Vec<u8>,
}

impl Endpoint {
    /// Lets every peer that knows the window's key read and change `bytes`.
    pub fn open_window(&self, bytes: Vec<u8>) -> Result<Window<'_>> {
        Window::open(self, bytes, Rights { read: true, write: true })
    }

    /// As [`open_window`](Self::open_window), and nobody can change the bytes.
    pub fn open_read_only_window(&self, bytes: Vec<u8>) -> Result<Window<'_>> {
        Window::open(self, bytes, Rights { read: true, write: false })
    }
}

impl<'a> Window<'a> {
    fn open(endpoint: &'a Endpoint, mut bytes: Vec<u8>, rights: Rights) -> Result<Self> {
        // Each `RandomState` has keys of its own, from the system's randomness.
        let key = RandomState::new().hash_one(());
        // SAFETY: the vector is neither touched nor freed until the engine says that the window is free.
        let memory = unsafe { Memory::new(bytes.as_mut_ptr(), bytes.len()) };
        without_unwinding(|| {
            endpoint.core.lock().engine(|engine| engine.open_window(key, memory, rights, Context::default()))
        })
        .map_err(Error::core)?;
        Ok(Self { endpoint, key, bytes })
    }

    /// What peers name the window by. It is random, so a key of a closed window opens no later one.
    pub fn key(&self) -> u64 {
        self.key
    }

    /// Its length in bytes.
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// The owner's own way to the bytes. Its atomics are atomic with those of peers.
    pub fn local(&self) -> Result<Remote<'a>> {
        Ok(self.endpoint.remote(self.endpoint.add_peer(&self.endpoint.address())?, self.key))
    }

    /// Denies all further accesses, waits for those that have begun, and gives the bytes back.
    pub fn close(mut self) -> Vec<u8> {
        self.wait_until_free();
        std::mem::take(&mut self.bytes)
    }

    fn wait_until_free(&self) {
        let mut seen = None;
        without_unwinding(|| {
            self.endpoint.until(|guard| {
                reap(guard);
                let changed = seen.replace(guard.events()) != Some(guard.events());
                (changed && guard.engine(|engine| engine.close_window(self.key))).then_some(())
            });
        });
    }
}

impl Drop for Window<'_> {
    fn drop(&mut self) {
        self.wait_until_free();
    }
}

impl fmt::Debug for Window<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Window").field("len", &self.len()).finish_non_exhaustive()
    }
}
