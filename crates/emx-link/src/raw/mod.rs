//! Packets as bare Ethernet frames, through one packet socket for all interfaces.
//!
//! A frame is the Ethernet header with [`ETHER_TYPE`], the destination port and the source port
//! (big-endian `u32`s), and the packet. Ethernet pads short frames and checks them only hop by hop,
//! so a packet must carry its own length and checksum.
//!
//! The kernel takes tens of milliseconds both to open the link and to close it, so dropping either
//! half may block for that long.

pub mod gate;
mod lookups;
mod port;
mod ring;
mod sender;
mod socket;

use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::Arc;

pub use self::lookups::{EVERYONE, Heard, Lookups};
pub use self::port::Port;
pub use self::ring::{Frame, Receiver};
pub use self::sender::Sender;
use self::socket::Socket;
pub use self::socket::Traffic;
use crate::sys::{self, context};

/// IEEE 802's first EtherType for local experiments.
pub const ETHER_TYPE: u16 = 0x88B5;
/// Its second, for [`Lookups`]. Their sockets are thus not shown the link's frames.
pub const LOOKUP_ETHER_TYPE: u16 = 0x88B6;
/// The Ethernet header: destination, source and type.
pub const HEADER: usize = 14;
/// The bytes between the Ethernet header and the packet.
pub const PORTS: usize = 8;
/// The largest packet, which fills a standard frame.
pub const MAX_PACKET: usize = 1500 - PORTS;
/// How many endpoints in a network namespace may have this link [directly](Access::Direct) at once.
///
/// The kernel shows each frame to all their sockets, at about 0.1 µs each, so with more UDP would
/// be faster. A fanout group would pick one socket, but by an index that changes as others close.
pub const MAX_ENDPOINTS: usize = 8;

/// How a thread gets raw frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// It has `CAP_NET_RAW`.
    Direct,
    /// From the [`gate`].
    Gate,
}

/// Tells how this thread can get raw frames, in microseconds if it can.
pub fn access() -> io::Result<Access> {
    // The kernel checks the privilege before the type, so a type that it lacks gets the answer
    // without making a socket that would then be slow to close.
    match sys::socket(libc::AF_PACKET, libc::SOCK_STREAM, 0) {
        Err(error) if error.raw_os_error() != Some(libc::ESOCKTNOSUPPORT) => match gate::probe() {
            Ok(()) => Ok(Access::Gate),
            Err(shut) if shut.kind() == io::ErrorKind::PermissionDenied => {
                Err(context("cannot open a packet socket: this user is not in the group of `emx raw-gate`")(shut))
            }
            Err(_) => Err(refused(error)),
        },
        _ => Ok(Access::Direct),
    }
}

/// Whether this thread has any [`access`].
pub fn permitted() -> io::Result<()> {
    access().map(drop)
}

fn refused(error: io::Error) -> io::Error {
    context("cannot open a packet socket, which needs CAP_NET_RAW or a running `emx raw-gate`")(error)
}

/// Claims `port`, and [opens](Port::open) the link for it.
pub fn open(port: u32) -> io::Result<(Receiver, Sender)> {
    Port::claim(port)?.open(false)
}

impl Port {
    /// Opens the link for frames to this port. This blocks for tens of milliseconds.
    ///
    /// It fails with [`io::ErrorKind::AddrInUse`] when [`MAX_ENDPOINTS`] have the link directly
    /// already, unless it is `essential`.
    pub fn open(&self, essential: bool) -> io::Result<(Receiver, Sender)> {
        let access = access()?;
        let place = match (access == Access::Direct).then(claim_place) {
            Some(Err(_)) if essential => None,
            place => place.transpose()?,
        };
        let socket = Arc::new(Socket { _place: place, ..Socket::new(self.clone(), Traffic::Link, access)? });
        let receiver = Receiver::new(socket.clone()).map_err(context("cannot set up a packet ring"))?;
        socket.listen()?;
        Ok((receiver, Sender::new(socket).map_err(refused)?))
    }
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
