//! Non-blocking calls on borrowed buffers.

use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use emx_core::SendMode;

use crate::buffer::Lend;
use crate::operation::{self, Work};
use crate::table::ScopeKey;
use crate::{Claim, Endpoint, Peer, ReceiveBuffer, Request, Result, Selector, SendBuffer};

/// Starts operations that end before [`Endpoint::scope`] returns, and so may borrow their buffers.
///
/// The lifetimes are those of [`std::thread::Scope`]: `'scope` is the time in which operations run, and `'env` is
/// that of what they borrow.
#[derive(Debug)]
pub struct Scope<'scope, 'env: 'scope> {
    endpoint: &'env Endpoint,
    key: ScopeKey,
    /// Both are invariant, or a borrow could be shortened to end before the scope does.
    lifetimes: PhantomData<(&'scope mut &'scope (), &'env mut &'env ())>,
}

impl Endpoint {
    /// Runs `body`, and then waits for every operation that it started through the [`Scope`].
    ///
    /// The operations that are still pending are cancelled if `body` fails or panics, or if one fails whose
    /// request was dropped. The result is the error from `body`, or else that operation's.
    ///
    /// ```
    /// # let endpoint = emx::Endpoint::builder().interfaces("lo").open()?;
    /// # let left = endpoint.add_peer(&endpoint.address())?;
    /// # let right = left;
    /// // A halo exchange: the edges of a row go to the neighbours, and theirs come back.
    /// let row = *b"abcdefgh";
    /// let (mut from_left, mut from_right) = ([0; 2], [0; 2]);
    /// endpoint.scope(|scope| {
    ///     scope.post_receive((left, 1), &mut from_left);
    ///     scope.post_receive((right, 2), &mut from_right);
    ///     scope.post_send(right, 1, &row[6..]);
    ///     scope.post_send(left, 2, &row[..2]);
    ///     Ok(())
    /// })?;
    /// assert_eq!((&from_left, &from_right), (b"gh", b"ab"));
    /// # Ok::<(), emx::Error>(())
    /// ```
    pub fn scope<'env, T>(
        &'env self,
        body: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> Result<T>,
    ) -> Result<T> {
        let key = self.core.lock().state().open_scope();
        let scope = Scope { endpoint: self, key, lifetimes: PhantomData };
        let returned = catch_unwind(AssertUnwindSafe(|| body(&scope)));
        let ended = operation::without_unwinding(|| self.end_scope(key, !matches!(returned, Ok(Ok(_)))));
        let value = returned.unwrap_or_else(|panic| resume_unwind(panic))?;
        ended.map(|()| value)
    }

    fn end_scope(&self, scope: ScopeKey, body_failed: bool) -> Result<()> {
        let mut cancelled = false;
        self.until(|guard| {
            if !cancelled && (body_failed || operation::reap(guard).scope_failed(scope)) {
                cancelled = true;
                guard.state().members(scope).into_iter().for_each(|key| operation::cancel(guard, key));
            }
            operation::reap(guard).take_scope(scope)
        })
    }
}

impl<'scope> Scope<'scope, '_> {
    /// Starts an [`Endpoint::send`].
    #[inline]
    pub fn post_send<B: SendBuffer + 'scope>(&'scope self, peer: Peer, tag: u64, buffer: B) -> Request<'scope, B> {
        self.post(Work::Send(peer, tag, SendMode::Standard), buffer)
    }

    /// Starts an [`Endpoint::send_sync`].
    #[inline]
    pub fn post_send_sync<B: SendBuffer + 'scope>(&'scope self, peer: Peer, tag: u64, buffer: B) -> Request<'scope, B> {
        self.post(Work::Send(peer, tag, SendMode::Sync), buffer)
    }

    /// Starts an [`Endpoint::receive`].
    #[inline]
    pub fn post_receive<B: ReceiveBuffer + 'scope>(
        &'scope self,
        selector: impl Into<Selector>,
        buffer: B,
    ) -> Request<'scope, B> {
        self.post(Work::Receive(selector.into()), buffer)
    }

    /// Starts a [`Claim::receive`]. A claim of another endpoint is dropped, and the request fails.
    pub fn post_receive_claimed<B: ReceiveBuffer + 'scope>(
        &'scope self,
        claim: Claim<'_>,
        buffer: B,
    ) -> Request<'scope, B> {
        let ours = claim.envelope().peer.endpoint == self.endpoint.serial;
        self.post(if ours { claim.into_work() } else { Work::Refused("the claim belongs to another endpoint") }, buffer)
    }

    #[inline]
    fn post<B: Lend + 'scope>(&'scope self, work: Work, buffer: B) -> Request<'scope, B> {
        // SAFETY: the buffer's borrows last for `'scope`, and `Endpoint::scope` outlasts the operations of its key.
        unsafe { Request::post_in(self.endpoint, Some(self.key), work, buffer) }
    }
}
