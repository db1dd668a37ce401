//! How peers come to be in the table, and how they leave it.
//!
//! A peer that the caller added stays until it is removed. One that called, or was found by name, is *ephemeral*: where
//! the caller has asked for that, it is forgotten once it is gone and its messages have been received.

use emx_wire::{Address, Space, Token};

use super::Engine;
use crate::{Buffer, Error, Io, PeerId, Selector, Time};

impl<B: Buffer> Engine<B> {
    /// Sends nothing. The engine's own address is allowed. A peer that has timed out starts afresh under a new id, once
    /// the messages that came under the old one have been received.
    pub fn add_peer(&mut self, address: &Address) -> Result<PeerId, Error> {
        if let Some(old) = self.peers.find(address.id())
            && self.peers.session(old).is_some_and(|session| session.has_timed_out())
            && !self.has_messages_from(old)
        {
            self.peers.retire(old);
        }
        let peer = self.find_or_add(address)?;
        if let Some(session) = self.peers.session_mut(peer) {
            session.keep();
        }
        Ok(peer)
    }

    /// For a connect by name, which starts afresh where an earlier session has ended.
    pub fn add_ephemeral_peer(&mut self, io: &mut impl Io, address: &Address) -> Result<PeerId, Error> {
        if self.closing {
            return Err(Error::Closed);
        }
        let known = self.peers.find(address.id());
        let known = known.filter(|&peer| self.peers.session(peer).is_none_or(|session| !session.has_ended()));
        if known.is_some() || address.id() == self.shared.greeter.address.id() {
            return self.find_or_add(address);
        }
        let peer = self.peers.add(&mut self.shared.scheduler.timers, address)?;
        let session = self.peers.connected(&mut self.shared, io, peer)?;
        if self.forgets {
            session.make_ephemeral(&mut self.shared, io.now());
        }
        Ok(peer)
    }

    fn find_or_add(&mut self, address: &Address) -> Result<PeerId, Error> {
        let known = self.peers.find(address.id());
        let peer = known.map_or_else(|| self.peers.add(&mut self.shared.scheduler.timers, address), Ok)?;
        if address.id() == self.shared.greeter.address.id() {
            self.loopback.peer = Some(peer);
        }
        Ok(peer)
    }

    /// The peer that an authentic hello is from. It has a session.
    pub(super) fn caller(&mut self, io: &mut impl Io, from: &Address, token: Token) -> Option<PeerId> {
        let known = self.peers.find(from.id());
        let session = known.and_then(|peer| self.peers.session(peer));
        if session.is_some_and(|session| !session.is_outlived_by(token)) {
            return known;
        }
        if self.closing {
            return None;
        }
        let added = known.filter(|_| session.is_none());
        let peer = added.or_else(|| self.peers.add(&mut self.shared.scheduler.timers, from).ok())?;
        let session = self.peers.ensure(&mut self.shared, peer, |_, _, _| {}).ok()?;
        if added.is_none() && self.forgets {
            session.make_ephemeral(&mut self.shared, io.now());
        }
        Some(peer)
    }

    /// From now on, ephemeral peers are forgotten. Ids are not used again, so they are then no longer dense.
    pub fn forget_ephemeral_peers(&mut self) {
        self.forgets = true;
    }

    /// Makes the peer at `address` an ephemeral one until it is added again. It may go on talking, and is not told.
    pub fn release_peer(&mut self, io: &mut impl Io, address: &Address) {
        let Some(peer) = self.peers.find(address.id()).filter(|&peer| !self.is_self(peer)) else { return };
        match self.peers.session_mut(peer) {
            Some(session) => session.make_ephemeral(&mut self.shared, io.now()),
            None => {
                self.shared.roster.generation += 1;
                self.peers.remove(&mut self.shared.scheduler.timers, peer);
            }
        }
    }

    /// Closes towards one peer alone: cancels what is pending, and starts to deliver what was reported sent.
    /// [`Engine::removed`] must follow until it has an answer.
    pub fn remove_peer(&mut self, io: &mut impl Io, peer: PeerId) -> Result<(), Error> {
        if self.closing {
            return Err(Error::Closed);
        }
        if self.is_self(peer) {
            return Err(Error::Invalid("an endpoint cannot remove itself"));
        }
        self.shared.roster.generation += 1;
        self.shared.store.completions.note_event();
        let Some(session) = self.peers.session_mut(peer) else {
            self.peers.remove(&mut self.shared.scheduler.timers, peer);
            return Ok(());
        };
        session.keep();
        session.close(&mut self.shared, io, &Error::Cancelled);
        Ok(())
    }

    /// After [`Engine::remove_peer`]: `None` while it lingers, then whether all that was reported sent was delivered.
    /// The peer's unreceived messages are dropped then, and its address is free to be added again.
    pub fn removed(&mut self, io: &mut impl Io, peer: PeerId) -> Option<Result<(), Error>> {
        let Some(session) = self.peers.session_mut(peer) else { return Some(Ok(())) };
        let result = session.delivery()?;
        session.discard_unexpected(&mut self.shared, io);
        session.make_ephemeral(&mut self.shared, io.now());
        self.peers.retire(peer);
        Some(result)
    }

    fn has_messages_from(&mut self, peer: PeerId) -> bool {
        let from = |space| Selector { source: Some(peer), space, tag: 0, ignore: !0 };
        Space::ALL.into_iter().any(|space| self.shared.store.unexpected.peek(&from(space)).is_some())
            || self.shared.store.claimed.iter().any(|(_, (envelope, _))| envelope.source == peer)
    }

    /// For a session whose timer has just run out.
    pub(super) fn forget_if_due(&mut self, peer: PeerId, now: Time) {
        if self.peers.session(peer).is_none_or(|session| !session.has_ended()) {
            return;
        }
        let unread = self.has_messages_from(peer);
        let (Some(session), shared) = (self.peers.session_mut(peer), &mut self.shared) else { return };
        if !session.may_be_forgotten(shared, now, unread) {
            return;
        }
        self.trains.forget(session.transport().framer.token);
        shared.greeter.callers.retain(|&caller| caller != peer);
        shared.roster.generation += 1;
        if self.peers.remove(&mut shared.scheduler.timers, peer) {
            shared.shrink();
            shared.greeter.callers.shrink_to_fit();
        }
    }
}
