//! The calls for windows and remote memory.

use super::Engine;
use crate::message::Loopback;
use crate::{Access, Buffer, Context, Error, Io, PeerId, Rights, Verb};

impl<B: Buffer> Engine<B> {
    /// Lets every peer use `memory` under `key`. Notices of puts with data come under `context`.
    pub fn open_window(&mut self, key: u64, memory: B, rights: Rights, context: Context) -> Result<(), Error> {
        if self.closing {
            return Err(Error::Closed);
        }
        self.shared.store.rma.open_window(key, memory, rights, context)
    }

    /// Denies further accesses to a window. Those that have begun go on, so it says whether the memory is free;
    /// if not, ask again after an event.
    pub fn close_window(&mut self, key: u64) -> bool {
        self.shared.store.rma.close_window(key)
    }

    /// Gives `count` each window's key, and how many reads and writes of it have ended since the last call. The first
    /// call starts the counting, and from then on each is an event.
    pub fn take_accesses(&mut self, mut count: impl FnMut(u64, [u64; 2])) {
        self.shared.store.completions.take_accesses().for_each(|(key, ended)| count(key, ended));
    }

    /// Unless it is refused, exactly one completion follows, once the peer has carried the access out. Accesses to
    /// one peer begin in the order posted, and one of up to [`emx_wire::Request::INLINE_MAX`] bytes ends before the next begins.
    pub fn access(
        &mut self,
        io: &mut impl Io,
        peer: PeerId,
        access: &Access,
        buffer: B,
        context: Context,
    ) -> Result<(), Error> {
        if self.closing {
            return Err(Error::Closed);
        }
        let request = access.request(buffer.size())?;
        let operands = if let Verb::Atomic { operands, .. } = &access.verb { operands.bytes() } else { &[] };
        if self.is_self(peer) {
            Loopback::access(&mut self.shared.store, peer, &request, operands, buffer, context);
        } else {
            let session = self.peers.connected(&mut self.shared, io, peer)?;
            session.ask(&mut self.shared, io, (request, operands, access.inject), buffer, context)?;
        }
        self.shared.store.counters.accesses_made += 1;
        Ok(())
    }

    /// Ends an access at once, although the peer may still carry it out. A long put or get whose body is moving
    /// goes on to its end instead. It visits all accesses, and returns whether it ended one.
    pub fn cancel_access(&mut self, context: Context) -> bool {
        self.shared.store.rma.cancel(&mut self.shared.store.completions, context)
    }
}
