//! Frames that find a listener by name, where there is no IP. They are laid out like the link's.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use super::socket::{ADDRESS_LEN, Socket, Traffic, address};
use super::{MAX_PACKET, PORTS, Port, access};
use crate::interfaces;
use crate::sys::check;

/// The port that stands for every [`Lookups`] on a host, whichever user's.
pub const EVERYONE: u32 = 0;

/// A socket with a random port. Its descriptor is readable while a frame waits.
#[derive(Debug)]
pub struct Lookups(Socket);

/// Where a packet came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Heard {
    /// The index of the interface that it came in by.
    pub interface: u32,
    /// The sender's Ethernet address.
    pub mac: [u8; 6],
    /// The sender's port.
    pub port: u32,
    /// How much of it, with any padding, is in the buffer.
    pub len: usize,
}

impl Lookups {
    /// Opening it and dropping it may each block for tens of milliseconds.
    pub fn open() -> io::Result<Self> {
        let (access, mut random) = (access()?, [0; 4]);
        interfaces::random(&mut random)?;
        let port = Port::claim(u32::from_ne_bytes(random).max(EVERYONE + 1))?;
        let socket = Socket::new(port, Traffic::Lookups, access)?;
        socket.listen()?;
        Ok(Self(socket))
    }

    /// Sends a packet out of `interface` to `port` at `mac`, which may be the broadcast address.
    pub fn send(&self, interface: u32, mac: [u8; 6], port: u32, packet: &[u8]) -> io::Result<()> {
        let ports = [port, self.0.port.number()].map(u32::to_be_bytes);
        self.0.send(interface, mac, &mut [ports.as_flattened(), packet].concat())
    }

    /// Takes the oldest packet that waits.
    pub fn receive(&self, buffer: &mut [u8]) -> Option<Heard> {
        let mut payload = [0u8; PORTS + MAX_PACKET];
        let (mut source, mut source_len) = (address(0, 0, [0; 6]), ADDRESS_LEN);
        let (fd, from) = (self.0.fd.as_raw_fd(), (&raw mut source).cast());
        // SAFETY: `payload` and `source` are writable for the lengths given.
        let len = unsafe { libc::recvfrom(fd, payload.as_mut_ptr().cast(), payload.len(), 0, from, &mut source_len) };
        let (ports, packet) = payload[..check(len).ok()? as usize].split_first_chunk().unwrap_or((&[0; PORTS], &[]));
        let (interface, mac, port) = self.0.origin(&source, ports);
        let len = packet.len().min(buffer.len());
        buffer[..len].copy_from_slice(&packet[..len]);
        Some(Heard { interface, mac, port, len })
    }
}

impl AsFd for Lookups {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.fd.as_fd()
    }
}
