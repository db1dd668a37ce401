//! The message layer for one peer: its sends, its receives, and the requests for remote memory that use both.

use emx_wire::{Action, Denial, Frame, Label, MessageNumber, Reply, Request, Space, Writer};

use super::protocol::Send;
use super::recv_queue::{Flow, Receiving, RecvQueue};
use super::requests::{AHEAD_MAX, Requests};
use super::rma::{Asked, Purpose};
use super::send_queue::{SendQueue, Sending};
use super::store::{Receive, Store};
use crate::memory::gather;
use crate::seam::{Importance, Incoming, Needs, TransportCaps, Violation};
use crate::{Buffer, Context, Error, Host, Outcome, PeerId, Posted, Selector, SendMode, report};

pub(crate) struct Channel<B> {
    peer: PeerId,
    pub tx: SendQueue<B>,
    pub rx: RecvQueue<B>,
    /// There from the first request on, in either direction.
    requests: Option<Box<Requests>>,
}

impl<B: Buffer> Channel<B> {
    pub fn new(store: &mut Store<B>, peer: PeerId) -> Self {
        let first = MessageNumber(store.first_number.into());
        store.pool.sessions += 1;
        Self { peer, tx: SendQueue::new(first), rx: RecvQueue::new(peer, first), requests: None }
    }

    #[inline(always)]
    pub fn sending<'a>(&'a mut self, store: &'a mut Store<B>) -> Sending<'a, B> {
        Sending(&mut self.tx, store)
    }

    #[inline(always)]
    pub fn receiving<'a, H>(&'a mut self, store: &'a mut Store<B>, host: &'a mut H) -> Receiving<'a, B, H> {
        Receiving { queue: &mut self.rx, frames: &mut self.tx.frames, store, host }
    }

    /// The peer has been met.
    pub fn open(&mut self, store: &mut Store<B>, host: &mut impl Host) {
        self.rx.flow = Flow::Open;
        self.receiving(store, host).renew_credit();
    }

    /// Takes no more messages.
    pub fn stop(&mut self) {
        self.rx.flow = Flow::Stopped;
    }

    /// Fails the sends, accesses and matched receives that are pending.
    pub fn fail_pending(&mut self, store: &mut Store<B>, host: &mut impl Host, error: &Error) {
        self.tx.cancel(store, host, error, |_| true);
        // A peer that closes cancels the sends that it has not finished.
        let cause = if matches!(error, Error::PeerClosed(_)) { &Error::Withdrawn } else { error };
        self.receiving(store, host).fail_matched(cause, false);
        self.receiving(store, host).fail_named(error);
        for (number, key) in self.requests.take().into_iter().flat_map(|requests| requests.into_unanswered()) {
            if store.rma.asked_as(key, self.peer, number).is_some() {
                store.rma.answer(&mut store.completions, key, Outcome::Failed(error.clone()), &[]);
            }
        }
    }

    /// Fails all that waits for the peer. Messages that have arrived whole can still be received.
    pub fn end(&mut self, store: &mut Store<B>, host: &mut impl Host, error: &Error) {
        self.fail_pending(store, host, error);
        self.tx.clear(store);
        self.rx.flow = Flow::Ended(error.clone());
        let mut receiving = self.receiving(store, host);
        receiving.clear();
        receiving.discard_unexpected(Space::Remote);
        store.pool.sessions -= 1;
        store.completions.note_event();
    }

    /// Whether any operation waits for the peer.
    pub fn is_awaited(&self) -> bool {
        self.rx.named > 0 || self.rx.matched() > 0 || self.tx.is_busy() || self.unanswered() > 0
    }

    fn unanswered(&self) -> usize {
        self.requests.as_ref().map_or(0, |requests| requests.unanswered())
    }

    pub fn describe(&self) -> report::Peer {
        let (accesses_unanswered, receives_under_way) = (self.unanswered() as u64, self.rx.matched() as u64);
        let mut peer = report::Peer { accesses_unanswered, receives_under_way, ..Default::default() };
        self.tx.describe(&mut peer);
        peer
    }

    /// Queues a frame of at most `most` bytes, which is none of this layer's, and which a close need not wait for.
    pub fn carry(&mut self, store: &mut Store<B>, most: usize, write: impl FnOnce(&mut Writer<'_>)) {
        self.tx.frames.append(&mut store.bundles, most, Importance::Optional, write);
        self.tx.frames.needs.add(Needs::POLL);
    }

    /// Queues the sends and requests that there is now room for.
    #[inline]
    pub fn admit(&mut self, store: &mut Store<B>, host: &mut impl Host, caps: TransportCaps) {
        self.tx.admit(store, host, caps);
        while let Some(requests) = &mut self.requests
            && !self.tx.frames.is_full()
            && let Some(frame) = requests.release()
        {
            self.tx.frames.append(&mut store.bundles, frame.len(), Importance::Control, |out| out.put(&frame));
        }
    }

    /// Whether anything may be left to send.
    #[inline]
    pub fn has_more(&self) -> bool {
        self.tx.is_busy() || self.requests.is_some()
    }

    /// Takes any frame of this layer's but a whole message.
    pub fn on_frame(
        &mut self,
        store: &mut Store<B>,
        host: &mut impl Host,
        caps: TransportCaps,
        frame: Frame<'_>,
    ) -> Result<(), Violation> {
        match frame {
            Frame::Announce(announce) => self.receiving(store, host).on_announce(announce)?,
            Frame::Body(place, payload) => self.receiving(store, host).on_body(place, payload)?,
            Frame::Withdraw(number) => self.receiving(store, host).on_withdraw(number)?,
            Frame::Pull(number, end) => self.tx.on_pull(store, number, end),
            Frame::Taken(number) => self.tx.on_taken(store, number),
            Frame::Credit(credit) => self.tx.on_credit(credit),
            Frame::Request(request, payload) => self.on_request(store, host, caps, request, payload)?,
            Frame::Reply(reply, payload) => self.on_reply(store, reply, payload)?,
            _ => {}
        }
        Ok(())
    }

    fn requests(&mut self, store: &Store<B>) -> &mut Requests {
        self.requests.get_or_insert_with(|| Requests::new(store.first_number))
    }

    /// Queues the body of a long request, or of its reply.
    fn send_body(
        &mut self,
        store: &mut Store<B>,
        host: &mut impl Host,
        caps: TransportCaps,
        send: Send<B>,
    ) -> Result<Posted, Error> {
        let number = self.tx.next();
        self.tx.push(store, host, caps, send).inspect(|_| self.tx.detach(store, number))
    }

    fn body_selector(&self, request: &Request) -> Selector {
        Selector { source: Some(self.peer), space: Space::Remote, tag: body_label(request).tag, ignore: 0 }
    }

    /// Numbers a request and queues it. `operands` are an atomic's.
    pub fn ask(
        &mut self,
        store: &mut Store<B>,
        host: &mut impl Host,
        caps: TransportCaps,
        (mut request, operands, inject): (Request, &[u8], bool),
        buffer: B,
        context: Context,
    ) -> Result<(), Error> {
        let waits = self.tx.frames.is_full() | self.requests(store).is_full();
        if inject && waits {
            return Err(Error::Busy);
        }
        request.number = self.requests(store).next_number();
        let (long_put, label, own) =
            (request.is_long() && request.action != Action::Get, body_label(&request), store.rma.next_context());
        let mut buffer = buffer;
        // It may be refused, and so goes before anything has changed.
        if long_put && inject {
            let buffer = std::mem::replace(&mut buffer, B::nothing());
            let _done =
                self.send_body(store, host, caps, Send { label, buffer, mode: SendMode::Inject, context: own })?;
        }
        let len = request.payload_len().unwrap_or(0);
        let write = |out: &mut Writer<'_>| {
            request.write(out);
            match request.action {
                Action::Put(_) => gather(&buffer, 0, out.reserve(len)),
                _ => out.put(operands),
            }
        };
        let mut frame = None;
        if waits {
            let mut bytes = vec![0; Request::OVERHEAD + len];
            let mut out = Writer::new(&mut bytes);
            write(&mut out);
            frame = Some(Box::from(&*out.written()));
        } else {
            self.tx.frames.append(&mut store.bundles, Request::OVERHEAD + len, Importance::Control, write);
        }
        let mut buffer = Some(buffer);
        let body = buffer.take_if(|_| request.is_long() && !(long_put && inject));
        let key = store.rma.ask(Asked::new(self.peer, request, context, buffer));
        self.requests(store).push(key, frame);
        match body {
            Some(buffer) if long_put => {
                let _pending =
                    self.send_body(store, host, caps, Send { label, buffer, mode: SendMode::Delivered, context: own })?;
            }
            Some(buffer) => {
                let selector = self.body_selector(&request);
                self.receiving(store, host).receive(selector, Receive { buffer, context: own });
            }
            None => {}
        }
        Ok(())
    }

    fn on_reply(&mut self, store: &mut Store<B>, reply: Reply, payload: &[u8]) -> Result<(), Violation> {
        let Some((key, requests)) = self.requests.as_mut().and_then(|it| Some((it.key_of(reply.number)?, it))) else {
            return Ok(());
        };
        if let Some(&Asked { request, .. }) = store.rma.asked_as(key, self.peer, reply.number) {
            let is_long_get = request.is_long() && request.action == Action::Get;
            let outcome = match reply.denial {
                Some(denial) => Some(Outcome::Failed(Error::Denied(denial))),
                None if payload.len() != request.reply_len() => return Err(Violation),
                // Only its body completes a long get.
                None if is_long_get => None,
                None => Some(Outcome::Accessed),
            };
            if let Some(outcome) = outcome {
                store.rma.answer(&mut store.completions, key, outcome, payload);
                if is_long_get && store.cancel(Purpose::Asking(key).context()).is_some() {
                    self.rx.named -= 1;
                }
            }
        }
        requests.on_reply(reply.number);
        if requests.has_waiting() {
            self.tx.frames.needs.add(Needs::POLL);
        }
        Ok(())
    }

    fn on_request(
        &mut self,
        store: &mut Store<B>,
        host: &mut impl Host,
        caps: TransportCaps,
        request: Request,
        payload: &[u8],
    ) -> Result<(), Violation> {
        // A peer that kept to the limit could not have left so many replies unsent.
        if self.tx.frames.bundles.len() > 64 * AHEAD_MAX {
            return Err(Violation);
        }
        if self.requests(store).on_request(&request, payload)? {
            self.serve(store, host, caps, request, payload);
            while let Some((request, payload)) = self.requests(store).next_early() {
                self.serve(store, host, caps, request, &payload);
            }
        }
        Ok(())
    }

    fn serve(
        &mut self,
        store: &mut Store<B>,
        host: &mut impl Host,
        caps: TransportCaps,
        request: Request,
        payload: &[u8],
    ) {
        let (selector, is_get) = (self.body_selector(&request), request.action == Action::Get);
        match store.rma.grant(&store.completions, &mut store.counters, &request) {
            Ok(buffer) if request.is_long() => {
                self.requests(store).serving += 1;
                let (context, label) = (store.rma.serve(self.peer, request), body_label(&request));
                if !is_get {
                    return self.receiving(store, host).receive(selector, Receive { buffer, context });
                }
                self.tx.frames.needs.add(Needs::WATCH);
                self.tx.frames.needs.add(Needs::POLL);
                match self.send_body(store, host, caps, Send { label, buffer, mode: SendMode::Standard, context }) {
                    Ok(Posted::Pending) => {}
                    Ok(Posted::Done) => store.complete(context, B::nothing(), Outcome::Sent),
                    Err(error) => store.complete(context, B::nothing(), Outcome::Failed(error)),
                }
            }
            Ok(range) => {
                let (peer, len) = (self.peer, request.reply_len());
                self.tx.frames.append(&mut store.bundles, Reply::OVERHEAD + len, Importance::Control, |out| {
                    Reply { number: request.number, denial: None }.write(out, len);
                    store.rma.carry_out(&mut store.completions, peer, &request, range, payload, out.reserve(len));
                });
                self.tx.frames.needs.add(Needs::POLL);
            }
            Err(denial) => {
                self.reply(store, request.number, Some(denial));
                if request.is_long() && !is_get {
                    self.receiving(store, host).receive(selector, Receive::discarding());
                }
            }
        }
    }

    /// Replies to the long requests whose bodies have moved, which only a call on this channel can have brought about.
    pub fn reply_to_served(&mut self, store: &mut Store<B>) {
        debug_assert!(store.rma.served.iter().all(|&(peer, _)| peer == self.peer));
        while let Some(at) = store.rma.served.iter().rposition(|&(peer, _)| peer == self.peer) {
            let (_, number) = store.rma.served.swap_remove(at);
            if let Some(requests) = &mut self.requests {
                requests.serving -= 1;
                self.reply(store, number, None);
            }
        }
    }

    fn reply(&mut self, store: &mut Store<B>, number: u32, denial: Option<Denial>) {
        self.tx.frames.append(&mut store.bundles, Reply::OVERHEAD, Importance::Control, |out| {
            Reply { number, denial }.write(out, 0)
        });
        self.tx.frames.needs.add(Needs::POLL);
    }
}

/// What the body of a long request is sent with.
fn body_label(request: &Request) -> Label {
    let tag = u64::from(request.number) << 1 | u64::from(request.action == Action::Get);
    Label { space: Space::Remote, tag, data: None }
}
