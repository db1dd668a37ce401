//! The caller's memory, as the engine's buffer.

use std::ops::Range;
use std::slice;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64, Ordering::SeqCst};

use emx_proto::{Buffer, scatter};

#[derive(Clone, Copy, Debug)]
struct Piece {
    start: *mut u8,
    /// Where the piece begins and ends within the whole.
    offset: usize,
    end: usize,
}

/// The caller's memory, in one piece or several.
#[derive(Debug)]
pub struct Memory {
    start: *mut u8,
    len: usize,
    /// Only where there are two or more. The second box keeps the common case three words long.
    pieces: Option<Box<Box<[Piece]>>>,
}

// SAFETY: whoever makes one hands the memory over until the operation ends, to whichever thread
// makes progress.
unsafe impl Send for Memory {}

impl Memory {
    /// # Safety
    ///
    /// Until the operation ends, the bytes must be readable and unchanged for a send, and writable
    /// and otherwise untouched for a receive. A window's must stay so for what its rights allow, in
    /// the ranges that are being accessed. With no bytes, `start` may be anything.
    ///
    /// Its methods check none of this. So give the value only to the engine, or keep its rules: no
    /// `span_mut` of a send's memory, and no two slices at once from a window and its overlapping `part`s.
    #[inline]
    pub unsafe fn new(start: *mut u8, len: usize) -> Self {
        Self { start, len, pieces: None }
    }

    /// Copies the list, which allocates only where two or more pieces have bytes.
    ///
    /// # Safety
    ///
    /// As for [`Memory::new`], for each piece.
    pub unsafe fn vectored(pieces: impl IntoIterator<Item = (*mut u8, usize)>) -> Self {
        let mut len = 0usize;
        let mut pieces = pieces.into_iter().filter(|&(_, len)| len > 0).map(|(start, piece)| {
            let offset = len;
            len = len.saturating_add(piece);
            Piece { start, offset, end: len }
        });
        let (start, pieces) = match (pieces.next(), pieces.next()) {
            (Some(first), Some(second)) => {
                (first.start, Some(Box::new([first, second].into_iter().chain(pieces).collect())))
            }
            (first, _) => (first.map_or(std::ptr::null_mut(), |first| first.start), None),
        };
        Self { start, len, pieces }
    }

    /// No bytes.
    #[inline]
    pub const fn nothing() -> Self {
        Self { start: std::ptr::null_mut(), len: 0, pieces: None }
    }

    /// A copy of the first `len` bytes.
    #[inline]
    pub fn read(&self, len: usize) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(len);
        self.read_into(&mut bytes, len);
        bytes
    }

    /// As [`Memory::read`], into a vector that is empty.
    #[inline]
    pub fn read_into(&self, bytes: &mut Vec<u8>, len: usize) {
        while bytes.len() < len {
            let span = self.span(bytes.len());
            bytes.extend_from_slice(&span[..span.len().min(len - bytes.len())]);
        }
    }

    /// Writes as much of `bytes` as there is room for, and returns how much that is.
    pub fn write(&mut self, bytes: &[u8]) -> usize {
        scatter(self, 0, bytes);
        bytes.len().min(self.len)
    }

    /// The length of all the pieces.
    #[inline]
    pub fn size(&self) -> usize {
        self.len
    }

    /// The first piece's address.
    #[inline]
    pub fn start(&self) -> *mut u8 {
        self.start
    }

    /// The same memory again, to give back where the engine has dropped this.
    #[inline]
    pub(crate) fn alias(&self) -> Self {
        Self { start: self.start, len: self.len, pieces: self.pieces.clone() }
    }

    /// The address of byte `offset`, and how many its piece has from there.
    #[inline]
    fn locate(&self, offset: usize) -> (*mut u8, usize) {
        assert!(offset < self.len);
        let piece = match &self.pieces {
            None => Piece { start: self.start, offset: 0, end: self.len },
            Some(pieces) => pieces[pieces.partition_point(|piece| piece.end <= offset)],
        };
        (piece.start.wrapping_add(offset - piece.offset), piece.end - offset)
    }
}

impl Buffer for Memory {
    #[inline]
    fn size(&self) -> usize {
        self.len
    }

    #[inline]
    fn span(&self, offset: usize) -> &[u8] {
        let (start, len) = self.locate(offset);
        // SAFETY: the range is within one piece, which the maker promised is readable.
        unsafe { slice::from_raw_parts(start, len) }
    }

    #[inline]
    fn span_mut(&mut self, offset: usize) -> &mut [u8] {
        let (start, len) = self.locate(offset);
        // SAFETY: the range is within one piece of a receive or a window, and the maker promised that nobody else touches
        // a receive. A window may be shared with C and with other endpoints. The engine holds the slice for one copy,
        // and touches only the bytes of the access. Whoever touches those meanwhile has a data race, as in MPI.
        unsafe { slice::from_raw_parts_mut(start, len) }
    }

    #[inline]
    fn nothing() -> Self {
        Memory::nothing()
    }

    #[inline]
    fn part(&self, Range { start: mut offset, end }: Range<usize>) -> Self {
        assert!(end <= self.len);
        let pieces = std::iter::from_fn(|| {
            let (start, len) = (offset < end).then(|| self.locate(offset))?;
            let len = len.min(end - offset);
            offset += len;
            Some((start, len))
        });
        // SAFETY: they lie within a window, which the engine keeps open for as long as it uses a part.
        unsafe { Self::vectored(pieces) }
    }

    /// The same memory may be a window of several endpoints, or of several processes. So an aligned element is
    /// changed by the processor's own atomics.
    fn update(&mut self, offset: usize, size: usize, change: impl Fn(u64) -> u64) -> u64 {
        let (at, room) = self.locate(offset);
        macro_rules! through {
            ($atomic:ty) => {{
                // SAFETY: the element is aligned, and lies within one piece of a window.
                let element = unsafe { <$atomic>::from_ptr(at.cast()) };
                let changed = |old| Some(change(u64::from(old)) as _).filter(|&new| new != old);
                u64::from(element.fetch_update(SeqCst, SeqCst, changed).unwrap_or_else(|old| old))
            }};
        }
        match size {
            _ if room < size || !at.addr().is_multiple_of(size) || cfg!(target_endian = "big") => {
                emx_proto::update(self, offset, size, change)
            }
            1 => through!(AtomicU8),
            2 => through!(AtomicU16),
            4 => through!(AtomicU32),
            _ => through!(AtomicU64),
        }
    }
}
