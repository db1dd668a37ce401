//! The thread that answers lookups for one listener, whatever the application is doing.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::UnixDatagram;
use std::sync::Arc;
use std::thread::JoinHandle;

use emx_link::raw::{EVERYONE, Heard, Lookups};
use emx_link::wait::{self, Waker};
use emx_link::{interfaces, udp};
use emx_proto::{Key, Listener, Surroundings};
use emx_wire::lookup::{Card, LOW_NUMBERS, PACKET_MAX, SHARED_PORT, port_of};
use emx_wire::{Locator, Mac};

use super::sockets::{BUDGET, Network, close_aside, desk_name, random};
use super::{Listen, ListenError};
use crate::settings::Networks;
use crate::{Address, Settings};

type Udp = (udp::Receiver, udp::Sender);

/// A running desk. Dropping it frees the number.
pub(super) struct Desk {
    pub card: Card,
    stop: Arc<Waker>,
    thread: Option<JoinHandle<()>>,
}

impl Desk {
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
        let card = Card { nic, board, number };
        let listener = Listener { address, card, any_board: listen.board.is_none(), key: listen.key, file_key };
        let clerk = Clerk { listener, network, allow: settings.allow.clone(), probe: UnixDatagram::unbound()? };
        let (stop, udp) = (Arc::new(Waker::new()?), own.into_iter().chain(shared).collect());
        let stopped = stop.clone();
        let thread = wait::spawn("emx-desk", move || {
            clerk.serve(&stopped, &local, udp, frames.as_ref());
            close_aside(frames);
        })?;
        Ok(Self { card, stop, thread: Some(thread) })
    }
}

impl Drop for Desk {
    fn drop(&mut self) {
        self.stop.wake();
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

/// Takes a number, and its port on `ip`.
fn claim(wanted: Option<u16>, ip: Option<IpAddr>) -> Result<(u16, UnixDatagram, Option<Udp>), ListenError> {
    let mut why = String::new();
    for number in wanted.map_or(0..=LOW_NUMBERS - 1, |number| number..=number) {
        let in_use = |error: &io::Error| error.kind() == io::ErrorKind::AddrInUse;
        let local = match UnixDatagram::bind_addr(&desk_name(number)?) {
            Err(error) if in_use(&error) => {
                why = format!("another endpoint on this host listens as number {number}; `emx peers` lists them");
                continue;
            }
            local => local?,
        };
        local.set_nonblocking(true)?;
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

struct Clerk {
    listener: Listener,
    network: Network,
    allow: Networks,
    /// Finds out whether another number is taken.
    probe: UnixDatagram,
}

impl Clerk {
    fn serve(mut self, stop: &Waker, local: &UnixDatagram, mut udp: Vec<Udp>, frames: Option<&Lookups>) {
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

    fn serve_local(&self, socket: &UnixDatagram) {
        let mut bytes = [0; PACKET_MAX];
        for _ in 0..BUDGET {
            let Ok((len, from)) = socket.recv_from(&mut bytes) else { return };
            if let Some(reply) = from.as_abstract_name().and_then(|_| self.reply(&bytes[..len], true)) {
                let _ = socket.send_to_addr(&reply, &from);
            }
        }
    }

    fn serve_udp(&self, (socket, sender): &mut Udp) {
        socket.read_errors(|_, _| {});
        let topology = &self.network.topology;
        // A key file keeps strangers out by itself.
        let from_anywhere = self.listener.file_key.is_some() && self.allow.is_empty();
        for _ in 0..BUDGET {
            let Some(udp::Datagram { from, to, bytes, .. }) = socket.read() else { return };
            let allowed = from_anywhere || topology.is_near(from) || self.allow.contains(from.ip());
            if let Some(reply) = self.reply(bytes, allowed) {
                // NAT and strict firewalls let a reply in only from the address that was asked.
                let asked = to.filter(|&to| topology.is_this_host(Locator::Ip(to)));
                let asked = asked.map(|address| udp::Local { address, interface: 0 });
                let _ = sender.send(&from, asked.as_ref(), &reply, &[], reply.len(), false);
            }
        }
    }

    fn serve_frames(&self, frames: &Lookups) {
        let mut bytes = [0; PACKET_MAX];
        for _ in 0..BUDGET {
            let Some(Heard { interface, mac, port, len }) = frames.receive(&mut bytes) else { return };
            // The lowest bit marks a group, which no frame comes from.
            let heeded = mac[0] & 1 == 0
                && port != EVERYONE
                && self.network.topology.wires().any(|wire| wire.index == interface);
            if let Some(reply) = heeded.then(|| self.reply(&bytes[..len], true)).flatten() {
                let _ = frames.send(interface, mac, port, &reply);
            }
        }
    }

    fn reply(&self, packet: &[u8], allowed: bool) -> Option<Vec<u8>> {
        let boards: Vec<Mac> = self.network.topology.boards().iter().map(|board| board.nic).collect();
        let is_open = &|number| desk_name(number).and_then(|name| self.probe.connect_addr(&name)).is_ok();
        let (host, salt) = (&interfaces::host_name(), random().ok()?);
        self.listener.reply(packet, &Surroundings { host, boards: &boards, is_open, allowed, salt })
    }
}
