//! One way to one peer: what is in flight on it, what was lost, and whether it works.
//!
//! A path has a direction. Each end numbers its own paths and their packets, and the other end
//! keeps a [`Tally`] for each.

mod chance;
mod congestion;
mod mtu;
mod rtt;
mod tally;
mod totals;

use std::collections::VecDeque;
use std::time::Duration;

use emx_wire::{Ack, Gaps, Sequence, widen};

use self::chance::Chance;
use self::congestion::Congestion;
use self::mtu::Mtu;
pub(crate) use self::mtu::{BASE_PACKET, ETHERNET_PACKET, Shape};
use self::rtt::{Rtt, Speed};
pub(crate) use self::tally::{Owed, Tally};
use self::totals::Totals;
use crate::session::{Bundle, Piece};
use crate::{Candidate, Link, Route, Time};

/// The least that a packet counts for in flight: the kernel charges a socket about this for one.
pub(crate) const PACKET_COST: usize = 1024;
/// Probes back off to this on a path in use, which bounds the stall after an outage.
const PROBE_MAX: Duration = Duration::from_millis(200);
/// To this on a path that is doubted, so that it is given up soon after its grace ends.
const DOUBT_MAX: Duration = Duration::from_millis(4);
/// And to this on a path that is down.
const SEARCH_MAX: Duration = Duration::from_secs(1);
/// One lost packet takes a whole train with it, so after a loss this much must get through before
/// trains are used again.
const WARY_BYTES: usize = 8 << 20;

/// A packet in flight. What it carried is sent again, under a new number, if it is lost.
#[derive(Debug)]
pub(crate) struct Sent {
    pub number: u64,
    pub at: Time,
    pub cost: usize,
    pub shape: Shape,
    pub urgent: bool,
    pub bundle: Option<Bundle>,
    pub piece: Option<Piece>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fate {
    Acked,
    Lost,
}

#[derive(Debug)]
pub(crate) struct Path {
    pub route: Route,
    pub rail: u32,
    /// Whether the peer has been seen to get what is sent here.
    pub up: bool,
    pub in_flight: usize,
    /// Sent since an ack was last asked for.
    pub unasked: usize,
    /// Bytes to deliver before trains are used again.
    pub wary: usize,
    pub rtt: Rtt,
    pub speed: Speed,
    pub mtu: Mtu,
    pub congestion: Congestion,
    /// Probes since the last answer.
    pub unanswered: u32,
    /// When another path answered while this one did not.
    pub doubted: Option<Time>,
    /// Whether that doubt has outlasted its grace.
    pub last_chance: bool,
    /// Whether the route is one that the peer's packets came by, and none that it has listed.
    pub learned: bool,
    /// Whether the route has been shown to lead to the peer, and to no other host.
    pub validated: bool,
    /// Probes that were answered while another path served its wire.
    pub trials: u8,
    pub totals: Totals,
    next: u64,
    /// One above the highest number acknowledged.
    acked: u64,
    sent: VecDeque<Sent>,
    /// The most in flight since there was last nothing.
    peak: usize,
    /// The first and the latest of the probes since the last answer.
    probe: Option<[(u64, Time); 2]>,
    /// The latest packet sent or progress made.
    active: Time,
    marks: u8,
    chance: Chance,
}

impl Path {
    pub fn new(candidate: Candidate, first: u64) -> Self {
        Self {
            route: candidate.route,
            rail: candidate.rail,
            up: false,
            in_flight: 0,
            unasked: 0,
            wary: 0,
            rtt: Rtt::default(),
            speed: Speed::default(),
            mtu: Mtu::new(Shape { packet: candidate.max_packet, batched: candidate.route.link() == Link::Udp }),
            congestion: Congestion::default(),
            unanswered: 0,
            doubted: None,
            last_chance: false,
            learned: false,
            validated: false,
            trials: 0,
            totals: Totals::default(),
            next: first,
            acked: first,
            sent: VecDeque::new(),
            peak: 0,
            probe: None,
            active: Time(0),
            marks: 0,
            chance: Chance::default(),
        }
    }

    /// Gives a path that is down another route. Its numbers go on, since the peer's tally does.
    pub fn reroute(&mut self, candidate: Candidate) {
        let totals = if candidate.route == self.route { self.totals } else { Totals::default() };
        *self = Self { marks: self.marks, totals, ..Self::new(candidate, self.next) };
    }

    #[inline]
    pub fn link(&self) -> Link {
        self.route.link()
    }

    /// Whether the two serve the same wire.
    pub fn is_twin_of(&self, other: &Self) -> bool {
        self.link() == other.link() && self.rail == other.rail
    }

    pub fn bundles(&self) -> impl Iterator<Item = &Bundle> {
        self.sent.iter().filter_map(|sent| sent.bundle.as_ref())
    }

    /// The header of the packet that is `ahead` after the next, on the path numbered `id`.
    #[inline]
    pub fn sequence(&self, id: usize, ahead: usize, urgent: bool) -> Sequence {
        let number = self.next + ahead as u64;
        let reach = number - self.sent.front().map_or(self.next, |oldest| oldest.number);
        Sequence { path: id as u8, number: number as u32, reach: reach.try_into().unwrap_or(u16::MAX), urgent }
    }

    /// Books the next packet, and gives it its number.
    #[inline]
    pub fn record(&mut self, mut sent: Sent) {
        if self.sent.is_empty() {
            self.speed.resume(sent.at);
            (self.peak, self.unasked) = (0, 0);
        }
        sent.number = self.next;
        self.next += 1;
        self.in_flight += sent.cost;
        self.peak = self.peak.max(self.in_flight);
        self.unasked = if sent.urgent { 0 } else { self.in_flight.min(self.unasked + sent.cost) };
        self.active = sent.at;
        self.sent.push_back(sent);
    }

    pub fn record_probe(&mut self, now: Time) {
        let latest = (self.next, now);
        self.probe = Some([self.probe.map_or(latest, |[first, _]| first), latest]);
        self.next += 1;
        self.unanswered = self.unanswered.saturating_add(1);
        self.active = now;
    }

    /// When silence next draws a probe. A path that is down is probed for as long as one asks.
    #[inline]
    pub fn probe_at(&self) -> Time {
        if self.up && self.sent.is_empty() && self.probe.is_none() {
            return Time::NEVER;
        }
        let first = self.rtt.probe_after();
        if self.unanswered == 0 {
            return self.active + first;
        }
        let longest = match self.doubted {
            _ if !self.up => SEARCH_MAX,
            Some(since) if self.active - since < PROBE_MAX => DOUBT_MAX,
            _ => PROBE_MAX,
        };
        self.active + (first * (1 << self.unanswered.min(16))).min(longest.max(first))
    }

    /// Settles the packets that `ack` speaks of. Returns whether it told anything new.
    #[inline]
    pub fn acknowledge(&mut self, ack: Ack, gaps: Gaps<'_>, now: Time, mut settle: impl FnMut(Sent, Fate)) -> bool {
        let largest = widen(ack.largest, self.next);
        if largest >= self.next || largest + 1 < self.acked {
            return false;
        }
        let news = largest >= self.acked;
        if news {
            (self.acked, self.unanswered, self.doubted, self.active) = (largest + 1, 0, None, now);
            if let Some((_, at)) = self.probe.take().into_iter().flatten().find(|&(number, _)| number == largest) {
                self.rtt.sample(now - at, true);
            }
        }
        self.congestion.observe(ack.window, self.rtt.is_queued());
        let ranges = gaps.map(|gap| (widen(gap.start, largest), u64::from(gap.len)));
        let mut gaps = ranges.map(|(start, len)| start..start.saturating_add(len)).peekable();
        // Where packets overtake each other, a missing one gets time to turn up.
        let patience = if ack.reordered { self.rtt.smoothed() * 3 / 2 } else { Duration::ZERO };
        let (mut at, mut bytes, mut body) = (0, 0, 0);
        let (mut acked, mut lost, mut lost_bytes, mut last_lost) = (0, 0, 0, None);
        while let Some(sent) = self.sent.get(at).filter(|sent| sent.number <= largest) {
            while gaps.next_if(|gap| gap.end <= sent.number).is_some() {}
            let missing = gaps.peek().is_some_and(|gap| gap.start <= sent.number);
            if missing && now - sent.at < patience {
                at += 1;
                continue;
            }
            let Some(sent) = self.sent.remove(at) else { break };
            self.in_flight -= sent.cost;
            if missing {
                (lost, lost_bytes) = (lost + 1, lost_bytes + sent.cost);
                last_lost = self.lose(&sent, now).then_some(sent.number);
            } else {
                if sent.number == largest {
                    self.rtt.sample(now - sent.at, sent.urgent);
                }
                self.mtu.acked(sent.shape);
                (acked, bytes) = (acked + 1, bytes + sent.cost);
                body += sent.piece.map_or(0, |piece| piece.len);
            }
            settle(sent, if missing { Fate::Lost } else { Fate::Acked });
        }
        self.chance.note(acked, lost);
        if let Some(number) = last_lost
            && !self.chance.explains(lost, self.congestion.window(), self.rtt.smoothed(), ack.crowded)
        {
            self.congestion.lost(number, self.next, lost_bytes);
        }
        if ack.marks != self.marks {
            self.marks = ack.marks;
            self.congestion.congested(largest, self.next);
        }
        self.congestion.acked(bytes, largest, self.peak, self.mtu.shape().packet.min(9000));
        if body > 0 {
            self.wary = self.wary.saturating_sub(body);
            self.speed.delivered(body, now);
            self.mtu.retry(now);
        }
        news
    }

    /// Returns whether the loss may be congestion, which it is not where the packet was too large.
    fn lose(&mut self, sent: &Sent, now: Time) -> bool {
        self.wary = WARY_BYTES;
        self.totals.resends += 1;
        let too_large = self.mtu.lost(sent.shape, sent.number, self.next, now);
        if too_large {
            self.congestion = Congestion::default();
        }
        !too_large
    }

    /// Gives the path up until a probe is answered, and returns what was in flight.
    pub fn abandon(&mut self) -> impl Iterator<Item = Sent> {
        (self.up, self.doubted, self.in_flight, self.unasked) = (false, None, 0, 0);
        (self.congestion, self.speed) = Default::default();
        self.totals.resends += self.sent.len() as u64;
        self.sent.drain(..)
    }
}
