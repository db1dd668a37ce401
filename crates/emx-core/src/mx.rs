//! What only the MX interface asks for. Each call is the engine's of that name.

use std::time::Duration;

use crate::{Claim, Cursor, Envelope, Guard, PeerId, Selector};

impl<S> Guard<'_, S> {
    /// Makes the buffer in a completed send only as long as its receive took.
    pub fn report_cuts(&mut self) {
        self.with_engine(|engine, _| engine.report_cuts());
    }

    /// Replaces `EMX_PEER_TIMEOUT`.
    pub fn set_peer_timeout(&mut self, timeout: Option<Duration>) {
        self.with_engine(|engine, _| engine.set_peer_timeout(timeout));
    }

    /// Gives one peer a timeout of its own, or with `None` the common one again.
    pub fn limit_silence(&mut self, peer: PeerId, timeout: Option<Duration>) {
        self.with_engine(|engine, output| engine.limit_silence(output, peer, timeout));
    }

    /// Fails the pending sends to `peer`, and the receives that its messages have matched.
    pub fn abandon(&mut self, peer: PeerId) {
        self.with_engine(|engine, output| engine.abandon(output, peer));
    }

    /// The oldest unexpected message that `cursor` has not passed, and whether `data` is its body.
    pub fn show_next(&mut self, cursor: &mut Cursor, data: &mut Vec<u8>) -> Option<(Envelope, bool)> {
        self.with_engine(|engine, _| engine.show_next(cursor, data))
    }

    /// Moves `cursor` past the message last shown, and claims that if asked to.
    pub fn pass_shown(&mut self, cursor: &mut Cursor, claim: bool) -> Option<Claim> {
        self.with_engine(|engine, _| engine.pass_shown(cursor, claim))
    }

    /// As [`Guard::probe`], for the messages that `cursor` has passed.
    pub fn probe_passed(&mut self, selector: &Selector, cursor: Cursor) -> Option<Envelope> {
        self.with_engine(|engine, _| engine.probe_passed(selector, cursor))
    }
}
