//! The failure detector: tells a peer that is gone from one that is slow.
//!
//! A slow tick does all the work, so that packets and calls only set flags. A peer is gone once it has been silent for the
//! timeout while something waited for it, or once its host says so. A firewall or a forger can say the same, so that must
//! be said of every route in use, and a word from the peer refutes it.

use std::time::Duration;

use crate::tuning::tuning;
use crate::{PATIENT_TIMEOUT, Route, Time};

/// See [`crate::Config`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct Timeouts {
    pub silence: Option<Duration>,
    pub patient: bool,
}

/// What the rest of the session knows at a tick.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Situation {
    /// Something waits for the peer.
    pub awaited: bool,
    /// The tick is needed for other work.
    pub has_chores: bool,
    /// Something has been delivered since the last tick.
    pub progressed: bool,
    /// The peer's process is known to exist.
    pub exists: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Unchanged,
    /// The peer has been silent for this long, and is to be named.
    Overdue(Duration),
    /// It had been named, and has answered.
    Back,
    GiveUp(Duration),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Tick {
    pub verdict: Verdict,
    /// Whether a packet has come since the last tick.
    pub heard: bool,
    /// Whether to ask for a sign of life.
    pub probes: bool,
}

/// The routes of which the peer's host has said that nobody is there, since the peer was last heard.
#[derive(Debug)]
struct Unreachable {
    routes: Vec<Route>,
    verdict_at: Time,
}

#[derive(Debug)]
pub(crate) struct FailureDetector {
    /// `NEVER` while the session is idle.
    tick_at: Time,
    /// Counts packets. The tick and the reports each remember the count that they last saw.
    heard: u64,
    heard_by_tick: u64,
    heard_by_reports: u64,
    /// Whether a caller has used the session since the last tick.
    used: bool,
    /// For callers that wait by probing, of whom the engine knows nothing else, and behind NAT, which forgets a session that
    /// falls quiet.
    pinned: bool,
    /// Whether a sign of life is wanted for its own sake.
    asked: bool,
    /// Whether this end closes. Only progress then counts as a sign of life.
    closing: bool,
    silent: Duration,
    overdue: bool,
    /// In place of the endpoint's timeout, until that closes.
    limit: Option<Duration>,
    unreachable: Option<Box<Unreachable>>,
}

impl Default for FailureDetector {
    fn default() -> Self {
        Self {
            tick_at: Time::NEVER,
            heard: 0,
            heard_by_tick: 0,
            heard_by_reports: 0,
            used: false,
            pinned: false,
            asked: false,
            closing: false,
            silent: Duration::ZERO,
            overdue: false,
            limit: None,
            unreachable: None,
        }
    }
}

impl FailureDetector {
    #[inline(always)]
    pub fn on_packet(&mut self) {
        self.heard += 1;
    }

    #[inline]
    pub fn tick_at(&self) -> Time {
        self.tick_at
    }

    #[inline]
    pub fn is_ticking(&self) -> bool {
        self.tick_at != Time::NEVER
    }

    #[inline]
    pub fn is_closing(&self) -> bool {
        self.closing
    }

    pub fn silent_for(&self) -> Duration {
        self.silent
    }

    /// Whether the peer has been silent for as long as its timeout.
    pub fn is_overdue(&self) -> bool {
        self.overdue
    }

    /// A caller uses the session. Returns whether the tick has to be started.
    #[inline]
    pub fn on_use(&mut self) -> bool {
        self.used = true;
        !self.is_ticking()
    }

    pub fn start(&mut self, timeouts: Timeouts, now: Time) {
        self.tick_at = now.roughly_plus(self.interval(timeouts));
    }

    pub fn pause(&mut self) {
        self.tick_at = Time::NEVER;
    }

    /// Nothing starts the tick again.
    pub fn stop(&mut self) {
        self.tick_at = Time(0);
        self.unreachable = None;
    }

    /// Watches the peer from now on, whether or not anything is posted.
    pub fn pin(&mut self) {
        self.pinned = true;
    }

    /// Watches the peer until it is heard.
    pub fn ask(&mut self) {
        if !std::mem::replace(&mut self.asked, true) && !self.is_ticking() {
            // What came before the question is no answer.
            self.heard_by_tick = self.heard;
        }
    }

    pub fn close(&mut self) {
        self.closing = true;
        self.silent = Duration::ZERO;
    }

    /// Gives the peer a timeout of its own, or with `None` the endpoint's again.
    pub fn set_limit(&mut self, limit: Option<Duration>, timeouts: Timeouts, now: Time) {
        self.limit = limit;
        if self.is_ticking() {
            self.tick_at = self.tick_at.min(now + self.interval(timeouts));
        }
    }

    fn timeout(&self, timeouts: Timeouts) -> Option<Duration> {
        if self.closing { timeouts.silence.or(Some(tuning().close_timeout)) } else { self.limit.or(timeouts.silence) }
    }

    fn interval(&self, timeouts: Timeouts) -> Duration {
        let most = tuning().tick_max;
        self.timeout(timeouts).map_or(most, |timeout| (timeout / 32).clamp(tuning().pto_min, most))
    }

    /// For when [`FailureDetector::tick_at`] has come.
    pub fn tick(&mut self, timeouts: Timeouts, now: Time, situation: Situation) -> Tick {
        let (interval, awaited) = (self.interval(timeouts), situation.awaited || self.pinned || self.asked);
        let heard = std::mem::replace(&mut self.heard_by_tick, self.heard) != self.heard;
        let alive = if self.closing { situation.progressed } else { heard };
        // Time that this end was itself away is not held against the peer.
        let elapsed = interval + (now - self.tick_at).min(interval);
        self.asked &= !heard;
        self.silent = if alive || !awaited { Duration::ZERO } else { self.silent + elapsed };
        let goes_on = std::mem::take(&mut self.used) || awaited || situation.has_chores;
        self.tick_at = if goes_on { now.roughly_plus(interval) } else { Time::NEVER };

        // The silence began up to a tick before it was first counted.
        let is_past = |timeout: &Duration| !self.silent.is_zero() && self.silent + 2 * interval >= *timeout;
        let overdue = self.timeout(timeouts).filter(is_past);
        let verdict = match overdue {
            Some(timeout) if !timeouts.patient || self.limit.is_some() => Verdict::GiveUp(timeout),
            Some(_) if is_past(&PATIENT_TIMEOUT) && (heard || !situation.exists) => Verdict::GiveUp(PATIENT_TIMEOUT),
            Some(timeout) if !self.overdue => Verdict::Overdue(timeout),
            None if self.overdue && alive => Verdict::Back,
            _ => Verdict::Unchanged,
        };
        self.overdue = overdue.is_some();
        Tick { verdict, heard, probes: awaited && !heard }
    }

    fn drop_refuted_reports(&mut self) {
        if std::mem::replace(&mut self.heard_by_reports, self.heard) != self.heard {
            self.unreachable = None;
        }
    }

    /// The peer's host says that nobody is at the end of `route`, one of the `witnesses`. Once all have said so, the peer has
    /// until `verdict_at` to be heard. Returns whether it is the first report.
    pub fn on_unreachable(&mut self, route: Route, witnesses: &[Route], verdict_at: Time) -> bool {
        self.drop_refuted_reports();
        let is_first = self.unreachable.is_none();
        let reports = self
            .unreachable
            .get_or_insert_with(|| Box::new(Unreachable { routes: Vec::new(), verdict_at: Time::NEVER }));
        reports.routes.retain(|other| *other != route && witnesses.contains(other));
        reports.routes.push(route);
        if witnesses.iter().all(|witness| reports.routes.contains(witness)) {
            reports.verdict_at = reports.verdict_at.min(verdict_at);
        }
        is_first
    }

    /// When the peer counts as gone by its host's word, unless it is heard before.
    #[inline]
    pub fn gone_at(&mut self) -> Time {
        if self.unreachable.is_some() {
            self.drop_refuted_reports();
        }
        self.unreachable.as_ref().map_or(Time::NEVER, |reports| reports.verdict_at)
    }
}

/// The timer of an ephemeral peer, which nobody has asked to keep. It is probed now and then, and is forgotten a while after
/// it has gone.
#[derive(Debug)]
pub(crate) struct Lease {
    /// When the peer is next probed, or once it is gone, forgotten. `NEVER` for a peer that is kept.
    pub due_at: Time,
    extensions: u8,
}

impl Lease {
    pub const KEPT: Self = Self { due_at: Time::NEVER, extensions: 0 };

    pub fn renew(&mut self, timeouts: Timeouts, now: Time, has_ended: bool) {
        let keepalive = timeouts.silence.map_or(tuning().keepalive, |timeout| tuning().keepalive.min(timeout / 2));
        self.due_at = now + if has_ended { tuning().time_wait * (1 << self.extensions) } else { keepalive };
    }

    /// While its messages wait, an ended peer is looked at again ever more seldom.
    pub fn extend(&mut self) {
        self.extensions = (self.extensions + 1).min(4);
    }
}

#[cfg(test)]
mod tests {
    use emx_wire::EndpointId;

    use super::*;

    /// The verdicts on a peer that is never heard, with the seconds after which each came.
    fn verdicts(timeouts: Timeouts, exists: bool) -> Vec<(u64, Verdict)> {
        let (mut detector, mut all) = (FailureDetector::default(), Vec::new());
        detector.start(timeouts, Time(0));
        while detector.tick_at() < Time(0) + 2 * PATIENT_TIMEOUT && !matches!(all.last(), Some((_, Verdict::GiveUp(_))))
        {
            let now = detector.tick_at();
            let tick = detector.tick(timeouts, now, Situation { awaited: true, exists, ..Situation::default() });
            all.extend((tick.verdict != Verdict::Unchanged).then_some((now.0.div_ceil(1_000_000_000), tick.verdict)));
        }
        all
    }

    #[test]
    fn a_timeout_that_was_set_gives_a_peer_up_and_the_default_only_names_it() {
        let timeout = Duration::from_secs(30);
        let [set, default] = [false, true].map(|patient| Timeouts { silence: Some(timeout), patient });
        assert_eq!(verdicts(set, true), [(30, Verdict::GiveUp(timeout))]);
        assert_eq!(
            verdicts(default, false),
            [(30, Verdict::Overdue(timeout)), (900, Verdict::GiveUp(PATIENT_TIMEOUT))]
        );
        assert_eq!(verdicts(default, true), [(30, Verdict::Overdue(timeout))]);
    }

    #[test]
    fn the_ticks_of_many_peers_share_a_few_wake_ups() {
        let first_tick = |millisecond: u64| {
            let mut detector = FailureDetector::default();
            detector.start(Timeouts { silence: None, patient: true }, Time(millisecond * 1_000_000));
            detector.tick_at()
        };
        assert_eq!((0..250).map(first_tick).collect::<std::collections::BTreeSet<_>>().len(), 8);
    }

    #[test]
    fn a_host_is_believed_only_of_all_routes_and_until_the_peer_is_heard() {
        let (mut detector, routes) = (FailureDetector::default(), [1, 2].map(|id| Route::Shm(EndpointId(id))));
        detector.on_unreachable(routes[0], &routes, Time(5));
        assert_eq!(detector.gone_at(), Time::NEVER);
        detector.on_unreachable(routes[1], &routes, Time(7));
        assert_eq!(detector.gone_at(), Time(7));
        detector.on_packet();
        assert_eq!(detector.gone_at(), Time::NEVER);
    }
}
