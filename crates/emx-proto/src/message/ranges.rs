//! Which bytes of a body have arrived.

use std::ops::Range;

/// A set of offsets. While they come in order it allocates nothing.
#[derive(Debug, Default)]
pub(crate) struct Ranges {
    /// Everything below this is in the set.
    prefix: u64,
    /// The rest: sorted, and neither touching each other nor the prefix.
    islands: Vec<Range<u64>>,
}

impl Ranges {
    pub fn prefix(&self) -> u64 {
        self.prefix
    }

    pub fn overlaps(&self, range: &Range<u64>) -> bool {
        let next = self.islands.partition_point(|island| island.end <= range.start);
        range.start < self.prefix || self.islands.get(next).is_some_and(|island| island.start < range.end)
    }

    pub fn insert(&mut self, mut range: Range<u64>) {
        let first = self.islands.partition_point(|island| island.end < range.start);
        let last = self.islands.partition_point(|island| island.start <= range.end);
        for island in self.islands.drain(first..last) {
            range = range.start.min(island.start)..range.end.max(island.end);
        }
        if range.start <= self.prefix {
            self.prefix = self.prefix.max(range.end);
        } else if !range.is_empty() {
            self.islands.insert(first, range);
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = Range<u64>> {
        std::iter::once(0..self.prefix).chain(self.islands.iter().cloned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_a_bitmap() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let (mut ranges, mut bits) = (Ranges::default(), [false; 80]);
            for _ in 0..30 {
                let start = rng.usize(..70);
                let end = start + rng.usize(1..8);
                assert_eq!(ranges.overlaps(&(start as u64..end as u64)), bits[start..end].contains(&true));
                ranges.insert(start as u64..end as u64);
                bits[start..end].fill(true);
                assert_eq!(ranges.prefix(), bits.iter().take_while(|&&bit| bit).count() as u64);
                assert!(ranges.iter().flatten().eq((0..80).filter(|&at| bits[at as usize])));
            }
        }
    }
}
