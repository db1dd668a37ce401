//! All that an endpoint keeps for one peer that it talks to. A session has a life cycle, and routes events between its
//! parts: the handshake, the message layer's channel, the transport and the failure detector.

use std::time::Duration;

use emx_wire::lookup::NameRecord;
use emx_wire::{Ack, Address, Challenge, EndpointId, Frame, Frames, Gaps, Greeting, Label, MessageNumber, Mismatch};
use emx_wire::{Place, Request, Sequence, Serial, Space, Token};

use crate::crypto::{Ciphers, Noise};
use crate::handshake::Handshake;
use crate::health::{FailureDetector, Lease, Situation, Verdict};
use crate::memory::reader;
use crate::message::{Channel, Held, Receive, Run, Send};
use crate::seam::{INLINE_MAX, Importance, Needs, Violation};
use crate::shared::Shared;
use crate::timers::Listed;
use crate::transport::{Fed, Train, Trains, Transport};
use crate::trouble::Trouble;
use crate::tuning::tuning;
use crate::{Buffer, Context, EAGER_MAX, Envelope, Error, Io, Link, PeerId, Posted, Route, Time, report};

#[derive(Debug)]
enum Phase {
    /// Hellos go out.
    Connecting {
        next: Time,
    },
    Open,
    /// All has been delivered, and the peer is being told that this end closes.
    Closing {
        tries: u32,
        next: Time,
        until: Time,
    },
    /// Only unexpected messages are left.
    Ended {
        error: Error,
        /// Something that was reported sent had not been delivered.
        lost: bool,
        /// One end has given the other up, which may come back.
        timed_out: bool,
    },
}

pub(crate) struct Session<B> {
    pub peer: PeerId,
    phase: Phase,
    channel: Channel<B>,
    transport: Transport,
    health: FailureDetector,
    handshake: Box<Handshake>,
    lease: Lease,
    run: Run,
    pub listed: Listed,
}

impl<B: Buffer> Session<B> {
    pub fn new(shared: &mut Shared<B>, peer: PeerId, id: EndpointId, token: Token) -> Self {
        Self {
            peer,
            phase: Phase::Connecting { next: Time::NEVER },
            channel: Channel::new(&mut shared.store, peer),
            transport: Transport::new(&shared.wire, id, token),
            health: FailureDetector::default(),
            handshake: Handshake::new(&shared.greeter),
            lease: Lease::KEPT,
            run: Run::default(),
            listed: Listed::default(),
        }
    }

    // What it is

    fn id(&self) -> EndpointId {
        self.transport.framer.id
    }

    /// Why the session is over, if it is.
    #[inline]
    pub fn status(&self) -> Result<(), Error> {
        if let Phase::Ended { error, .. } = &self.phase { Err(error.clone()) } else { Ok(()) }
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.phase, Phase::Ended { .. })
    }

    pub fn has_timed_out(&self) -> bool {
        matches!(self.phase, Phase::Ended { timed_out: true, .. })
    }

    /// `None` until the session has ended, then whether all that was reported sent was delivered.
    pub fn delivery(&self) -> Option<Result<(), Error>> {
        let Phase::Ended { error, lost, .. } = &self.phase else { return None };
        Some(if *lost { Err(error.clone()) } else { Ok(()) })
    }

    #[inline]
    pub fn has_met(&self) -> bool {
        !matches!(self.phase, Phase::Connecting { .. })
    }

    #[inline]
    fn is_open(&self) -> bool {
        matches!(self.phase, Phase::Open)
    }

    #[inline]
    pub fn channel(&self) -> &Channel<B> {
        &self.channel
    }

    #[inline]
    pub fn transport(&self) -> &Transport {
        &self.transport
    }

    #[inline]
    pub fn health(&self) -> &FailureDetector {
        &self.health
    }

    /// What the peer's greeting said of its name.
    pub fn introduction(&self) -> Option<(String, Option<NameRecord>)> {
        self.has_met().then(|| (self.handshake.host.clone(), self.handshake.record))
    }

    /// The worst that it would mean to stop sending now.
    pub fn undelivered(&self) -> Importance {
        self.channel.tx.undelivered(self.transport.in_flight())
    }

    /// Whether the peer has all the messages before `mark` that were reported sent.
    pub fn is_delivered(&self, mark: MessageNumber) -> bool {
        self.channel.tx.is_delivered(mark, self.transport.in_flight())
    }

    fn name(&self) -> String {
        self.handshake.name(self.id(), self.transport.routes())
    }

    /// `drops` gives those that came by a route.
    pub fn describe(&self, mut drops: impl FnMut(&Route) -> report::Counts) -> report::Peer {
        let (state, error) = match &self.phase {
            Phase::Connecting { .. } => ("connecting", None),
            Phase::Open => ("open", None),
            Phase::Closing { .. } => ("closing", None),
            Phase::Ended { error: Error::Closed | Error::PeerClosed(_), .. } => ("closed", None),
            Phase::Ended { error, .. } => ("lost", Some(error.to_string())),
        };
        let paths = self.transport.describe(self.handshake.routes()).into_iter();
        report::Peer {
            id: self.id().to_string(),
            host: Some(self.handshake.host.clone()).filter(|host| !host.is_empty()),
            state: state.into(),
            error,
            silent_ms: self.health.silent_for().as_millis() as u64,
            paths: paths.map(|(route, path)| report::Path { drops: drops(&route), ..path }).collect(),
            ..self.channel.describe()
        }
    }

    // Scheduling

    /// Does what the parts have asked for.
    #[inline(always)]
    fn follow_up(&mut self, shared: &mut Shared<B>, io: &mut impl Io) {
        let mut needs = std::mem::take(&mut self.channel.tx.frames.needs);
        needs.add(std::mem::take(&mut self.transport.needs));
        if needs != Needs::NOTHING || !shared.store.rma.served.is_empty() {
            self.meet_needs(shared, io, needs);
        }
    }

    #[inline(never)]
    fn meet_needs(&mut self, shared: &mut Shared<B>, io: &mut impl Io, mut needs: Needs) {
        self.channel.reply_to_served(&mut shared.store);
        if needs.has(Needs::TELL_TRANSLATED) && !std::mem::replace(&mut self.handshake.told_translated, true) {
            self.channel.carry(&mut shared.store, Frame::CONTROL_MAX, Frame::put_translated);
        }
        needs.add(std::mem::take(&mut self.channel.tx.frames.needs));
        if needs.has(Needs::POLL) || (needs.has(Needs::WITH_ACK) && self.transport.is_local()) {
            self.mark_dirty(shared);
        } else if needs.has(Needs::WITH_ACK) {
            self.transport.acks.hurry(io.now());
            shared.scheduler.timers.arm(self.peer, self.transport.acks.deadline());
        }
        if needs.has(Needs::WATCH) {
            self.watch(shared, io);
        }
        if needs.has(Needs::TIMER) {
            shared.scheduler.timers.arm(self.peer, self.channel.rx.deadline());
        }
    }

    #[inline]
    pub fn mark_dirty(&mut self, shared: &mut Shared<B>) {
        if !std::mem::replace(&mut self.listed.dirty, true) {
            shared.scheduler.dirty.push(self.peer);
        }
    }

    /// Makes sure that the failure detector runs.
    #[inline]
    fn watch(&mut self, shared: &mut Shared<B>, io: &mut impl Io) {
        if self.health.on_use() {
            self.health.start(shared.timeouts, io.now());
            self.arm(shared);
        }
    }

    /// Asks to be woken for the earliest of the session's deadlines.
    fn arm(&self, shared: &mut Shared<B>) {
        let next = match self.phase {
            Phase::Connecting { next } | Phase::Closing { next, .. } => next,
            Phase::Open => self.transport.deadline(None, self.health.is_ticking()).min(self.channel.tx.deadline()),
            Phase::Ended { .. } => return,
        };
        let others =
            [self.lease.due_at, self.transport.acks.deadline(), self.channel.rx.deadline(), self.health.tick_at()];
        shared.scheduler.timers.arm(self.peer, others.into_iter().fold(next, Time::min));
    }

    /// Runs whatever is due.
    pub fn wake(&mut self, shared: &mut Shared<B>, io: &mut impl Io, now: Time) {
        match self.health.gone_at() {
            at if at <= now => self.declare_gone(shared, io),
            at => shared.scheduler.timers.arm(self.peer, at),
        }
        self.read_deferred_ack(shared, io);
        if self.health.tick_at() <= now && !self.has_ended() {
            self.tick(shared, io, now);
        }
        if self.lease.due_at <= now && !self.has_ended() {
            self.make_ephemeral(shared, now);
            self.health.ask();
            self.watch(shared, io);
        }
        match self.phase {
            Phase::Connecting { next } if next <= now => self.hello(shared, io),
            Phase::Closing { next, .. } if next <= now => self.send_close(shared, io, now),
            Phase::Open => self.transport.probe_silent_paths(&mut shared.wire, io, now, self.health.is_ticking()),
            _ => {}
        }
        if self.channel.rx.deadline() <= now {
            let len = self.channel.receiving(&mut shared.store, io).read_stalled(self.transport.framer.id);
            self.transport.count_received(&mut shared.wire, Link::Shm, len);
        }
        if self.is_open() && self.channel.tx.deadline() <= now {
            self.channel.tx.copy_late(&mut shared.store, now, self.transport.answer_at(), self.transport.has_loans());
        }
        self.transport.check_turn(&mut shared.wire, now);
        self.follow_up(shared, io);
        if self.transport.resume_at() <= now {
            self.pump(shared, io);
        }
        if self.transport.acks.deadline() <= now {
            self.flush_acks(shared, io);
        }
        self.arm(shared);
    }

    // Sending

    /// The short way onto a local link. Returns whether the message took it.
    #[inline(always)]
    pub fn send_brief(&mut self, shared: &mut Shared<B>, io: &mut impl Io, label: &Label, buffer: &B) -> bool {
        let len = buffer.size();
        if !self.transport.is_local() || len > tuning().slot_short || self.health.is_closing() {
            return false;
        }
        let bytes = if len == 0 { &[] } else { buffer.span(0) };
        bytes.len() >= len
            && self
                .channel
                .tx
                .bypass(len, |number| self.transport.send_brief(&mut shared.wire, io, number, label, bytes))
    }

    #[inline]
    pub fn send(&mut self, shared: &mut Shared<B>, io: &mut impl Io, send: Send<B>) -> Result<Posted, Error> {
        self.status()?;
        self.watch(shared, io);
        self.transport.acks.on_send(|| io.now());
        let (len, caps) = (send.buffer.size(), self.transport.caps());
        let prompt = send.is_eager() && self.channel.tx.admits(len);
        let holds = prompt && shared.store.coalescer.holds(&mut self.run, || io.now());
        let credited = self.channel.tx.is_credited(len);
        if holds && credited {
            if self.channel.tx.is_aggregate_full(len) {
                self.pump(shared, io);
                shared.store.coalescer.restart(io.now());
            }
            if self.channel.tx.aggregate(&mut shared.store, caps, &send) {
                self.mark_dirty(shared);
                if len > INLINE_MAX {
                    shared.store.coalescer.sent(io.later());
                }
                return Ok(Posted::Done);
            }
        }
        let number = self.channel.tx.next();
        let posted = self.channel.tx.push(&mut shared.store, io, caps, send)?;
        if self.channel.tx.next() == number {
            return Ok(posted);
        }
        if holds && (len <= INLINE_MAX || !credited) {
            self.hold(shared, io);
        } else {
            self.pump(shared, io);
            if prompt {
                shared.store.coalescer.restart(io.later());
            }
        }
        self.channel.tx.detach(&mut shared.store, number);
        Ok(posted)
    }

    /// See [`crate::Engine::copy_unmatched_sends`].
    pub fn copy_unmatched_sends(&mut self, shared: &mut Shared<B>) -> bool {
        self.channel.tx.copy_unmatched(&mut shared.store, self.transport.has_loans())
    }

    /// Asks the peer for an access. `request` is as for [`Channel::ask`].
    pub fn ask(
        &mut self,
        shared: &mut Shared<B>,
        io: &mut impl Io,
        request: (Request, &[u8], bool),
        buffer: B,
        context: Context,
    ) -> Result<(), Error> {
        self.status()?;
        self.watch(shared, io);
        self.channel.ask(&mut shared.store, io, self.transport.caps(), request, buffer, context)?;
        self.follow_up(shared, io);
        if request.0.is_long() {
            self.pump(shared, io)
        } else {
            self.pump_or_hold(shared, io)
        }
        Ok(())
    }

    /// Sends what is queued, unless it is part of a run and the next may share its packet.
    fn pump_or_hold(&mut self, shared: &mut Shared<B>, io: &mut impl Io) {
        if shared.store.coalescer.holds(&mut self.run, || io.now()) {
            return self.hold(shared, io);
        }
        self.pump(shared, io);
        shared.store.coalescer.restart(io.later());
    }

    /// Leaves the last bundle for the next poll.
    #[inline]
    fn hold(&mut self, shared: &mut Shared<B>, io: &mut impl Io) {
        self.mark_dirty(shared);
        if self.channel.tx.has_full_bundle() {
            self.transport.send_full_bundles(&mut shared.wire, io, &mut self.channel.sending(&mut shared.store));
            self.follow_up(shared, io);
            self.arm(shared);
            shared.store.coalescer.restart(io.now());
        }
    }

    /// Sends all that windows and links allow.
    pub fn pump(&mut self, shared: &mut Shared<B>, io: &mut impl Io) {
        self.transport.resume();
        if self.is_open() {
            self.channel.tx.close_aggregate(&mut shared.store);
            loop {
                self.channel.admit(&mut shared.store, io, self.transport.caps());
                let sent = self.transport.send_next(&mut shared.wire, io, &mut self.channel.sending(&mut shared.store));
                let Ok(sent) = sent else { break };
                if sent && self.channel.has_more() {
                    continue;
                }
                // The ack may make room. The session's timer is set below.
                let Some((ack, at)) = self.transport.take_deferred_ack() else { break };
                let out = &mut self.channel.sending(&mut shared.store);
                if self.transport.on_ack(&mut shared.wire, io, out, ack, Gaps::NONE, at).is_err()
                    || !self.channel.has_more()
                {
                    break;
                }
            }
            self.transport.send_acks(&mut shared.wire, io, false);
            self.follow_up(shared, io);
            if self.health.is_closing() && self.undelivered() == Importance::Optional {
                self.begin_closing(shared, io);
            }
        }
        self.arm(shared);
    }

    pub fn flush_acks(&mut self, shared: &mut Shared<B>, io: &mut impl Io) {
        if self.channel.tx.has_unsent() {
            self.pump(shared, io);
        }
        self.transport.send_acks(&mut shared.wire, io, true);
    }

    /// As [`Transport::give_turn`].
    pub fn give_turn(&mut self, shared: &mut Shared<B>, io: &mut impl Io, ticket: u64) {
        self.transport.give_turn(&mut shared.wire, io, ticket);
        self.arm(shared);
    }

    pub fn is_matched(&self, context: Context) -> bool {
        self.channel.tx.is_matched(context)
    }

    /// Ends the pending sends that `chosen` picks by their context. Returns whether there were any.
    pub fn cancel_sends(&mut self, shared: &mut Shared<B>, io: &mut impl Io, chosen: impl Fn(Context) -> bool) -> bool {
        let any = self.channel.tx.cancel(&mut shared.store, io, &Error::Cancelled, chosen);
        if any {
            self.transport.recall_loans(io, &mut self.channel.sending(&mut shared.store));
        }
        self.follow_up(shared, io);
        any
    }

    // Receiving

    /// A receive that names the peer is about to be posted.
    #[inline]
    pub fn on_named(&mut self, shared: &mut Shared<B>, io: &mut impl Io) -> Result<(), Error> {
        self.status()?;
        self.channel.rx.named += 1;
        self.watch(shared, io);
        Ok(())
    }

    /// Such a receive has been cancelled.
    pub fn on_unnamed(&mut self) {
        self.channel.rx.named -= 1;
    }

    /// Gives an unexpected message whose body travels apart its receive.
    pub fn attach(
        &mut self,
        shared: &mut Shared<B>,
        io: &mut impl Io,
        receive: Receive<B>,
        envelope: Envelope,
        held: Held,
    ) {
        self.channel.receiving(&mut shared.store, io).attach(receive, envelope, held);
        self.follow_up(shared, io);
        // The caller may go on to compute, so only the pulls of a flood of small messages wait.
        if self.listed.dirty && envelope.len <= EAGER_MAX as u64 {
            self.pump_or_hold(shared, io);
        } else if self.listed.dirty {
            self.pump(shared, io);
        }
    }

    /// Fails the receives whose bodies are still arriving. The session goes on.
    pub fn abandon_matched(&mut self, shared: &mut Shared<B>, io: &mut impl Io) {
        self.channel.receiving(&mut shared.store, io).fail_matched(&Error::Withdrawn, true);
        self.follow_up(shared, io);
    }

    /// Drops the peer's messages that wait for a receive.
    pub fn discard_unexpected(&mut self, shared: &mut Shared<B>, io: &mut impl Io) {
        Space::ALL
            .into_iter()
            .for_each(|space| self.channel.receiving(&mut shared.store, io).discard_unexpected(space));
    }

    /// Takes a whole message of `len` bytes from a local link, which `read` copies from a given offset on.
    #[inline(always)]
    pub fn on_brief(
        &mut self,
        shared: &mut Shared<B>,
        io: &mut impl Io,
        brief: emx_wire::Brief,
        len: usize,
        read: impl Fn(usize, &mut [u8]),
    ) -> Result<(), Violation> {
        self.health.on_packet();
        self.transport.count_received(&mut shared.wire, Link::Shm, emx_wire::Brief::HEAD + len);
        let taken = self.channel.receiving(&mut shared.store, io).on_inline(brief.number, brief.label, len, read);
        self.follow_up(shared, io);
        taken
    }

    /// Books the serial of an authentic sealed packet. `false`: it is a replay.
    #[inline]
    pub fn admit_serial(&mut self, serial: Serial) -> bool {
        self.handshake.confirm();
        self.transport.framer.ciphers.as_mut().is_some_and(|ciphers| ciphers.admit(serial))
    }

    /// Acts on every frame of a packet of `len` bytes. Doing so twice is harmless. Where a train follows, this returns its
    /// place, length and hash, and the packet is not yet to be accepted.
    #[inline]
    pub fn on_frames(
        &mut self,
        shared: &mut Shared<B>,
        io: &mut impl Io,
        route: &Route,
        len: usize,
        mut frames: Frames<'_>,
    ) -> Result<Option<(Place, usize, u64)>, Violation> {
        self.health.on_packet();
        self.transport.count_received(&mut shared.wire, route.link(), len);
        while !frames.is_empty() {
            let taken = match frames.read().ok_or(Violation)? {
                Frame::Inline(number, label, payload) => self.channel.receiving(&mut shared.store, io).on_inline(
                    number,
                    label,
                    payload.len(),
                    reader(payload),
                ),
                Frame::Ack(ack, gaps) if self.is_open() => {
                    self.read_deferred_ack(shared, io);
                    // One that rides on a message, and that nothing waits for, must not delay the reply.
                    let may_wait = !frames.is_empty() && gaps.is_empty() && !self.health.is_closing();
                    let waits = may_wait && self.channel.tx.awaits_nothing() && self.transport.defer_ack(ack, io.now());
                    let now = io.now();
                    if waits { Ok(()) } else { self.on_ack(shared, io, ack, gaps, now) }
                }
                Frame::Train(place, len, hash) => return Ok(Some((place, len as usize, hash))),
                frame => self.on_rare_frame(shared, io, route, frame),
            };
            self.follow_up(shared, io);
            taken?;
        }
        Ok(None)
    }

    #[inline(never)]
    fn on_rare_frame(
        &mut self,
        shared: &mut Shared<B>,
        io: &mut impl Io,
        route: &Route,
        frame: Frame<'_>,
    ) -> Result<(), Violation> {
        match frame {
            Frame::Close => {
                if !route.caps().local {
                    self.transport.framer.send_once(&mut shared.wire, io, route, None, |out, _| Frame::put_closed(out));
                }
                self.end(shared, io, Trouble::Closed.error(&self.name()));
            }
            Frame::Closed if matches!(self.phase, Phase::Closing { .. }) => self.end(shared, io, Error::Closed),
            Frame::Reset if !self.has_ended() => self.lose(shared, io, Trouble::Reset),
            _ if !self.is_open() => {}
            // An endpoint that closes answers with its close.
            Frame::Request(..) if self.health.is_closing() => {}
            Frame::Ports(serial, ports) if self.handshake.on_ports(serial, ports.to_vec()) => {
                self.transport.set_candidates(&shared.wire, &self.handshake.candidates(io));
                self.watch(shared, io);
                self.arm(shared);
            }
            Frame::Translated => self.pin(shared, io),
            frame => self.channel.on_frame(&mut shared.store, io, self.transport.caps(), frame)?,
        }
        Ok(())
    }

    /// As [`Trains::feed`]. A train that is whole is accepted.
    pub fn feed(
        &mut self,
        shared: &mut Shared<B>,
        io: &mut impl Io,
        route: &Route,
        (trains, train): (&mut Trains, &mut Train),
        len: Option<usize>,
        fill: impl FnOnce(&mut [u8]) -> usize,
    ) -> Fed {
        let (ciphers, into) =
            (self.transport.framer.ciphers.as_deref(), &mut self.channel.receiving(&mut shared.store, io));
        let (fed, len) = trains.feed(train, into, (ciphers, |into| into.host.is_connected(route)), len, fill);
        self.transport.count_received(&mut shared.wire, route.link(), len);
        if len > 0 && route.caps().stream {
            self.health.on_packet();
            self.transport.on_body_bytes(route, || io.now());
        }
        self.follow_up(shared, io);
        match train.sequence.filter(|_| fed == Fed::Whole) {
            Some(sequence) => {
                self.accept(shared, io, route, (sequence, train.len, train.congested)).map_or(Fed::Corrupt, |()| fed)
            }
            None => fed,
        }
    }

    /// Books a packet that has been taken in whole, with its length and whether it was marked, so that it is acknowledged.
    #[inline]
    pub fn accept(
        &mut self,
        shared: &mut Shared<B>,
        io: &mut impl Io,
        route: &Route,
        packet: (Sequence, usize, bool),
    ) -> Result<(), Violation> {
        let route = &route.back_to(self.id());
        if !self.is_open() {
            if self.has_timed_out() {
                self.transport.framer.send_once(&mut shared.wire, io, route, None, |out, _| Frame::put_reset(out));
            }
            return Ok(());
        }
        shared.wire.stats.counters.ecn_marks += u64::from(packet.2);
        let brought = self.channel.rx.take_brought();
        self.transport.accept(&mut shared.wire, io, route, packet, (brought.body, brought.last));
        if brought.body {
            self.transport.on_body(&mut shared.wire, io, self.peer, route, (packet.1, brought.lacking));
        }
        self.follow_up(shared, io);
        if !std::mem::replace(&mut self.listed.owing, true) {
            shared.scheduler.owing.push(self.peer);
        }
        shared.scheduler.timers.arm(self.peer, self.transport.acks.deadline());
        Ok(())
    }

    #[inline]
    fn read_deferred_ack(&mut self, shared: &mut Shared<B>, io: &mut impl Io) {
        self.transport.take_deferred_ack().map(|(ack, at)| self.on_ack(shared, io, ack, Gaps::NONE, at));
    }

    #[inline(never)]
    fn on_ack(
        &mut self,
        shared: &mut Shared<B>,
        io: &mut impl Io,
        ack: Ack,
        gaps: Gaps<'_>,
        now: Time,
    ) -> Result<(), Violation> {
        self.transport.on_ack(&mut shared.wire, io, &mut self.channel.sending(&mut shared.store), ack, gaps, now)?;
        if self.channel.tx.is_busy() || self.health.is_closing() {
            self.transport.needs.add(Needs::POLL);
        } else {
            shared
                .scheduler
                .timers
                .arm(self.peer, self.transport.deadline(Some(ack.path.into()), self.health.is_ticking()));
        }
        Ok(())
    }

    // Beginning

    pub fn connect(&mut self, shared: &mut Shared<B>, io: &mut impl Io, address: &Address) {
        if !self.handshake.aim(io, *address) {
            return self.lose(shared, io, Trouble::NoLink(*address));
        }
        self.watch(shared, io);
        self.hello(shared, io);
    }

    fn hello(&mut self, shared: &mut Shared<B>, io: &mut impl Io) {
        let (now, token) = (io.now(), self.transport.framer.token);
        if let Some(mismatch) = self.handshake.mismatch(now) {
            return self.lose(shared, io, Trouble::Key(mismatch));
        }
        self.phase =
            Phase::Connecting { next: self.handshake.hello(&shared.greeter, &mut shared.wire, io, token, now) };
        self.arm(shared);
    }

    /// Whether the peer's greeting had `token`.
    pub fn was_met_by(&self, token: Token) -> bool {
        self.handshake.peer_stamp().is_some() && self.transport.framer.peer_token == token
    }

    /// Whether a hello with `token` is the peer's new start, after this session's end. One that was never met has no token to
    /// tell a late hello by, so its end stands, unless the peer may come back.
    pub fn is_outlived_by(&self, token: Token) -> bool {
        let old = self.transport.framer.peer_token;
        self.has_ended() && old != token && (old != Token(0) || self.is_ephemeral() || self.has_timed_out())
    }

    /// Takes an authentic hello, which `noise` has read where there is a key.
    pub fn on_hello(
        &mut self,
        shared: &mut Shared<B>,
        io: &mut impl Io,
        route: &Route,
        (from, greeting): (&Address, &Greeting),
        noise: Option<Noise>,
    ) {
        let (Shared { greeter, wire, .. }, framer) = (&mut *shared, &self.transport.framer);
        let tokens = (framer.token, greeting.token);
        if self.has_met() && greeting.token != framer.peer_token {
            // The peer has begun again. That waits until this session has ended, which may still have messages to take.
            if self.is_open() {
                self.health.ask();
                self.watch(shared, io);
            }
        } else if !self.has_ended()
            && (self.has_met() || self.handshake.may_meet_by(route, greeting))
            && (noise.is_none() || self.handshake.takes_keyed_hello(greeter, wire, io, from.id(), route))
        {
            io.note_caller(route);
            let ciphers = self.handshake.welcome(greeter, wire, io, route, tokens, noise);
            if !self.has_met() {
                greeter.note_caller(self.peer);
            }
            self.on_greeting(shared, io, route, (from, greeting), ciphers);
        }
    }

    /// The payload of `message`, if it answers this end's keyed hello.
    pub fn read_answer(
        &mut self,
        shared: &Shared<B>,
        message: &[u8],
    ) -> Option<(emx_wire::Handshake, Option<Box<Ciphers>>)> {
        self.handshake.read_answer(&shared.wire, message)
    }

    /// Takes the greeting of a hello that has been answered, or of a welcome.
    pub fn on_greeting(
        &mut self,
        shared: &mut Shared<B>,
        io: &mut impl Io,
        route: &Route,
        (from, greeting): (&Address, &Greeting),
        ciphers: Option<Box<Ciphers>>,
    ) {
        self.health.on_packet();
        if !self.has_met() {
            self.phase = Phase::Open;
            self.transport.framer.peer_token = greeting.token;
            self.transport.framer.ciphers = ciphers;
            self.handshake.meet(io, from, route, greeting);
            shared.wire.met_by_stream = route.caps().stream;
            shared.roster.by_peer_token.insert(greeting.token, self.peer);
            shared.wire.stats.journal.info(format_args!("peer {}: met on {}, by {route}", self.id(), greeting.host));
            // The hello that the peer took may be older than the last change.
            self.follow_network(shared, io);
            self.channel.open(&mut shared.store, io);
            self.follow_up(shared, io);
            shared.store.completions.note_event();
        }
        if greeting.token == self.transport.framer.peer_token {
            self.handshake.note_peer_stamp(greeting.stamp);
        }
        if self.is_open() {
            self.transport.adopt(&shared.wire, io, route);
            self.follow_up(shared, io);
        }
        self.arm(shared);
    }

    /// The peer wants a hello with at least `stamp`.
    pub fn on_retry(&mut self, shared: &mut Shared<B>, io: &mut impl Io, stamp: u64) {
        if !self.has_met() && self.handshake.on_retry(stamp) {
            self.hello(shared, io);
        }
    }

    /// The peer has turned a hello away for its key.
    pub fn on_mismatch(&mut self, mismatch: Mismatch, now: Time) {
        self.handshake.on_mismatch(mismatch, now);
    }

    /// The peer has answered a hello in another version.
    pub fn on_refusal(&mut self, shared: &mut Shared<B>, io: &mut impl Io, version: u8) {
        if !self.has_met() && self.handshake.on_refusal(io.now()) {
            self.lose(shared, io, Trouble::Version(version));
        }
    }

    /// Takes a challenge or a response that names this session. `false`: it is not from the peer.
    pub fn on_challenge(
        &mut self,
        shared: &mut Shared<B>,
        io: &mut impl Io,
        route: &Route,
        challenge: &Challenge,
    ) -> bool {
        let is_authentic = self.has_met() && self.transport.framer.is_from_peer(challenge);
        if is_authentic && self.is_open() && self.transport.on_challenge(&mut shared.wire, io, route, challenge) {
            self.arm(shared);
        }
        is_authentic
    }

    /// This host's interfaces have changed.
    pub fn on_network_change(&mut self, shared: &mut Shared<B>, io: &mut impl Io) {
        if let Some(&address) = self.handshake.address().filter(|_| !self.has_met()) {
            self.handshake.aim(io, address);
            self.hello(shared, io);
        } else if self.is_open() && !self.transport.is_local() {
            self.follow_network(shared, io);
            self.arm(shared);
        }
    }

    /// Gives each route a path, and tells the peer this host's interfaces if they are news.
    fn follow_network(&mut self, shared: &mut Shared<B>, io: &mut impl Io) {
        self.transport.set_candidates(&shared.wire, &self.handshake.candidates(io));
        if self.handshake.takes_ports(&shared.greeter) {
            let (serial, ports) = (shared.greeter.ports_serial, io.ports());
            self.channel.carry(&mut shared.store, Frame::PORTS_MAX, |out| Frame::put_ports(out, serial, &ports));
            self.follow_up(shared, io);
            self.watch(shared, io);
        }
    }

    // Watching

    /// Watches the peer from now on, whether or not anything is posted.
    pub fn pin(&mut self, shared: &mut Shared<B>, io: &mut impl Io) {
        self.health.pin();
        self.watch(shared, io);
    }

    /// Gives the peer a timeout of its own, or with `None` the endpoint's again.
    pub fn limit_silence(&mut self, shared: &mut Shared<B>, now: Time, limit: Option<Duration>) {
        self.health.set_limit(limit, shared.timeouts, now);
        self.arm(shared);
    }

    fn tick(&mut self, shared: &mut Shared<B>, io: &mut impl Io, now: Time) {
        let stalled = self.is_open() && self.channel.rx.is_stalled();
        let awaited = !self.has_met() || self.channel.is_awaited() || self.transport.awaits_ack();
        let (progressed, exists) =
            (self.channel.tx.take_progress(), self.health.is_overdue() && self.transport.peer_exists(io));
        let tick =
            self.health.tick(shared.timeouts, now, Situation { awaited, has_chores: stalled, progressed, exists });
        let silence = match self.has_met() {
            _ if tick.heard => Trouble::Deaf,
            true => Trouble::Silent,
            false => Trouble::Unanswered,
        };
        match tick.verdict {
            Verdict::GiveUp(span) => return self.lose(shared, io, silence(span)),
            Verdict::Overdue(span) => {
                self.warn(io, &(silence(span).text(&self.name()) + "; still waiting (EMX_PEER_TIMEOUT sets a limit)"));
            }
            Verdict::Back => self.warn(io, &format!("{} is back", self.name())),
            Verdict::Unchanged => {}
        }
        self.transport.tick(&mut shared.wire, io, now);
        if stalled {
            self.channel.receiving(&mut shared.store, io).renew_credit();
            self.follow_up(shared, io);
        }
        if tick.probes && self.is_open() {
            self.transport.probe_idle_paths(&mut shared.wire, io, now);
        }
        if tick.heard && self.is_open() && self.channel.tx.has_long_been_blocked(now) {
            io.warn(&Trouble::Blocked.text(&self.name()));
        }
    }

    /// A packet of this session found nobody at the end of `route`.
    pub fn on_unreachable(&mut self, shared: &mut Shared<B>, io: &mut impl Io, route: &Route) {
        // Whoever sees a packet can say so, and a key must keep them from ending a session whose peer answers.
        if shared.greeter.key.is_some() && !route.caps().local && !self.health.is_overdue() {
            return;
        }
        // A firewall may drop a connection in silence, so streams only get the chance to refute.
        let hellos = || self.handshake.routes().iter().filter(|it| !it.caps().stream).map(Route::loose).collect();
        let witnesses = if self.has_met() { self.transport.witnesses() } else { Some(hellos()) };
        let Some(mut witnesses) = witnesses.filter(|witnesses| witnesses.contains(&route.loose())) else { return };
        // A local link reports only once, and a datagram that was still on its way may have refuted that.
        witnesses.retain(|witness| !witness.caps().local || io.shares_memory(self.transport.framer.id));
        // A process on this host is gone beyond doubt, and all that it sent has been read.
        if self.transport.is_local() || (matches!(self.phase, Phase::Closing { .. }) && witnesses.len() == 1) {
            return self.declare_gone(shared, io);
        }
        let now = io.now();
        let verdict_at = now + tuning().hearsay_grace + 4 * self.transport.slowest_round_trip();
        let is_first = self.health.on_unreachable(route.loose(), &witnesses, verdict_at);
        shared.scheduler.timers.arm(self.peer, self.health.gone_at());
        if is_first && self.is_open() {
            self.transport.fall_back(&shared.wire);
            self.transport.probe_idle_paths(&mut shared.wire, io, now);
            self.arm(shared);
        } else if is_first && !self.has_met() {
            self.handshake.add_streams(io);
            self.hello(shared, io);
        }
    }

    /// The connection on `route` has ended, or was `refused`.
    pub fn on_disconnect(&mut self, shared: &mut Shared<B>, io: &mut impl Io, route: &Route, refused: bool) {
        // Read any later, an ack of that connection would bring its path up again.
        self.read_deferred_ack(shared, io);
        self.transport.on_disconnect(io, &mut self.channel.sending(&mut shared.store), route);
        self.follow_up(shared, io);
        if matches!(self.phase, Phase::Closing { .. }) && self.transport.link().is_none() {
            self.end(shared, io, Error::Closed);
        } else if refused {
            self.on_unreachable(shared, io, route);
        }
    }

    #[cold]
    fn declare_gone(&mut self, shared: &mut Shared<B>, io: &mut impl Io) {
        match self.phase {
            Phase::Closing { .. } => self.end(shared, io, Error::Closed),
            Phase::Connecting { .. } => self.lose(shared, io, Trouble::Absent),
            _ => self.lose(shared, io, Trouble::Gone),
        }
    }

    fn is_ephemeral(&self) -> bool {
        self.lease.due_at != Time::NEVER
    }

    pub fn keep(&mut self) {
        self.lease = Lease::KEPT;
    }

    /// From now on the peer is probed while it is idle, and is forgotten a while after it has gone.
    pub fn make_ephemeral(&mut self, shared: &mut Shared<B>, now: Time) {
        self.lease.renew(shared.timeouts, now, self.has_ended());
        shared.scheduler.timers.arm(self.peer, self.lease.due_at);
    }

    /// For an ended session. If it is to stay for now, it asks to be woken later.
    pub fn may_be_forgotten(&mut self, shared: &mut Shared<B>, now: Time, has_messages: bool) -> bool {
        if now >= self.lease.due_at && has_messages {
            self.lease.extend();
            self.lease.renew(shared.timeouts, now, true);
        }
        if now < self.lease.due_at {
            shared.scheduler.timers.arm(self.peer, self.lease.due_at);
        }
        now >= self.lease.due_at
    }

    /// Clients come and go, so what becomes of an ephemeral peer is told only by the errors and the log.
    fn warn(&self, io: &mut impl Io, text: &str) {
        if !self.is_ephemeral() {
            io.warn(text);
        }
    }

    // Ending

    /// This end closes. What is pending fails with `error`, and what was reported sent is still delivered.
    pub fn close(&mut self, shared: &mut Shared<B>, io: &mut impl Io, error: &Error) {
        self.health.close();
        if !self.has_met() {
            self.end(shared, io, error.clone());
        } else if self.is_open() {
            self.channel.fail_pending(&mut shared.store, io, error);
            self.transport.recall_loans(io, &mut self.channel.sending(&mut shared.store));
            self.follow_up(shared, io);
            self.watch(shared, io);
            self.pump(shared, io);
        }
    }

    #[cold]
    fn begin_closing(&mut self, shared: &mut Shared<B>, io: &mut impl Io) {
        let now = io.now();
        self.phase = Phase::Closing {
            tries: 0,
            next: now,
            until: now + tuning().close_max + 8 * self.transport.slowest_round_trip(),
        };
        self.channel.stop();
        self.health.pause();
        self.transport.resume();
        self.send_close(shared, io, now);
    }

    fn send_close(&mut self, shared: &mut Shared<B>, io: &mut impl Io, now: Time) {
        let Phase::Closing { tries, until, .. } = self.phase else { return };
        match self.transport.send_close(&mut shared.wire, io).filter(|_| now < until) {
            Some(pause) => {
                self.phase =
                    Phase::Closing { tries: tries + 1, next: until.min(now + pause * (1 << tries.min(8))), until }
            }
            None => self.end(shared, io, Error::Closed),
        }
    }

    #[cold]
    fn lose(&mut self, shared: &mut Shared<B>, io: &mut impl Io, trouble: Trouble) {
        // No way has been tried where there is no link.
        let name = if matches!(trouble, Trouble::NoLink(_)) { format!("peer {}", self.id()) } else { self.name() };
        let error = trouble.error(&name);
        match &error {
            Error::Incompatible(text) => io.warn(text),
            _ => self.warn(io, &error.to_string()),
        }
        self.end(shared, io, error);
        if let Phase::Ended { timed_out, .. } = &mut self.phase {
            *timed_out = trouble.is_timeout();
        }
    }

    fn end(&mut self, shared: &mut Shared<B>, io: &mut impl Io, error: Error) {
        if self.has_ended() {
            return;
        }
        let id = self.id();
        shared.wire.stats.journal.info(format_args!("peer {id}: ended, since {error}"));
        self.read_deferred_ack(shared, io);
        self.channel.tx.close_aggregate(&mut shared.store);
        let lost = self.undelivered() == Importance::Message;
        if lost {
            shared.roster.undelivered.get_or_insert_with(|| error.clone());
        }
        self.channel.end(&mut shared.store, io, &error);
        self.transport.end_turn(&mut shared.wire);
        self.transport.clear();
        self.health.stop();
        self.handshake.end(&mut shared.greeter, id);
        self.phase = Phase::Ended { error, lost, timed_out: false };
        self.follow_up(shared, io);
        shared.roster.by_peer_token.remove(&self.transport.framer.peer_token);
        shared.roster.generation += 1;
        io.forget(id);
        if self.is_ephemeral() {
            self.make_ephemeral(shared, io.now());
        }
    }
}
