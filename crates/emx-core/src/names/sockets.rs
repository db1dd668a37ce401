//! The three ways that a seek travels: a Unix socket within a host, UDP, and raw frames.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self, UnixDatagram};
use std::time::Duration;
use std::{fmt, io};

use emx_link::raw::{EVERYONE, Heard, Lookups};
use emx_link::{interfaces, udp, wait};
use emx_proto::Key;
use emx_wire::lookup::{Answer, Lookup, PACKET_MAX, Rebuff, SHARED_PORT, Seek, port_of};
use emx_wire::{HostId, Mac, Quote};

use crate::Settings;
use crate::topology::Topology;

/// The most reads of one socket at a time, so that a flood on it cannot hold up the rest.
pub(super) const BUDGET: usize = 256;
/// A listener holds the abstract name that ends in its number, which the kernel frees however it ends.
pub(super) const DESK_PREFIX: &str = "emx/name/";
const BROADCAST: [u8; 6] = [0xff; 6];
const ALL_NODES: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1);

pub(super) fn desk_name(number: u16) -> io::Result<net::SocketAddr> {
    net::SocketAddr::from_abstract_name(format!("{DESK_PREFIX}{number}"))
}

pub(super) fn random<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    interfaces::random(&mut bytes).map(|()| bytes)
}

/// This host's interfaces, kept up to date.
pub(super) struct Network {
    pub topology: Topology,
    pub watch: interfaces::Watch,
}

impl Network {
    pub fn open(settings: &Settings) -> io::Result<Self> {
        let (mut watch, host) = (interfaces::Watch::open()?, HostId(interfaces::host_id()));
        Ok(Self { topology: Topology::new(watch.list()?, settings.interfaces.clone(), settings.links, host), watch })
    }

    pub fn refresh(&mut self) {
        if self.watch.changed()
            && let Ok(all) = self.watch.list()
        {
            self.topology.update(all);
        }
    }
}

/// A way to a host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Way {
    Local,
    /// With the interface, for a link-local address.
    Udp(IpAddr, u32),
    Raw(u32, Mac),
}

impl From<SocketAddr> for Way {
    fn from(socket: SocketAddr) -> Self {
        Self::Udp(socket.ip().to_canonical(), if let SocketAddr::V6(v6) = socket { v6.scope_id() } else { 0 })
    }
}

impl fmt::Display for Way {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local => f.write_str("this host"),
            Self::Udp(ip, _) => write!(f, "udp {ip}"),
            Self::Raw(_, mac) => write!(f, "raw {mac}"),
        }
    }
}

/// What a seek draws.
pub(super) enum Reply {
    /// With the listener's own port, where it came in a frame.
    Answer(Answer, u32),
    Rebuff(u16, Rebuff),
    /// The host's kernel says that nothing is at this port.
    Closed(u16),
}

/// Why a seek did not leave.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Unsent {
    /// Within this host: nothing has the number.
    Vacant,
    NoRoute,
}

/// A seeker's sockets. Those for the network are opened when they are first needed.
pub(super) struct Sockets {
    pub network: Network,
    key: Option<Key>,
    local: UnixDatagram,
    udp: Option<(udp::Receiver, udp::Sender)>,
    frames: Option<Lookups>,
    /// Why one of them could not be opened.
    pub trouble: Option<io::Error>,
}

impl Sockets {
    pub fn open(settings: &Settings, key: Option<Key>) -> io::Result<Self> {
        let name = format!("emx/seek/{:x}", u64::from_ne_bytes(random()?));
        let network = Network::open(settings)?;
        let local = UnixDatagram::bind_addr(&net::SocketAddr::from_abstract_name(name)?)?;
        local.set_nonblocking(true)?;
        Ok(Self { network, key, local, udp: None, frames: None, trouble: None })
    }

    fn packet(&self, ticket: u64, seek: &Seek) -> Option<Vec<u8>> {
        let seek = Lookup::Seek(seek.clone());
        Some(match &self.key {
            Some(key) => Lookup::SealedSeek(key.seal_lookup(ticket, &seek, random().ok()?)?).write(ticket),
            None => seek.write(ticket),
        })
    }

    /// To one listener alone, by the port that its answer came from.
    pub fn send_to_port(&mut self, (interface, mac): (u32, Mac), port: u32, ticket: u64, seek: &Seek) {
        if let Some(packet) = self.packet(ticket, seek) {
            self.by_frame(interface, mac.0, port, &packet);
        }
    }

    /// To the listener with `number`, or to any on the host. A frame goes to them all.
    pub fn send(&mut self, way: Way, number: Option<u16>, ticket: u64, seek: &Seek) -> Result<(), Unsent> {
        let (packet, port) = (self.packet(ticket, seek).ok_or(Unsent::NoRoute)?, number.map_or(SHARED_PORT, port_of));
        let sent = match way {
            Way::Local => {
                let sent = desk_name(number.unwrap_or(0)).and_then(|desk| self.local.send_to_addr(&packet, &desk));
                // A full queue is a loss like any other.
                let vacant = sent.is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused);
                return if vacant { Err(Unsent::Vacant) } else { Ok(()) };
            }
            Way::Udp(IpAddr::V6(ip), scope) => self.by_udp(SocketAddrV6::new(ip, port, 0, scope).into(), None, &packet),
            Way::Udp(ip, _) => self.by_udp((ip, port).into(), None, &packet),
            Way::Raw(interface, mac) => self.by_frame(interface, mac.0, EVERYONE, &packet),
        };
        sent.then_some(()).ok_or(Unsent::NoRoute)
    }

    /// To every listener on this host's wires, by every means. Returns whether anything left.
    pub fn broadcast(&mut self, ticket: u64, seek: &Seek) -> bool {
        let Some(packet) = self.packet(ticket, &Seek { key: None, ..seek.clone() }) else { return false };
        let mut sent = false;
        for wire in self.network.topology.wires().cloned().collect::<Vec<_>>() {
            if let Some(own) = wire.ips.iter().find(|own| own.address.is_ipv4()) {
                let from = udp::Local { address: own.address, interface: wire.index };
                sent |= self.by_udp((Ipv4Addr::BROADCAST, SHARED_PORT).into(), Some(&from), &packet);
            }
            if wire.ips.iter().any(|own| own.address.is_ipv6()) {
                sent |= self.by_udp(SocketAddrV6::new(ALL_NODES, SHARED_PORT, 0, wire.index).into(), None, &packet);
            }
            sent |= self.by_frame(wire.index, BROADCAST, EVERYONE, &packet);
        }
        sent
    }

    fn by_udp(&mut self, to: SocketAddr, from: Option<&udp::Local>, packet: &[u8]) -> bool {
        if self.udp.is_none() && self.network.topology.links.udp {
            let open = |ip: IpAddr| udp::open_for_lookups(ip, 0, false);
            let opened = open(Ipv6Addr::UNSPECIFIED.into()).or_else(|_| open(Ipv4Addr::UNSPECIFIED.into()));
            self.udp = opened.map_err(|error| self.trouble = Some(error)).ok();
        }
        let sent = self.udp.as_mut().map(|(_, sender)| sender.send(&to, from, packet, &[], packet.len(), false));
        matches!(sent, Some(Ok(()) | Err(udp::SendError::Full)))
    }

    fn by_frame(&mut self, interface: u32, mac: [u8; 6], port: u32, packet: &[u8]) -> bool {
        if self.frames.is_none() && self.network.topology.links.raw {
            self.frames = Lookups::open().map_err(|error| _ = self.trouble.get_or_insert(error)).ok();
        }
        self.frames.as_ref().is_some_and(|frames| frames.send(interface, mac, port, packet).is_ok())
    }

    /// What has come, each with its ticket.
    pub fn read(&mut self) -> Vec<(u64, Way, Reply)> {
        let (mut replies, mut bytes, key) = (Vec::new(), [0; PACKET_MAX], self.key.as_ref());
        let parse = |way, port, bytes: &[u8]| understand(key, port, bytes).map(|(ticket, reply)| (ticket, way, reply));
        for _ in 0..BUDGET {
            let Ok(len) = self.local.recv(&mut bytes) else { break };
            replies.extend(parse(Way::Local, 0, &bytes[..len]));
        }
        for _ in 0..BUDGET {
            let heard = self.frames.as_ref().and_then(|frames| frames.receive(&mut bytes));
            let Some(Heard { interface, mac, port, len }) = heard else { break };
            replies.extend(parse(Way::Raw(interface, Mac(mac)), port, &bytes[..len]));
        }
        if let Some((socket, _)) = &mut self.udp {
            socket.read_errors(|to, start| {
                replies.extend(Quote::of(start).map(|quote| (quote.0, to.into(), Reply::Closed(to.port()))));
            });
            for _ in 0..BUDGET {
                let Some(datagram) = socket.read() else { break };
                replies.extend(parse(datagram.from.into(), 0, datagram.bytes));
            }
        }
        replies
    }

    pub fn sleep(&self, longest: Duration) {
        let udp = self.udp.iter().flat_map(|(socket, _)| socket.fds());
        let fds: Vec<BorrowedFd<'_>> = udp.chain(self.frames.iter().map(AsFd::as_fd)).collect();
        wait::sleep(&[&fds[..], &[self.local.as_fd()]].concat(), Some(longest));
    }
}

impl Drop for Sockets {
    fn drop(&mut self) {
        close_aside(self.frames.take());
    }
}

/// Closing a packet socket takes the kernel tens of milliseconds, which the caller need not wait for.
pub(super) fn close_aside(frames: Option<Lookups>) {
    if let Some(frames) = frames {
        let _ = wait::spawn("emx-raw", move || drop(frames));
    }
}

/// With a key, only a sealed answer counts.
fn understand(key: Option<&Key>, port: u32, bytes: &[u8]) -> Option<(u64, Reply)> {
    let (ticket, packet) = match (Lookup::parse(bytes)?, key) {
        ((ticket, Lookup::SealedAnswer(sealed)), Some(key)) => (ticket, key.open_lookup(ticket, sealed)?),
        ((_, Lookup::Answer(_)), Some(_)) => return None,
        (plain, _) => plain,
    };
    match packet {
        Lookup::Answer(answer) => Some((ticket, Reply::Answer(answer, port))),
        Lookup::Rebuff(number, why) => Some((ticket, Reply::Rebuff(number, why))),
        _ => None,
    }
}
