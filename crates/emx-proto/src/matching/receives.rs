//! Receives that wait for a message.

use std::collections::BTreeMap;

use emx_wire::Space;

use super::FEW;
use super::index::Index;
use super::key::{Shape, Wanted};
use super::list::{Frontier, List, NONE, Slot};
use crate::{Envelope, Selector};

/// Names a posted receive. It names nothing once that receive has left the queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ReceiveId {
    serial: u64,
    slot: Slot,
    space: Space,
}

/// Receives that wait for a message.
pub struct Receives<R> {
    spaces: [Queue<R>; Space::ALL.len()],
    serial: u64,
    /// For [`Receives::oldest_with`]: by key and serial, up to serial `keyed`. Some may have left the queue since.
    by_key: BTreeMap<(u64, u64), ReceiveId>,
    keyed: u64,
}

impl<R> Default for Receives<R> {
    fn default() -> Self {
        Self { spaces: Space::ALL.map(|_| Queue::new()), serial: 0, by_key: BTreeMap::new(), keyed: 0 }
    }
}

impl<R> Receives<R> {
    /// Adds a receive, as the newest.
    #[inline]
    pub fn push(&mut self, selector: Selector, receive: R) -> ReceiveId {
        self.serial += 1;

        let slot = self.spaces[selector.space as usize].list.push(Wanted::new(&selector), self.serial, receive);
        ReceiveId { serial: self.serial, slot, space: selector.space }
    }

    /// Removes the oldest receive that selects `envelope`.
    #[inline(always)]
    pub fn take(&mut self, envelope: &Envelope) -> Option<(Selector, R)> {
        let (space, tag, source) = (envelope.label.space, envelope.label.tag, envelope.source.0);
        let queue = &mut self.spaces[space as usize];
        let first = queue.list.first();
        let slot = if queue.list.get(first)?.key.selects(tag, source) { first } else { queue.search(tag, source)? };
        queue.remove(slot, space)
    }

    /// Removes a receive, if it still waits.
    pub fn remove(&mut self, id: ReceiveId) -> Option<(Selector, R)> {
        let slot = self.slot_of(id)?;
        self.spaces[id.space as usize].remove(slot, id.space)
    }

    #[inline]
    pub(crate) fn slot_of(&self, id: ReceiveId) -> Option<Slot> {
        let queue = &self.spaces[id.space as usize];
        let slot = queue.moved.binary_search(&id.serial).map_or(id.slot, |slot| slot as Slot);
        queue.list.get(slot).filter(|node| node.serial == id.serial && node.value.is_some()).map(|_| slot)
    }

    /// The receives that `wanted` picks, oldest first. It visits them all: for rare events.
    pub fn find(&self, mut wanted: impl FnMut(&Selector, &R) -> bool) -> Vec<ReceiveId> {
        let mut found = Vec::new();
        for space in Space::ALL {
            for (slot, node) in self.spaces[space as usize].list.iter() {
                if node.value.as_ref().is_some_and(|receive| wanted(&node.key.selector(space), receive)) {
                    found.push(ReceiveId { serial: node.serial, slot, space });
                }
            }
        }
        found.sort_by_key(|id| id.serial);
        found
    }

    /// The oldest receive for which `key_of`, which must be the same at every call, gives `key`. The index is made
    /// here, so posting and matching pay nothing for it, and no receive is visited twice.
    pub fn oldest_with(&mut self, key: u64, key_of: impl Fn(&R) -> Option<u64>) -> Option<ReceiveId> {
        let len: usize = self.spaces.iter().map(|queue| queue.list.len()).sum();
        if self.by_key.len() > 2 * len {
            self.by_key.clear();
            self.keyed = 0;
        }
        let few = len <= FEW;
        let after = if few { 0 } else { std::mem::replace(&mut self.keyed, self.serial) };
        let newer = Space::ALL.into_iter().flat_map(|space| self.spaces[space as usize].newer_than(after, space));
        let newer = newer.filter_map(|(id, receive)| Some(((key_of(receive)?, id.serial), id)));
        if few {
            return newer.filter(|&((other, _), _)| other == key).min_by_key(|&(place, _)| place).map(|(_, id)| id);
        }
        self.by_key.extend(newer);
        loop {
            let (&place, &id) = self.by_key.range((key, 0)..=(key, u64::MAX)).next()?;
            if self.slot_of(id).is_some() {
                return Some(id);
            }
            self.by_key.remove(&place);
        }
    }

    #[cfg(test)]
    pub(super) fn slots(&self) -> usize {
        self.spaces.iter().map(|queue| queue.list.slots()).sum()
    }
}

/// Stands for [`Queue::others`] in [`Wanted::index`].
const OTHERS: u8 = u8::MAX;

/// The receives of one space. Each one behind the frontier is in exactly one index.
struct Queue<R> {
    list: List<Wanted, R>,
    frontier: Frontier,
    indexes: Vec<Index>,
    /// One ring of the receives whose shape found no room in `indexes`.
    others: Index,
    /// The serial that the last compaction put in each slot, for the ids given out before it.
    moved: Vec<u64>,
}

impl<R> Queue<R> {
    fn new() -> Self {
        Self {
            list: List::default(),
            frontier: Frontier::default(),
            indexes: Vec::new(),
            others: Index::new(Shape::BLIND),
            moved: Vec::new(),
        }
    }

    /// The receives with a serial above `serial`, newest first.
    fn newer_than(&self, serial: u64, space: Space) -> impl Iterator<Item = (ReceiveId, &R)> {
        let mut slot = NONE;
        std::iter::from_fn(move || {
            slot = self.list.before(slot);
            let node = self.list.get(slot).filter(|node| node.serial > serial)?;
            Some((ReceiveId { serial: node.serial, slot, space }, node.value.as_ref()?))
        })
    }

    #[inline(never)]
    fn search(&mut self, tag: u64, source: u32) -> Option<Slot> {
        if self.list.len() <= FEW {
            return self.list.iter().skip(1).find(|(_, node)| node.key.selects(tag, source)).map(|(slot, _)| slot);
        }
        self.search_indexes(tag, source).or_else(|| self.search_beyond_frontier(tag, source))
    }

    #[inline]
    fn search_indexes(&self, tag: u64, source: u32) -> Option<Slot> {
        let older = |a: Slot, b: Slot| self.list[a].serial < self.list[b].serial;
        let oldest =
            |index: &Index| index.oldest(index.shape.key(tag, source), |slot| self.list[slot].key.key(index.shape));
        let hits = self.indexes.iter().filter_map(oldest);
        let best = hits.reduce(|a, b| if older(a, b) { a } else { b });
        if self.others.is_empty() {
            return best;
        }
        let others = self.others.all(Shape::BLIND.key(tag, source));
        let mut rivals = others.take_while(|&slot| best.is_none_or(|best| older(slot, best)));
        rivals.find(|&slot| self.list[slot].key.selects(tag, source)).or(best)
    }

    /// Indexes each receive that it passes, so that none is passed twice.
    fn search_beyond_frontier(&mut self, tag: u64, source: u32) -> Option<Slot> {
        loop {
            let slot = self.list.after(self.frontier.last);
            let node = self.list.get(slot)?;
            if node.key.selects(tag, source) {
                return Some(slot);
            }
            self.frontier.advance(slot, node);
            let number = self.index_for(node.key.shape());
            self.list[slot].key.index = number;
            let index = self.indexes.get_mut(usize::from(number)).unwrap_or(&mut self.others);
            let shape = index.shape;
            index.insert(slot, |slot| self.list[slot].key.key(shape));
        }
    }

    fn index_for(&mut self, shape: Shape) -> u8 {
        let known = self.indexes.iter().position(|index| index.shape == shape);
        if let Some(number) = known.or_else(|| self.indexes.iter().position(Index::is_empty)) {
            self.indexes[number].shape = shape;
            return number as u8;
        }
        // Every search visits every index, so they are few. Wide wildcards must not crowd out the
        // tags that are exact but for protocol bits, and the two exact shapes always have room.
        let room = match shape.ignore.count_ones() {
            0 => usize::MAX,
            1..=8 => 12,
            _ => 6,
        };
        if self.indexes.len() >= room {
            return OTHERS;
        }
        self.indexes.push(Index::new(shape));
        (self.indexes.len() - 1) as u8
    }

    #[inline(always)]
    fn remove(&mut self, slot: Slot, space: Space) -> Option<(Selector, R)> {
        if self.frontier.leave(slot, &self.list) {
            self.unindex(slot);
        }
        let slot = if self.list.wasteful() { self.compact(slot) } else { slot };
        self.list.remove(slot).map(|(wanted, receive)| (wanted.selector(space), receive))
    }

    #[inline(never)]
    fn unindex(&mut self, slot: Slot) {
        let wanted = &self.list[slot].key;
        let index = self.indexes.get_mut(usize::from(wanted.index)).unwrap_or(&mut self.others);
        index.remove(slot, wanted.key(index.shape));
    }

    /// Returns where the entry in `slot` went.
    #[cold]
    fn compact(&mut self, slot: Slot) -> Slot {
        let mut list = std::mem::take(&mut self.list);
        let slot = list.compact(slot);
        let moved = list.iter().map(|(_, node)| node.serial).collect();
        *self = Self { list, moved, ..Self::new() };
        slot
    }
}
