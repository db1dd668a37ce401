//! The packets that wait for one endpoint to read them.

use std::collections::VecDeque;

use emx_proto::{Link, Route};
use fastrand::Rng;

use super::Flight;
use super::links::{MAX_BATCH, MAX_SEGMENTS};
use crate::{Merging, pick};

#[derive(Default)]
pub(crate) struct Inbox {
    queues: [VecDeque<Flight>; 3],
    held: [usize; 3],
}

/// An arrival, apart from its bytes.
pub(crate) struct Read {
    pub route: Route,
    pub segment: usize,
    pub congested: bool,
}

impl Inbox {
    pub fn is_empty(&self) -> bool {
        self.queues.iter().all(VecDeque::is_empty)
    }

    pub fn held(&self, link: Link) -> usize {
        self.held[link as usize]
    }

    pub(super) fn push(&mut self, flight: Flight) {
        let link = flight.source.link() as usize;
        self.held[link] += flight.range.len();
        self.queues[link].push_back(flight);
    }

    /// Reads the next arrival of a ring, or with `udp` of any link, into `bytes`. The links keep no order among them.
    pub fn read(&mut self, rng: &mut Rng, udp: bool, merging: Merging, bytes: &mut Vec<u8>) -> Option<Read> {
        let start = rng.usize(..3);
        let link = (start..start + 3)
            .map(|link| link % 3)
            .find(|&link| !self.queues[link].is_empty() && (udp || link != Link::Udp as usize))?;
        let queue = &mut self.queues[link];
        let first = queue.pop_front()?;
        bytes.clear();
        bytes.extend_from_slice(first.bytes());
        let segment = first.segment.min(bytes.len());
        if merging == Merging::Gro && link == Link::Udp as usize && segment > 0 {
            let most = pick(rng, &[1, 2, 7, 30, MAX_SEGMENTS, MAX_SEGMENTS, MAX_SEGMENTS]);
            while let Some(next) = queue.front().filter(|next| {
                (next.source, next.congested) == (first.source, first.congested)
                    && bytes.len().is_multiple_of(segment)
                    && (1..=segment).contains(&next.range.len())
                    && bytes.len() + next.range.len() <= MAX_BATCH.min(most * segment)
            }) {
                bytes.extend_from_slice(next.bytes());
                queue.pop_front();
            }
        }
        self.held[link] -= bytes.len();
        Some(Read { route: first.source, segment, congested: first.congested })
    }
}
