//! Puts trains together again.
//!
//! A train is one packet with a header, followed by bare payload that the kernel cuts into
//! packets. It may come whole or in parts, with parts missing, doubled or from another train. Its
//! bytes go straight to the receive that the checked header names, but only over bytes that have
//! not arrived, and they count only once their hash or tag is right.

use emx_wire::{Sequence, Token};

use super::{Arrival, Engine};
use crate::journal::Dropped;
use crate::memory::Block;
use crate::seal::TrainSeal;
use crate::session::TrainHead;
use crate::shared::Shared;
use crate::{Buffer, Io, Link};

/// One a route is the most that honest peers have open. Past this, the train counts as lost.
const OPEN_MAX: usize = 1024;

#[derive(Debug)]
pub(super) struct Train {
    pub token: Token,
    sequence: Option<Sequence>,
    head: TrainHead,
    filled: usize,
    /// Where the bytes go when they cannot go to their place.
    scratch: Option<Block>,
    congested: bool,
    /// Takes the place of the hash, where there is a key.
    seal: Option<TrainSeal>,
}

impl Train {
    pub fn new(token: Token, sequence: Option<Sequence>, head: TrainHead) -> Self {
        Self { token, sequence, head, filled: 0, scratch: None, congested: false, seal: None }
    }

    pub fn sealed(self, seal: TrainSeal) -> Self {
        Self { seal: Some(seal), ..self }
    }

    pub fn missing(&self) -> usize {
        self.head.len - self.filled
    }

    pub fn discard<B>(self, shared: &mut Shared<B>) {
        shared.blocks.give(self.scratch.unwrap_or_default());
    }
}

impl<B: Buffer> Engine<B> {
    /// Adds what the train lacks from `bytes`, and returns how many that was.
    pub(super) fn feed_from(&mut self, io: &mut impl Io, arrival: &Arrival<'_>, train: Train, bytes: &[u8]) -> usize {
        let len = train.missing().min(bytes.len());
        self.feed(io, arrival, train, len, |place| {
            place.copy_from_slice(&bytes[..len]);
            true
        });
        len
    }

    /// Adds `len` bytes, which `fill` writes.
    pub(super) fn feed(
        &mut self,
        io: &mut impl Io,
        arrival: &Arrival<'_>,
        mut train: Train,
        len: usize,
        fill: impl FnOnce(&mut [u8]) -> bool,
    ) {
        let (shared, link, head) = (&mut self.shared, arrival.route.link(), train.head);
        let Some((session, _)) = self.peers.by_token(train.token) else { return train.discard(shared) };
        let peer = session.peer;
        let landing =
            if train.scratch.is_none() { session.landing(shared, head.place, head.len, len == head.len) } else { None };
        let bytes = match landing {
            Some(bytes) => bytes,
            // Its place has been filled some other way since its first part came.
            None if train.scratch.is_none() && train.filled > 0 => return,
            None => &mut train.scratch.get_or_insert_with(|| shared.blocks.take(head.len))[..head.len],
        };
        if !fill(&mut bytes[train.filled..][..len]) {
            return train.discard(shared);
        }
        shared.counters.count_received(link, len);
        (train.filled, train.congested) = (train.filled + len, train.congested || arrival.congested);
        if train.filled < head.len {
            if link == Link::Udp && self.trains.len() < OPEN_MAX {
                self.trains.insert(*arrival.route, train);
            } else {
                shared.dropped(arrival.route, Dropped::Cut);
                train.discard(shared);
            }
            return;
        }
        let whole = match train.seal {
            Some(seal) => shared.seal.ciphers(peer).is_some_and(|ciphers| ciphers.open_train(seal, bytes)),
            None => link == Link::Shm || emx_wire::train_hash(bytes) == head.hash,
        };
        let sound = whole
            && match &train.scratch {
                Some(scratch) => session.on_body(shared, io, head.place, &scratch[..head.len]).is_ok(),
                None => session.landed(shared, io, head.place, head.len).is_ok(),
            }
            && train.sequence.is_none_or(|sequence| {
                session.accept(shared, io, arrival.route, (sequence, head.len), train.congested).is_ok()
            });
        if !sound {
            shared.dropped(arrival.route, Dropped::Corrupt);
        } else if link == Link::Shm {
            session.shm.received += head.len as u64;
        }
        train.discard(shared);
    }
}
