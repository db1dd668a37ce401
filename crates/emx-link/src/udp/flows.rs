//! Sockets that only send, each from a port of its own, so that bonds and ECMP take their packets for other flows.
//!
//! All peers share them, so they are few. Nobody reads them: a peer answers to the link's own port.

use std::net::{IpAddr, UdpSocket};
use std::ops::RangeInclusive;
use std::os::fd::AsFd;

use super::set;

#[derive(Debug)]
pub(super) struct Flows {
    ip: IpAddr,
    /// The ports that are set aside for endpoints.
    reserved: RangeInclusive<u16>,
    /// Each is made when it is first needed.
    sockets: Vec<Option<UdpSocket>>,
}

impl Flows {
    pub fn new(ip: IpAddr, reserved: RangeInclusive<u16>) -> Self {
        Self { ip, reserved, sockets: Vec::new() }
    }

    /// `None`: there is no descriptor or no port for it now.
    pub fn socket(&mut self, flow: u8) -> Option<&UdpSocket> {
        let index = usize::from(flow);
        self.sockets.resize_with(self.sockets.len().max(index + 1), || None);
        if self.sockets[index].is_none() {
            let is_free = |socket: &UdpSocket| socket.local_addr().is_ok_and(|it| !self.reserved.contains(&it.port()));
            self.sockets[index] = (0..4).map_while(|_| open(self.ip)).find(is_free);
        }
        self.sockets[index].as_ref()
    }
}

fn open(ip: IpAddr) -> Option<UdpSocket> {
    let socket = super::configured(ip.is_ipv6()).ok()?;
    // What comes all the same must neither pile up nor fail a send.
    set(socket.as_fd(), libc::SOL_SOCKET, libc::SO_RCVBUF, 0);
    set(socket.as_fd(), libc::SOL_IP, libc::IP_RECVERR, 0);
    set(socket.as_fd(), libc::SOL_IPV6, libc::IPV6_RECVERR, 0);
    super::bind(&socket, ip, 0..=0).ok().map(|()| socket.into())
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    #[test]
    fn each_flow_keeps_a_port_of_its_own_and_takes_none_that_is_set_aside() {
        let mut flows = Flows::new(Ipv4Addr::LOCALHOST.into(), 0..=0);
        let ports = [1, 9, 1].map(|flow| flows.socket(flow).unwrap().local_addr().unwrap().port());
        assert!(ports[0] == ports[2] && ports[0] != ports[1]);
        assert!(Flows::new(Ipv4Addr::LOCALHOST.into(), 1..=u16::MAX).socket(1).is_none());
    }
}
