//! The operations that callers post.

use emx_wire::Label;

use super::{Claim, Engine};
use crate::message::{Held, Receive, Send};
use crate::session::Session;
use crate::{Buffer, Context, EAGER_MAX, Envelope, Error, Io, PeerId, Posted, Selector, SendMode};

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
        let brief = |session: &mut Session<B>| session.send_brief(&mut self.shared, io, &label, &buffer);
        let posted = match !matches!(mode, SendMode::Placed | SendMode::Sync)
            && self.peers.session_mut(peer).is_some_and(brief)
        {
            true => Posted::Done,
            false => self.send_slow(io, peer, Send { label, buffer, mode, context })?,
        };
        self.shared.store.counters.messages_sent += 1;
        self.shared.store.counters.bytes_sent += len as u64;
        Ok(posted)
    }

    #[inline(never)]
    fn send_slow(&mut self, io: &mut impl Io, peer: PeerId, send: Send<B>) -> Result<Posted, Error> {
        if self.closing {
            Err(Error::Closed)
        } else if send.buffer.size() > EAGER_MAX && send.mode == SendMode::Inject {
            Err(Error::Invalid("an injected message has at most 32 KiB"))
        } else if self.is_self(peer) {
            let posted = self.loopback.send(&mut self.shared.store, io, peer, send);
            self.shared.scheduler.timers.arm(peer, self.loopback.deadline());
            Ok(posted)
        } else {
            self.peers.connected(&mut self.shared, io, peer)?.send(&mut self.shared, io, send)
        }
    }

    /// Exactly one completion follows.
    #[inline]
    pub fn receive(&mut self, io: &mut impl Io, selector: Selector, buffer: B, context: Context) {
        let receive = Receive { buffer, context };
        if self.closing {
            self.shared.store.fail(receive, Error::Closed);
        } else if let Some((envelope, held)) = self.shared.store.unexpected.take(&selector) {
            self.take_message(io, receive, envelope, held);
        } else if let Some(peer) = selector.source.filter(|&peer| !self.is_self(peer))
            && let Err(error) =
                self.peers.connected(&mut self.shared, io, peer).and_then(|it| it.on_named(&mut self.shared, io))
        {
            self.shared.store.fail(receive, error);
        } else {
            self.shared.store.receives.push(selector, receive);
        }
    }

    fn take_message(&mut self, io: &mut impl Io, receive: Receive<B>, envelope: Envelope, held: Held) {
        match (held, self.peers.session_mut(envelope.source)) {
            (Held::Loopback(key), _) => self.loopback.attach(&mut self.shared.store, key, receive, envelope),
            (held @ Held::Transfer(_), Some(session)) => session.attach(&mut self.shared, io, receive, envelope, held),
            (held, _) => self.shared.store.deliver_held(receive, envelope, held),
        }
    }

    /// The oldest unexpected message that `selector` selects.
    #[inline]
    pub fn probe(&mut self, selector: &Selector) -> Option<Envelope> {
        self.shared.store.unexpected.peek(selector)
    }

    /// As [`Engine::probe`], and no other receive will match the message.
    #[inline]
    pub fn claim(&mut self, selector: &Selector) -> Option<(Envelope, Claim)> {
        let (envelope, held) = self.shared.store.unexpected.take(selector)?;
        Some((envelope, Claim(self.shared.store.claimed.insert((envelope, held)))))
    }

    /// Exactly one completion follows.
    pub fn receive_claimed(&mut self, io: &mut impl Io, claim: Claim, buffer: B, context: Context) {
        let receive = Receive { buffer, context };
        match self.shared.store.claimed.try_remove(claim.0) {
            _ if self.closing => self.shared.store.fail(receive, Error::Closed),
            Some((envelope, held)) => self.take_message(io, receive, envelope, held),
            None => self.shared.store.fail(receive, Error::Invalid("the claim is not one of this endpoint's")),
        }
    }

    /// Ends a receive with `context` that has not matched, and returns whether there was one. Its completion is then queued.
    pub fn cancel_receive(&mut self, context: Context) -> bool {
        let Some(selector) = self.shared.store.cancel(context) else { return false };
        selector.source.and_then(|peer| self.peers.session_mut(peer)).map(Session::on_unnamed);
        true
    }

    /// The message that a receive has matched, while its body is arriving. It visits all peers: for rare events.
    pub fn arriving_for(&mut self, context: Context) -> Option<Envelope> {
        self.peers.sessions().find_map(|session| session.channel().rx.arriving_for(context))
    }

    /// Whether a pending synchronous send is known to have been matched, so that it will end by itself.
    pub fn is_matched(&mut self, peer: PeerId, context: Context) -> bool {
        self.peers.session_mut(peer).is_some_and(|session| session.is_matched(context))
    }

    /// Ends a pending send at once. The peer gets the message whole, not at all, or as
    /// [`Error::Withdrawn`]. Returns whether there was such a send.
    pub fn cancel_send(&mut self, io: &mut impl Io, peer: PeerId, context: Context) -> bool {
        let chosen = |other| other == context;
        match self.peers.session_mut(peer) {
            Some(session) => session.cancel_sends(&mut self.shared, io, chosen),
            None => self.is_self(peer) && self.loopback.cancel(&mut self.shared.store, &Error::Cancelled, chosen),
        }
    }

    /// Why `peer` is lost, if it is. From now on it is watched even while nothing is posted.
    pub fn check_peer(&mut self, io: &mut impl Io, peer: PeerId) -> Result<(), Error> {
        if self.closing {
            return Err(Error::Closed);
        }
        if self.is_self(peer) {
            return Ok(());
        }
        let session = self.peers.connected(&mut self.shared, io, peer)?;
        session.pin(&mut self.shared, io);
        session.status()
    }
}
