//! The memory that operations read and fill.
//!
//! While an operation runs, its buffer is in three parts: raw [`Pieces`] for the engine, the [`Owner`] of any heap
//! memory, and a stub from which a borrow is rebuilt. No reference to the bytes exists meanwhile, and the owner is
//! one of a few known types, so the endpoint holds it without allocating and runs no caller's code under its lock.

use std::ptr::NonNull;
use std::sync::Arc;

use emx_core::Memory;

/// The bytes of a message to send.
///
/// | Kind | Types |
/// |---|---|
/// | Borrowed | `&T` where `T: AsRef<[u8]>`: `&[u8]`, `&[u8; N]`, `&Vec<u8>`, `&str` |
/// | Owned | `Vec<u8>`, `Box<[u8]>`, `Arc<[u8]>` |
/// | Vectored | a pair, an array or a `Vec` of buffers, which are sent as one message |
///
/// ```
/// # let endpoint = emx::Endpoint::builder().interfaces("lo").open()?;
/// # let peer = endpoint.add_peer(&endpoint.address())?;
/// endpoint.send(peer, 1, (&5_u32.to_le_bytes(), "hello"))?;
///
/// let (mut header, mut body) = ([0; 4], [0; 5]);
/// endpoint.receive(1, (&mut header, &mut body))?;
/// assert_eq!((u32::from_le_bytes(header), &body), (5, b"hello"));
/// # Ok::<(), emx::Error>(())
/// ```
///
/// The trait is sealed.
pub trait SendBuffer: Lend {}

/// Room for a message to receive.
///
/// | Kind | Types |
/// |---|---|
/// | Borrowed | `&mut T` where `T: AsMut<[u8]>`: `&mut [u8]`, `&mut [u8; N]`, `&mut Vec<u8>` |
/// | Owned | `Vec<u8>`, `Box<[u8]>` |
/// | Vectored | a pair, an array or a `Vec` of buffers, which are filled in turn |
///
/// A `Vec<u8>` has room for its length, not its capacity, and keeps that length.
/// [`Envelope::len`](crate::Envelope::len) says how much of it the message filled.
///
/// The trait is sealed.
pub trait ReceiveBuffer: Lend {}

/// The pieces stay valid while the owner lives and the lifetimes in `Self` last, wherever the owner is moved.
/// They are writable for a [`ReceiveBuffer`].
pub trait Lend: Sized {
    #[doc(hidden)]
    type Stub;

    #[doc(hidden)]
    fn lend(self, pieces: &mut Pieces) -> (Owner, Self::Stub);

    /// # Safety
    /// Both come from one call of `lend`, and its pieces are no longer used.
    #[doc(hidden)]
    unsafe fn restore(owner: Owner, stub: Self::Stub) -> Self;
}

#[derive(Default)]
pub enum Owner {
    #[default]
    Caller,
    Vec(Vec<u8>),
    Arc(Arc<[u8]>),
    Several(Vec<Owner>),
}

impl Owner {
    /// Allocates only where some piece is owned.
    fn several<const N: usize>(owners: [Owner; N]) -> Self {
        if owners.iter().all(|owner| matches!(owner, Self::Caller)) {
            Self::Caller
        } else {
            Self::Several(owners.into())
        }
    }

    fn owns_all(&self) -> bool {
        match self {
            Self::Caller => false,
            Self::Several(parts) => parts.iter().all(Self::owns_all),
            _ => true,
        }
    }

    /// Gives the owners of the pieces in turn.
    fn parts(self) -> impl FnMut() -> Owner {
        let mut parts = if let Self::Several(parts) = self { parts } else { Vec::new() }.into_iter();
        move || parts.next().unwrap_or_default()
    }
}

#[derive(Default)]
pub struct Pieces {
    first: Option<(*mut u8, usize)>,
    more: Vec<(*mut u8, usize)>,
}

impl Pieces {
    #[inline]
    fn push(&mut self, start: *mut u8, len: usize) {
        match self.first {
            None => self.first = Some((start, len)),
            Some(_) => self.more.push((start, len)),
        }
    }

    /// # Safety
    /// The pieces stay valid until the operation that is given the memory ends.
    #[inline]
    pub(crate) unsafe fn into_memory(self) -> Memory {
        let first = self.first.unwrap_or((std::ptr::null_mut(), 0));
        if self.more.is_empty() {
            // SAFETY: the caller's promise.
            unsafe { Memory::new(first.0, first.1) }
        } else {
            // SAFETY: the caller's promise.
            unsafe { Memory::vectored(std::iter::once(first).chain(self.more)) }
        }
    }
}

/// Memory to send from that is valid for as long as the owner lives. A buffer that borrows any of its bytes is copied.
#[inline]
pub(crate) fn keep(buffer: impl SendBuffer) -> (Owner, Memory) {
    let mut pieces = Pieces::default();
    let (mut owner, _borrows) = buffer.lend(&mut pieces);
    // SAFETY: the owner and the borrows last until it has been copied, or else the owner is all that it needs.
    let mut memory = unsafe { pieces.into_memory() };
    if !owner.owns_all() {
        let mut copy = memory.read(memory.size());
        // SAFETY: the owner that is returned with it holds the copy.
        memory = unsafe { Memory::new(copy.as_mut_ptr(), copy.len()) };
        owner = Owner::Vec(copy);
    }
    (owner, memory)
}

impl<T: AsRef<[u8]> + ?Sized> SendBuffer for &T {}
impl<T: AsRef<[u8]> + ?Sized> Lend for &T {
    type Stub = Self;

    #[inline]
    fn lend(self, pieces: &mut Pieces) -> (Owner, Self) {
        let bytes = T::as_ref(self);
        pieces.push(bytes.as_ptr().cast_mut(), bytes.len());
        (Owner::Caller, self)
    }

    #[inline]
    unsafe fn restore(_: Owner, stub: Self) -> Self {
        stub
    }
}

impl<T: AsMut<[u8]> + ?Sized> ReceiveBuffer for &mut T {}
impl<T: AsMut<[u8]> + ?Sized> Lend for &mut T {
    type Stub = NonNull<T>;

    #[inline]
    fn lend(self, pieces: &mut Pieces) -> (Owner, NonNull<T>) {
        let mut stub = NonNull::from(self);
        // SAFETY: it was a unique reference, and is not used again before `restore`.
        let bytes = T::as_mut(unsafe { stub.as_mut() });
        pieces.push(bytes.as_mut_ptr(), bytes.len());
        (Owner::Caller, stub)
    }

    #[inline]
    unsafe fn restore(_: Owner, mut stub: NonNull<T>) -> Self {
        // SAFETY: it was a `Self`, and the only pointer derived from it is no longer used.
        unsafe { stub.as_mut() }
    }
}

impl SendBuffer for Vec<u8> {}
impl ReceiveBuffer for Vec<u8> {}
impl Lend for Vec<u8> {
    type Stub = ();

    #[inline]
    fn lend(mut self, pieces: &mut Pieces) -> (Owner, ()) {
        pieces.push(self.as_mut_ptr(), self.len());
        (Owner::Vec(self), ())
    }

    #[inline]
    unsafe fn restore(owner: Owner, (): ()) -> Self {
        let Owner::Vec(bytes) = owner else { unreachable!("a Vec is held as a Vec") };
        bytes
    }
}

impl SendBuffer for Box<[u8]> {}
impl ReceiveBuffer for Box<[u8]> {}
/// Held as a `Vec`, because moving a `Box` asserts that nothing else points into it.
impl Lend for Box<[u8]> {
    type Stub = ();

    #[inline]
    fn lend(self, pieces: &mut Pieces) -> (Owner, ()) {
        self.into_vec().lend(pieces)
    }

    #[inline]
    unsafe fn restore(owner: Owner, (): ()) -> Self {
        // SAFETY: the caller's promise.
        unsafe { Vec::<u8>::restore(owner, ()) }.into_boxed_slice()
    }
}

impl SendBuffer for Arc<[u8]> {}
impl Lend for Arc<[u8]> {
    type Stub = ();

    #[inline]
    fn lend(self, pieces: &mut Pieces) -> (Owner, ()) {
        pieces.push(self.as_ptr().cast_mut(), self.len());
        (Owner::Arc(self), ())
    }

    #[inline]
    unsafe fn restore(owner: Owner, (): ()) -> Self {
        let Owner::Arc(bytes) = owner else { unreachable!("an Arc is held as an Arc") };
        bytes
    }
}

impl<A: SendBuffer, B: SendBuffer> SendBuffer for (A, B) {}
impl<A: ReceiveBuffer, B: ReceiveBuffer> ReceiveBuffer for (A, B) {}
impl<A: Lend, B: Lend> Lend for (A, B) {
    type Stub = (A::Stub, B::Stub);

    fn lend(self, pieces: &mut Pieces) -> (Owner, Self::Stub) {
        let (a, b) = (self.0.lend(pieces), self.1.lend(pieces));
        (Owner::several([a.0, b.0]), (a.1, b.1))
    }

    unsafe fn restore(owner: Owner, (a, b): Self::Stub) -> Self {
        let mut next = owner.parts();
        // SAFETY: the caller's promise, for the parts in the order in which they were lent.
        unsafe { (A::restore(next(), a), B::restore(next(), b)) }
    }
}

impl<B: SendBuffer, const N: usize> SendBuffer for [B; N] {}
impl<B: ReceiveBuffer, const N: usize> ReceiveBuffer for [B; N] {}
impl<B: Lend, const N: usize> Lend for [B; N] {
    type Stub = [B::Stub; N];

    fn lend(self, pieces: &mut Pieces) -> (Owner, Self::Stub) {
        let mut lent = self.map(|part| part.lend(pieces));
        (Owner::several(lent.each_mut().map(|(owner, _)| std::mem::take(owner))), lent.map(|(_, stub)| stub))
    }

    unsafe fn restore(owner: Owner, stubs: Self::Stub) -> Self {
        let mut next = owner.parts();
        // SAFETY: the caller's promise, for the parts in the order in which they were lent.
        stubs.map(|stub| unsafe { B::restore(next(), stub) })
    }
}

impl<B: SendBuffer> SendBuffer for Vec<B> {}
impl<B: ReceiveBuffer> ReceiveBuffer for Vec<B> {}
impl<B: Lend> Lend for Vec<B> {
    type Stub = Vec<B::Stub>;

    fn lend(self, pieces: &mut Pieces) -> (Owner, Self::Stub) {
        let (owners, stubs) = self.into_iter().map(|part| part.lend(pieces)).unzip();
        (Owner::Several(owners), stubs)
    }

    unsafe fn restore(owner: Owner, stubs: Self::Stub) -> Self {
        let mut next = owner.parts();
        // SAFETY: the caller's promise, for the parts in the order in which they were lent.
        stubs.into_iter().map(|stub| unsafe { B::restore(next(), stub) }).collect()
    }
}
