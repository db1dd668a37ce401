//! Finds the packets in what a link has read, and the session that each belongs to. Nothing reaches a session before it has
//! passed its check, or with a key has proved authentic.

use emx_wire::{Brief, Check, Damage, Frame, Frames, Packet, Quote, Sealed, Sequence, Token};

use super::Engine;
use crate::crypto::TrainSeal;
use crate::memory::reader;
use crate::seam::Violation;
use crate::stats::Dropped;
use crate::transport::{Fed, Proof, Train};
use crate::{Arrival, Buffer, Io, Route, Transmit};

/// What became of a packet that passed.
pub(super) enum Read {
    /// It has so many bytes, and is dealt with, but for its train.
    Taken(usize, Option<Train>),
    /// It has so many bytes, and was of no use. A train may follow.
    Dropped(usize),
    /// It does not begin the train that was asked for, and nothing was done with it.
    Left,
}

impl<B: Buffer> Engine<B> {
    /// Takes input. Call `poll` after a run of these.
    #[inline]
    pub fn handle(&mut self, io: &mut impl Io, arrival: Arrival<'_>) {
        let (mut at, caps) = (0, arrival.route.caps());
        if caps.stream {
            return self.handle_stream(io, arrival);
        }
        if caps.local
            && let Some((head, payload)) = arrival.bytes.split_first_chunk()
            && let Some(brief) = Brief::parse(head)
        {
            return self.handle_brief(io, brief, payload.len(), reader(payload));
        }
        loop {
            let rest = &arrival.bytes[at..];
            at += match self.read(io, &arrival, rest, None) {
                Ok(Read::Taken(len, None) | Read::Dropped(len)) => len,
                Ok(Read::Taken(len, Some(train))) => len + self.feed_from(io, &arrival, train, &rest[len..]),
                Ok(Read::Left) => return,
                Err(damage) => self.on_other(io, &arrival, at, damage),
            };
            // What follows a lone packet is padding.
            if at >= arrival.bytes.len() || !caps.batches {
                return;
            }
        }
    }

    /// Takes a message of `len` bytes from shared memory, which `read` copies from a given offset on.
    #[inline(always)]
    pub fn handle_brief(&mut self, io: &mut impl Io, brief: Brief, len: usize, read: impl Fn(usize, &mut [u8])) {
        let shared = &mut self.shared;
        let Some((session, address)) = self.peers.by_token(brief.token) else {
            return shared.wire.stats.counters.dropped_stray += 1;
        };
        if session.on_brief(shared, io, brief, len, read).is_err() {
            shared.wire.stats.dropped(&Route::Shm(address.id()), Dropped::Corrupt);
        }
    }

    /// The way round the copy that `handle` makes, for a link that can peek. `start` is the first [`crate::PEEK`] bytes of an
    /// arrival of `len` bytes. `read` is called at most once, with the number of bytes to skip and the place for the rest,
    /// and says whether it filled it. After `false`, nothing was done: give the arrival to `handle`. After `true`, it is used
    /// up, whether or not `read` was called.
    pub fn handle_in_place(
        &mut self,
        io: &mut impl Io,
        start: Arrival<'_>,
        len: usize,
        read: impl FnOnce(usize, &mut [u8]) -> bool,
    ) -> bool {
        let (skip, train) = match self.read(io, &start, start.bytes, Some(len)) {
            Ok(Read::Taken(skip, train)) => (skip, train),
            Ok(Read::Dropped(skip)) => (skip, None),
            Err(Damage::Foreign | Damage::OtherVersion)
                if self.trains.get(start.route).is_some_and(|it| it.missing() >= len) =>
            {
                (0, self.trains.take(start.route))
            }
            _ => return false,
        };
        if let Some(train) = train {
            let len = len.saturating_sub(skip);
            self.feed(io, &start, train, Some(len), |place| if read(skip, &mut place[..len]) { len } else { 0 });
        }
        true
    }

    /// Takes the packet at the start of `bytes`. With `whole`, only if it and its train make up at least so many bytes.
    #[inline(always)]
    pub(super) fn read(
        &mut self,
        io: &mut impl Io,
        arrival: &Arrival<'_>,
        bytes: &[u8],
        whole: Option<usize>,
    ) -> Result<Read, Damage> {
        let is_keyed = self.shared.wire.check(arrival.route) == Check::Sealed;
        if is_keyed && let Some(packet) = Sealed::parse(bytes) {
            let mut opened = std::mem::take(&mut self.opened);
            let read = self.read_sealed(io, arrival, &packet, whole, &mut opened[..packet.contents.len()]);
            self.opened = opened;
            return read;
        }
        match Packet::parse(bytes, arrival.route.caps().check) {
            Ok((Packet::Frames { token, sequence, frames }, len)) if !is_keyed && covers(&frames, len, whole) => {
                Ok(self.on_frames(io, arrival, len, token, sequence, frames))
            }
            Ok(_) if whole.is_some() => Ok(Read::Left),
            Ok((packet, len)) => {
                self.on_sessionless(io, arrival.route, packet);
                Ok(Read::Taken(len, None))
            }
            // Anybody who has seen a hello could forge a refusal. The address has told the version.
            Err(Damage::Refusal(..)) if is_keyed => Err(Damage::OtherVersion),
            Err(damage) => Err(damage),
        }
    }

    #[inline(never)]
    fn read_sealed(
        &mut self,
        io: &mut impl Io,
        arrival: &Arrival<'_>,
        packet: &Sealed<'_>,
        whole: Option<usize>,
        opened: &mut [u8],
    ) -> Result<Read, Damage> {
        if whole.is_some() && !packet.has_train() {
            return Ok(Read::Left);
        }
        let ((session, _), len) = (self.peers.by_token(packet.token()).ok_or(Damage::Foreign)?, packet.size());
        let Some(ciphers) = &session.transport().framer.ciphers else {
            // The welcome was lost, or is late. The peer will send this again.
            return Ok(if whole.is_some() { Read::Left } else { Read::Dropped(len) });
        };
        let contents = if ciphers.open(packet, opened) { packet.read(opened) } else { None };
        let Some((Packet::Frames { token, sequence, frames }, tag)) = contents else { return Err(Damage::Corrupt) };
        if !covers(&frames, len, whole) {
            return Ok(Read::Left);
        }
        if !session.admit_serial(packet.serial) {
            self.shared.wire.stats.dropped(arrival.route, Dropped::Replayed);
            return Ok(Read::Dropped(len));
        }
        let mut read = self.on_frames(io, arrival, len, token, sequence, frames);
        if let Read::Taken(_, Some(train)) = &mut read {
            train.proof = Proof::Seal(TrainSeal { serial: packet.serial, tag: tag.ok_or(Damage::Corrupt)? });
        }
        Ok(read)
    }

    #[inline]
    fn on_frames(
        &mut self,
        io: &mut impl Io,
        arrival: &Arrival<'_>,
        len: usize,
        token: Token,
        sequence: Option<Sequence>,
        frames: Frames<'_>,
    ) -> Read {
        let (route, shared) = (arrival.route, &mut self.shared);
        let Some((session, _)) = self.peers.by_token(token) else {
            // One datagram can hold ninety packets, and must not draw as many back.
            match len >= arrival.segment.min(arrival.bytes.len()) {
                true => self.reset_statelessly(io, route, Quote(token.0)),
                false => shared.wire.stats.dropped(route, Dropped::Stray),
            }
            return Read::Dropped(len);
        };
        // The welcome was lost, or is late. The peer will send this again.
        if !session.has_met() {
            return Read::Dropped(len);
        }
        self.trains.on_packet(route, sequence);
        let train = match (session.on_frames(shared, io, route, len, frames), sequence) {
            (Ok(Some((place, train, word))), _) => {
                self.trains.take(route).into_iter().for_each(|broken| self.trains.discard(broken));
                let proof = match route.caps() {
                    caps if caps.check != Check::None => Proof::Hash(word),
                    caps if caps.stream && word != 0 => Proof::Loan(word),
                    _ => Proof::None,
                };
                Train::new(token, sequence, place, train, proof).map(Some).ok_or(Violation)
            }
            (Ok(None), Some(sequence)) => {
                session.accept(shared, io, route, (sequence, len, arrival.congested)).map(|()| None)
            }
            (result, _) => result.map(|_| None),
        };
        train.map(|train| Read::Taken(len, train)).unwrap_or_else(|_| {
            shared.wire.stats.dropped(route, Dropped::Corrupt);
            Read::Dropped(len)
        })
    }

    /// Adds what the train lacks next from `bytes`, and returns how many that was.
    pub(super) fn feed_from(&mut self, io: &mut impl Io, arrival: &Arrival<'_>, train: Train, bytes: &[u8]) -> usize {
        let len = train.missing().min(bytes.len());
        self.feed(io, arrival, train, Some(len), |place| {
            place[..len].copy_from_slice(&bytes[..len]);
            len
        });
        len
    }

    /// As [`crate::transport::Trains::feed`].
    pub(super) fn feed(
        &mut self,
        io: &mut impl Io,
        arrival: &Arrival<'_>,
        mut train: Train,
        len: Option<usize>,
        fill: impl FnOnce(&mut [u8]) -> usize,
    ) {
        let (shared, route) = (&mut self.shared, arrival.route);
        train.congested |= arrival.congested;
        let fed = self
            .peers
            .by_token(train.token)
            .map(|(session, _)| session.feed(shared, io, route, (&mut self.trains, &mut train), len, fill));
        match fed {
            Some(Fed::Part) => {
                if !self.trains.keep(route, train) {
                    shared.wire.stats.dropped(route, Dropped::Cut);
                }
                return;
            }
            Some(Fed::Corrupt) => shared.wire.stats.dropped(route, Dropped::Corrupt),
            None if route.caps().stream => io.disconnect(route),
            Some(Fed::Whole | Fed::Void) | None => {}
        }
        self.trains.discard(train);
    }

    /// Deals with bytes that are no packet of ours. Returns how many it used up.
    #[inline(never)]
    pub(super) fn on_other(&mut self, io: &mut impl Io, arrival: &Arrival<'_>, at: usize, damage: Damage) -> usize {
        let route = arrival.route;
        if at < arrival.bytes.len()
            && let Some(train) = self.trains.take(route)
        {
            return self.feed_from(io, arrival, train, &arrival.bytes[at..]);
        }
        let why = match damage {
            Damage::Foreign => Dropped::Stray,
            Damage::Cut => Dropped::Cut,
            Damage::Corrupt => Dropped::Corrupt,
            Damage::OtherHello(_) | Damage::Refusal(..) | Damage::OtherVersion => Dropped::Version,
        };
        self.shared.wire.stats.dropped(route, why);
        match damage {
            Damage::OtherHello(to) if to == self.shared.greeter.address.id() && !route.caps().local => {
                let head = &emx_wire::refusal(to);
                // If it does not leave, the next hello draws another.
                let _ = io.transmit(Transmit::packet(route, head));
            }
            Damage::Refusal(from, version) => {
                self.peers
                    .session_of(from)
                    .into_iter()
                    .for_each(|session| session.on_refusal(&mut self.shared, io, version));
            }
            _ => {}
        }
        let segment = arrival.segment.max(1);
        segment - at % segment
    }
}

/// Whether a packet of `len` bytes with these frames, and the train that they begin, make up `whole`, if that is given.
#[inline]
fn covers(frames: &Frames<'_>, len: usize, whole: Option<usize>) -> bool {
    whole.is_none_or(|whole| {
        let mut frames = frames.clone();
        std::iter::from_fn(|| frames.read())
            .any(|frame| matches!(frame, Frame::Train(_, train, _) if len + train as usize >= whole))
    })
}
