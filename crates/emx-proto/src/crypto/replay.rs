//! Tells a packet that has been seen before from one that is only late.

const WORDS: u64 = 32;

/// The latest counts seen on one lane, as a ring of bits. A packet that about two thousand later
/// ones have overtaken passes for seen, and its contents are resent like those of any lost packet.
#[derive(Debug, Default)]
pub(super) struct Seen {
    /// The word that the highest count is in, counted from count 0.
    top: u64,
    words: [u64; WORDS as usize],
}

impl Seen {
    #[inline]
    pub fn contains(&self, count: u64) -> bool {
        let word = count / 64;
        word <= self.top && (self.top - word >= WORDS || self.words[(word % WORDS) as usize] >> (count % 64) & 1 != 0)
    }

    /// Only for an authentic packet that it does not contain.
    #[inline]
    pub fn insert(&mut self, count: u64) {
        let word = count / 64;
        for fresh in self.top + 1..=word.min(self.top + WORDS) {
            self.words[(fresh % WORDS) as usize] = 0;
        }
        self.top = self.top.max(word);
        self.words[(word % WORDS) as usize] |= 1 << (count % 64);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn nothing_passes_twice_and_all_that_is_recent_passes_once() {
        let (mut rng, mut seen, mut passed) = (fastrand::Rng::with_seed(1), Seen::default(), HashSet::new());
        let mut highest = 0u64;
        for _ in 0..100_000 {
            let count = match rng.u8(..) {
                0 => highest + rng.u64(..10_000),
                1..100 => highest + rng.u64(..4),
                _ => highest.saturating_sub(rng.u64(..3000)),
            };
            if seen.contains(count) {
                assert!(passed.contains(&count) || highest - count > (WORDS - 1) * 64);
            } else {
                assert!(passed.insert(count));
                seen.insert(count);
                highest = highest.max(count);
            }
        }
    }
}
