//! Measures a socket's receive buffer: how full it is, and what the driver charges it for a byte.
//!
//! The charge is each frame's whole buffer, which is 1.0 times its payload on veth, 1.4 on most cards and 2.8 on some. The
//! kernel tells only the length of the first datagram and the charge of all. Their ratio is right where one waits alone,
//! and otherwise too low, so the best is taken. A reader that never has one alone is too slow to need a larger window.

use std::net::UdpSocket;
use std::os::fd::AsRawFd;

use libc::c_int;

use crate::sys::check;

/// The best ratio is that of so many looks. Traffic may move to another interface.
const LOOKS: u32 = 64;
/// A full frame in a page of its own.
const RATIO_MIN: f32 = 0.33;
/// A shorter datagram is no part of a body.
const LEN_MIN: usize = 1200;

#[derive(Debug, Default)]
pub(super) struct Gauge {
    looks: u32,
    best: f32,
    capacity: Option<usize>,
}

impl Gauge {
    /// How much payload the buffer holds while its reader is behind, once that is known.
    #[inline]
    pub fn capacity(&self) -> Option<usize> {
        self.capacity
    }

    /// How full the buffer is, from 0 to 1.
    pub fn look(&mut self, socket: &UdpSocket) -> Option<f32> {
        let (mut memory, mut len) = ([0u32; 2], size_of::<[u32; 2]>() as libc::socklen_t);
        let (fd, mut first): (_, c_int) = (socket.as_raw_fd(), 0);
        // SAFETY: `memory` is writable for `len` bytes.
        check(unsafe {
            libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_MEMINFO, memory.as_mut_ptr().cast(), &mut len)
        })
        .ok()?;
        let [charged, buffer] = memory.map(|bytes| bytes as usize);
        // SAFETY: the request writes one integer.
        if charged > 0 && unsafe { libc::ioctl(fd, libc::FIONREAD, &raw mut first) } == 0 {
            self.note(first as usize, charged, buffer);
        }
        Some(charged as f32 / buffer as f32)
    }

    fn note(&mut self, first: usize, charged: usize, buffer: usize) {
        if !(LEN_MIN..charged).contains(&first) {
            return;
        }
        self.best = self.best.max(first as f32 / charged as f32);
        self.looks += 1;
        // The kernel gives the charge back a quarter of the buffer at a time.
        let capacity = (buffer as f32 * 0.75 * self.best.max(RATIO_MIN)) as usize;
        if self.looks == LOOKS {
            *self = Self { capacity: Some(capacity), ..Self::default() };
        }
        self.capacity = self.capacity.map(|known| known.max(capacity));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_capacity_follows_the_charge_for_a_frame() {
        let mut gauge = Gauge::default();
        for (charge, percent) in [(2048, 53), (4096, 26), (1500, 73)] {
            (0..LOOKS as usize).for_each(|look| gauge.note(10 * 1472, (1 + look % 5) * 10 * charge, 400_000));
            assert_eq!(gauge.capacity().map(|capacity| capacity / 4000), Some(percent));
        }
    }

    #[test]
    fn a_real_socket_holds_what_is_measured() {
        let (socket, mut gauge) = (UdpSocket::bind("127.0.0.1:0").unwrap(), Gauge::default());
        let send = || socket.send_to(&[0; 1472], socket.local_addr().unwrap()).unwrap();
        assert_eq!(gauge.look(&socket), Some(0.0));
        send();
        socket.peek(&mut [0]).unwrap();
        (0..LOOKS).for_each(|_| _ = gauge.look(&socket));
        (1..gauge.capacity().unwrap() / 1472).for_each(|_| _ = send());
        let fill = gauge.look(&socket).unwrap();
        assert!((0.6..0.8).contains(&fill), "{fill}");
    }
}
