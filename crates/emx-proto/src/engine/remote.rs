//! The calls for windows and remote memory.

use emx_wire::{Action, Request};

use super::Engine;
use crate::memory::{gather, scatter, transcribe};
use crate::{Access, Buffer, Context, Error, Io, Outcome, PeerId, Rights, Verb};

impl<B: Buffer> Engine<B> {
    /// Lets every peer use `memory` under `key`. Notices of puts with data come under `context`.
    pub fn open_window(&mut self, key: u64, memory: B, rights: Rights, context: Context) -> Result<(), Error> {
        self.shared.open_window(key, memory, rights, context)
    }

    /// Denies further accesses to a window. Those that have begun go on, so it says whether the memory is free;
    /// if not, ask again after an event.
    pub fn close_window(&mut self, key: u64) -> bool {
        self.shared.close_window(key)
    }

    /// Unless it is refused, exactly one completion follows, once the peer has carried the access out. Accesses to
    /// one peer begin in the order posted, and one of up to [`Request::INLINE_MAX`] bytes ends before the next begins.
    pub fn access(
        &mut self,
        io: &mut impl Io,
        peer: PeerId,
        access: &Access,
        buffer: B,
        context: Context,
    ) -> Result<(), Error> {
        if self.shared.closing {
            return Err(Error::Closed);
        }
        let request = access.request(buffer.size())?;
        let operands = if let Verb::Atomic { operands, .. } = &access.verb { operands.bytes() } else { &[] };
        if self.local.peer == Some(peer) {
            self.access_own(peer, &request, operands, buffer, context);
        } else {
            let session = self.peers.connected(&mut self.shared, io, peer)?;
            session.ask(&mut self.shared, io, (request, operands, access.inject), buffer, context)?;
        }
        self.shared.counters.accesses_made += 1;
        Ok(())
    }

    fn access_own(&mut self, peer: PeerId, request: &Request, operands: &[u8], mut buffer: B, context: Context) {
        let shared = &mut self.shared;
        let outcome = shared.grant(request).map(|mut range| match request.action {
            Action::Put(_) => {
                transcribe(&mut range, buffer.size(), |offset, out| gather(&buffer, offset, out));
                shared.notify(peer, request, range);
            }
            Action::Get => transcribe(&mut buffer, range.size(), |offset, out| gather(&range, offset, out)),
            Action::Atomic { .. } => {
                let old = &mut [0; Request::ATOMIC_MAX][..request.reply_len()];
                shared.carry_out(peer, request, range, operands, old);
                scatter(&mut buffer, 0, old);
            }
        });
        let outcome = outcome.map_or_else(|denial| Outcome::Failed(Error::Denied(denial)), |()| Outcome::Accessed);
        shared.complete(context, buffer, outcome);
    }

    /// Ends an access at once, although the peer may still carry it out. A long put or get whose body is moving
    /// goes on to its end instead. It visits all accesses, and returns whether it ended one.
    pub fn cancel_access(&mut self, context: Context) -> bool {
        let mut asked = self.shared.remote.asked.iter();
        let found = asked.find(|(_, asked)| asked.context == context && asked.buffer.is_some()).map(|(key, _)| key);
        found.map(|key| self.shared.answer(key, Outcome::Failed(Error::Cancelled), &[])).is_some()
    }
}
