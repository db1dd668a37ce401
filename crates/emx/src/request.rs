//! Operations that have been started and not yet waited for.

use std::fmt;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use crate::buffer::{Lend, Pieces};
use crate::operation::{self, Work};
use crate::table::{Key, ScopeKey, Table};
use crate::tasks::{self, TaskKey};
use crate::{Endpoint, Envelope, Result};

/// An operation in flight, with a buffer of type `B`. It is a future too, which gives what [`wait`](Self::wait) does.
///
/// The operation makes progress whether or not the request is looked at. If the request is dropped:
///
/// - A send, or an access to remote memory, goes on, and the endpoint frees the buffer when it ends. A
///   [`flush`](Endpoint::flush) or a [`close`](Endpoint::close) waits for it, and reports a failure.
/// - A receive is cancelled. If it has matched already, its message goes to the next receive that selects it, ahead
///   of later messages from the same sender: so `select!` and timeouts lose nothing and keep the order. A message that
///   did not fit stays truncated.
/// - In a [`Scope`](crate::Scope), all go on. The scope waits for them and reports a failure.
///
/// If it is forgotten, the operation goes on, and the buffer is freed with the endpoint or the scope.
///
/// # Panics
///
/// If it is used after it has been awaited to its end.
pub struct Request<'a, B: Lend> {
    /// There until the buffer has been given back.
    parts: Option<(Ticket<'a>, B::Stub)>,
    buffer: PhantomData<B>,
}

const ENDED: &str = "the request has been awaited to its end already";

/// Nothing points into a request.
impl<B: Lend> Unpin for Request<'_, B> {}

// SAFETY: the stub stands for the parts of a `B` that the endpoint does not hold, and the endpoint is `Sync`.
unsafe impl<B: Lend + Send> Send for Request<'_, B> {}
// SAFETY: no method that takes `&self` touches the stub.
unsafe impl<B: Lend + Sync> Sync for Request<'_, B> {}

/// The one handle to an operation in the table.
struct Ticket<'a> {
    endpoint: &'a Endpoint,
    key: Key,
    task: Option<TaskKey>,
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        let mut guard = self.endpoint.core.lock();
        tasks::retire(&mut guard, self.task);
        operation::abandon(&mut guard, self.key);
    }
}

impl<'a, B: Lend> Request<'a, B> {
    #[inline]
    pub(crate) fn post(endpoint: &'a Endpoint, work: Work, buffer: B) -> Self
    where
        B: 'static,
    {
        // SAFETY: what a `B` borrows, it borrows for ever.
        unsafe { Self::post_in(endpoint, None, work, buffer) }
    }

    /// # Safety
    /// What `buffer` borrows stays borrowed until the operation ends, whatever becomes of the request.
    #[inline]
    pub(crate) unsafe fn post_in(endpoint: &'a Endpoint, scope: Option<ScopeKey>, work: Work, buffer: B) -> Self {
        let mut pieces = Pieces::default();
        let (owner, stub) = buffer.lend(&mut pieces);
        // SAFETY: the table keeps the owner until the operation ends, and the caller answers for the rest.
        let memory = unsafe { pieces.into_memory() };
        let key = operation::without_unwinding(|| {
            let mut guard = endpoint.core.lock();
            let sends = matches!(work, Work::Send(..) | Work::Notify(..) | Work::Access(..));
            let state = operation::start(&mut guard, work, memory);
            let key = guard.state().insert(state, owner, scope);
            if sends {
                guard.state().note_send(key);
            }
            // Frees the buffers of dropped requests, also for a caller that never waits.
            operation::reap(&mut guard);
            key
        });
        Self { parts: Some((Ticket { endpoint, key, task: None }, stub)), buffer: PhantomData }
    }

    /// Waits for the end, and gives the result and the buffer.
    #[inline]
    #[must_use = "the operation may have failed"]
    pub fn wait(self) -> (Result<Envelope>, B) {
        let (ticket, stub) = self.parts.expect(ENDED);
        let ticket = ManuallyDrop::new(ticket);
        if ticket.task.is_some() {
            tasks::retire(&mut ticket.endpoint.core.lock(), ticket.task);
        }
        let (result, owner) = ticket.endpoint.join(ticket.key);
        // SAFETY: the owner was stored under this request's key, and the operation has ended.
        (result, unsafe { B::restore(owner, stub) })
    }

    /// Whether the operation has ended, so that [`wait`](Self::wait) returns at once. It does a round of the
    /// endpoint's work if not.
    pub fn is_done(&self) -> bool {
        let mut guard = self.endpoint().core.lock();
        operation::reap(&mut guard).report_done(self.key()) || {
            guard.progress();
            operation::reap(&mut guard).report_done(self.key())
        }
    }

    /// As [`is_done`](Self::is_done), but waits up to `limit` for it. The operation goes on afterwards.
    pub fn is_done_within(&self, limit: Duration) -> bool {
        self.endpoint()
            .within(limit)
            .wait(|guard| operation::reap(guard).report_done(self.key()).then_some(()))
            .is_some()
    }

    /// Ends the operation early if it can, and gives the result and the buffer.
    ///
    /// The result is [`ErrorKind::Cancelled`](crate::ErrorKind::Cancelled), or the usual one where it is too late.
    /// A receive that has matched is waited for, so no message is lost. A cancelled send may still arrive whole;
    /// otherwise it does not arrive, or its receive fails with [`ErrorKind::Withdrawn`](crate::ErrorKind::Withdrawn).
    #[must_use = "it may have been too late, and then the buffer holds a message"]
    pub fn cancel(self) -> (Result<Envelope>, B) {
        operation::cancel(&mut self.endpoint().core.lock(), self.key());
        self.wait()
    }

    pub(crate) fn endpoint(&self) -> &'a Endpoint {
        self.parts.as_ref().expect(ENDED).0.endpoint
    }

    pub(crate) fn key(&self) -> Key {
        self.parts.as_ref().expect(ENDED).0.key
    }
}

impl<B: Lend> Future for Request<'_, B> {
    type Output = (Result<Envelope>, B);

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let (Ticket { endpoint, key, task }, _) = self.parts.as_mut().expect(ENDED);
        let enlist = |table: &mut Table, task| table.enlist(*key, task);
        endpoint.poll(task, context, |guard| guard.state().take(*key), enlist).map(|(result, owner)| {
            let (ticket, stub) = self.parts.take().expect(ENDED);
            std::mem::forget(ticket);
            // SAFETY: as in `wait`.
            (result, unsafe { B::restore(owner, stub) })
        })
    }
}

impl<B: Lend> fmt::Debug for Request<'_, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").finish_non_exhaustive()
    }
}
