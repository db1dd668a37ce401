//! Packets as bare Ethernet frames, through one packet socket for all interfaces.
//!
//! A frame is the Ethernet header with [`ETHER_TYPE`], the destination port and the source port
//! (big-endian `u32`s), and the packet. Ethernet pads short frames and checks them only hop by hop,
//! so a packet must carry its own length and checksum.
//!
//! The kernel takes tens of milliseconds both to open the link and to close it, so dropping either
//! half may block for that long.

mod ring;
mod sender;

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::ptr;
use std::sync::Arc;

pub use self::ring::{Frame, Receiver};
pub use self::sender::Sender;
use crate::sys::{self, check, context};

/// IEEE 802's first EtherType for local experiments.
pub const ETHER_TYPE: u16 = 0x88B5;
/// The bytes between the Ethernet header and the packet.
pub const PORTS: usize = 8;
/// The largest packet, which fills a standard frame.
pub const MAX_PACKET: usize = 1500 - PORTS;
/// How many endpoints in a network namespace may have this link at once.
///
/// The kernel shows each frame to all their sockets, at about 0.1 µs each, so with more UDP would
/// be faster. A fanout group would pick one socket, but by an index that changes as others close.
pub const MAX_ENDPOINTS: usize = 8;

/// Tells, in microseconds, whether this thread may open packet sockets.
pub fn permitted() -> io::Result<()> {
    // The kernel checks the privilege before the type, so a type that it lacks gets the answer
    // without making a socket that would then be slow to close.
    match sys::socket(libc::AF_PACKET, libc::SOCK_STREAM, 0) {
        Err(error) if error.raw_os_error() != Some(libc::ESOCKTNOSUPPORT) => Err(refused(error)),
        _ => Ok(()),
    }
}

fn refused(error: io::Error) -> io::Error {
    context("cannot open a packet socket, which needs CAP_NET_RAW")(error)
}

/// Opens the link for frames to `port`. This blocks for tens of milliseconds.
///
/// It fails with [`io::ErrorKind::AddrInUse`] when [`MAX_ENDPOINTS`] have it already.
pub fn open(port: u32) -> io::Result<(Receiver, Sender)> {
    let place = claim_place()?;
    // With protocol 0 nothing arrives until `bind`, when the filter and the ring are in place.
    let fd = sys::socket(libc::AF_PACKET, libc::SOCK_DGRAM, 0).map_err(refused)?;
    let socket = Arc::new(Socket { fd, _place: place });
    socket.filter(port).map_err(context("cannot filter a packet socket"))?;
    let receiver = Receiver::new(socket.clone()).map_err(context("cannot set up a packet ring"))?;
    bind(socket.fd.as_fd(), &address(0, [0; 6])).map_err(context("cannot bind a packet socket"))?;
    Ok((receiver, Sender::new(socket, port).map_err(refused)?))
}

/// Takes one of [`MAX_ENDPOINTS`] abstract socket names, which the kernel frees however we end.
fn claim_place() -> io::Result<UnixDatagram> {
    for place in 0..MAX_ENDPOINTS {
        match UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(format!("emx/raw/{place}"))?) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => {}
            claimed => return claimed.map_err(context("cannot claim a place on the raw link")),
        }
    }
    let why = format!("{MAX_ENDPOINTS} endpoints on this host use raw frames already, and more would slow them all");
    Err(io::Error::new(io::ErrorKind::AddrInUse, why))
}

#[derive(Debug)]
struct Socket {
    fd: OwnedFd,
    _place: UnixDatagram,
}

impl Socket {
    /// Keeps only frames for `port` at an address of this host.
    ///
    /// A socket bound to one protocol on all interfaces sees no outgoing frames, and sees a frame
    /// for a VLAN, bond or bridge once, on the uppermost interface. One for a VLAN that this host is
    /// not on counts as another host's.
    fn filter(&self, port: u32) -> io::Result<()> {
        let step = |code: u32, k, jf| libc::sock_filter { code: code as u16, jt: 0, jf, k };
        let load = |offset: i32| step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset as u32, 0);
        let skip_unless = |value, steps| step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, value, steps);
        let keep = |bytes: usize| step(libc::BPF_RET | libc::BPF_K, bytes as u32, 0);
        let mut steps = [
            load(0),
            skip_unless(port, 3),
            load(libc::SKF_AD_OFF + libc::SKF_AD_PKTTYPE),
            skip_unless(libc::PACKET_HOST.into(), 1),
            keep(PORTS + MAX_PACKET),
            keep(0),
        ];
        let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
        // SAFETY: `program` points at `steps`, with its length.
        unsafe { sys::set_option(self.fd.as_fd(), libc::SOL_SOCKET, libc::SO_ATTACH_FILTER, &program) }
    }
}

fn bind(socket: BorrowedFd<'_>, to: &libc::sockaddr_ll) -> io::Result<()> {
    // SAFETY: the address is readable for the length given.
    check(unsafe { libc::bind(socket.as_raw_fd(), ptr::from_ref(to).cast(), ADDRESS_LEN) }).map(drop)
}

const ADDRESS_LEN: libc::socklen_t = size_of::<libc::sockaddr_ll>() as _;

fn address(interface: u32, [a, b, c, d, e, f]: [u8; 6]) -> libc::sockaddr_ll {
    libc::sockaddr_ll {
        sll_family: libc::AF_PACKET as u16,
        sll_protocol: ETHER_TYPE.to_be(),
        sll_ifindex: interface as i32,
        sll_hatype: 0,
        sll_pkttype: 0,
        sll_halen: 6,
        sll_addr: [a, b, c, d, e, f, 0, 0],
    }
}
