//! What only the libfabric provider asks for. Each call is the engine's of that name.

use crate::{Address, Guard};

impl<S> Guard<'_, S> {
    /// Cancels the oldest unmatched receive whose context begins with `word`. Returns whether there was one.
    pub fn cancel_receive_with(&mut self, word: u64) -> bool {
        self.with_engine(|engine, _| engine.cancel_receive_with(word))
    }

    /// Has the peer at `address` forgotten once it is gone and its messages have been received, unless it is added again.
    pub fn release_peer(&mut self, address: &Address) {
        self.with_engine(|engine, output| engine.release_peer(output, address));
    }
}
