//! The cluster as one engine sees it: a clock that system calls advance, and a UDP socket.

use std::collections::VecDeque;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::rc::Rc;

use emx_proto::{Candidate, Host, Io, Link, Refusal, Route, Source, Time, Transmit};
use emx_wire::{Address, EndpointId, HostId, Locator, Port, Secret};
use fastrand::Rng;

use super::fabric::{End, Frame, PACKET};
use super::{Spec, socket};

const FIRST_IP: u32 = Ipv4Addr::new(10, 0, 0, 1).to_bits();
const FIRST_PORT: u16 = 7000;

fn socket_address(spec: &Spec, end: End) -> SocketAddr {
    let (rank, per_host) = (usize::from(end.rank), spec.per_host as u16);
    let ip = Ipv4Addr::from_bits(FIRST_IP + spec.host(rank) as u32);
    SocketAddr::new(ip.into(), FIRST_PORT + end.port * per_host + end.rank % per_host)
}

fn end(spec: &Spec, address: &SocketAddr) -> Option<End> {
    let (IpAddr::V4(ip), per_host) = (address.ip(), spec.per_host as u16) else { return None };
    let (host, port) = ((ip.to_bits() - FIRST_IP) as u16, address.port() - FIRST_PORT);
    Some(End { rank: host * per_host + port % per_host, port: port / per_host })
}

pub(super) fn address(spec: &Spec, rank: usize) -> Address {
    let socket = socket_address(spec, End { rank: rank as u16, port: 0 });
    let (id, host) = (EndpointId(1 << 32 | rank as u64), HostId(spec.host(rank) as u32 + 1));
    Address::new(id, Secret([rank as u8; 12]), host, socket.port(), &[Locator::Ip(socket.ip())])
}

/// The way that `frame` came by, as its receiver sees it.
pub(super) fn route(spec: &Spec, frame: &Frame) -> Route {
    Route::Udp(socket_address(spec, frame.from), Source(frame.to.port))
}

pub(super) struct Kernel {
    spec: Spec,
    rank: usize,
    rng: Rng,
    /// It runs ahead of the cluster's while the rank works.
    pub clock: Time,
    /// The rank's own transmit queue, as with XPS.
    queue: VecDeque<Frame>,
    queued: usize,
    /// Whether a transmit has been refused since there was last room.
    refused: bool,
    pub calls: u64,
}

impl Kernel {
    pub fn new(spec: Spec, rank: usize, rng: Rng) -> Self {
        Self { spec, rank, rng, clock: Time(0), queue: VecDeque::new(), queued: 0, refused: false, calls: 0 }
    }

    pub fn call(&mut self, bytes: usize) {
        self.clock = self.clock + self.spec.cost(bytes);
        self.calls += 1;
    }

    #[inline]
    pub fn head(&self) -> Option<&Frame> {
        self.queue.front()
    }

    /// Takes the frame that the interface has sent, and says whether the rank has been waiting for the room.
    #[inline]
    pub fn pop(&mut self) -> Option<(Frame, bool)> {
        let frame = self.queue.pop_front()?;
        self.queued -= frame.size();
        Some((frame, self.queued < self.spec.socket / 4 && std::mem::take(&mut self.refused)))
    }
}

impl Host for Kernel {
    fn now(&mut self) -> Time {
        self.clock
    }

    fn warn(&mut self, text: &str) {
        panic!("rank {} warns: {text}", self.rank);
    }
}

impl Io for Kernel {
    fn random(&mut self, bytes: &mut [u8]) -> bool {
        self.rng.fill(bytes);
        true
    }

    fn transmit(&mut self, Transmit { route, head, tail, segment, .. }: Transmit<'_>) -> Result<(), Refusal> {
        let (Route::Udp(socket, source), len) = (route, head.len() + tail.len()) else {
            return Err(Refusal::Unreachable);
        };
        let to = end(&self.spec, socket).ok_or(Refusal::Unreachable)?;
        // As on the real link, batches leave half of the buffer to single packets.
        if self.queued > self.spec.socket >> u32::from(len > segment) {
            self.refused = true;
            return Err(Refusal::Busy);
        }
        self.call(len);
        let (from, batch) = (End { rank: self.rank as u16, port: source.0 }, Rc::new([head, tail].concat()));
        for start in (0..len).step_by(segment) {
            let (start, len) = (start as u16, segment.min(len - start) as u16);
            let frame = Frame { from, to, batch: batch.clone(), start, len, marked: false, at: self.clock };
            self.queued += frame.size();
            self.queue.push_back(frame);
        }
        Ok(())
    }

    fn ports(&mut self) -> Vec<Port> {
        address(&self.spec, self.rank).locators().map(|locator| Port { rail: 0, mtu: 1500, locator }).collect()
    }

    fn candidates(&mut self, peer: &Address, _: &[Port]) -> Vec<Candidate> {
        let socket = socket_address(&self.spec, End { rank: peer.id().raw_port() as u16, port: 0 });
        vec![Candidate { route: Route::Udp(socket, Source::ANY), max_packet: PACKET, rail: 0 }]
    }

    fn capacity(&self, _: Link) -> usize {
        socket::capacity(&self.spec)
    }
}
