//! When the packets from one peer are acknowledged.
//!
//! An ack rides on whatever goes to the peer next. It goes alone after a short delay, or at once where it was asked for,
//! or where a packet is missing or marked (RFC 9000, 13.2.1).

use emx_wire::{Sequence, Writer};

use super::ack_tracker::{AckTracker, Owed};
use super::fan_in::{Crowd, Turn};
use super::replies::ReplyPredictor;
use crate::tuning::tuning;
use crate::{Io, Route, Time};

/// Some of the peer's paths, as bits, and the length of their acks.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct AckSet {
    bits: u32,
    pub len: usize,
}

pub(crate) struct Acks {
    /// By the peer's numbers for its paths.
    trackers: Vec<Option<AckTracker>>,
    /// When owed acks stop waiting for a ride.
    deadline: Time,
    replies: ReplyPredictor,
    pub(super) turn: Turn,
    /// The bytes of bodies since an ack last went unasked.
    pub(super) unacked: usize,
}

impl Default for Acks {
    fn default() -> Self {
        Self {
            trackers: Vec::new(),
            deadline: Time::NEVER,
            replies: ReplyPredictor::default(),
            turn: Turn::None,
            unacked: 0,
        }
    }
}

impl Acks {
    #[inline]
    pub fn deadline(&self) -> Time {
        self.deadline.min(self.turn.deadline())
    }

    pub(super) fn stop_timer(&mut self) {
        self.deadline = Time::NEVER;
    }

    /// The application sends something.
    #[inline]
    pub fn on_send(&mut self, now: impl FnOnce() -> Time) {
        self.replies.sending(now);
    }

    /// The route that the last packet of the peer's `path` came by.
    #[inline]
    pub(super) fn route_of(&self, path: u8) -> Option<&Route> {
        Some(&self.trackers.get(usize::from(path))?.as_ref()?.route)
    }

    #[cold]
    pub(super) fn add(&mut self, path: u8, route: &Route, first: u32) {
        let id = usize::from(path);
        self.trackers.resize_with(self.trackers.len().max(id + 1), || None);
        self.trackers[id] = Some(AckTracker::new(*route, first.into()));
    }

    /// Books a packet of a known path. `may_be_answered`: it has completed a receive, so that a reply may follow. Returns
    /// whether an ack is owed at once.
    #[inline(always)]
    pub(super) fn record(
        &mut self,
        route: &Route,
        (sequence, len, congested): (Sequence, usize, bool),
        may_be_answered: bool,
        now: Time,
    ) -> bool {
        let Some(Some(tracker)) = self.trackers.get_mut(usize::from(sequence.path)) else { return false };
        let rides = sequence.urgent && may_be_answered && self.replies.asked(now);
        tracker.record(route, Sequence { urgent: sequence.urgent && !rides, ..sequence }, congested);
        tracker.bytes += len as u64;
        if rides {
            tracker.owed = tracker.owed.max(Owed::WithReply);
        }
        self.deadline = match route.caps().stream {
            _ if rides => now + tuning().reply_within,
            true => self.deadline.min(now + tuning().stream_ack_delay),
            false => now + tuning().ack_delay,
        };
        tracker.owed == Owed::Now
    }

    /// Something else waits to leave with the acks, whether or not any is owed.
    pub fn hurry(&mut self, now: Time) {
        self.deadline = self.deadline.min(now + tuning().reply_within);
    }

    /// The stream whose sender waits for an ack.
    #[inline]
    pub(super) fn awaited_stream(&self) -> Option<&Route> {
        self.trackers().find(|it| it.owed >= Owed::WithReply && it.route.caps().stream).map(|it| &it.route)
    }

    pub(super) fn trackers(&self) -> impl Iterator<Item = &AckTracker> {
        self.trackers.iter().flatten()
    }

    /// The first path from `id` on that owes at least `least`, and the way that its packets came by.
    #[inline]
    pub(super) fn next_owing(&self, id: usize, least: Owed) -> Option<(usize, Route)> {
        let owing = |id: usize| Some((id, self.trackers[id].as_ref().filter(|tracker| tracker.owed >= least)?.route));
        (id..self.trackers.len()).find_map(owing)
    }

    /// The acks that owe at least `least` and fit `room`, and that of path `also` regardless. A stream's ack goes only by that
    /// stream, unless `route` is `None`: TCP's own then rides along, and ends all resending of what was lent.
    #[inline]
    pub(super) fn select(&self, route: Option<&Route>, room: usize, least: Owed, also: Option<usize>) -> AckSet {
        let mut set = AckSet { bits: also.map_or(0, |id| 1 << id), len: 0 };
        for (id, tracker) in self.trackers.iter().enumerate() {
            if let Some(tracker) = tracker.as_ref().filter(|it| it.owed >= least && set.len + it.ack_size() <= room)
                && (!tracker.route.caps().stream || route.is_none_or(|route| *route == tracker.route))
            {
                set.bits |= 1 << id;
                set.len += tracker.ack_size();
            }
        }
        set
    }

    /// Acks that were owed on a connection that has ended have nowhere to go.
    pub(super) fn forget(&mut self, route: &Route) {
        self.trackers
            .iter_mut()
            .flatten()
            .filter(|tracker| tracker.route == *route)
            .for_each(|it| it.owed = Owed::Nothing);
    }

    /// Each tells the peer its share of what its link holds for this endpoint, which has so many `senders`.
    #[inline]
    pub(super) fn write(&self, out: &mut Writer<'_>, io: &impl Io, senders: Crowd, set: AckSet) {
        for (id, tracker) in self.trackers.iter().enumerate() {
            if let Some(tracker) = tracker.as_ref().filter(|_| set.bits >> id & 1 != 0) {
                let turn = if tracker.route.caps().batches { self.turn } else { Turn::None };
                tracker.write(out, id, senders.window(io.capacity(tracker.route.link()), turn), senders.is_shared());
            }
        }
    }

    #[inline]
    pub(super) fn on_sent(&mut self, set: AckSet) {
        let mut owing = false;
        for (id, tracker) in self.trackers.iter_mut().enumerate() {
            if let Some(tracker) = tracker {
                tracker.owed = if set.bits >> id & 1 == 0 { tracker.owed } else { Owed::Nothing };
                owing |= tracker.owed != Owed::Nothing;
            }
        }
        if !owing {
            self.stop_timer();
        }
    }

    /// Whether a packet has gone missing since the last call.
    pub(super) fn take_missed(&mut self) -> bool {
        self.trackers.iter_mut().flatten().fold(false, |any, tracker| std::mem::take(&mut tracker.missed) | any)
    }

    /// Owes the acks again whose window hangs on the peer's turn.
    pub(super) fn repeat(&mut self) {
        self.trackers.iter_mut().flatten().filter(|it| it.route.caps().batches).for_each(|it| it.owed = Owed::Now);
    }

    /// A link has refused the ack of path `id`. It rides on whatever leaves next, or the peer would give that path up.
    pub(super) fn on_refused(&mut self, id: usize) {
        self.trackers[id].iter_mut().for_each(|tracker| tracker.owed = Owed::Soon);
    }
}

#[cfg(test)]
mod tests {
    use emx_wire::EndpointId;

    use super::*;

    #[test]
    fn an_ack_waits_for_a_ride_unless_it_is_asked_for_or_shows_a_gap_or_a_mark() {
        let route = Route::Shm(EndpointId(0));
        for (number, urgent, marked, at_once) in
            [(0, false, false, false), (0, true, false, true), (1, false, false, true), (0, false, true, true)]
        {
            let mut acks = Acks::default();
            acks.add(3, &route, 0);
            let sequence = Sequence { path: 3, number, reach: 1, urgent };
            assert_eq!(acks.record(&route, (sequence, 20, marked), false, Time(0)), at_once);
            assert_eq!(
                (acks.deadline(), acks.next_owing(0, Owed::Soon)),
                (Time(0) + tuning().ack_delay, Some((3, route)))
            );
            acks.on_sent(acks.select(None, 5, Owed::Soon, None));
            assert_ne!(acks.deadline(), Time::NEVER, "an ack that had no room counts as sent");
            acks.on_sent(acks.select(None, 100, Owed::Soon, None));
            assert_eq!((acks.deadline(), acks.next_owing(0, Owed::Soon)), (Time::NEVER, None));
        }
    }
}
