//! Keeps a session's routes in step with the network: links that come up at either end, and NAT.
//!
//! A new route is only ever a path that is down. It carries nothing until a probe on it is answered.

use emx_wire::lookup::Card;
use emx_wire::{Frame, Greeting, Port};

use super::bundle::{self, Weight};
use super::{PATHS_MAX, Phase, Session};
use crate::path::{BASE_PACKET, ETHERNET_PACKET, Path};
use crate::shared::Shared;
use crate::{Buffer, Candidate, Io, Link, Route};

/// Two paths are left for routes that the peer's packets come by.
const CANDIDATES_MAX: usize = PATHS_MAX - 2;
/// The rail of a route that nobody has listed.
const RAIL_UNKNOWN: u32 = u32::MAX;

/// What the two ends have told each other of their hosts.
#[derive(Debug)]
pub(super) struct Contact {
    pub host: String,
    /// The stamp of this end's greetings, and the highest of the peer's.
    pub stamp: Option<u64>,
    pub peer_stamp: Option<u64>,
    card: Option<Card>,
    ports: Vec<Port>,
    /// The serials of those ports, and of the ones that the peer has been told.
    heard: u32,
    told: u32,
    /// Whether the peer has been told that it is behind NAT.
    translated: bool,
}

impl Contact {
    pub fn new(told: u32) -> Self {
        Self {
            host: String::new(),
            stamp: None,
            peer_stamp: None,
            card: None,
            ports: Vec::new(),
            heard: 0,
            told,
            translated: false,
        }
    }
}

impl<B: Buffer> Session<B> {
    /// Takes in the peer's greeting.
    pub(super) fn meet(&mut self, shared: &mut Shared<B>, io: &mut impl Io, greeting: &Greeting) {
        (self.contact.host, self.contact.ports) = (greeting.host.clone(), greeting.ports.clone());
        self.contact.card = greeting.card;
        self.derive_paths(shared, io);
        // The hello that the peer took may be older than the last change.
        self.tell_ports(shared, io);
    }

    /// What the peer's greeting said of its name.
    pub fn introduction(&self) -> Option<(String, Option<Card>)> {
        self.has_met().then(|| (self.contact.host.clone(), self.contact.card))
    }

    /// This host's interfaces have changed.
    pub fn on_network_change(&mut self, shared: &mut Shared<B>, io: &mut impl Io) {
        match (&mut self.phase, &self.address) {
            (Phase::Connecting { routes, tries, .. }, Some(address)) => {
                (*routes, *tries) = (io.candidates(address, &[]), 0);
                let now = io.now();
                self.hello(shared, io, now);
            }
            (Phase::Open, _) if !self.direct => {
                self.derive_paths(shared, io);
                self.tell_ports(shared, io);
            }
            _ => return,
        }
        self.arm(shared);
    }

    pub(super) fn on_ports(&mut self, shared: &mut Shared<B>, io: &mut impl Io, serial: u32, ports: Vec<Port>) {
        if serial > self.contact.heard {
            (self.contact.heard, self.contact.ports) = (serial, ports);
            self.derive_paths(shared, io);
            self.watch(shared, io);
            self.arm(shared);
        }
    }

    fn tell_ports(&mut self, shared: &mut Shared<B>, io: &mut impl Io) {
        let serial = shared.ports_serial;
        if std::mem::replace(&mut self.contact.told, serial) != serial {
            let (queue, spare) = (&mut self.outbound.bundles, &mut shared.spare_bundles);
            bundle::append(queue, spare, Frame::PORTS_MAX, Weight::Light, |out| {
                Frame::put_ports(out, serial, &io.ports())
            });
            self.mark_dirty(shared);
            self.watch(shared, io);
        }
    }

    /// Gives each candidate a path, and starts the search on those that are down afresh.
    fn derive_paths(&mut self, shared: &mut Shared<B>, io: &mut impl Io) {
        let Some(address) = &self.address else { return };
        let mut candidates = io.candidates(address, &self.contact.ports);
        candidates.truncate(CANDIDATES_MAX);
        let is_stale = |path: &Path| !candidates.iter().any(|candidate| candidate.route == path.route);
        for candidate in &candidates {
            let known = self.paths.iter().position(|path| path.route == candidate.route);
            let known = known.or_else(|| self.paths.iter().position(|path| path.route.loose() == candidate.route));
            match known.map(|index| &mut self.paths[index]) {
                Some(path) if path.up => (path.rail, path.learned) = (candidate.rail, false),
                Some(path) => path.reroute(*candidate),
                None => drop(self.add_path(shared, *candidate, is_stale)),
            }
        }
    }

    /// Takes the place of a path that is down and `is_stale`, or else a new one.
    fn add_path(
        &mut self,
        shared: &Shared<B>,
        candidate: Candidate,
        is_stale: impl Fn(&Path) -> bool,
    ) -> Option<usize> {
        if let Some(index) = self.paths.iter().position(|path| !path.up && is_stale(path)) {
            self.paths[index].reroute(candidate);
            return Some(index);
        }
        (self.paths.len() < PATHS_MAX).then(|| {
            self.paths.push(Path::new(candidate, shared.config.first_number.into()));
            self.paths.len() - 1
        })
    }

    /// The path that leads back along `route`, made if need be. It leaves from the address that
    /// the peer asked for, since NAT and strict firewalls let nothing else back in.
    fn way_back(&mut self, shared: &mut Shared<B>, route: &Route, rail: u32) -> Option<usize> {
        let known = self.paths.iter().position(|path| path.route == *route);
        if let Some(index) = known.or_else(|| self.paths.iter().position(|path| path.route == route.loose())) {
            (self.paths[index].route, self.paths[index].validated) = (*route, true);
            return Some(index);
        }
        let listed = self.paths.iter().any(|path| !path.learned && path.route.loose() == route.loose());
        let max_packet = if route.link() == Link::Udp { ETHERNET_PACKET } else { BASE_PACKET };
        let heard: Vec<Route> = self.tallies.iter().flatten().map(|tally| tally.route).collect();
        let is_stale = |path: &Path| path.learned && !heard.contains(&path.route);
        let index = self.add_path(shared, Candidate { route: *route, max_packet, rail }, is_stale)?;
        (self.paths[index].learned, self.paths[index].validated) = (true, true);
        if route.link() == Link::Udp && !listed && !std::mem::replace(&mut self.contact.translated, true) {
            self.control(shared, Weight::Light, Frame::put_translated);
        }
        Some(index)
    }

    /// Takes the way that a greeting came by for a path. Behind NAT, no other leads back.
    pub(super) fn adopt(&mut self, shared: &mut Shared<B>, route: &Route) {
        if let Some(index) = self.way_back(shared, route, RAIL_UNKNOWN) {
            self.paths[index].up = true;
            self.choose_quick();
            self.mark_dirty(shared);
        }
    }

    /// A path on `rail` has fallen silent. If NAT has moved the peer, its packets show where to.
    pub(super) fn follow_peer(&mut self, shared: &mut Shared<B>, rail: u32) {
        for id in 0..self.tallies.len() {
            if let Some(route @ Route::Udp(..)) = self.tallies[id].as_ref().map(|tally| tally.route) {
                self.way_back(shared, &route, rail);
            }
        }
    }
}
