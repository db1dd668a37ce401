//! The sockets for lookups by name.

use std::io;
use std::net::{IpAddr, UdpSocket};
use std::os::fd::AsFd;
use std::sync::Arc;

use super::flows::Flows;
use super::{Receiver, Sender, bind, configured, set};

/// As [`super::open`], for single packets that may be broadcast. Each socket on a `shared` port
/// gets every broadcast, and one of them gets any other packet.
pub fn open_for_lookups(ip: IpAddr, port: u16, shared: bool) -> io::Result<(Receiver, Sender)> {
    let fd = configured(ip.is_ipv6())?;
    set(fd.as_fd(), libc::SOL_UDP, libc::UDP_GRO, 0);
    set(fd.as_fd(), libc::SOL_SOCKET, libc::SO_BROADCAST, 1);
    set(fd.as_fd(), libc::SOL_SOCKET, libc::SO_REUSEADDR, shared.into());
    bind(&fd, ip, port..=port).map_err(|error| {
        io::Error::new(error.kind(), format!("cannot bind UDP port {port} for lookups: {}", error.kind()))
    })?;
    let socket = Arc::new(UdpSocket::from(fd));
    let mut receiver = Receiver::new(socket.clone(), socket.local_addr()?.port(), 0);
    receiver.ask_destinations();
    Ok((receiver, Sender::new(socket, Flows::new(ip, 0..=0), ip.is_ipv6(), false, 0)))
}
