//! The ring that the kernel puts frames in. It is TPACKET_V2, because V3 holds frames back until a
//! block fills or a timer fires.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::{io, slice};

use super::{MAX_PACKET, PORTS, Socket};
use crate::sys::{self, Mapping};

/// A slot starts with `tpacket2_hdr`, then `sockaddr_ll`; the kernel puts the payload at 80.
const SOURCE_AT: usize = size_of::<libc::tpacket2_hdr>().next_multiple_of(libc::TPACKET_ALIGNMENT);
const PAYLOAD_AT: usize = 80;
const SLOT: usize = (PAYLOAD_AT + PORTS + MAX_PACKET).next_multiple_of(64);
/// A block is a whole number of pages on every architecture, and no slot straddles two.
const BLOCK: usize = 64 * 1024;
const BLOCKS: usize = 8;
const SLOTS_IN_BLOCK: usize = BLOCK / SLOT;
const SLOTS: usize = BLOCKS * SLOTS_IN_BLOCK;

/// The receiving half of the link. Its descriptor is readable while a frame waits.
#[derive(Debug)]
pub struct Receiver {
    ring: Mapping,
    /// Where in the ring the next slot starts.
    offset: usize,
    socket: Arc<Socket>,
}

impl Receiver {
    pub(super) fn new(socket: Arc<Socket>) -> io::Result<Self> {
        let fd = socket.fd.as_fd();
        let shape = libc::tpacket_req {
            tp_block_size: BLOCK as u32,
            tp_block_nr: BLOCKS as u32,
            tp_frame_size: SLOT as u32,
            tp_frame_nr: SLOTS as u32,
        };
        // SAFETY: neither value holds a pointer.
        unsafe {
            sys::set_option(fd, libc::SOL_PACKET, libc::PACKET_VERSION, &(libc::tpacket_versions::TPACKET_V2 as i32))?;
            sys::set_option(fd, libc::SOL_PACKET, libc::PACKET_RX_RING, &shape)?;
        }
        Ok(Self { ring: Mapping::new(fd, BLOCKS * BLOCK)?, offset: 0, socket })
    }

    /// How many frames can wait, whatever their size, before the kernel drops one.
    pub fn capacity(&self) -> usize {
        SLOTS
    }

    /// The oldest frame that waits. When there is none, this is one read of memory.
    #[inline]
    #[allow(clippy::should_implement_trait, reason = "the frame borrows the receiver")]
    pub fn next(&mut self) -> Option<Frame<'_>> {
        if self.status().load(Ordering::Acquire) & libc::TP_STATUS_USER == 0 {
            return None;
        }
        let slot = self.slot();
        sys::prefetch(slot.wrapping_add(64));
        sys::prefetch(slot.wrapping_add(128));
        // SAFETY: the slot is aligned and mapped, and the kernel leaves it alone until `release`.
        let (header, source, bytes) = unsafe {
            let source = slot.add(SOURCE_AT).cast::<libc::sockaddr_ll>().read();
            (slot.cast::<libc::tpacket2_hdr>().read(), source, slice::from_raw_parts(slot, SLOT))
        };
        let payload = bytes.get(header.tp_net.into()..).and_then(|rest| rest.get(..header.tp_snaplen as usize));
        let (ports, packet) = payload.and_then(<[u8]>::split_first_chunk).unwrap_or((&[0; PORTS], &[]));
        let (interface, mac, port) = self.socket.origin(&source, ports);
        Some(Frame { interface, mac, port, packet, receiver: self })
    }

    #[inline]
    fn slot(&self) -> *mut u8 {
        self.ring.base().wrapping_add(self.offset)
    }

    #[inline]
    fn status(&self) -> &AtomicU32 {
        // SAFETY: a slot is aligned, lives as long as the ring, and starts with its status word.
        unsafe { AtomicU32::from_ptr(self.slot().cast()) }
    }

    #[inline]
    fn release(&mut self) {
        self.status().store(libc::TP_STATUS_KERNEL, Ordering::Release);
        self.offset += SLOT;
        if self.offset % BLOCK == SLOTS_IN_BLOCK * SLOT {
            self.offset = self.offset.next_multiple_of(BLOCK) % (BLOCKS * BLOCK);
        }
    }
}

impl AsFd for Receiver {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.fd.as_fd()
    }
}

/// A frame, still in the ring. Dropping it gives its slot back to the kernel.
#[derive(Debug)]
pub struct Frame<'a> {
    /// The index of the interface that it came in by.
    pub interface: u32,
    /// The sender's Ethernet address.
    pub mac: [u8; 6],
    /// The sender's port.
    pub port: u32,
    packet: *const [u8],
    receiver: &'a mut Receiver,
}

impl Frame<'_> {
    /// The packet and any padding. It is empty if the frame was too short to hold both ports.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the packet lies in the slot, which is ours until the frame is dropped.
        unsafe { &*self.packet }
    }
}

impl Drop for Frame<'_> {
    #[inline]
    fn drop(&mut self) {
        self.receiver.release();
    }
}
