//! Finds the packets in what a link has read, and the session that each belongs to.

use emx_wire::{Brief, Check, Damage, Frame, Frames, Packet, Quote, Sequence, Token};

use super::Engine;
use super::train::Train;
use crate::journal::Dropped;
use crate::memory::reader;
use crate::{Buffer, Io, Link, Route, Transmit};

/// Packets that arrived together, from one route.
#[derive(Clone, Copy, Debug)]
pub struct Arrival<'a> {
    /// Where they came from. For shared memory, the id in it does not matter.
    pub route: &'a Route,
    /// One packet, or for UDP several, as GRO merges them.
    pub bytes: &'a [u8],
    /// The length of every packet but the last. It only serves to go on after a bad one, so a link
    /// that does not know may give the whole length.
    pub segment: usize,
    /// Whether the network marked them as having met congestion (ECN).
    pub congested: bool,
}

impl<B: Buffer> Engine<B> {
    /// Takes input. Call `poll` after a run of these.
    #[inline]
    pub fn handle(&mut self, io: &mut impl Io, arrival: Arrival<'_>) {
        let (mut at, route) = (0, arrival.route);
        let check = self.shared.seal.check(route);
        if check == Check::Sealed {
            return self.handle_sealed(io, arrival);
        }
        if route.link() == Link::Shm
            && let Some((head, payload)) = arrival.bytes.split_first_chunk()
            && let Some(brief) = Brief::parse(head)
        {
            return self.handle_brief(io, brief, payload.len(), reader(payload));
        }
        loop {
            let rest = &arrival.bytes[at..];
            match Packet::parse(rest, check) {
                Ok((Packet::Frames { token, sequence, frames }, len)) => {
                    at += len;
                    if let Some(train) = self.on_frames(io, &arrival, len, token, sequence, frames) {
                        at += self.feed_from(io, &arrival, train, &rest[len..]);
                    }
                }
                Ok((greeting, len)) => {
                    at += len;
                    self.on_greeting(io, route, greeting);
                }
                Err(damage) => at += self.on_other(io, &arrival, at, damage),
            }
            // What follows a raw packet is padding.
            if at >= arrival.bytes.len() || route.link() != Link::Udp {
                return;
            }
        }
    }

    /// Takes a message of `len` bytes from shared memory, which `read` copies from a given offset on.
    #[inline(always)]
    pub fn handle_brief(&mut self, io: &mut impl Io, brief: Brief, len: usize, read: impl Fn(usize, &mut [u8])) {
        let shared = &mut self.shared;
        let Some((session, _)) = self.peers.by_token(brief.token) else { return shared.counters.dropped_stray += 1 };
        match session.on_inline(shared, io, (brief.number, brief.label, len), read) {
            Ok(()) => session.count_shm_received(shared, Brief::HEAD + len),
            Err(_) => shared.dropped(&session.shm_route(), Dropped::Corrupt),
        }
    }

    /// The way round the copy that `handle` makes, for a link that can peek. `start` is the first
    /// [`crate::PEEK`] bytes of an arrival of `len` bytes. `read` is called at most once, with the
    /// number of bytes to skip and the place for the rest, and says whether it filled it. After
    /// `false`, nothing was done: give the arrival to `handle`. After `true`, it is used up,
    /// whether or not `read` was called.
    pub fn handle_in_place(
        &mut self,
        io: &mut impl Io,
        start: Arrival<'_>,
        len: usize,
        read: impl FnOnce(usize, &mut [u8]) -> bool,
    ) -> bool {
        let check = self.shared.seal.check(start.route);
        if check == Check::Sealed {
            return self.handle_sealed_in_place(io, start, len, read);
        }
        let (train, skip) = match Packet::parse(start.bytes, check) {
            Ok((Packet::Frames { token, sequence, frames }, skip))
                if train_len(frames.clone()).is_some_and(|train| skip + train >= len) =>
            {
                (self.on_frames(io, &start, skip, token, sequence, frames), skip)
            }
            Err(Damage::Foreign | Damage::OtherVersion)
                if self.trains.get(start.route).is_some_and(|train| train.missing() >= len) =>
            {
                (self.trains.remove(start.route), 0)
            }
            _ => return false,
        };
        if let Some(train) = train {
            self.feed(io, &start, train, len.saturating_sub(skip), |place| read(skip, place));
        }
        true
    }

    /// Returns the train that the packet begins, if any.
    #[inline]
    pub(super) fn on_frames(
        &mut self,
        io: &mut impl Io,
        arrival: &Arrival<'_>,
        len: usize,
        token: Token,
        sequence: Option<Sequence>,
        frames: Frames<'_>,
    ) -> Option<Train> {
        let Some((session, _)) = self.peers.by_token(token) else {
            // One datagram can hold ninety packets, and must not draw as many back.
            match len >= arrival.segment.min(arrival.bytes.len()) {
                true => self.turn_away(io, arrival.route, Quote(token.0)),
                false => self.shared.dropped(arrival.route, Dropped::Stray),
            }
            return None;
        };
        // The welcome was lost, or is late. The peer will send this again.
        if !session.has_met() {
            return None;
        }
        if !self.trains.is_empty()
            && let Some(broken) = self.trains.remove(arrival.route)
        {
            broken.discard(&mut self.shared);
        }
        session.count_received(&mut self.shared, arrival.route.link(), len);
        let accepted = match (session.on_frames(&mut self.shared, io, arrival.route, frames), sequence) {
            (Ok(Some(head)), _) => return Some(Train::new(token, sequence, head)),
            (Ok(None), Some(sequence)) => {
                session.accept(&mut self.shared, io, arrival.route, (sequence, len), arrival.congested)
            }
            (result, _) => result.map(drop),
        };
        if accepted.is_err() {
            self.shared.dropped(arrival.route, Dropped::Corrupt);
        }
        None
    }

    /// Deals with bytes that are no packet of ours. Returns how many it used up.
    #[inline(never)]
    pub(super) fn on_other(&mut self, io: &mut impl Io, arrival: &Arrival<'_>, at: usize, damage: Damage) -> usize {
        if at < arrival.bytes.len()
            && let Some(train) = self.trains.remove(arrival.route)
        {
            return self.feed_from(io, arrival, train, &arrival.bytes[at..]);
        }
        let why = match damage {
            Damage::Foreign => Dropped::Stray,
            Damage::Cut => Dropped::Cut,
            Damage::Corrupt => Dropped::Corrupt,
            Damage::OtherHello(_) | Damage::Refusal(..) | Damage::OtherVersion => Dropped::Version,
        };
        self.shared.dropped(arrival.route, why);
        let id = self.shared.address.id();
        match damage {
            Damage::OtherHello(to) if to == id && arrival.route.link() != Link::Shm => {
                let head = &emx_wire::refusal(id);
                // If it does not leave, the next hello draws another.
                let _ = io.transmit(Transmit { route: arrival.route, head, tail: &[], segment: head.len() });
            }
            Damage::Refusal(from, version) => {
                if let Some(session) = self.peers.find(from).and_then(|peer| self.peers.session_mut(peer)) {
                    session.on_refusal(&mut self.shared, io, version);
                }
            }
            _ => {}
        }
        let segment = arrival.segment.max(1);
        segment - at % segment
    }
}

/// The length of the train that these frames begin, if they do.
pub(super) fn train_len(mut frames: Frames<'_>) -> Option<usize> {
    loop {
        if let Frame::Train(_, len, _) = frames.read()? {
            return Some(len.into());
        }
    }
}
