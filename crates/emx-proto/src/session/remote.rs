//! Requests to the peer's windows and from the peer to this endpoint's, and the replies to both.

use std::collections::VecDeque;

use emx_wire::{Action, Denial, Label, Reply, Request, Space, Writer, widen};
use rustc_hash::FxHashMap;

use super::Session;
use super::bundle::Weight;
use super::input::Nonsense;
use super::outbound::{BACKLOG_MAX, Send};
use crate::memory::gather;
use crate::remote::{Asked, Purpose};
use crate::shared::{Receive, Shared};
use crate::{Buffer, Context, Error, Io, Outcome, Posted, Selector, SendMode};

/// How far requests run ahead of the oldest that is unanswered. It bounds all that their target keeps for them.
const AHEAD_MAX: usize = 1024;

/// A session has this from its first request on, in either direction.
pub(super) struct Requests {
    /// The number of the oldest unanswered request. From there on, the key of each access that lacks its reply.
    oldest: u64,
    unanswered: VecDeque<Option<usize>>,
    /// The frames of the newest of those, which could not leave yet.
    waiting: VecDeque<Box<[u8]>>,
    /// The number of the peer's next request, and those that wait for it.
    next: u64,
    early: FxHashMap<u64, (Request, Box<[u8]>)>,
    /// Its long requests that have no reply yet.
    serving: usize,
}

impl Requests {
    fn new(first: u32) -> Box<Self> {
        let (unanswered, waiting, early) = Default::default();
        Box::new(Self { oldest: first.into(), unanswered, waiting, next: first.into(), early, serving: 0 })
    }

    /// How many requests the peer has yet to answer.
    pub fn unanswered(&self) -> usize {
        self.unanswered.len()
    }
}

/// What the body of a long request is sent with.
fn body_label(request: &Request) -> Label {
    let tag = u64::from(request.number) << 1 | u64::from(request.action == Action::Get);
    Label { space: Space::Remote, tag, data: None }
}

impl<B: Buffer> Session<B> {
    fn requests(&mut self, shared: &Shared<B>) -> &mut Requests {
        self.requests.get_or_insert_with(|| Requests::new(shared.config.first_number))
    }

    fn body_selector(&self, request: &Request) -> Selector {
        Selector { source: Some(self.peer), space: Space::Remote, tag: body_label(request).tag, ignore: 0 }
    }

    /// Numbers a request and sends it. `operands` are an atomic's.
    pub fn ask(
        &mut self,
        shared: &mut Shared<B>,
        io: &mut impl Io,
        (mut request, operands, inject): (Request, &[u8], bool),
        buffer: B,
        context: Context,
    ) -> Result<(), Error> {
        self.check()?;
        self.watch(shared, io);
        let crowded = self.outbound.bundles.len() >= BACKLOG_MAX;
        let requests = self.requests(shared);
        let waits = crowded || !requests.waiting.is_empty() || requests.unanswered.len() >= AHEAD_MAX;
        if inject && waits {
            return Err(Error::Busy);
        }
        request.number = (requests.oldest + requests.unanswered.len() as u64) as u32;
        let len = request.payload_len().unwrap_or(0);
        let write = |out: &mut Writer<'_>, buffer: &B| {
            request.write(out);
            match request.action {
                Action::Put(_) => gather(buffer, 0, out.reserve(len)),
                _ => out.put(operands),
            }
        };
        let (long_put, nothing) = (request.is_long() && request.action != Action::Get, B::nothing());
        let own = Purpose::Asking(shared.remote.asked.vacant_key()).context();
        let (mut buffer, label) = (Some(buffer), body_label(&request));
        // It may be refused, and so goes before anything has changed.
        if let Some(body) = buffer.take_if(|_| long_put && inject) {
            let _done = self.enqueue(shared, io, Send { label, buffer: body, mode: SendMode::Inject, context: own })?;
            buffer = Some(B::nothing());
        }
        let source = buffer.as_ref().unwrap_or(&nothing);
        if waits {
            let mut frame = vec![0; Request::OVERHEAD + len];
            let mut out = Writer::new(&mut frame);
            write(&mut out, source);
            self.requests(shared).waiting.push_back(out.written().into());
        } else {
            self.append(shared, Request::OVERHEAD + len, Weight::Vital, |out| write(out, source));
        }
        let body = buffer.take_if(|_| request.is_long() && !(long_put && inject));
        let asked = Asked { peer: self.peer, request, context, buffer, receive: None, outcome: None };
        let key = shared.remote.asked.insert(asked);
        self.requests(shared).unanswered.push_back(Some(key));
        match body {
            Some(buffer) if long_put => {
                self.enqueue(shared, io, Send { label, buffer, mode: SendMode::Delivered, context: own }).map(drop)?;
            }
            Some(buffer) => {
                let id = self.receive(shared, io, self.body_selector(&request), Receive { buffer, context: own });
                shared.remote.asked.get_mut(key).into_iter().for_each(|asked| asked.receive = id);
            }
            None => {}
        }
        if request.is_long() {
            self.pump(shared, io)
        } else {
            self.pump_or_hold(shared, io)
        }
        Ok(())
    }

    /// Queues the waiting requests that there is now room for.
    #[inline]
    pub(super) fn admit_requests(&mut self, shared: &mut Shared<B>) {
        while let Some(requests) = &mut self.requests
            && requests.unanswered.len() - requests.waiting.len() < AHEAD_MAX
            && self.outbound.bundles.len() < BACKLOG_MAX
            && let Some(frame) = requests.waiting.pop_front()
        {
            self.append(shared, frame.len(), Weight::Vital, |out| out.put(&frame));
        }
    }

    pub(super) fn on_reply(&mut self, shared: &mut Shared<B>, reply: Reply, payload: &[u8]) -> Result<(), Nonsense> {
        let Some(requests) = &mut self.requests else { return Ok(()) };
        let at = reply.number.wrapping_sub(requests.oldest as u32) as usize;
        let sent = requests.unanswered.len() - requests.waiting.len();
        let Some(slot @ &mut Some(key)) = requests.unanswered.get_mut(at).filter(|_| at < sent) else { return Ok(()) };
        if let Some(asked) = shared.remote.asked_as(key, self.peer, reply.number) {
            let receive = asked.receive;
            let outcome = match reply.denial {
                Some(denial) => Some(Outcome::Failed(Error::Denied(denial))),
                None if payload.len() != asked.request.reply_len() => return Err(Nonsense),
                // Only its body completes a long get.
                None if asked.request.is_long() && asked.request.action == Action::Get => None,
                None => Some(Outcome::Accessed),
            };
            if let Some(outcome) = outcome {
                shared.answer(key, outcome, payload);
                if let Some((_, receive)) = receive.and_then(|id| shared.receives.remove(id)) {
                    self.named -= 1;
                    shared.fail(receive, Error::Cancelled);
                }
            }
        }
        *slot = None;
        while requests.unanswered.front() == Some(&None) {
            requests.unanswered.pop_front();
            requests.oldest += 1;
        }
        if !requests.waiting.is_empty() {
            self.mark_dirty(shared);
        }
        Ok(())
    }

    pub(super) fn on_request(
        &mut self,
        shared: &mut Shared<B>,
        io: &mut impl Io,
        request: Request,
        payload: &[u8],
    ) -> Result<(), Nonsense> {
        // An endpoint that closes answers with its close.
        if self.is_closing() {
            return Ok(());
        }
        let unsent = self.outbound.bundles.len();
        let requests = self.requests(shared);
        let number = widen(request.number, requests.next);
        if (number.wrapping_sub(requests.next) as i64) < 0 {
            return Ok(());
        }
        // A peer that kept to the limit could not have left so many replies unsent, or bodies unmoved.
        if number - requests.next >= AHEAD_MAX as u64 || requests.serving > AHEAD_MAX || unsent > 64 * AHEAD_MAX {
            return Err(Nonsense);
        }
        if number > requests.next {
            requests.early.insert(number, (request, payload.into()));
            return Ok(());
        }
        self.serve(shared, io, request, payload);
        while let Some(requests) = self.requests.as_mut().filter(|requests| !requests.early.is_empty())
            && let Some((request, payload)) = requests.early.remove(&requests.next)
        {
            self.serve(shared, io, request, &payload);
        }
        Ok(())
    }

    fn serve(&mut self, shared: &mut Shared<B>, io: &mut impl Io, request: Request, payload: &[u8]) {
        self.requests(shared).next += 1;
        match shared.grant(&request) {
            Ok(range) if request.is_long() => self.move_body(shared, io, request, range),
            Ok(range) => {
                let mut fetched = std::mem::take(&mut shared.staging);
                let reply = &mut fetched[..request.reply_len()];
                shared.carry_out(self.peer, &request, range, payload, reply);
                self.reply(shared, request.number, Ok(reply));
                shared.staging = fetched;
            }
            Err(denial) => {
                self.reply(shared, request.number, Err(denial));
                if request.is_long() && request.action != Action::Get {
                    self.receive(shared, io, self.body_selector(&request), Receive::discarding());
                }
            }
        }
    }

    fn move_body(&mut self, shared: &mut Shared<B>, io: &mut impl Io, request: Request, buffer: B) {
        self.requests(shared).serving += 1;
        let context = shared.remote.serve(self.peer, request);
        if request.action != Action::Get {
            self.receive(shared, io, self.body_selector(&request), Receive { buffer, context });
            return;
        }
        self.watch(shared, io);
        self.mark_dirty(shared);
        match self.enqueue(shared, io, Send { label: body_label(&request), buffer, mode: SendMode::Standard, context })
        {
            Ok(Posted::Pending) => {}
            Ok(Posted::Done) => shared.complete_own(context, B::nothing(), Outcome::Sent),
            Err(error) => shared.complete_own(context, B::nothing(), Outcome::Failed(error)),
        }
    }

    /// Replies to a long request whose body has moved.
    pub fn on_served(&mut self, shared: &mut Shared<B>, number: u32) {
        if let Some(requests) = &mut self.requests {
            requests.serving -= 1;
            self.reply(shared, number, Ok(&[]));
        }
    }

    fn reply(&mut self, shared: &mut Shared<B>, number: u32, result: Result<&[u8], Denial>) {
        let payload = result.unwrap_or_default();
        self.append(shared, Reply::OVERHEAD + payload.len(), Weight::Vital, |out| {
            Reply { number, denial: result.err() }.write(out, payload.len());
            out.put(payload);
        });
        self.mark_dirty(shared);
    }

    /// Fails the accesses that lack their reply. Their sends and receives have ended.
    pub(super) fn fail_requests(&mut self, shared: &mut Shared<B>, error: &Error) {
        let Some(requests) = self.requests.take() else { return };
        for (number, key) in (requests.oldest..).zip(requests.unanswered) {
            if let Some(key) = key.filter(|&key| shared.remote.asked_as(key, self.peer, number as u32).is_some()) {
                shared.answer(key, Outcome::Failed(error.clone()), &[]);
            }
        }
    }
}
