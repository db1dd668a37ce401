//! All the paths to one peer: which to use, which to probe, and which to give up.
//!
//! A new route is only ever a path that is down. It carries nothing until a probe on it is answered.

use std::time::Duration;

use emx_wire::EndpointId;

use super::mtu::ETHERNET_PACKET;
use super::path::{PATH_BITS, Path, PathState};
use super::wire::Wire;
use crate::seam::{BASE_PACKET, Outgoing};
use crate::tuning::tuning;
use crate::{Candidate, Io, Link, LinkCaps, Route, Source, Time};

/// The most paths to one peer. Two are left for routes that its packets come by.
pub(super) const PATHS_MAX: usize = 1 << PATH_BITS;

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
    /// How many flows bodies are spread over.
    width: u8,
}

impl Default for PathSet {
    fn default() -> Self {
        let windows = [tuning().peer_window_start; Link::COUNT];
        Self { all: Vec::new(), primary: None, local: false, windows, width: 1 }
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

    /// Those that are up, but for the extra flows that bodies no longer take.
    pub fn open_to_bodies(&self) -> impl Iterator<Item = (usize, &Path)> + Clone {
        self.up().filter(|(index, path)| path.extra < self.width || self.primary == Some(*index))
    }

    /// The path of its own that has `route`, whichever flow it is on.
    pub fn find(&self, route: &Route) -> Option<usize> {
        self.all.iter().position(|path| path.extra == 0 && path.route.with_flow(0) == *route)
    }

    /// The way to answer, by `flow`, a datagram that came by `route` from a port that only sends.
    pub fn reply_route(&self, route: &Route, flow: u8) -> Option<Route> {
        let is_there = |path: &&Path| path.route.link() == route.link() && path.route.locator() == route.locator();
        let path = self.all.iter().filter(is_there).min_by_key(|path| !path.is_up())?;
        let (&Route::Udp(to, _), &Route::Udp(_, source)) = (&path.route, route) else { return None };
        Some(Route::Udp(to, source.with_flow(flow)))
    }

    #[inline]
    pub fn in_flight_on(&self, link: Link) -> usize {
        self.all.iter().filter(|it| it.route.link() == link).map(|it| it.recovery.in_flight()).sum()
    }

    /// The most that may be in flight on `path`, by its own window and the peer's. Of that, up to `reserve` stays free
    /// while other paths use it too.
    #[inline]
    pub fn limit(&self, path: &Path, reserve: usize) -> usize {
        if path.caps().stream {
            return tuning().stream_window;
        }
        let link = path.route.link();
        let others = self.in_flight_on(link) - path.recovery.in_flight();
        path.recovery.congestion.window().min(self.windows[link as usize].saturating_sub(others + others.min(reserve)))
    }

    /// Whether the peer may be too busy with others to answer on `link`.
    pub fn is_swamped(&self, link: Link) -> bool {
        self.windows[link as usize] < tuning().swamped_window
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
        let is_closed = (path.caps().stream && path.learned) || path.extra > 0;
        path.is_up() || (self.primary.is_none() && !is_closed && (path.validated || path.route.stays_on_host()))
    }

    /// When path `index` is next to be probed, or to seek another flow.
    #[inline(always)]
    pub fn deadline(&self, index: usize, in_use: bool) -> Time {
        match &self.all[index] {
            path if path.is_up() && path.recovery.is_idle() => Time::NEVER,
            path if path.is_up() && path.recovery.pto_count() == 0 => path.recovery.first_probe_at(path.least_pto()),
            _ => self.deadline_in_silence(index, in_use),
        }
    }

    #[inline(never)]
    fn deadline_in_silence(&self, index: usize, in_use: bool) -> Time {
        self.probe_at(index, in_use).min(self.all[index].detour_at())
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
            path if path.extra > 0 => path.wanted && path.recovery.pto_count() < tuning().race_patience,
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

    /// Brings a path that has `answered` a packet of `sent_at` up, and gives up those that stay silent meanwhile. A peer that is
    /// merely away answers on no path, so it costs none. Returns whether a stream was given up.
    #[cold]
    pub fn review(
        &mut self,
        wire: &mut Wire,
        io: &mut impl Io,
        out: &mut impl Outgoing,
        (peer, answered, sent_at): (EndpointId, usize, Time),
        now: Time,
    ) -> bool {
        self.judge_race(out, answered);
        let (journal, mut stalled) = (&mut wire.stats.journal, false);
        let is_closed =
            |path: &Path| !path.wanted && (path.extra > 0 || (path.caps().stream && self.primary.is_some()));
        if !self.all[answered].is_up() && !self.is_spare(answered) && !is_closed(&self.all[answered]) {
            self.all[answered].state = PathState::Active;
            journal.info(format_args!("peer {peer}: {} is up", self.all[answered].route));
        }
        for path in self.all.iter_mut().filter(|path| path.is_silent() && !path.caps().local) {
            let grace = if path.caps().stream { tuning().stream_grace } else { tuning().suspect_grace };
            // Acks come only for whole chunks, which a connection that starts or recovers takes long over.
            if path.caps().stream && io.has_moved(&path.route) {
                path.state = PathState::Active;
            }
            if path.suspect(now, sent_at, grace) {
                journal.info(format_args!("peer {peer}: {} is silent, and is given up", path.route));
                path.abandon(out);
                if path.caps().stream {
                    io.disconnect(&path.route);
                    stalled |= path.extra == 0;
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
            let Path { route, rail, learned, extra: 0, .. } = self.all[index] else { continue };
            let serves = |it: &Path| it.caps().stream && it.extra == 0 && (it.is_up() || (it.wanted && !all));
            let is_served = self.all.iter().any(|it| it.rail == rail && serves(it));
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
        let known = self.find(&route);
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
        let is_known = self.find(route).is_some();
        let path = self.stream_path(*route, rail, first)?;
        path.learned |= !is_known;
        path.validated = true;
        path.wanted = true;
        self.find(route)
    }

    /// The path that extra flows go beside. Several rails are several flows already.
    pub fn to_spread(&self) -> Option<usize> {
        let (index, base) = self.up().find(|(_, path)| path.extra == 0 && path.has_flows())?;
        self.up().all(|(_, path)| path.rail == base.rail || !path.caps().ip).then_some(index)
    }

    pub fn is_spread(&self) -> bool {
        self.width > 1
    }

    pub fn set_width(&mut self, width: u8) {
        self.width = width;
        self.all.iter_mut().for_each(|path| path.recovery.congestion.set_flows(width));
    }

    /// Asks for the extra flows that are lacking beside path `base`. Returns whether any was.
    pub fn open_flows(&mut self, base: usize, by_stream: bool, first_flow: u8, first: u32) -> bool {
        let (&Path { route, rail, ref recovery, .. }, mut any) = (&self.all[base], false);
        let (route, max_packet) =
            route.stream().filter(|_| by_stream).map_or((route, recovery.mtu.shape().packet), |it| (it, STREAM_PACKET));
        let is_stale = |path: &Path| path.extra > 0 && !path.wanted;
        for extra in 1..self.width {
            let has_room = self.all.len() < PATHS_MAX - 4 || self.all.iter().any(is_stale);
            if has_room
                && !self.all.iter().any(|path| path.extra == extra && path.wanted)
                && let Some(index) = self.add(Candidate { route, max_packet, rail }, first, is_stale)
            {
                let path = &mut self.all[index];
                (path.extra, path.wanted, path.validated, any) = (extra, true, by_stream, true);
                path.recovery.congestion.set_flows(self.width);
                path.move_to(1 + (first_flow + extra - 1) % (Source::FLOWS - 1));
            }
        }
        any
    }

    /// Gives up the extra flows beyond the `kept` ones, and those on the other link, once they have delivered all.
    pub fn close_flows(&mut self, io: &mut impl Io, out: &mut impl Outgoing, kept: u8, by_stream: bool) {
        for (index, path) in self.all.iter_mut().enumerate().filter(|(_, path)| path.extra > 0 && path.wanted) {
            let is_spare = path.extra >= kept || path.caps().stream != by_stream;
            if is_spare && path.recovery.in_flight() == 0 && self.primary != Some(index) {
                path.abandon(out);
                io.disconnect(&path.route);
            }
        }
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
            (path.caps().stream, path.extra > 0, !path.caps().local && is_beaten(path.rail), path.caps().latency_rank)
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
            let is_loosely = |path: &Path| path.extra == 0 && path.route.loose() == candidate.route;
            let known = self.find(&candidate.route).or_else(|| self.all.iter().position(is_loosely));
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
            // Most peers have one or two.
            self.all.reserve_exact(1);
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
        if let Some(index) = self.find(route).or_else(|| self.find(&route.loose())) {
            self.all[index].route = route.with_flow(self.all[index].route.flow());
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
        // Beside datagrams, a stream only gets the chance to refute. It may be dropped in silence, or never be made.
        let by_datagrams = self.all.iter().any(|path| self.uses(path) && path.caps().ip && !path.caps().stream);
        let reports = |caps: &LinkCaps| (caps.ip || caps.local) && !(caps.stream && by_datagrams);
        let in_use = self.all.iter().filter(|path| path.extra == 0 && self.uses(path) && reports(path.caps()));
        in_use.map(|path| (!(path.is_up() && path.learned && path.caps().ip)).then(|| path.route.loose())).collect()
    }
}
