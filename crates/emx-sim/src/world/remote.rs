//! Accesses to windows, and a model of what each must find and leave.
//!
//! Each endpoint gets a window of its own at each target. Short accesses take effect in the order posted, so the
//! model applies them then, and any that is lost, repeated or reordered shows in what a later one fetches.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use emx_proto::{Access, Buffer, Completion, Context, Error, Operands, Outcome, Rights, Verb};
use emx_wire::{AtomicOp, Datatype, Denial, Request};

use super::World;
use crate::Layout;
use crate::checker::Life;
use crate::memory::{Body, Memory, WindowBytes};

/// The length of every window.
pub const WINDOW: usize = 600_000;
/// The second word of the contexts of accesses and of windows.
const MARK: u64 = 0xacce55;

/// What an access does to its range. The simulator makes up the bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deed {
    /// A put, which may be injected and may ask for a notice.
    Put {
        /// Whether it is injected.
        inject: bool,
        /// Whether the target is told.
        notice: bool,
    },
    /// A get.
    Get,
    /// Adds to each byte, and may fetch the old ones.
    Add(bool),
    /// A put under a key that no window has.
    Stray,
}

struct Pair {
    window: WindowBytes,
    model: Vec<u8>,
    /// The puts with a notice that were posted, less the notices.
    unnoticed: usize,
    closed: bool,
}

struct Pending {
    pair: (usize, usize),
    range: Range<usize>,
    /// What it must fetch, or why it must be denied.
    due: Result<Vec<u8>, Denial>,
    cancelled: bool,
}

#[derive(Default)]
pub(super) struct Accesses {
    pairs: BTreeMap<(usize, usize), Pair>,
    pending: BTreeMap<u64, Pending>,
    posted: u64,
}

impl World {
    /// Posts an access to the window that `to` keeps for `from`. It does nothing where the range is in use by a
    /// long access, or the window would have to be opened by an endpoint that cannot be called.
    pub fn access(&mut self, (from, to): (usize, usize), deed: Deed, range: Range<usize>, layout: Layout) {
        let clashes = |other: &Pending| {
            let overlaps = other.range.start < range.end && range.start < other.range.end;
            other.pair == (from, to) && other.range.len() > Request::INLINE_MAX && overlaps
        };
        if self.accesses.pending.values().any(clashes) || !self.has_window(from, to) {
            return;
        }
        self.accesses.posted += 1;
        let (number, len) = (self.accesses.posted, range.len());
        let (body, rng) = (Body::of_message(number as usize), &mut self.network.rng);
        let bytes = body.bytes(0, len);
        let (verb, buffer) = match deed {
            Deed::Put { notice, .. } => {
                (Verb::Put { data: notice.then_some(number) }, Memory::for_send(rng, layout, body, len))
            }
            Deed::Stray => (Verb::Put { data: None }, Memory::for_send(rng, layout, body, len)),
            Deed::Get => (Verb::Get, Memory::for_receive(rng, layout, body, len)),
            Deed::Add(fetches) => (
                Verb::Atomic {
                    op: AtomicOp::Sum,
                    datatype: Datatype::U8,
                    count: len,
                    operands: Operands::new(&bytes, &[]),
                },
                Memory::for_receive(rng, layout, body, if fetches { len } else { 0 }),
            ),
        };
        if matches!(verb, Verb::Put { .. }) {
            self.network.stations[from].loans.note(&buffer);
        }
        self.network.log(|| format!("{from} posts access {number} to {to}: {deed:?} {range:?}"));
        let key = if deed == Deed::Stray { u64::MAX } else { from as u64 };
        let access =
            Access { key, offset: range.start as u64, verb, inject: matches!(deed, Deed::Put { inject: true, .. }) };
        let peer = self.peer(from, to);
        let (engine, mut links) = self.enter(from);
        match engine.access(&mut links, peer, &access, buffer, Context(number, MARK)) {
            Ok(()) => {
                let due =
                    self.accesses.pairs.get_mut(&(from, to)).expect("it is open").apply(deed, range.clone(), &bytes);
                self.accesses.pending.insert(number, Pending { pair: (from, to), range, due, cancelled: false });
            }
            Err(Error::Busy) if access.inject => {}
            Err(error) => {
                assert!(self.excuses((from, to), &error), "access {number} was refused without cause: {error}")
            }
        }
        self.settle(from);
    }

    fn has_window(&mut self, from: usize, to: usize) -> bool {
        if !self.accesses.pairs.contains_key(&(from, to)) && self.awake(to) {
            let window = Rc::new(vec![0; WINDOW].into());
            let (memory, rights) = (Memory::Window(Rc::clone(&window)), Rights { read: true, write: true });
            self.enter(to)
                .0
                .open_window(from as u64, memory, rights, Context(from as u64, MARK))
                .expect("its key is new");
            self.accesses
                .pairs
                .insert((from, to), Pair { window, model: vec![0; WINDOW], unnoticed: 0, closed: false });
        }
        self.accesses.pairs.contains_key(&(from, to))
    }

    /// Closes the window that `to` keeps for `from`. Says whether it is free.
    pub fn close_window(&mut self, from: usize, to: usize) -> bool {
        self.network.log(|| format!("{to} closes its window for {from}"));
        let free = self.enter(to).0.close_window(from as u64);
        if let Some(pair) = self.accesses.pairs.get_mut(&(from, to)) {
            pair.closed = true;
            assert!(!free || Rc::strong_count(&pair.window) == 1, "a window is in use after its close");
        }
        free
    }

    /// Tries to cancel the newest pending access of `from`.
    pub fn cancel_access(&mut self, from: usize) {
        if let Some((&number, pending)) = self.accesses.pending.iter_mut().rfind(|(_, pending)| pending.pair.0 == from)
        {
            // A long put that is cancelled may land later, and the model could not say when.
            pending.cancelled = pending.range.len() <= Request::INLINE_MAX;
            if pending.cancelled {
                assert!(self.enter(from).0.cancel_access(Context(number, MARK)), "access {number} cannot be cancelled");
                self.settle(from);
            }
        }
    }

    /// How many accesses of endpoints that live have yet to complete.
    pub fn pending_accesses(&self) -> usize {
        self.accesses.pending.values().filter(|pending| !self.network.stations[pending.pair.0].gone).count()
    }

    /// The pairs of endpoints, from and to, that have a window and can both be called.
    pub fn windows(&self) -> Vec<(usize, usize)> {
        self.accesses.pairs.keys().copied().filter(|&(from, to)| self.awake(from) && self.awake(to)).collect()
    }

    /// Checks that a window holds what was put there. Every access to it has been carried out.
    pub fn check_window(&self, from: usize, to: usize) {
        let pair = &self.accesses.pairs[&(from, to)];
        assert!(pair.closed || *pair.window.borrow() == pair.model, "a wrong byte in the window of {to} for {from}");
        assert!(pair.closed || pair.unnoticed == 0, "{to} missed a notice from {from}");
    }

    fn excuses(&self, (from, to): (usize, usize), error: &Error) -> bool {
        let gone = |at: usize| self.checker.lives[at] != Life::Open;
        match error {
            _ if self.checker.lied_to => true,
            Error::Closed => gone(from),
            Error::PeerClosed(_) => gone(to),
            Error::Unreachable(_) => gone(to) || self.checker.partitioned,
            Error::Denied(Denial::Key) => self.accesses.pairs[&(from, to)].closed,
            _ => false,
        }
    }

    /// Checks a completion of an access or a window, and gives back any other.
    pub(super) fn check_access(&mut self, at: usize, completion: Completion<Memory>) -> Option<Completion<Memory>> {
        let Completion { context: Context(number, MARK), buffer, outcome } = completion else {
            return Some(completion);
        };
        self.network.log(|| format!("{at} completes access {number}: {outcome:?}"));
        if let Outcome::Notice(_) = outcome {
            let pair = self.accesses.pairs.get_mut(&(number as usize, at)).expect("a notice of no window");
            assert!(pair.unnoticed > 0 || self.checker.lied_to, "a notice of no put");
            pair.unnoticed = pair.unnoticed.saturating_sub(1);
            return None;
        }
        let pending =
            self.accesses.pending.remove(&number).unwrap_or_else(|| panic!("completed twice: access {number}"));
        match (&outcome, &pending.due) {
            _ if self.checker.lied_to => {}
            (Outcome::Accessed, Ok(due)) => {
                let mut offset = 0;
                while offset < due.len() {
                    let span = buffer.span(offset);
                    assert!(due[offset..].starts_with(span), "a wrong byte in access {number}, from {offset} on");
                    offset += span.len();
                }
            }
            (Outcome::Failed(Error::Denied(denial)), Err(due)) if denial == due => {}
            (Outcome::Failed(Error::Cancelled), _) if pending.cancelled => {}
            (Outcome::Failed(error), _) if self.excuses(pending.pair, error) => {}
            _ => panic!("access {number} ended as {outcome:?}, and should have been {:?}", pending.due.map(drop)),
        }
        None
    }
}

impl Pair {
    fn apply(&mut self, deed: Deed, range: Range<usize>, bytes: &[u8]) -> Result<Vec<u8>, Denial> {
        if self.closed || deed == Deed::Stray {
            return Err(Denial::Key);
        }
        let range = self.model.get_mut(range).ok_or(Denial::Range)?;
        let fetched = if matches!(deed, Deed::Get | Deed::Add(true)) { range.to_vec() } else { Vec::new() };
        match deed {
            Deed::Put { notice, .. } => {
                range.copy_from_slice(bytes);
                self.unnoticed += usize::from(notice);
            }
            Deed::Add(_) => range.iter_mut().zip(bytes).for_each(|(byte, more)| *byte = byte.wrapping_add(*more)),
            Deed::Get | Deed::Stray => {}
        }
        Ok(fetched)
    }
}
