//! The largest packets, and batches of them, that get through a path (after DPLPMTUD, RFC 8899).

use std::time::Duration;

use crate::Time;
use crate::seam::BASE_PACKET;
use crate::tuning::tuning;

/// UDP over IPv6 on plain Ethernet.
pub(crate) const ETHERNET_PACKET: usize = 1452;

/// The sizes below the interfaces' own: UDP over IPv6 at an MTU of 8500, as between clouds' networks, of 1500, of 1420, which
/// passes VXLAN and WireGuard, and the least.
const STEPS: [usize; 4] = [8452, ETHERNET_PACKET, 1372, BASE_PACKET];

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
    /// Whether the present shape has got through. Its losses are then more likely congestion.
    proven: bool,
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
            proven: false,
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
            self.proven = true;
        }
    }

    /// Returns whether the path stepped down, in which case the losses were not congestion.
    pub fn lost(&mut self, shape: Shape, number: u64, next: u64, now: Time) -> bool {
        if number < self.round || Self::BASE.covers(shape) {
            return false;
        }
        self.suspect = shape;
        self.round = next;
        self.strikes = self.strikes.saturating_add(1);
        self.strikes >> u8::from(self.proven) >= tuning().black_hole_rounds && self.avoid(shape, now)
    }

    const BASE: Shape = Shape { packet: BASE_PACKET, batched: false };

    /// Steps down to the next shape that rules out `failed`. `false`: there is none.
    pub fn avoid(&mut self, failed: Shape, now: Time) -> bool {
        let Shape { packet: best, batched } = self.best;
        let sizes = || std::iter::once(best).chain(STEPS.into_iter().filter(move |&size| size < best));
        let ladder =
            [batched, false].into_iter().flat_map(|batched| sizes().map(move |packet| Shape { packet, batched }));
        (self.strikes, self.proven) = (0, false);
        let mut below = ladder.skip_while(|&shape| shape != self.current);
        let Some(next) = below.find(|shape| !shape.covers(failed)) else { return false };
        self.current = next;
        self.retry_at = now + self.retry_after;
        true
    }

    /// Goes back to the best shape now and then.
    #[inline]
    pub fn retry(&mut self, now: Time) {
        if now >= self.retry_at {
            (self.current, self.suspect, self.proven) = (self.best, self.best, false);
            self.retry_at = Time::NEVER;
            self.retry_after = (2 * self.retry_after).min(tuning().mtu_raise_max);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const JUMBO: Shape = Shape { packet: 8972, batched: true };

    #[test]
    fn a_path_settles_near_the_most_that_it_takes() {
        for (most, batched, expected) in
            [(8972, false, 8972), (8472, true, 8452), (1422, true, 1372), (1422, false, 1372)]
        {
            let mut mtu = Mtu::new(JUMBO);
            while !(Shape { packet: most, batched }).covers(mtu.shape()) {
                assert!(mtu.avoid(mtu.shape(), Time(0)));
            }
            assert_eq!(mtu.shape(), Shape { packet: expected, batched });
        }
    }

    #[test]
    fn a_shape_that_has_got_through_outlasts_more_rounds_of_loss() {
        let rounds = |mut mtu: Mtu| (1..).find(|&round| mtu.lost(JUMBO, round, round + 1, Time(0)));
        let mut proven = Mtu::new(JUMBO);
        proven.acked(JUMBO);
        assert_eq!((rounds(Mtu::new(JUMBO)), rounds(proven)), (Some(5), Some(10)));
    }
}
