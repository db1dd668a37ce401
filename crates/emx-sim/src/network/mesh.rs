//! Finds the way across cables, as the hosts' routing tables would.

use std::collections::VecDeque;

use emx_proto::Link;

use super::Network;

impl Network {
    /// The rail by which endpoint `from` sends to `to`'s address on `rail`, and how many cables that crosses.
    pub(super) fn way(&self, from: usize, to: usize, link: Link, rail: usize) -> Option<(usize, u32)> {
        let (from, to) = (from / self.setup.per_host, to / self.setup.per_host);
        if link == Link::Shm || self.rail(rail).joins(from) {
            return Some((rail, 1));
        }
        let mut reached = VecDeque::from_iter((link == Link::Udp && self.setup.forwards).then_some((from, None, 0)));
        let mut seen = vec![from];
        // A route leads to the nearer end of the address's cable, even where that is not its owner.
        while let Some((host, first, hops)) = reached.pop_front() {
            if self.rail(rail).joins(host) {
                return Some((first?, hops + u32::from(host != to)));
            }
            for (number, cable) in self.setup.rails.iter().enumerate().filter(|(_, cable)| cable.joins(host)) {
                for next in cable.cable.into_iter().flatten() {
                    if !seen.contains(&next) {
                        seen.push(next);
                        reached.push_back((next, first.or(Some(number)), hops + 1));
                    }
                }
            }
        }
        None
    }
}
