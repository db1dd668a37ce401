//! How a receiver shares what its link holds among its senders.
//!
//! A few senders get equal windows. Many would get a packet each, which costs a call and an ack for every packet, and
//! still overflows. So those with more to send take turns: a few have a large window, and the others are told to wait by a
//! window of zero. Turns are given as by self-clocked fair queueing, so a short body overtakes long ones.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use super::window::{Autotune, Ceiling};
use super::{Transport, Wire};
use crate::seam::Needs;
use crate::tuning::tuning;
use crate::{Io, PeerId, Route, Time};

/// With these, a sender is told of its turn six times.
const REPEATS: u8 = 3;

/// Where one sender stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Turn {
    /// No body of its is under way.
    #[default]
    None,
    /// With its ticket.
    Waiting(u64),
    Held {
        /// What it may send before the next in line has the turn.
        left: usize,
        /// When to look whether it has stalled, and [`FanIn::bytes`] when it last sent.
        until: Time,
        mark: u64,
        /// Whether anything has come in this turn.
        used: bool,
    },
    /// It has not used its turn, and may not have heard of it. So it is told its window so many more times.
    Lapsed { until: Time, repeats: u8 },
}

impl Turn {
    #[inline]
    pub fn deadline(self) -> Time {
        if let Self::Held { until, .. } | Self::Lapsed { until, .. } = self { until } else { Time::NEVER }
    }
}

/// What windows are worked out from.
#[derive(Clone, Copy, Debug)]
pub(super) struct Crowd {
    senders: u32,
    holders: u32,
    /// As [`Autotune::extra`].
    extra: usize,
    ceiling: usize,
}

impl Crowd {
    #[inline]
    pub fn is_shared(self) -> bool {
        self.senders > 1
    }

    /// In KiB, of a link that holds `capacity` bytes.
    #[inline]
    pub fn window(self, capacity: usize, turn: Turn) -> u16 {
        let capacity = if self.is_shared() { capacity.min(tuning().shared_window_max) } else { capacity };
        let (bytes, among) = match turn {
            Turn::None | Turn::Lapsed { .. } => (capacity, self.senders),
            Turn::Waiting(_) => return 0,
            Turn::Held { .. } if self.senders as usize > tuning().turns => (capacity + self.extra, self.holders),
            Turn::Held { .. } => (capacity + self.extra, self.senders),
        };
        let bytes = if self.is_shared() { bytes.min(self.ceiling) } else { bytes };
        ((bytes >> 10) as u32 / among.max(1)).clamp(1, u16::MAX.into()) as u16
    }
}

#[derive(Debug, Default)]
pub(super) struct FanIn {
    /// The peers that have sent bodies, or been met, in this epoch and the last.
    epoch_end: Time,
    current: usize,
    previous: usize,
    holders: usize,
    waiters: usize,
    /// By virtual finishing time, with their tickets. Some no longer wait.
    line: BinaryHeap<Reverse<(u64, u64, PeerId)>>,
    virtual_time: u64,
    tickets: u64,
    /// Of all bodies, and when the last came.
    bytes: u64,
    fed_at: Time,
    /// The turns that windows leave room for, until [`FanIn::bytes`] reaches this. The first senders of a burst would
    /// otherwise each get all that is left, on every rank of a host at once.
    expected: usize,
    opening_until: u64,
    autotune: Autotune,
    ceiling: Ceiling,
}

impl FanIn {
    /// `counted` is the end of the last epoch that this peer was counted in.
    #[inline]
    pub fn note(&mut self, counted: &mut Time, now: Time) {
        if now >= self.epoch_end {
            self.previous = if now - self.epoch_end < tuning().fan_in_epoch { self.current } else { 0 };
            self.previous = self.previous.max(self.holders + self.waiters);
            if self.previous <= 1 {
                self.ceiling = Ceiling::default();
            }
            self.epoch_end = now + tuning().fan_in_epoch;
            self.current = 0;
        }
        self.current += usize::from(std::mem::replace(counted, self.epoch_end) != self.epoch_end);
    }

    #[inline]
    pub fn senders(&self) -> Crowd {
        let senders = self.current.max(self.previous).max(1) as u32;
        let holders = self.holders.max(self.expected) as u32;
        Crowd { senders, holders, extra: self.autotune.extra(), ceiling: self.ceiling.get() }
    }

    /// Under a low ceiling there are fewer, so that each has a window worth a batch.
    fn turns(&self) -> usize {
        (self.ceiling.get() / tuning().turn_window_min.max(1)).min(tuning().turns).max(1)
    }

    fn hold(&self, left: usize, used: bool, now: Time) -> Turn {
        Turn::Held { left, until: now + tuning().turn_patience, mark: self.bytes, used }
    }

    fn change(&mut self, turn: &mut Turn, new: Turn) {
        let count =
            |turn| (usize::from(matches!(turn, Turn::Held { .. })), usize::from(matches!(turn, Turn::Waiting(_))));
        let (old, new) = (count(std::mem::replace(turn, new)), count(new));
        (self.holders, self.waiters) = (self.holders + new.0 - old.0, self.waiters + new.1 - old.1);
        if self.waiters == 0 {
            self.line.clear();
        }
    }

    /// `len` bytes have come from `peer`, and so many are `lacking` yet.
    #[inline]
    fn on_body(&mut self, peer: PeerId, turn: &mut Turn, (len, lacking): (usize, u64), now: Time) {
        if now - self.fed_at > tuning().burst_gap {
            self.opening_until = self.bytes + tuning().shared_window_max as u64;
        }
        self.expected = if self.bytes < self.opening_until { self.turns() } else { 0 };
        self.bytes += len as u64;
        self.fed_at = now;
        let new = match *turn {
            _ if lacking == 0 => Turn::None,
            Turn::Held { left, .. } if left > len || self.waiters == 0 => {
                self.hold(left.saturating_sub(len), true, now)
            }
            Turn::Waiting(_) => return,
            _ if self.holders < self.turns() && self.waiters == 0 => self.hold(tuning().turn_bytes, true, now),
            _ => {
                self.tickets += 1;
                let finish = self.virtual_time + lacking.min(tuning().turn_bytes as u64);
                self.line.push(Reverse((finish, self.tickets, peer)));
                Turn::Waiting(self.tickets)
            }
        };
        self.change(turn, new);
    }

    /// A sender has stalled if its link has been idle, or the others have sent a whole turn each.
    fn has_stalled(&self, mark: u64, round_trips: Duration, now: Time) -> bool {
        now - self.fed_at >= tuning().turn_patience + round_trips
            || self.bytes - mark > (tuning().turns * tuning().turn_bytes) as u64
    }

    #[inline]
    fn has_free_turn(&self) -> bool {
        self.waiters > 0 && self.holders < self.turns()
    }
}

impl Wire {
    /// The next in line and its ticket, if a turn is free.
    #[inline]
    pub fn next_in_line(&mut self) -> Option<(PeerId, u64)> {
        let Reverse((finish, ticket, peer)) = self.fan_in.has_free_turn().then(|| self.fan_in.line.pop())??;
        self.fan_in.virtual_time = self.fan_in.virtual_time.max(finish);
        Some((peer, ticket))
    }
}

impl Transport {
    /// A packet of `len` bytes with part of a body has come by `route`, after which so many are `lacking`.
    #[inline]
    pub fn on_body(&mut self, wire: &mut Wire, io: &mut impl Io, peer: PeerId, route: &Route, part: (usize, u64)) {
        if !route.caps().batches || (part.1 == 0 && self.acks.turn == Turn::None) {
            return;
        }
        let (fan_in, now, link) = (&mut wire.fan_in, io.now(), route.link());
        fan_in.on_body(peer, &mut self.acks.turn, part, now);
        let capacity = io.capacity(link);
        let shared = if fan_in.senders().is_shared() { capacity.min(tuning().shared_window_max) } else { capacity };
        if let Some(rtt) = self.paths.up().filter_map(|(_, path)| path.recovery.rtt.min()).min() {
            fan_in.autotune.on_body(part.0, rtt, shared, now, || io.fill(link));
        }
        let loss = self.acks.take_missed() && fan_in.waiters > 0;
        fan_in.ceiling.on_body(part.0, loss, shared + fan_in.autotune.extra());
        // The sender asks for an ack at each third of its window, which would then send more at once than the link holds.
        self.acks.unacked += part.0;
        if fan_in.autotune.extra() > capacity && self.acks.unacked > capacity / 2 {
            self.acks.unacked = 0;
            self.acks.repeat();
            self.needs.add(Needs::POLL);
        }
        self.pass_turn_on(wire);
    }

    /// Any poll of a session calls the next in line.
    #[inline]
    fn pass_turn_on(&mut self, wire: &Wire) {
        if wire.fan_in.has_free_turn() {
            self.needs.add(Needs::POLL);
        }
    }

    /// Gives the peer its turn, if it still waits with `ticket`.
    pub fn give_turn(&mut self, wire: &mut Wire, io: &mut impl Io, ticket: u64) {
        if self.acks.turn == Turn::Waiting(ticket) {
            let turn = wire.fan_in.hold(tuning().turn_bytes, false, io.now() + 2 * self.slowest_round_trip());
            wire.fan_in.change(&mut self.acks.turn, turn);
            self.acks.repeat();
            self.send_acks(wire, io, false);
        }
    }

    /// Takes the turn from a peer that has stalled, and repeats the window to one that may have missed it.
    pub fn check_turn(&mut self, wire: &mut Wire, now: Time) {
        if now < self.acks.turn.deadline() {
            return;
        }
        let (round_trips, old) = (2 * self.slowest_round_trip(), self.acks.turn);
        let until = now + tuning().turn_patience + round_trips;
        let new = match old {
            Turn::Held { left, mark, used, .. } if !wire.fan_in.has_stalled(mark, round_trips, now) => {
                Turn::Held { left, until, mark, used }
            }
            Turn::Held { used: false, .. } => Turn::Lapsed { until, repeats: REPEATS },
            Turn::Lapsed { repeats: repeats @ 1.., .. } => Turn::Lapsed { until, repeats: repeats - 1 },
            _ => Turn::None,
        };
        wire.fan_in.change(&mut self.acks.turn, new);
        if !matches!(old, Turn::Held { used: true, .. }) {
            self.acks.repeat();
            self.needs.add(Needs::POLL);
        }
        self.pass_turn_on(wire);
    }

    pub fn end_turn(&mut self, wire: &mut Wire) {
        wire.fan_in.change(&mut self.acks.turn, Turn::None);
        self.pass_turn_on(wire);
    }
}

#[cfg(test)]
mod tests {
    use emx_wire::EndpointId;

    use super::*;

    #[test]
    fn a_few_have_turns_and_the_shortest_body_is_next() {
        let (mut wire, count, now) = (Wire::new(EndpointId(0), &crate::Config::default()), tuning().turns, Time(1));
        let mut turns = vec![Turn::None; count + 3];
        for (peer, turn) in turns.iter_mut().enumerate() {
            wire.fan_in.note(&mut Time(0), now);
            wire.fan_in.on_body(PeerId(peer as u32), turn, (1000, if peer == count + 1 { 9000 } else { 1 << 20 }), now);
        }
        let windows = turns.iter().map(|&turn| wire.fan_in.senders().window(count << 14, turn));
        assert_eq!(windows.collect::<Vec<_>>(), [vec![16; count], vec![0; 3]].concat());
        assert_eq!(wire.next_in_line(), None);
        wire.fan_in.on_body(PeerId(0), &mut turns[0], (1000, 0), now);
        assert_eq!(wire.next_in_line().map(|(peer, _)| peer), Some(PeerId(count as u32 + 1)));
    }
}
