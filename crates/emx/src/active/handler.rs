//! The handler's side of an active message, and the thread that runs handlers.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Instant;
use std::{fmt, io};

use rustc_hash::FxHashMap;

use super::inbox::{self, Caller, Incoming};
use super::{Failure, PAYLOAD_MAX, Payload, hash};
use crate::operation::{self, Guard};
use crate::{Endpoint, Error, Peer, Result, SendBuffer};

pub type Handler = Box<dyn FnMut(Message<'_>) + Send>;

impl Endpoint {
    /// Makes `handler` run for each [`call`](Self::call) or [`notify`](Self::notify) that names it.
    ///
    /// Handlers run one at a time on a thread of the endpoint's, whatever the program is doing, and never inside one of
    /// its calls. They may use the endpoint and may block, which holds up the other handlers and nothing else; see
    /// [`Message::defer`]. A panic is an error at the caller, who is not told its text, and the handler stays registered.
    ///
    /// The messages from one peer are handled in the order sent, and peers take turns. It is an error if the name is taken.
    ///
    /// Requests wait for their handler while the endpoint starts: until it has one, and for 5 s after each is registered.
    /// A call waits for three quarters of its limit, and 5 s at most. A notification for a handler that is still missing
    /// after that is set aside, and runs when the handler is registered.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # let open = || emx::Endpoint::builder().interfaces("lo").open();
    /// # let (client, server) = (open()?, open()?);
    /// server.register("shout", |message| {
    ///     let loud = message.payload().to_ascii_uppercase();
    ///     message.reply(loud);
    /// })?;
    ///
    /// let peer = client.add_peer(&server.address())?;
    /// assert_eq!(client.call(peer, "shout", "hello", Duration::from_secs(10))?, b"HELLO");
    /// # Ok::<(), emx::Error>(())
    /// ```
    pub fn register(&self, name: &str, handler: impl FnMut(Message<'_>) + Send + 'static) -> Result<()> {
        self.add_handler(name, Box::new(handler), true)
    }

    /// As [`register`](Self::register), for a handler whose messages need no order.
    ///
    /// Each runs as soon as all of it has come. It may overtake earlier messages from its peer that are still arriving,
    /// and be overtaken by later ones, so that bulk does not hold up small calls.
    pub fn register_unordered(&self, name: &str, handler: impl FnMut(Message<'_>) + Send + 'static) -> Result<()> {
        self.add_handler(name, Box::new(handler), false)
    }

    fn add_handler(&self, name: &str, handler: Handler, ordered: bool) -> Result<()> {
        let mut guard = self.core.lock();
        if guard.state().closed {
            return Err(Error::core(emx_core::Error::Closed));
        }
        if guard.state().active.inbox.has(hash(name)) {
            return Err(Error::invalid(&format!("the handler `{name}` is registered already")));
        }
        start_thread(&mut guard)?;
        inbox::register(&mut guard, hash(name), handler, ordered);
        Ok(())
    }

    /// Removes a handler, and tells whether there was one. A run of it that has begun goes on.
    pub fn unregister(&self, name: &str) -> bool {
        let mut guard = self.core.lock();
        guard.wake();
        guard.state().active.inbox.unregister(hash(name))
    }

    /// Sets the longest request that the handlers take, from 1 MiB to 1 GiB. It is 64 MiB at first. Call it before
    /// [`register`](Self::register). The sender of a longer one gets [`Invalid`](crate::ErrorKind::Invalid).
    ///
    /// Requests of over 32 KiB hold at most four times this in all, or 64 MiB if that is more, and one peer's hold
    /// 16 MiB or one request. A peer's requests stop while 8 MiB of its replies have yet to leave, or 4,096 of its calls
    /// are deferred. Each peer can also have about 2,000 requests waiting for a buffer, whose payloads count towards
    /// [`unexpected_max`](crate::Builder::unexpected_max).
    pub fn limit_requests(&self, bytes: usize) -> Result<()> {
        if !(1 << 20..=PAYLOAD_MAX).contains(&bytes) {
            return Err(Error::invalid(&format!(
                "the limit on requests must be from 1 MiB to 1 GiB, not {bytes} bytes"
            )));
        }
        self.core.lock().state().active.inbox.queues.request_max = bytes;
        Ok(())
    }

    /// After a close, waits for the handlers to be dropped. One that is running is not waited for: it may be the
    /// caller, or be waiting for it.
    pub(crate) fn join_handlers(&self) {
        let mut guard = self.core.lock();
        let inbox = &mut guard.state().active.inbox;
        let thread =
            inbox.thread.take().filter(|thread| !inbox.busy && thread.thread().id() != std::thread::current().id());
        drop(guard);
        _ = thread.map(std::thread::JoinHandle::join);
    }
}

/// Starts the thread that runs handlers, unless it is running.
#[inline]
pub fn start_thread(guard: &mut Guard<'_>) -> io::Result<()> {
    let table = guard.state();
    if table.active.inbox.thread.is_none()
        && !table.closed
        && let Some(core) = table.active.endpoint.upgrade()
    {
        let endpoint = Endpoint::sharing(core, table.serial);
        table.active.inbox.thread = Some(emx_core::spawn("emx-handlers", move || serve(&endpoint))?);
    }
    Ok(())
}

enum Job {
    Run(Incoming),
    Change(Vec<(u64, Option<Handler>)>),
    /// Wait again, with this deadline.
    Wait(Option<Instant>),
    Stop,
}

/// `look` counts the rounds of progress since the last job.
fn next_job(guard: &mut Guard<'_>, look: u32, deadline: Option<Instant>) -> Option<Job> {
    // A request that was there at once has waited, and so others may have. Their replies can share packets.
    if look == 1 && operation::reap(guard).active.inbox.queues.any_turn() {
        guard.gather();
    }
    let table = operation::reap(guard);
    let inbox = &mut table.active.inbox;
    inbox.busy = false;
    if !inbox.changes.is_empty() {
        return Some(Job::Change(std::mem::take(&mut inbox.changes)));
    }
    if table.closed {
        return Some(Job::Stop);
    }
    let incoming = inbox::next(guard);
    let inbox = &mut guard.state().active.inbox;
    inbox.busy = incoming.is_some();
    let due = inbox.due;
    incoming.map(Job::Run).or_else(|| {
        // Refusals may have made room for requests that are here already.
        let more = operation::reap(guard).active.inbox.queues.any_turn();
        (more || due != deadline).then_some(Job::Wait(due))
    })
}

fn serve(endpoint: &Endpoint) {
    let (mut handlers, mut deadline) = (FxHashMap::<u64, Handler>::default(), None);
    loop {
        let mut looks = 0_u32;
        let job = endpoint.core.wait(deadline, |guard| {
            looks = looks.saturating_add(1);
            next_job(guard, looks - 1, deadline)
        });
        match job {
            Some(Job::Run(incoming)) => {
                let handler = handlers.get_mut(&incoming.envelope.label.data.unwrap_or(0));
                run(endpoint, handler.expect("changes are applied before the next request"), &incoming);
            }
            Some(Job::Change(changes)) => {
                for (name, handler) in changes {
                    let old = handlers.remove(&name);
                    handlers.extend(handler.map(|handler| (name, handler)));
                    _ = catch_unwind(AssertUnwindSafe(|| drop(old)));
                }
            }
            Some(Job::Wait(until)) => deadline = until,
            Some(Job::Stop) => return,
            None => {}
        }
    }
}

/// A panic's text is for this process's panic hook. It may hold anything, so the caller does not get it.
fn run(endpoint: &Endpoint, handler: &mut Handler, Incoming { envelope, payload }: &Incoming) {
    let (caller, mut answered) = (Caller::of(envelope), false);
    let message = Message { endpoint, caller, payload, answered: &mut answered };
    match catch_unwind(AssertUnwindSafe(|| handler(message))) {
        _ if answered => {}
        Ok(()) => endpoint.fail(caller, "it returned without an answer"),
        Err(_) => endpoint.fail(caller, "it panicked"),
    }
}

impl Endpoint {
    #[inline]
    fn answer(&self, caller: Caller, failure: Option<Failure>, payload: impl FnOnce() -> Payload) {
        if caller.waits() {
            let payload = payload();
            let mut guard = self.core.lock();
            if guard.state().active.inbox.queues.any_turn() {
                guard.expect_more();
            }
            inbox::answer(&mut guard, caller, failure, payload);
            // A deferred answer may let its peer's requests go on.
            let inbox = &guard.state().active.inbox;
            if !inbox.busy && inbox.queues.any_turn() {
                guard.wake();
            }
        }
    }

    fn fail(&self, caller: Caller, why: impl fmt::Display) {
        self.answer(caller, Some(Failure::Failed), || Payload::new(why.to_string().into_bytes()));
    }
}

/// An active message, as its handler sees it. See [`Endpoint::register`].
///
/// If the handler returns without having answered, the call fails. Answering never blocks, and does nothing where the
/// message is a notification or the caller is gone.
#[derive(Debug)]
pub struct Message<'a> {
    endpoint: &'a Endpoint,
    caller: Caller,
    payload: &'a [u8],
    answered: &'a mut bool,
}

impl<'a> Message<'a> {
    /// The bytes that were sent.
    #[inline]
    pub fn payload(&self) -> &'a [u8] {
        self.payload
    }

    /// Who sent them.
    #[inline]
    pub fn peer(&self) -> Peer {
        Peer { endpoint: self.endpoint.serial, id: self.caller.peer }
    }

    /// The endpoint that they came to.
    #[inline]
    pub fn endpoint(&self) -> &'a Endpoint {
        self.endpoint
    }

    /// Sends the reply. One that is borrowed is copied, and one that is owned is not.
    #[inline]
    pub fn reply(self, reply: impl SendBuffer) {
        self.endpoint.answer(self.caller, None, || Payload::new(reply));
        *self.answered = true;
    }

    /// Makes the call fail with [`HandlerFailed`](crate::ErrorKind::HandlerFailed), and `why` in its text.
    pub fn fail(self, why: impl fmt::Display) {
        self.endpoint.fail(self.caller, why);
        *self.answered = true;
    }

    /// Leaves the answer for later, to any thread or task, so that the next handler can run meanwhile.
    pub fn defer(self) -> Responder {
        *self.answered = true;
        Responder { endpoint: self.endpoint.share(), caller: Some(self.caller) }
    }
}

/// The duty to answer a call, from [`Message::defer`]. Dropping it makes the call fail.
#[derive(Debug)]
#[must_use = "dropping a responder makes its call fail"]
pub struct Responder {
    endpoint: Endpoint,
    /// There until it has answered.
    caller: Option<Caller>,
}

impl Responder {
    /// As [`Message::reply`].
    pub fn reply(mut self, reply: impl SendBuffer) {
        self.caller.inspect(|&caller| self.endpoint.answer(caller, None, || Payload::new(reply)));
        self.caller = None;
    }

    /// As [`Message::fail`].
    pub fn fail(mut self, why: impl fmt::Display) {
        self.caller.inspect(|&caller| self.endpoint.fail(caller, why));
        self.caller = None;
    }
}

impl Drop for Responder {
    fn drop(&mut self) {
        let why =
            if std::thread::panicking() { "it panicked before its deferred reply" } else { "it dropped its responder" };
        self.caller.inspect(|&caller| self.endpoint.fail(caller, why));
    }
}
