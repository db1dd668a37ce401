//! Finds the oldest entry with a given tag and source, under one mask.

use std::collections::hash_map::Entry;
use std::hash::{Hash, Hasher};

use rustc_hash::FxHashMap;

use super::list::{NONE, Slot};
use crate::{Envelope, PeerId, Selector};

/// What a selector looks at. For selectors of one shape, selecting is equality of keys.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Shape {
    pub ignore: u64,
    by_source: bool,
}

impl Shape {
    /// Gives everything the same key.
    pub const BLIND: Self = Self { ignore: u64::MAX, by_source: false };

    pub fn of(selector: &Selector) -> Self {
        Self { ignore: selector.ignore, by_source: selector.source.is_some() }
    }

    #[inline]
    fn key(self, tag: u64, source: PeerId) -> Key {
        Key { tag: tag & !self.ignore, source: if self.by_source { source.0 } else { 0 } }
    }

    #[inline]
    pub fn envelope_key(self, envelope: &Envelope) -> Key {
        self.key(envelope.label.tag, envelope.source)
    }

    #[inline]
    pub fn selector_key(self, selector: &Selector) -> Key {
        self.key(selector.tag, selector.source.unwrap_or(PeerId(0)))
    }
}

/// Packed, because a smaller table misses the cache less.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C, packed(4))]
pub(super) struct Key {
    tag: u64,
    source: u32,
}

impl Hash for Key {
    /// Folds a wide product, since tags may differ in their high bits alone. The factors are the
    /// fractions of the golden ratio and of the root of 3.
    #[inline]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        let word = self.tag ^ u64::from(self.source).wrapping_mul(0xbb67_ae85_84ca_a73b);
        let product = u128::from(word) * 0x9e37_79b9_7f4a_7c15;
        hasher.write_u64(product as u64 ^ (product >> 64) as u64);
    }
}

/// The ends of the chain of entries that share a key.
struct Chain {
    oldest: Slot,
    newest: Slot,
}

/// An entry's neighbours in its chain. A side on which the chain ends holds no meaning, so an
/// entry that is alone with its key never touches this.
#[derive(Clone, Copy, Default)]
struct Neighbours {
    older: Slot,
    newer: Slot,
}

pub(super) struct Index {
    /// May change only while the index is empty.
    pub shape: Shape,
    chains: FxHashMap<Key, Chain>,
    neighbours: Vec<Neighbours>,
}

impl Index {
    pub fn new(shape: Shape) -> Self {
        Self { shape, chains: FxHashMap::default(), neighbours: Vec::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.chains.is_empty()
    }

    #[inline]
    pub fn oldest(&self, key: Key) -> Option<Slot> {
        self.chains.get(&key).map(|chain| chain.oldest)
    }

    /// The entries with `key`, oldest first.
    pub fn chain(&self, key: Key) -> impl Iterator<Item = Slot> {
        let (oldest, newest) = self.chains.get(&key).map_or((None, NONE), |chain| (Some(chain.oldest), chain.newest));
        std::iter::successors(oldest, move |&slot| (slot != newest).then(|| self.neighbours[slot as usize].newer))
    }

    /// `slot` must be newer than all that the index holds.
    pub fn insert(&mut self, key: Key, slot: Slot) {
        match self.chains.entry(key) {
            Entry::Vacant(entry) => {
                entry.insert(Chain { oldest: slot, newest: slot });
            }
            Entry::Occupied(entry) => {
                let older = std::mem::replace(&mut entry.into_mut().newest, slot);
                let needed = older.max(slot) as usize + 1;
                if self.neighbours.len() < needed {
                    self.neighbours.resize(needed, Neighbours::default());
                }
                self.neighbours[older as usize].newer = slot;
                self.neighbours[slot as usize].older = older;
            }
        }
    }

    /// `slot` must have been inserted under `key`.
    pub fn remove(&mut self, key: Key, slot: Slot) {
        let Entry::Occupied(mut entry) = self.chains.entry(key) else {
            unreachable!("an indexed entry has a chain");
        };
        let chain = entry.get_mut();
        match (chain.oldest == slot, chain.newest == slot) {
            (true, true) => drop(entry.remove()),
            (true, false) => chain.oldest = self.neighbours[slot as usize].newer,
            (false, true) => chain.newest = self.neighbours[slot as usize].older,
            (false, false) => {
                let Neighbours { older, newer } = self.neighbours[slot as usize];
                self.neighbours[older as usize].newer = newer;
                self.neighbours[newer as usize].older = older;
            }
        }
    }
}
