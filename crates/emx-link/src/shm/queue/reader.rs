//! Making a queue, reading it, and stepping over what dead writers left.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use super::{AWAKE, CLOSED, INLINE, MAX_PACKET, Memory, Position, REPORT_BULK, REPORT_CELLS, SIZE, intent};
use crate::sys::{Mapping, check};

/// The reader's end of a queue.
#[derive(Debug)]
pub(crate) struct Reader {
    memory: Memory,
    file: File,
    pub(super) head: Position,
    reported: Position,
    naps: u64,
    /// Whether `head.bulk` may lag, because a cell was skipped.
    skipped: bool,
}

/// The packet at the head of a queue.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Packet {
    pub(crate) seat: u16,
    pub(crate) len: usize,
    /// Mapped for `len` bytes.
    pub(crate) bytes: *const u8,
    end: Position,
}

impl Reader {
    /// Makes a queue whose memory is all allocated now, so that touching it later cannot fail.
    pub(crate) fn create() -> io::Result<Self> {
        let file = crate::sys::memfd(c"emx", libc::MFD_ALLOW_SEALING)?;
        let fd = file.as_raw_fd();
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

    pub(crate) fn file(&self) -> &File {
        &self.file
    }

    #[inline]
    fn stamp(&self) -> Option<u64> {
        let stamp = self.memory.cell(self.head.cell).stamp.load(Acquire);
        (stamp as u32 == self.head.cell.wrapping_add(1)).then_some(stamp)
    }

    #[inline]
    pub(crate) fn has_packet(&self) -> bool {
        self.stamp().is_some()
    }

    /// The next packet. One that lies out of bounds is given as empty.
    #[inline]
    pub(crate) fn peek(&self) -> Option<Packet> {
        let stamp = self.stamp()?;
        let (len, seat) = (usize::from((stamp >> 32) as u16), (stamp >> 48) as u16);
        let cell = self.memory.cell(self.head.cell);
        let inline = Packet { seat, len, bytes: cell.bytes(), end: self.head.place(0).1 };
        if len <= INLINE {
            return Some(inline);
        }
        let bulk = cell.body[0].load(Relaxed) as u32;
        Some(match self.memory.bulk(bulk, len).filter(|_| len <= MAX_PACKET) {
            Some(bytes) => Packet { bytes, end: Position { bulk, ..self.head }.place(len).1, ..inline },
            None => Packet { len: 0, ..inline },
        })
    }

    /// Gives up the packet that `peek` gave.
    #[inline]
    pub(crate) fn pop(&mut self, packet: &Packet) {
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
    pub(crate) fn head_cell(&self) -> u32 {
        self.head.cell
    }

    /// Whether every claimed cell has been read. This takes the writers' line from them.
    pub(crate) fn is_drained(&self) -> bool {
        self.tail().cell == self.head.cell
    }

    /// Skips the next cell if it is claimed and nobody is left to fill it. `is_alive` is asked about
    /// those of the first `seats` seats that may hold the claim.
    pub(crate) fn skip_abandoned(&mut self, seats: usize, mut is_alive: impl FnMut(u16) -> bool) -> bool {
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
    pub(crate) fn free_skipped(&mut self) {
        if let Some(tail) = self.skipped.then(|| self.tail()).filter(|tail| tail.cell == self.head.cell) {
            (self.head, self.skipped) = (tail, false);
            self.report();
        }
    }

    /// Readies a seat whose writer is dead for another.
    pub(crate) fn clear_seat(&self, seat: u16) {
        self.memory.seat(seat).store(0, Release);
    }

    /// Asks for the doorbell at the next packet.
    pub(crate) fn start_nap(&mut self) {
        self.naps += 1;
        self.memory.control().nap.0.store(self.naps, SeqCst);
    }

    pub(crate) fn end_nap(&self) {
        self.memory.control().nap.0.store(AWAKE, Relaxed);
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.memory.control().nap.0.store(CLOSED, Release);
    }
}
