//! Asks the kernel how it would send a datagram, and sends none.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::os::fd::AsRawFd;

use crate::sys::check;

/// The address that a datagram to `to` would leave from, and the MTU of its route, less what IPsec would add. Unlike
/// the IPsec policies themselves, this takes no privilege to read.
pub fn route_to(to: SocketAddr, from: Option<IpAddr>) -> io::Result<(IpAddr, u32)> {
    let (any, level, option): (IpAddr, _, _) = match to {
        SocketAddr::V4(_) => (Ipv4Addr::UNSPECIFIED.into(), libc::SOL_IP, libc::IP_MTU),
        SocketAddr::V6(_) => (Ipv6Addr::UNSPECIFIED.into(), libc::SOL_IPV6, libc::IPV6_MTU),
    };
    let socket = UdpSocket::bind((from.unwrap_or(any), 0))?;
    socket.connect(to)?;
    let (mut mtu, mut len) = (0u32, size_of::<u32>() as libc::socklen_t);
    // SAFETY: `mtu` is writable for the length given.
    check(unsafe { libc::getsockopt(socket.as_raw_fd(), level, option, (&raw mut mtu).cast(), &mut len) })?;
    Ok((socket.local_addr()?.ip(), mtu))
}
