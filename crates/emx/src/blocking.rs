//! Blocking calls, with or without a deadline.

use std::time::{Duration, Instant};

use emx_core::{Memory, SendMode};

use crate::buffer::{Lend, Owner, Pieces};
use crate::operation::{self, Guard, Work};
use crate::table::{Key, State};
use crate::{Endpoint, Envelope, Error, ErrorKind, Peer, ReceiveBuffer, Request, Result, Selector, SendBuffer};

/// An endpoint's blocking calls with a deadline, from [`Endpoint::within`].
///
/// All calls through one value share its deadline. A call that is not done by then is cancelled, as by
/// [`Request::cancel`], and fails with [`ErrorKind::TimedOut`]. A receive loses no message that way: one that has
/// matched by the deadline goes on to its end. Nor does a small send: one that has been copied succeeds, and leaves
/// as soon as its link has room.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Within<'a> {
    pub(crate) endpoint: &'a Endpoint,
    deadline: Option<Instant>,
}

impl<'a> Within<'a> {
    #[inline]
    pub(crate) fn new(endpoint: &'a Endpoint, limit: Option<Duration>) -> Self {
        Self { endpoint, deadline: limit.and_then(|limit| Instant::now().checked_add(limit)) }
    }

    /// As [`Endpoint::send`].
    #[inline]
    pub fn send(&self, peer: Peer, tag: u64, buffer: impl SendBuffer) -> Result<()> {
        self.send_now(peer, Work::Send(peer, tag, SendMode::Standard), buffer)
    }

    /// As [`Endpoint::send_sync`].
    #[inline]
    pub fn send_sync(&self, peer: Peer, tag: u64, buffer: impl SendBuffer) -> Result<()> {
        self.run(Work::Send(peer, tag, SendMode::Sync), buffer).map(drop)
    }

    /// As [`Endpoint::receive`].
    #[inline]
    pub fn receive(&self, selector: impl Into<Selector>, buffer: impl ReceiveBuffer) -> Result<Envelope> {
        self.run(Work::Receive(selector.into()), buffer)
    }

    /// As [`Endpoint::wait_any`]. At the deadline, the requests go on.
    pub fn wait_any<B: Lend>(&self, requests: &[Request<'_, B>]) -> Result<usize> {
        if requests.is_empty() {
            return Err(Error::invalid("there is no request to wait for"));
        }
        if requests.iter().any(|request| request.endpoint().serial != self.endpoint.serial) {
            return Err(Error::invalid("the request belongs to another endpoint"));
        }
        let mut seen = None;
        let index = self.wait(|guard| {
            let table = operation::reap(guard);
            let changed = seen.replace(table.changes) != Some(table.changes);
            changed.then(|| requests.iter().position(|request| table.report_done(request.key())))?
        });
        index.ok_or_else(Error::timed_out)
    }

    /// Even with a limit of zero, it makes progress once.
    #[inline]
    pub(crate) fn wait<T>(&self, ready: impl FnMut(&mut Guard<'_>) -> Option<T>) -> Option<T> {
        self.endpoint.core.wait(self.deadline, ready)
    }

    #[inline]
    pub(crate) fn run(&self, work: Work, buffer: impl Lend) -> Result<Envelope> {
        let mut pieces = Pieces::default();
        let _lent = buffer.lend(&mut pieces);
        // SAFETY: the owner lives in this frame, and the call neither returns nor unwinds before the operation ends.
        self.finish(work, unsafe { pieces.into_memory() })
    }

    /// As [`Within::run`], for a send to `peer` that is on the link when this returns.
    #[inline]
    pub(crate) fn send_now(&self, peer: Peer, work: Work, buffer: impl Lend) -> Result<()> {
        let mut pieces = Pieces::default();
        let _lent = buffer.lend(&mut pieces);
        // SAFETY: as in `run`.
        self.finish_send(peer, work, unsafe { pieces.into_memory() })
    }

    /// Most sends are done at once, and so need nothing of the wait.
    fn finish_send(&self, peer: Peer, work: Work, memory: Memory) -> Result<()> {
        operation::without_unwinding(|| {
            let mut guard = self.endpoint.core.lock();
            guard.expect_no_more();
            match operation::start(&mut guard, work, memory) {
                State::Done(result) => _ = result?,
                state => {
                    let key = guard.state().insert(state, Owner::Caller, None);
                    drop(guard);
                    let ended = self.wait(|guard| operation::reap(guard).take(key));
                    ended.map_or_else(|| self.give_up(key), |(result, _)| result)?;
                    guard = self.endpoint.core.lock();
                }
            }
            if let Some(mark) = guard.unsent(peer.id) {
                drop(guard);
                self.await_link(peer.id, mark);
            }
            Ok(())
        })
    }

    /// Starts the work inside the wait, so that a call that need not sleep takes the lock once.
    fn finish(&self, work: Work, memory: Memory) -> Result<Envelope> {
        operation::without_unwinding(|| {
            let (mut unstarted, mut key) = (Some((work, memory)), None);
            let result = self.wait(|guard| {
                if let Some((work, memory)) = unstarted.take() {
                    match operation::start(guard, work, memory) {
                        State::Done(result) => return Some(result),
                        state => key = Some(guard.state().insert(state, Owner::Caller, None)),
                    }
                }
                Some(operation::reap(guard).take(key?)?.0)
            });
            result.unwrap_or_else(|| self.give_up(key.expect("the first look starts the work")))
        })
    }

    #[cold]
    fn give_up(&self, key: Key) -> Result<Envelope> {
        operation::cancel(&mut self.endpoint.core.lock(), key);
        let (result, _) = self.endpoint.join(key);
        result.map_err(|error| if error.kind() == ErrorKind::Cancelled { Error::timed_out() } else { error })
    }
}

impl Endpoint {
    /// Waits, with no limit, until `ready` gives a value.
    #[inline]
    pub(crate) fn until<T>(&self, ready: impl FnMut(&mut Guard<'_>) -> Option<T>) -> T {
        self.core.wait(None, ready).expect("only a deadline ends a wait early")
    }

    /// Waits for an operation to end, and removes it.
    pub(crate) fn join(&self, key: Key) -> (Result<Envelope>, Owner) {
        self.until(|guard| operation::reap(guard).take(key))
    }
}
