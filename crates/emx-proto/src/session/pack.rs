//! Packs: many messages that were sent back to back, carried as one transfer.
//!
//! A call to the link costs the same for one packet as for a train. A pack's body is a run of
//! inline frames, each with its own number, so it needs no ordering or recovery of its own. It
//! takes a number too, as an envelope that matches nothing.

use emx_wire::{Announce, Frame, Frames, Label, MessageNumber, Writer};

use super::inbound::{Target, Transfer};
use super::input::Nonsense;
use super::sending::Payload;
use super::{Send, Session};
use crate::memory::{Block, charge, gather, reader};
use crate::shared::Shared;
use crate::{Buffer, Io};

/// Shorter messages go many to a packet as it is.
const PACKED_MIN: usize = 128;
/// Two trains, which three of the largest eager messages fit.
const PACK_MAX: usize = 120 << 10;
const PACK_CHARGE: usize = PACK_MAX.next_power_of_two();

/// A pack that is being filled. It has been charged for in full.
#[derive(Debug)]
pub(super) struct Pack {
    pub number: MessageNumber,
    block: Block,
    len: usize,
}

impl<B: Buffer> Session<B> {
    /// Puts an eager message that may wait into a pack. Returns whether it did.
    #[inline]
    pub(super) fn pack(&mut self, shared: &mut Shared<B>, io: &mut impl Io, send: &Send<B>) -> bool {
        let len = send.buffer.size();
        if self.outbound.pack.as_ref().is_some_and(|pack| pack.len + Frame::INLINE_OVERHEAD + len > PACK_MAX) {
            self.pump(shared, io);
            shared.coalescer.restart(io.now());
        }
        let outbound = &mut self.outbound;
        if outbound.pack.is_none() {
            let fits = PACK_CHARGE + charge(len) <= outbound.credit_left() && outbound.numbers_left() > 1;
            if len < PACKED_MIN || self.direct || !fits || shared.copied + PACK_CHARGE > shared.config.unexpected_max {
                return false;
            }
            shared.copied += PACK_CHARGE;
            let number = outbound.take_number(PACK_CHARGE);
            outbound.pack = Some(Pack { number, block: shared.blocks.take(PACK_MAX), len: 0 });
        }
        let number = outbound.take_number(charge(len));
        if let Some(pack) = &mut outbound.pack {
            let mut out = Writer::new(&mut pack.block[pack.len..]);
            Frame::put_inline(&mut out, number, &send.label, len);
            gather(&send.buffer, 0, out.reserve(len));
            pack.len += out.position();
        }
        true
    }

    /// Queues the pack that is being filled, if there is one.
    #[inline]
    pub(super) fn close_pack(&mut self, shared: &mut Shared<B>) {
        if let Some(pack) = self.outbound.pack.take() {
            self.queue_pack(shared, pack);
        }
    }

    fn queue_pack(&mut self, shared: &mut Shared<B>, Pack { number, mut block, len }: Pack) {
        // What is held must not exceed what is counted.
        if charge(len) < PACK_CHARGE {
            let mut smaller = shared.blocks.take(len);
            smaller[..len].copy_from_slice(&block[..len]);
            shared.blocks.give(std::mem::replace(&mut block, smaller));
        }
        shared.copied -= PACK_CHARGE - charge(len);
        self.outbound.refund(PACK_CHARGE - charge(len));
        let (label, first) = (Label::default(), len as u32);
        let announce = Announce { number, label, len: len as u64, first, pull: false, packed: true, offer: None };
        self.queue_transfer(shared, &announce, Payload::Copied(block));
    }

    /// Takes in the messages of transfer `number`, if it is a pack that is now whole.
    pub(super) fn unpack(
        &mut self,
        shared: &mut Shared<B>,
        io: &mut impl Io,
        number: MessageNumber,
    ) -> Result<(), Nonsense> {
        let whole = |transfer: &Transfer<B>| {
            transfer.head.as_ref().is_some_and(|head| head.packed && transfer.received.prefix() >= head.first as u64)
        };
        if !self.inbound.transfers.get(&number).is_some_and(whole) {
            return Ok(());
        }
        let Some(Transfer { head: Some(head), target: Target::Stash(block), .. }) =
            self.inbound.transfers.remove(&number)
        else {
            return Err(Nonsense);
        };
        shared.pool.held -= charge(head.first);
        let mut frames = Frames::new(&block[..head.first]);
        while !frames.is_empty() {
            let Some(Frame::Inline(number, label, payload)) = frames.read() else { return Err(Nonsense) };
            self.on_inline(shared, io, (number, label, payload.len()), reader(payload))?;
        }
        shared.blocks.give(block);
        Ok(())
    }
}
