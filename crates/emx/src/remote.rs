//! Puts, gets and atomics on a peer's window.

use emx_core::{Access, AtomicOp, Datatype, Operands, Verb};

use crate::operation::Work;
use crate::{Endpoint, Peer, ReceiveBuffer, Request, Result, SendBuffer, Within};

/// A peer's [`Window`](crate::Window), from [`Endpoint::remote`]. Offsets count bytes from the window's start.
///
/// An access completes once it has been carried out, which needs no call at the other end. A wrong key, a closed
/// window or a range outside it gives [`ErrorKind::Denied`](crate::ErrorKind::Denied), and touches nothing.
///
/// Atomics, and puts and gets of up to 1 KiB, take effect whole, once, and in the order posted to that peer. A longer
/// put or get begins in its turn, and later accesses do not wait for it. Until a long put has succeeded, its range may
/// hold any bytes.
///
/// An access that is cancelled or times out may still take effect. A long one that has begun is waited for instead.
#[derive(Clone, Copy, Debug)]
pub struct Remote<'a> {
    within: Within<'a>,
    peer: Peer,
    key: u64,
}

/// What an atomic makes of a number in a window and its operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Atomic {
    /// The sum, which wraps for integers.
    Add,
    /// The product, which wraps for integers.
    Multiply,
    /// The smaller.
    Min,
    /// The larger.
    Max,
    /// The bits of both. Only for integers, as are the next two.
    And,
    /// The bits of either.
    Or,
    /// The bits of exactly one.
    Xor,
    /// The operand.
    Swap,
}

impl Atomic {
    fn op(self) -> AtomicOp {
        match self {
            Self::Add => AtomicOp::Sum,
            Self::Multiply => AtomicOp::Product,
            Self::Min => AtomicOp::Min,
            Self::Max => AtomicOp::Max,
            Self::And => AtomicOp::And,
            Self::Or => AtomicOp::Or,
            Self::Xor => AtomicOp::Xor,
            Self::Swap => AtomicOp::Write,
        }
    }
}

/// A type that atomics work on: an integer of 8 to 64 bits, `f32` or `f64`. It lies in a window little-endian, at
/// any offset. The trait is sealed.
pub trait Number: sealed::Element {}

mod sealed {
    pub trait Element: Copy {
        const DATATYPE: emx_core::Datatype;
        type Bytes: AsRef<[u8]> + AsMut<[u8]> + Default;
        fn to_bytes(self) -> Self::Bytes;
        fn from_bytes(bytes: Self::Bytes) -> Self;
    }
}

macro_rules! numbers {
    ($($type:ty: $datatype:ident),+) => {$(
        impl Number for $type {}
        impl sealed::Element for $type {
            const DATATYPE: Datatype = Datatype::$datatype;
            type Bytes = [u8; size_of::<$type>()];

            fn to_bytes(self) -> Self::Bytes {
                self.to_le_bytes()
            }

            fn from_bytes(bytes: Self::Bytes) -> Self {
                Self::from_le_bytes(bytes)
            }
        }
    )+};
}

numbers!(i8: I8, u8: U8, i16: I16, u16: U16, i32: I32, u32: U32, i64: I64, u64: U64, f32: F32, f64: F64);

impl Endpoint {
    /// Names the window with `key` at `peer`. Nothing is sent, so a wrong key shows at the first access.
    pub fn remote(&self, peer: Peer, key: u64) -> Remote<'_> {
        self.for_ever().remote(peer, key)
    }
}

impl<'a> Within<'a> {
    /// As [`Endpoint::remote`], with this deadline on its blocking calls.
    pub fn remote(&self, peer: Peer, key: u64) -> Remote<'a> {
        Remote { within: *self, peer, key }
    }
}

impl<'a> Remote<'a> {
    /// Writes the buffer's bytes at `offset`.
    pub fn put(&self, offset: u64, buffer: impl SendBuffer) -> Result<()> {
        self.within.run(self.work(offset, Verb::Put { data: None }), buffer).map(drop)
    }

    /// Fills the buffer from `offset` on.
    pub fn get(&self, offset: u64, buffer: impl ReceiveBuffer) -> Result<()> {
        self.within.run(self.work(offset, Verb::Get), buffer).map(drop)
    }

    /// Changes the number at `offset`, and gives it as it was.
    pub fn fetch<T: Number>(&self, offset: u64, atomic: Atomic, operand: T) -> Result<T> {
        self.fetched(self.atomic(offset, atomic.op(), &[operand], None))
    }

    /// Replaces the number at `offset` with `new` if it equals `expected`, and gives it as it was.
    pub fn compare_swap<T: Number>(&self, offset: u64, expected: T, new: T) -> Result<T> {
        self.fetched(self.atomic(offset, AtomicOp::SwapIfEqual, &[new], Some(expected)))
    }

    /// Starts a [`put`](Self::put). The request gives the buffer back, and its envelope has the offset as its tag.
    pub fn post_put<B: SendBuffer + 'static>(&self, offset: u64, buffer: B) -> Request<'a, B> {
        Request::post(self.within.endpoint, self.work(offset, Verb::Put { data: None }), buffer)
    }

    /// Starts a [`get`](Self::get). The request gives the buffer back.
    pub fn post_get<B: ReceiveBuffer + 'static>(&self, offset: u64, buffer: B) -> Request<'a, B> {
        Request::post(self.within.endpoint, self.work(offset, Verb::Get), buffer)
    }

    /// Starts to change a run of numbers from `offset` on, of at most 512 bytes, each by its own operand. `old` takes
    /// them as they were, little-endian; with an empty one, such as `Vec::new()`, nothing is fetched.
    ///
    /// ```
    /// # let endpoint = emx::Endpoint::builder().interfaces("lo").open()?;
    /// # let window = endpoint.open_window(vec![1; 3])?;
    /// # let remote = window.local()?;
    /// let (result, old) = remote.post_atomic(0, emx::Atomic::Add, &[1_u8, 2, 3], vec![0; 3]).wait();
    /// result?;
    /// assert_eq!((old, window.close()), (vec![1, 1, 1], vec![2, 3, 4]));
    /// # Ok::<(), emx::Error>(())
    /// ```
    pub fn post_atomic<T: Number, B: ReceiveBuffer + 'static>(
        &self,
        offset: u64,
        atomic: Atomic,
        operands: &[T],
        old: B,
    ) -> Request<'a, B> {
        Request::post(self.within.endpoint, self.atomic(offset, atomic.op(), operands, None), old)
    }

    /// Starts a [`compare_swap`](Self::compare_swap). `old` takes the number as it was, little-endian.
    pub fn post_compare_swap<T: Number, B: ReceiveBuffer + 'static>(
        &self,
        offset: u64,
        expected: T,
        new: T,
        old: B,
    ) -> Request<'a, B> {
        Request::post(self.within.endpoint, self.atomic(offset, AtomicOp::SwapIfEqual, &[new], Some(expected)), old)
    }

    fn fetched<T: Number>(&self, work: Work) -> Result<T> {
        let mut old = T::Bytes::default();
        self.within.run(work, &mut old).map(|_| T::from_bytes(old))
    }

    fn atomic<T: Number>(&self, offset: u64, op: AtomicOp, operands: &[T], comparand: Option<T>) -> Work {
        let mut bytes = [0; emx_core::ATOMIC_MAX];
        // The engine refuses a longer run by its count.
        let mut len = 0;
        for (place, operand) in bytes.chunks_mut(size_of::<T>()).zip(operands) {
            place.copy_from_slice(operand.to_bytes().as_ref());
            len += place.len();
        }
        let comparand = comparand.map(T::to_bytes);
        let (count, operands) =
            (operands.len(), Operands::new(&bytes[..len], comparand.as_ref().map_or(&[], AsRef::as_ref)));
        self.work(offset, Verb::Atomic { op, datatype: T::DATATYPE, count, operands })
    }

    fn work(&self, offset: u64, verb: Verb) -> Work {
        Work::Access(self.peer, Access { key: self.key, offset, verb, inject: false })
    }
}
