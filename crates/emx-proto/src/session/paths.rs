//! Finds the paths that reach a peer, and gives up those that stop reaching it.

use std::time::Duration;

use super::Session;
use crate::shared::Shared;
use crate::{Buffer, Io, Link, Route, Time};

/// A path is silent once so many probes in a row have had no answer.
pub(super) const SILENT_AFTER: u32 = 3;
/// A silent path is given up once others have been answering for this long. A peer that is merely
/// away answers on none, so it costs no path.
const GRACE: Duration = Duration::from_millis(20);
/// The peer may have been away for all of the grace, and be about to answer on this path too.
const LAST_GRACE: Duration = Duration::from_millis(1);
/// Probes wait in this host's own queue, or find no room in it. Where that was full within this
/// long, a path whose wire still answers on another link gets this long instead.
const QUEUED_GRACE: Duration = Duration::from_millis(400);
/// Round trips that differ by less may differ only by when they were measured.
const CLEARLY_NEARER: Duration = Duration::from_micros(50);
/// A spare path is raced against the one in use so many times. Routes to a peer's several addresses can differ by
/// whole hops, and the first to answer a hello need not be the shortest.
const TRIALS: u8 = 4;
/// It leaves the race after so many probes without an answer.
const TRIAL_PATIENCE: u32 = 6;
/// It wins with a round trip that is shorter by a fifth, and by this.
const TRIAL_MARGIN: Duration = Duration::from_micros(2);

impl<B: Buffer> Session<B> {
    /// When path `index` is next to be probed.
    #[inline]
    pub(super) fn probe_at(&self, index: usize) -> Time {
        let path = &self.paths[index];
        let sought = || {
            self.liveness.tick_at != Time::NEVER
                && !self.direct
                && (!self.is_spare(index) || self.rival(index).is_some())
        };
        if path.up || sought() { path.probe_at() } else { Time::NEVER }
    }

    /// Whether another path serves the same wire.
    fn is_spare(&self, index: usize) -> bool {
        let path = &self.paths[index];
        let twins = self.paths.iter().filter(|other| other.is_twin_of(path));
        twins.into_iter().any(|twin| twin.up && twin.unanswered < SILENT_AFTER && twin.doubted.is_none())
    }

    /// The path in use that spare path `index` is still being raced against.
    fn rival(&self, index: usize) -> Option<usize> {
        let path = &self.paths[index];
        let races = !path.up && !path.learned && path.trials < TRIALS && path.unanswered < TRIAL_PATIENCE;
        races.then(|| self.paths.iter().position(|twin| twin.up && !twin.learned && twin.is_twin_of(path)))?
    }

    /// Spare path `index` has answered. After its last trial, it takes the place of a rival that is farther.
    fn judge_trial(&mut self, shared: &mut Shared<B>, index: usize) {
        let Some(rival) = self.rival(index) else { return };
        self.paths[index].trials += 1;
        let trips = self.paths[index].rtt.min().zip(self.paths[rival].rtt.min());
        if self.paths[index].trials == TRIALS && trips.is_some_and(|(own, other)| own * 5 / 4 + TRIAL_MARGIN < other) {
            self.paths[rival].abandon().for_each(|sent| self.outbound.resend(shared, sent.bundle, sent.piece));
            self.paths[rival].trials = TRIALS;
        }
    }

    pub(super) fn probe_silent_paths(&mut self, shared: &mut Shared<B>, io: &mut impl Io, now: Time) {
        let mut suspicious = false;
        for index in 0..self.paths.len() {
            if self.probe_at(index) <= now {
                let path = &self.paths[index];
                if path.up && path.unanswered >= SILENT_AFTER - 1 {
                    suspicious = true;
                    match path.link() {
                        Link::Udp => self.follow_peer(shared, path.rail),
                        Link::Shm => io.check_on(self.id),
                        Link::Raw => {}
                    }
                }
                if let Some(rival) = self.rival(index).filter(|&rival| self.paths[rival].unanswered == 0) {
                    self.probe(shared, io, rival, now);
                }
                self.probe(shared, io, index, now);
            }
        }
        if suspicious {
            self.probe_idle_paths(shared, io, now);
        }
    }

    /// Asks for a sign of life on the paths that would not ask by themselves.
    pub(super) fn probe_idle_paths(&mut self, shared: &mut Shared<B>, io: &mut impl Io, now: Time) {
        for index in 0..self.paths.len() {
            let path = &self.paths[index];
            if path.up && path.probe_at() == Time::NEVER && (!self.direct || path.link() == Link::Shm) {
                self.probe(shared, io, index, now);
            }
        }
    }

    /// A probe is a numbered packet with nothing in it. Its ack shows what was lost before it.
    pub(super) fn probe(&mut self, shared: &mut Shared<B>, io: &mut impl Io, index: usize, now: Time) {
        if self.paths[index].up || self.validate(shared, io, index) {
            let path = &self.paths[index];
            self.send_once(shared, io, &path.route, (Some(path.sequence(index, 0, true)), 0), |_| {});
            shared.counters.probes += 1;
        }
        self.paths[index].record_probe(now);
    }

    /// The peer has just reached us by `route`, so the way back has likely come up too.
    pub(super) fn try_way_back(&mut self, shared: &mut Shared<B>, io: &mut impl Io, route: &Route) {
        if let Some(index) =
            self.paths.iter().position(|path| (path.route == *route || path.route == route.loose()) && !path.up)
        {
            self.paths[index].validated = true;
            let now = io.now();
            self.probe(shared, io, index, now);
        }
    }

    /// Path `index` has been acknowledged.
    #[inline]
    pub(super) fn on_answer(&mut self, shared: &mut Shared<B>, index: usize, now: Time) {
        if !self.paths[index].up || self.paths.iter().any(|path| path.up && path.unanswered >= SILENT_AFTER) {
            self.review_paths(shared, index, now);
        }
    }

    #[cold]
    fn review_paths(&mut self, shared: &mut Shared<B>, answered: usize, now: Time) {
        self.judge_trial(shared, answered);
        if !self.paths[answered].up && !self.is_spare(answered) {
            self.paths[answered].up = true;
            shared.journal.info(format_args!("peer {}: {} is up", self.id, self.paths[answered].route));
        }
        let queued = shared.full_at.filter(|&at| now - at < QUEUED_GRACE).map(|_| self.paths[answered].rail);
        for path in
            self.paths.iter_mut().filter(|path| path.up && path.unanswered >= SILENT_AFTER && path.link() != Link::Shm)
        {
            let grace = if queued == Some(path.rail) { QUEUED_GRACE } else { GRACE };
            let grace = if path.last_chance { LAST_GRACE } else { grace };
            match path.doubted {
                // Its probes start afresh, so that it has a fair chance within the grace.
                None => (path.doubted, path.unanswered, path.last_chance) = (Some(now), 0, false),
                Some(since) if now - since <= grace + 4 * path.rtt.smoothed() => {}
                Some(_) if !path.last_chance => (path.doubted, path.last_chance) = (Some(now), true),
                Some(_) => {
                    shared.journal.info(format_args!("peer {}: {} is silent, and is given up", self.id, path.route));
                    path.abandon().for_each(|sent| self.outbound.resend(shared, sent.bundle, sent.piece));
                }
            }
        }
        self.choose_quick();
        self.mark_dirty(shared);
    }

    /// Small packets take the cheapest link, on the first rail that no other clearly beats.
    pub(super) fn choose_quick(&mut self) {
        let rank = |link| [Link::Shm, Link::Raw, Link::Udp].iter().position(|&known| known == link);
        let up = || self.paths.iter().enumerate().filter(|(_, path)| path.up);
        let measures = |rail| {
            let paths = || up().map(|(_, path)| path).filter(move |path| path.rail == rail);
            (
                paths().filter_map(|path| path.rtt.min()).min(),
                paths().filter_map(|path| path.speed.get()).reduce(f64::max),
            )
        };
        let beaten = |rail| {
            let (rtt, speed) = measures(rail);
            up().map(|(_, other)| measures(other.rail)).any(|(other_rtt, other_speed)| {
                let nearer = rtt.zip(other_rtt).is_some_and(|(own, other)| own > 2 * other + CLEARLY_NEARER);
                let farther = rtt.zip(other_rtt).is_some_and(|(own, other)| other > 2 * own + CLEARLY_NEARER);
                nearer || (!farther && speed.zip(other_speed).is_some_and(|(own, other)| other > 3.0 * own))
            })
        };
        let best = up().min_by_key(|(_, path)| (path.link() != Link::Shm && beaten(path.rail), rank(path.link())));
        self.quick = best.map(|(index, _)| index);
        self.direct = self.link() == Some(Link::Shm);
    }
}
