//! The largest packets, and batches of them, that get through a path (after DPLPMTUD, RFC 8899).

use std::time::Duration;

use crate::Time;
use crate::seam::BASE_PACKET;
use crate::tuning::tuning;

/// UDP over IPv6 on plain Ethernet.
pub(crate) const ETHERNET_PACKET: usize = 1452;

/// How packets are sent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Shape {
    pub packet: usize,
    /// Whether several go to the kernel at once.
    pub batched: bool,
}

impl Shape {
    #[inline]
    fn covers(self, other: Self) -> bool {
        self.packet >= other.packet && self.batched >= other.batched
    }
}

/// Starts with the most that the interfaces allow, since losses show within microseconds, and
/// steps down a short ladder.
#[derive(Debug)]
pub(crate) struct Mtu {
    best: Shape,
    current: Shape,
    /// What was last lost, and in how many rounds since something as large got through.
    suspect: Shape,
    strikes: u8,
    /// The first packet of the next round.
    round: u64,
    retry_at: Time,
    retry_after: Duration,
}

impl Mtu {
    pub fn new(best: Shape) -> Self {
        let best = Shape { packet: best.packet.max(BASE_PACKET), ..best };
        Self {
            best,
            current: best,
            suspect: best,
            strikes: 0,
            round: 0,
            retry_at: Time::NEVER,
            retry_after: tuning().mtu_raise_start,
        }
    }

    #[inline]
    pub fn shape(&self) -> Shape {
        self.current
    }

    pub fn is_reduced(&self) -> bool {
        self.current != self.best
    }

    #[inline]
    pub fn acked(&mut self, shape: Shape) {
        if shape.covers(self.suspect) {
            self.strikes = 0;
        }
    }

    /// Returns whether the path stepped down, in which case the losses were not congestion.
    pub fn lost(&mut self, shape: Shape, number: u64, next: u64, now: Time) -> bool {
        if number < self.round || Self::BASE.covers(shape) {
            return false;
        }
        self.suspect = shape;
        self.round = next;
        self.strikes += 1;
        self.strikes >= tuning().black_hole_rounds && self.avoid(shape, now)
    }

    const BASE: Shape = Shape { packet: BASE_PACKET, batched: false };

    /// Steps down to the next shape that rules out `failed`. `false`: there is none.
    pub fn avoid(&mut self, failed: Shape, now: Time) -> bool {
        let plain = self.best.packet.min(ETHERNET_PACKET);
        let ladder =
            [(self.best.packet, true), (plain, true), (plain, false), (BASE_PACKET, true), (BASE_PACKET, false)];
        let ladder = ladder.map(|(packet, batched)| Shape { packet, batched: batched && self.best.batched });
        let from = ladder.iter().position(|&shape| shape == self.current).unwrap_or(0);
        self.strikes = 0;
        let Some(&next) = ladder[from..].iter().find(|shape| !shape.covers(failed)) else { return false };
        self.current = next;
        self.retry_at = now + self.retry_after;
        true
    }

    /// Goes back to the best shape now and then.
    #[inline]
    pub fn retry(&mut self, now: Time) {
        if now >= self.retry_at {
            self.current = self.best;
            self.retry_at = Time::NEVER;
            self.retry_after = (2 * self.retry_after).min(tuning().mtu_raise_max);
        }
    }
}
