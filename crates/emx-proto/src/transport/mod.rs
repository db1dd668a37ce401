//! The transport: packets, paths, acks, recovery, MTU and congestion. It knows no message, only the [`crate::seam`].
//!
//! A [`Wire`] is what all peers share, and a [`Transport`] what one has. `schedule` picks a path of the `paths`, `packet`
//! lays out what goes there, `framer` makes it the session's, and `recovery` keeps it until its fate is known. At the
//! other end, `acks` books it, and `train` puts bare payload in its place.

mod ack_tracker;
mod acks;
mod congestion;
mod describe;
mod framer;
mod loss;
mod mtu;
mod packet;
mod path;
mod paths;
mod recovery;
mod replies;
mod rtt;
mod schedule;
mod train;
mod wire;

use std::time::Duration;

use emx_wire::{Ack, Brief, Challenge, EndpointId, Frame, Gaps, Label, MessageNumber, Sequence, Token};

use self::ack_tracker::Owed;
use self::acks::Acks;
use self::framer::Framer;
use self::mtu::Shape;
use self::packet::Load;
use self::path::PathState;
use self::paths::PathSet;
use self::recovery::{PACKET_COST, Sent};
use self::schedule::Slot;
pub(crate) use self::train::{Fed, Proof, Train, Trains};
pub(crate) use self::wire::Wire;
use crate::seam::{BASE_PACKET, Body, Bundle, Cargo, Chunk, Importance, Needs, Outgoing, TransportCaps, Violation};
use crate::tuning::tuning;
use crate::{Candidate, Io, Link, Refusal, Route, Time, Transmit, report};

/// A bundle up to this size shares a packet with a chunk, and leaves a train's header within what the receiver peeks at.
const RIDER_MAX: usize = 128;
/// The rail of a route that nobody has listed.
const RAIL_UNKNOWN: u32 = u32::MAX;

/// The link was full.
pub(crate) struct Full;

pub(crate) struct Transport {
    pub framer: Framer,
    paths: PathSet,
    pub acks: Acks,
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
    pub fn new(id: EndpointId, token: Token) -> Self {
        Self {
            framer: Framer { id, token, peer_token: Token(0), ciphers: None },
            paths: PathSet::default(),
            acks: Acks::default(),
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
        TransportCaps { single_copy: self.is_local(), aggregates: !self.is_local() }
    }

    /// The link that small messages take.
    pub fn link(&self) -> Option<Link> {
        self.paths.primary().map(|index| self.paths.all[index].route.link())
    }

    pub fn routes(&self) -> impl Iterator<Item = Route> {
        self.paths.all.iter().map(|path| path.route)
    }

    pub fn witnesses(&self) -> Option<Vec<Route>> {
        self.paths.witnesses()
    }

    pub fn slowest_round_trip(&self) -> Duration {
        self.paths.slowest()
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

    /// When to send again what was held back.
    pub fn resume_at(&self) -> Time {
        self.resume_at
    }

    /// When path `index` is next to be probed, or with `None` any, or sending resumes.
    #[inline]
    pub fn deadline(&self, index: Option<usize>, in_use: bool) -> Time {
        let of_all = || {
            (0..self.paths.all.len()).map(|index| self.paths.probe_at(index, in_use)).fold(self.resume_at, Time::min)
        };
        index.map_or_else(of_all, |index| self.paths.probe_at(index, in_use))
    }

    pub fn describe(&self, trying: &[Route]) -> Vec<(Route, report::Path)> {
        describe::describe(&self.paths, &self.acks, trying, (self.sent_locally, self.received_locally))
    }

    /// Frees all but what it takes to answer a repeated close.
    pub fn clear(&mut self) {
        self.paths = PathSet::default();
        self.acks = Acks::default();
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
        let sent = io.transmit(Transmit { route, head: head.as_flattened(), tail, segment }).is_ok();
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

    /// Makes one call to a link. Returns whether there was anything that windows and links allowed.
    #[inline]
    pub fn send_next(&mut self, wire: &mut Wire, io: &mut impl Io, out: &mut impl Outgoing) -> Result<bool, Full> {
        let Some((slot, bundled, chunk)) = self.plan(wire, io, out) else { return Ok(false) };
        if self.emit(wire, io, out, slot, bundled, chunk).is_ok() {
            self.refusals = 0;
            return Ok(true);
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
            && let Some(slot) = schedule::for_bundle(&self.paths)
            && self.emit(wire, io, out, slot, true, None).is_ok()
        {}
    }

    /// The next call, whether it takes the first bundle, and its chunk.
    #[inline]
    fn plan(&mut self, wire: &Wire, io: &mut impl Io, out: &mut impl Outgoing) -> Option<(Slot, bool, Option<Chunk>)> {
        let bundle = out.bundles().front().map(|bundle| bundle.bytes().len());
        let rides = out.bundles().len() == 1 && bundle <= Some(RIDER_MAX);
        let alone = bundle.and_then(|_| schedule::for_bundle(&self.paths));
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
            match small.map_or_else(|| schedule::for_chunk(&self.paths, chunk.len, out.backlog(), || io.now()), Ok) {
                Ok(slot) => return Some((slot, rides, Some(chunk))),
                Err(at) => self.resume_at = at,
            }
        }
        alone.map(|slot| (slot, true, None))
    }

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
        let layout = load.lay_out(path, &self.acks, wire.check(&path.route));
        let len = load.write(&layout, wire, io, (path, &self.acks, self.framer.peer_token));
        let tail =
            load.chunk.filter(|_| layout.train).map_or(&[][..], |(chunk, it)| &it.span(chunk.offset)[..layout.body]);
        let (total, is_local) = (len + tail.len(), path.caps().local);
        let segment = if is_local { total } else { path.recovery.mtu.shape().packet.min(total) };
        let shape = Shape { packet: segment, batched: total > segment };
        match self.framer.transmit(wire, io, &path.route, (len, tail), segment) {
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
            let len = if layout.train { total } else { segment.min(bytes) };
            bytes -= len;
            body -= chunk.map_or(0, |chunk| chunk.len);
            let (shape, urgent) = (Shape { packet: len.min(segment), ..shape }, layout.urgent && bytes == 0);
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
        }
        Ok(())
    }

    /// Sends the acks that are owed at once, or with `all` any. Each goes back the way that its packets came, so it depends
    /// on no other path.
    #[inline]
    pub fn send_acks(&mut self, wire: &mut Wire, io: &mut impl Io, all: bool) {
        let mut from = 0;
        while let Some((id, route)) = self.acks.next_owing(from, if all { Owed::Soon } else { Owed::Now }) {
            let (set, senders) = (self.acks.select(BASE_PACKET / 2, Owed::Soon, Some(id)), wire.fan_in.senders());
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
            (self.acks.select(BASE_PACKET - 40, Owed::Nothing, None), wire.fan_in.senders(), self.is_local());
        for path in
            self.paths.all.iter().filter(|path| if is_local { path.caps().local } else { self.paths.uses(path) })
        {
            let sent = self.framer.send_once(wire, io, &path.route, None, |out, io| {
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
    #[inline]
    pub fn accept(
        &mut self,
        wire: &mut Wire,
        io: &mut impl Io,
        route: &Route,
        packet: (Sequence, usize, bool),
        (had_body, may_be_answered): (bool, bool),
    ) -> Result<(), Violation> {
        let now = io.now();
        if !self.acks.knows(packet.0.path) {
            self.acks.add(packet.0.path, route, wire.first_number)?;
            // The peer has just reached this end by `route`, so the way back has likely come up too.
            let leads_back = |path: &path::Path| (path.route == *route || path.route == route.loose()) && !path.is_up();
            if let Some(index) = self.paths.all.iter().position(leads_back) {
                self.paths.all[index].validated = true;
                self.probe(wire, io, index, now);
            }
        }
        if self.acks.record(route, packet, may_be_answered, now) {
            self.needs.add(Needs::POLL);
        }
        if had_body {
            wire.fan_in.note(&mut self.counted, now);
        }
        Ok(())
    }

    /// Keeps an ack to be read later, if its path is sound. Returns whether it did.
    #[inline]
    pub fn defer_ack(&mut self, ack: Ack, now: Time) -> bool {
        let path = self.paths.all.get(usize::from(ack.path));
        self.unread_ack = path.filter(|path| path.is_up() && path.recovery.pto_count() == 0).map(|_| (ack, now));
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
        out: &mut impl Outgoing,
        ack: Ack,
        gaps: Gaps<'_>,
        now: Time,
    ) -> Result<(), Violation> {
        let (index, peer) = (usize::from(ack.path), self.framer.id);
        let path = self.paths.all.get_mut(index).ok_or(Violation)?;
        let (is_news, shows_loss) = path.on_ack(out, ack, gaps, now);
        if shows_loss {
            path.tell_of_losses(&mut wire.stats.journal, peer);
        }
        if is_news && self.paths.on_answer(wire, out, peer, (index, usize::from(ack.window) << 10), now) {
            self.needs.add(Needs::POLL);
        }
        Ok(())
    }

    /// Takes a challenge or a response that is the peer's. Returns whether a path has become valid.
    pub fn on_challenge(&mut self, wire: &mut Wire, io: &mut impl Io, route: &Route, challenge: &Challenge) -> bool {
        if !challenge.is_response {
            self.framer.challenge(wire, io, route, challenge.nonce, true);
            return false;
        }
        let awaited = |path: &path::Path| !path.validated && self.framer.nonce(&path.route) == challenge.nonce;
        let Some(index) = self.paths.all.iter().position(awaited) else { return false };
        self.paths.all[index].validated = true;
        self.paths.all[index].recovery.restart_probes();
        let now = io.now();
        self.probe(wire, io, index, now);
        true
    }

    // Paths

    pub fn set_candidates(&mut self, wire: &Wire, candidates: &[Candidate]) {
        self.paths.derive(candidates, wire.first_number);
    }

    pub fn choose_primary(&mut self) {
        self.paths.choose_primary();
    }

    /// Takes the way that a greeting came by for a path, if none is up. Behind NAT, no other leads back. A local link keeps
    /// no copy of what it sends, so it waits for a probe to show that the peer has had its welcome.
    pub fn adopt(&mut self, wire: &Wire, route: &Route) {
        if self.paths.primary().is_none()
            && !route.caps().local
            && let Some(index) = self.way_back(wire, route, RAIL_UNKNOWN)
        {
            self.paths.all[index].state = PathState::Active;
            self.paths.choose_primary();
            self.needs.add(Needs::POLL);
        }
    }

    fn heard(&self) -> Vec<Route> {
        self.acks.trackers().map(|tracker| tracker.route).collect()
    }

    fn way_back(&mut self, wire: &Wire, route: &Route, rail: u32) -> Option<usize> {
        let (index, is_translated) = self.paths.way_back(route, rail, wire.first_number, &self.heard())?;
        if is_translated {
            self.needs.add(Needs::TELL_TRANSLATED);
        }
        Some(index)
    }

    /// Probes the paths whose probe timeout has run out.
    pub fn probe_silent_paths(&mut self, wire: &mut Wire, io: &mut impl Io, now: Time, in_use: bool) {
        let mut any_silent = false;
        for index in 0..self.paths.all.len() {
            if self.paths.probe_at(index, in_use) > now {
                continue;
            }
            let path = &self.paths.all[index];
            if path.is_up() && path.recovery.pto_count() + 1 >= tuning().silent_after {
                any_silent = true;
                let (caps, rail) = (path.caps(), path.rail);
                if caps.local {
                    io.check_on(self.framer.id);
                }
                // If NAT has moved the peer, its packets show where to.
                for route in self.heard().iter().filter(|route| caps.ip && route.caps().ip) {
                    self.way_back(wire, route, rail);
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
        let path = &self.paths.all[index];
        if path.is_up() || !self.paths.would_bypass_ip(io, path) {
            if path.is_up() || path.validated || path.route.stays_on_host() || wire.keyed {
                self.framer.send_once(wire, io, &path.route, Some(path.recovery.sequence(index, 0, true)), |_, _| {});
                wire.stats.counters.probes += 1;
            } else {
                self.framer.challenge(wire, io, &path.route, self.framer.nonce(&path.route), false);
            }
        }
        self.paths.all[index].recovery.on_probe(now);
    }
}
