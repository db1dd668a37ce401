//! The cluster as one engine sees it: a clock that system calls advance, and a UDP socket.

use std::collections::VecDeque;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::rc::Rc;

use emx_proto::{Candidate, Host, Io, Link, Refusal, Route, Source, Time, Transmit};
use emx_wire::{Address, EndpointId, HostId, Locator, Port, Secret};
use fastrand::Rng;

use super::Spec;
use super::fabric::{Frame, PACKET};
use super::socket::{self, Socket};

const FIRST_IP: u32 = Ipv4Addr::new(10, 0, 0, 1).to_bits();
const FIRST_PORT: u16 = 7000;
/// A flow adds this to its rank's port.
const FLOW_STEP: u16 = 1000;

fn socket_address(spec: &Spec, rank: usize) -> SocketAddr {
    let ip = Ipv4Addr::from_bits(FIRST_IP + spec.host(rank) as u32);
    SocketAddr::new(ip.into(), FIRST_PORT + (rank % spec.per_host) as u16)
}

fn rank_at(spec: &Spec, address: &SocketAddr) -> Option<u16> {
    let IpAddr::V4(ip) = address.ip() else { return None };
    let slot = Some(address.port() - FIRST_PORT).filter(|&slot| slot < FLOW_STEP)?;
    Some((ip.to_bits() - FIRST_IP) as u16 * spec.per_host as u16 + slot)
}

pub(super) fn address(spec: &Spec, rank: usize) -> Address {
    let socket = socket_address(spec, rank);
    let (id, host) = (EndpointId(1 << 32 | rank as u64), HostId(spec.host(rank) as u32 + 1));
    Address::new(id, Secret([rank as u8; 12]), host, socket.port(), &[Locator::Ip(socket.ip())])
}

/// The way that `frame` came by, as its receiver sees it.
pub(super) fn route(spec: &Spec, frame: &Frame) -> Route {
    let socket = socket_address(spec, frame.from.into());
    Route::Udp(SocketAddr::new(socket.ip(), socket.port() + FLOW_STEP * u16::from(frame.flow)), Source::ANY)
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
    pub socket: Socket,
}

impl Kernel {
    pub fn new(spec: Spec, rank: usize, rng: Rng) -> Self {
        let socket = Socket::default();
        Self { spec, rank, rng, socket, clock: Time(0), queue: VecDeque::new(), queued: 0, refused: false, calls: 0 }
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
        Some((frame, self.queued < self.spec.socket / 2 && std::mem::take(&mut self.refused)))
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
        let (Route::Udp(socket, _), len) = (route, head.len() + tail.len()) else {
            return Err(Refusal::Unreachable);
        };
        let to = rank_at(&self.spec, socket).ok_or(Refusal::Unreachable)?;
        // As on the real link, batches leave a quarter of the buffer to single packets.
        if self.queued > self.spec.socket / 4 * if len > segment { 3 } else { 4 } {
            self.refused = true;
            return Err(Refusal::Busy);
        }
        self.call(len);
        let (from, flow, batch) = (self.rank as u16, route.flow(), Rc::new([head, tail].concat()));
        for start in (0..len).step_by(segment) {
            let (start, len) = (start as u16, segment.min(len - start) as u16);
            let frame = Frame { from, to, flow, batch: batch.clone(), start, len, marked: false, at: self.clock };
            self.queued += frame.size();
            self.queue.push_back(frame);
        }
        Ok(())
    }

    fn ports(&mut self) -> Vec<Port> {
        address(&self.spec, self.rank).locators().map(|locator| Port { rail: 0, mtu: 1500, locator }).collect()
    }

    fn candidates(&mut self, peer: &Address, _: &[Port]) -> Vec<Candidate> {
        let socket = socket_address(&self.spec, peer.id().raw_port() as usize);
        vec![Candidate { route: Route::Udp(socket, Source::ANY), max_packet: PACKET, rail: 0 }]
    }

    fn fill(&mut self, _: Link) -> Option<f32> {
        self.call(0);
        Some(self.socket.charged as f32 / self.spec.socket as f32)
    }

    fn line_rate(&mut self, _: &Route) -> Option<f64> {
        Some(self.spec.rate as f64 / 8e9)
    }

    fn capacity(&self, _: Link) -> usize {
        socket::capacity(&self.spec)
    }
}
