//! TCP connections: ordered bytes, which a loss delays, and of which a read gives any part.
//!
//! They share the interfaces' rate with packets, but no switch's queue. Lent bytes are read from their owner's memory only
//! when the receiver reads them, as on one kernel, so they are wrong if their send has ended by then.

use std::cell::Cell;
use std::collections::VecDeque;
use std::net::SocketAddr;
use std::rc::Rc;

use emx_proto::{Link, Refusal, Route, Source, Time, Transmit};
use emx_wire::EndpointId;

use super::Network;
use super::loans::Loan;
use crate::{chance, ms, pick};

/// What a connection takes before its peer reads.
const BUFFER: usize = 1 << 20;
/// The most that an endpoint makes or claims, unless they are essential.
const OPTIONAL_MAX: usize = 8;
const FIRST_EPHEMERAL: u16 = 60_000;

enum Bytes {
    Copied(Vec<u8>),
    Lent(Vec<u8>, Option<Loan>),
    Word(Rc<Cell<u64>>),
}

/// One end of a connection.
struct End {
    endpoint: usize,
    route: Route,
    owner: Option<EndpointId>,
    /// What is on its way here, when each part arrives, and how much of the first has been read.
    coming: VecDeque<(Time, Bytes)>,
    read: usize,
    unread: usize,
    /// When it learns that the other end is gone, whether by a reset, and whether it was refused.
    hears: Option<(Time, bool, bool)>,
    closed: bool,
    /// Whether its engine is to be told of room.
    waits: bool,
    word: Rc<Cell<u64>>,
}

struct Connection {
    ends: [End; 2],
    rail: usize,
    made_at: Time,
}

#[derive(Default)]
pub(crate) struct Streams {
    all: slab::Slab<Connection>,
    /// For each endpoint, the connections whose end it has not been told of, and its side of each.
    open: Vec<Vec<(usize, usize)>>,
    pub made: u16,
}

pub(crate) enum Event {
    Bytes(Route),
    Writable(EndpointId),
    Ended(Route, Option<EndpointId>, bool),
}

impl Streams {
    fn of(&self, endpoint: usize) -> &[(usize, usize)] {
        self.open.get(endpoint).map_or(&[], Vec::as_slice)
    }

    fn find(&self, endpoint: usize, route: &Route) -> Option<(usize, usize)> {
        self.of(endpoint).iter().copied().find(|&(key, side)| self.all[key].ends[side].route == *route)
    }

    fn live(&self, endpoint: usize, route: &Route) -> Option<(usize, usize)> {
        self.find(endpoint, route).filter(|&(key, side)| !self.all[key].ends[side].closed)
    }

    fn has_room(&self, endpoint: usize, essential: bool) -> bool {
        essential
            || self.of(endpoint).iter().filter(|&&(key, side)| self.all[key].ends[side].owner.is_some()).count()
                < OPTIONAL_MAX
    }

    pub fn claim(&mut self, endpoint: usize, route: &Route, peer: EndpointId, essential: bool) -> bool {
        let (Some((key, side)), has_room) = (self.live(endpoint, route), self.has_room(endpoint, essential)) else {
            return false;
        };
        let owner = &mut self.all[key].ends[side].owner;
        *owner = owner.or(has_room.then_some(peer));
        *owner == Some(peer)
    }

    pub fn is_writable(&self, endpoint: usize, route: &Route) -> bool {
        self.live(endpoint, route).is_some_and(|(key, side)| !self.all[key].ends[side].waits)
    }

    pub fn is_connected(&self, endpoint: usize, route: &Route, now: Time) -> bool {
        self.live(endpoint, route).is_some_and(|(key, side)| {
            self.all[key].made_at <= now
                && self.all[key].ends[side].hears.is_none_or(|(at, reset, _)| !reset || at > now)
        })
    }

    pub fn loan_word(&self, endpoint: usize, route: &Route) -> Option<u64> {
        self.live(endpoint, route).map(|(key, side)| self.all[key].ends[side].word.get())
    }

    /// When `endpoint` next has an event.
    pub fn next_event(&self, endpoint: usize) -> Time {
        let next = |&(key, side): &(usize, usize)| match &self.all[key].ends[side] {
            end if end.closed || (end.waits && self.all[key].ends[1 - side].unread < BUFFER) => Time(0),
            end => end.coming.front().map(|part| part.0).or(end.hears.map(|hears| hears.0)).unwrap_or(Time::NEVER),
        };
        self.of(endpoint).iter().map(next).min().unwrap_or(Time::NEVER)
    }
}

impl Network {
    /// Whether segments get from one end of a connection to the other, and back.
    fn passes(&self, rail: usize, ends: [usize; 2]) -> bool {
        let rail = self.rail(rail);
        !(rail.dead
            || rail.unplugged
            || rail.filters_tcp
            || ends.iter().any(|end| rail.deaf == Some(end / self.setup.per_host)))
    }

    pub(super) fn connect(&mut self, from: usize, route: &Route, peer: EndpointId, essential: bool) -> bool {
        if self.streams.find(from, route).is_some() {
            return self.streams.live(from, route).is_some();
        }
        let &Route::Tcp(socket, source) = route else { return false };
        let found = self
            .resolve(&Route::Udp(socket, source))
            .filter(|_| self.setup.tcp && self.streams.has_room(from, essential));
        let Some((to, rail)) = found else { return false };
        let Route::Udp(own, _) = self.route(from, Link::Udp, rail) else { return false };
        self.streams.made = (self.streams.made + 1) % 5000;
        let back = Route::Tcp(SocketAddr::new(own.ip(), FIRST_EPHEMERAL + self.streams.made), Source::ANY);
        let to = self.stations[to].heir.unwrap_or(to);
        let end = |endpoint, route, owner, word| {
            let word = Rc::new(Cell::new(word));
            End {
                endpoint,
                route,
                owner,
                coming: VecDeque::new(),
                read: 0,
                unread: 0,
                hears: None,
                closed: false,
                waits: false,
                word,
            }
        };
        let mut ends =
            [end(from, *route, Some(peer), self.entropy.u64(1..)), end(to, back, None, self.entropy.u64(1..))];
        let passes = self.passes(rail, [from, to]) && (self.rail(rail).nat.is_none() || to >= self.setup.per_host);
        let made_at = self.now + if passes { 2 * self.rail(rail).delay } else { ms(1000) };
        // One that nobody answers fails a second later here, and is tried again.
        let fails = !passes || self.stations[to].gone;
        ends[0].hears = fails.then_some((made_at, true, passes));
        ends[1].closed = fails;
        let key =
            self.streams.all.insert(Connection { ends, rail, made_at: if fails { Time::NEVER } else { made_at } });
        self.streams.open.resize(self.stations.len(), Vec::new());
        self.streams.open[from].push((key, 0));
        self.streams.open[to].extend((!fails).then_some((key, 1)));
        true
    }

    pub(super) fn write(
        &mut self,
        from: usize,
        Transmit { route, head, tail, lent, .. }: Transmit<'_>,
    ) -> Result<(), Refusal> {
        let (key, side) = self.streams.live(from, route).ok_or(Refusal::Unreachable)?;
        let (Connection { ends, rail: number, made_at }, len) = (&self.streams.all[key], head.len() + tail.len());
        let (number, made_at, to, is_heard) = (*number, *made_at, ends[1 - side].endpoint, !ends[1 - side].closed);
        let on_the_way = ends[1 - side].coming.len();
        if ends[side].waits {
            return Err(Refusal::Busy);
        }
        let (rail, now) = (self.rail(number), self.now);
        let packets = len.div_ceil(rail.mtu.into());
        let left = self.interface(number, from).out.pass(now, &rail, len + packets * 90, 0).max(made_at);
        let source = self.streams.all[key].ends[1 - side].route;
        let mut at = self.shape_flow(number, (source, to), len + packets * 90, left) + rail.delay;
        if !self.passes(number, [from, to]) {
            // A connection that outlasts an outage is not modelled: it breaks.
            self.end_stream(key, 1 - side, true, ms(400));
        } else if chance(&mut self.rng, 1.0 - (1.0 - rail.faults.loss).powi(packets as i32)) {
            self.mishaps += 1;
            at = at + pick(&mut self.rng, &[2 * rail.delay, 2 * rail.delay, 2 * rail.delay, ms(200)]);
        } else if chance(&mut self.rng, rail.faults.cut / (1 + on_the_way) as f64) {
            // A reset takes all that is on the way with it, so at an even chance no long burst would ever arrive.
            self.end_stream(key, 1 - side, true, rail.delay);
        }
        let traffic = &mut self.stations[from].traffic;
        traffic.transmits += 1;
        traffic.stream_bytes += len as u64;
        traffic.rail_bytes[number] += len as u64;
        // Windows are not among the loans, and stay as they are.
        let loan = lent.then(|| self.stations[from].loans.find(tail).map(|(loan, _)| loan));
        let [own, other] = self.streams.all[key].ends.get_disjoint_mut([side, 1 - side]).expect("two ends");
        if is_heard && !other.closed {
            let at = other.coming.back().map_or(at, |last| last.0.max(at));
            let parts = match loan {
                Some(loan) => {
                    vec![Bytes::Copied(head.to_vec()), Bytes::Lent(tail.to_vec(), loan), Bytes::Word(own.word.clone())]
                }
                None => vec![Bytes::Copied([head, tail].concat())],
            };
            other.coming.extend(parts.into_iter().map(|part| (at, part)));
            other.unread += len + 8 * usize::from(lent);
            own.waits = other.unread >= BUFFER;
            self.roused.push((to, at));
        }
        Ok(())
    }

    /// Ends one side, which the other learns `after` a while. Of a reset, that may be late, and only what has arrived stays.
    fn end_stream(&mut self, key: usize, side: usize, reset: bool, after: std::time::Duration) {
        let (now, [own, other]) =
            (self.now, self.streams.all[key].ends.get_disjoint_mut([side, 1 - side]).expect("two ends"));
        if std::mem::replace(&mut own.closed, true) {
            return;
        }
        own.word.set(0);
        (own.coming, own.unread) = (VecDeque::new(), 0);
        let reset = reset || other.coming.iter().any(|(at, part)| *at > now && matches!(part, Bytes::Lent(..)));
        other.coming.retain(|(at, _)| !reset || *at <= now);
        other.hears.get_or_insert((now + after, reset, false));
        self.mishaps += u64::from(reset);
        self.roused.extend([(own.endpoint, now), (other.endpoint, now)]);
    }

    pub(super) fn disconnect(&mut self, endpoint: usize, route: &Route) {
        if let Some((key, side)) = self.streams.live(endpoint, route) {
            let delay = self.rail(self.streams.all[key].rail).delay;
            let after = pick(&mut self.rng, &[delay, delay, ms(200)]);
            self.end_stream(key, side, true, after);
        }
    }

    /// Closes those of `endpoint`'s connections that are `owner`'s, or all.
    pub fn close_streams(&mut self, endpoint: usize, owner: Option<EndpointId>) {
        for (key, side) in self.streams.of(endpoint).to_vec() {
            if owner.is_none() || self.streams.all[key].ends[side].owner == owner {
                self.end_stream(key, side, false, self.rail(self.streams.all[key].rail).delay);
            }
        }
    }

    /// The next event of one of `endpoint`'s connections. What it has read is in `bytes`.
    pub fn read_stream(&mut self, endpoint: usize, bytes: &mut Vec<u8>) -> Option<Event> {
        let (count, now) = (self.streams.of(endpoint).len(), self.now);
        let first = if count == 0 { 0 } else { self.rng.usize(..count) };
        for nth in (first..first + count).map(|nth| nth % count) {
            let (key, side) = self.streams.open[endpoint][nth];
            let [own, other] = self.streams.all[key].ends.get_disjoint_mut([side, 1 - side]).expect("two ends");
            let most = pick(&mut self.rng, &[3, 1000, 70_000, 70_000, usize::MAX]);
            bytes.clear();
            while let Some((_, part)) = own.coming.front().filter(|(at, _)| *at <= now && bytes.len() < most) {
                let (word, start) =
                    (if let Bytes::Word(word) = part { word.get().to_le_bytes() } else { [0; 8] }, bytes.len());
                let whole = if let Bytes::Copied(whole) | Bytes::Lent(whole, _) = part { &whole[..] } else { &word };
                let len = (whole.len() - own.read).min(most - start);
                bytes.extend_from_slice(&whole[own.read..][..len]);
                if matches!(part, Bytes::Lent(_, Some(loan)) if loan.strong_count() == 0) {
                    assert!(other.closed, "a buffer was given back while a connection could still send it");
                    bytes[start..].iter_mut().for_each(|byte| *byte = !*byte);
                }
                own.unread -= len;
                own.read =
                    if own.read + len < whole.len() { own.read + len } else { own.coming.pop_front().map_or(0, |_| 0) };
            }
            if !bytes.is_empty() {
                self.roused.extend(other.waits.then_some((other.endpoint, now)));
                return Some(Event::Bytes(own.route));
            }
            if own.closed || (own.coming.is_empty() && own.hears.is_some_and(|hears| hears.0 <= now)) {
                let event = Event::Ended(own.route, own.owner, own.hears.is_some_and(|hears| hears.2));
                self.end_stream(key, side, false, ms(0));
                self.streams.open[endpoint].swap_remove(nth);
                return Some(event);
            }
            if own.waits && other.unread < BUFFER {
                own.waits = false;
                return own.owner.map(Event::Writable);
            }
        }
        None
    }
}
