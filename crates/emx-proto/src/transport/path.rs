//! One way to one peer, and whether it works.
//!
//! A path has a direction. Each end numbers its own paths and their packets, and the other end keeps an ack tracker for
//! each.

use std::time::Duration;

use emx_wire::{Ack, EndpointId, Gaps};

use super::detour::Detour;
use super::mtu::Shape;
use super::recovery::{Fate, Recovery, Told};
use crate::seam::Outgoing;
use crate::tuning::tuning;
use crate::{Candidate, Journal, LinkCaps, Route, Time};

/// A packet names its path in the low bits of a byte, and in so many above them the flow to answer by.
pub(super) const REPLY_BITS: u32 = 3;
pub(super) const PATH_BITS: u32 = u8::BITS - REPLY_BITS;

/// The flow by which the peer is to answer what takes `route`. With 0, it answers to the port that this came from.
pub(super) fn reply_flow(route: &Route) -> u8 {
    route.flow().checked_sub(1).map_or(0, |flow| 1 + flow % ((1 << REPLY_BITS) - 1))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum PathState {
    /// It carries only probes, until one is answered.
    Down,
    Active,
    /// It is still used, but has been silent since another path answered.
    Suspect {
        since: Time,
        last_chance: bool,
    },
}

#[derive(Debug)]
pub(super) struct Path {
    pub route: Route,
    pub rail: u32,
    pub state: PathState,
    /// Whether the route is one that the peer's packets came by, and none that it has listed.
    pub learned: bool,
    /// Whether the route has been shown to lead to the peer, and to no other host.
    pub validated: bool,
    /// Probes that were answered while another path served its wire.
    pub races: u8,
    /// Its place among the flows that a heavy peer is spread over, or 0 for a path of its own.
    pub extra: u8,
    pub detour: Detour,
    /// Of a stream or an extra flow that is down: whether it is wanted, and so is made and probed.
    pub wanted: bool,
    /// Of a stream: whether it has been lent bytes since it last had none in flight.
    pub has_loans: bool,
    /// Whether any that could have been lent may be. All acks then count in [`Lending`](super::lending::Lending), since a
    /// short chunk's may have waited for a long one's call.
    pub has_lendable: bool,
    /// Whether a probe is on its way to a peer that shares memory, and so is not soon repeated.
    pub is_patient: bool,
    pub recovery: Recovery,
    /// Of the packets that are sent again if they are lost, and how many were.
    pub bytes_sent: u64,
    pub resends: u64,
    /// The latest shape below the best that the log was told of.
    told: Option<Shape>,
}

fn best_shape(candidate: &Candidate) -> Shape {
    Shape { packet: candidate.max_packet, batched: candidate.route.caps().batches }
}

impl Path {
    pub fn new(candidate: Candidate, first: u64) -> Self {
        Self {
            route: candidate.route,
            rail: candidate.rail,
            state: PathState::Down,
            learned: false,
            validated: false,
            races: 0,
            extra: 0,
            detour: Detour::NONE,
            wanted: false,
            has_loans: false,
            has_lendable: false,
            is_patient: false,
            recovery: Recovery::new(best_shape(&candidate), first),
            bytes_sent: 0,
            resends: 0,
            told: None,
        }
    }

    /// Gives a path that is down another route, or starts its search afresh.
    pub fn reroute(&mut self, candidate: Candidate) {
        let mut old = std::mem::replace(self, Self::new(candidate, 0));
        old.recovery.restart(best_shape(&candidate));
        self.recovery = old.recovery;
        if old.route == self.route {
            (self.bytes_sent, self.resends, self.told) = (old.bytes_sent, old.resends, old.told);
        }
    }

    pub fn move_to(&mut self, flow: u8) {
        self.route = self.route.with_flow(flow);
        self.recovery.flow_bits = reply_flow(&self.route) << PATH_BITS;
    }

    /// Whether its datagrams can take other flows. Through NAT, only the one that the peer has opened leads to it.
    pub fn has_flows(&self) -> bool {
        self.is_up() && self.route.stream().is_some() && !self.learned && !self.route.stays_on_host()
    }

    #[inline]
    pub fn caps(&self) -> &'static LinkCaps {
        self.route.caps()
    }

    #[inline]
    pub fn is_up(&self) -> bool {
        self.state != PathState::Down
    }

    #[inline]
    pub fn is_silent(&self) -> bool {
        self.is_up() && self.recovery.pto_count() >= tuning().silent_after
    }

    /// Whether it is up, and gives no cause for doubt.
    pub fn is_sound(&self) -> bool {
        self.state == PathState::Active && !self.is_silent()
    }

    /// Whether the two serve the same wire, so that one is enough. Two connections may both be up.
    pub fn is_twin_of(&self, other: &Self) -> bool {
        let is_alike = self.route.link() == other.route.link() && self.rail == other.rail;
        is_alike && !self.caps().stream && self.extra == 0 && other.extra == 0
    }

    /// When silence next draws a step of the search for another flow.
    #[inline(always)]
    pub fn detour_at(&self) -> Time {
        if self.recovery.pto_count() == 0 { Time::NEVER } else { self.detour.next }
    }

    #[inline(always)]
    pub fn least_pto(&self) -> Duration {
        if self.caps().stream && self.is_up() { tuning().stream_pto_min } else { Duration::ZERO }
    }

    /// When it next draws a probe. A path that is down is probed for as long as one asks.
    #[inline]
    pub fn probe_at(&self) -> Time {
        if self.is_up() && self.recovery.is_idle() {
            return Time::NEVER;
        }
        if self.is_patient && self.recovery.pto_count() > 0 {
            let repeats = if self.is_up() { 0 } else { self.recovery.pto_count() - 1 };
            return self.recovery.active_at().next_local_repeat(repeats);
        }
        self.recovery.probe_at(self.least_pto(), || match self.state {
            PathState::Down => tuning().pto_max_down,
            PathState::Suspect { since, .. } if self.recovery.active_at() - since < tuning().pto_max => {
                tuning().pto_max_suspect
            }
            _ => tuning().pto_max,
        })
    }

    /// Returns what the ack told, and whether that was of a loss too.
    #[inline]
    pub fn on_ack(&mut self, out: &mut impl Outgoing, ack: Ack, gaps: Gaps<'_>, now: Time) -> (Told, bool) {
        let before = self.resends;
        let told = self.recovery.on_ack(ack, gaps, now, |cargo, fate| match fate {
            Fate::Acked => out.on_delivered(cargo),
            Fate::Lost => {
                self.resends += 1;
                out.on_lost(cargo);
            }
        });
        if told.is_news && self.is_up() {
            self.state = PathState::Active;
        }
        (told, self.resends != before)
    }

    /// Another path has answered a packet of `sent_at` while this one is silent. Returns whether its `grace` is over. As in
    /// RACK (RFC 8985), only what was sent later counts, since this one's probes may wait in a queue behind the rest.
    pub fn suspect(&mut self, now: Time, sent_at: Time, grace: Duration) -> bool {
        let PathState::Suspect { since, last_chance } = self.state else {
            // Its probes start afresh, so that it has a fair chance within the grace.
            self.recovery.restart_probes();
            self.state = PathState::Suspect { since: now, last_chance: false };
            return false;
        };
        let grace = if last_chance { tuning().suspect_last_grace } else { grace };
        let is_over = sent_at - since > grace + 4 * self.recovery.rtt.smoothed();
        if is_over {
            self.state = PathState::Suspect { since: now, last_chance: true };
        }
        is_over && last_chance
    }

    /// Gives the path up until a probe is answered. What was in flight goes again.
    pub fn abandon(&mut self, out: &mut impl Outgoing) {
        self.state = PathState::Down;
        self.wanted = false;
        self.has_loans = false;
        self.has_lendable = false;
        self.detour = Detour::NONE;
        if self.extra == 0 {
            self.move_to(0);
        }
        for cargo in self.recovery.abandon() {
            self.resends += 1;
            out.on_lost(cargo);
        }
    }

    /// Tells that an ack has shown losses, and what came of them.
    #[cold]
    pub fn tell_of_losses(&mut self, journal: &mut Journal, peer: EndpointId) {
        let (route, resends, Recovery { congestion, mtu, .. }) = (self.route, self.resends, &self.recovery);
        let window = congestion.window();
        journal.debug(format_args!("peer {peer}: loss on {route}; {resends} resends so far, window of {window} bytes"));
        let reduced = mtu.is_reduced().then(|| mtu.shape());
        if let Some(Shape { packet, batched }) = reduced.filter(|_| reduced != self.told) {
            let batches = if batched { "in batches" } else { "one by one" };
            journal.info(format_args!(
                "peer {peer}: {route} loses large packets, and now takes {packet} bytes, {batches}"
            ));
        }
        self.told = reduced;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Source;

    #[test]
    fn a_suspect_path_gets_its_grace_and_then_a_last_chance() {
        let route = Route::Udp(([192, 0, 2, 1], 1).into(), Source::ANY);
        let mut path =
            Path { state: PathState::Active, ..Path::new(Candidate { route, max_packet: 1472, rail: 0 }, 0) };
        let mut verdict = |now: u64, sent_at: u64| {
            path.suspect(Time(now * 1_000_000), Time(sent_at * 1_000_000), Duration::from_millis(20))
        };
        let behind_a_queue = [10, 40, 80, 90].map(|ms| verdict(ms, 5));
        assert_eq!(behind_a_queue, [false; 4]);
        assert_eq!([500, 501, 502].map(|ms| verdict(ms, ms)), [false, false, true]);
    }
}
