//! The calls for windows, and those for accesses that are rare.

use crate::{Context, Error, Guard, Memory, Rights};

impl<S> Guard<'_, S> {
    /// Lets every peer use `memory` under `key`, until [`Guard::close_window`] says that it is free or the endpoint
    /// has closed. A put with data gives a completion under `context`, an [`crate::Outcome::Notice`].
    pub fn open_window(&mut self, key: u64, memory: Memory, rights: Rights, context: Context) -> Result<(), Error> {
        self.with_engine(|engine, _| engine.open_window(key, memory, rights, context))
    }

    /// Denies further accesses to a window. Those that have begun go on, so it says whether the memory is free;
    /// if not, wait and ask again.
    pub fn close_window(&mut self, key: u64) -> bool {
        self.with_engine(|engine, _| engine.close_window(key))
    }

    /// `true`: its completion, [`Error::Cancelled`], is queued, although the peer may still carry it out. `false`:
    /// it has ended, or is a long put or get, which completes as usual.
    pub fn cancel_access(&mut self, context: Context) -> bool {
        self.with_engine(|engine, _| engine.cancel_access(context))
    }
}
