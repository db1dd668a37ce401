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
use crate::seam::{Coming, Incoming};

/// One a route is the most that honest peers have open. Past this, a train counts as lost.
const OPEN_MAX: usize = 1024;

/// The longest train, which is the largest block.
pub(super) const TRAIN_LIMIT: usize = 512 << 10;

/// What shows that a train's bytes are right.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Proof {
    /// Its link does.
    None,
    Hash(u64),
    /// They were lent, and this word follows them. Their sender changes it before it takes them back.
    Loan(u64),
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
    /// Whether its place has been filled some other way since its first part came. The rest is still read.
    is_void: bool,
    word: [u8; 8],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fed {
    Part,
    Whole,
    /// It is over, and of no use.
    Void,
    Corrupt,
}

impl Train {
    /// `None`: no endpoint sends such a train.
    pub fn new(token: Token, sequence: Option<Sequence>, place: Place, len: usize, proof: Proof) -> Option<Self> {
        let (congested, is_void) = (false, false);
        (1..=TRAIN_LIMIT).contains(&len).then_some(Self {
            token,
            sequence,
            place,
            len,
            proof,
            congested,
            filled: 0,
            scratch: None,
            is_void,
            word: [0; 8],
        })
    }

    pub fn lacks_payload(&self) -> bool {
        self.filled < self.len
    }

    /// What is missing of its payload, or once that is whole, of its loan word.
    pub fn missing(&self) -> usize {
        let word = if matches!(self.proof, Proof::Loan(_)) && !self.lacks_payload() { self.word.len() } else { 0 };
        self.len + word - self.filled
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

    /// A packet has come by `route`. An open train outlives one that has merely overtaken its frames, but not its sender's
    /// interest.
    #[inline]
    pub fn on_packet(&mut self, route: &Route, sequence: Option<Sequence>) {
        let is_given_up = |train: &Train| {
            sequence.zip(train.sequence).is_some_and(|(new, own)| {
                new.path == own.path && new.number.wrapping_sub(own.number).cast_signed() > new.reach.into()
            })
        };
        if !self.open.is_empty()
            && self.open.get(route).is_some_and(is_given_up)
            && let Some(train) = self.open.remove(route)
        {
            self.discard(train);
        }
    }

    /// Keeps `train` until more comes by `route`. Returns whether it could.
    pub fn keep(&mut self, route: &Route, train: Train) -> bool {
        let fits = route.caps().stream || (route.caps().batches && self.open.len() < OPEN_MAX);
        if fits {
            self.open.insert(*route, train);
        }
        fits
    }

    pub fn discard(&mut self, train: Train) {
        self.blocks.give(train.scratch.unwrap_or_default());
    }

    pub fn forget(&mut self, token: Token) {
        self.open.retain(|route, train| train.token != token || route.caps().stream);
    }

    /// Has `fill` write the next bytes at the start of what is [missing](Train::missing), and say how many. That is `len`, where
    /// it is known. Returns what came of it, and that number. Lent bytes count only while `into`'s connection `is_intact`.
    pub fn feed<I: Incoming>(
        &mut self,
        train: &mut Train,
        into: &mut I,
        (ciphers, is_intact): (Option<&Ciphers>, impl FnOnce(&mut I) -> bool),
        len: Option<usize>,
        fill: impl FnOnce(&mut [u8]) -> usize,
    ) -> (Fed, usize) {
        let coming = match train.proof {
            _ if len == Some(train.len) && !matches!(train.proof, Proof::Loan(_)) => Coming::AtOnce,
            Proof::None | Proof::Loan(_) => Coming::Unchecked,
            Proof::Hash(_) | Proof::Seal(_) => Coming::InParts,
        };
        let landing = if train.scratch.is_none() { into.landing(train.place, train.len, coming) } else { None };
        train.is_void |= landing.is_none() && train.scratch.is_none() && train.filled > 0;
        let bytes = landing
            .unwrap_or_else(|| &mut train.scratch.get_or_insert_with(|| self.blocks.take(train.len))[..train.len]);
        let filled = fill(if train.filled < train.len {
            &mut bytes[train.filled..]
        } else {
            &mut train.word[train.filled - train.len..]
        });
        train.filled += filled;
        let whole = train.len + if matches!(train.proof, Proof::Loan(_)) { train.word.len() } else { 0 };
        let is_right = match train.proof {
            _ if train.filled < whole => return (Fed::Part, filled),
            _ if train.is_void => return (Fed::Void, filled),
            Proof::None => true,
            Proof::Hash(hash) => emx_wire::train_hash(bytes) == hash,
            Proof::Loan(word) => train.word == word.to_le_bytes() && is_intact(into),
            Proof::Seal(seal) => ciphers.is_some_and(|ciphers| ciphers.open_train(seal, bytes)),
        };
        let mut take = || match &train.scratch {
            Some(scratch) => into.on_body(train.place, &scratch[..train.len]),
            None => into.on_landed(train.place, train.len),
        };
        (if is_right && take().is_ok() { Fed::Whole } else { Fed::Corrupt }, filled)
    }
}
