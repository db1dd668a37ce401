//! Starts operations on the engine, and moves their completions into the [`Table`]. Every form of call comes down to
//! these functions.

use emx_core::{Access, Completion, Context, Label, Memory, Outcome, Posted, SendMode, Space};

use crate::buffer::Owner;
use crate::returned::{self, MessageKey};
use crate::table::{Key, State, Table};
use crate::{Envelope, Error, Peer, Result, Selector, active, tasks};

pub type Guard<'a> = emx_core::Guard<'a, Table>;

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

/// Gives work to the engine. Unless the state is `Done`, it must be the next that is inserted, under this guard.
#[inline(always)]
pub fn start(guard: &mut Guard<'_>, work: Work, memory: Memory) -> State {
    if guard.state().returned.has_work() {
        // The receives that are posted already come first.
        reap(guard);
    }
    let table = guard.state();
    let (serial, key) = (table.serial, table.next_key());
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
                None => {
                    guard.receive(selector, memory, context);
                    State::Receiving
                }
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
            Ok(State::Receiving)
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
pub fn reap<'a>(guard: &'a mut Guard<'_>) -> &'a mut Table {
    drain(guard);
    let (active, table) = (guard.may_have_unexpected(Space::Active), guard.state());
    if active | table.returned.has_work() | table.tasks.any_watcher() {
        reap_the_rest(guard);
    }
    guard.state()
}

#[inline(never)]
fn reap_the_rest(guard: &mut Guard<'_>) {
    if guard.may_have_unexpected(Space::Active) {
        active::take_arrivals(guard);
        drain(guard);
    }
    if guard.state().returned.has_work() {
        returned::redeliver(guard);
    }
    tasks::wake_watchers(guard, false);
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
    let (key, table) = (Key::of(completion.context), guard.state());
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
    reap(guard).tasks.forget_poller();
    active::expire(guard);
    drain(guard);
}

/// Makes an operation end soon: at once, unless it is a receive that has matched, or a long put or get.
pub fn cancel(guard: &mut Guard<'_>, key: Key) {
    match *guard.state().state_of(key) {
        State::Sending(envelope) => _ = guard.cancel_send(envelope.peer.id, key.context()),
        State::Notifying(envelope) => active::cancel(guard, envelope.peer.id, key.context()),
        State::Accessing(_) => _ = guard.engine(|engine| engine.cancel_access(key.context())),
        State::Receiving => _ = guard.cancel_receive(key.context()),
        State::Connecting => _ = guard.cancel_connect(key.context()),
        State::Diverted | State::Done(_) => {}
    }
}

/// Cancels all operations but those that a close or a flush waits for. It visits them all.
pub fn cancel_unawaited(guard: &mut Guard<'_>) {
    guard.state().unawaited().into_iter().for_each(|key| cancel(guard, key));
}

/// Lets go of an operation whose request was dropped. Outside a scope nobody could read what a receive takes,
/// so it is cancelled, or else gives its message back for another.
pub fn abandon(guard: &mut Guard<'_>, key: Key) {
    if let State::Connecting = guard.state().state_of(key) {
        cancel(guard, key);
    }
    drain(guard);
    let is_posted = matches!(guard.state().state_of(key), State::Receiving);
    if guard.state().is_unscoped_receive(key) && !(is_posted && guard.cancel_receive(key.context())) {
        returned::give_back(guard, key);
    }
    drain(guard);
    guard.state().detach(key);
}

/// Receives a claimed message into nothing.
pub fn discard(guard: &mut Guard<'_>, claim: Work) {
    let state = start(guard, claim, Memory::nothing());
    let key = guard.state().insert(state, Owner::Caller, None);
    reap(guard).detach(key);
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
