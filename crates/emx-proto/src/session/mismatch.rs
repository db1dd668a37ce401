//! Ends a session whose peer differs over the key.

use std::time::Duration;

use emx_wire::Mismatch;

use super::Session;
use crate::seal::mismatch_text;
use crate::shared::Shared;
use crate::{Buffer, Error, Io, Time};

/// Whoever has the peer's address and sees a hello can turn it away, with no key. The real peer
/// gets this long to welcome it all the same.
const GRACE: Duration = Duration::from_millis(100);

impl<B: Buffer> Session<B> {
    /// The peer has turned a hello away.
    pub fn on_mismatch(&mut self, shared: &mut Shared<B>, io: &mut impl Io, mismatch: Mismatch) {
        if !self.has_met() {
            shared.seal.mismatches.entry(self.peer).or_insert((mismatch, io.now()));
        }
    }

    /// Ends the session, if it has been turned away and no welcome has come since.
    pub(super) fn heed_mismatch(&mut self, shared: &mut Shared<B>, io: &mut impl Io, now: Time) {
        if let Some(&(mismatch, since)) = shared.seal.mismatches.get(&self.peer)
            && now - since >= GRACE
        {
            let text = mismatch_text(&self.name(), mismatch, false);
            io.warn(&text);
            self.end(shared, io, Error::Incompatible(text.into()));
        }
    }
}
