//! Sends and accesses from an endpoint to itself, which touch no link.

use emx_wire::{Action, Request};
use slab::Slab;

use super::protocol::Send;
use super::store::{Held, Receive, Store};
use crate::memory::{charge, copy_overlapping, gather, scatter};
use crate::tuning::tuning;
use crate::{Buffer, Context, EAGER_MAX, Envelope, Error, Host, Order, Outcome, PeerId, Posted, SendMode, Time};

pub(crate) struct Loopback<B> {
    /// The endpoint's id as its own peer, once it has been added.
    pub peer: Option<PeerId>,
    /// Sends that wait for their receive. `None` once cancelled.
    waiting: Slab<Option<Send<B>>>,
    /// The key of a small one, which waits only for want of room, and when the user is to be told.
    blocked: Option<(usize, Time)>,
    warned: bool,
    sent: u64,
}

impl<B: Buffer> Loopback<B> {
    pub fn new() -> Self {
        Self { peer: None, waiting: Slab::new(), blocked: None, warned: false, sent: 0 }
    }

    /// How many sends wait for their receive.
    pub fn len(&self) -> usize {
        self.waiting.iter().filter(|(_, send)| send.is_some()).count()
    }

    pub fn send(&mut self, store: &mut Store<B>, host: &mut impl Host, source: PeerId, send: Send<B>) -> Posted {
        let len = send.buffer.size();
        self.sent += 1;
        let envelope = Envelope { source, label: send.label, len: len as u64, order: Order::of(self.sent) };
        if let Some((_, receive)) = store.receives.take(&envelope) {
            let room = receive.buffer.size();
            store.deliver(receive, envelope, |offset, out| gather(&send.buffer, offset, out));
            if store.reports_cuts && room < len {
                store.complete(send.context, store.cut(send.buffer, room), Outcome::Sent);
                return Posted::Pending;
            }
            return Posted::Done;
        }
        // To refuse an inject would only make its caller retry, who alone can make room.
        let fits = len <= EAGER_MAX && charge(len) <= store.pool.free();
        if send.mode == SendMode::Inject || (send.mode != SendMode::Sync && fits) {
            let held = store.hold(len, |out| gather(&send.buffer, 0, out));
            store.queue_unexpected(envelope, held);
            return Posted::Done;
        }
        if send.is_eager() && self.blocked.is_none() && !self.warned {
            self.blocked = Some((self.waiting.vacant_key(), host.now() + tuning().blocked_warning));
        }
        store.queue_unexpected(envelope, Held::Loopback(self.waiting.insert(Some(send))));
        Posted::Pending
    }

    /// When [`Loopback::wake`] is due.
    pub fn deadline(&self) -> Time {
        self.blocked.map_or(Time::NEVER, |(_, at)| at)
    }

    /// Tells the user, once, of a send that the limit has held back for long.
    pub fn wake(&mut self, host: &mut impl Host) {
        if self.blocked.take_if(|(_, at)| *at <= host.now()).is_some_and(|(key, _)| self.waiting[key].is_some()) {
            self.warned = true;
            host.warn(
                "a send to this endpoint itself is waiting for its receive, because no more unexpected messages \
                 may be held; raise EMX_UNEXPECTED_MAX if none will be posted",
            );
        }
    }

    pub fn attach(&mut self, store: &mut Store<B>, key: usize, receive: Receive<B>, envelope: Envelope) {
        self.blocked.take_if(|&mut (blocked, _)| blocked == key);
        let Some(send) = self.waiting.remove(key) else { return store.fail(receive, Error::Withdrawn) };
        let room = receive.buffer.size();
        store.deliver(receive, envelope, |offset, out| gather(&send.buffer, offset, out));
        store.complete(send.context, store.cut(send.buffer, room), Outcome::Sent);
    }

    /// Ends the sends that `chosen` picks. Returns whether there were any.
    pub fn cancel(&mut self, store: &mut Store<B>, error: &Error, chosen: impl Fn(Context) -> bool) -> bool {
        let before = store.completions.len();
        for send in self.waiting.iter_mut().filter_map(|(_, send)| send.take_if(|send| chosen(send.context))) {
            store.complete(send.context, send.buffer, Outcome::Failed(error.clone()));
        }
        store.completions.len() > before
    }

    pub fn access(
        store: &mut Store<B>,
        peer: PeerId,
        request: &Request,
        operands: &[u8],
        mut buffer: B,
        context: Context,
    ) {
        let Store { rma, completions, counters, .. } = store;
        let outcome = rma.grant(completions, counters, request).map(|mut range| match request.action {
            Action::Put(_) => {
                copy_overlapping(&buffer, &mut range);
                completions.note_access(request);
                rma.notify(completions, peer, request, range);
            }
            Action::Get => {
                copy_overlapping(&range, &mut buffer);
                completions.note_access(request);
            }
            Action::Atomic { .. } => {
                let old = &mut [0; Request::ATOMIC_MAX][..request.reply_len()];
                rma.carry_out(completions, peer, request, range, operands, old);
                scatter(&mut buffer, 0, old);
            }
        });
        let outcome = outcome.map_or_else(|denial| Outcome::Failed(Error::Denied(denial)), |()| Outcome::Accessed);
        store.complete(context, buffer, outcome);
    }
}
