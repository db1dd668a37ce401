//! Sends to addresses that may lead nowhere, without the risk of blocking all others.
//!
//! A packet that waits for ARP or neighbour discovery stays charged to its socket for three seconds, and some 500 fill an
//! ordinary user's buffer. So once the link's own socket has a queue, such packets leave by another with the same port. When
//! that is full, it is closed and a new one is made: the kernel bounds what waits for each neighbour.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};
use std::os::fd::AsFd;

use super::set;

/// A socket that is bound to a multicast address, and has joined no group, receives nothing. It sends from the address that
/// the routes give. These are set aside for documentation (RFC 6676).
const DEAF: [IpAddr; 2] =
    [IpAddr::V4(Ipv4Addr::new(233, 252, 0, 1)), IpAddr::V6(Ipv6Addr::new(0xff0e, 0, 0, 0, 0, 0, 0xdb8, 1))];

/// For IPv4 and for IPv6.
#[derive(Debug, Default)]
pub(super) struct Scout([Option<UdpSocket>; 2]);

impl Scout {
    /// Has `send` use the socket for IPv6, if `v6`, or that for IPv4.
    pub fn send(&mut self, main: &UdpSocket, v6: bool, send: impl Fn(&UdpSocket) -> io::Result<()>) -> io::Result<()> {
        let socket = &mut self.0[usize::from(v6)];
        match socket.as_ref().map(&send) {
            Some(Err(error)) if error.kind() == io::ErrorKind::WouldBlock => {}
            Some(sent) => return sent,
            None => {}
        }
        send(socket.insert(open(main, v6)?))
    }
}

fn open(main: &UdpSocket, v6: bool) -> io::Result<UdpSocket> {
    let (socket, port) = (super::configured(v6)?, main.local_addr()?.port());
    let share = |fd, on| set(fd, libc::SOL_SOCKET, libc::SO_REUSEPORT, on);
    // This one stays open to sharing, or the lane could not be bound later. The main one keeps others off the port.
    share(socket.as_fd(), 1);
    share(main.as_fd(), 1);
    let bound = super::bind(&socket, DEAF[usize::from(v6)], port..=port);
    share(main.as_fd(), 0);
    bound.map(|()| socket.into())
}

#[cfg(test)]
mod tests {
    use std::net::SocketAddr;
    use std::time::Duration;

    use emx_testkit::Namespace;

    use super::*;

    #[test]
    fn addresses_that_never_answer_hold_up_no_packet_to_a_live_one() {
        let Some([here, there]) = Namespace::pair().map_or_else(|why| emx_testkit::skip(&why.to_string()), Some) else {
            return;
        };
        here.ip("address add fd00::1/64 dev eth0 nodad");
        there.ip("address add fd00::2/64 dev eth0 nodad");
        for (any, prefix) in [("0.0.0.0", "198.18.0."), ("::", "198.18.0."), ("::", "fd00::")] {
            let live = there.run(|| UdpSocket::bind((format!("{prefix}2"), 0)).unwrap());
            live.set_read_timeout(Some(Duration::from_secs(10))).unwrap();
            here.run(|| {
                let (mut receiver, mut sender) = super::super::open(any.parse().unwrap(), None).unwrap();
                set(sender.socket.as_fd(), libc::SOL_SOCKET, libc::SO_SNDBUF, 212_992);
                for host in (10..60).cycle().take(12_000) {
                    sender.expect_silence();
                    let dead = SocketAddr::new(format!("{prefix}{host}").parse().unwrap(), 9);
                    assert_eq!(sender.send(&dead, None, &[0; 23], &[], 23), Ok(()));
                }
                for is_hello in [false, true] {
                    if is_hello {
                        sender.expect_silence();
                    }
                    assert_eq!(sender.send(&live.local_addr().unwrap(), None, b"live", &[], 4), Ok(()));
                    let (_, from) = live.recv_from(&mut [0; 4]).unwrap();
                    assert_eq!(from, SocketAddr::new(format!("{prefix}1").parse().unwrap(), receiver.port()));
                    live.send_to(b"back", from).unwrap();
                    let back = (0..100).any(|_| {
                        crate::wait::sleep(&receiver.fds().collect::<Vec<_>>(), Some(Duration::from_millis(100)));
                        receiver.read_many() == 1
                    });
                    assert!(back, "the answer went astray");
                }
            });
        }
    }
}
