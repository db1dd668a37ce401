//! Describes a session for `emx stat`.

use super::sending::Payload;
use super::{Phase, Session};
use crate::path::Path;
use crate::shared::Shared;
use crate::{Buffer, Error, Link, Report, Route, record};

/// The bytes through shared memory, most of which pass no path or tally.
#[derive(Debug, Default)]
pub(crate) struct ShmBytes {
    pub sent: u64,
    pub received: u64,
}

impl<B: Buffer> Session<B> {
    #[inline]
    pub fn count_received(&mut self, shared: &mut Shared<B>, link: Link, len: usize) {
        if link == Link::Shm { self.count_shm_received(shared, len) } else { shared.counters.count_received(link, len) }
    }

    #[inline]
    pub fn count_shm_received(&mut self, shared: &mut Shared<B>, len: usize) {
        shared.counters.shm_bytes_received += len as u64;
        self.shm.received += len as u64;
    }

    pub fn shm_route(&self) -> Route {
        Route::Shm(self.id)
    }

    /// `drops` gives those that came by a route, the first time that it is asked.
    pub fn inspect(&self, mut drops: impl FnMut(&Route) -> Report) -> Report {
        let mut paths: Vec<Report> = Vec::new();
        let mut described: Vec<Route> = Vec::new();
        let mut describe = |route: &Route, facts: Report| {
            // Two paths may differ only in this end's address.
            let is_first = !described.contains(&route.loose());
            described.push(route.loose());
            let received = if is_first { self.received_by(route) } else { 0 };
            let link = format!("{:?}", route.link()).to_lowercase();
            let shared =
                record! { link: link, route: route.to_string(), bytes_received: received, drops: drops(route) };
            paths.push(shared.and(facts));
        };
        if let Phase::Connecting { routes, .. } = &self.phase {
            routes.iter().for_each(|candidate| describe(&candidate.route, record! { state: "trying" }));
        }
        self.paths.iter().for_each(|path| describe(&path.route, self.inspect_path(path)));
        let mut inbound: Vec<Route> = Vec::new();
        for route in self.tallies.iter().flatten().map(|tally| tally.route.loose()) {
            if !inbound.contains(&route) && self.paths.iter().all(|path| path.route.loose() != route) {
                inbound.push(route);
                describe(&route, record! { state: "inbound" });
            }
        }

        let (state, error) = match &self.phase {
            Phase::Connecting { .. } => ("connecting", None),
            Phase::Open => ("open", None),
            Phase::Parting { .. } => ("closing", None),
            Phase::Ended(Error::Closed | Error::PeerClosed(_)) => ("closed", None),
            Phase::Ended(error) => ("lost", Some(error.to_string())),
        };
        let transfers = || self.outbound.transfers.values();
        let unmatched = transfers().filter(|each| each.awaits_pull && matches!(each.payload, Payload::Lent(..)));
        record! {
            id: self.id.to_string(),
            host: Some(&*self.contact.host).filter(|host| !host.is_empty()),
            state: state,
            error: error,
            silent_ms: self.liveness.silent.as_millis() as u64,
            sends_queued: self.outbound.waiting.len(),
            sends_unmatched: unmatched.count(),
            sends_under_way: transfers().filter(|each| !each.awaits_pull).count(),
            accesses_unanswered: self.requests.as_ref().map_or(0, |requests| requests.unanswered()),
            receives_under_way: self.inbound.matched,
            backlog_bytes: self.outbound.backlog + self.outbound.bundles.iter().map(|each| each.bytes().len()).sum::<usize>(),
            credit_bytes: self.outbound.credit_left(),
            paths: paths,
        }
    }

    fn received_by(&self, route: &Route) -> u64 {
        let tallies = self.tallies.iter().flatten().filter(|tally| tally.route.loose() == route.loose());
        if route.link() == Link::Shm { self.shm.received } else { tallies.map(|tally| tally.bytes).sum() }
    }

    fn inspect_path(&self, path: &Path) -> Report {
        let state = match path.up {
            true if path.doubted.is_some() || path.unanswered >= super::paths::SILENT_AFTER => "silent",
            true => "up",
            false if self.direct || self.paths.iter().any(|twin| twin.up && twin.is_twin_of(path)) => "spare",
            false => "down",
        };
        let is_shm = path.link() == Link::Shm;
        record! {
            state: state,
            bytes_sent: path.totals.bytes + if is_shm { self.shm.sent } else { 0 },
            resends: path.totals.resends,
            round_trip_ns: path.rtt.min().map(|_| path.rtt.smoothed().as_nanos() as u64),
            round_trip_min_ns: path.rtt.min().map(|min| min.as_nanos() as u64),
            in_flight_bytes: path.in_flight,
            window_bytes: (!is_shm).then(|| path.congestion.window()),
            packet_bytes: path.mtu.shape().packet,
            batches: path.mtu.shape().batched,
        }
    }
}
