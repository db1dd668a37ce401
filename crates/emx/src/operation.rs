//! The operations in flight, kept under the endpoint's lock.
//!
//! Every form of call comes down to these functions. An operation's memory is in use exactly while its state is
//! not [`State::Done`].

use emx_core::{Access, Buffer, Completion, Context, Label, Memory, Outcome, Posted, ReceiveId, SendMode, Space};
use slab::Slab;

use crate::active::{self, Active};
use crate::buffer::Owner;
use crate::flush::Unfinished;
use crate::message::Serial;
use crate::returned::{self, MessageKey, Returned};
use crate::tasks::{self, TaskKey, Tasks};
use crate::{Envelope, Error, Peer, Result, Selector};

pub type Guard<'a> = emx_core::Guard<'a, Table>;

/// Names an operation until it is removed.
#[derive(Clone, Copy, Debug)]
pub struct Key(usize);

impl Key {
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

pub enum Work {
    Send(Peer, u64, SendMode),
    /// For the handler whose name has this hash.
    Notify(Peer, u64),
    Access(Peer, Access),
    Receive(Selector),
    Claimed(emx_core::Claim),
    /// Its envelope names the peer.
    Connect(Box<emx_core::names::Target>),
    /// A claim of a message that was returned.
    Reclaimed(MessageKey),
    /// Fails at once, so that the buffer goes back in the usual way.
    Refused(&'static str),
}

pub enum State {
    Sending(Envelope),
    Notifying(Envelope),
    Accessing(Envelope),
    /// The id is there while the receive may still be unmatched.
    Receiving(Option<ReceiveId>),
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
struct Group {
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
    scopes: Slab<Group>,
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

    /// Records what [`start`] has just returned.
    #[inline(always)]
    pub fn insert(&mut self, state: State, owner: Owner, scope: Option<ScopeKey>) -> Key {
        if let Some(scope) = scope {
            let group = &mut self.scopes[scope.index()];
            group.held += 1;
            group.pending += usize::from(!matches!(state, State::Done(_)));
        }
        let receives = matches!(state, State::Receiving(_) | State::Diverted);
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
    fn end(&mut self, key: Key, outcome: Outcome, memory: Memory, room: usize) -> Option<TaskKey> {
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

    pub fn state_of(&self, key: Key) -> &State {
        &self.operations[key.0].state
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
    if guard.state().returned.has_work() {
        // The receives that are posted already come first.
        settle(guard);
    }
    let table = guard.state();
    let (serial, key) = (table.serial, Key(table.operations.vacant_key()));
    let context = key.context();
    let state = match work {
        _ if table.closed && !matches!(work, Work::Claimed(_) | Work::Reclaimed(_)) => {
            Err(Error::core(emx_core::Error::Closed))
        }
        Work::Send(peer, tag, mode) => send(
            guard,
            Envelope { peer, tag, len: memory.size() },
            Label { tag, ..Label::default() },
            memory,
            mode,
            key,
        ),
        Work::Notify(peer, handler) => peer.id_at(serial).and_then(|id| {
            let envelope = Envelope { peer, tag: 0, len: memory.size() };
            Ok(match active::request(guard, id, (handler, 0), memory, context).map_err(Error::core)? {
                Posted::Done => State::Done(Ok(envelope)),
                Posted::Pending => State::Notifying(envelope),
            })
        }),
        Work::Access(peer, access) => peer.id_at(serial).and_then(|id| {
            let envelope = Envelope { peer, tag: access.offset, len: memory.size() };
            guard.access(id, access, memory, context).map(|()| State::Accessing(envelope)).map_err(Error::core)
        }),
        Work::Receive(selector) => selector.at(serial).map(|selector| {
            let returned = returned::find(guard, &selector);
            guard.state().returned.note_posted(key, Some(selector));
            match returned {
                None => State::Receiving(guard.receive(selector, memory, context)),
                Some(message) => guard.state().returned.adopt(key, message, memory),
            }
        }),
        Work::Reclaimed(message) => {
            table.returned.note_posted(key, None);
            Ok(table.returned.adopt(key, message, memory))
        }
        Work::Claimed(claim) => {
            table.returned.note_posted(key, None);
            guard.receive_claimed(claim, memory, context);
            Ok(State::Receiving(None))
        }
        Work::Connect(target) => {
            guard.connect(*target, context);
            Ok(State::Connecting)
        }
        Work::Refused(why) => Err(Error::invalid(why)),
    };
    state.unwrap_or_else(|error| State::Done(Err(error)))
}

#[inline(always)]
fn send(
    guard: &mut Guard<'_>,
    envelope: Envelope,
    label: Label,
    memory: Memory,
    mode: SendMode,
    key: Key,
) -> Result<State> {
    let peer = envelope.peer.id_at(guard.state().serial)?;
    match guard.send(peer, label, memory, mode, key.context()).map_err(Error::core)? {
        Posted::Done => Ok(State::Done(Ok(envelope))),
        Posted::Pending => Ok(State::Sending(envelope)),
    }
}

/// Brings the table up to date with the engine, and wakes the futures that can go on. Whoever makes progress calls it.
#[inline]
pub fn settle<'a>(guard: &'a mut Guard<'_>) -> &'a mut Table {
    drain(guard);
    let (active, table) = (guard.may_have_unexpected(Space::Active), guard.state());
    if active | table.returned.has_work() | table.tasks.any_curious() {
        settle_the_rest(guard);
    }
    guard.state()
}

#[inline(never)]
fn settle_the_rest(guard: &mut Guard<'_>) {
    if guard.may_have_unexpected(Space::Active) {
        active::take_arrivals(guard);
        drain(guard);
    }
    if guard.state().returned.has_work() {
        returned::settle(guard);
    }
    tasks::wake_curious(guard, false);
}

/// Moves the engine's completions, whichever thread they are for, into the table.
#[inline]
pub fn drain(guard: &mut Guard<'_>) {
    while let Some(completion) = guard.next_completion() {
        complete(guard, completion);
    }
}

#[inline(always)]
pub fn complete(guard: &mut Guard<'_>, completion: Completion) {
    let (key, table) = (Key(completion.context.0 as usize), guard.state());
    match completion {
        // Only a libfabric peer asks for a notice, and a window here has no use for one.
        Completion { outcome: Outcome::Notice(_), .. } => {}
        Completion { context: Context(_, 1..), .. } => active::complete(guard, completion),
        Completion { outcome, buffer, .. } if matches!(table.state_of(key), State::Diverted) => {
            table.returned.divert(key, outcome, buffer);
        }
        Completion { outcome, buffer, .. } => {
            let room = buffer.size();
            end(guard, key, outcome, buffer, room);
        }
    }
}

/// Ends an operation, whose memory has room for so many bytes of a message.
#[inline(always)]
pub fn end(guard: &mut Guard<'_>, key: Key, outcome: Outcome, memory: Memory, room: usize) {
    if let Some(task) = guard.state().end(key, outcome, memory, room) {
        tasks::wake(guard, task);
    }
}

/// What the standby thread does while the program is away.
pub fn attend(guard: &mut Guard<'_>) {
    settle(guard).tasks.forget_poller();
    active::expire(guard);
    drain(guard);
}

/// Makes an operation end soon: at once, unless it is a receive that has matched, a long put or get, or a send whose
/// pages the kernel still has.
pub fn cancel(guard: &mut Guard<'_>, key: Key) {
    match guard.state().operations[key.0].state {
        State::Sending(envelope) => _ = guard.cancel_send(envelope.peer.id, key.context()),
        State::Notifying(envelope) => active::cancel(guard, envelope.peer.id, key.context()),
        State::Accessing(_) => _ = guard.cancel_access(key.context()),
        State::Receiving(Some(id)) => _ = guard.cancel_receive(id),
        State::Connecting => _ = guard.cancel_connect(key.context()),
        State::Receiving(None) | State::Diverted | State::Done(_) => {}
    }
}

/// Cancels all operations but those that a close or a flush waits for. It visits them all.
pub fn cancel_unawaited(guard: &mut Guard<'_>) {
    let keys = guard.state().operations.iter().filter(|(_, operation)| !operation.awaited).map(|(key, _)| Key(key));
    keys.collect::<Vec<_>>().into_iter().for_each(|key| cancel(guard, key));
}

/// Lets go of an operation whose request was dropped. Outside a scope nobody could read what a receive takes,
/// so it is cancelled, or else gives its message back for another.
pub fn abandon(guard: &mut Guard<'_>, key: Key) {
    if let State::Connecting = guard.state().operations[key.0].state {
        cancel(guard, key);
    }
    drain(guard);
    if let Operation { receives: true, scope: None, .. } = guard.state().operations[key.0] {
        let id = if let State::Receiving(id) = *guard.state().state_of(key) { id } else { None };
        if !id.is_some_and(|id| guard.cancel_receive(id)) {
            returned::give_back(guard, key);
        }
    }
    drain(guard);
    guard.state().detach(key);
}

/// Receives a claimed message into nothing.
pub fn discard(guard: &mut Guard<'_>, claim: Work) {
    let state = start(guard, claim, Memory::nothing());
    let key = guard.state().insert(state, Owner::Caller, None);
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
    assert_eq!((size_of::<Result<Envelope>>(), size_of::<Operation>()), (24, 88));
}
