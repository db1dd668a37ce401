//! Claiming and filling cells.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use super::{AWAKE, BULK, BULK_AT, CELLS, CLOSED, Claims, INLINE, Memory, Position, SEATS, SIZE, intent};
use crate::shm::copy::Copier;
use crate::sys::{Mapping, check, page_size};

/// One writer's end of a queue.
#[derive(Debug)]
pub(crate) struct Writer {
    pub(super) memory: Memory,
    seat: u16,
    copier: Copier,
    /// No more of the bulk ring than this is mapped in.
    resident: usize,
}

/// Room that a writer has claimed. The reader can go no further until it is filled.
pub(super) struct Claim {
    cell: u32,
    bulk: u32,
}

impl Writer {
    /// Maps another endpoint's queue, if no access to it can ever fail. `populate`: all its pages at once.
    pub(crate) fn attach(file: &File, seat: u16, populate: bool) -> io::Result<Self> {
        // SAFETY: this command takes no argument.
        let seals = check(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_GET_SEALS) })?;
        if seals & libc::F_SEAL_SHRINK == 0 || file.metadata()?.len() != SIZE as u64 || usize::from(seat) >= SEATS {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let map = if populate { Mapping::new } else { Mapping::on_demand };
        let resident = if populate { BULK as usize } else { 0 };
        Ok(Self { memory: Memory(map(file.as_fd(), SIZE)?), seat, copier: Copier::default(), resident })
    }

    pub(crate) fn resident(&self) -> usize {
        self.resident
    }

    /// Counts the pages that a packet of `len` bytes may have mapped in, and returns their bytes.
    #[inline]
    pub(crate) fn count_pages(&mut self, len: usize) -> Option<usize> {
        if len <= INLINE || self.resident == BULK as usize {
            return None;
        }
        let page = page_size();
        let more = (len.next_multiple_of(page) + page).min(BULK as usize - self.resident);
        self.resident += more;
        Some(more)
    }

    /// Unmaps the pages of the bulk ring until they are next written. Returns how many bytes had been counted.
    pub(crate) fn page_out(&mut self) -> usize {
        if self.resident > 0 {
            self.memory.0.page_out(BULK_AT);
        }
        std::mem::take(&mut self.resident)
    }

    /// Adds a packet of at most `MAX_PACKET` bytes, if there is room.
    #[inline(always)]
    pub(crate) fn push(&mut self, head: &[u8], tail: &[u8]) -> bool {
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

    #[inline(always)]
    pub(super) fn fill(&mut self, claim: Claim, head: &[u8], tail: &[u8]) {
        let len = head.len() + tail.len();
        let cell = self.memory.cell(claim.cell);
        let to = if len <= INLINE { Some(cell.bytes()) } else { self.memory.bulk(claim.bulk, len) };
        if let Some(to) = to {
            // SAFETY: `to` is mapped for `len` bytes, which nobody else touches until the stamp.
            unsafe {
                self.copier.copy(head.as_ptr(), to, head.len());
                self.copier.copy(tail.as_ptr(), to.add(head.len()), tail.len());
            }
        }
        if len > INLINE {
            cell.body[0].store(claim.bulk.into(), Relaxed);
        }
        let stamp = u64::from(claim.cell.wrapping_add(1)) | (len as u64) << 32 | u64::from(self.seat) << 48;
        cell.stamp.store(stamp, Release);
        self.memory.seat(self.seat).store(0, Release);
    }

    #[inline]
    pub(crate) fn is_closed(&self) -> bool {
        self.memory.control().nap.0.load(Relaxed) == CLOSED
    }

    /// After a push, the sleep from which the reader has yet to be woken.
    #[inline]
    pub(crate) fn unrung_nap(&self) -> Option<u64> {
        let control = self.memory.control();
        let nap = control.nap.0.load(SeqCst);
        (nap != AWAKE && nap != CLOSED && nap != control.rung.0.load(Relaxed)).then_some(nap)
    }

    /// Spares other writers the doorbell. It comes after the ringing, in case this one dies.
    pub(crate) fn note_rung(&self, nap: u64) {
        self.memory.control().rung.0.store(nap, Relaxed);
    }
}
