//! Selectors and envelopes as the queues keep them, and the keys that they are indexed by.
//!
//! The kept forms are smaller, and are built field by field: a copy of a whole struct that was
//! just written in parts stalls the processor for longer than all the rest of a match takes.

use emx_wire::{Label, Space};

use crate::{Envelope, Order, PeerId, Selector};

/// What a selector looks at. For selectors of one shape, selecting is equality of keys.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Shape {
    pub ignore: u64,
    by_source: bool,
}

impl Shape {
    /// Gives everything the same key.
    pub const BLIND: Self = Self { ignore: u64::MAX, by_source: false };

    #[inline]
    pub fn key(self, tag: u64, source: u32) -> Key {
        Key { tag: tag & !self.ignore, source: if self.by_source { source } else { 0 } }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Key {
    tag: u64,
    source: u32,
}

impl Key {
    /// Folds wide products, since tags may differ in their high bits alone. The factors are the
    /// fractions of the golden ratio and of the root of 3.
    #[inline]
    pub fn hash(self) -> u32 {
        let fold = |word: u64, factor: u128| {
            let product = u128::from(word) * factor;
            product as u64 ^ (product >> 64) as u64
        };
        fold(fold(self.tag, 0x9e37_79b9_7f4a_7c15) ^ u64::from(self.source), 0xbb67_ae85_84ca_a73b) as u32
    }
}

/// A selector, less its space.
#[derive(Clone, Copy, Default)]
pub(super) struct Wanted {
    tag: u64,
    ignore: u64,
    source: u32,
    by_source: bool,
    /// Which index holds a posted receive, once one does.
    pub index: u8,
}

impl Wanted {
    #[inline]
    pub fn new(selector: &Selector) -> Self {
        let (source, by_source) = (selector.source.map_or(0, |peer| peer.0), selector.source.is_some());
        Self { tag: selector.tag, ignore: selector.ignore, source, by_source, index: 0 }
    }

    #[inline]
    pub fn selector(&self, space: Space) -> Selector {
        Selector { source: self.by_source.then_some(PeerId(self.source)), space, tag: self.tag, ignore: self.ignore }
    }

    #[inline]
    pub fn selects(&self, tag: u64, source: u32) -> bool {
        (self.tag ^ tag) & !self.ignore == 0 && (self.source == source || !self.by_source)
    }

    #[inline]
    pub fn shape(&self) -> Shape {
        Shape { ignore: self.ignore, by_source: self.by_source }
    }

    #[inline]
    pub fn key(&self, shape: Shape) -> Key {
        shape.key(self.tag, self.source)
    }
}

/// An envelope, less its space.
#[derive(Clone, Copy, Default)]
pub(super) struct Arrived {
    pub tag: u64,
    len: u64,
    data: u64,
    pub source: u32,
    /// With whether there is data in its lowest bit.
    order: u32,
}

impl Arrived {
    #[inline]
    pub fn new(envelope: &Envelope) -> Self {
        let Envelope { source: PeerId(source), label: Label { tag, data, .. }, len, order } = *envelope;
        Self { tag, len, data: data.unwrap_or(0), source, order: order.0 | u32::from(data.is_some()) }
    }

    #[inline]
    pub fn envelope(&self, space: Space) -> Envelope {
        let label = Label { space, tag: self.tag, data: (self.order & 1 != 0).then_some(self.data) };
        Envelope { source: PeerId(self.source), label, len: self.len, order: Order(self.order & !1) }
    }

    #[inline]
    pub fn key(&self, shape: Shape) -> Key {
        shape.key(self.tag, self.source)
    }
}
