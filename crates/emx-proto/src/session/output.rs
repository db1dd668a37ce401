//! Puts bundles, pieces and acks into packets, and packets on links.

use std::time::Duration;

use emx_wire::{Check, Frame, Place, Sequence, Writer};

use super::bundle::Weight;
use super::schedule::Slot;
use super::sending::{Payload, Piece};
use super::{Session, check_for};
use crate::path::{BASE_PACKET, Owed, PACKET_COST, Path, Sent, Shape};
use crate::shared::{BATCH_MAX, Shared};
use crate::{Buffer, Counters, Io, PEEK, Refusal, Route, Time, Transmit};

/// The kernel's limit on the packets of one batch, in every version.
const SEGMENTS_MAX: usize = 64;
/// A bundle up to this size shares a packet with a piece, and leaves a train's header within
/// what the receiver peeks at.
const RIDER_MAX: usize = 128;
/// A train frame, with its hash.
const TRAIN_FRAME: usize = Frame::BODY_OVERHEAD + 8;
/// A full link is tried again at every poll. One who sleeps is woken for it after this long, and
/// after twice as long each time that it is still full.
const RETRY_START: Duration = Duration::from_micros(10);
const RETRY_DOUBLINGS: u32 = 8;

/// The link was full.
struct Full;

/// The packets in the staging area.
struct Batch {
    len: usize,
    /// Whether the piece follows as a train.
    train: bool,
    /// The bytes of the piece that are in the first packet, and in all.
    first: usize,
    body: usize,
    /// The tallies whose acks ride along, as bits.
    acks: u32,
    urgent: bool,
    check: Check,
}

impl<B: Buffer> Session<B> {
    /// Sends all that windows and links allow.
    pub fn pump(&mut self, shared: &mut Shared<B>, io: &mut impl Io) {
        self.resume_at = Time::NEVER;
        if self.is_open() {
            self.close_pack(shared);
            loop {
                self.admit(shared, io);
                match self.send_next(shared, io) {
                    Ok(true) => self.refusals = 0,
                    Ok(false) if self.late_ack.is_some() => self.read_late_ack(shared),
                    Ok(false) => break,
                    Err(Full) => {
                        self.resume_at = io.now() + RETRY_START * (1 << self.refusals.min(RETRY_DOUBLINGS));
                        self.refusals = self.refusals.saturating_add(1);
                        shared.full_at = if self.direct { shared.full_at } else { Some(io.now()) };
                        self.mark_dirty(shared);
                        break;
                    }
                }
            }
            self.send_acks(shared, io, Owed::Now);
            if self.is_closing() {
                self.part_if_drained(shared, io);
            }
        }
        self.arm(shared);
    }

    /// Whether the session is in the dirty list only because a link is full.
    pub fn is_blocked(&self) -> bool {
        self.refusals > 0 && self.resume_at != Time::NEVER
    }

    /// Sends all bundles but the last, which is still being filled.
    pub(super) fn send_full_bundles(&mut self, shared: &mut Shared<B>, io: &mut impl Io) {
        while self.outbound.bundles.len() > 1
            && let Some(slot) = self.bundle_slot()
            && self.emit(shared, io, slot, true, None).is_ok()
        {}
        self.arm(shared);
    }

    fn send_next(&mut self, shared: &mut Shared<B>, io: &mut impl Io) -> Result<bool, Full> {
        let bundle = self.outbound.bundles.front().map(|bundle| bundle.bytes().len());
        let rides = self.outbound.bundles.len() == 1 && bundle <= Some(RIDER_MAX);
        let alone = bundle.and_then(|_| self.bundle_slot());
        if (rides || alone.is_none())
            && let Some(piece) = self.next_piece()
        {
            let whole = Sequence::HEADER + bundle.unwrap_or(0) + Frame::BODY_OVERHEAD + piece.len;
            let fits = |path: &Path| whole + shared.seal.check(&path.route).size() <= path.mtu.shape().packet.min(1500);
            let small = alone.filter(|slot| !self.direct && fits(&self.paths[slot.path]));
            match small
                .map_or_else(|| self.body_slot(piece.len, || io.now()), |slot| Ok(Slot { len: piece.len, ..slot }))
            {
                Ok(slot) => return self.emit(shared, io, slot, rides, Some(piece)).map(|()| true),
                Err(at) => self.resume_at = at,
            }
        }
        alone.map_or(Ok(false), |slot| self.emit(shared, io, slot, true, None).map(|()| true))
    }

    /// The first queued piece whose send has not been cancelled.
    #[inline]
    fn next_piece(&mut self) -> Option<Piece> {
        loop {
            let piece = *self.outbound.pressing.front().or(self.outbound.pulled.front())?;
            if self.outbound.transfers.contains_key(&piece.number) {
                return Some(piece);
            }
            self.consume(piece.len);
        }
    }

    fn consume(&mut self, len: usize) {
        let outbound = &mut self.outbound;
        let queue = if outbound.pressing.is_empty() { &mut outbound.pulled } else { &mut outbound.pressing };
        outbound.backlog -= len;
        match queue.front_mut() {
            Some(piece) if piece.len > len => (piece.offset, piece.len) = (piece.offset + len, piece.len - len),
            _ => drop(queue.pop_front()),
        }
    }

    /// One call to the link, with the first bundle if `bundled` and the start of `piece`.
    fn emit(
        &mut self,
        shared: &mut Shared<B>,
        io: &mut impl Io,
        slot: Slot,
        bundled: bool,
        piece: Option<Piece>,
    ) -> Result<(), Full> {
        let batch = self.stage(shared, io, slot, bundled, piece);
        let path = &self.paths[slot.path];
        let payload =
            piece.filter(|_| batch.train).map(|piece| (&self.outbound.transfers[&piece.number].payload, piece.offset));
        let tail = payload.map_or(&[][..], |(payload, offset)| &payload.span(offset)[..batch.body]);
        let total = batch.len + tail.len();
        let segment = if self.direct { total } else { path.mtu.shape().packet.min(total) };
        let shape = Shape { packet: segment, batched: total > segment };
        let sent = match batch.check {
            Check::Sealed => shared.transmit_sealed(io, self.peer, &path.route, (batch.len, tail), segment),
            _ => io.transmit(Transmit { route: &path.route, head: &shared.staging[..batch.len], tail, segment }),
        };
        match sent {
            Ok(()) => shared.counters.count_sent(path.link(), total),
            Err(Refusal::Busy) => return Err(Full),
            Err(_) if self.direct => return Err(Full),
            Err(Refusal::TooLarge | Refusal::NoBatches) if self.paths[slot.path].mtu.avoid(shape, io.now()) => {
                return Ok(());
            }
            // As good as lost on the way, and found out the same way.
            Err(_) => {}
        }
        self.paths[slot.path].totals.bytes += total as u64;
        self.acks_sent(batch.acks);
        shared.sends_moved();
        let mut bundle = if bundled { self.outbound.bundles.pop_front() } else { None };
        let mut piece = piece.map(|piece| Piece { len: batch.first, ..piece });
        if piece.is_some() {
            self.consume(batch.body);
        }
        if self.direct {
            self.outbound.delivered(shared, bundle, piece);
            self.liveness.progressed = true;
            return Ok(());
        }
        if !self.outbound.transfers.is_empty()
            && bundle.as_ref().is_some_and(|bundle| bundle.weight == Weight::Reported)
        {
            self.paths.iter_mut().for_each(|path| path.congestion.share());
        }
        let (at, path) = (io.now(), &mut self.paths[slot.path]);
        let (mut bytes, mut body) = (total, batch.body);
        while bytes > 0 {
            let len = if batch.train { total } else { segment.min(bytes) };
            (bytes, body) = (bytes - len, body - piece.map_or(0, |piece| piece.len));
            let (shape, urgent) = (Shape { packet: len.min(segment), ..shape }, batch.urgent && bytes == 0);
            path.record(Sent {
                number: 0,
                at,
                cost: len.max(PACKET_COST),
                shape,
                urgent,
                bundle: bundle.take(),
                piece,
            });
            piece = piece.map(|last| Piece {
                offset: last.offset + last.len,
                len: body.min(body_room(segment, batch.check)),
                ..last
            });
        }
        if batch.body > 0 {
            path.congestion.sent_body(total, path.rtt.smoothed(), at);
        }
        Ok(())
    }

    /// Writes the packets for [`Session::emit`], and changes nothing else.
    #[inline]
    fn stage(&self, shared: &mut Shared<B>, io: &impl Io, slot: Slot, bundled: bool, piece: Option<Piece>) -> Batch {
        let path = &self.paths[slot.path];
        let (shape, check) = (path.mtu.shape(), shared.seal.check(&path.route));
        let bundle = self.outbound.bundles.front().filter(|_| bundled);
        let frames = bundle.map_or(&[][..], |bundle| bundle.bytes());
        let transfer = piece.map(|piece| (piece, &self.outbound.transfers[&piece.number]));
        let fixed = Sequence::HEADER + frames.len() + check.size() + piece.map_or(0, |_| Frame::BODY_OVERHEAD);
        let span = transfer.map_or(0, |(piece, transfer)| transfer.payload.span(piece.offset).len().min(slot.len));
        let long = slot.len > BASE_PACKET && (fixed + slot.len > shape.packet || slot.len > 4096);
        // A vectored buffer's short spans are better gathered than sent one by one.
        let worthy = long && (span == slot.len || span >= 16 << 10);
        let train = worthy && (self.direct || (shape.batched && path.wary == 0));
        let packet = shape.packet;
        let ack_room = match train {
            true => PEEK - Sequence::HEADER - frames.len() - TRAIN_FRAME - check.train_tag() - check.size(),
            false if fixed + slot.len <= packet => (packet - fixed - slot.len).min(BASE_PACKET / 2),
            false => BASE_PACKET / 2,
        };
        let (acks, ack_len) = self.owed_acks(ack_room, Owed::Soon);
        let first = match train {
            // In shared memory a train is one packet, whose frame also holds a hash.
            true if self.direct => span.min(packet - fixed - ack_len - size_of::<u64>()),
            true => span,
            false => slot.len.min(packet - fixed - ack_len),
        };
        let more = if train || !shape.batched { 0 } else { SEGMENTS_MAX.min(BATCH_MAX / packet) - 1 };
        let fits = first + more * body_room(packet, check);
        // Where more of the piece follows anyway, a short last packet would be waste.
        let cut = piece.is_some_and(|piece| piece.len > slot.len) && slot.len > first;
        let body = fits.min(if cut { slot.len - (slot.len - first) % body_room(packet, check) } else { slot.len });
        let awaited = transfer.is_some_and(|(piece, transfer)| {
            let last = piece.len == body && !(transfer.awaits_pull && piece.offset + body == transfer.end);
            last && matches!(transfer.payload, Payload::Lent(..))
        });
        let urgent = slot.urgent || awaited || bundle.is_some_and(|bundle| bundle.awaited);

        let crowd = shared.crowd.size();
        let (mut len, mut done) = (0, 0);
        for ahead in 0.. {
            let part = if ahead == 0 { first } else { body_room(packet, check).min(body - done) };
            let sequence = (!self.direct).then(|| path.sequence(slot.path, ahead, urgent && done + part == body));
            let mut out = Writer::new(&mut shared.staging[len..]);
            emx_wire::begin(&mut out, self.peer_token, sequence);
            if ahead == 0 {
                self.write_acks(&mut out, io, crowd, acks);
                out.put(frames);
            }
            if let Some((piece, transfer)) = transfer {
                let offset = piece.offset + done;
                let place = Place { number: piece.number, offset: offset as u64 };
                if train {
                    let hash = if check == Check::Xxh3 {
                        emx_wire::train_hash(&transfer.payload.span(offset)[..part])
                    } else {
                        0
                    };
                    Frame::put_train(&mut out, place, part, hash);
                    out.reserve(check.train_tag());
                } else {
                    Frame::put_body(&mut out, place, part);
                    transfer.payload.read(offset, out.reserve(part));
                }
            }
            emx_wire::seal(&mut out, check, 0);
            (len, done) = (len + out.position(), done + part);
            if done == body {
                break;
            }
        }
        Batch { len, train, first, body, acks, urgent, check }
    }

    /// The tallies that owe at least `least` and whose acks fit `room`, as bits, and their length.
    #[inline]
    pub(super) fn owed_acks(&self, room: usize, least: Owed) -> (u32, usize) {
        let owing = self
            .tallies
            .iter()
            .enumerate()
            .filter_map(|(id, tally)| Some((id, tally.as_ref().filter(|tally| tally.owed >= least)?)));
        owing.fold((0, 0), |(bits, len), (id, tally)| match len + tally.ack_size() {
            longer if longer <= room => (bits | 1 << id, longer),
            _ => (bits, len),
        })
    }

    #[inline]
    fn write_acks(&self, out: &mut Writer<'_>, io: &impl Io, crowd: usize, acks: u32) {
        for (id, tally) in self.tallies.iter().enumerate() {
            if let Some(tally) = tally.as_ref().filter(|_| acks >> id & 1 != 0) {
                let window = (io.capacity(tally.route.link()) >> 10) as u32 / crowd as u32;
                tally.write(out, id, window.clamp(1, u16::MAX.into()) as u16, crowd > 1);
            }
        }
    }

    #[inline]
    fn acks_sent(&mut self, acks: u32) {
        let mut owing = false;
        for (id, tally) in self.tallies.iter_mut().enumerate() {
            if let Some(tally) = tally {
                tally.owed = if acks >> id & 1 == 0 { tally.owed } else { Owed::Nothing };
                owing |= tally.owed != Owed::Nothing;
            }
        }
        if !owing {
            self.ack_at = Time::NEVER;
        }
    }

    /// Sends a packet of `acks` and what `write` adds, which nobody resends. Returns whether it left.
    pub(super) fn send_once(
        &self,
        shared: &mut Shared<B>,
        io: &mut impl Io,
        route: &Route,
        (sequence, acks): (Option<Sequence>, u32),
        write: impl FnOnce(&mut Writer<'_>),
    ) -> bool {
        let crowd = shared.crowd.size();
        let mut out = Writer::new(&mut shared.staging);
        emx_wire::begin(&mut out, self.peer_token, sequence);
        self.write_acks(&mut out, io, crowd, acks);
        write(&mut out);
        if shared.seal.check(route) != Check::Sealed {
            return transmit_one(io, &mut shared.counters, route, out);
        }
        emx_wire::seal(&mut out, Check::Sealed, 0);
        let len = out.position();
        let sent = shared.transmit_sealed(io, self.peer, route, (len, &[]), len).is_ok();
        shared.counters.count_sent(route.link(), if sent { len } else { 0 });
        sent
    }

    /// Each lone ack goes back the way its packets came, so it depends on no other path. One that
    /// a link refuses stays owed and rides on whatever leaves next, or the peer would give that path up.
    fn send_acks(&mut self, shared: &mut Shared<B>, io: &mut impl Io, least: Owed) {
        for id in 0..self.tallies.len() {
            if let Some(route) = self.tallies[id].as_ref().filter(|tally| tally.owed >= least).map(|tally| tally.route)
            {
                let acks = 1 << id | self.owed_acks(BASE_PACKET / 2, Owed::Soon).0;
                if self.send_once(shared, io, &route, (None, acks), |_| {}) {
                    self.acks_sent(acks);
                } else if let Some(tally) = &mut self.tallies[id] {
                    tally.owed = Owed::Soon;
                }
            }
        }
    }

    pub fn flush_acks(&mut self, shared: &mut Shared<B>, io: &mut impl Io) {
        self.send_acks(shared, io, Owed::Soon);
        self.ack_at = Time::NEVER;
    }
}

/// The payload that a packet of nothing but a body frame takes.
fn body_room(packet: usize, check: Check) -> usize {
    packet.saturating_sub(Sequence::HEADER + Frame::BODY_OVERHEAD + check.size())
}

/// Ends the packet in `out` and sends it, unsealed. Returns whether it left.
pub(crate) fn transmit_one(io: &mut impl Io, counters: &mut Counters, route: &Route, mut out: Writer<'_>) -> bool {
    emx_wire::seal(&mut out, check_for(route), 0);
    let head = out.written();
    let sent = io.transmit(Transmit { route, head, tail: &[], segment: head.len() }).is_ok();
    if sent {
        counters.count_sent(route.link(), head.len());
    }
    sent
}
