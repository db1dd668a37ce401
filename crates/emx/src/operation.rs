//! The operations in flight, kept under the endpoint's lock.
//!
//! Every form of call comes down to these functions. An operation's memory is in use exactly while its state is
//! not [`State::Done`].

use emx_core::{Access, Context, Label, Memory, Outcome, Posted, ReceiveId, SendMode};
use slab::Slab;

use crate::buffer::Owner;
use crate::message::Serial;
use crate::{Envelope, Error, Peer, Result, Selector};

pub type Guard<'a> = emx_core::Guard<'a, Table>;

/// Names an operation until it is removed.
#[derive(Clone, Copy, Debug)]
pub struct Key(usize);

/// Names a scope until it ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ScopeKey(u32);

impl ScopeKey {
    fn index(self) -> usize {
        self.0 as usize
    }
}

pub enum Work {
    Send(Peer, u64, SendMode),
    Access(Peer, Access),
    Receive(Selector),
    Claimed(emx_core::Claim),
    /// Fails at once, so that the buffer goes back in the usual way.
    Refused(&'static str),
}

pub enum State {
    Sending(Envelope),
    Accessing(Envelope),
    /// The id is there while the receive may still be unmatched.
    Receiving(Option<ReceiveId>),
    Done(Result<Envelope>),
}

struct Operation {
    state: State,
    owner: Owner,
    scope: Option<ScopeKey>,
    /// Nobody will ask for the result, so it is removed when it ends.
    detached: bool,
}

#[derive(Default)]
struct Group {
    /// Its operations that are not done.
    pending: usize,
    /// Its operations that are in the table.
    held: usize,
    /// The first failure that no request reported.
    error: Option<Error>,
}

pub struct Table {
    serial: Serial,
    operations: Slab<Operation>,
    scopes: Slab<Group>,
    /// How many operations have ended, so that a waiter for many can tell that nothing has changed.
    pub ended: u64,
    pub closed: bool,
}

impl Table {
    pub fn new(serial: Serial) -> Self {
        Self { serial, operations: Slab::new(), scopes: Slab::new(), ended: 0, closed: false }
    }

    /// Records what [`start`] has just returned.
    #[inline(always)]
    pub fn insert(&mut self, state: State, owner: Owner, scope: Option<ScopeKey>) -> Key {
        if let Some(scope) = scope {
            let group = &mut self.scopes[scope.index()];
            group.held += 1;
            group.pending += usize::from(!matches!(state, State::Done(_)));
        }
        Key(self.operations.insert(Operation { state, owner, scope, detached: false }))
    }

    #[inline]
    pub fn is_done(&self, key: Key) -> bool {
        matches!(self.operations[key.0].state, State::Done(_))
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

    /// Removes the operation, now or when it ends. A failure goes to its scope, if it has one.
    pub fn detach(&mut self, key: Key) {
        let operation = &mut self.operations[key.0];
        operation.detached = true;
        let scope = operation.scope;
        if let (Some((Err(error), _)), Some(scope)) = (self.take(key), scope) {
            self.scopes[scope.index()].error.get_or_insert(error);
        }
    }

    #[inline]
    fn end(&mut self, key: Key, outcome: Outcome, room: usize) {
        let operation = &mut self.operations[key.0];
        operation.state = State::Done(match (outcome, &operation.state) {
            (Outcome::Received(envelope), _) => match Envelope::received(self.serial, envelope) {
                envelope if envelope.len > room => Err(Error::truncated(envelope, room)),
                envelope => Ok(envelope),
            },
            (Outcome::Sent, State::Sending(envelope)) | (Outcome::Accessed, State::Accessing(envelope)) => {
                Ok(*envelope)
            }
            (Outcome::Failed(error), _) => Err(Error::core(error)),
            _ => unreachable!("only a send is sent, and only once"),
        });
        self.ended += 1;
        if let Some(scope) = operation.scope {
            self.scopes[scope.index()].pending -= 1;
        }
        if operation.detached {
            self.detach(key);
        }
    }

    pub fn open_scope(&mut self) -> ScopeKey {
        ScopeKey(self.scopes.insert(Group::default()).try_into().expect("every open scope has a stack frame"))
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
        let Group { pending: 0, held, .. } = self.scopes[scope.index()] else { return None };
        if held > 0 {
            // Their requests were forgotten.
            self.members(scope).into_iter().for_each(|key| self.detach(key));
        }
        Some(self.scopes.remove(scope.index()).error.map_or(Ok(()), Err))
    }
}

/// Gives work to the engine. Unless the state is `Done`, it must be the next that is inserted, under this guard.
#[inline(always)]
pub fn start(guard: &mut Guard<'_>, work: Work, memory: Memory) -> State {
    let table = guard.state();
    let (serial, context) = (table.serial, Context(table.operations.vacant_key() as u64, 0));
    let state = match work {
        Work::Send(peer, tag, mode) => peer.id_at(serial).and_then(|id| {
            let envelope = Envelope { peer, tag, len: memory.size() };
            match guard.send(id, Label { tag, ..Label::default() }, memory, mode, context).map_err(Error::core)? {
                Posted::Done => Ok(State::Done(Ok(envelope))),
                Posted::Pending => Ok(State::Sending(envelope)),
            }
        }),
        Work::Access(peer, access) => peer.id_at(serial).and_then(|id| {
            let envelope = Envelope { peer, tag: access.offset, len: memory.size() };
            guard.access(id, access, memory, context).map(|()| State::Accessing(envelope)).map_err(Error::core)
        }),
        Work::Receive(selector) => {
            selector.at(serial).map(|selector| State::Receiving(guard.receive(selector, memory, context)))
        }
        Work::Claimed(claim) => {
            guard.receive_claimed(claim, memory, context);
            Ok(State::Receiving(None))
        }
        Work::Refused(why) => Err(Error::invalid(why)),
    };
    state.unwrap_or_else(|error| State::Done(Err(error)))
}

/// Moves the engine's completions, whichever thread they are for, into the table.
#[inline]
pub fn settle<'a>(guard: &'a mut Guard<'_>) -> &'a mut Table {
    while let Some(completion) = guard.next_completion() {
        // Only a libfabric peer asks for a notice, and a window here has no use for one.
        if !matches!(completion.outcome, Outcome::Notice(_)) {
            guard.state().end(Key(completion.context.0 as usize), completion.outcome, completion.buffer.size());
        }
    }
    guard.state()
}

/// Makes an operation end soon: at once, unless it is a receive that has matched, or a long put or get.
pub fn cancel(guard: &mut Guard<'_>, key: Key) {
    match guard.state().operations[key.0].state {
        State::Sending(envelope) => _ = guard.cancel_send(envelope.peer.id, Context(key.0 as u64, 0)),
        State::Accessing(_) => _ = guard.cancel_access(Context(key.0 as u64, 0)),
        State::Receiving(Some(id)) => _ = guard.cancel_receive(id),
        State::Receiving(None) | State::Done(_) => {}
    }
}

/// Lets go of an operation whose request was dropped. Outside a scope nobody could read what a receive takes,
/// so it is cancelled, and the message is left for another.
pub fn abandon(guard: &mut Guard<'_>, key: Key) {
    if let Operation { state: State::Receiving(_), scope: None, .. } = guard.state().operations[key.0] {
        cancel(guard, key);
    }
    settle(guard).detach(key);
}

/// Runs `body`, during which the engine holds borrowed memory. A panic there is a bug in emx, and unwinding would
/// free that memory under the standby thread, so it ends the process.
#[inline(always)]
pub fn without_unwinding<T>(body: impl FnOnce() -> T) -> T {
    struct Abort;
    impl Drop for Abort {
        fn drop(&mut self) {
            std::process::abort();
        }
    }
    let abort = Abort;
    let value = body();
    std::mem::forget(abort);
    value
}

#[cfg(test)]
#[cfg(target_pointer_width = "64")]
#[test]
fn what_every_call_copies_stays_small() {
    assert_eq!((size_of::<Result<Envelope>>(), size_of::<Operation>()), (24, 80));
}
