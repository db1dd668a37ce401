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

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, FromRawFd};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::{io, ptr};

use super::MAX_PACKET;
use crate::sys::{Mapping, check};

const LINE: usize = 64;
/// The largest packet that lies in its cell.
pub const INLINE: usize = LINE - size_of::<u64>();
/// Both rings' sizes are powers of two, so that positions may wrap.
pub(super) const CELLS: u32 = 1024;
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

/// One writer's end of a queue.
#[derive(Debug)]
pub(super) struct Writer {
    memory: Memory,
    seat: u16,
}

/// Room that a writer has claimed. The reader can go no further until it is filled.
pub(super) struct Claim {
    cell: u32,
    bulk: u32,
}

impl Writer {
    /// Maps another endpoint's queue, if no access to it can ever fault.
    pub(super) fn attach(file: &File, seat: u16) -> io::Result<Self> {
        // SAFETY: this command takes no argument.
        let seals = check(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_GET_SEALS) })?;
        if seals & libc::F_SEAL_SHRINK == 0 || file.metadata()?.len() != SIZE as u64 || usize::from(seat) >= SEATS {
            return Err(io::ErrorKind::InvalidData.into());
        }
        Ok(Self { memory: Memory(Mapping::new(file.as_fd(), SIZE)?), seat })
    }

    /// Adds a packet of at most [`MAX_PACKET`] bytes, if there is room.
    #[inline]
    pub(super) fn push(&mut self, head: &[u8], tail: &[u8]) -> bool {
        self.claim(head.len() + tail.len()).map(|claim| self.fill(claim, head, tail)).is_some()
    }

    #[inline]
    pub(super) fn claim(&mut self, len: usize) -> Option<Claim> {
        let control = self.memory.control();
        let Claims { tail, known_head } = &control.claims.0;
        let seat = self.memory.seat(self.seat);
        loop {
            // In this order, so that the head is never ahead of the tail.
            let known = known_head.load(Acquire);
            let at = Position::unpack(tail.load(Relaxed));
            let (bulk, end) = at.place(len);
            if end.is_within(CELLS, BULK, Position::unpack(known)) {
                seat.store(intent(at.cell), Release);
                if tail.compare_exchange_weak(at.pack(), end.pack(), SeqCst, Relaxed).is_ok() {
                    return Some(Claim { cell: at.cell, bulk });
                }
                continue;
            }
            let head = control.head.0.load(Acquire);
            if head == known {
                seat.store(0, Release);
                return None;
            }
            // If this fails, another writer has brought it up to date.
            let _ = known_head.compare_exchange(known, head, Release, Relaxed);
        }
    }

    #[inline]
    pub(super) fn fill(&mut self, claim: Claim, head: &[u8], tail: &[u8]) {
        let len = head.len() + tail.len();
        let cell = self.memory.cell(claim.cell);
        if len <= INLINE {
            // Gathered first, so that the stores to the cell come in one burst: the reader's polling
            // would take the line away between any that came apart.
            let mut bytes = [0; INLINE];
            bytes[..head.len()].copy_from_slice(head);
            bytes[head.len()..len].copy_from_slice(tail);
            for (word, bytes) in cell.body.iter().zip(bytes.as_chunks().0) {
                word.store(u64::from_ne_bytes(*bytes), Relaxed);
            }
        } else {
            if let Some(to) = self.memory.bulk(claim.bulk, len) {
                // SAFETY: `to` is mapped for `len` bytes, to which no reference is ever made.
                unsafe {
                    ptr::copy_nonoverlapping(head.as_ptr(), to, head.len());
                    ptr::copy_nonoverlapping(tail.as_ptr(), to.add(head.len()), tail.len());
                }
            }
            cell.body[0].store(claim.bulk.into(), Relaxed);
        }
        let stamp = u64::from(claim.cell.wrapping_add(1)) | (len as u64) << 32 | u64::from(self.seat) << 48;
        cell.stamp.store(stamp, Release);
        self.memory.seat(self.seat).store(0, Release);
    }

    #[inline]
    pub(super) fn is_closed(&self) -> bool {
        self.memory.control().nap.0.load(Relaxed) == CLOSED
    }

    /// After a push, the sleep from which the reader has yet to be woken.
    #[inline]
    pub(super) fn unrung_nap(&self) -> Option<u64> {
        let control = self.memory.control();
        let nap = control.nap.0.load(SeqCst);
        (nap != AWAKE && nap != CLOSED && nap != control.rung.0.load(Relaxed)).then_some(nap)
    }

    /// Spares other writers the doorbell. It comes after the ringing, in case this one dies.
    pub(super) fn note_rung(&self, nap: u64) {
        self.memory.control().rung.0.store(nap, Relaxed);
    }
}

/// The reader's end of a queue.
#[derive(Debug)]
pub(super) struct Reader {
    memory: Memory,
    file: File,
    head: Position,
    reported: Position,
    naps: u64,
    /// Whether `head.bulk` may lag, because a cell was skipped.
    skipped: bool,
}

/// The packet at the head of a queue.
#[derive(Clone, Copy, Debug)]
pub(super) struct Packet {
    pub(super) seat: u16,
    pub(super) len: usize,
    /// Mapped for `len` bytes.
    pub(super) bytes: *const u8,
    end: Position,
}

impl Reader {
    /// Makes a queue whose memory is all allocated now, so that touching it later cannot fail.
    pub(super) fn create() -> io::Result<Self> {
        let flags = libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING;
        // SAFETY: the name is a C string.
        let create = |flags| check(unsafe { libc::memfd_create(c"emx".as_ptr(), flags) });
        // Linux 6.3 can be set to insist on this flag, which older kernels reject.
        let fd = create(flags | libc::MFD_NOEXEC_SEAL).or_else(|_| create(flags))?;
        // SAFETY: the descriptor is new, so nothing else owns it.
        let file = unsafe { File::from_raw_fd(fd) };
        let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: libc::RLIM_INFINITY };
        // SAFETY: `limit` is writable.
        unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) };
        if limit.rlim_cur < SIZE as libc::rlim_t {
            // The kernel would say this with SIGXFSZ.
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        // SAFETY: the call takes no pointers.
        while let Err(error) = check(unsafe { libc::fallocate(fd, 0, 0, SIZE as libc::off_t) }) {
            if error.kind() != io::ErrorKind::Interrupted {
                return Err(error);
            }
        }
        let seals = libc::F_SEAL_SHRINK | libc::F_SEAL_GROW | libc::F_SEAL_SEAL;
        // SAFETY: this command takes an integer.
        check(unsafe { libc::fcntl(fd, libc::F_ADD_SEALS, seals) })?;
        let memory = Memory(Mapping::new(file.as_fd(), SIZE)?);
        Ok(Self { memory, file, head: Position::default(), reported: Position::default(), naps: 0, skipped: false })
    }

    pub(super) fn file(&self) -> &File {
        &self.file
    }

    #[inline]
    fn stamp(&self) -> Option<u64> {
        let stamp = self.memory.cell(self.head.cell).stamp.load(Acquire);
        (stamp as u32 == self.head.cell.wrapping_add(1)).then_some(stamp)
    }

    #[inline]
    pub(super) fn has_packet(&self) -> bool {
        self.stamp().is_some()
    }

    /// The next packet. One that lies out of bounds is given as empty.
    #[inline]
    pub(super) fn peek(&self) -> Option<Packet> {
        let stamp = self.stamp()?;
        let (len, seat) = (usize::from((stamp >> 32) as u16), (stamp >> 48) as u16);
        let body = &self.memory.cell(self.head.cell).body;
        let inline = Packet { seat, len, bytes: body.as_ptr().cast(), end: self.head.place(0).1 };
        if len <= INLINE {
            return Some(inline);
        }
        let bulk = body[0].load(Relaxed) as u32;
        Some(match self.memory.bulk(bulk, len).filter(|_| len <= MAX_PACKET) {
            Some(bytes) => Packet { bytes, end: Position { bulk, ..self.head }.place(len).1, ..inline },
            None => Packet { len: 0, ..inline },
        })
    }

    /// Gives up the packet that `peek` gave.
    #[inline]
    pub(super) fn pop(&mut self, packet: &Packet) {
        self.advance(packet.end);
    }

    #[inline]
    fn advance(&mut self, to: Position) {
        self.head = to;
        if !to.is_within(REPORT_CELLS - 1, REPORT_BULK - 1, self.reported) {
            self.report();
        }
    }

    #[inline]
    fn report(&mut self) {
        self.reported = self.head;
        self.memory.control().head.0.store(self.head.pack(), Release);
    }

    fn tail(&self) -> Position {
        Position::unpack(self.memory.control().claims.0.tail.load(SeqCst))
    }

    /// The number of the next cell to be read.
    pub(super) fn head_cell(&self) -> u32 {
        self.head.cell
    }

    /// Whether every claimed cell has been read. This takes the writers' line from them.
    pub(super) fn is_drained(&self) -> bool {
        self.tail().cell == self.head.cell
    }

    /// Skips the next cell if it is claimed and nobody is left to fill it. `is_alive` is asked about
    /// those of the first `seats` seats that may hold the claim.
    pub(super) fn skip_abandoned(&mut self, seats: usize, mut is_alive: impl FnMut(u16) -> bool) -> bool {
        // The order matters: a claim that is seen shows its seat, and a cleared seat shows its stamp.
        if self.is_drained() {
            return false;
        }
        let wanted = intent(self.head.cell);
        if (0..seats as u16).any(|seat| self.memory.seat(seat).load(Acquire) == wanted && is_alive(seat)) {
            return false;
        }
        if self.has_packet() {
            return false;
        }
        self.head = self.head.place(0).1;
        self.skipped = true;
        self.report();
        true
    }

    /// Frees the bulk of skipped cells, whose size nobody knows. A later packet there would do it,
    /// but there may be no room for one.
    pub(super) fn free_skipped(&mut self) {
        if let Some(tail) = self.skipped.then(|| self.tail()).filter(|tail| tail.cell == self.head.cell) {
            (self.head, self.skipped) = (tail, false);
            self.report();
        }
    }

    /// Readies a seat whose writer is dead for another.
    pub(super) fn clear_seat(&self, seat: u16) {
        self.memory.seat(seat).store(0, Release);
    }

    /// Asks for the doorbell at the next packet.
    pub(super) fn start_nap(&mut self) {
        self.naps += 1;
        self.memory.control().nap.0.store(self.naps, SeqCst);
    }

    pub(super) fn end_nap(&self) {
        self.memory.control().nap.0.store(AWAKE, Relaxed);
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.memory.control().nap.0.store(CLOSED, Release);
    }
}
