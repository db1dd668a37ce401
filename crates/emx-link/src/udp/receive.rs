//! The receiving half. There are three ways to read, each the cheapest for some traffic.

use std::mem;
use std::net::{SocketAddr, UdpSocket};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::Arc;

use libc::{c_int, c_long};

use super::address::Name;

/// How many datagrams [`Receiver::read_many`] takes.
const MANY: usize = 32;
/// Room for any datagram. The extra keeps the slots' first lines from sharing cache sets. Pages
/// that no datagram reaches are never touched.
const SLOT: usize = (64 << 10) + 1536;
/// Both ECN bits: a switch has met congestion.
const CONGESTED: u8 = 3;

/// One packet, or several from one sender that the kernel has merged.
#[derive(Clone, Copy, Debug)]
pub struct Datagram<'a> {
    /// Who sent it.
    pub from: SocketAddr,
    /// Its bytes.
    pub bytes: &'a [u8],
    /// The length of every packet but the last, or the whole length where that is not known.
    pub segment: usize,
    /// Whether it is known to carry a congestion mark.
    pub congested: bool,
}

/// What the kernel tells of a datagram.
#[derive(Clone, Copy, Debug, Default)]
struct Details {
    from: Name,
    /// Room for the segment size and the traffic class, aligned for their headers.
    control: [usize; 8],
    control_len: usize,
    len: usize,
}

impl Details {
    fn header(&mut self, parts: *mut libc::iovec, count: usize) -> libc::msghdr {
        // SAFETY: it is a plain C struct, for which zeros are valid.
        let mut header: libc::msghdr = unsafe { mem::zeroed() };
        (header.msg_name, header.msg_namelen) = ((&raw mut self.from).cast(), Name::ROOM);
        (header.msg_control, header.msg_controllen) = ((&raw mut self.control).cast(), size_of_val(&self.control) as _);
        (header.msg_iov, header.msg_iovlen) = (parts, count as _);
        header
    }

    fn describe<'a>(&self, bytes: &'a [u8]) -> Datagram<'a> {
        let mut datagram = Datagram { from: self.from.get(), bytes, segment: self.len, congested: false };
        // SAFETY: the header leads only to `control`, in which the kernel wrote `control_len`
        // bytes of whole messages, each with the type that its level and kind imply.
        unsafe {
            let mut header: libc::msghdr = mem::zeroed();
            (header.msg_control, header.msg_controllen) =
                (self.control.as_ptr().cast_mut().cast(), self.control_len as _);
            let mut next = libc::CMSG_FIRSTHDR(&header);
            while let Some(message) = next.as_ref() {
                let data = libc::CMSG_DATA(next);
                match (message.cmsg_level, message.cmsg_type) {
                    (libc::SOL_UDP, libc::UDP_GRO) => datagram.segment = data.cast::<c_int>().read() as usize,
                    (libc::SOL_IP, libc::IP_TOS) => datagram.congested = data.read() & CONGESTED == CONGESTED,
                    (libc::SOL_IPV6, libc::IPV6_TCLASS) => {
                        datagram.congested = data.cast::<c_int>().read() as u8 & CONGESTED == CONGESTED
                    }
                    _ => {}
                }
                next = libc::CMSG_NXTHDR(&header, next);
            }
        }
        datagram
    }
}

/// The receiving half of the link.
pub struct Receiver {
    socket: Arc<UdpSocket>,
    port: u16,
    buffer: usize,
    slots: Box<[u8]>,
    details: Box<[Details; MANY]>,
}

impl Receiver {
    pub(super) fn new(socket: Arc<UdpSocket>, port: u16, buffer: usize) -> Self {
        Self { socket, port, buffer, slots: vec![0; SLOT].into(), details: Box::default() }
    }

    /// The port that the link is bound to.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The size of the socket's buffer, against which the kernel also counts its own overhead.
    pub fn buffer(&self) -> usize {
        self.buffer
    }

    #[inline]
    fn fd(&self) -> c_long {
        self.socket.as_raw_fd().into()
    }

    /// The next datagram, by the cheapest call, which tells neither its segments nor its marks.
    #[inline]
    pub fn read(&mut self) -> Option<Datagram<'_>> {
        let (mut from, mut room) = (Name::default(), Name::ROOM);
        // SAFETY: the slot and the name are writable for the lengths given.
        let len = unsafe {
            libc::syscall(
                libc::SYS_recvfrom,
                self.fd(),
                self.slots.as_mut_ptr(),
                SLOT,
                0usize,
                &raw mut from,
                &raw mut room,
            )
        };
        let len = usize::try_from(len).ok()?;
        Some(Datagram { from: from.get(), bytes: &self.slots[..len], segment: len, congested: false })
    }

    /// Reads several datagrams in one call, and returns how many [`Receiver::nth`] has.
    pub fn read_many(&mut self) -> usize {
        if self.slots.len() < MANY * SLOT {
            self.slots = vec![0; MANY * SLOT].into();
        }
        let slots = self.slots.as_mut_ptr();
        let mut parts: [libc::iovec; MANY] =
            std::array::from_fn(|at| libc::iovec { iov_base: slots.wrapping_add(at * SLOT).cast(), iov_len: SLOT });
        let (parts, mut details) = (parts.as_mut_ptr(), self.details.iter_mut());
        let mut headers: [libc::mmsghdr; MANY] = std::array::from_fn(|at| {
            let msg_hdr = details.next().expect("as many as the headers").header(parts.wrapping_add(at), 1);
            libc::mmsghdr { msg_hdr, msg_len: 0 }
        });
        // SAFETY: each header leads to its own slot and details, writable for the lengths given.
        let count = unsafe { libc::syscall(libc::SYS_recvmmsg, self.fd(), headers.as_mut_ptr(), MANY, 0usize, 0usize) };
        let count = usize::try_from(count).unwrap_or(0);
        for (details, header) in self.details.iter_mut().zip(&headers[..count]) {
            (details.len, details.control_len) = (header.msg_len as usize, header.msg_hdr.msg_controllen as _);
        }
        count
    }

    /// One of the datagrams of the last [`Receiver::read_many`].
    pub fn nth(&self, at: usize) -> Datagram<'_> {
        self.details[at].describe(&self.slots[at * SLOT..][..self.details[at].len])
    }

    /// The start of the next datagram, which stays in the socket, and its whole length.
    pub fn peek<'a>(&self, start: &'a mut [u8]) -> Option<(Datagram<'a>, usize)> {
        let mut part = libc::iovec { iov_base: start.as_mut_ptr().cast(), iov_len: start.len() };
        let mut details = Details::default();
        let mut header = details.header(&mut part, 1);
        let flags = c_long::from(libc::MSG_PEEK | libc::MSG_TRUNC);
        // SAFETY: the header leads to `start` and `details`, writable for the lengths given.
        let len =
            usize::try_from(unsafe { libc::syscall(libc::SYS_recvmsg, self.fd(), &raw mut header, flags) }).ok()?;
        (details.len, details.control_len) = (len, header.msg_controllen as _);
        Some((details.describe(&start[..len.min(start.len())]), len))
    }

    /// Takes the next datagram, and puts what follows its first `skip` bytes in `place`. Returns
    /// whether it had exactly that length.
    pub fn read_into(&mut self, skip: usize, place: &mut [u8]) -> bool {
        let len = skip + place.len();
        let mut parts = [&mut self.slots[..skip], place]
            .map(|part| libc::iovec { iov_base: part.as_mut_ptr().cast(), iov_len: part.len() });
        // SAFETY: the header is a plain C struct, and leads only to the two parts, which are
        // writable for their lengths.
        unsafe {
            let mut header: libc::msghdr = mem::zeroed();
            (header.msg_iov, header.msg_iovlen) = (parts.as_mut_ptr(), 2);
            libc::syscall(libc::SYS_recvmsg, self.fd(), &raw mut header, c_long::from(libc::MSG_TRUNC)) == len as c_long
        }
    }
}

impl AsFd for Receiver {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
