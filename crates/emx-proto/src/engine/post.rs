//! The operations that callers post.

use emx_wire::Label;

use super::{Claim, Engine};
use crate::session::{Send, Session};
use crate::shared::{Held, Receive};
use crate::{Buffer, Context, EAGER_MAX, Envelope, Error, Io, PeerId, Posted, ReceiveId, Selector, SendMode};

impl<B: Buffer> Engine<B> {
    /// After `Done` or an error, the buffer has been dropped.
    #[inline(always)]
    pub fn send(
        &mut self,
        io: &mut impl Io,
        peer: PeerId,
        label: Label,
        buffer: B,
        mode: SendMode,
        context: Context,
    ) -> Result<Posted, Error> {
        let len = buffer.size();
        let brief = |session: &mut Session<B>| {
            !session.is_closing() && session.send_brief(&mut self.shared, io, &label, &buffer)
        };
        let posted = match mode != SendMode::Sync && self.peers.session_mut(peer).is_some_and(brief) {
            true => Posted::Done,
            false => self.send_otherwise(io, peer, Send { label, buffer, mode, context })?,
        };
        self.shared.counters.messages_sent += 1;
        self.shared.counters.bytes_sent += len as u64;
        Ok(posted)
    }

    #[inline(never)]
    fn send_otherwise(&mut self, io: &mut impl Io, peer: PeerId, send: Send<B>) -> Result<Posted, Error> {
        if self.shared.closing {
            Err(Error::Closed)
        } else if send.buffer.size() > EAGER_MAX && send.mode == SendMode::Inject {
            Err(Error::Invalid("an injected message has at most 32 KiB"))
        } else if self.local.peer == Some(peer) {
            self.local.send(&mut self.shared, io, peer, send)
        } else {
            self.peers.connected(&mut self.shared, io, peer)?.send(&mut self.shared, io, send)
        }
    }

    /// Exactly one completion follows. `None`: it can no longer be cancelled.
    #[inline]
    pub fn receive(&mut self, io: &mut impl Io, selector: Selector, buffer: B, context: Context) -> Option<ReceiveId> {
        let receive = Receive { buffer, context };
        if self.shared.closing {
            self.shared.fail(receive, Error::Closed);
            return None;
        }
        if let Some((envelope, held)) = self.shared.unexpected.take(&selector) {
            self.take_message(io, receive, envelope, held);
            return None;
        }
        if let Some(peer) = selector.source.filter(|&peer| self.local.peer != Some(peer)) {
            match self.peers.connected(&mut self.shared, io, peer).and_then(|session| session.check().map(|()| session))
            {
                Ok(session) => {
                    session.named += 1;
                    session.watch(&mut self.shared, io);
                }
                Err(error) => {
                    self.shared.fail(receive, error);
                    return None;
                }
            }
        }
        Some(self.shared.receives.push(selector, receive))
    }

    fn take_message(&mut self, io: &mut impl Io, receive: Receive<B>, envelope: Envelope, held: Held) {
        match (held, self.peers.session_mut(envelope.source)) {
            (Held::Local(key), _) => self.local.attach(&mut self.shared, key, receive, envelope),
            (Held::Transfer(number), Some(session)) => {
                session.attach(&mut self.shared, io, number, receive, envelope);
                // The caller may go on to compute, so only the pulls of a flood of small messages wait.
                if session.dirty && envelope.len <= EAGER_MAX as u64 {
                    session.pump_or_hold(&mut self.shared, io);
                } else if session.dirty {
                    session.pump(&mut self.shared, io);
                }
            }
            (held, _) => self.shared.deliver_held(receive, envelope, held),
        }
    }

    /// The oldest unexpected message that `selector` selects.
    #[inline]
    pub fn probe(&mut self, selector: &Selector) -> Option<Envelope> {
        self.shared.unexpected.peek(selector)
    }

    /// As [`Engine::probe`], and no other receive will match the message.
    #[inline]
    pub fn claim(&mut self, selector: &Selector) -> Option<(Envelope, Claim)> {
        let (envelope, held) = self.shared.unexpected.take(selector)?;
        Some((envelope, Claim(self.claimed.insert((envelope, held)))))
    }

    /// Exactly one completion follows.
    pub fn receive_claimed(&mut self, io: &mut impl Io, claim: Claim, buffer: B, context: Context) {
        let receive = Receive { buffer, context };
        match self.claimed.try_remove(claim.0) {
            _ if self.shared.closing => self.shared.fail(receive, Error::Closed),
            Some((envelope, held)) => self.take_message(io, receive, envelope, held),
            None => self.shared.fail(receive, Error::Invalid("the claim is not one of this endpoint's")),
        }
    }

    /// `true`: its completion is queued. `false`: it has matched, and completes as usual.
    pub fn cancel_receive(&mut self, id: ReceiveId) -> bool {
        let Some((selector, receive)) = self.shared.receives.remove(id) else { return false };
        if let Some(session) = selector.source.and_then(|peer| self.peers.session_mut(peer)) {
            session.named -= 1;
        }
        self.shared.fail(receive, Error::Cancelled);
        true
    }

    /// Cancels the oldest unmatched receive whose context begins with `word`. Returns whether there was one.
    pub fn cancel_receive_with(&mut self, word: u64) -> bool {
        let word_of = |receive: &Receive<B>| (receive.context.1 != Context::OWN).then_some(receive.context.0);
        self.shared.receives.oldest_with(word, word_of).is_some_and(|id| self.cancel_receive(id))
    }

    /// The message that a receive has matched, while its body is arriving. It visits all peers: for rare events.
    pub fn arriving_for(&mut self, context: Context) -> Option<Envelope> {
        self.peers.sessions().find_map(|session| session.arriving_for(context))
    }

    /// The unmatched receives whose context `wanted` picks, oldest first. It visits them all.
    pub fn find_receives(&self, mut wanted: impl FnMut(Context) -> bool) -> Vec<ReceiveId> {
        self.shared.receives.find(|_, receive| receive.context.1 != Context::OWN && wanted(receive.context))
    }

    /// Ends a pending send at once. The peer gets the message whole, not at all, or as
    /// [`Error::Withdrawn`]. Returns whether there was such a send.
    pub fn cancel_send(&mut self, io: &mut impl Io, peer: PeerId, context: Context) -> bool {
        let chosen = |other| other == context;
        match self.peers.session_mut(peer) {
            Some(session) => session.cancel_sends(&mut self.shared, io, &Error::Cancelled, chosen),
            None => self.local.peer == Some(peer) && self.local.cancel(&mut self.shared, &Error::Cancelled, chosen),
        }
    }

    /// Why `peer` is lost, if it is. From now on it is watched even while nothing is posted.
    pub fn check_peer(&mut self, io: &mut impl Io, peer: PeerId) -> Result<(), Error> {
        if self.shared.closing {
            return Err(Error::Closed);
        }
        if self.local.peer == Some(peer) {
            return Ok(());
        }
        let session = self.peers.connected(&mut self.shared, io, peer)?;
        session.pin(&mut self.shared, io);
        session.check()
    }
}
