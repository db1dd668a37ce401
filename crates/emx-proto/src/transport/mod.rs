//! The transport: packets, paths, acks, recovery, MTU and congestion. It knows no message, only the [`crate::seam`].
//!
//! A [`Wire`] is what all peers share, and a [`Transport`] what one has. `schedule` picks a path of the `paths`, `packet`
//! lays out what goes there, `framer` makes it the session's, and `recovery` keeps it until its fate is known. At the
//! other end, `acks` books it, and `train` puts bare payload in its place.

mod ack_tracker;
mod acks;
mod congestion;
mod describe;
mod detour;
mod fan_in;
mod framer;
mod lending;
mod loss;
mod mtu;
mod packet;
mod path;
mod paths;
mod recovery;
mod replies;
mod rtt;
mod schedule;
mod spread;
mod streams;
mod train;
mod window;
mod wire;

use std::time::Duration;

use emx_wire::{Ack, Brief, Challenge, EndpointId, Frame, Gaps, Label, MessageNumber, Sequence, Token};

use self::ack_tracker::Owed;
use self::acks::Acks;
use self::framer::Framer;
use self::lending::Lending;
use self::mtu::Shape;
use self::packet::Load;
use self::path::{PATH_BITS, Path, PathState, REPLY_BITS};
use self::paths::{PathSet, RAIL_UNKNOWN};
use self::recovery::{PACKET_COST, Sent};
use self::schedule::{Demand, Slot};
use self::spread::Spread;
use self::streams::StreamPolicy;
pub(crate) use self::train::{Fed, Proof, Train, Trains};
pub(crate) use self::wire::Wire;
use crate::seam::{BASE_PACKET, Body, Bundle, Cargo, Chunk, Importance, Needs, Outgoing, TransportCaps, Violation};
use crate::tuning::tuning;
use crate::{Candidate, EAGER_MAX, Io, Link, Refusal, Route, Time, Transmit, report};

/// A bundle up to this size shares a packet with a chunk, and leaves a train's header within what the receiver peeks at.
const RIDER_MAX: usize = 128;

/// The link was full.
pub(crate) struct Full;

pub(crate) struct Transport {
    pub framer: Framer,
    paths: PathSet,
    pub acks: Acks,
    streams: StreamPolicy,
    lending: Lending,
    /// Whether a stream took the last chunk from past the start of a large body.
    bulk_by_stream: bool,
    /// There once the peer has been heavy.
    spread: Option<Box<Spread>>,
    /// An ack that nothing waits for, and when it came. It is read after the reply to its packet has left.
    unread_ack: Option<(Ack, Time)>,
    /// When to try again what a link or pacing has held back, and how often a link has in a row.
    resume_at: Time,
    refusals: u32,
    /// The end of the last epoch in which the peer was counted as sending bodies.
    counted: Time,
    /// The bytes on a local link, most of which pass no path and no ack tracker.
    sent_locally: u64,
    received_locally: u64,
    pub needs: Needs,
}

impl Transport {
    pub fn new(wire: &Wire, id: EndpointId, token: Token) -> Self {
        Self {
            framer: Framer { id, token, peer_token: Token(0), ciphers: None },
            paths: PathSet::default(),
            acks: Acks::default(),
            streams: StreamPolicy::default(),
            lending: Lending::new(wire.lends_first),
            bulk_by_stream: false,
            spread: None,
            unread_ack: None,
            resume_at: Time::NEVER,
            refusals: 0,
            counted: Time(0),
            sent_locally: 0,
            received_locally: 0,
            needs: Needs::NOTHING,
        }
    }

    /// Whether the peer is reached by a local link.
    #[inline(always)]
    pub fn is_local(&self) -> bool {
        self.paths.is_local()
    }

    #[inline(always)]
    pub fn caps(&self) -> TransportCaps {
        let is_local = self.is_local();
        TransportCaps { single_copy: is_local, aggregates: !is_local, streams: self.bulk_by_stream && !is_local }
    }

    /// The link that small messages take.
    pub fn link(&self) -> Option<Link> {
        self.paths.primary().map(|index| self.paths.all[index].route.link())
    }

    pub fn routes(&self) -> impl Iterator<Item = Route> {
        self.paths.all.iter().filter(|path| path.extra == 0).map(|path| path.route.with_flow(0))
    }

    pub fn witnesses(&self) -> Option<Vec<Route>> {
        self.paths.witnesses()
    }

    pub fn slowest_round_trip(&self) -> Duration {
        self.paths.slowest()
    }

    /// A round trip after anything was last sent or delivered on the paths with packets in flight.
    pub fn answer_at(&self) -> Time {
        let busy = self.paths.up().filter(|(_, path)| path.recovery.in_flight() > 0);
        busy.map(|(_, path)| path.recovery.active_at()).max().unwrap_or_default() + self.paths.slowest()
    }

    /// Whether a connection may still read a caller's pages.
    pub fn has_loans(&self) -> bool {
        self.paths.all.iter().any(|path| path.has_loans)
    }

    pub fn in_flight(&self) -> impl Iterator<Item = &Bundle> + Clone {
        self.paths.all.iter().flat_map(|path| path.recovery.bundles())
    }

    pub fn awaits_ack(&self) -> bool {
        self.paths.up().any(|(_, path)| !path.recovery.is_idle())
    }

    /// Whether a link is full.
    pub fn is_blocked(&self) -> bool {
        self.refusals > 0 && self.resume_at != Time::NEVER
    }

    /// How many calls in a row a link has refused.
    pub fn refusals(&self) -> u32 {
        self.refusals
    }

    /// When to send again what was held back.
    pub fn resume_at(&self) -> Time {
        self.resume_at
    }

    /// When path `index` is next to be probed, or with `None` any, or sending resumes.
    #[inline]
    pub fn deadline(&self, index: Option<usize>, in_use: bool) -> Time {
        let of_all = || {
            (0..self.paths.all.len()).map(|index| self.paths.deadline(index, in_use)).fold(self.resume_at, Time::min)
        };
        index.map_or_else(of_all, |index| self.paths.deadline(index, in_use))
    }

    pub fn describe(&self, trying: &[Route]) -> Vec<(Route, report::Path)> {
        describe::describe(&self.paths, &self.acks, trying, (self.sent_locally, self.received_locally))
    }

    /// Frees all but what it takes to answer a repeated close.
    pub fn clear(&mut self) {
        self.paths = PathSet::default();
        self.acks = Acks::default();
        self.spread = None;
        self.resume_at = Time::NEVER;
    }

    // Sending

    /// The short way onto a local link: straight from the caller's buffer, with nothing kept. Returns whether it left.
    #[inline(always)]
    pub fn send_brief(
        &mut self,
        wire: &mut Wire,
        io: &mut impl Io,
        number: MessageNumber,
        label: &Label,
        tail: &[u8],
    ) -> bool {
        let (route, head) = (&Route::Shm(self.framer.id), Brief::head(self.framer.peer_token, number, label));
        let segment = Brief::HEAD + tail.len();
        let sent = io.transmit(Transmit { route, head: head.as_flattened(), tail, segment, lent: false }).is_ok();
        if sent {
            wire.stats.counters.count_sent(route.link(), segment);
            self.sent_locally += segment as u64;
        }
        sent
    }

    /// Comes before a run of [`Transport::send_next`].
    #[inline]
    pub fn resume(&mut self) {
        self.resume_at = Time::NEVER;
    }

    /// Makes one call to a link. Returns whether another may follow at once.
    #[inline]
    pub fn send_next(&mut self, wire: &mut Wire, io: &mut impl Io, out: &mut impl Outgoing) -> Result<bool, Full> {
        let Some((slot, bundled, chunk)) = self.plan(wire, io, out) else { return Ok(false) };
        let sent = match chunk {
            Some(chunk) => self.emit_chunk(wire, io, out, slot, bundled, chunk),
            None => self.emit_bundle(wire, io, out, slot),
        };
        if sent.is_ok() {
            self.refusals = 0;
            if chunk.is_some_and(|chunk| chunk.offset > schedule::TRAIN_MAX) {
                self.bulk_by_stream = self.paths.all[slot.path].caps().stream;
            }
            // Input comes between long calls. A peer's announcement would otherwise wait for all of a body, and an
            // exchange would go one way after the other.
            let is_long = chunk.is_some() && schedule::is_long_call(slot.len) && out.backlog() > 0;
            self.needs.add(if is_long { Needs::POLL } else { Needs::NOTHING });
            return Ok(!is_long);
        }
        self.resume_at = io.now() + tuning().retry_start * (1 << self.refusals.min(8));
        self.refusals = self.refusals.saturating_add(1);
        wire.full_at = if self.is_local() { wire.full_at } else { Some(io.now()) };
        self.needs.add(Needs::POLL);
        Err(Full)
    }

    /// Sends all bundles but the last, which is still being filled.
    pub fn send_full_bundles(&mut self, wire: &mut Wire, io: &mut impl Io, out: &mut impl Outgoing) {
        while out.bundles().len() > 1
            && let Some(slot) = schedule::for_bundle(&self.paths, io)
            && self.emit_bundle(wire, io, out, slot).is_ok()
        {}
    }

    /// The next call, whether it takes the first bundle, and its chunk.
    #[inline]
    fn plan(&mut self, wire: &Wire, io: &mut impl Io, out: &mut impl Outgoing) -> Option<(Slot, bool, Option<Chunk>)> {
        let bundle = out.bundles().front().map(|bundle| bundle.bytes().len());
        let rides = out.bundles().len() == 1 && bundle <= Some(RIDER_MAX);
        let alone = bundle.and_then(|_| self.with_awaited_ack(io).or_else(|| schedule::for_bundle(&self.paths, io)));
        if (rides || alone.is_none())
            && let Some(chunk) = out.next_chunk()
        {
            let whole = Sequence::HEADER + bundle.unwrap_or(0) + Frame::BODY_OVERHEAD + chunk.len;
            let fits = |slot: &Slot| {
                let path = &self.paths.all[slot.path];
                !path.caps().local
                    && whole + wire.check(&path.route).size() <= path.recovery.mtu.shape().packet.min(1500)
            };
            let small = alone.filter(fits).map(|slot| Slot { len: chunk.len, ..slot });
            match small.map_or_else(|| self.place(wire, io, chunk, out.backlog()), Ok) {
                // On a stream, an envelope would wait for all that is in flight, and hold later messages up. Beside a large
                // body, a call of its own costs little.
                Ok(Slot { path, .. })
                    if (schedule::is_long_call(chunk.len) || self.paths.all[path].recovery.congestion.is_mixed())
                        && chunk.len > EAGER_MAX
                        && alone.is_some_and(|alone| alone.path != path)
                        && schedule::is_queued_stream(&self.paths.all[path]) => {}
                Ok(slot) => return Some((slot, rides, Some(chunk))),
                Err(at) => self.resume_at = at,
            }
        }
        alone.map(|slot| (slot, true, None))
    }

    /// A stream's ack goes only by that stream. Where one is about to, a bundle saves a call by going with it.
    #[inline]
    fn with_awaited_ack(&self, io: &impl Io) -> Option<Slot> {
        let route = self.acks.awaited_stream()?;
        let (index, path) = self.paths.up().find(|(_, path)| path.route == *route)?;
        let is_ready = path.is_sound() && !schedule::is_queued_stream(path) && io.is_writable(route);
        is_ready.then_some(Slot { path: index, len: 0, urgent: false })
    }

    /// Where the start of `chunk` can go now. If it would rather take a stream that is not there, later ones may.
    fn place(&mut self, wire: &Wire, io: &mut impl Io, chunk: Chunk, backlog: usize) -> Result<Slot, Time> {
        // The tail of a large body follows the rest of it.
        let (len, end) = (chunk.len, chunk.offset + chunk.len);
        let (mut by_stream, wants_stream) = if self.is_local() { (false, false) } else { self.streams.choose(end) };
        if wants_stream {
            let is_lossy = self.paths.up().any(|(_, path)| path.recovery.loss_share() > tuning().stream_loss_max);
            by_stream &= !is_lossy;
            if !is_lossy && self.streams.may_connect(io.now()) {
                self.paths.want_streams(false, wire.first_number);
            }
        }
        let demand = Demand { len, backlog, by_stream, peer_is_lower: self.framer.id < wire.id, sealed: wire.keyed };
        schedule::for_chunk(&self.paths, io, demand)
    }

    /// [`Transport::emit`] is compiled twice, so that a small message pays for nothing that only bodies need.
    #[inline(never)]
    fn emit_bundle(
        &mut self,
        wire: &mut Wire,
        io: &mut impl Io,
        out: &mut impl Outgoing,
        slot: Slot,
    ) -> Result<(), Full> {
        self.emit(wire, io, out, slot, true, None)
    }

    #[inline(never)]
    fn emit_chunk(
        &mut self,
        wire: &mut Wire,
        io: &mut impl Io,
        out: &mut impl Outgoing,
        slot: Slot,
        bundled: bool,
        chunk: Chunk,
    ) -> Result<(), Full> {
        self.emit(wire, io, out, slot, bundled, Some(chunk))
    }

    #[inline(always)]
    fn emit(
        &mut self,
        wire: &mut Wire,
        io: &mut impl Io,
        out: &mut impl Outgoing,
        slot: Slot,
        bundled: bool,
        chunk: Option<Chunk>,
    ) -> Result<(), Full> {
        let path = &mut self.paths.all[slot.path];
        let bundle = out.bundles().front().filter(|_| bundled).map(Box::as_ref);
        let load = Load { slot, bundle, chunk: chunk.map(|chunk| (chunk, out.body(chunk.number))) };
        let mut layout = load.lay_out(path, &self.acks, wire.check(&path.route));
        let is_stream = path.caps().stream;
        let may_lend = is_stream
            && layout.train
            && layout.body >= tuning().lend_min
            && load.chunk.is_some_and(|it| it.1.may_be_lent());
        layout.loan = if may_lend && self.lending.lends() { io.loan_word(&path.route) } else { None };
        let is_first_large = may_lend && !path.recovery.has_chunks();
        let is_timed = layout.body > 0 && self.streams.times(layout.body);
        let began = (is_timed || is_first_large).then(|| io.later());
        let len = load.write(&layout, wire, io, (path, &self.acks, self.framer.peer_token));
        let tail =
            load.chunk.filter(|_| layout.train).map_or(&[][..], |(chunk, it)| &it.span(chunk.offset)[..layout.body]);
        let (total, is_local) = (len + tail.len(), path.caps().local);
        let segment = if is_local || is_stream { total } else { path.recovery.mtu.shape().packet.min(total) };
        let shape = if is_stream { Shape::default() } else { Shape { packet: segment, batched: total > segment } };
        path.has_loans |= layout.loan.is_some();
        path.has_lendable |= may_lend;
        match self.framer.transmit(wire, io, &path.route, (len, tail, layout.loan.is_some()), segment) {
            Err(refusal) if refusal == Refusal::Busy || is_local => return Err(Full),
            Err(Refusal::TooLarge | Refusal::NoBatches) if path.recovery.mtu.avoid(shape, io.now()) => return Ok(()),
            // Any other refusal is as good as a loss on the way, and is found out the same way.
            _ => path.bytes_sent += total as u64,
        }
        self.acks.on_sent(layout.acks);
        let mut bundle = out.on_sent(bundled, layout.body);
        let mut chunk = chunk.map(|chunk| Chunk { len: layout.first, ..chunk });
        if is_local {
            out.on_delivered(Cargo { bundle, chunk });
            return Ok(());
        }
        if out.has_bodies() && bundle.as_ref().is_some_and(|bundle| bundle.importance == Importance::Message) {
            self.paths.all.iter_mut().for_each(|path| path.recovery.congestion.note_mixed());
        }
        let (at, recovery) = (io.now(), &mut self.paths.all[slot.path].recovery);
        let (mut bytes, mut body) = (total, layout.body);
        while bytes > 0 {
            let len = if layout.train || layout.body == 0 { total } else { segment.min(bytes) };
            bytes -= len;
            body -= chunk.map_or(0, |chunk| chunk.len);
            let (shape, urgent) = (Shape { packet: len.min(shape.packet), ..shape }, layout.urgent && bytes == 0);
            recovery.on_sent(Sent {
                at,
                cost: len.max(PACKET_COST),
                shape,
                urgent,
                cargo: Cargo { bundle: bundle.take(), chunk },
            });
            chunk = chunk.map(|last| Chunk { offset: last.offset + last.len, len: body.min(layout.later), ..last });
        }
        if layout.body > 0 {
            recovery.congestion.sent_body(total, recovery.rtt.smoothed(), at);
            let took = began.map(|began| at - began);
            self.streams.on_sent(layout.body, is_stream, took.filter(|_| is_timed));
            took.filter(|_| is_first_large).into_iter().for_each(|took| self.lending.on_first_call(took));
        }
        Ok(())
    }

    /// Sends the acks that are owed at once, or with `all` any. Each goes back the way that its packets came, so it depends
    /// on no other path.
    #[inline(always)]
    pub fn send_acks(&mut self, wire: &mut Wire, io: &mut impl Io, all: bool) {
        if all || self.acks.trackers().any(|tracker| tracker.owed == Owed::Now) {
            self.send_owed_acks(wire, io, all);
        }
    }

    fn send_owed_acks(&mut self, wire: &mut Wire, io: &mut impl Io, all: bool) {
        let mut from = 0;
        while let Some((id, route)) = self.acks.next_owing(from, if all { Owed::Soon } else { Owed::Now }) {
            let (set, senders) =
                (self.acks.select(Some(&route), BASE_PACKET / 2, Owed::Soon, Some(id)), wire.fan_in.senders());
            match self.framer.send_once(wire, io, &route, None, |out, io| self.acks.write(out, io, senders, set)) {
                true => self.acks.on_sent(set),
                false => self.acks.on_refused(id),
            }
            from = id + 1;
        }
        if all {
            self.acks.stop_timer();
        }
    }

    /// Tells the peer on every path in use that this end closes, with the last acks. On a local link that queues behind the
    /// messages, and so goes no other way. Returns how long to wait for an answer, unless it needs none.
    pub fn send_close(&mut self, wire: &mut Wire, io: &mut impl Io) -> Option<Duration> {
        let (set, senders, is_local) =
            (self.acks.select(None, BASE_PACKET - 40, Owed::Nothing, None), wire.fan_in.senders(), self.is_local());
        let used =
            self.paths.all.iter().filter(|path| if is_local { path.caps().local } else { self.paths.uses(path) });
        // An answer can come only to the first flow.
        let flows = |path: &Path| [Some(path.route), (path.route.flow() != 0).then(|| path.route.with_flow(0))];
        for route in used.filter(|path| path.extra == 0).flat_map(flows).flatten() {
            let sent = self.framer.send_once(wire, io, &route, None, |out, io| {
                self.acks.write(out, io, senders, set);
                Frame::put_close(out);
            });
            if sent && is_local {
                return None;
            }
        }
        Some(self.paths.primary().map_or(tuning().hello_start, |index| self.paths.all[index].recovery.rtt.pto()))
    }

    // Receiving

    #[inline]
    pub fn count_received(&mut self, wire: &mut Wire, link: Link, len: usize) {
        wire.stats.counters.count_received(link, len);
        self.received_locally += if link.caps().local { len as u64 } else { 0 };
    }

    /// Books a packet of so many bytes that has been taken in whole, so that it is acknowledged.
    #[inline(always)]
    pub fn accept(
        &mut self,
        wire: &mut Wire,
        io: &mut impl Io,
        route: &Route,
        packet: (Sequence, usize, bool),
        brought: (bool, bool),
    ) {
        match self.acks.route_of(packet.0.path) {
            Some(known) if !route.caps().stream || known == route => self.book(wire, io, route, packet, brought),
            _ => self.accept_by_other_way(wire, io, route, packet, brought),
        }
    }

    #[inline(always)]
    fn book(
        &mut self,
        wire: &mut Wire,
        io: &mut impl Io,
        route: &Route,
        packet: (Sequence, usize, bool),
        (had_body, may_be_answered): (bool, bool),
    ) {
        let now = io.now();
        if self.acks.record(route, packet, may_be_answered, now) {
            self.needs.add(Needs::POLL);
        }
        if had_body {
            wire.fan_in.note(&mut self.counted, now);
        }
    }

    /// For a packet of a new path, or of another flow than the first. This end sends nothing but acks on such a connection.
    #[inline(never)]
    fn accept_by_other_way(
        &mut self,
        wire: &mut Wire,
        io: &mut impl Io,
        route: &Route,
        (sequence, len, congested): (Sequence, usize, bool),
        brought: (bool, bool),
    ) {
        let (path, flow) = (sequence.path % (1 << PATH_BITS), sequence.path >> PATH_BITS);
        let back = if flow == 0 || route.caps().stream { Some(*route) } else { self.paths.reply_route(route, flow) };
        let (Some(back), known) = (back, self.acks.route_of(path).copied()) else { return };
        if known.is_none() {
            self.acks.add(path, &back, wire.first_number);
            // Peers that are met together are likely to send together.
            wire.fan_in.note(&mut self.counted, io.now());
        }
        if flow == 0 {
            self.on_new_path(wire, io, route);
        } else if route.caps().stream && known != Some(back) && !io.claim(route, self.framer.id, false) {
            return io.disconnect(route);
        }
        self.book(wire, io, &back, (Sequence { path, ..sequence }, len, congested), brought);
    }

    /// The peer has just reached this end by `route`, so the way back has likely come up too.
    #[cold]
    fn on_new_path(&mut self, wire: &mut Wire, io: &mut impl Io, route: &Route) {
        let back = match route.caps().stream {
            true => self.claim(wire, io, route),
            false => self.paths.find(route).or_else(|| self.paths.find(&route.loose())),
        };
        if let Some(index) = back.filter(|&index| !self.paths.all[index].is_up()) {
            self.paths.all[index].validated = true;
            let now = io.now();
            self.probe(wire, io, index, now);
        }
    }

    /// The path on a connection that has proved to be the peer's. Where there are too many, it is reset.
    fn claim(&mut self, wire: &Wire, io: &mut impl Io, route: &Route) -> Option<usize> {
        let is_kept = io.claim(route, self.framer.id, self.paths.needs_streams());
        let index = if is_kept { self.paths.adopt_stream(route, wire.first_number) } else { None };
        if index.is_none() {
            io.disconnect(route);
        }
        index
    }

    /// Keeps an ack to be read later, if its path is sound. Returns whether it did.
    #[inline]
    pub fn defer_ack(&mut self, ack: Ack, now: Time) -> bool {
        let path = self.paths.all.get(usize::from(ack.path));
        self.unread_ack =
            path.filter(|path| path.is_up() && path.recovery.pto_count() == 0 && !path.has_loans).map(|_| (ack, now));
        self.unread_ack.is_some()
    }

    #[inline]
    pub fn take_deferred_ack(&mut self) -> Option<(Ack, Time)> {
        self.unread_ack.take()
    }

    #[inline]
    pub fn on_ack(
        &mut self,
        wire: &mut Wire,
        io: &mut impl Io,
        out: &mut impl Outgoing,
        ack: Ack,
        gaps: Gaps<'_>,
        now: Time,
    ) -> Result<(), Violation> {
        let (index, peer) = (usize::from(ack.path), self.framer.id);
        let path = self.paths.all.get_mut(index).ok_or(Violation)?;
        let (told, shows_loss) = path.on_ack(out, ack, gaps, now);
        if path.has_loans {
            io.reclaim(&path.route);
            path.has_loans = path.recovery.in_flight() > 0;
        }
        if shows_loss {
            path.tell_of_losses(&mut wire.stats.journal, peer);
        }
        if let Some((bytes, took)) = told.bodies.filter(|_| path.has_lendable) {
            path.has_lendable = path.recovery.has_chunks();
            self.lending.on_delivered(bytes, took, !path.has_lendable);
        }
        if let Some(bodies) = told.bodies.filter(|_| !ack.crowded) {
            self.on_bodies_delivered(wire, io, out, index, bodies, now);
        }
        // The ack that ends a wait for a turn tells of no new packet.
        let is_news = told.is_news || self.paths.is_waiting(index);
        if is_news && self.paths.on_answer(index, usize::from(ack.window) << 10) {
            let is_down = |paths: &PathSet| !paths.all[index].is_up() && !paths.all[index].caps().stream;
            let was_down = is_down(&self.paths) && self.paths.all[index].extra == 0;
            if self.paths.review(wire, io, out, (peer, index, told.sent_at.unwrap_or(now)), now) {
                self.streams.on_failure(now);
            } else if was_down && !is_down(&self.paths) {
                self.streams.forgive();
            }
            self.needs.add(Needs::POLL);
        }
        Ok(())
    }

    /// Takes a challenge or a response that is the peer's. Returns whether a timer has moved.
    pub fn on_challenge(&mut self, wire: &mut Wire, io: &mut impl Io, route: &Route, challenge: &Challenge) -> bool {
        if !challenge.is_response {
            let flow = challenge.nonce as u8 % (1 << REPLY_BITS);
            if let Some(back) = if flow == 0 { Some(*route) } else { self.paths.reply_route(route, flow) } {
                self.framer.challenge(wire, io, &back, challenge.nonce, true);
            }
            return false;
        }
        let awaited =
            |path: &Path| !path.validated && !path.is_up() && self.framer.nonce(&path.route) == challenge.nonce;
        let Some(index) = self.paths.all.iter().position(awaited) else {
            return self.on_detour_found(wire, io, challenge);
        };
        self.paths.all[index].validated = true;
        self.paths.all[index].recovery.restart_probes();
        let now = io.now();
        self.probe(wire, io, index, now);
        true
    }

    fn challenge(&self, wire: &mut Wire, io: &mut impl Io, route: &Route) {
        self.framer.challenge(wire, io, route, self.framer.nonce(route), false);
    }

    // Paths

    pub fn set_candidates(&mut self, wire: &Wire, candidates: &[Candidate]) {
        self.paths.derive(candidates, wire.first_number);
    }

    /// The slow tick of a session in use.
    pub fn tick(&mut self, wire: &mut Wire, io: &mut impl Io, now: Time) {
        self.seek_way_home(wire, io);
        self.paths.choose_primary();
        let is_silent = self.paths.up().all(|(_, path)| path.recovery.silent_for(now) >= tuning().stream_fallback);
        if is_silent && !io.shares_memory(self.framer.id) {
            self.fall_back(wire);
        }
    }

    /// Takes the way that a greeting came by for a path, if none is up. Behind NAT, no other leads back. A local link keeps
    /// no copy of what it sends, so it waits for a probe to show that the peer has had its welcome.
    pub fn adopt(&mut self, wire: &Wire, io: &mut impl Io, route: &Route) {
        if self.paths.primary().is_none()
            && !route.caps().local
            && let Some(index) =
                if route.caps().stream { self.claim(wire, io, route) } else { self.way_back(wire, route, RAIL_UNKNOWN) }
        {
            self.paths.all[index].state = PathState::Active;
            self.paths.choose_primary();
            self.needs.add(Needs::POLL);
        }
    }

    /// Tries streams to all of the peer's addresses, since datagrams may be blocked.
    pub fn fall_back(&mut self, wire: &Wire) {
        if !self.is_local() && self.paths.want_streams(true, wire.first_number) {
            self.needs.add(Needs::POLL);
        }
    }

    /// Whether the peer's process is known to exist, even if it is stopped. A local link would have told of its end, and so
    /// would its host, on a connection to an address that is known to be its own.
    pub fn peer_exists(&self, io: &mut impl Io) -> bool {
        let is_peers = |route: &Route| {
            self.paths.up().any(|(_, path)| path.route == *route || path.route.stream() == Some(*route))
        };
        self.is_local() || self.routes().any(|route| route.caps().stream && is_peers(&route) && io.is_connected(&route))
    }

    /// Part of a body has come by `route`. On a stream, acks wait behind such bytes, so these show that it works.
    pub fn on_body_bytes(&mut self, route: &Route, now: impl FnOnce() -> Time) {
        if let Some(path) =
            self.paths.all.iter_mut().find(|path| path.caps().stream && path.route == *route && path.is_up())
        {
            path.state = PathState::Active;
            path.recovery.note_progress(now());
        }
    }

    /// The connection on `route` has ended. What it had not delivered goes again, on other paths.
    pub fn on_disconnect(&mut self, io: &mut impl Io, out: &mut impl Outgoing, route: &Route) {
        self.acks.forget(route);
        let is_it = |path: &&mut Path| path.route == *route && (path.extra == 0 || path.wanted);
        if let Some(path) = self.paths.all.iter_mut().find(is_it) {
            if path.extra == 0 && (path.recovery.in_flight() > 0 || (path.wanted && !path.is_up())) {
                self.streams.on_failure(io.now());
            }
            path.abandon(out);
            self.paths.choose_primary();
            self.needs.add(Needs::POLL);
        }
    }

    /// A send has ended before its body was delivered, so the connections that may still read its buffer are reset.
    pub fn recall_loans(&mut self, io: &mut impl Io, out: &mut impl Outgoing) {
        for path in self.paths.all.iter_mut().filter(|path| path.has_loans) {
            io.disconnect(&path.route);
            path.abandon(out);
        }
        self.paths.choose_primary();
    }

    fn way_back(&mut self, wire: &Wire, route: &Route, rail: u32) -> Option<usize> {
        let is_heard = |route: &Route| self.acks.trackers().any(|tracker| tracker.route == *route);
        let (index, is_translated) = self.paths.way_back(route, rail, wire.first_number, is_heard)?;
        if is_translated {
            self.needs.add(Needs::TELL_TRANSLATED);
        }
        Some(index)
    }

    /// Probes the paths whose probe timeout has run out.
    pub fn probe_silent_paths(&mut self, wire: &mut Wire, io: &mut impl Io, now: Time, in_use: bool) {
        let mut any_silent = false;
        for index in 0..self.paths.all.len() {
            if self.paths.all[index].detour_at() <= now {
                self.seek_detour(wire, io, index, now);
            }
            if self.paths.probe_at(index, in_use) > now {
                continue;
            }
            let path = &self.paths.all[index];
            if path.has_loans {
                self.lending.on_receiver_away();
            }
            if path.is_up() && path.recovery.pto_count() + 1 >= tuning().silent_after {
                any_silent = true;
                let (caps, rail) = (path.caps(), path.rail);
                // If NAT has moved the peer, its packets show where to.
                for id in (0..paths::PATHS_MAX as u8).filter(|_| caps.ip && !caps.stream) {
                    if let Some(&route) = self.acks.route_of(id).filter(|it| it.stream().is_some() && it.flow() == 0) {
                        self.way_back(wire, &route, rail);
                    }
                }
            }
            if let Some(rival) = self.paths.rival(index).filter(|&it| self.paths.all[it].recovery.pto_count() == 0) {
                self.probe(wire, io, rival, now);
            }
            self.probe(wire, io, index, now);
        }
        if any_silent {
            self.probe_idle_paths(wire, io, now);
        }
    }

    /// Asks for a sign of life on the paths that would not ask by themselves.
    pub fn probe_idle_paths(&mut self, wire: &mut Wire, io: &mut impl Io, now: Time) {
        for index in 0..self.paths.all.len() {
            let path = &self.paths.all[index];
            if path.is_up() && path.recovery.is_idle() && (!self.is_local() || path.caps().local) {
                self.probe(wire, io, index, now);
            }
        }
    }

    /// A probe is a numbered packet with nothing in it. A route that may lead to another host gets a challenge instead.
    fn probe(&mut self, wire: &mut Wire, io: &mut impl Io, index: usize, now: Time) {
        if self.paths.all[index].recovery.pto_count() == 0 {
            self.plan_detour(wire, index, now);
        }
        let path = &self.paths.all[index];
        if path.caps().local && (path.is_up() || path.recovery.pto_count() > 0) {
            io.check_on(self.framer.id);
        }
        let mut is_refused = false;
        if path.caps().stream
            && !path.is_up()
            && !path.learned
            && !io.connect(&path.route, self.framer.id, path.extra == 0 && self.paths.needs_streams())
        {
            if path.extra == 0 {
                self.streams.on_failure(now);
            }
            self.paths.all[index].wanted = false;
        } else if path.is_up() || !self.paths.would_bypass_ip(io, path) {
            if path.is_up() || path.validated || path.route.stays_on_host() || (wire.keyed && path.extra == 0) {
                // On a path in use it could overtake what waits in this host's queue, so only after a long silence.
                if !path.is_up() || path.recovery.has_backed_off() {
                    io.expect_silence(&path.route);
                }
                let sequence = path.recovery.sequence(index, 0, true);
                is_refused = !self.framer.send_once(wire, io, &path.route, Some(sequence), |_, _| {});
                wire.stats.counters.probes += 1;
            } else {
                self.challenge(wire, io, &path.route);
            }
        }
        let path = &mut self.paths.all[index];
        let is_under_way = !is_refused || (path.is_patient && path.recovery.pto_count() > 0);
        path.is_patient = is_under_way && path.route.stays_on_host() && io.shares_memory(self.framer.id);
        path.recovery.on_probe(now);
    }
}
