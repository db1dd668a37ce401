//! A packet socket for one port, opened directly or got from the gate.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixDatagram;
use std::{io, ptr};

use super::{Access, ETHER_TYPE, EVERYONE, LOOKUP_ETHER_TYPE, MAX_PACKET, PORTS, Port, gate, refused};
use crate::sys::{self, check, context};

/// What a socket is for. The value is its EtherType.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u16)]
pub enum Traffic {
    /// An endpoint's packets.
    Link = ETHER_TYPE,
    /// Lookups by name.
    Lookups = LOOKUP_ETHER_TYPE,
}

impl Traffic {
    /// Both.
    pub const ALL: [Self; 2] = [Self::Link, Self::Lookups];
}

#[derive(Debug)]
pub(super) struct Socket {
    pub fd: OwnedFd,
    pub port: Port,
    pub traffic: Traffic,
    pub access: Access,
    pub _place: Option<UnixDatagram>,
}

impl Socket {
    /// Nothing arrives until [`listen`](Self::listen).
    pub fn new(port: Port, traffic: Traffic, access: Access) -> io::Result<Self> {
        let fd = match access {
            Access::Gate => gate::ask(&port, traffic)?,
            Access::Direct => {
                let fd = sys::socket(libc::AF_PACKET, libc::SOCK_DGRAM, 0).map_err(refused)?;
                filter(fd.as_fd(), port.number(), traffic).map_err(context("cannot filter a packet socket"))?;
                fd
            }
        };
        Ok(Self { fd, port, traffic, access, _place: None })
    }

    pub fn listen(&self) -> io::Result<()> {
        bind(self.fd.as_fd(), &address(self.traffic as u16, 0, [0; 6])).map_err(context("cannot bind a packet socket"))
    }

    /// Sends `payload`, which starts with the two ports.
    #[inline]
    pub fn send(&self, mut interface: u32, mac: [u8; 6], payload: &mut [u8]) -> io::Result<()> {
        if self.access == Access::Gate {
            payload[4..PORTS].copy_from_slice(&interface.to_ne_bytes());
            interface = gate::INNER_INTERFACE;
        }
        send(self.fd.as_fd(), payload, Some(&address(self.traffic as u16, interface, mac)))
    }

    /// The interface that a frame came in by, and its sender's address and port.
    #[inline]
    pub fn origin(&self, source: &libc::sockaddr_ll, &[a, b, c, d, from @ ..]: &[u8; PORTS]) -> (u32, [u8; 6], u32) {
        let interface = match self.access {
            Access::Direct => source.sll_ifindex as u32,
            Access::Gate => u32::from_ne_bytes([a, b, c, d]),
        };
        let [mac @ .., _, _] = source.sll_addr;
        (interface, mac, u32::from_be_bytes(from))
    }
}

/// Keeps only frames for `port` at an address of this host, and lookups for everyone.
///
/// A socket bound to one protocol on all interfaces sees no outgoing frames, and sees a frame
/// for a VLAN, bond or bridge once, on the uppermost interface. One for a VLAN that this host is
/// not on counts as another host's.
fn filter(socket: BorrowedFd<'_>, port: u32, traffic: Traffic) -> io::Result<()> {
    let step = |code: u32, k, jt, jf| libc::sock_filter { code: code as u16, jt, jf, k };
    let load = |offset: i32| step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset as u32, 0, 0);
    let skip = |test, value, if_so, if_not| step(libc::BPF_JMP | test | libc::BPF_K, value, if_so, if_not);
    let keep = |bytes: usize| step(libc::BPF_RET | libc::BPF_K, bytes as u32, 0, 0);
    let (other_port, last_kind) = match traffic {
        Traffic::Link => (port, libc::PACKET_HOST),
        Traffic::Lookups => (EVERYONE, libc::PACKET_BROADCAST),
    };
    let mut steps = [
        load(0),
        skip(libc::BPF_JEQ, port, 1, 0),
        skip(libc::BPF_JEQ, other_port, 0, 3),
        load(libc::SKF_AD_OFF + libc::SKF_AD_PKTTYPE),
        skip(libc::BPF_JGT, last_kind.into(), 1, 0),
        keep(PORTS + MAX_PACKET),
        keep(0),
    ];
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    // SAFETY: `program` points at `steps`, with its length.
    unsafe { sys::set_option(socket, libc::SOL_SOCKET, libc::SO_ATTACH_FILTER, &program) }
}

pub(super) fn bind(socket: BorrowedFd<'_>, to: &libc::sockaddr_ll) -> io::Result<()> {
    // SAFETY: the address is readable for the length given.
    check(unsafe { libc::bind(socket.as_raw_fd(), ptr::from_ref(to).cast(), ADDRESS_LEN) }).map(drop)
}

#[inline]
pub(super) fn send(socket: BorrowedFd<'_>, bytes: &[u8], to: Option<&libc::sockaddr_ll>) -> io::Result<()> {
    let (to, to_len) = to.map_or((ptr::null(), 0), |to| (ptr::from_ref(to), ADDRESS_LEN as usize));
    let (fd, flags) = (socket.as_raw_fd() as usize, 0usize);
    // SAFETY: the bytes and the address are readable for the lengths given. The C library's wrapper
    // would add two atomic operations, for the sake of thread cancellation.
    check(unsafe { libc::syscall(libc::SYS_sendto, fd, bytes.as_ptr(), bytes.len(), flags, to, to_len) }).map(drop)
}

pub(super) const ADDRESS_LEN: libc::socklen_t = size_of::<libc::sockaddr_ll>() as _;

pub(super) fn address(ether_type: u16, interface: u32, [a, b, c, d, e, f]: [u8; 6]) -> libc::sockaddr_ll {
    libc::sockaddr_ll {
        sll_family: libc::AF_PACKET as u16,
        sll_protocol: ether_type.to_be(),
        sll_ifindex: interface as i32,
        sll_hatype: 0,
        sll_pkttype: 0,
        sll_halen: 6,
        sll_addr: [a, b, c, d, e, f, 0, 0],
    }
}
