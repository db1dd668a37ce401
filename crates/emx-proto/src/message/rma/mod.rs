//! Remote memory access: the windows that an endpoint has opened to its peers, and its own accesses to theirs.
//!
//! An access is a numbered request, which its target carries out once and in order, and answers with a reply. Short ones
//! have their bytes in those two frames. A long put or get has them in a message of [`Space::Remote`], which the engine
//! sends and receives by itself, straight from and into the window. Those operations of its own end here, in place of a
//! completion.

mod access;
mod atomic;

use std::collections::hash_map::Entry;

use emx_wire::{Action, AtomicOp, Denial, Label, Request, Space};
use rustc_hash::FxHashMap;
use slab::Slab;

pub use self::access::{Access, Operands, Rights, Verb};
use super::completions::Completions;
use crate::memory::{gather, scatter};
use crate::{Buffer, Context, Counters, Envelope, Error, Outcome, PeerId};

/// Notices are the only completions that no local call asked for, so they need a limit.
const COMPLETIONS_MAX: usize = 1 << 20;

/// What one of the engine's own sends or receives is for.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Purpose {
    /// The body of this endpoint's access with this key.
    Asking(usize),
    /// The body of the peer's request with this key.
    Serving(usize),
    /// To be rid of a message.
    Discarding,
}

impl Purpose {
    pub fn context(self) -> Context {
        let word = match self {
            Self::Asking(key) => (key as u64) << 2,
            Self::Serving(key) => (key as u64) << 2 | 1,
            Self::Discarding => 2,
        };
        Context(word, Context::OWN)
    }

    fn of(Context(word, _): Context) -> Self {
        match word & 3 {
            0 => Self::Asking((word >> 2) as usize),
            1 => Self::Serving((word >> 2) as usize),
            _ => Self::Discarding,
        }
    }
}

/// An access of this endpoint's that has not completed.
pub(crate) struct Asked<B> {
    peer: PeerId,
    pub request: Request,
    context: Context,
    /// Absent while a send or a receive has it.
    buffer: Option<B>,
    /// How it ends, once it has its buffer back.
    outcome: Option<Outcome>,
}

impl<B> Asked<B> {
    pub fn new(peer: PeerId, request: Request, context: Context, buffer: Option<B>) -> Self {
        Self { peer, request, context, buffer, outcome: None }
    }
}

struct Window<B> {
    memory: B,
    rights: Rights,
    context: Context,
    /// The long puts and gets that are using the memory.
    users: usize,
    closing: bool,
}

pub(crate) struct Rma<B> {
    windows: FxHashMap<u64, Window<B>>,
    asked: Slab<Asked<B>>,
    /// The long requests whose bodies are moving.
    serving: Slab<(PeerId, Request)>,
    /// Those whose bodies have moved, by their numbers, until the end of the session's call.
    pub served: Vec<(PeerId, u32)>,
}

impl<B> Default for Rma<B> {
    fn default() -> Self {
        Self { windows: FxHashMap::default(), asked: Slab::new(), serving: Slab::new(), served: Vec::new() }
    }
}

impl<B: Buffer> Rma<B> {
    pub fn open_window(&mut self, key: u64, memory: B, rights: Rights, context: Context) -> Result<(), Error> {
        let Entry::Vacant(entry) = self.windows.entry(key) else {
            return Err(Error::Invalid("another window has this key"));
        };
        entry.insert(Window { memory, rights, context, users: 0, closing: false });
        Ok(())
    }

    /// Returns whether its memory is free.
    pub fn close_window(&mut self, key: u64) -> bool {
        let Entry::Occupied(mut entry) = self.windows.entry(key) else { return true };
        entry.get_mut().closing = true;
        let idle = entry.get().users == 0;
        if idle {
            entry.remove();
        }
        idle
    }

    /// The range that `request` names, if it may have it.
    pub fn grant(&self, completions: &Completions<B>, counters: &mut Counters, request: &Request) -> Result<B, Denial> {
        let granted = self.find_range(request, completions.len() >= COMPLETIONS_MAX);
        *if granted.is_ok() { &mut counters.accesses_served } else { &mut counters.accesses_denied } += 1;
        granted
    }

    fn find_range(&self, request: &Request, is_overrun: bool) -> Result<B, Denial> {
        let window = self.windows.get(&request.key).filter(|window| !window.closing).ok_or(Denial::Key)?;
        let (reads, writes) = match request.action {
            Action::Put(_) => (false, true),
            Action::Get => (true, false),
            Action::Atomic { op, fetches, .. } => (fetches, op != AtomicOp::Read),
        };
        match request.offset.checked_add(request.len).filter(|&end| end <= window.memory.size() as u64) {
            _ if (reads && !window.rights.read) || (writes && !window.rights.write) => Err(Denial::Rights),
            _ if matches!(request.action, Action::Put(Some(_))) && is_overrun => Err(Denial::Overrun),
            Some(end) => Ok(window.memory.part(request.offset as usize..end as usize)),
            None => Err(Denial::Range),
        }
    }

    /// Carries out a request that is not long on its `range`, and fills the reply's payload.
    pub fn carry_out(
        &self,
        completions: &mut Completions<B>,
        peer: PeerId,
        request: &Request,
        mut range: B,
        payload: &[u8],
        reply: &mut [u8],
    ) {
        match request.action {
            Action::Put(_) => {
                scatter(&mut range, 0, payload);
                self.notify(completions, peer, request, range);
            }
            Action::Get => gather(&range, 0, reply),
            Action::Atomic { op, datatype, .. } => atomic::apply(op, datatype, &mut range, payload, reply),
        }
        completions.note_access(request);
    }

    /// Lets go of the `range` that a request has used, and tells the window's owner of a put that asks for it.
    pub fn notify(&self, completions: &mut Completions<B>, source: PeerId, request: &Request, range: B) {
        drop(range);
        if let Action::Put(data @ Some(_)) = request.action
            && let Some(window) = self.windows.get(&request.key)
        {
            let range = window.memory.part(request.offset as usize..(request.offset + request.len) as usize);
            let label = Label { space: Space::Remote, tag: request.offset, data };
            let envelope = Envelope { source, label, len: request.len, order: Default::default() };
            completions.push(window.context, range, Outcome::Notice(envelope));
        }
    }

    /// Keeps the window of a long request that was granted, until the operation with this context ends.
    pub fn serve(&mut self, peer: PeerId, request: Request) -> Context {
        self.windows.entry(request.key).and_modify(|window| window.users += 1);
        Purpose::Serving(self.serving.insert((peer, request))).context()
    }

    /// For the body of the access that is booked next.
    pub fn next_context(&self) -> Context {
        Purpose::Asking(self.asked.vacant_key()).context()
    }

    /// Books an access, and returns its key.
    pub fn ask(&mut self, asked: Asked<B>) -> usize {
        self.asked.insert(asked)
    }

    /// Access `key`, unless it has ended: the key may then be another's.
    pub fn asked_as(&self, key: usize, peer: PeerId, number: u32) -> Option<&Asked<B>> {
        self.asked.get(key).filter(|asked| (asked.peer, asked.request.number) == (peer, number))
    }

    /// Ends the access with `context`, unless its body is moving. Returns whether it did.
    pub fn cancel(&mut self, completions: &mut Completions<B>, context: Context) -> bool {
        let found = self.asked.iter().find(|(_, asked)| asked.context == context && asked.buffer.is_some());
        found
            .map(|(key, _)| key)
            .map(|key| self.answer(completions, key, Outcome::Failed(Error::Cancelled), &[]))
            .is_some()
    }

    /// Ends one of the engine's own operations. It fails only where an endpoint closes or is lost, so a failure draws no
    /// reply.
    #[inline(never)]
    pub fn on_body_moved(&mut self, completions: &mut Completions<B>, context: Context, buffer: B, outcome: Outcome) {
        match Purpose::of(context) {
            Purpose::Asking(key) => {
                let asked = &mut self.asked[key];
                asked.buffer = Some(buffer);
                let outcome = match outcome {
                    // A get need not wait for its reply, which may leave only once the body is acknowledged.
                    Outcome::Received(envelope) if envelope.len == asked.request.len => Outcome::Accessed,
                    Outcome::Received(_) => {
                        Outcome::Failed(Error::Invalid("the peer sent another length than was asked for"))
                    }
                    Outcome::Failed(Error::Withdrawn) => {
                        Outcome::Failed(Error::PeerClosed("the peer has closed its endpoint during the get".into()))
                    }
                    Outcome::Failed(_) => outcome,
                    _ => return self.complete_if_over(completions, key),
                };
                self.answer(completions, key, outcome, &[]);
            }
            Purpose::Serving(key) => {
                let (peer, request) = self.serving.remove(key);
                if !matches!(outcome, Outcome::Failed(_)) {
                    self.notify(completions, peer, &request, buffer);
                    completions.note_access(&request);
                    self.served.push((peer, request.number));
                }
                self.windows.entry(request.key).and_modify(|window| window.users -= 1);
                completions.note_event();
            }
            Purpose::Discarding => {}
        }
    }

    /// Gives access `key` its outcome, unless it has one, and what it fetched.
    pub fn answer(&mut self, completions: &mut Completions<B>, key: usize, outcome: Outcome, fetched: &[u8]) {
        let asked = &mut self.asked[key];
        if let (Some(buffer), Outcome::Accessed) = (&mut asked.buffer, &outcome) {
            scatter(buffer, 0, fetched);
        }
        asked.outcome.get_or_insert(outcome);
        self.complete_if_over(completions, key);
    }

    fn complete_if_over(&mut self, completions: &mut Completions<B>, key: usize) {
        if let Asked { buffer: Some(_), outcome: Some(_), .. } = self.asked[key]
            && let Asked { context, buffer: Some(buffer), outcome: Some(outcome), .. } = self.asked.remove(key)
        {
            completions.push(context, buffer, outcome);
        }
    }
}
