//! The handler's side of an active message, and the thread that runs handlers.

use std::any::Any;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use rustc_hash::FxHashMap;

use super::inbox::{self, Caller, Incoming};
use super::{Failure, Payload, hash};
use crate::operation::{self, Guard};
use crate::{Endpoint, Error, Peer, Result, SendBuffer};

pub type Handler = Box<dyn FnMut(Message<'_>) + Send>;

impl Endpoint {
    /// Makes `handler` run for each [`call`](Self::call) or [`notify`](Self::notify) that names it.
    ///
    /// Handlers run one at a time on a thread of the endpoint's, whatever the program is doing, and never inside one of
    /// its calls. They may use the endpoint and may block, which holds up the other handlers and nothing else; see
    /// [`Message::defer`]. A panic is an error at the caller, and the handler stays registered.
    ///
    /// The messages from one peer are handled in the order sent, except that those over 32 KiB may be overtaken, so
    /// that bulk does not hold up small calls. It is an error if the name is taken.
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
        let mut guard = self.core.lock();
        if guard.state().closed {
            return Err(Error::core(emx_core::Error::Closed));
        }
        if guard.state().active.inbox.thread.is_none() {
            let endpoint = self.share();
            let thread = emx_core::spawn("emx-handlers", move || serve(&endpoint))?;
            guard.state().active.inbox.thread = Some(thread);
            inbox::stop_refusing(&mut guard);
        }
        let inbox = &mut guard.state().active.inbox;
        if !inbox.names.insert(hash(name)) {
            return Err(Error::invalid(&format!("the handler `{name}` is registered already")));
        }
        inbox.changes.push((hash(name), Some(Box::new(handler))));
        guard.wake();
        Ok(())
    }

    /// Removes a handler, and tells whether there was one. A run of it that has begun goes on.
    pub fn unregister(&self, name: &str) -> bool {
        let mut guard = self.core.lock();
        let inbox = &mut guard.state().active.inbox;
        let was_there = inbox.names.remove(&hash(name));
        inbox.changes.extend(was_there.then(|| (hash(name), None)));
        guard.wake();
        was_there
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

enum Job {
    Run(Incoming),
    Change(Vec<(u64, Option<Handler>)>),
    Stop,
}

/// `look` counts the rounds of progress since the last job.
fn next_job(guard: &mut Guard<'_>, look: u32) -> Option<Job> {
    let table = operation::settle(guard);
    let inbox = &mut table.active.inbox;
    inbox.busy = false;
    if !inbox.changes.is_empty() {
        return Some(Job::Change(std::mem::take(&mut inbox.changes)));
    }
    if table.closed {
        return Some(Job::Stop);
    }
    let incoming = inbox.next().or_else(|| {
        inbox::take_requests(guard);
        // A request that was there at once has waited, and so others may have. Their replies can share packets.
        if look == 1 && !guard.state().active.inbox.is_empty() {
            guard.gather();
            inbox::take_requests(guard);
        }
        operation::settle(guard).active.inbox.next()
    })?;
    guard.state().active.inbox.busy = true;
    Some(Job::Run(incoming))
}

fn serve(endpoint: &Endpoint) {
    let mut handlers = FxHashMap::<u64, Handler>::default();
    loop {
        let mut looks = 0_u32;
        let job = endpoint.until(|guard| {
            looks = looks.saturating_add(1);
            next_job(guard, looks - 1)
        });
        match job {
            Job::Run(incoming) => match incoming.envelope.label.data.and_then(|name| handlers.get_mut(&name)) {
                Some(handler) => run(endpoint, handler, &incoming),
                None => inbox::answer_unknown(&mut endpoint.core.lock(), Caller::of(&incoming.envelope)),
            },
            Job::Change(changes) => {
                for (name, handler) in changes {
                    let old = handlers.remove(&name);
                    handlers.extend(handler.map(|handler| (name, handler)));
                    _ = catch_unwind(AssertUnwindSafe(|| drop(old)));
                }
            }
            Job::Stop => return,
        }
    }
}

fn run(endpoint: &Endpoint, handler: &mut Handler, Incoming { envelope, payload, .. }: &Incoming) {
    let (caller, mut answered) = (Caller::of(envelope), false);
    let message = Message { endpoint, caller, payload, answered: &mut answered };
    match catch_unwind(AssertUnwindSafe(|| handler(message))) {
        _ if answered => {}
        Ok(()) => endpoint.answer(caller, None, Payload::empty),
        Err(panic) => endpoint.fail(caller, format_args!("it panicked: {}", text_of(&*panic))),
    }
}

fn text_of(panic: &dyn Any) -> &str {
    let owned = || panic.downcast_ref::<String>().map(String::as_str);
    panic.downcast_ref::<&str>().copied().or_else(owned).unwrap_or("with no text")
}

impl Endpoint {
    #[inline]
    fn answer(&self, caller: Caller, failure: Option<Failure>, payload: impl FnOnce() -> Payload) {
        if caller.waits() {
            let payload = payload();
            let mut guard = self.core.lock();
            if guard.state().active.inbox.has_short() {
                guard.expect_more();
            }
            inbox::answer(&mut guard, caller, failure, payload);
        }
    }

    fn fail(&self, caller: Caller, why: impl fmt::Display) {
        self.answer(caller, Some(Failure::Failed), || Payload::new(why.to_string().into_bytes()));
    }
}

/// An active message, as its handler sees it. See [`Endpoint::register`].
///
/// If the handler returns without having answered, the caller gets an empty reply. Answering never blocks, and does
/// nothing where the message is a notification or the caller is gone.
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
