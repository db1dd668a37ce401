//! The calls that free peers.

use crate::{Endpoint, Error, Guard, PeerId};

impl<S> Guard<'_, S> {
    /// From now on, a peer that was never given to [`Guard::add_peer`] is forgotten once it is gone and its
    /// messages have been received. Its id is not used again, so ids are then no longer dense.
    pub fn forget_passing_peers(&mut self) {
        self.with_engine(|engine, _| engine.forget_passing_peers());
    }
}

impl<S: Send + 'static> Endpoint<S> {
    /// Closes towards one peer alone: cancels what is pending, waits for a bounded time until what was reported sent
    /// is delivered, drops the peer's unreceived messages, and forgets it. An error says why some was not delivered.
    pub fn remove_peer(&self, peer: PeerId) -> Result<(), Error> {
        self.lock().with_engine(|engine, output| engine.remove_peer(output, peer))?;
        let removed = |guard: &mut Guard<'_, S>| guard.with_engine(|engine, output| engine.removed(output, peer));
        self.wait(None, removed).unwrap_or(Ok(()))
    }
}
