//! A message whose body travels apart from its envelope, at its sender.

use emx_wire::Announce;

use super::store::Store;
use crate::memory::{Block, charge, gather};
use crate::seam::Body;
use crate::{Buffer, Context, Outcome};

#[derive(Debug)]
pub(super) enum Payload<B> {
    /// The caller's own, until the send completes.
    Lent(B, Context),
    /// The caller's own, for the length of the call: the first transmit needs no copy, and the copy for a resend is made
    /// while the packet is on its way.
    Borrowed(B),
    Copied(Block),
}

impl<B: Buffer> Payload<B> {
    pub fn copy(store: &mut Store<B>, len: usize, fill: impl FnOnce(&mut [u8])) -> Self {
        let mut block = store.blocks.take(len);
        fill(&mut block[..len]);
        store.copies.held += charge(len);
        Self::Copied(block)
    }

    #[inline]
    pub fn span(&self, offset: usize) -> &[u8] {
        match self {
            Self::Lent(buffer, _) | Self::Borrowed(buffer) => buffer.span(offset),
            Self::Copied(block) => &block[offset..],
        }
    }
}

#[derive(Debug)]
pub(super) struct Transfer<B> {
    payload: Payload<B>,
    len: usize,
    /// How much of the body is to be sent, as far as is known.
    end: usize,
    /// The bytes of that which are not acknowledged, and one more for the envelope.
    unacked: usize,
    /// How much the receive takes, as far as is known.
    taken: usize,
    awaits_pull: bool,
    awaits_receipt: bool,
    /// The peer may be reading the buffer, so only its word ends the transfer.
    offered: bool,
    /// Of a send that may complete from a copy: how often its caller has been seen to wait for the pull.
    looks: Option<u16>,
}

impl<B: Buffer> Transfer<B> {
    pub fn new(announce: &Announce, payload: Payload<B>) -> Self {
        let (len, end, offered) = (announce.len as usize, announce.first as usize, announce.offer.is_some());
        let (awaits_pull, awaits_receipt) = (announce.pull, announce.receipt);
        Self { payload, len, end, taken: len, unacked: end + 1, awaits_pull, awaits_receipt, offered, looks: None }
    }

    pub fn allow_copy(&mut self) {
        self.looks = Some(0);
    }

    /// Counts a look at a pending send that has not been matched, and may be copied. Returns how many there have been.
    pub fn look(&mut self) -> Option<u16> {
        let is_waiting = self.awaits_pull && self.context().is_some();
        let looks = self.looks.as_mut().filter(|_| is_waiting)?;
        *looks = looks.saturating_add(1);
        Some(*looks)
    }

    /// Whether its caller waits for it, or was let go although no receive has matched it yet.
    pub fn is_pending(&self) -> bool {
        self.context().is_some() || (self.awaits_pull && self.looks.is_some())
    }

    pub fn size(&self) -> usize {
        self.len
    }

    /// Whether its caller has been told that it was sent.
    pub fn is_reported(&self) -> bool {
        matches!(self.payload, Payload::Copied(_))
    }

    /// That of a send which is pending.
    pub fn context(&self) -> Option<Context> {
        if let Payload::Lent(_, context) = self.payload { Some(context) } else { None }
    }

    pub fn awaits_pull(&self) -> bool {
        self.awaits_pull
    }

    pub fn is_offered(&self) -> bool {
        self.offered
    }

    /// Copies a borrowed buffer, which its caller is about to get back.
    pub fn detach(&mut self, store: &mut Store<B>) {
        if let Payload::Borrowed(buffer) = &self.payload {
            self.payload = Payload::copy(store, self.len, |out| gather(buffer, 0, out));
        }
    }

    /// Completes a pending send, and goes on from a copy. No link may have its pages.
    pub fn complete_from_copy(&mut self, store: &mut Store<B>) {
        if let Payload::Lent(buffer, _) = &self.payload {
            let copy = Payload::copy(store, self.len, |out| gather(buffer, 0, out));
            if let Payload::Lent(buffer, context) = std::mem::replace(&mut self.payload, copy) {
                store.complete(context, buffer, Outcome::Sent);
            }
        }
    }

    /// The receive wants the body up to `end`. Returns the offset and length of what is now to be sent too.
    pub fn on_pull(&mut self, end: u64) -> (usize, usize) {
        self.taken = end.min(self.len as u64) as usize;
        let (offset, more) = (self.end, self.taken.saturating_sub(self.end));
        self.awaits_pull = false;
        self.end += more;
        self.unacked += more;
        (offset, more)
    }

    /// Returns whether that completes the transfer.
    pub fn on_acked(&mut self, acked: usize) -> bool {
        self.unacked -= acked;
        self.unacked == 0 && !self.awaits_pull && !self.awaits_receipt && !self.offered
    }

    /// Returns whether that completes the transfer. A receipt does not stand for the acks, before which a link may still
    /// have pages of the buffer.
    pub fn on_taken(&mut self) -> bool {
        self.awaits_receipt = false;
        self.offered || self.on_acked(0)
    }

    pub fn finish(self, store: &mut Store<B>, outcome: Outcome) {
        match self.payload {
            Payload::Lent(buffer, context) => store.complete(context, store.cut(buffer, self.taken), outcome),
            Payload::Borrowed(_) => {}
            Payload::Copied(block) => {
                store.copies.held -= charge(self.len);
                store.blocks.give(block);
            }
        }
    }
}

impl<B: Buffer> Body for Transfer<B> {
    #[inline]
    fn span(&self, offset: usize) -> &[u8] {
        self.payload.span(offset)
    }

    #[inline]
    fn read(&self, offset: usize, out: &mut [u8]) {
        match &self.payload {
            Payload::Lent(buffer, _) | Payload::Borrowed(buffer) => gather(buffer, offset, out),
            Payload::Copied(block) => out.copy_from_slice(&block[offset..][..out.len()]),
        }
    }

    fn may_be_lent(&self) -> bool {
        self.context().is_some()
    }

    #[inline]
    fn is_awaited(&self, end: usize) -> bool {
        self.context().is_some() && !(self.awaits_pull && end == self.end && end < self.len)
    }
}
