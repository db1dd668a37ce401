//! Which sessions need attention, and when.

use crate::{PeerId, Time};

const ABSENT: u32 = u32::MAX;

/// A session's places in the lists of a [`Scheduler`].
#[derive(Debug, Default)]
pub(crate) struct Listed {
    pub dirty: bool,
    pub owing: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Scheduler {
    pub timers: Timers,
    /// Sessions with something to send at the next poll.
    pub dirty: Vec<PeerId>,
    /// Sessions that owe a delayed ack.
    pub owing: Vec<PeerId>,
}

/// A heap with at most one entry a peer. A deadline only moves earlier: a peer that is woken too
/// soon asks again, which is cheaper than moving its entry for every packet.
#[derive(Debug, Default)]
pub(crate) struct Timers {
    heap: Vec<(Time, PeerId)>,
    /// By the low bits of the id, like the table of peers, and as long.
    positions: Vec<u32>,
}

impl Timers {
    #[inline]
    pub fn next(&self) -> Time {
        self.heap.first().map_or(Time::NEVER, |&(at, _)| at)
    }

    /// Makes sure that `peer` is woken no later than `at`.
    #[inline]
    pub fn arm(&mut self, peer: PeerId, at: Time) {
        let position = self.positions.get(self.index(peer)).copied().unwrap_or(ABSENT);
        if at < self.heap.get(position as usize).map_or(Time::NEVER, |&(armed, _)| armed) {
            self.advance(peer, position, at);
        }
    }

    fn advance(&mut self, peer: PeerId, position: u32, at: Time) {
        let mut hole = position as usize;
        if position == ABSENT {
            hole = self.heap.len();
            self.heap.push((at, peer));
        }
        while hole > 0 && at < self.heap[(hole - 1) / 2].0 {
            self.place(hole, self.heap[(hole - 1) / 2]);
            hole = (hole - 1) / 2;
        }
        self.place(hole, (at, peer));
    }

    /// Removes a peer whose deadline has come.
    pub fn pop(&mut self, now: Time) -> Option<PeerId> {
        let &(_, peer) = self.heap.first().filter(|&&(at, _)| at <= now)?;
        let index = self.index(peer);
        self.positions[index] = ABSENT;
        self.heap.swap_remove(0);
        if let Some(&moved) = self.heap.first() {
            let mut hole = 0;
            while let Some(child) = (2 * hole + 1..self.heap.len().min(2 * hole + 3)).min_by_key(|&at| self.heap[at].0)
                && self.heap[child].0 < moved.0
            {
                self.place(hole, self.heap[child]);
                hole = child;
            }
            self.place(hole, moved);
        }
        Some(peer)
    }

    fn place(&mut self, position: usize, entry: (Time, PeerId)) {
        self.heap[position] = entry;
        let index = self.index(entry.1);
        self.positions[index] = position as u32;
    }

    #[inline(always)]
    fn index(&self, peer: PeerId) -> usize {
        peer.0 as usize & self.positions.len().wrapping_sub(1)
    }

    /// Follows the table of peers to a new length.
    pub fn resize(&mut self, len: usize) {
        self.positions = vec![ABSENT; len];
        self.heap.shrink_to(len);
        (0..self.heap.len()).for_each(|position| self.place(position, self.heap[position]));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_peer_wakes_once_at_its_earliest_deadline() {
        let mut rng = fastrand::Rng::with_seed(2);
        let (mut timers, mut model) = (Timers::default(), [Time::NEVER; 40]);
        for now in 0..5000 {
            if now % 100 == 0 {
                timers.resize(64 << rng.u32(..3));
            }
            let (peer, at) = (rng.usize(..40), Time(now + rng.u64(..200)));
            timers.arm(PeerId(peer as u32), at);
            model[peer] = model[peer].min(at);
            while let Some(peer) = timers.pop(Time(now)) {
                assert_eq!(std::mem::replace(&mut model[peer.0 as usize], Time::NEVER), Time(now));
            }
            assert_eq!(Some(timers.next()), model.iter().copied().min());
        }
    }
}
