//! The operations in flight and their scopes, kept under the endpoint's lock.
//!
//! An operation's memory is in use exactly while its state is not [`State::Done`].

use emx_core::{Context, Memory, Outcome};
use slab::Slab;

use crate::active::{self, Active};
use crate::buffer::Owner;
use crate::flush::Unfinished;
use crate::message::Serial;
use crate::returned::Returned;
use crate::tasks::{TaskKey, Tasks};
use crate::{Envelope, Error, Peer, Result};

/// Names an operation until it is removed.
#[derive(Clone, Copy, Debug)]
pub struct Key(usize);

impl Key {
    #[inline]
    pub fn of(context: Context) -> Self {
        Self(context.0 as usize)
    }

    #[inline]
    pub fn index(self) -> usize {
        self.0
    }

    #[inline]
    pub fn context(self) -> Context {
        Context(self.0 as u64, 0)
    }
}

/// Names a scope until it ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ScopeKey(u32);

impl ScopeKey {
    fn index(self) -> usize {
        self.0 as usize
    }
}

pub enum State {
    Sending(Envelope),
    Notifying(Envelope),
    Accessing(Envelope),
    Receiving,
    /// A receive that waits for a message which another has returned, or whose own it has returned.
    Diverted,
    Connecting,
    Done(Result<Envelope>),
}

struct Operation {
    state: State,
    owner: Owner,
    scope: Option<ScopeKey>,
    /// Nobody will ask for the result, so it is removed when it ends.
    detached: bool,
    receives: bool,
    sends: bool,
    /// Whether its caller has been told that it is done.
    seen_done: bool,
    /// Whether a flush or a close waits for it.
    awaited: bool,
    /// The future that waits for it.
    task: Option<TaskKey>,
}

#[derive(Default)]
struct ScopeState {
    /// Its operations that are not done.
    pending: usize,
    /// Its operations that are in the table.
    held: usize,
    /// The first failure that no request reported.
    error: Option<Error>,
}

pub struct Table {
    pub serial: Serial,
    operations: Slab<Operation>,
    scopes: Slab<ScopeState>,
    pub tasks: Tasks,
    pub returned: Returned,
    pub active: Active,
    pub unfinished: Unfinished,
    /// Counts the ends of operations and calls, so that a waiter for many can tell that nothing has changed.
    pub changes: u64,
    pub closed: bool,
}

impl Table {
    pub fn new(serial: Serial) -> Self {
        let (operations, scopes, tasks, returned, active, unfinished) = Default::default();
        Self { serial, operations, scopes, tasks, returned, active, unfinished, changes: 0, closed: false }
    }

    /// What the next [`Table::insert`] returns.
    #[inline]
    pub fn next_key(&self) -> Key {
        Key(self.operations.vacant_key())
    }

    /// Records what [`start`](crate::operation::start) has just returned.
    #[inline(always)]
    pub fn insert(&mut self, state: State, owner: Owner, scope: Option<ScopeKey>) -> Key {
        if let Some(scope) = scope {
            let counts = &mut self.scopes[scope.index()];
            counts.held += 1;
            counts.pending += usize::from(!matches!(state, State::Done(_)));
        }
        let receives = matches!(state, State::Receiving | State::Diverted);
        let sends = matches!(state, State::Sending(_) | State::Notifying(_) | State::Accessing(_));
        let (detached, seen_done, awaited) = (false, false, false);
        Key(self.operations.insert(Operation {
            state,
            owner,
            scope,
            detached,
            receives,
            sends,
            seen_done,
            awaited,
            task: None,
        }))
    }

    #[inline]
    pub fn is_done(&self, key: Key) -> bool {
        matches!(self.operations[key.0].state, State::Done(_))
    }

    /// As [`Table::is_done`], for an answer that the caller gets. An operation stays done after that.
    #[inline]
    pub fn report_done(&mut self, key: Key) -> bool {
        let done = self.is_done(key);
        self.operations[key.0].seen_done = done;
        done
    }

    pub fn was_reported_done(&self, key: Key) -> bool {
        self.operations[key.0].seen_done
    }

    /// Marks the sends that a flush waits for, or without `all` those that a close does, which nobody else waits for.
    pub fn await_sends(&mut self, all: bool) {
        self.unfinished.awaited = self.active.await_sends(all);
        for (_, operation) in &mut self.operations {
            let pending = operation.sends && !matches!(operation.state, State::Done(_));
            operation.awaited = pending && (all || (operation.detached && operation.scope.is_none()));
            self.unfinished.awaited += usize::from(operation.awaited);
        }
    }

    /// Says that the operation is a send or an access, which its state does not where it has failed at once.
    #[inline]
    pub fn note_send(&mut self, key: Key) {
        self.operations[key.0].sends = true;
    }

    /// Removes the operation if it is done.
    #[inline(always)]
    pub fn take(&mut self, key: Key) -> Option<(Result<Envelope>, Owner)> {
        if !self.is_done(key) {
            return None;
        }
        let Operation { state: State::Done(result), owner, scope, .. } = self.operations.remove(key.0) else {
            unreachable!("it is done")
        };
        if let Some(scope) = scope {
            self.scopes[scope.index()].held -= 1;
        }
        Some((result, owner))
    }

    /// Removes the operation, now or when it ends. A failure goes to its scope, or a send's to the next flush or close.
    pub fn detach(&mut self, key: Key) {
        let operation = &mut self.operations[key.0];
        operation.detached = true;
        let Operation { scope, sends, .. } = *operation;
        match (self.take(key), scope) {
            (Some((Err(error), _)), Some(scope)) => _ = self.scopes[scope.index()].error.get_or_insert(error),
            (Some((Err(error), _)), None) if sends => _ = self.unfinished.failure.get_or_insert(error),
            _ => {}
        }
    }

    /// Returns the future to wake.
    #[inline(always)]
    pub fn end(&mut self, key: Key, outcome: Outcome, memory: Memory, room: usize) -> Option<TaskKey> {
        let operation = &mut self.operations[key.0];
        if operation.receives {
            self.returned.note_ended(key, &outcome, memory, room);
        }
        operation.state = State::Done(match (outcome, &operation.state) {
            (Outcome::Received(envelope), _) => match Envelope::received(self.serial, envelope) {
                envelope if envelope.len > room => Err(Error::truncated(envelope, room)),
                envelope => Ok(envelope),
            },
            // The buffer of a long send comes back cut to what its receive took.
            (Outcome::Sent, State::Notifying(envelope)) if envelope.len > room.max(emx_core::EAGER_MAX) => {
                Err(Error::invalid(active::NO_ROOM))
            }
            (Outcome::Sent, State::Sending(envelope) | State::Notifying(envelope))
            | (Outcome::Accessed, State::Accessing(envelope)) => Ok(*envelope),
            (Outcome::Connected(id), _) => Ok(Envelope { peer: Peer { endpoint: self.serial, id }, tag: 0, len: 0 }),
            (Outcome::Failed(emx_core::Error::Cancelled), _) if self.closed => {
                Err(Error::core(emx_core::Error::Closed))
            }
            (Outcome::Failed(error), _) => Err(Error::core(error)),
            _ => unreachable!("only a send is sent, and only once"),
        });
        self.changes += 1;
        self.unfinished.awaited -= usize::from(std::mem::take(&mut operation.awaited));
        if let Some(scope) = operation.scope {
            self.scopes[scope.index()].pending -= 1;
        }
        let task = operation.task;
        if operation.detached {
            self.detach(key);
        }
        task
    }

    /// Makes the end of the operation wake a future.
    #[inline]
    pub fn enlist(&mut self, key: Key, task: TaskKey) {
        self.operations[key.0].task = Some(task);
    }

    pub fn has(&self, key: Key) -> bool {
        self.operations.contains(key.0)
    }

    #[inline]
    pub fn state_of(&self, key: Key) -> &State {
        &self.operations[key.0].state
    }

    pub fn is_unscoped_receive(&self, key: Key) -> bool {
        matches!(self.operations[key.0], Operation { receives: true, scope: None, .. })
    }

    /// The operations that no flush or close waits for.
    pub fn unawaited(&self) -> Vec<Key> {
        self.operations.iter().filter(|(_, operation)| !operation.awaited).map(|(key, _)| Key(key)).collect()
    }

    /// The receives, done or not. It visits all operations: for rare events.
    pub fn receives(&self) -> impl Iterator<Item = Key> {
        self.operations.iter().filter(|(_, operation)| operation.receives).map(|(key, _)| Key(key))
    }

    /// Makes a receive [`State::Diverted`], also one that was done. Returns what it was.
    pub fn divert(&mut self, key: Key) -> State {
        let operation = &mut self.operations[key.0];
        if let (State::Done(_), Some(scope)) = (&operation.state, operation.scope) {
            self.scopes[scope.index()].pending += 1;
        }
        std::mem::replace(&mut operation.state, State::Diverted)
    }

    pub fn open_scope(&mut self) -> ScopeKey {
        ScopeKey(self.scopes.insert(ScopeState::default()).try_into().expect("every open scope has a stack frame"))
    }

    /// The operations of a scope. It visits those of all scopes: for rare events.
    pub fn members(&self, scope: ScopeKey) -> Vec<Key> {
        self.operations
            .iter()
            .filter(|(_, operation)| operation.scope == Some(scope))
            .map(|(key, _)| Key(key))
            .collect()
    }

    /// Whether an operation that only the scope answers for has failed.
    pub fn scope_failed(&self, scope: ScopeKey) -> bool {
        self.scopes[scope.index()].error.is_some()
    }

    /// Removes the scope if all its operations are done.
    pub fn take_scope(&mut self, scope: ScopeKey) -> Option<Result<()>> {
        let ScopeState { pending: 0, held, .. } = self.scopes[scope.index()] else { return None };
        if held > 0 {
            // Their requests were forgotten.
            self.members(scope).into_iter().for_each(|key| self.detach(key));
        }
        Some(self.scopes.remove(scope.index()).error.map_or(Ok(()), Err))
    }
}

#[cfg(test)]
#[cfg(target_pointer_width = "64")]
#[test]
fn what_every_call_copies_stays_small() {
    assert_eq!((size_of::<Result<Envelope>>(), size_of::<Operation>()), (24, 88));
}
