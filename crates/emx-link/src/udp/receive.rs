//! The receiving half. There are three ways to read, each the cheapest for some traffic.

use std::mem;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::Arc;

use libc::{c_int, c_long};

use super::lane::Turns;
use crate::sockaddr::Name;

/// How many datagrams [`Receiver::read_many`] takes.
const MANY: usize = 32;
/// Room for any datagram. The extra keeps the slots' first lines from sharing cache sets. Pages
/// that no datagram reaches are never touched.
const SLOT: usize = (64 << 10) + 1536;
/// Both ECN bits: a switch has met congestion.
const CONGESTED: u8 = 3;
/// The most errors read in one call, so that a flood of them cannot hold it.
const ERRORS_AT_ONCE: usize = 256;

/// One packet, or several from one sender that the kernel has merged.
#[derive(Clone, Copy, Debug)]
pub struct Datagram<'a> {
    /// Who sent it.
    pub from: SocketAddr,
    /// The address that it was sent to, where that is known: see [`Receiver::ask_destinations`].
    pub to: Option<IpAddr>,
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
    /// Room for the segment size or an error, the traffic class and the destination, aligned for
    /// their headers.
    control: [usize; 20],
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
        let mut datagram = Datagram { from: self.from.get(), to: None, bytes, segment: self.len, congested: false };
        // SAFETY: each message has the type that its level and kind imply.
        self.each_message(|level, kind, data| unsafe {
            match (level, kind) {
                (libc::SOL_UDP, libc::UDP_GRO) => datagram.segment = data.cast::<c_int>().read() as usize,
                (libc::SOL_IP, libc::IP_TOS) => datagram.congested = data.read() & CONGESTED == CONGESTED,
                (libc::SOL_IPV6, libc::IPV6_TCLASS) => {
                    datagram.congested = data.cast::<c_int>().read() as u8 & CONGESTED == CONGESTED
                }
                (libc::SOL_IP, libc::IP_PKTINFO) => {
                    datagram.to = Some(data.cast::<libc::in_pktinfo>().read().ipi_addr.s_addr.to_ne_bytes().into())
                }
                (libc::SOL_IPV6, libc::IPV6_PKTINFO) => {
                    datagram.to =
                        Some(IpAddr::from(data.cast::<libc::in6_pktinfo>().read().ipi6_addr.s6_addr).to_canonical())
                }
                _ => {}
            }
        });
        datagram
    }

    /// Whether these are the details of an ICMP "port unreachable".
    fn is_refusal(&self) -> bool {
        let mut refused = false;
        self.each_message(|level, kind, data| {
            if matches!((level, kind), (libc::SOL_IP, libc::IP_RECVERR) | (libc::SOL_IPV6, libc::IPV6_RECVERR)) {
                // SAFETY: such a message starts with this.
                refused =
                    unsafe { data.cast::<libc::sock_extended_err>().read() }.ee_errno == libc::ECONNREFUSED as u32;
            }
        });
        refused
    }

    #[inline]
    fn each_message(&self, mut visit: impl FnMut(c_int, c_int, *const u8)) {
        // SAFETY: the header leads only to `control`, in which the kernel wrote `control_len`
        // bytes of whole messages.
        unsafe {
            let mut header: libc::msghdr = mem::zeroed();
            (header.msg_control, header.msg_controllen) =
                (self.control.as_ptr().cast_mut().cast(), self.control_len as _);
            let mut next = libc::CMSG_FIRSTHDR(&header);
            while let Some(message) = next.as_ref() {
                visit(message.cmsg_level, message.cmsg_type, libc::CMSG_DATA(next));
                next = libc::CMSG_NXTHDR(&header, next);
            }
        }
    }
}

/// The receiving half of the link.
pub struct Receiver {
    socket: Arc<UdpSocket>,
    lane: Option<Arc<UdpSocket>>,
    turns: Turns,
    /// The one of the two that is being read.
    current: RawFd,
    port: u16,
    buffer: usize,
    destinations: bool,
    slots: Box<[u8]>,
    details: Box<[Details; MANY]>,
}

impl Receiver {
    pub(super) fn new(socket: Arc<UdpSocket>, port: u16, buffer: usize) -> Self {
        Self {
            current: socket.as_raw_fd(),
            socket,
            lane: None,
            turns: Turns::default(),
            port,
            buffer,
            destinations: false,
            slots: vec![0; SLOT].into(),
            details: Box::default(),
        }
    }

    /// The port that the link is bound to.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The size of the socket's buffer, against which the kernel also counts its own overhead.
    pub fn buffer(&self) -> usize {
        self.buffer
    }

    /// Makes every way of reading tell each datagram's destination, which the cheapest call cannot.
    pub fn ask_destinations(&mut self) {
        if !mem::replace(&mut self.destinations, true) {
            self.fds().for_each(ask_destinations);
        }
    }

    /// The descriptors to sleep on. They stay open for as long as the link does.
    pub fn fds(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        [Some(&self.socket), self.lane.as_ref().filter(|_| self.turns.open)].into_iter().flatten().map(AsFd::as_fd)
    }

    pub(super) fn enter_lane(&mut self, lane: Arc<UdpSocket>) {
        if self.destinations {
            ask_destinations(lane.as_fd());
        }
        self.lane = Some(lane);
        self.turns.change(false, false);
    }

    /// `parked`: nothing more will come by the lane.
    pub(super) fn leave_lane(&mut self, parked: bool) {
        self.turns.change(true, parked);
    }

    /// Has `read`, which says whether it found anything, read the busy socket, and the other where
    /// that is due. It is due now and then: the caller says when, by `thorough`.
    #[inline]
    pub fn take_turn(&mut self, thorough: bool, mut read: impl FnMut(&mut Self) -> bool) -> bool {
        let main = self.socket.as_raw_fd();
        let lane = self.lane.as_ref().map_or(main, |lane| lane.as_raw_fd());
        let (first, other) = if self.turns.first() { (lane, main) } else { (main, lane) };
        self.current = first;
        let found = read(self);
        if !self.turns.after_first(found, thorough) {
            return found;
        }
        self.current = other;
        let more = read(self);
        if more {
            self.turns.swap();
        }
        found || more
    }

    /// Empties the queue of ICMP errors, which keeps the descriptor ready. `refused` is given each
    /// address at which no socket was, with what was quoted of the packet sent there.
    pub fn read_errors(&mut self, mut refused: impl FnMut(SocketAddr, &[u8])) {
        for fd in self.fds() {
            let mut start = [0; 32];
            for _ in 0..ERRORS_AT_ONCE {
                let Some(details) = Self::message(fd.as_raw_fd().into(), &mut start, libc::MSG_ERRQUEUE) else { break };
                if details.is_refusal() {
                    refused(details.from.get(), &start[..details.len]);
                }
            }
        }
    }

    #[inline]
    fn message(fd: c_long, into: &mut [u8], flags: c_int) -> Option<Details> {
        let mut part = libc::iovec { iov_base: into.as_mut_ptr().cast(), iov_len: into.len() };
        let mut details = Details::default();
        let mut header = details.header(&mut part, 1);
        // SAFETY: the header leads to `into` and `details`, writable for the lengths given.
        let len = unsafe { libc::syscall(libc::SYS_recvmsg, fd, &raw mut header, c_long::from(flags)) };
        (details.len, details.control_len) = (usize::try_from(len).ok()?, header.msg_controllen as _);
        Some(details)
    }

    #[inline(never)]
    fn read_in_detail(&mut self) -> Option<Datagram<'_>> {
        let details = Self::message(self.fd(), &mut self.slots[..SLOT], 0)?;
        Some(details.describe(&self.slots[..details.len]))
    }

    #[inline]
    fn fd(&self) -> c_long {
        self.current.into()
    }

    /// The next datagram. The cheapest call, without `details`, tells neither its segments nor its marks.
    #[inline]
    pub fn read(&mut self, details: bool) -> Option<Datagram<'_>> {
        if details || self.destinations {
            return self.read_in_detail();
        }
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
        Some(Datagram { from: from.get(), to: None, bytes: &self.slots[..len], segment: len, congested: false })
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
        let details = Self::message(self.fd(), start, libc::MSG_PEEK | libc::MSG_TRUNC)?;
        Some((details.describe(&start[..details.len.min(start.len())]), details.len))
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

/// An IPv6 socket tells IPv4 destinations by the same option.
fn ask_destinations(socket: BorrowedFd<'_>) {
    let _ = super::set(socket, libc::SOL_IPV6, libc::IPV6_RECVPKTINFO, 1)
        || super::set(socket, libc::SOL_IP, libc::IP_PKTINFO, 1);
}
