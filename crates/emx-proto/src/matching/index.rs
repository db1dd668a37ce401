//! Finds the oldest entry with a given key.
//!
//! The table holds eight bytes a key, and leaves the key itself in the entry, which a match must
//! read anyway. That keeps the table of a long queue in the cache. It probes linearly, and keeps
//! each run of buckets sorted by home, so that a miss ends early and a removal leaves no trace.

use super::key::{Key, Shape};
use super::list::{NONE, Slot};

#[derive(Clone, Copy)]
struct Bucket {
    /// The key's hash, with [`SHARED`] in place of its top bit.
    hash: u32,
    oldest: Slot,
}

const VACANT: Bucket = Bucket { hash: 0, oldest: NONE };

/// Marks a key that several entries have.
const SHARED: u32 = 1 << 31;

/// An entry's neighbours in the ring of those that share its key. An entry that is alone with its
/// key never touches this.
#[derive(Clone, Copy, Default)]
struct Neighbours {
    older: Slot,
    newer: Slot,
}

pub(super) struct Index {
    /// May change only while the index is empty.
    pub shape: Shape,
    /// None, or a power of two of them, some of which are vacant.
    buckets: Vec<Bucket>,
    keys: usize,
    rings: Vec<Neighbours>,
}

impl Index {
    pub fn new(shape: Shape) -> Self {
        Self { shape, buckets: Vec::new(), keys: 0, rings: Vec::new() }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.keys == 0
    }

    #[inline]
    fn wrap(&self, at: usize) -> usize {
        at & self.buckets.len().wrapping_sub(1)
    }

    /// How far the bucket at `at` is from its home.
    #[inline]
    fn distance(&self, at: usize) -> usize {
        self.wrap(at.wrapping_sub(self.buckets[at].hash as usize))
    }

    /// The bucket with `hash` whose oldest entry `accepts`, or else the place for a new one.
    #[inline]
    fn find(&self, hash: u32, accepts: impl Fn(Slot) -> bool) -> Result<usize, usize> {
        let (mut at, mut distance) = (self.wrap(hash as usize), 0);
        while let Some(bucket) = self.buckets.get(at).filter(|bucket| bucket.oldest != NONE) {
            if (bucket.hash ^ hash) & !SHARED == 0 && accepts(bucket.oldest) {
                return Ok(at);
            }
            if self.distance(at) < distance {
                break;
            }
            at = self.wrap(at + 1);
            distance += 1;
        }
        Err(at)
    }

    /// `key_of` gives the key of any entry in the index.
    #[inline]
    pub fn oldest(&self, key: Key, key_of: impl Fn(Slot) -> Key) -> Option<Slot> {
        self.find(key.hash(), |slot| key_of(slot) == key).ok().map(|at| self.buckets[at].oldest)
    }

    /// The entries of an index in which all have `key`, oldest first.
    pub fn all(&self, key: Key) -> impl Iterator<Item = Slot> {
        let Bucket { hash, oldest } = self.find(key.hash(), |_| true).map_or(VACANT, |at| self.buckets[at]);
        std::iter::successors((oldest != NONE).then_some(oldest), move |&slot| {
            (hash & SHARED != 0).then(|| self.rings[slot as usize].newer).filter(|&newer| newer != oldest)
        })
    }

    /// `slot` must be newer than all that the index holds.
    pub fn insert(&mut self, slot: Slot, key_of: impl Fn(Slot) -> Key) {
        if 5 * self.keys >= 4 * self.buckets.len() {
            self.grow();
        }
        let key = key_of(slot);
        let hash = key.hash() & !SHARED;
        match self.find(hash, |slot| key_of(slot) == key) {
            Ok(at) => self.join(at, slot),
            Err(at) => {
                self.keys += 1;
                self.place(at, Bucket { hash, oldest: slot });
            }
        }
    }

    #[inline]
    fn place(&mut self, mut at: usize, mut bucket: Bucket) {
        while bucket.oldest != NONE {
            bucket = std::mem::replace(&mut self.buckets[at], bucket);
            at = self.wrap(at + 1);
        }
    }

    #[cold]
    fn grow(&mut self) {
        let larger = vec![VACANT; (2 * self.buckets.len()).max(64)];
        for bucket in std::mem::replace(&mut self.buckets, larger).into_iter().filter(|bucket| bucket.oldest != NONE) {
            let (Ok(at) | Err(at)) = self.find(bucket.hash, |_| false);
            self.place(at, bucket);
        }
    }

    fn join(&mut self, at: usize, slot: Slot) {
        let Bucket { hash, oldest } = self.buckets[at];
        let needed = oldest.max(slot) as usize + 1;
        if self.rings.len() < needed {
            self.rings.resize(needed, Neighbours::default());
        }
        let newest = if hash & SHARED == 0 { oldest } else { self.rings[oldest as usize].older };
        self.rings[slot as usize] = Neighbours { older: newest, newer: oldest };
        self.rings[newest as usize].newer = slot;
        self.rings[oldest as usize].older = slot;
        self.buckets[at].hash |= SHARED;
    }

    /// `slot` must have been inserted, with `key`.
    pub fn remove(&mut self, slot: Slot, key: Key) {
        let hash = key.hash();
        let heads = self.find(hash, |oldest| oldest == slot).ok();
        if let Some(at) = heads.filter(|&at| self.buckets[at].hash & SHARED == 0) {
            return self.vacate(at);
        }
        let Neighbours { older, newer } = self.rings[slot as usize];
        self.rings[older as usize].newer = newer;
        self.rings[newer as usize].older = older;
        if let Some(at) = heads {
            self.buckets[at].oldest = newer;
        }
        if older == newer
            && let Ok(at) = self.find(hash, |oldest| oldest == newer)
        {
            self.buckets[at].hash &= !SHARED;
        }
    }

    #[inline]
    fn vacate(&mut self, mut at: usize) {
        self.keys -= 1;
        loop {
            let next = self.wrap(at + 1);
            if self.buckets[next].oldest == NONE || self.distance(next) == 0 {
                self.buckets[at] = VACANT;
                return;
            }
            self.buckets[at] = self.buckets[next];
            at = next;
        }
    }
}
