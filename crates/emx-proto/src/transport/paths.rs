//! All the paths to one peer: which to use, which to probe, and which to give up.
//!
//! A new route is only ever a path that is down. It carries nothing until a probe on it is answered.

use std::time::Duration;

use emx_wire::EndpointId;

use super::mtu::ETHERNET_PACKET;
use super::path::{Path, PathState};
use super::wire::Wire;
use crate::seam::{BASE_PACKET, Outgoing};
use crate::tuning::tuning;
use crate::{Candidate, Io, Link, LinkCaps, Route, Time};

/// The most paths to one peer. Two are left for routes that its packets come by.
pub(super) const PATHS_MAX: usize = 32;

/// The rail of a route that nobody has listed.
pub(super) const RAIL_UNKNOWN: u32 = u32::MAX;
/// A stream has no MTU, but a packet must fit its length field and the staging area.
const STREAM_PACKET: usize = 62 << 10;

#[derive(Debug)]
pub(super) struct PathSet {
    pub all: Vec<Path>,
    /// The path for small packets, where any is up.
    primary: Option<usize>,
    /// Whether that path is on a local link, which then takes everything.
    local: bool,
    /// How much the peer lets be in flight on each link.
    windows: [usize; Link::COUNT],
}

impl Default for PathSet {
    fn default() -> Self {
        Self { all: Vec::new(), primary: None, local: false, windows: [tuning().peer_window_start; Link::COUNT] }
    }
}

impl PathSet {
    #[inline(always)]
    pub fn primary(&self) -> Option<usize> {
        self.primary
    }

    #[inline(always)]
    pub fn is_local(&self) -> bool {
        self.local
    }

    pub fn up(&self) -> impl Iterator<Item = (usize, &Path)> + Clone {
        self.all.iter().enumerate().filter(|(_, path)| path.is_up())
    }

    /// The most that may be in flight on `path`, by its own window and the peer's.
    #[inline]
    pub fn limit(&self, path: &Path) -> usize {
        if path.caps().stream {
            return tuning().stream_window;
        }
        let link = path.route.link();
        let on_link: usize =
            self.all.iter().filter(|it| it.route.link() == link).map(|it| it.recovery.in_flight()).sum();
        path.recovery
            .congestion
            .window()
            .min(self.windows[link as usize].saturating_sub(on_link - path.recovery.in_flight()))
    }

    /// Whether path `index` is up, and the peer has told its bodies to wait for their turn.
    #[inline]
    pub fn is_waiting(&self, index: usize) -> bool {
        self.windows[self.all[index].route.link() as usize] == 0 && self.all[index].is_up()
    }

    /// The longest of the paths' least round trips.
    pub fn slowest(&self) -> Duration {
        self.all.iter().filter_map(|path| path.recovery.rtt.min()).max().unwrap_or_default()
    }

    /// Whether `path` is up, or is worth a try while none is.
    pub fn uses(&self, path: &Path) -> bool {
        let is_closed = path.caps().stream && path.learned;
        path.is_up() || (self.primary.is_none() && !is_closed && (path.validated || path.route.stays_on_host()))
    }

    /// When path `index` is next to be probed. Those that are down are sought only while the session is `in_use`.
    #[inline(always)]
    pub fn probe_at(&self, index: usize, in_use: bool) -> Time {
        let path = &self.all[index];
        if path.is_up() || self.is_sought(index, in_use) { path.probe_at() } else { Time::NEVER }
    }

    #[inline(never)]
    fn is_sought(&self, index: usize, in_use: bool) -> bool {
        match &self.all[index] {
            _ if !in_use || self.local => false,
            path if path.caps().stream => path.wanted || (self.primary.is_none() && !path.learned),
            _ => !self.is_spare(index) || self.rival(index).is_some(),
        }
    }

    /// Whether another path serves the same wire.
    fn is_spare(&self, index: usize) -> bool {
        self.all.iter().any(|twin| twin.is_twin_of(&self.all[index]) && twin.is_sound())
    }

    /// The path in use that spare path `index` is still being raced against.
    pub fn rival(&self, index: usize) -> Option<usize> {
        let path = &self.all[index];
        let has_turns = path.races < tuning().race_probes && path.recovery.pto_count() < tuning().race_patience;
        let races = !path.is_up() && !path.learned && has_turns;
        races.then(|| self.all.iter().position(|twin| twin.is_up() && !twin.learned && twin.is_twin_of(path)))?
    }

    /// Spare path `index` has answered. After its last race, it takes the place of a rival that is farther.
    fn judge_race(&mut self, out: &mut impl Outgoing, index: usize) {
        let Some(rival) = self.rival(index) else { return };
        self.all[index].races += 1;
        let trips = self.all[index].recovery.rtt.min().zip(self.all[rival].recovery.rtt.min());
        let wins = trips.is_some_and(|(own, other)| own * 5 / 4 + tuning().race_margin < other);
        if self.all[index].races == tuning().race_probes && wins {
            self.all[rival].abandon(out);
            self.all[rival].races = tuning().race_probes;
        }
    }

    /// Path `index` has had an ack that tells the peer's `window`. Returns whether [`PathSet::review`] is due.
    #[inline]
    pub fn on_answer(&mut self, index: usize, window: usize) -> bool {
        self.windows[self.all[index].route.link() as usize] = window;
        !self.all[index].is_up() || self.all.iter().any(Path::is_silent)
    }

    /// Brings a path that has `answered` up, and gives up those that stay silent meanwhile. A peer that is merely away answers on
    /// no path, so it costs none. Returns whether a stream was given up.
    #[cold]
    pub fn review(
        &mut self,
        wire: &mut Wire,
        io: &mut impl Io,
        out: &mut impl Outgoing,
        (peer, answered): (EndpointId, usize),
        now: Time,
    ) -> bool {
        self.judge_race(out, answered);
        let (journal, mut stalled) = (&mut wire.stats.journal, false);
        let is_closed = |path: &Path| path.caps().stream && !path.wanted && self.primary.is_some();
        if !self.all[answered].is_up() && !self.is_spare(answered) && !is_closed(&self.all[answered]) {
            self.all[answered].state = PathState::Active;
            journal.info(format_args!("peer {peer}: {} is up", self.all[answered].route));
        }
        let queued =
            wire.full_at.filter(|&at| now - at < tuning().suspect_grace_queued).map(|_| self.all[answered].rail);
        let drains = self.all[answered].recovery.speed.get().map(|speed| tuning().host_queue as f64 / speed);
        let drains = drains.map_or(Duration::MAX, |ns| Duration::from_nanos(ns as u64));
        for path in self.all.iter_mut().filter(|path| path.is_silent() && !path.caps().local) {
            let longest = if queued == Some(path.rail) { tuning().suspect_grace_queued } else { Duration::ZERO };
            let grace = drains.min(longest).max(tuning().suspect_grace);
            if path.suspect(now, if path.caps().stream { tuning().stream_grace } else { grace }) {
                journal.info(format_args!("peer {peer}: {} is silent, and is given up", path.route));
                path.abandon(out);
                if path.caps().stream {
                    io.disconnect(&path.route);
                    stalled = true;
                }
            }
        }
        self.choose_primary();
        stalled
    }

    /// Whether a stream may be the only way to the peer.
    pub fn needs_streams(&self) -> bool {
        self.primary.is_none_or(|index| self.all[index].caps().stream || self.all[index].is_silent())
    }

    /// Asks for a stream beside each path over IP that is up and has none, or with `all` beside every one. Returns whether any
    /// is new.
    pub fn want_streams(&mut self, all: bool, first: u32) -> bool {
        let mut any = false;
        for index in 0..self.all.len() {
            let Path { route, rail, learned, .. } = self.all[index];
            let is_served =
                self.all.iter().any(|it| it.caps().stream && it.rail == rail && (it.is_up() || (it.wanted && !all)));
            if let Some(route) = route.stream().filter(|_| !learned && !is_served && (all || self.all[index].is_up()))
                && let Some(stream) = self.stream_path(route, rail, first)
                && !stream.wanted
            {
                stream.wanted = true;
                stream.recovery.restart_probes();
                any = true;
            }
        }
        any
    }

    fn stream_path(&mut self, route: Route, rail: u32, first: u32) -> Option<&mut Path> {
        let is_stale = |path: &Path| path.caps().stream && path.learned && !path.wanted;
        let known = self.all.iter().position(|path| path.route == route);
        let index =
            known.or_else(|| self.add(Candidate { route, max_packet: STREAM_PACKET, rail }, first, is_stale))?;
        Some(&mut self.all[index])
    }

    /// A path for a connection that the peer's packets have come by. It shows that the peer takes connections at that address.
    pub fn adopt_stream(&mut self, route: &Route, first: u32) -> Option<usize> {
        let listed = self
            .all
            .iter()
            .find(|it| !it.learned && it.route.locator() == route.locator() && it.route.stream().is_some());
        let (rail, own) = listed.map_or((RAIL_UNKNOWN, None), |path| (path.rail, path.route.stream()));
        own.and_then(|own| self.stream_path(own, rail, first)).into_iter().for_each(|own| own.validated = true);
        let is_known = self.all.iter().any(|path| path.route == *route);
        let path = self.stream_path(*route, rail, first)?;
        path.learned |= !is_known;
        path.validated = true;
        path.wanted = true;
        self.all.iter().position(|path| path.route == *route)
    }

    /// Small packets take the quickest link, on the first rail that no other clearly beats.
    pub fn choose_primary(&mut self) {
        let measures = |rail| {
            let on_rail = self.up().filter(move |(_, path)| path.rail == rail).map(|(_, path)| &path.recovery);
            (
                on_rail.clone().filter_map(|it| it.rtt.min()).min(),
                on_rail.filter_map(|it| it.speed.get()).reduce(f64::max),
            )
        };
        let is_beaten = |rail| {
            let (rtt, speed) = measures(rail);
            self.up().map(|(_, other)| measures(other.rail)).any(|(other_rtt, other_speed)| {
                let nearer = rtt.zip(other_rtt).is_some_and(|(own, other)| own > 2 * other + tuning().clearly_nearer);
                let farther = rtt.zip(other_rtt).is_some_and(|(own, other)| other > 2 * own + tuning().clearly_nearer);
                nearer || (!farther && speed.zip(other_speed).is_some_and(|(own, other)| other > 3.0 * own))
            })
        };
        let best = self.up().min_by_key(|(_, path)| {
            (path.caps().stream, !path.caps().local && is_beaten(path.rail), path.caps().latency_rank)
        });
        (self.primary, self.local) = (best.map(|(index, _)| index), best.is_some_and(|(_, path)| path.caps().local));
    }

    /// Frames that are not IP are seen neither by its firewall nor by IPsec. So they wait until IP works on their wire,
    /// and never replace it where IPsec protects it.
    pub fn would_bypass_ip(&self, io: &mut impl Io, path: &Path) -> bool {
        let ip = || self.all.iter().filter(|other| other.caps().ip && !other.caps().stream);
        match ip().filter(|other| other.rail == path.rail).max_by_key(|other| other.is_up()) {
            _ if path.caps().ip || path.caps().local => false,
            Some(same_wire) => !same_wire.is_up() || io.is_protected(&same_wire.route),
            None => ip().any(|other| other.is_up() && io.is_protected(&other.route)),
        }
    }

    /// Gives each candidate a path, and starts the search on those that are down afresh.
    pub fn derive(&mut self, candidates: &[Candidate], first: u32) {
        let candidates = &candidates[..candidates.len().min(PATHS_MAX - 2)];
        let is_stale =
            |path: &Path| !path.caps().stream && !candidates.iter().any(|candidate| candidate.route == path.route);
        for candidate in candidates {
            let known = self.all.iter().position(|path| path.route == candidate.route);
            let known = known.or_else(|| self.all.iter().position(|path| path.route.loose() == candidate.route));
            match known.map(|index| &mut self.all[index]) {
                Some(path) if path.is_up() => (path.rail, path.learned) = (candidate.rail, false),
                Some(path) => path.reroute(*candidate),
                None => drop(self.add(*candidate, first, is_stale)),
            }
        }
    }

    /// Takes the place of a path that is down and `is_stale`, or else a new one.
    fn add(&mut self, candidate: Candidate, first: u32, is_stale: impl Fn(&Path) -> bool) -> Option<usize> {
        if let Some(index) = self.all.iter().position(|path| !path.is_up() && is_stale(path)) {
            self.all[index].reroute(candidate);
            return Some(index);
        }
        (self.all.len() < PATHS_MAX).then(|| {
            self.all.push(Path::new(candidate, first.into()));
            self.all.len() - 1
        })
    }

    /// The path that leads back along `route`, made if need be, and whether it shows the peer to be behind NAT. It leaves
    /// from the address that the peer asked for, since NAT and strict firewalls let nothing else back in. `is_heard` picks the
    /// routes that the peer's packets last came by.
    pub fn way_back(
        &mut self,
        route: &Route,
        rail: u32,
        first: u32,
        is_heard: impl Fn(&Route) -> bool,
    ) -> Option<(usize, bool)> {
        let known = self.all.iter().position(|path| path.route == *route);
        if let Some(index) = known.or_else(|| self.all.iter().position(|path| path.route == route.loose())) {
            self.all[index].route = *route;
            self.all[index].validated = true;
            return Some((index, false));
        }
        let listed = self.all.iter().any(|path| !path.learned && path.route.loose() == route.loose());
        let max_packet = if route.caps().ip { ETHERNET_PACKET } else { BASE_PACKET };
        let is_stale = |path: &Path| path.learned && !path.wanted && !is_heard(&path.route);
        let index = self.add(Candidate { route: *route, max_packet, rail }, first, is_stale)?;
        self.all[index].learned = true;
        self.all[index].validated = true;
        Some((index, route.caps().ip && !listed))
    }

    /// The routes on which the peer's host must say that it is gone, for that to be believed. Only IP and local links
    /// can, and NAT says so of a peer that it has merely forgotten. `None`: nothing would be proof.
    pub fn witnesses(&self) -> Option<Vec<Route>> {
        if self.local {
            return self.primary.map(|index| vec![self.all[index].route]);
        }
        let by_datagrams = self.up().any(|(_, path)| path.caps().ip && !path.caps().stream);
        let reports = |caps: &LinkCaps| (caps.ip || caps.local) && !(caps.stream && by_datagrams);
        let in_use = self.all.iter().filter(|path| self.uses(path) && reports(path.caps()));
        in_use.map(|path| (!(path.is_up() && path.learned && path.caps().ip)).then(|| path.route.loose())).collect()
    }
}
