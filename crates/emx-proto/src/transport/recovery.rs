//! What is in flight on one path, what was lost, and how much more may go (RFC 9002).
//!
//! Packet numbers are never reused. What a lost packet carried goes back to the message layer, to be sent under a new
//! number on any path. Silence draws probes, never resends: a probe's ack shows what was lost before it.

use std::collections::VecDeque;
use std::time::Duration;

use emx_wire::{Ack, Gaps, Sequence, widen};

use super::congestion::Congestion;
use super::loss::LossClassifier;
use super::mtu::{Mtu, Shape};
use super::rtt::{Rtt, Speed};
use crate::Time;
use crate::seam::{Bundle, Cargo};
use crate::tuning::tuning;

/// The least that a packet counts for in flight: the kernel charges a socket about this for one.
pub(super) const PACKET_COST: usize = 1024;
/// A jumbo frame. Loopback's larger packets count as this in the arithmetic of windows.
pub(super) const JUMBO: usize = 9000;

/// A packet in flight.
#[derive(Debug)]
pub(super) struct Sent {
    pub at: Time,
    pub cost: usize,
    pub shape: Shape,
    /// Whether it asked for an ack at once.
    pub urgent: bool,
    pub cargo: Cargo,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fate {
    Acked,
    Lost,
}

/// What an ack has told.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Told {
    pub is_news: bool,
    /// When the latest packet that it covers was sent, where that is known.
    pub sent_at: Option<Time>,
    /// The bytes of bodies that were delivered, and the time that the path took for them.
    pub bodies: Option<(usize, Duration)>,
}

#[derive(Debug)]
pub(super) struct Recovery {
    pub rtt: Rtt,
    pub speed: Speed,
    pub mtu: Mtu,
    pub congestion: Congestion,
    losses: LossClassifier,
    next: u64,
    /// One above the highest number acknowledged.
    acked: u64,
    sent: VecDeque<(u64, Sent)>,
    in_flight: usize,
    /// How many of those packets have part of a body. Only they are timed, since the ack of a small message may wait for as
    /// long as its receiver computes.
    chunks_in_flight: usize,
    /// The most in flight since there was last nothing.
    peak: usize,
    /// Sent since an ack was last asked for.
    unasked: usize,
    /// Each round with a loss adds to this, and what is delivered is taken off. Trains go while it is one loss at most.
    loss_debt: usize,
    /// The first packet of the round after the last such.
    loss_round: u64,
    /// Whether packets have been seen to overtake each other.
    reorders: bool,
    /// Whether the last ack told that many share the receiver, and bodies have been delivered among them.
    in_crowd: bool,
    /// The first and the latest of the probes since the last answer, and how many there were.
    probes: Option<[(u64, Time); 2]>,
    pto_count: u32,
    /// The latest packet sent or progress made.
    active: Time,
    ce_count: u8,
    /// What its packets have above the path's number.
    pub flow_bits: u8,
}

impl Recovery {
    pub fn new(best: Shape, first: u64) -> Self {
        Self {
            rtt: Rtt::default(),
            speed: Speed::default(),
            mtu: Mtu::new(best),
            congestion: Congestion::default(),
            losses: LossClassifier::default(),
            next: first,
            acked: first,
            sent: VecDeque::new(),
            in_flight: 0,
            chunks_in_flight: 0,
            peak: 0,
            unasked: 0,
            loss_debt: 0,
            loss_round: first,
            reorders: false,
            in_crowd: false,
            probes: None,
            pto_count: 0,
            active: Time(0),
            ce_count: 0,
            flow_bits: 0,
        }
    }

    /// For another route. The numbers go on, since the peer's tracker does.
    pub fn restart(&mut self, best: Shape) {
        *self = Self { ce_count: self.ce_count, ..Self::new(best, self.next) };
    }

    #[inline]
    pub fn in_flight(&self) -> usize {
        self.in_flight
    }

    #[inline]
    pub fn unasked(&self) -> usize {
        self.unasked
    }

    #[inline]
    pub fn takes_trains(&self) -> bool {
        self.mtu.shape().batched && self.loss_debt <= tuning().trains_off_for
    }

    pub fn loss_share(&self) -> f32 {
        self.losses.share()
    }

    /// How many probes have had no answer.
    #[inline]
    pub fn pto_count(&self) -> u32 {
        self.pto_count
    }

    /// For how long they have had none.
    pub fn silent_for(&self, now: Time) -> Duration {
        self.probes.map_or(Duration::ZERO, |[(_, first), _]| now - first)
    }

    /// From the first to the latest of the probes that have had no answer.
    pub fn unanswered_for(&self) -> Duration {
        self.probes.map_or(Duration::ZERO, |[(_, first), (_, latest)]| latest - first)
    }

    /// Whether probes have become as rare as they get on a path in use.
    pub fn has_backed_off(&self) -> bool {
        self.rtt.pto() * (1 << self.pto_count.min(16)) >= tuning().pto_max
    }

    pub fn restart_probes(&mut self) {
        self.pto_count = 0;
    }

    /// The path has been seen to move, though no ack has come.
    pub fn note_progress(&mut self, now: Time) {
        self.pto_count = 0;
        self.active = now;
    }

    pub fn active_at(&self) -> Time {
        self.active
    }

    /// Whether nothing waits for an ack.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.sent.is_empty() && self.probes.is_none()
    }

    pub fn bundles(&self) -> impl Iterator<Item = &Bundle> + Clone {
        self.sent.iter().filter_map(|(_, sent)| sent.cargo.bundle.as_deref())
    }

    /// The header of the packet that is `ahead` after the next, on the path numbered `id`.
    #[inline]
    pub fn sequence(&self, id: usize, ahead: usize, urgent: bool) -> Sequence {
        let number = self.next + ahead as u64;
        let reach = number - self.sent.front().map_or(self.next, |&(oldest, _)| oldest);
        Sequence {
            path: id as u8 | self.flow_bits,
            number: number as u32,
            reach: reach.try_into().unwrap_or(u16::MAX),
            urgent,
        }
    }

    /// Whether any part of a body is in flight.
    #[inline]
    pub fn has_chunks(&self) -> bool {
        self.chunks_in_flight > 0
    }

    /// Books the next packet.
    #[inline]
    pub fn on_sent(&mut self, sent: Sent) {
        if sent.cargo.chunk.is_some() {
            if !self.has_chunks() {
                self.speed.resume(sent.at);
            }
            self.chunks_in_flight += 1;
        }
        if self.sent.is_empty() {
            self.peak = 0;
            self.unasked = 0;
        }
        self.in_flight += sent.cost;
        self.peak = self.peak.max(self.in_flight);
        self.unasked = if sent.urgent { 0 } else { self.in_flight.min(self.unasked + sent.cost) };
        self.active = sent.at;
        self.sent.push_back((self.next, sent));
        self.next += 1;
    }

    pub fn on_probe(&mut self, now: Time) {
        let latest = (self.next, now);
        self.probes = Some([self.probes.map_or(latest, |[first, _]| first), latest]);
        self.next += 1;
        self.pto_count = self.pto_count.saturating_add(1);
        self.active = now;
    }

    /// The probe timeout in nanoseconds, where that is to be `least` or more.
    #[inline(always)]
    fn pto(&self, least: Duration) -> u64 {
        let crowd = if self.in_crowd { tuning().pto_crowd.as_nanos() as u64 } else { 0 };
        self.rtt.pto_nanos().max(least.as_nanos() as u64).max(crowd)
    }

    #[inline(always)]
    pub fn first_probe_at(&self, least: Duration) -> Time {
        Time(self.active.0 + self.pto(least))
    }

    /// When silence next draws a probe, where they start at `least` or more, and back off to `longest`.
    #[inline(always)]
    pub fn probe_at(&self, least: Duration, longest: impl FnOnce() -> Duration) -> Time {
        let pto = Duration::from_nanos(self.pto(least));
        self.active
            + if self.pto_count == 0 { pto } else { (pto * (1 << self.pto_count.min(16))).min(longest().max(pto)) }
    }

    /// Tells the fate of the packets that `ack` speaks of.
    #[inline]
    pub fn on_ack(&mut self, ack: Ack, gaps: Gaps<'_>, now: Time, mut tell: impl FnMut(Cargo, Fate)) -> Told {
        let largest = widen(ack.largest, self.next);
        if largest >= self.next || largest + 1 < self.acked {
            return Told::default();
        }
        let (is_news, mut latest) = (largest >= self.acked, None);
        if is_news {
            self.acked = largest + 1;
            self.pto_count = 0;
            self.active = now;
            if let Some((_, at)) = self.probes.take().into_iter().flatten().find(|&(number, _)| number == largest) {
                self.rtt.sample(now - at, true);
                latest = Some(at);
            }
        }
        if ack.reordered && !std::mem::replace(&mut self.reorders, true) {
            self.congestion.undo();
        }
        let ranges = gaps.map(|gap| (widen(gap.start, largest), u64::from(gap.len)));
        let mut gaps = ranges.map(|(start, len)| start..start.saturating_add(len)).peekable();
        // Where packets overtake each other, a missing one gets time to turn up (RACK's reordering window, RFC 8985).
        let reordering = if ack.reordered { self.rtt.smoothed() * 3 / 2 } else { Duration::ZERO };
        let (mut at, mut bytes, mut body, mut earliest) = (0, 0, 0, now);
        let (mut acked, mut lost, mut last_lost) = (0, 0, None);
        while let Some(&(number, Sent { at: sent_at, .. })) =
            self.sent.get(at).filter(|&&(number, _)| number <= largest)
        {
            while gaps.next_if(|gap| gap.end <= number).is_some() {}
            let missing = gaps.peek().is_some_and(|gap| gap.start <= number);
            if missing && now - sent_at < reordering {
                at += 1;
                continue;
            }
            let Some((_, sent)) = self.sent.remove(at) else { break };
            self.in_flight -= sent.cost;
            self.chunks_in_flight -= usize::from(sent.cargo.chunk.is_some());
            if missing {
                lost += 1;
                last_lost = self.on_lost(number, &sent, now).then_some(number).or(last_lost);
            } else {
                if number == largest {
                    self.rtt.sample(now - sent.at, sent.urgent);
                    latest = Some(sent.at);
                }
                self.mtu.acked(sent.shape);
                acked += 1;
                bytes += sent.cost;
                if let Some(chunk) = sent.cargo.chunk {
                    earliest = earliest.min(sent.at);
                    body += chunk.len;
                }
            }
            tell(sent.cargo, if missing { Fate::Lost } else { Fate::Acked });
        }
        self.losses.note(acked, lost);
        // A few packets that left most of the window unused say nothing of its size.
        if let Some(number) = last_lost
            && self.peak > (4 * PACKET_COST).min(self.congestion.window() / 4)
            && !self.losses.is_random(
                lost,
                self.congestion.window(),
                self.rtt.smoothed(),
                ack.crowded || self.congestion.is_spread(),
            )
        {
            self.congestion.congested(number, self.next);
        }
        if ack.marks != self.ce_count {
            self.ce_count = ack.marks;
            self.congestion.congested(largest, self.next);
        }
        self.congestion.acked(bytes, largest, self.peak, self.mtu.shape().packet.min(JUMBO));
        self.in_crowd =
            (self.in_crowd || body > 0) && ack.crowded && usize::from(ack.window) << 10 <= tuning().crowd_window;
        let bodies = (body > 0).then(|| {
            self.loss_debt = self.loss_debt.saturating_sub(body);
            self.mtu.retry(now);
            (body, self.speed.delivered(body, earliest, now))
        });
        Told { is_news, sent_at: latest, bodies }
    }

    /// Returns whether the loss may be congestion. It is not where the packet was too large, and a train is also lost by
    /// frames that change places.
    fn on_lost(&mut self, number: u64, sent: &Sent, now: Time) -> bool {
        if number >= self.loss_round {
            self.loss_debt = (self.loss_debt + tuning().trains_off_for).min(3 * tuning().trains_off_for);
            self.loss_round = self.next;
        }
        let too_large = self.mtu.lost(sent.shape, number, self.next, now);
        if too_large {
            self.congestion = Congestion::default();
        }
        let is_train = sent.cost > sent.shape.packet.max(PACKET_COST);
        !(too_large || (is_train && self.reorders))
    }

    /// Takes all that is in flight for lost.
    pub fn abandon(&mut self) -> impl Iterator<Item = Cargo> {
        self.in_flight = 0;
        self.chunks_in_flight = 0;
        self.unasked = 0;
        self.congestion = Congestion::default();
        self.speed = Speed::default();
        self.sent.drain(..).map(|(_, sent)| sent.cargo)
    }
}

#[cfg(test)]
mod tests {
    use emx_wire::{Frame, Frames, Gap, MessageNumber, Writer};

    use super::*;
    use crate::seam::Chunk;

    const SHAPE: Shape = Shape { packet: 1000, batched: false };

    fn with_five_in_flight() -> Recovery {
        let mut recovery = Recovery::new(SHAPE, 0);
        recovery.rtt.sample(Duration::from_micros(100), true);
        for offset in 0..5 {
            let cargo = Cargo { bundle: None, chunk: Some(Chunk { number: MessageNumber(0), offset, len: 1 }) };
            recovery.on_sent(Sent { at: Time(0), cost: PACKET_COST, shape: SHAPE, urgent: false, cargo });
        }
        recovery
    }

    /// The fates that an ack of packets 0 to 3, but for 1, tells at `now`.
    fn fates(recovery: &mut Recovery, reordered: bool, now: Time) -> Vec<(usize, Fate)> {
        let (mut bytes, mut fates) = ([0; 32], Vec::new());
        let mut out = Writer::new(&mut bytes);
        let ack = Ack { path: 0, largest: 3, window: 64, marks: 0, reordered, crowded: false };
        ack.write(&mut out, [Gap { start: 1, len: 1 }].into_iter());
        let Some(Frame::Ack(ack, gaps)) = Frames::new(out.written()).read() else { unreachable!() };
        recovery.on_ack(ack, gaps, now, |cargo, fate| fates.push((cargo.chunk.unwrap().offset, fate)));
        fates
    }

    #[test]
    fn a_gap_is_a_loss_and_what_follows_the_ack_stays_in_flight() {
        let mut recovery = with_five_in_flight();
        let expected = [(0, Fate::Acked), (1, Fate::Lost), (2, Fate::Acked), (3, Fate::Acked)];
        assert_eq!(fates(&mut recovery, false, Time(100_000)), expected);
        assert_eq!((recovery.in_flight(), fates(&mut recovery, false, Time(100_000))), (PACKET_COST, vec![]));
    }

    #[test]
    fn a_small_message_that_waits_for_its_ack_makes_no_later_body_look_slow() {
        let mut recovery = Recovery::new(SHAPE, 0);
        let body = Chunk { number: MessageNumber(1), offset: 0, len: 50_000 };
        for (at, chunk) in [(Time(0), None), (Time(1_000_000), Some(body))] {
            let cargo = Cargo { bundle: None, chunk };
            recovery.on_sent(Sent { at, cost: PACKET_COST, shape: SHAPE, urgent: false, cargo });
        }
        let ack = Ack { path: 0, largest: 1, window: 64, marks: 0, reordered: false, crowded: false };
        let told = recovery.on_ack(ack, Gaps::NONE, Time(1_020_000), |_, _| {});
        assert_eq!(told.bodies, Some((50_000, Duration::from_micros(20))));
    }

    #[test]
    fn a_cut_for_a_packet_that_was_only_late_is_taken_back() {
        let mut recovery = with_five_in_flight();
        recovery.congestion.congested(1, 5);
        fates(&mut recovery, true, Time(100_000));
        assert_eq!((recovery.congestion.window(), recovery.congestion.paced_until()), (tuning().cwnd_start, None));
    }

    #[test]
    fn where_packets_overtake_a_gap_is_a_loss_only_after_the_reordering_window() {
        let mut recovery = with_five_in_flight();
        assert!(fates(&mut recovery, true, Time(100_000)).iter().all(|&(_, fate)| fate == Fate::Acked));
        assert_eq!(fates(&mut recovery, true, Time(200_000)), [(1, Fate::Lost)]);
    }
}
