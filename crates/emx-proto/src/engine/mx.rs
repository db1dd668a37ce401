//! What only the MX interface asks for.

use std::time::Duration;

use super::{Claim, Engine};
use crate::health::Timeouts;
use crate::message::Held;
use crate::{Buffer, Cursor, Envelope, Error, Io, PeerId, Selector};

impl<B: Buffer> Engine<B> {
    /// From now on, where a receive is too short for a send that waited for it, the buffer in the
    /// send's completion is only the part that was taken.
    pub fn report_cuts(&mut self) {
        self.shared.store.reports_cuts = true;
    }

    /// Replaces [`crate::Config::peer_timeout`].
    pub fn set_peer_timeout(&mut self, timeout: Option<Duration>) {
        self.shared.timeouts = Timeouts { silence: timeout, patient: false };
    }

    /// Gives one peer a timeout of its own, or with `None` the common one again.
    pub fn limit_silence(&mut self, io: &mut impl Io, peer: PeerId, timeout: Option<Duration>) {
        if let Some(session) = self.peers.session_mut(peer) {
            session.limit_silence(&mut self.shared, io.now(), timeout);
        }
    }

    /// Ends the pending sends to `peer` with [`Error::Cancelled`], and the receives that its
    /// messages have matched with [`Error::Withdrawn`]. The session goes on.
    pub fn abandon(&mut self, io: &mut impl Io, peer: PeerId) {
        if let Some(session) = self.peers.session_mut(peer) {
            session.cancel_sends(&mut self.shared, io, |_| true);
            session.abandon_matched(&mut self.shared, io);
        } else if self.is_self(peer) {
            self.loopback.cancel(&mut self.shared.store, &Error::Cancelled, |_| true);
        }
    }

    /// The oldest unexpected message that `cursor` has not passed, and whether its body, which
    /// came with its envelope, has been copied into `data`.
    pub fn show_next(&self, cursor: &mut Cursor, data: &mut Vec<u8>) -> Option<(Envelope, bool)> {
        let (envelope, held) = self.shared.store.unexpected.show_next(cursor)?;
        let body = match held {
            Held::Tiny(bytes) => &bytes[..],
            Held::Whole(block) => &block[..],
            _ => return Some((envelope, false)),
        };
        data.clear();
        data.extend_from_slice(&body[..envelope.len as usize]);
        Some((envelope, true))
    }

    /// Moves `cursor` past the message last shown, and claims that if asked to.
    pub fn pass_shown(&mut self, cursor: &mut Cursor, claim: bool) -> Option<Claim> {
        let message = self.shared.store.unexpected.pass_shown(cursor, claim)?;
        Some(Claim(self.shared.store.claimed.insert(message)))
    }

    /// As [`Engine::probe`], for the messages that `cursor` has passed.
    pub fn probe_passed(&mut self, selector: &Selector, cursor: Cursor) -> Option<Envelope> {
        self.shared.store.unexpected.peek_passed(selector, cursor)
    }
}
