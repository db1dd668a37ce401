//! Messages that wait for a receive.

use emx_wire::Space;

use super::FEW;
use super::index::Index;
use super::key::{Arrived, Shape, Wanted};
use super::list::{Frontier, List, Slot};
use crate::{Envelope, Selector};

/// Every removal visits every view, so they are few. An MPI uses five shapes at most: any tag or
/// one, from any source or one, and its own acknowledgements.
const MAX_VIEWS: usize = 6;

/// About how many entries can be walked in the time that it takes to index one.
const INDEX_COST: usize = 8;

/// Messages that wait for a receive.
pub struct Unexpected<M> {
    pub(super) spaces: [Queue<M>; Space::ALL.len()],
    serial: u64,
}

impl<M> Default for Unexpected<M> {
    fn default() -> Self {
        Self { spaces: Space::ALL.map(|_| Queue::new()), serial: 0 }
    }
}

impl<M> Unexpected<M> {
    /// How many messages wait, in all spaces.
    pub fn len(&self) -> usize {
        self.spaces.iter().map(|queue| queue.list.len()).sum()
    }

    /// Whether no message waits.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// For each space: 0 if it is empty, or else a number that each new message raises.
    #[inline]
    pub fn generations(&self) -> [u64; Space::ALL.len()] {
        self.spaces.each_ref().map(|queue| if queue.list.len() == 0 { 0 } else { self.serial })
    }

    /// Those of all the messages, the oldest of a space first.
    pub fn envelopes(&self) -> impl Iterator<Item = Envelope> {
        let of = |space| self.spaces[space as usize].list.iter().map(move |(_, node)| node.key.envelope(space));
        emx_wire::Space::ALL.into_iter().flat_map(of)
    }

    /// The generation that the oldest message selected gave its space when it came.
    pub fn generation_of(&mut self, selector: &Selector) -> Option<u64> {
        let queue = &mut self.spaces[selector.space as usize];
        queue.oldest(selector).map(|slot| queue.list[slot].serial)
    }

    /// Adds a message, as the newest.
    #[inline]
    pub fn push(&mut self, envelope: Envelope, message: M) {
        self.serial += 1;
        self.spaces[envelope.label.space as usize].list.push(Arrived::new(&envelope), self.serial, message);
    }

    /// The oldest message selected.
    #[inline]
    pub fn peek(&mut self, selector: &Selector) -> Option<Envelope> {
        let queue = &mut self.spaces[selector.space as usize];
        queue.oldest(selector).map(|slot| queue.list[slot].key.envelope(selector.space))
    }

    /// Removes the oldest message selected.
    #[inline(always)]
    pub fn take(&mut self, selector: &Selector) -> Option<(Envelope, M)> {
        if self.spaces[selector.space as usize].list.len() == 0 { None } else { self.take_oldest(selector) }
    }

    fn take_oldest(&mut self, selector: &Selector) -> Option<(Envelope, M)> {
        let queue = &mut self.spaces[selector.space as usize];
        let slot = queue.oldest(selector)?;
        queue.remove(slot).map(|(arrived, message)| (arrived.envelope(selector.space), message))
    }

    #[cfg(test)]
    pub(super) fn slots(&self) -> usize {
        self.spaces.iter().map(|queue| queue.list.slots()).sum()
    }
}

/// The messages behind a frontier, as selectors of one shape see them.
struct View {
    index: Index,
    frontier: Frontier,
    /// The value of [`Queue::searches`] when it last served.
    used: u64,
}

/// The messages of one space.
pub(super) struct Queue<M> {
    pub list: List<Arrived, M>,
    views: Vec<View>,
    searches: u64,
    /// Entries walked for want of a view, since one was last replaced.
    walked: usize,
}

impl<M> Queue<M> {
    fn new() -> Self {
        Self { list: List::default(), views: Vec::new(), searches: 0, walked: 0 }
    }

    #[inline]
    pub fn oldest(&mut self, selector: &Selector) -> Option<Slot> {
        let first = self.list.first();
        let Arrived { tag, source, .. } = self.list.get(first)?.key;
        if Wanted::new(selector).selects(tag, source) { Some(first) } else { self.search(selector) }
    }

    #[inline(never)]
    fn search(&mut self, selector: &Selector) -> Option<Slot> {
        let wanted = Wanted::new(selector);
        let selects = |arrived: &Arrived| wanted.selects(arrived.tag, arrived.source);
        if self.list.len() <= FEW {
            return self.list.iter().skip(1).find(|(_, node)| selects(&node.key)).map(|(slot, _)| slot);
        }
        let shape = wanted.shape();
        let known = self.views.iter().position(|view| view.index.shape == shape);
        let Some(number) = known.or_else(|| self.add_view(shape)) else {
            let mut walk = self.list.iter().inspect(|_| self.walked += 1);
            return walk.find(|(_, node)| selects(&node.key)).map(|(slot, _)| slot);
        };
        self.searches += 1;
        let view = &mut self.views[number];
        view.used = self.searches;
        let key_of = |slot| self.list[slot].key.key(shape);
        if let Some(slot) = view.index.oldest(wanted.key(shape), key_of) {
            return Some(slot);
        }
        // Index each message that is passed, so that none is passed twice.
        loop {
            let slot = self.list.after(view.frontier.last);
            let node = self.list.get(slot)?;
            if selects(&node.key) {
                return Some(slot);
            }
            view.index.insert(slot, key_of);
            view.frontier.advance(slot, node);
        }
    }

    /// A view in use is replaced only after walking has cost as much as building one, so that
    /// many shapes in turn cost little more than a plain list.
    #[cold]
    fn add_view(&mut self, shape: Shape) -> Option<usize> {
        if let Some(number) = self.views.iter().position(|view| view.index.is_empty()) {
            // Nothing is behind its frontier, so it suits any shape.
            self.views[number].index.shape = shape;
            return Some(number);
        }
        if self.views.len() == MAX_VIEWS {
            if self.walked < INDEX_COST * self.list.len() {
                return None;
            }
            self.walked = 0;
            let stalest = (0..MAX_VIEWS).min_by_key(|&number| self.views[number].used)?;
            self.views.swap_remove(stalest);
        }
        self.views.push(View { index: Index::new(shape), frontier: Frontier::default(), used: 0 });
        Some(self.views.len() - 1)
    }

    #[inline]
    pub fn remove(&mut self, mut slot: Slot) -> Option<(Arrived, M)> {
        for view in &mut self.views {
            if view.frontier.leave(slot, &self.list) {
                view.index.remove(slot, self.list[slot].key.key(view.index.shape));
            }
        }
        if self.list.wasteful() {
            slot = self.list.compact(slot);
            self.views.clear();
        }
        self.list.remove(slot)
    }
}
