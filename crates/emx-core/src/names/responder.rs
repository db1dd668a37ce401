//! The thread that answers lookups for one listener, whatever the application is doing.

use std::cell::Cell;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::thread::JoinHandle;

use emx_link::raw::{EVERYONE, Heard, Lookups};
use emx_link::wait::{self, Waker};
use emx_link::{interfaces, local, udp};
use emx_proto::{Admission, Key, Listener, ReplyContext};
use emx_wire::lookup::{LOW_NUMBERS, Lookup, NameRecord, OtherVersion, PACKET_MAX, Reject, SHARED_PORT, port_of};
use emx_wire::{Locator, Mac};

use super::sockets::{READS_MAX, close_in_background, random, socket_name};
use super::way::{Network, Way};
use super::{Listen, ListenError, query};
use crate::output::say;
use crate::user_key::{self, UserKeyError};
use crate::{Address, Settings};

type Udp = (udp::Receiver, udp::Sender);

/// Dropping it stops the thread, and frees the number.
pub(super) struct ResponderThread {
    pub record: NameRecord,
    stop: Arc<Waker>,
    thread: Option<JoinHandle<()>>,
}

impl ResponderThread {
    /// `v6`: whether the endpoint takes IPv6.
    pub fn open(
        settings: &Settings,
        listen: &Listen,
        (address, v6): (Address, bool),
        file_key: Option<Key>,
    ) -> Result<Self, ListenError> {
        let network = Network::open(settings)?;
        let (boards, board) = (network.topology.boards(), listen.board.unwrap_or(0));
        let Some(nic) = boards.get(usize::from(board)).map(|board| board.nic) else {
            let all: Vec<String> = boards.iter().enumerate().map(|(at, it)| format!("{at} ({})", it.name)).collect();
            return Err(ListenError::NoBoard(format!("there is no board {board}: this host has {}", all.join(", "))));
        };
        let outward = !network.topology.is_confined();
        let any: IpAddr = if v6 { Ipv6Addr::UNSPECIFIED.into() } else { Ipv4Addr::UNSPECIFIED.into() };
        let ip = (outward && settings.links.udp).then_some(any);
        let (number, local, own) = claim(listen.number, ip)?;
        // Another program may have the shared port. Lookups by address do without it.
        let shared = match ip.map(|ip| udp::open_for_lookups(ip, SHARED_PORT, true)) {
            Some(Err(error)) if error.kind() == io::ErrorKind::AddrInUse => None,
            opened => opened.transpose()?,
        };
        let frames = (outward && settings.links.raw).then(Lookups::open).and_then(Result::ok);
        let record = NameRecord { nic, board, number };
        // Callers on this host need no key, so a listener does without one that cannot be had.
        let user_key = (outward && file_key.is_none()).then(user_key::load).transpose();
        let (user_key, key_error) = user_key.map_or_else(|why| (None, Some(why)), |user| (user.map(|it| it.key), None));
        let admission = file_key.map_or(Admission::User(user_key), Admission::KeyFile);
        let listener =
            Listener { address, record, any_board: listen.board.is_none(), service: listen.service, admission };
        let responder = Responder { listener, network, key_error: key_error.into(), has_told_of_version: false.into() };
        let (stop, udp) = (Arc::new(Waker::new()?), own.into_iter().chain(shared).collect());
        let stopped = stop.clone();
        let thread = wait::spawn("emx-names", move || {
            responder.serve(&stopped, &local, udp, frames.as_ref());
            close_in_background(frames);
        })?;
        Ok(Self { record, stop, thread: Some(thread) })
    }
}

impl Drop for ResponderThread {
    fn drop(&mut self) {
        self.stop.wake();
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

/// Takes a number, and its port on `ip`.
fn claim(wanted: Option<u16>, ip: Option<IpAddr>) -> Result<(u16, local::Socket, Option<Udp>), ListenError> {
    let mut why = String::new();
    for number in wanted.map_or(0..=LOW_NUMBERS - 1, |number| number..=number) {
        let in_use = |error: &io::Error| error.kind() == io::ErrorKind::AddrInUse;
        let local = match local::Socket::bind(&socket_name(number)) {
            Err(error) if in_use(&error) => {
                why = format!("another endpoint on this host listens as number {number}; `emx peers` lists them");
                continue;
            }
            local => local?,
        };
        match ip.map(|ip| udp::open_for_lookups(ip, port_of(number), false)).transpose() {
            Err(error) if in_use(&error) => {
                why = format!("another program has UDP port {}, which number {number} needs", port_of(number));
            }
            udp => return Ok((number, local, udp?)),
        }
    }
    Err(ListenError::Busy(match wanted {
        Some(_) => why,
        None => format!("all the endpoint numbers below {LOW_NUMBERS} are taken on this host"),
    }))
}

struct Responder {
    listener: Listener,
    network: Network,
    /// Why the user's key could not be loaded. It is printed when a caller first needs the key.
    key_error: Cell<Option<UserKeyError>>,
    has_told_of_version: Cell<bool>,
}

impl Responder {
    fn serve(mut self, stop: &Waker, local: &local::Socket, mut udp: Vec<Udp>, frames: Option<&Lookups>) {
        loop {
            let mut fds: Vec<BorrowedFd<'_>> = vec![stop.as_fd(), local.as_fd(), self.network.watch.as_fd()];
            fds.extend(udp.iter().flat_map(|(socket, _)| socket.fds()).chain(frames.map(AsFd::as_fd)));
            if wait::sleep(&fds, None).has(0) {
                return;
            }
            self.network.refresh();
            self.serve_local(local);
            udp.iter_mut().for_each(|udp| self.serve_udp(udp));
            frames.inspect(|frames| self.serve_frames(frames));
        }
    }

    fn serve_local(&self, socket: &local::Socket) {
        let mut bytes = [0; PACKET_MAX];
        for _ in 0..READS_MAX {
            let Some(local::Heard { len, from, same_user }) = socket.receive(&mut bytes) else { return };
            if let Some(from) = from
                && let Some(reply) = self.reply(&bytes[..len], Way::Local, None, same_user)
            {
                let _ = socket.send(&from, &reply);
            }
        }
    }

    fn serve_udp(&self, (socket, sender): &mut Udp) {
        socket.read_errors(|_, _| {});
        let topology = &self.network.topology;
        for _ in 0..READS_MAX {
            let Some(udp::Datagram { from, to, bytes, .. }) = socket.read(false) else { return };
            if let Some(reply) = self.reply(bytes, from.into(), to, false) {
                // NAT and strict firewalls let a reply in only from the address that was asked.
                let asked = to.filter(|&to| topology.is_this_host(Locator::Ip(to)));
                let asked = asked.map(|address| udp::Local { address, interface: 0 });
                let _ = sender.send(&from, asked.as_ref(), &reply, &[], reply.len());
            }
        }
    }

    fn serve_frames(&self, frames: &Lookups) {
        let mut bytes = [0; PACKET_MAX];
        for _ in 0..READS_MAX {
            let Some(Heard { interface, mac, port, len }) = frames.receive(&mut bytes) else { return };
            // The lowest bit marks a group, which no frame comes from.
            let heeded = mac[0] & 1 == 0
                && port != EVERYONE
                && self.network.topology.wires().any(|wire| wire.index == interface);
            if let Some(reply) =
                heeded.then(|| self.reply(&bytes[..len], Way::Raw(interface, Mac(mac)), None, false)).flatten()
            {
                let _ = frames.send(interface, mac, port, &reply);
            }
        }
    }

    /// `asked` is the address that a datagram was sent to.
    fn reply(&self, packet: &[u8], way: Way, asked: Option<IpAddr>, same_user: bool) -> Option<Vec<u8>> {
        let (network, topology) = (&self.network, &self.network.topology);
        let has_ip = if let Way::Raw(interface, _) = way { topology.has_ip(interface) } else { [false; 2] };
        if let Some(seek) = OtherVersion::parse(packet).filter(|it| it.is_seek && !has_ip.contains(&true)) {
            if !self.has_told_of_version.replace(true) {
                say(&format!("a caller ({way}) {}", query::other_version(seek.version)));
            }
            return Some(seek.refusal());
        }
        let has_key_file = matches!(self.listener.admission, Admission::KeyFile(_));
        let boards: Vec<Mac> = topology.boards().iter().map(|board| board.nic).collect();
        let context = ReplyContext {
            host: &interfaces::host_name(),
            boards: &boards,
            is_open: &|number| local::is_bound(&socket_name(number)),
            allowed: !asked.is_some_and(|own| topology.is_excluded(own))
                && (!has_key_file || network.admits_key_holders(way)),
            trusted: same_user || network.trusts(way),
            has_ip,
            salt: random().ok()?,
            ephemeral: random().ok()?,
        };
        let reply = self.listener.reply(packet, &context)?;
        if matches!(Lookup::parse(&reply), Some((_, Lookup::Reject(_, Reject::NoUserKey))))
            && let Some(why) = self.key_error.take()
        {
            say(&format!("a caller ({way}) cannot be shown to be this user: {why}"));
        }
        Some(reply)
    }
}
