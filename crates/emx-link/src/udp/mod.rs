//! Packets over one UDP socket for all peers, in batches where the kernel can (GSO and GRO).
//!
//! The hot calls bypass the C library's wrappers, which add two atomic operations each for the
//! sake of thread cancellation.

mod backlog;
mod control;
mod drops;
mod flows;
mod gauge;
mod lane;
mod lookup;
mod receive;
mod route;
mod scout;
mod send;

use std::io;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::ops::RangeInclusive;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use libc::c_int;

pub use self::control::Local;
pub use self::lane::steer;
pub use self::lookup::open_for_lookups;
pub use self::receive::{Datagram, Receiver};
pub use self::route::route_to;
pub use self::send::{SendError, Sender};
use crate::sockaddr::Name;
use crate::sys::{self, check, context};
pub use drops::kernel_drops;

/// The buffer asked for in each direction. The kernel doubles it, or gives what its limit allows.
pub const BUFFER: c_int = 4 << 20;
/// Tells switches that we heed congestion marks.
const ECT_0: c_int = 2;

/// Opens the link on `ip`, at the first free port of `ports` or at any. The unspecified IPv6
/// address serves IPv4 too.
pub fn open(ip: IpAddr, ports: Option<RangeInclusive<u16>>) -> io::Result<(Receiver, Sender)> {
    let v6 = ip.is_ipv6();
    let fd = configured(v6)?;
    // A kernel without GSO would ignore the request on each send, and send one huge packet.
    let batches = set(fd.as_fd(), libc::SOL_UDP, libc::UDP_SEGMENT, 0);
    let size = |name| buffer_size(fd.as_fd(), name).map_err(context("cannot read a UDP socket's buffer size"));
    let (buffer, send_buffer) = (size(libc::SO_RCVBUF)?, size(libc::SO_SNDBUF)?);
    let ports = ports.unwrap_or(0..=0);
    bind(&fd, ip, ports.clone())?;
    let socket = Arc::new(UdpSocket::from(fd));
    let port = socket.local_addr()?.port();
    let flows = flows::Flows::new(ip, ports);
    Ok((Receiver::new(socket.clone(), port, buffer), Sender::new(socket, flows, v6, batches, send_buffer)))
}

fn configured(v6: bool) -> io::Result<OwnedFd> {
    let family = if v6 { libc::AF_INET6 } else { libc::AF_INET };
    let fd = sys::socket(family, libc::SOCK_DGRAM, 0).map_err(context("cannot open a UDP socket"))?;
    let socket = fd.as_fd();
    if v6 {
        set(socket, libc::SOL_IPV6, libc::IPV6_V6ONLY, 0);
        set(socket, libc::SOL_IPV6, libc::IPV6_MTU_DISCOVER, libc::IPV6_PMTUDISC_DO);
        set(socket, libc::SOL_IPV6, libc::IPV6_TCLASS, ECT_0);
        set(socket, libc::SOL_IPV6, libc::IPV6_RECVTCLASS, 1);
        set(socket, libc::SOL_IPV6, libc::IPV6_RECVERR, 1);
    }
    set(socket, libc::SOL_IP, libc::IP_MTU_DISCOVER, libc::IP_PMTUDISC_DO);
    set(socket, libc::SOL_IP, libc::IP_TOS, ECT_0);
    set(socket, libc::SOL_IP, libc::IP_RECVTOS, 1);
    // From here on, an ICMP error about any peer fails the next call on the socket, once.
    set(socket, libc::SOL_IP, libc::IP_RECVERR, 1);
    set(socket, libc::SOL_UDP, libc::UDP_GRO, 1);
    for (forced, limited) in [(libc::SO_RCVBUFFORCE, libc::SO_RCVBUF), (libc::SO_SNDBUFFORCE, libc::SO_SNDBUF)] {
        let _ = set(socket, libc::SOL_SOCKET, forced, BUFFER) || set(socket, libc::SOL_SOCKET, limited, BUFFER);
    }
    Ok(fd)
}

/// Returns whether the kernel knows and allows the option. All of them can be done without.
fn set(socket: BorrowedFd<'_>, level: c_int, name: c_int, value: c_int) -> bool {
    // SAFETY: an integer holds no pointer.
    unsafe { sys::set_option(socket, level, name, &value) }.is_ok()
}

fn buffer_size(socket: BorrowedFd<'_>, name: c_int) -> io::Result<usize> {
    let (mut size, mut len): (c_int, _) = (0, size_of::<c_int>() as libc::socklen_t);
    // SAFETY: `size` is writable for `len` bytes.
    check(unsafe { libc::getsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, name, (&raw mut size).cast(), &mut len) })?;
    Ok(size as usize)
}

fn bind(socket: &OwnedFd, ip: IpAddr, ports: RangeInclusive<u16>) -> io::Result<()> {
    let mut error = io::Error::from(io::ErrorKind::InvalidInput);
    for port in ports.clone() {
        let name = Name::new(&SocketAddr::new(ip, port), ip.is_ipv6());
        // SAFETY: the name is readable for its length.
        match check(unsafe { libc::bind(socket.as_raw_fd(), name.as_ptr().cast(), name.len()) }) {
            Ok(_) => return Ok(()),
            Err(cause) => error = cause,
        }
    }
    let which = match ports.into_inner() {
        (0, 0) => "any port".to_owned(),
        (first, last) => format!("any port from {first} to {last} (EMX_PORTS)"),
    };
    Err(io::Error::new(error.kind(), format!("cannot bind a UDP socket to {which}: {error}")))
}

#[cfg(test)]
mod tests {
    use std::net::{Ipv4Addr, Ipv6Addr};
    use std::time::Duration;

    use super::*;

    fn wait(receiver: &Receiver) {
        assert!(crate::wait::sleep(&receiver.fds().collect::<Vec<_>>(), Some(Duration::from_secs(10))).any());
    }

    #[test]
    fn a_batch_arrives_whole_by_every_way_of_sending_and_reading() {
        let bytes: Vec<u8> = (0..50_000u32).map(|at| (at % 251) as u8).collect();
        for ip in [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()] {
            // A host may have no IPv6.
            let Ok((mut receiver, mut sender)) = open(ip, None).inspect_err(|_| assert!(ip.is_ipv6())) else {
                continue;
            };
            let to = SocketAddr::new(ip, receiver.port());
            for way in 0..3 {
                sender.send(&to, None, &bytes[..50], &bytes[50..], 1400).unwrap();
                let mut got = Vec::new();
                while got.len() < bytes.len() {
                    wait(&receiver);
                    match way {
                        0 => got.extend(receiver.read(false).unwrap().bytes),
                        1 => (0..receiver.read_many()).for_each(|at| got.extend(receiver.nth(at).bytes)),
                        _ => {
                            let mut start = [0; 100];
                            let (datagram, len) = receiver.peek(&mut start).unwrap();
                            assert_eq!(datagram.from, to);
                            got.extend(&datagram.bytes[..30]);
                            let mut rest = vec![0; len - 30];
                            assert!(receiver.read_into(30, &mut rest));
                            got.extend(rest);
                        }
                    }
                }
                assert!(got == bytes, "{ip}, way {way}");
                assert!(receiver.read(false).is_none());
            }
        }
    }

    #[test]
    fn a_closed_port_is_reported_and_costs_no_other_packet() {
        let ip = IpAddr::from(Ipv4Addr::LOCALHOST);
        let ((mut receiver, mut sender), (mut other, _)) = (open(ip, None).unwrap(), open(ip, None).unwrap());
        // A connected socket takes no stranger's packets, and keeps the port from other tests.
        let deaf = UdpSocket::bind((ip, 0)).unwrap();
        let closed = deaf.local_addr().unwrap();
        deaf.connect(closed).unwrap();
        sender.send(&closed, None, b"anyone?", &[], 7).unwrap();
        wait(&receiver);
        sender.send(&SocketAddr::new(ip, other.port()), None, b"next", &[], 4).unwrap();
        wait(&other);
        assert_eq!(other.read(false).unwrap().bytes, b"next");
        let mut reports = Vec::new();
        receiver.read_errors(|to, start| reports.push((to, start.to_vec())));
        assert_eq!(reports, [(closed, b"anyone?".to_vec())]);
        assert!(receiver.read(false).is_none());
        assert!(!crate::wait::sleep(&receiver.fds().collect::<Vec<_>>(), Some(Duration::ZERO)).any());
    }

    #[test]
    fn packets_keep_their_order_as_the_lane_comes_and_goes() {
        let ip = IpAddr::from(Ipv4Addr::LOCALHOST);
        let [(mut here, mut sender), (mut a, mut from_a), (b, _)] = [(); 3].map(|()| open(ip, None).unwrap());
        let [to_here, to_a, to_b] = [&here, &a, &b].map(|end| SocketAddr::new(ip, end.port()));
        let mut send_and_steer = |here: &mut Receiver, to| {
            from_a.send(&to_here, None, b"before", &[], 6).unwrap();
            (0..40).for_each(|_| sender.send(&to, None, b"x", &[], 1).unwrap());
            let changed = steer(here, &mut sender);
            from_a.send(&to_here, None, b"after", &[], 5).unwrap();
            let mut got = Vec::new();
            while got.len() < 2 {
                assert!(crate::wait::sleep(&here.fds().collect::<Vec<_>>(), Some(Duration::from_secs(10))).any());
                here.take_turn(true, |here| {
                    here.read(false).map(|datagram| got.push(datagram.bytes.to_vec())).is_some()
                });
            }
            assert_eq!(got, [&b"before"[..], b"after"]);
            // A batch leaves by either socket, from the same port.
            sender.send(&to_a, None, b"head", &[7; 50_000], 1400).unwrap();
            let mut train: Vec<u8> = Vec::new();
            while train.len() < 50_004 {
                wait(&a);
                let datagram = a.read(false).unwrap();
                assert_eq!(datagram.from, to_here);
                train.extend(datagram.bytes.iter().filter(|&&byte| byte != b'x'));
            }
            assert!(train[..4] == *b"head" && train[4..] == [7; 50_000]);
            changed
        };
        assert!(send_and_steer(&mut here, to_a));
        send_and_steer(&mut here, to_b);
    }

    #[test]
    fn a_full_range_of_ports_is_named() {
        let (taken, _) = open(Ipv4Addr::LOCALHOST.into(), None).unwrap();
        let error = open(Ipv4Addr::LOCALHOST.into(), Some(taken.port()..=taken.port())).err().unwrap();
        assert!(error.to_string().contains(&format!("from {0} to {0} (EMX_PORTS)", taken.port())), "{error}");
    }
}
