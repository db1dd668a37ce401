//! A seeker's sockets, for the three ways that a seek travels: a Unix socket within a host, UDP, and raw frames.

use std::cell::OnceCell;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use emx_link::raw::{EVERYONE, Heard, Lookups};
use emx_link::{interfaces, local, udp, wait};
use emx_proto::Key;
use emx_wire::lookup::{Answer, Lookup, OtherVersion, PACKET_MAX, Reject, SHARED_PORT, Seek, port_of};
use emx_wire::{Mac, Quote};

use super::way::{Network, Way, socket_address};
use crate::Settings;
use crate::user_key::{self, UserKey, UserKeyError};

/// The most reads of one socket at a time, so that a flood on it cannot hold up the rest.
pub(super) const READS_MAX: usize = 256;
/// A listener holds the abstract name that ends in its number, which the kernel frees however it ends.
pub(super) const NAME_PREFIX: &str = "emx/name/";
const BROADCAST: [u8; 6] = [0xff; 6];
const ALL_NODES: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1);

pub(super) fn socket_name(number: u16) -> String {
    format!("{NAME_PREFIX}{number}")
}

pub(super) fn random<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    interfaces::random(&mut bytes).map(|()| bytes)
}

/// What is sent to listeners.
#[derive(Clone, Copy)]
pub(super) enum Question<'a> {
    /// Under the key file's key, or else to another host under the user's.
    Proved(&'a Seek),
    /// For a listener that admits other users. With a key file, it is proved all the same.
    Plain(&'a Seek),
}

/// A reply to a seek.
pub(super) enum Reply {
    /// From a listener that is authenticated, or that `EMX_ALLOW` covers. With its own port, where it came in a frame.
    Answer(Answer, u32),
    Reject(u16, Reject),
    /// The host's kernel says that nothing is at this port.
    Closed(u16),
    /// A listener speaks this other wire version.
    Version(u8),
}

/// Why a seek did not leave.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Unsent {
    /// Within this host: nothing has the number.
    NoListener,
    NoRoute,
}

/// Those for the network are opened, and the user's key is loaded, when they are first needed.
pub(super) struct Sockets {
    pub network: Network,
    file_key: Option<Key>,
    user_key: OnceCell<Result<UserKey, UserKeyError>>,
    local: local::Socket,
    udp: Option<(udp::Receiver, udp::Sender)>,
    frames: Option<Lookups>,
    /// Why one of them could not be opened.
    pub open_error: Option<io::Error>,
}

impl Sockets {
    pub fn open(settings: &Settings, file_key: Option<Key>) -> io::Result<Self> {
        let network = Network::open(settings)?;
        let local = local::Socket::bind(&format!("emx/seek/{:x}", u64::from_ne_bytes(random()?)))?;
        Ok(Self { network, file_key, user_key: OnceCell::new(), local, udp: None, frames: None, open_error: None })
    }

    pub fn user_key(&self) -> Result<&UserKey, &UserKeyError> {
        self.user_key.get_or_init(user_key::load).as_ref()
    }

    pub fn has_key_file(&self) -> bool {
        self.file_key.is_some()
    }

    fn packet(&self, way: Way, ticket: u64, question: Question<'_>) -> Option<Vec<u8>> {
        let (Question::Proved(seek) | Question::Plain(seek)) = question;
        let has_ip =
            if let Way::Raw(interface, _) = way { self.network.topology.has_ip(interface) } else { [false; 2] };
        let seek = Lookup::Seek(Seek { has_ip, ..seek.clone() });
        let seal = |key: &Key| key.seal_lookup(ticket, &seek, random().ok()?);
        let is_proved = way != Way::Local && matches!(question, Question::Proved(_));
        let packet = if let Some(key) = &self.file_key {
            Lookup::SealedSeek(seal(key)?)
        } else if is_proved && let Ok(user) = self.user_key() {
            Lookup::UserSeek(seal(&user.key)?)
        } else {
            seek
        };
        Some(packet.write(ticket))
    }

    /// To one listener alone, by the port that its answer came from.
    pub fn send_to_port(&mut self, (interface, mac): (u32, Mac), port: u32, ticket: u64, question: Question<'_>) {
        self.by_frame((interface, mac.0), port, ticket, question);
    }

    /// To the listener with `number`, or to any on the host. A frame goes to them all.
    pub fn send(&mut self, way: Way, number: Option<u16>, ticket: u64, question: Question<'_>) -> Result<(), Unsent> {
        let sent = match way {
            Way::Local => {
                let packet = self.packet(way, ticket, question).ok_or(Unsent::NoRoute)?;
                let sent = self.local.send(&socket_name(number.unwrap_or(0)), &packet);
                // A full queue is a loss like any other.
                let vacant = sent.is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused);
                return if vacant { Err(Unsent::NoListener) } else { Ok(()) };
            }
            Way::Udp(ip, scope) => {
                let to = socket_address(ip, scope, number.map_or(SHARED_PORT, port_of));
                self.network.topology.leads_to(to) && self.by_udp(to, None, ticket, question)
            }
            Way::Raw(interface, mac) => self.by_frame((interface, mac.0), EVERYONE, ticket, question),
        };
        sent.then_some(()).ok_or(Unsent::NoRoute)
    }

    /// To every listener on this host's wires, by every means. Returns whether anything left.
    pub fn broadcast(&mut self, ticket: u64, question: Question<'_>) -> bool {
        let mut sent = false;
        for wire in self.network.topology.wires().cloned().collect::<Vec<_>>() {
            if let Some(own) = wire.ips.iter().find(|own| own.address.is_ipv4()) {
                let from = udp::Local { address: own.address, interface: wire.index };
                sent |= self.by_udp((Ipv4Addr::BROADCAST, SHARED_PORT).into(), Some(&from), ticket, question);
            }
            if wire.ips.iter().any(|own| own.address.is_ipv6()) {
                let to = SocketAddrV6::new(ALL_NODES, SHARED_PORT, 0, wire.index);
                sent |= self.by_udp(to.into(), None, ticket, question);
            }
            sent |= self.by_frame((wire.index, BROADCAST), EVERYONE, ticket, question);
        }
        sent
    }

    fn by_udp(&mut self, to: SocketAddr, from: Option<&udp::Local>, ticket: u64, question: Question<'_>) -> bool {
        if self.udp.is_none() && self.network.topology.links.udp {
            let open = |ip: IpAddr| udp::open_for_lookups(ip, 0, false);
            let opened = open(Ipv6Addr::UNSPECIFIED.into()).or_else(|_| open(Ipv4Addr::UNSPECIFIED.into()));
            self.udp = opened.map_err(|error| self.open_error = Some(error)).ok();
        }
        let Some(packet) = self.packet(to.into(), ticket, question) else { return false };
        let sent = self.udp.as_mut().map(|(_, sender)| sender.send(&to, from, &packet, &[], packet.len()));
        matches!(sent, Some(Ok(()) | Err(udp::SendError::Full)))
    }

    fn by_frame(&mut self, (interface, mac): (u32, [u8; 6]), port: u32, ticket: u64, question: Question<'_>) -> bool {
        if self.frames.is_none() && self.network.topology.links.raw {
            self.frames = Lookups::open().map_err(|error| _ = self.open_error.get_or_insert(error)).ok();
        }
        let packet = self.packet(Way::Raw(interface, Mac(mac)), ticket, question);
        self.frames.as_ref().zip(packet).is_some_and(|(frames, it)| frames.send(interface, mac, port, &it).is_ok())
    }

    /// What has come, each with its ticket.
    pub fn read(&mut self) -> Vec<(u64, Way, Reply)> {
        let (mut replies, mut bytes) = (Vec::new(), [0; PACKET_MAX]);
        for _ in 0..READS_MAX {
            let Some(heard) = self.local.receive(&mut bytes) else { break };
            replies.extend(self.authenticate(Way::Local, 0, heard.same_user, &bytes[..heard.len]));
        }
        for _ in 0..READS_MAX {
            let heard = self.frames.as_ref().and_then(|frames| frames.receive(&mut bytes));
            let Some(Heard { interface, mac, port, len }) = heard else { break };
            replies.extend(self.authenticate(Way::Raw(interface, Mac(mac)), port, false, &bytes[..len]));
        }
        if let Some((mut socket, sender)) = self.udp.take() {
            socket.read_errors(|to, start| {
                replies.extend(Quote::of(start).map(|quote| (quote.0, to.into(), Reply::Closed(to.port()))));
            });
            for _ in 0..READS_MAX {
                let Some(datagram) = socket.read(false) else { break };
                replies.extend(self.authenticate(datagram.from.into(), 0, false, datagram.bytes));
            }
            self.udp = Some((socket, sender));
        }
        replies
    }

    /// An answer counts if it is sealed under the seeker's key. Without a key file, so does one that the kernel says
    /// is from this user, or that comes from where `EMX_ALLOW` says.
    fn authenticate(&self, way: Way, port: u32, same_user: bool, bytes: &[u8]) -> Option<(u64, Way, Reply)> {
        if let Some(other) = OtherVersion::parse(bytes).filter(|other| !other.is_seek) {
            return Some((other.ticket, way, Reply::Version(other.version)));
        }
        let (ticket, packet) = Lookup::parse(bytes)?;
        let reply = match packet {
            Lookup::SealedAnswer(sealed) => {
                let key = self.file_key.as_ref().or_else(|| Some(&self.user_key.get()?.as_ref().ok()?.key))?;
                let Lookup::Answer(answer) = key.open_lookup(ticket, &sealed)? else { return None };
                Reply::Answer(answer, port)
            }
            Lookup::Answer(_) if self.has_key_file() => return None,
            Lookup::Answer(answer) if same_user || self.network.trusts(way) => Reply::Answer(answer, port),
            Lookup::Answer(answer) => Reply::Reject(answer.record.number, Reject::Stranger),
            Lookup::Reject(number, why) => Reply::Reject(number, why),
            _ => return None,
        };
        Some((ticket, way, reply))
    }

    pub fn sleep(&self, longest: Duration) {
        let udp = self.udp.iter().flat_map(|(socket, _)| socket.fds());
        let fds: Vec<BorrowedFd<'_>> = udp.chain(self.frames.iter().map(AsFd::as_fd)).collect();
        wait::sleep(&[&fds[..], &[self.local.as_fd()]].concat(), Some(longest));
    }
}

impl Drop for Sockets {
    fn drop(&mut self) {
        close_in_background(self.frames.take());
    }
}

/// Closing a packet socket takes the kernel tens of milliseconds, which the caller need not wait for.
pub(super) fn close_in_background(frames: Option<Lookups>) {
    if let Some(frames) = frames {
        let _ = wait::spawn("emx-raw", move || drop(frames));
    }
}
