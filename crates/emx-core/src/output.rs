//! The engine's surroundings: the clock, and the sending halves of the links.

use std::io::{self, Write};
use std::time::UNIX_EPOCH;

use emx_link::device::Device;
use emx_link::wait::Clock;
use emx_link::{interfaces, raw, shm, tcp, udp};
use emx_proto::poll::Activity;
use emx_proto::{Candidate, Host, Io, Link, Refusal, Route, Source, Time, Transmit};
use emx_wire::{Address, EndpointId, Offer, Port};

use crate::forks::Process;
use crate::topology::Topology;

pub(crate) struct Output {
    pub udp: Option<udp::Sender>,
    /// Both halves, since a connection is made and ended as a whole.
    pub tcp: Option<tcp::Streams>,
    pub raw: Option<raw::Sender>,
    pub shm: Option<shm::Outbox>,
    pub topology: Topology,
    /// The bytes in flight that each link can take.
    pub capacities: [usize; Link::COUNT],
    /// Whether a peer may be reached by raw frames, so that the ring is worth setting up.
    pub wants_raw: bool,
    pub activity: Activity,
    /// The process that has the key, if there is one.
    pub key_holder: Option<Process>,
    clock: Clock,
    /// The last reading, until something slow has happened.
    now: Option<Time>,
    host_name: String,
}

impl Output {
    pub fn new(
        topology: Topology,
        udp: Option<udp::Sender>,
        tcp: Option<tcp::Streams>,
        shm: Option<shm::Outbox>,
    ) -> Self {
        Self {
            udp,
            tcp,
            raw: None,
            shm,
            topology,
            capacities: [0; Link::COUNT],
            wants_raw: false,
            activity: Activity::default(),
            key_holder: None,
            clock: Clock::new(),
            now: None,
            host_name: interfaces::host_name(),
        }
    }

    /// Makes the next [`Io::now`] read the clock.
    #[inline]
    pub fn time_passes(&mut self) {
        self.now = None;
    }

    /// What has been going on since the last call.
    #[inline]
    pub fn take_activity(&mut self) -> Activity {
        let activity = self.activity;
        self.activity = Activity { datagrams: false, streams: false, ..activity };
        activity
    }

    /// The connections, and the one that `route` names.
    fn stream(&mut self, route: &Route) -> Option<(&mut tcp::Streams, tcp::Key)> {
        self.tcp.as_mut().zip(key_of(route))
    }

    /// The interface that datagrams leave by.
    fn device(&self, route: &Route) -> Option<Device> {
        let &Route::Udp(to, source) = route else { return None };
        let (own, _) = udp::route_to(to, self.topology.sources.local(source).map(|local| local.address)).ok()?;
        Device::named(self.topology.name_at(own)?).ok()
    }

    /// The way back for a datagram.
    #[inline]
    pub fn route_of(&self, datagram: &udp::Datagram<'_>) -> Route {
        let source = datagram.to.map_or(Source::ANY, |own| self.topology.sources.between(own, datagram.from.ip()));
        Route::Udp(datagram.from, source)
    }

    #[inline]
    fn transmit_on_network(
        &mut self,
        Transmit { route, head, tail, segment, lent }: Transmit<'_>,
    ) -> Result<(), Refusal> {
        self.time_passes();
        match (route, &mut self.udp, &mut self.raw) {
            (Route::Udp(to, source), Some(udp), _) => {
                self.activity.datagrams = true;
                let from = self.topology.sources.local(*source);
                let sent = match source.flow() {
                    0 => udp.send(to, from, head, tail, segment),
                    flow => udp.send_by_flow(flow, to, from, [head, tail], segment),
                };
                sent.map_err(|error| match error {
                    udp::SendError::Full => Refusal::Busy,
                    udp::SendError::TooLarge => Refusal::TooLarge,
                    udp::SendError::NoBatches => Refusal::NoBatches,
                    udp::SendError::Unreachable => Refusal::Unreachable,
                })
            }
            (&Route::Raw { interface, mac, port }, _, Some(raw)) => {
                raw.send(interface, mac.0, port, head, tail).map_err(|error| match error.raw_os_error() {
                    Some(libc::EAGAIN) => Refusal::Busy,
                    Some(libc::EMSGSIZE) => Refusal::TooLarge,
                    // `ENOBUFS` is a drop, which may be a filter's and last for ever.
                    _ => Refusal::Unreachable,
                })
            }
            _ => {
                self.activity.streams = true;
                let (streams, key) = self.stream(route).ok_or(Refusal::Unreachable)?;
                let is_full = |error: io::Error| error.kind() == io::ErrorKind::WouldBlock;
                streams
                    .send(&key, head, tail, lent)
                    .map_err(|error| if is_full(error) { Refusal::Busy } else { Refusal::Unreachable })
            }
        }
    }
}

impl Host for Output {
    #[inline]
    fn now(&mut self) -> Time {
        *self.now.get_or_insert_with(|| Time(self.clock.now()))
    }

    #[inline]
    fn later(&mut self) -> Time {
        self.time_passes();
        self.now()
    }

    fn offer(&mut self, bytes: &[u8]) -> Option<Offer> {
        let (at, pass_at, pass) = self.shm.as_ref()?.offer(bytes);
        Some(Offer { at, pass_at, pass })
    }

    fn revoke(&mut self) {
        if let Some(outbox) = &mut self.shm {
            outbox.revoke();
        }
    }

    fn fetch(&mut self, peer: EndpointId, offer: &Offer, offset: usize, into: &mut [u8]) -> bool {
        self.time_passes();
        let at = offer.at.wrapping_add(offset as u64);
        self.shm.as_mut().is_some_and(|outbox| outbox.fetch(peer.0, at, offer.pass_at, offer.pass, into))
    }

    fn warn(&mut self, text: &str) {
        say(text);
    }
}

impl Io for Output {
    fn wall_clock(&mut self) -> u64 {
        UNIX_EPOCH.elapsed().map_or(0, |since| since.as_nanos() as u64)
    }

    fn random(&mut self, bytes: &mut [u8]) -> bool {
        interfaces::random(bytes).is_ok()
    }

    #[inline(always)]
    fn transmit(&mut self, transmit: Transmit<'_>) -> Result<(), Refusal> {
        let Route::Shm(peer) = transmit.route else { return self.transmit_on_network(transmit) };
        let outbox = self.shm.as_mut().ok_or(Refusal::Unreachable)?;
        let sent = match outbox.send(peer.0, transmit.head, transmit.tail) {
            // The engine sends no message there before a probe has been answered, so this is of the handshake.
            Err(shm::SendError::Attaching) => outbox.hold(peer.0, transmit.head, transmit.tail),
            sent => sent,
        };
        sent.map_err(|error| match error {
            shm::SendError::Full | shm::SendError::Attaching => Refusal::Busy,
            shm::SendError::TooLarge => Refusal::TooLarge,
            shm::SendError::Gone => Refusal::Unreachable,
        })
    }

    fn ports(&mut self) -> Vec<Port> {
        self.topology.ports()
    }

    fn candidates(&mut self, peer: &Address, ports: &[Port]) -> Vec<Candidate> {
        let candidates = self.topology.candidates(peer, ports);
        self.wants_raw |= candidates.iter().any(|candidate| candidate.route.link() == Link::Raw);
        self.activity.has_remote |= candidates.iter().all(|candidate| candidate.route.link() != Link::Shm);
        candidates
    }

    fn may_yet_reach(&self, peer: &Address) -> bool {
        self.topology.may_yet_reach(peer)
    }

    /// IPsec shows as a route that takes less than its interface does. In doubt, frames are done without.
    fn is_protected(&mut self, route: &Route) -> bool {
        let &Route::Udp(to, source) = route else { return false };
        let from = self.topology.sources.local(source).map(|local| local.address);
        !udp::route_to(to, from).is_ok_and(|(from, mtu)| self.topology.mtu_at(from, to).is_some_and(|own| mtu >= own))
    }

    fn note_caller(&mut self, route: &Route) {
        if let Route::Udp(from, _) | Route::Tcp(from, _) = route {
            self.topology.note_caller(from.ip());
        }
    }

    fn host_name(&self) -> String {
        self.host_name.clone()
    }

    fn shares_memory(&self, peer: EndpointId) -> bool {
        self.shm.as_ref().is_some_and(|outbox| outbox.may_reach(peer.0))
    }

    fn check_on(&mut self, peer: EndpointId) {
        if let Some(outbox) = &mut self.shm {
            outbox.check(peer.0);
        }
    }

    #[inline]
    fn capacity(&self, link: Link) -> usize {
        let measured = self.udp.as_ref().filter(|_| link == Link::Udp).and_then(udp::Sender::capacity);
        self.capacities[link as usize].min(measured.unwrap_or(usize::MAX))
    }

    fn fill(&mut self, link: Link) -> Option<f32> {
        self.udp.as_mut().filter(|_| link == Link::Udp)?.fill()
    }

    fn line_rate(&mut self, route: &Route) -> Option<f64> {
        Some(f64::from(self.device(route)?.speed()?) / 8000.0)
    }

    fn line_bytes(&mut self, route: &Route) -> Option<u64> {
        self.device(route)?.bytes_sent()
    }

    fn expect_silence(&mut self, route: &Route) {
        self.udp.iter_mut().filter(|_| route.link() == Link::Udp).for_each(udp::Sender::expect_silence);
    }

    fn connect(&mut self, route: &Route, peer: EndpointId, essential: bool) -> bool {
        let (Some(streams), Some(key)) = (&mut self.tcp, key_of(route)) else { return false };
        self.activity.has_streams = true;
        streams.connect(key, self.topology.sources.local(Source(key.1)).map(|local| local.address), peer.0, essential)
    }

    fn claim(&mut self, route: &Route, peer: EndpointId, essential: bool) -> bool {
        self.stream(route).is_some_and(|(streams, key)| streams.claim(&key, peer.0, essential))
    }

    fn disconnect(&mut self, route: &Route) {
        self.stream(route).into_iter().for_each(|(streams, key)| streams.disconnect(&key, None));
    }

    fn is_writable(&self, route: &Route) -> bool {
        self.tcp.as_ref().zip(key_of(route)).is_some_and(|(streams, key)| streams.is_writable(&key))
    }

    fn is_connected(&mut self, route: &Route) -> bool {
        self.stream(route).is_some_and(|(streams, key)| streams.is_connected(&key))
    }

    fn has_moved(&mut self, route: &Route) -> bool {
        self.stream(route).is_some_and(|(streams, key)| streams.has_moved(&key))
    }

    fn loan_word(&mut self, route: &Route) -> Option<u64> {
        self.stream(route).and_then(|(streams, key)| streams.loan_word(&key))
    }

    fn reclaim(&mut self, route: &Route) {
        self.stream(route).into_iter().for_each(|(streams, key)| streams.reclaim(&key));
    }

    fn forget(&mut self, peer: EndpointId) {
        self.tcp.iter_mut().for_each(|streams| streams.forget(peer.0));
        if let Some(outbox) = &mut self.shm {
            outbox.forget(peer.0);
        }
    }

    fn is_forked(&self) -> bool {
        self.key_holder.is_some_and(|holder| !holder.is_current())
    }
}

fn key_of(route: &Route) -> Option<tcp::Key> {
    if let &Route::Tcp(to, Source(source)) = route { Some((to, source)) } else { None }
}

/// One write, so that the lines of many ranks don't mix. A closed stderr is no reason to fail.
pub fn say(text: &str) {
    let _ = io::stderr().write_all(format!("emx: {text}\n").as_bytes());
}
