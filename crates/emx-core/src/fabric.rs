//! What only the libfabric provider asks for. Each call is the engine's of that name.

use crate::Guard;

impl<S> Guard<'_, S> {
    /// Cancels the oldest unmatched receive whose context begins with `word`. Returns whether there was one.
    pub fn cancel_receive_with(&mut self, word: u64) -> bool {
        self.with_engine(|engine, _| engine.cancel_receive_with(word))
    }
}
