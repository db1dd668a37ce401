//! Sends from an endpoint to itself, which touch no link.

use slab::Slab;

use crate::memory::{charge, gather};
use crate::session::{STARVED_WARNING, Send};
use crate::shared::{Held, Receive, Shared};
use crate::{Buffer, Context, EAGER_MAX, Envelope, Error, Io, Order, Outcome, PeerId, Posted, SendMode, Time};

pub(super) struct Local<B> {
    /// The endpoint's id as its own peer, once it has been added.
    pub peer: Option<PeerId>,
    /// Sends that wait for their receive. `None` once cancelled.
    waiting: Slab<Option<Send<B>>>,
    /// The key of a small one, which waits only for want of room, and when the user is to be told.
    cramped: Option<(usize, Time)>,
    warned: bool,
    sent: u64,
}

impl<B> Default for Local<B> {
    fn default() -> Self {
        Self { peer: None, waiting: Slab::new(), cramped: None, warned: false, sent: 0 }
    }
}

impl<B: Buffer> Local<B> {
    /// How many sends wait for their receive.
    pub fn len(&self) -> usize {
        self.waiting.iter().filter(|(_, send)| send.is_some()).count()
    }

    pub fn send(
        &mut self,
        shared: &mut Shared<B>,
        io: &mut impl Io,
        source: PeerId,
        send: Send<B>,
    ) -> Result<Posted, Error> {
        let len = send.buffer.size();
        self.sent += 1;
        let envelope = Envelope { source, label: send.label, len: len as u64, order: Order::of(self.sent) };
        if let Some((_, receive)) = shared.receives.take(&envelope) {
            let room = receive.buffer.size();
            shared.deliver(receive, envelope, |offset, out| gather(&send.buffer, offset, out));
            if shared.reports_cuts && room < len {
                shared.complete(send.context, shared.cut(send.buffer, room), Outcome::Sent);
                return Ok(Posted::Pending);
            }
            return Ok(Posted::Done);
        }
        // To refuse an inject would only make its caller retry, who alone can make room.
        let fits = len <= EAGER_MAX && charge(len) <= shared.pool.free();
        if send.mode == SendMode::Inject || (send.mode != SendMode::Sync && fits) {
            let held = shared.hold(len, |out| gather(&send.buffer, 0, out));
            shared.queue_unexpected(envelope, held);
            return Ok(Posted::Done);
        }
        if send.is_eager() && self.cramped.is_none() && !self.warned {
            let at = io.now() + STARVED_WARNING;
            self.cramped = Some((self.waiting.vacant_key(), at));
            shared.timers.arm(source, at);
        }
        shared.queue_unexpected(envelope, Held::Local(self.waiting.insert(Some(send))));
        Ok(Posted::Pending)
    }

    /// Tells the user, once, of a send that the limit has held back for long.
    pub fn wake(&mut self, shared: &mut Shared<B>, io: &mut impl Io, peer: PeerId) {
        match self.cramped {
            Some((_, at)) if io.now() < at => shared.timers.arm(peer, at),
            Some((key, _)) if self.waiting[key].is_some() => {
                self.warned = true;
                io.warn(
                    "a send to this endpoint itself is waiting for its receive, because no more unexpected messages \
                     may be held; raise EMX_UNEXPECTED_MAX if none will be posted",
                );
            }
            _ => self.cramped = None,
        }
    }

    pub fn attach(&mut self, shared: &mut Shared<B>, key: usize, receive: Receive<B>, envelope: Envelope) {
        self.cramped.take_if(|&mut (cramped, _)| cramped == key);
        let Some(send) = self.waiting.remove(key) else { return shared.fail(receive, Error::Withdrawn) };
        let room = receive.buffer.size();
        shared.deliver(receive, envelope, |offset, out| gather(&send.buffer, offset, out));
        shared.complete(send.context, shared.cut(send.buffer, room), Outcome::Sent);
    }

    /// Ends the sends that `chosen` picks. Returns whether there were any.
    pub fn cancel(&mut self, shared: &mut Shared<B>, error: &Error, chosen: impl Fn(Context) -> bool) -> bool {
        let before = shared.completions.len();
        for send in self.waiting.iter_mut().filter_map(|(_, send)| send.take_if(|send| chosen(send.context))) {
            shared.complete(send.context, send.buffer, Outcome::Failed(error.clone()));
        }
        shared.completions.len() > before
    }
}
