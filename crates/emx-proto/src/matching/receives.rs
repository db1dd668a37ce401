//! Receives that wait for a message.

use std::collections::BTreeMap;

use emx_wire::Space;

use super::FEW;
use super::index::Index;
use super::key::{Shape, Wanted};
use super::list::{Frontier, List, NONE, Node, Slot};
use crate::{Context, Envelope, Selector};

/// Receives that wait for a message.
pub struct Receives<R> {
    spaces: [Queue<R>; Space::ALL.len()],
    serial: u64,
}

impl<R> Default for Receives<R> {
    fn default() -> Self {
        Self { spaces: Space::ALL.map(|_| Queue::new()), serial: 0 }
    }
}

impl<R> Receives<R> {
    /// Adds a receive, as the newest.
    #[inline]
    pub fn push(&mut self, selector: Selector, receive: R) {
        self.serial += 1;
        self.spaces[selector.space as usize].list.push(Wanted::new(&selector), self.serial, receive);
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

    /// Removes a receive that has `context`. `context_of` must be the same at every call.
    pub fn remove(&mut self, context: Context, context_of: impl Fn(&R) -> Context) -> Option<(Selector, R)> {
        self.spaces.iter_mut().zip(Space::ALL).find_map(|(queue, space)| {
            let slot = queue.find(context, &context_of)?;
            queue.remove(slot, space)
        })
    }

    /// Removes the receives that `chosen` picks, the oldest of a space first. It visits them all: for rare events.
    pub fn remove_all(&mut self, chosen: impl Fn(&Selector, &R) -> bool) -> Vec<R> {
        let mut removed = Vec::new();
        for (queue, space) in self.spaces.iter_mut().zip(Space::ALL) {
            let mut slot = queue.list.first();
            while let Some(Node { key, value: Some(receive), .. }) = queue.list.get(slot) {
                let next = queue.list.after(slot);
                if chosen(&key.selector(space), receive) {
                    queue.unindex(slot);
                    removed.extend(queue.list.remove(slot).map(|(_, receive)| receive));
                }
                slot = next;
            }
            if queue.list.wasteful() {
                queue.compact(NONE);
            }
        }
        removed
    }

    /// All of them, the oldest of a space first.
    pub fn iter(&self) -> impl Iterator<Item = (Selector, &R)> {
        self.spaces.iter().zip(Space::ALL).flat_map(|(queue, space)| {
            queue.list.iter().filter_map(move |(_, node)| Some((node.key.selector(space), node.value.as_ref()?)))
        })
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
    /// For [`Queue::find`]: the receives up to serial `known`, by context and serial. Some may have left since.
    by_context: BTreeMap<(Context, u64), Slot>,
    known: u64,
}

impl<R> Queue<R> {
    fn new() -> Self {
        Self {
            list: List::default(),
            frontier: Frontier::default(),
            indexes: Vec::new(),
            others: Index::new(Shape::BLIND),
            by_context: BTreeMap::new(),
            known: 0,
        }
    }

    /// The oldest receive with `context`, which must then be removed. The index is made here, so posting and matching pay
    /// nothing for it.
    fn find(&mut self, context: Context, context_of: impl Fn(&R) -> Context) -> Option<Slot> {
        if self.by_context.len() > 2 * self.list.len() {
            self.by_context.clear();
            self.known = 0;
        }
        let context_of = |node: &Node<Wanted, R>| node.value.as_ref().map(&context_of);
        let near = self.list.iter().take(FEW).find(|(_, node)| context_of(node) == Some(context));
        if near.is_some() || self.list.len() <= FEW {
            return near.map(|(slot, _)| slot);
        }
        let mut slot = self.list.before(NONE);
        let known = std::mem::replace(&mut self.known, self.list[slot].serial);
        while let Some(node) = self.list.get(slot).filter(|node| node.serial > known) {
            self.by_context.insert((context_of(node)?, node.serial), slot);
            slot = self.list.before(slot);
        }
        loop {
            let (&(_, serial), &slot) = self.by_context.range((context, 0)..=(context, u64::MAX)).next()?;
            self.by_context.remove(&(context, serial));
            if self.list[slot].serial == serial && self.list[slot].value.is_some() {
                return Some(slot);
            }
        }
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
        self.unindex(slot);
        let slot = if self.list.wasteful() { self.compact(slot) } else { slot };
        self.list.remove(slot).map(|(wanted, receive)| (wanted.selector(space), receive))
    }

    #[inline(always)]
    fn unindex(&mut self, slot: Slot) {
        if self.frontier.leave(slot, &self.list) {
            self.leave_index(slot);
        }
    }

    #[inline(never)]
    fn leave_index(&mut self, slot: Slot) {
        let wanted = &self.list[slot].key;
        let index = self.indexes.get_mut(usize::from(wanted.index)).unwrap_or(&mut self.others);
        index.remove(slot, wanted.key(index.shape));
    }

    /// Returns where the entry in `slot` went.
    #[cold]
    fn compact(&mut self, slot: Slot) -> Slot {
        let mut list = std::mem::take(&mut self.list);
        let slot = list.compact(slot);
        *self = Self { list, ..Self::new() };
        slot
    }
}
