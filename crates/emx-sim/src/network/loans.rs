//! Knows whether bytes that an engine lent or offered are still its caller's message.

use std::collections::BTreeMap;
use std::rc::{Rc, Weak};

use emx_wire::Offer;

use crate::memory::Memory;

/// A piece of a send's buffer. The caller overwrites it the moment the engine gives it back.
pub(super) type Loan = Weak<Vec<u8>>;

/// The send buffers of one endpoint.
#[derive(Default)]
pub(crate) struct Loans {
    by_address: BTreeMap<usize, Loan>,
    /// How large `by_address` may grow before the pieces given back are swept out.
    sweep_at: usize,
    /// A piece and the place in it. An offer's address is its place in this list.
    offers: Vec<(Loan, usize, usize)>,
    pass: u64,
}

impl Loans {
    pub fn note(&mut self, memory: &Memory) {
        if self.by_address.len() >= self.sweep_at {
            self.by_address.retain(|_, loan| loan.strong_count() > 0);
            self.sweep_at = 64 + 2 * self.by_address.len();
        }
        for (_, piece) in memory.pieces() {
            self.by_address.insert(piece.as_ptr().addr(), Rc::downgrade(piece));
        }
    }

    /// The piece that `bytes` lie in, and their offset there.
    pub(super) fn find(&self, bytes: &[u8]) -> Option<(Loan, usize)> {
        let address = bytes.as_ptr().addr();
        let (start, piece) =
            self.by_address.range(..=address).rev().find_map(|(at, loan)| Some((at, loan.upgrade()?)))?;
        (address - start < piece.len()).then(|| (Rc::downgrade(&piece), address - start))
    }

    /// Only a caller's memory can be offered: there is no telling when an engine reuses its own.
    pub(super) fn offer(&mut self, bytes: &[u8]) -> Option<Offer> {
        let (loan, start) = self.find(bytes)?;
        self.offers.push((loan, start, bytes.len()));
        Some(Offer { at: self.offers.len() as u64, pass_at: 1, pass: self.pass + 1 })
    }

    pub(super) fn revoke(&mut self) {
        self.pass += 1;
    }

    /// As on a real host, an offer that stands succeeds even after its memory was reused.
    pub(super) fn fetch(&self, offer: &Offer, offset: usize, into: &mut [u8]) -> bool {
        let offered = self.offers.get((offer.at as usize).wrapping_sub(1));
        let Some((loan, start, _)) = offered.filter(|(_, _, len)| offset + into.len() <= *len) else { return false };
        match loan.upgrade() {
            Some(piece) => into.copy_from_slice(&piece[start + offset..][..into.len()]),
            None => into.fill(0xdd),
        }
        offer.pass == self.pass + 1
    }
}
