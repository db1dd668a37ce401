//! The caller's side of an active message.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use super::calls::{self, End};
use super::{Failure, NO_ROOM, Payload, hash};
use crate::operation::{self, Guard, Work};
use crate::table::Table;
use crate::tasks::{self, TaskKey};
use crate::{Endpoint, Error, ErrorKind, Peer, Request, Result, SendBuffer};

impl Endpoint {
    /// Runs the handler `name` at `peer`, and waits up to `limit` for its reply.
    ///
    /// | Error | Cause |
    /// |---|---|
    /// | [`UnknownHandler`](ErrorKind::UnknownHandler) | The peer has not [registered](Self::register) that name. While it starts, the call first waits for that |
    /// | [`HandlerFailed`](ErrorKind::HandlerFailed) | The handler [refused](crate::Message::fail), panicked, or did not answer |
    /// | [`Invalid`](ErrorKind::Invalid) | The payload is over the peer's [limit](Self::limit_requests) |
    /// | [`TimedOut`](ErrorKind::TimedOut) | No reply came in time. The handler may have run, or may yet |
    /// | [`PeerClosed`](ErrorKind::PeerClosed), [`Unreachable`](ErrorKind::Unreachable) | The peer is lost |
    ///
    /// The handler runs once at most. A payload that is borrowed is copied, and one that is owned is not.
    #[inline]
    pub fn call(&self, peer: Peer, name: &str, payload: impl SendBuffer, limit: Duration) -> Result<Vec<u8>> {
        self.post_call(peer, name, payload, limit).wait()
    }

    /// Starts a [`call`](Self::call). Await the result, or [`wait`](Call::wait) for it. The limit starts now.
    pub fn post_call<'a>(&'a self, peer: Peer, name: &'a str, payload: impl SendBuffer, limit: Duration) -> Call<'a> {
        let (payload, deadline) = (Payload::new(payload), Instant::now().checked_add(limit));
        let key = peer.id_at(self.serial).and_then(|peer| {
            calls::start(&mut self.core.lock(), peer, hash(name), payload, (limit, deadline)).map_err(Error::core)
        });
        Call { endpoint: self, name, deadline, key: Some(key), task: None }
    }

    /// Runs the handler `name` at `peer`, with no reply. It returns as a [`send`](Self::send) does.
    ///
    /// The sender does not learn whether there is such a handler, or how it ended: that takes a [`call`](Self::call).
    /// While the peer has about a thousand of this endpoint's requests to work off, it waits.
    #[inline]
    pub fn notify(&self, peer: Peer, name: &str, payload: impl SendBuffer) -> Result<()> {
        self.for_ever().send_now(peer, Work::Notify(peer, hash(name)), payload)
    }

    /// Starts a [`notify`](Self::notify). The request gives the buffer back.
    #[inline]
    pub fn post_notify<B: SendBuffer + 'static>(&self, peer: Peer, name: &str, payload: B) -> Request<'_, B> {
        Request::post(self, Work::Notify(peer, hash(name)), payload)
    }
}

/// A call in flight, from [`Endpoint::post_call`], and the future of its reply.
///
/// Its deadline needs no runtime's timer. If it is dropped, the request is still delivered, and the reply is discarded.
///
/// # Panics
///
/// If it is used after it has been awaited to its end.
#[must_use = "a call that is dropped discards its reply"]
pub struct Call<'a> {
    endpoint: &'a Endpoint,
    name: &'a str,
    deadline: Option<Instant>,
    /// Or why it could not start. `None` once it has given its result.
    key: Option<Result<usize>>,
    task: Option<TaskKey>,
}

/// So many bytes of a handler's reason are shown.
const REASON_MAX: usize = 1024;
const ENDED: &str = "the call has been awaited to its end already";

fn take(guard: &mut Guard<'_>, key: usize) -> Option<End> {
    let calls = &mut guard.state().active.calls;
    calls.pending[key].end.is_some().then(|| calls.remove(key))?
}

impl Call<'_> {
    /// Waits for the reply, until the deadline at most.
    pub fn wait(mut self) -> Result<Vec<u8>> {
        let key = self.key.take().expect(ENDED)?;
        let end = self.endpoint.core.wait(self.deadline, |guard| {
            tasks::retire(guard, self.task.take());
            operation::reap(guard);
            take(guard, key)
        });
        self.result(end.unwrap_or_else(|| {
            let mut guard = self.endpoint.core.lock();
            calls::time_out(&mut guard, key);
            take(&mut guard, key).expect("it has ended, one way or another")
        }))
    }

    /// Whether [`wait`](Self::wait) would return at once. It does a round of the endpoint's work if not.
    pub fn is_done(&self) -> bool {
        let &Ok(key) = self.key.as_ref().expect(ENDED) else { return true };
        self.endpoint
            .within(Duration::ZERO)
            .wait(|guard| operation::reap(guard).active.calls.pending[key].end.as_ref().map(drop))
            .is_some()
    }

    #[inline]
    fn result(&self, end: End) -> Result<Vec<u8>> {
        let name = self.name;
        let (kind, text) = match end {
            End::Replied(reply, None) => return Ok(reply),
            End::Failed(error) => return Err(Error::core(error)),
            End::TimedOut => (ErrorKind::TimedOut, format!("the handler `{name}` did not reply in the time given")),
            End::Replied(_, Some(code)) if code == Failure::Unknown as u64 => {
                (ErrorKind::UnknownHandler, format!("the peer has registered no handler `{name}`"))
            }
            End::Replied(_, Some(code)) if code == Failure::TooLong as u64 => (ErrorKind::Invalid, NO_ROOM.into()),
            End::Replied(why, Some(_)) => {
                (ErrorKind::HandlerFailed, format!("the handler `{name}` failed: {}", printable(&why)))
            }
        };
        Err(Error::text(kind, text))
    }
}

/// A peer's reason as one line of bounded length, with nothing in it that a terminal or a log would act on.
fn printable(why: &[u8]) -> String {
    let shown = String::from_utf8_lossy(&why[..why.len().min(REASON_MAX)]);
    let text = shown.split_inclusive(['"', '\'']).map(|part| match part.strip_suffix(['"', '\'']) {
        Some(words) => format!("{}{}", words.escape_debug(), &part[words.len()..]),
        None => part.escape_debug().to_string(),
    });
    text.chain((why.len() > REASON_MAX).then(|| "...".into())).collect()
}

impl Future for Call<'_> {
    type Output = Result<Vec<u8>>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let this = &mut *self;
        let key = this.key.take().expect(ENDED)?;
        let enlist = |table: &mut Table, task| table.active.calls.pending[key].task = Some(task);
        let end = this.endpoint.poll(&mut this.task, context, |guard| take(guard, key), enlist);
        this.key = end.is_pending().then_some(Ok(key));
        end.map(|end| this.result(end))
    }
}

impl Drop for Call<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(Ok(key)) = self.key {
            let mut guard = self.endpoint.core.lock();
            tasks::retire(&mut guard, self.task);
            operation::reap(&mut guard).active.calls.remove(key);
        }
    }
}

impl fmt::Debug for Call<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Call").field(&self.name).finish()
    }
}
