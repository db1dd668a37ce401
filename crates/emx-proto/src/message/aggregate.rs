//! Aggregates: many messages that were sent back to back, carried as one transfer.
//!
//! A call to the link costs the same for one packet as for a train. An aggregate's body is a run of inline frames, each
//! with its own number, so it needs no ordering or recovery of its own. It takes a number too, as an envelope that
//! matches nothing.

use emx_wire::{Announce, Frame, Label, MessageNumber, Writer};

use super::credit::Allowance;
use super::protocol::Send;
use super::store::Store;
use crate::Buffer;
use crate::memory::{Block, charge, gather};

/// Two trains, which three of the largest eager messages fit.
const MAX: usize = 120 << 10;
const CHARGE: usize = MAX.next_power_of_two();

/// One that is being filled. It has been charged for in full.
#[derive(Debug)]
pub(super) struct Aggregate {
    number: MessageNumber,
    block: Block,
    len: usize,
}

impl Aggregate {
    /// `None`: there is no room for it and a first message of `len` bytes.
    pub fn open<B>(store: &mut Store<B>, allowance: &mut Allowance, len: usize) -> Option<Self> {
        let fits = CHARGE + charge(len) <= allowance.bytes_left() && allowance.numbers_left() > 1;
        (fits && store.copies.has_room(CHARGE, true)).then(|| {
            store.copies.held += CHARGE;
            Self { number: allowance.take_number(CHARGE), block: store.blocks.take(MAX), len: 0 }
        })
    }

    pub fn number(&self) -> MessageNumber {
        self.number
    }

    #[inline]
    pub fn has_room(&self, len: usize) -> bool {
        self.len + Frame::INLINE_OVERHEAD + len <= MAX
    }

    #[inline]
    pub fn push<B: Buffer>(&mut self, allowance: &mut Allowance, send: &Send<B>) {
        let (len, mut out) = (send.buffer.size(), Writer::new(&mut self.block[self.len..]));
        Frame::put_inline(&mut out, allowance.take_number(charge(len)), &send.label, len);
        gather(&send.buffer, 0, out.reserve(len));
        self.len += out.position();
    }

    /// Gives back what it did not use. Returns its envelope and its body.
    pub fn close<B>(self, store: &mut Store<B>, allowance: &mut Allowance) -> (Announce, Block) {
        let Self { number, mut block, len } = self;
        // What is held must not exceed what is counted.
        if charge(len) < CHARGE {
            let mut smaller = store.blocks.take(len);
            smaller[..len].copy_from_slice(&block[..len]);
            store.blocks.give(std::mem::replace(&mut block, smaller));
        }
        store.copies.held -= CHARGE - charge(len);
        allowance.refund(CHARGE - charge(len));
        let (label, first) = (Label::default(), len as u32);
        (
            Announce { number, label, len: len as u64, first, pull: false, packed: true, receipt: false, offer: None },
            block,
        )
    }
}
