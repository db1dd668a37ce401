//! Puts trains together again.
//!
//! A train is one packet with a header, followed by bare payload that the kernel cuts into packets. It may come whole or
//! in parts, with parts missing, doubled or from another train. Its bytes go straight to the receive that the checked
//! header names, but only over bytes that have not arrived, and they count only once their hash or tag is right.

use emx_wire::{Place, Sequence, Token};
use rustc_hash::FxHashMap;

use crate::Route;
use crate::crypto::{Ciphers, TrainSeal};
use crate::memory::{Block, Blocks};
use crate::seam::Incoming;

/// One a route is the most that honest peers have open. Past this, a train counts as lost.
const OPEN_MAX: usize = 1024;

/// What shows that a train's bytes are right.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Proof {
    /// Its link does.
    None,
    Hash(u64),
    Seal(TrainSeal),
}

#[derive(Debug)]
pub(crate) struct Train {
    pub token: Token,
    pub sequence: Option<Sequence>,
    place: Place,
    pub len: usize,
    pub proof: Proof,
    pub congested: bool,
    filled: usize,
    /// Where the bytes go when they cannot go to their place.
    scratch: Option<Block>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fed {
    /// Nothing was read, and the train is of no more use.
    Nothing,
    Part,
    Whole,
    Corrupt,
}

impl Train {
    pub fn new(token: Token, sequence: Option<Sequence>, place: Place, len: usize, proof: Proof) -> Self {
        Self { token, sequence, place, len, proof, congested: false, filled: 0, scratch: None }
    }

    pub fn missing(&self) -> usize {
        self.len - self.filled
    }
}

/// The trains of which only a part has come.
#[derive(Default)]
pub(crate) struct Trains {
    open: FxHashMap<Route, Train>,
    blocks: Blocks,
}

impl Trains {
    pub fn get(&self, route: &Route) -> Option<&Train> {
        self.open.get(route)
    }

    #[inline]
    pub fn take(&mut self, route: &Route) -> Option<Train> {
        if self.open.is_empty() { None } else { self.open.remove(route) }
    }

    /// Keeps `train` until more comes by `route`. Returns whether it could.
    pub fn keep(&mut self, route: &Route, train: Train) -> bool {
        let fits = route.caps().batches && self.open.len() < OPEN_MAX;
        if fits {
            self.open.insert(*route, train);
        }
        fits
    }

    pub fn discard(&mut self, train: Train) {
        self.blocks.give(train.scratch.unwrap_or_default());
    }

    pub fn forget(&mut self, token: Token) {
        self.open.retain(|_, train| train.token != token);
    }

    /// Adds `len` bytes, which `fill` writes.
    pub fn feed(
        &mut self,
        train: &mut Train,
        into: &mut impl Incoming,
        ciphers: Option<&Ciphers>,
        (len, fill): (usize, impl FnOnce(&mut [u8]) -> bool),
    ) -> Fed {
        let landing =
            if train.scratch.is_none() { into.landing(train.place, train.len, len == train.len) } else { None };
        let bytes = match landing {
            Some(bytes) => bytes,
            // Its place has been filled some other way since its first part came.
            None if train.scratch.is_none() && train.filled > 0 => return Fed::Nothing,
            None => &mut train.scratch.get_or_insert_with(|| self.blocks.take(train.len))[..train.len],
        };
        if !fill(&mut bytes[train.filled..][..len]) {
            return Fed::Nothing;
        }
        train.filled += len;
        let is_right = match train.proof {
            _ if train.filled < train.len => return Fed::Part,
            Proof::None => true,
            Proof::Hash(hash) => emx_wire::train_hash(bytes) == hash,
            Proof::Seal(seal) => ciphers.is_some_and(|ciphers| ciphers.open_train(seal, bytes)),
        };
        let mut take = || match &train.scratch {
            Some(scratch) => into.on_body(train.place, &scratch[..train.len]),
            None => into.on_landed(train.place, train.len),
        };
        if is_right && take().is_ok() { Fed::Whole } else { Fed::Corrupt }
    }
}
