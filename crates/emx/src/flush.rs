//! Waiting for what has been sent: until it is on the link, until it is delivered, and at a close.

use std::time::Instant;

use emx_core::PeerId;

use crate::operation::{self, Guard};
use crate::{Endpoint, Error, ErrorKind, Result, Within};

/// A close goes on waiting for dropped sends while more than this leaves in each peer timeout. Keepalives stay below it.
const PROGRESS_MIN: u64 = 256 << 10;

/// The sends that a flush or a close answers for.
#[derive(Default)]
pub struct Unfinished {
    /// How many are marked as waited for.
    pub awaited: usize,
    /// The first failure of one whose request was dropped, until it is reported.
    pub failure: Option<Error>,
}

impl Unfinished {
    fn report(&mut self) -> Result<()> {
        let dropped = |error: Error| Error::text(error.kind(), format!("a send that was dropped has failed: {error}"));
        self.failure.take().map(dropped).map_or(Ok(()), Err)
    }
}

impl Endpoint {
    /// Waits until all that has been sent so far, by any thread, is in its peers' endpoints.
    ///
    /// That covers sends, notifications, calls' requests, replies and accesses, whether they have been reported done,
    /// are pending or were dropped. After it, none is lost if this process aborts or is killed. A large message waits
    /// for its receive, and so may a small one where its peer has no room left for unexpected messages.
    ///
    /// An error means that a message which was reported sent, or whose request was dropped, has been lost with its peer.
    ///
    /// ```
    /// # let open = || emx::Endpoint::builder().interfaces("lo").open();
    /// # let (client, server) = (open()?, open()?);
    /// let peer = client.add_peer(&server.address())?;
    /// drop(client.post_send(peer, 1, "last words"));
    /// client.flush()?;
    /// # assert_eq!(server.probe(1)?.len(), 10);
    /// # Ok::<(), emx::Error>(())
    /// ```
    pub fn flush(&self) -> Result<()> {
        self.for_ever().flush()
    }

    /// Waits for the sends that nobody else does, until none has moved for the peer timeout. Returns how many are left.
    pub(crate) fn finish_dropped(&self) -> usize {
        let state = |guard: &mut Guard<'_>| {
            let counters = guard.counters();
            let sent = counters.link_bytes_sent();
            (operation::reap(guard).unfinished.awaited, sent)
        };
        let mut guard = self.core.lock();
        operation::reap(&mut guard).await_sends(false);
        let mut before = state(&mut guard);
        if before.0 > 0 {
            // The others end now, and not only once the engine closes.
            operation::cancel_unawaited(&mut guard);
        }
        drop(guard);
        while before.0 > 0 {
            self.core.wait(Instant::now().checked_add(self.core.linger()), none_awaited);
            let after = state(&mut self.core.lock());
            if after.0 == before.0 && after.1 - before.1 < PROGRESS_MIN {
                break;
            }
            before = after;
        }
        before.0
    }

    /// What a close says of dropped sends, of which [`Endpoint::finish_dropped`] has `left` some.
    pub(crate) fn report_dropped(&self, left: usize) -> Result<()> {
        let failure = self.core.lock().state().unfinished.report();
        if left == 0 {
            return failure;
        }
        let seconds = self.core.linger().as_secs_f64();
        let text =
            format!("{left} dropped sends or replies were not received within {seconds} s of the close, and are lost");
        Err(Error::text(ErrorKind::TimedOut, text))
    }
}

fn none_awaited(guard: &mut Guard<'_>) -> Option<()> {
    (operation::reap(guard).unfinished.awaited == 0).then_some(())
}

impl Within<'_> {
    /// As [`Endpoint::flush`]. At the deadline, the sends go on.
    pub fn flush(&self) -> Result<()> {
        let core = &self.endpoint.core;
        let mut guard = core.lock();
        let table = operation::reap(&mut guard);
        if !table.closed {
            table.await_sends(true);
        }
        drop(guard);
        self.wait(none_awaited).ok_or_else(Error::timed_out)?;
        let mut marks = core.lock().engine(|engine| engine.undelivered());
        let delivered = self.wait(|guard| {
            operation::reap(guard);
            while let Some(&(peer, mark)) = marks.last() {
                guard.engine(|engine| engine.is_delivered(peer, mark)).then(|| marks.pop())?;
            }
            Some(())
        });
        delivered.ok_or_else(Error::timed_out)?;
        let mut guard = core.lock();
        if operation::reap(&mut guard).closed {
            return Err(Error::core(emx_core::Error::Closed));
        }
        guard.state().unfinished.report()?;
        guard.engine(|engine| engine.take_loss()).map_or(Ok(()), |error| Err(Error::core(error)))
    }

    /// Waits until the messages to `peer` before `mark` are on the link. They are copied and numbered, so the deadline
    /// comes too late to cancel them.
    #[cold]
    pub(crate) fn await_link(&self, peer: PeerId, mark: u64) {
        self.wait(|guard| {
            operation::reap(guard);
            guard.engine(|engine| engine.is_on_link(peer, mark)).then_some(())
        });
    }
}
