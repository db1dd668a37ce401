//! Pairs messages with receives: the oldest receive takes a message, and a receive takes the
//! oldest message.
#![allow(unused, missing_docs)]

use crate::{Envelope, PeerId, Selector};

/// Names a posted receive. It names nothing once that receive has left the queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ReceiveId(u32, u32);

/// Receives that wait for a message.
pub struct Receives<R>(Vec<R>);

impl<R> Default for Receives<R> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<R> Receives<R> {
    pub fn push(&mut self, selector: Selector, receive: R) -> ReceiveId {
        todo!()
    }
    /// Removes the oldest receive that selects `envelope`.
    pub fn take(&mut self, envelope: &Envelope) -> Option<(Selector, R)> {
        todo!()
    }
    pub fn remove(&mut self, id: ReceiveId) -> Option<(Selector, R)> {
        todo!()
    }
    /// The receives that `wanted` picks, oldest first. It visits them all: for rare events.
    pub fn find(&self, wanted: impl FnMut(&Selector, &R) -> bool) -> Vec<ReceiveId> {
        todo!()
    }
}

/// Messages that wait for a receive.
pub struct Unexpected<M>(Vec<M>);

impl<M> Default for Unexpected<M> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<M> Unexpected<M> {
    pub fn len(&self) -> usize {
        todo!()
    }
    pub fn is_empty(&self) -> bool {
        todo!()
    }
    pub fn push(&mut self, envelope: Envelope, message: M) {
        todo!()
    }
    /// The oldest message selected.
    pub fn peek(&mut self, selector: &Selector) -> Option<Envelope> {
        todo!()
    }
    /// Removes the oldest message selected.
    pub fn take(&mut self, selector: &Selector) -> Option<(Envelope, M)> {
        todo!()
    }
}
