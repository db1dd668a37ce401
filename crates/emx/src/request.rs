//! Operations that have been started and not yet waited for.

use std::fmt;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::time::Duration;

use crate::buffer::{Lend, Pieces};
use crate::operation::{self, Key, ScopeKey, Work};
use crate::{Endpoint, Envelope, Result};

/// A send or a receive in flight, with a buffer of type `B`.
///
/// The operation makes progress whether or not the request is looked at. If the request is dropped:
///
/// - A send goes on, and the endpoint frees the buffer when it ends. A failure is not reported.
/// - A receive is cancelled. If it has matched already, the message is discarded;
///   [`cancel`](Self::cancel) hands it over instead.
/// - In a [`Scope`](crate::Scope), both go on. The scope waits for them and reports a failure.
///
/// If it is forgotten, the operation goes on, and the buffer is freed with the endpoint or the scope.
pub struct Request<'a, B: Lend> {
    ticket: Ticket<'a>,
    stub: B::Stub,
    buffer: PhantomData<B>,
}

// SAFETY: the stub stands for the parts of a `B` that the endpoint does not hold, and the endpoint is `Sync`.
unsafe impl<B: Lend + Send> Send for Request<'_, B> {}
// SAFETY: no method that takes `&self` touches the stub.
unsafe impl<B: Lend + Sync> Sync for Request<'_, B> {}

/// The one handle to an operation in the table.
struct Ticket<'a> {
    endpoint: &'a Endpoint,
    key: Key,
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        operation::abandon(&mut self.endpoint.core.lock(), self.key);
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
            let state = operation::start(&mut guard, work, memory);
            let key = guard.state().insert(state, owner, scope);
            // Frees the buffers of dropped requests, also for a caller that never waits.
            operation::settle(&mut guard);
            key
        });
        Self { ticket: Ticket { endpoint, key }, stub, buffer: PhantomData }
    }

    /// Waits for the end, and gives the result and the buffer.
    #[inline]
    #[must_use = "the operation may have failed"]
    pub fn wait(self) -> (Result<Envelope>, B) {
        let ticket = ManuallyDrop::new(self.ticket);
        let (result, owner) = ticket.endpoint.join(ticket.key);
        // SAFETY: the owner was stored under this request's key, and the operation has ended.
        (result, unsafe { B::restore(owner, self.stub) })
    }

    /// Whether the operation has ended, so that [`wait`](Self::wait) returns at once. It does a round of the
    /// endpoint's work if not.
    pub fn is_done(&self) -> bool {
        let mut guard = self.endpoint().core.lock();
        operation::settle(&mut guard).is_done(self.key()) || {
            guard.progress();
            operation::settle(&mut guard).is_done(self.key())
        }
    }

    /// As [`is_done`](Self::is_done), but waits up to `limit` for it. The operation goes on afterwards.
    pub fn is_done_within(&self, limit: Duration) -> bool {
        self.endpoint().within(limit).wait(|guard| operation::settle(guard).is_done(self.key()).then_some(())).is_some()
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
        self.ticket.endpoint
    }

    pub(crate) fn key(&self) -> Key {
        self.ticket.key
    }
}

impl<B: Lend> fmt::Debug for Request<'_, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").finish_non_exhaustive()
    }
}
