//! The receiving end of a path: which packets have arrived, as ranges for selective acks (SACK), and whether an ack is owed.

use std::ops::Range;

use emx_wire::{Ack, Gap, Sequence, Writer, widen};

use crate::Route;

/// Past this, the two oldest gaps are reported as one: that can only cause a needless resend.
const GAPS_MAX: usize = 24;

/// How soon an ack must go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Owed {
    Nothing,
    /// When something else goes, or after a short delay.
    Soon,
    /// The same, and its sender waits for it.
    WithReply,
    Now,
}

#[derive(Debug)]
pub(crate) struct AckTracker {
    /// Where the latest packet came from, and so where a lone ack goes.
    pub route: Route,
    pub owed: Owed,
    /// Of all the packets booked.
    pub bytes: u64,
    /// Whether a gap has opened since this was last cleared.
    pub missed: bool,
    /// One above the highest number seen.
    next: u64,
    gaps: Vec<Range<u64>>,
    /// Counts packets that were marked CE (RFC 3168), and wraps.
    marks: u8,
    reordered: bool,
}

impl AckTracker {
    pub fn new(route: Route, first: u64) -> Self {
        Self {
            route,
            owed: Owed::Nothing,
            bytes: 0,
            missed: false,
            next: first,
            gaps: Vec::new(),
            marks: 0,
            reordered: false,
        }
    }

    /// Books a packet whose contents have all been taken in.
    #[inline]
    pub fn record(&mut self, route: &Route, sequence: Sequence, congested: bool) {
        let number = widen(sequence.number, self.next);
        self.route = *route;
        self.marks = self.marks.wrapping_add(congested.into());
        let pressing = sequence.urgent || congested || number > self.next;
        self.owed = self.owed.max(if pressing { Owed::Now } else { Owed::Soon });
        if number == self.next && self.gaps.is_empty() {
            self.next += 1;
        } else {
            self.record_among_gaps(number, sequence.reach);
        }
    }

    fn record_among_gaps(&mut self, number: u64, reach: u16) {
        if number > self.next {
            self.gaps.push(self.next..number);
            self.missed = true;
        } else if let Some(at) = self.gaps.iter().position(|gap| gap.contains(&number)) {
            let Range { start, end } = self.gaps[at];
            self.gaps.splice(at..=at, [start..number, number + 1..end]);
            self.reordered = true;
        }
        self.next = self.next.max(number.saturating_add(1));
        let floor = if reach == u16::MAX { 0 } else { number.saturating_sub(reach.into()) };
        self.gaps.retain(|gap| gap.end > floor && !gap.is_empty());
        if self.gaps.len() > GAPS_MAX {
            self.gaps[0].end = self.gaps.remove(1).end;
        }
    }

    #[inline]
    pub fn ack_size(&self) -> usize {
        Ack::size(self.gaps.len())
    }

    /// Appends the ack for the peer's path `path`.
    #[inline]
    pub fn write(&self, out: &mut Writer<'_>, path: usize, window: u16, crowded: bool) {
        let largest = self.next.wrapping_sub(1) as u32;
        let gaps = self.gaps.iter().map(|gap| Gap { start: gap.start as u32, len: (gap.end - gap.start) as u32 });
        Ack { path: path as u8, largest, window, marks: self.marks, reordered: self.reordered, crowded }
            .write(out, gaps);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use emx_wire::EndpointId;

    #[test]
    fn a_packet_that_never_came_is_never_acknowledged() {
        let (mut rng, route) = (fastrand::Rng::with_seed(4), Route::Shm(EndpointId(0)));
        let first = u64::from(u32::MAX) - 100;
        let (mut tracker, mut came) = (AckTracker::new(route, first), [false; 400]);
        for _ in 0..300 {
            let at = rng.usize(..400);
            came[at] = true;
            let number = (first + at as u64) as u32;
            tracker.record(&route, Sequence { path: 0, number, reach: at as u16, urgent: false }, false);
            assert!(tracker.gaps.len() <= GAPS_MAX);
            let acknowledged = (first..tracker.next).filter(|n| !tracker.gaps.iter().any(|gap| gap.contains(n)));
            assert!(acknowledged.into_iter().all(|number| came[(number - first) as usize]));
        }
    }
}
