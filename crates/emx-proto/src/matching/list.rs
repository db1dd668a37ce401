//! Entries in order of arrival, any of which can leave in constant time.

/// A place in a [`List`], or [`NONE`].
pub(super) type Slot = u32;

/// Past the end of every list, so that one bounds check also finds the end.
pub(super) const NONE: Slot = Slot::MAX;

/// A list always keeps this many slots.
const KEPT: usize = 1 << 10;

/// A list with more slots than this gives them back as soon as it has drained. A smaller one first
/// waits to see whether the flood comes again.
const HUGE: usize = 1 << 18;

pub(super) struct Node<K, V> {
    pub key: K,
    /// Larger for later entries.
    pub serial: u64,
    /// `None` in a free slot.
    pub value: Option<V>,
}

/// Kept apart from the nodes, so that a removal from a long list finds its neighbours in the cache.
#[derive(Clone, Copy)]
struct Links {
    previous: Slot,
    /// In a free slot, the next free one.
    next: Slot,
}

pub(super) struct List<K, V> {
    nodes: Vec<Node<K, V>>,
    links: Vec<Links>,
    first: Slot,
    last: Slot,
    free: Slot,
    len: usize,
    /// Removals since the list was last well filled.
    calm: usize,
}

impl<K, V> Default for List<K, V> {
    fn default() -> Self {
        Self { nodes: Vec::new(), links: Vec::new(), first: NONE, last: NONE, free: NONE, len: 0, calm: 0 }
    }
}

impl<K: Copy + Default, V> List<K, V> {
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[cfg(test)]
    pub fn slots(&self) -> usize {
        self.nodes.capacity()
    }

    #[inline]
    pub fn get(&self, slot: Slot) -> Option<&Node<K, V>> {
        self.nodes.get(slot as usize)
    }

    #[inline]
    pub fn first(&self) -> Slot {
        self.first
    }

    /// The entry after `slot`, or the first where `slot` is [`NONE`].
    pub fn after(&self, slot: Slot) -> Slot {
        self.links.get(slot as usize).map_or(self.first, |links| links.next)
    }

    /// The entry before `slot`, or the last where `slot` is [`NONE`].
    pub fn before(&self, slot: Slot) -> Slot {
        self.links.get(slot as usize).map_or(self.last, |links| links.previous)
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (Slot, &Node<K, V>)> {
        let mut next = self.first;
        std::iter::from_fn(move || {
            let node = self.get(next)?;
            let after = self.after(next);
            Some((std::mem::replace(&mut next, after), node))
        })
    }

    #[inline]
    pub fn push(&mut self, key: K, serial: u64, value: V) {
        if self.free == NONE {
            self.grow();
        }
        let slot = self.free;
        let node = &mut self.nodes[slot as usize];
        node.key = key;
        node.serial = serial;
        // The slot is free, so there is nothing to drop; this spares the code that would check.
        std::mem::forget(node.value.replace(value));
        self.free = std::mem::replace(&mut self.links[slot as usize], Links { previous: self.last, next: NONE }).next;
        match self.links.get_mut(self.last as usize) {
            Some(last) => last.next = slot,
            None => self.first = slot,
        }
        self.last = slot;
        self.len += 1;
    }

    #[cold]
    fn grow(&mut self) {
        assert!(self.nodes.len() < NONE as usize, "more than 2^32 entries wait to be matched");
        self.free = self.nodes.len() as Slot;
        self.nodes.push(Node { key: K::default(), serial: 0, value: None });
        self.links.push(Links { previous: NONE, next: NONE });
    }

    /// `slot` must hold an entry.
    #[inline]
    pub fn remove(&mut self, slot: Slot) -> Option<(K, V)> {
        let links = &mut self.links[slot as usize];
        let Links { previous, next } = *links;
        links.next = std::mem::replace(&mut self.free, slot);
        match self.links.get_mut(previous as usize) {
            Some(links) => links.next = next,
            None => self.first = next,
        }
        match self.links.get_mut(next as usize) {
            Some(links) => links.previous = previous,
            None => self.last = previous,
        }
        self.len -= 1;
        let node = &mut self.nodes[slot as usize];

        Some((node.key, node.value.take()?))
    }

    /// Whether [`List::compact`] is due. Ask once for each removal.
    #[inline(always)]
    pub fn wasteful(&mut self) -> bool {
        let slots = self.nodes.len();
        if slots <= KEPT {
            return false;
        }
        // A full drain counts up to an eighth of the slots, so repeated floods keep their memory.
        self.calm = if self.len < slots / 8 { self.calm + 1 } else { 0 };
        self.calm > slots / 4 || (slots > HUGE && self.len < KEPT)
    }

    /// Gives back the free slots. The entries move to slots 0, 1, 2 and so on, in order.
    /// Returns where the entry in `slot` went.
    #[cold]
    pub fn compact(&mut self, slot: Slot) -> Slot {
        let moved = self.iter().take_while(|&(other, _)| other != slot).count() as Slot;
        let mut old = std::mem::take(self);
        self.nodes.reserve_exact(old.len.max(KEPT));
        self.links.reserve_exact(old.len.max(KEPT));
        while let Some(node) = old.nodes.get_mut(old.first as usize) {
            old.first = old.links[old.first as usize].next;
            if let Some(value) = node.value.take() {
                self.push(node.key, node.serial, value);
            }
        }
        moved
    }
}

impl<K, V> std::ops::Index<Slot> for List<K, V> {
    type Output = Node<K, V>;

    #[inline]
    fn index(&self, slot: Slot) -> &Node<K, V> {
        &self.nodes[slot as usize]
    }
}

impl<K, V> std::ops::IndexMut<Slot> for List<K, V> {
    #[inline]
    fn index_mut(&mut self, slot: Slot) -> &mut Node<K, V> {
        &mut self.nodes[slot as usize]
    }
}

/// Divides a list into its older entries, which are indexed, and the rest.
#[derive(Clone, Copy)]
pub(super) struct Frontier {
    /// The newest indexed entry.
    pub last: Slot,
    /// Entries with a lower serial are indexed.
    serial: u64,
}

impl Default for Frontier {
    fn default() -> Self {
        Self { last: NONE, serial: 0 }
    }
}

impl Frontier {
    /// Moves past the entry that follows `last`.
    pub fn advance<K, V>(&mut self, slot: Slot, node: &Node<K, V>) {
        *self = Self { last: slot, serial: node.serial + 1 };
    }

    /// Notes that an entry is about to leave, and says whether it is indexed.
    #[inline(always)]
    pub fn leave<K, V>(&mut self, slot: Slot, list: &List<K, V>) -> bool {
        let indexed = list[slot].serial < self.serial;
        if indexed && self.last == slot {
            self.last = list.links[slot as usize].previous;
        }
        indexed
    }
}
