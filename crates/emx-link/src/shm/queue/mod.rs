//! A queue of packets in shared memory, with many writers and one reader.
//!
//! There are two rings. Every packet takes one *cell*, a cache line, and lies in it if it fits. A
//! larger packet lies in the *bulk* ring, and its cell says where. Since a cell's stamp is never
//! anything but a stamp, the reader has nothing to clear: it only ever reads cells.
//!
//! A writer
//! 1. notes in its *seat* which cell it is after,
//! 2. claims room in both rings by one compare-and-swap on `tail`,
//! 3. copies the packet and stamps the cell,
//! 4. clears its seat, and looks whether the reader sleeps.
//!
//! So a claimed cell is always either stamped or named in its writer's seat, which is how the
//! reader tells a dead writer from a slow one. Step 2 is the only fence, and serves for sleep too:
//! the reader says that it sleeps and then reads `tail`, so either it sees the claim or the writer
//! sees that it sleeps.
//!
//! Nothing read from the queue is trusted to be in bounds.

mod reader;
#[cfg(test)]
mod tests;
mod writer;

use std::sync::atomic::AtomicU64;

pub(super) use self::reader::{Packet, Reader};
pub(super) use self::writer::Writer;
use super::MAX_PACKET;
use crate::sys::Mapping;

const LINE: usize = 64;
/// The largest packet that lies in its cell.
pub const INLINE: usize = LINE - size_of::<u64>();
/// Both rings' sizes are powers of two, so that positions may wrap.
const CELLS: u32 = 1024;
pub(super) const BULK: u32 = 512 * 1024;
/// The most writers that a queue has at once. The first `SEAT_LINES` get a line each.
pub(super) const SEATS: usize = SEAT_LINES * 8;
const SEAT_LINES: usize = 256;
/// The reader tells the writers of its progress once it has gone this far, since telling them of
/// every packet would cost a cache line each time that the queue is full.
const REPORT_CELLS: u32 = CELLS / 16;
const REPORT_BULK: u32 = BULK / 16;
const _: () = assert!(2 * MAX_PACKET + REPORT_BULK as usize <= BULK as usize && MAX_PACKET <= u16::MAX as usize);

/// Values of `Control::nap`. Any other is the number of the reader's current sleep.
const AWAKE: u64 = 0;
const CLOSED: u64 = u64::MAX;

/// Keeps a value away from its neighbours, even where lines are fetched in pairs.
#[repr(C, align(128))]
struct Apart<T>(T);

#[repr(C)]
struct Claims {
    /// Where the next packet goes.
    tail: AtomicU64,
    /// A recent `head`, which spares writers the reader's line.
    known_head: AtomicU64,
}

#[repr(C)]
struct Control {
    claims: Apart<Claims>,
    /// Everything before this has been read.
    head: Apart<AtomicU64>,
    nap: Apart<AtomicU64>,
    /// The last sleep for which the doorbell has been rung.
    rung: Apart<AtomicU64>,
    seats: [[AtomicU64; 8]; SEAT_LINES],
    cells: [Cell; CELLS as usize],
}

#[repr(C, align(64))]
struct Cell {
    /// The cell's position plus one, then the packet's length and the writer's seat in 16 bits each.
    stamp: AtomicU64,
    /// The packet, or its position in the bulk ring.
    body: [AtomicU64; INLINE / 8],
}

impl Cell {
    #[inline]
    fn bytes(&self) -> *mut u8 {
        self.body.as_ptr().cast_mut().cast()
    }
}

const BULK_AT: usize = size_of::<Control>().next_multiple_of(4096);
const SIZE: usize = BULK_AT + BULK as usize;

/// A place in both rings: counts of cells and of bulk bytes, which wrap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Position {
    cell: u32,
    bulk: u32,
}

impl Position {
    #[inline]
    fn unpack(word: u64) -> Self {
        Self { cell: word as u32, bulk: (word >> 32) as u32 }
    }

    #[inline]
    fn pack(self) -> u64 {
        u64::from(self.cell) | u64::from(self.bulk) << 32
    }

    /// Where in the bulk ring a packet put here starts, and the position after it.
    #[inline]
    fn place(self, len: usize) -> (u32, Self) {
        let room = if len <= INLINE { 0 } else { len.next_multiple_of(LINE) as u32 };
        let left = BULK - self.bulk % BULK;
        let start = if room <= left { self.bulk } else { self.bulk.wrapping_add(left) };
        (start, Self { cell: self.cell.wrapping_add(1), bulk: start.wrapping_add(room) })
    }

    #[inline]
    fn is_within(self, cells: u32, bulk: u32, of: Self) -> bool {
        self.cell.wrapping_sub(of.cell) <= cells && self.bulk.wrapping_sub(of.bulk) <= bulk
    }
}

/// What a seat holds while its writer is after `cell`.
#[inline]
fn intent(cell: u32) -> u64 {
    1 << 32 | u64::from(cell)
}

#[derive(Debug)]
struct Memory(Mapping);

impl Memory {
    #[inline]
    fn control(&self) -> &Control {
        // SAFETY: the mapping is aligned and cannot shrink, and `Control` is nothing but atomics.
        unsafe { &*self.0.base().cast() }
    }

    #[inline]
    fn cell(&self, position: u32) -> &Cell {
        &self.control().cells[(position % CELLS) as usize]
    }

    #[inline]
    fn seat(&self, seat: u16) -> &AtomicU64 {
        &self.control().seats[usize::from(seat) % SEAT_LINES][usize::from(seat) / SEAT_LINES % 8]
    }

    /// The `len` bytes at `position` in the bulk ring, unless they run off its end.
    #[inline]
    fn bulk(&self, position: u32, len: usize) -> Option<*mut u8> {
        let offset = (position % BULK) as usize;
        (offset + len <= BULK as usize).then(|| self.0.base().wrapping_add(BULK_AT + offset))
    }
}
