//! Begins a session: the two ends swap tokens, and tell each other their interfaces then and as they change.
//!
//! Both ends may say hello at once. Without a key, each then takes the other's as its welcome. With one, a session has one
//! Noise handshake: the end with the lower id answers the other's hello with its own, and the other drops its own.

use emx_wire::lookup::NameRecord;
use emx_wire::{Address, EndpointId, Greeting, Locator, Mismatch, Port, Step, Token};

use crate::crypto::{Ciphers, Noise, noise};
use crate::greeter::{Greeter, keyed_packet, plain_packet, random};
use crate::seam::BASE_PACKET;
use crate::transport::Wire;
use crate::tuning::tuning;
use crate::{Candidate, Io, Route, Time};

type Message = emx_wire::Handshake;

/// A keyed hello is padded to fill a base packet, so that a replayed one never draws a longer welcome. Around the payload
/// are the header, an id, a token, Noise's part, the proof and the check.
const HELLO_PAYLOAD: usize = BASE_PACKET - (12 + 8 + 8 + noise::OVERHEAD + 16 + 4);
const WAYS_BACK_MAX: usize = 8;

/// How far the Noise handshake has come.
#[derive(Default)]
enum Keying {
    #[default]
    Idle,
    /// A hello has gone out. It is resent unchanged, and also by the ways that the peer's came, which behind NAT are the
    /// only ones that lead to it.
    Greeting { noise: Box<Noise>, hello: Vec<u8>, ways_back: Vec<Route> },
    /// The welcome is kept, where this end sent it, until the peer has shown that it arrived.
    Done { welcome: Option<Vec<u8>> },
}

#[derive(Default)]
pub(crate) struct Handshake {
    /// The peer's.
    address: Option<Address>,
    /// Hellos go out by all of these, ever more slowly, until the peer is met.
    routes: Vec<Route>,
    tries: u32,
    /// Whether a local link has taken one, and so will deliver it.
    is_patient: bool,
    /// When the peer first refused a hello for its version, and for its key.
    refused_at: Option<Time>,
    mismatch: Option<(Mismatch, Time)>,
    keying: Keying,
    /// The stamp of this end's greetings, and the highest of the peer's.
    stamp: Option<u64>,
    peer_stamp: Option<u64>,
    pub host: String,
    pub record: Option<NameRecord>,
    ports: Vec<Port>,
    /// The serials of those ports, and of the ones that the peer has been told.
    ports_heard: u32,
    ports_told: u32,
    /// Whether the peer has been told that it is behind NAT.
    pub told_translated: bool,
}

impl Handshake {
    pub fn new(greeter: &Greeter) -> Box<Self> {
        Box::new(Self { ports_told: greeter.ports_serial, ..Self::default() })
    }

    pub fn address(&self) -> Option<&Address> {
        self.address.as_ref()
    }

    /// Those that hellos go out by.
    pub fn routes(&self) -> &[Route] {
        &self.routes
    }

    /// The peer and all the ways to it, for messages.
    pub fn name(&self, id: EndpointId, paths: impl Iterator<Item = Route>) -> String {
        let mut ways: Vec<String> = Vec::new();
        for way in self.routes.iter().copied().chain(paths).map(|it| it.to_string()) {
            if !ways.contains(&way) {
                ways.push(way);
            }
        }
        let ways = match self.address {
            Some(address) if ways.is_empty() => format!("no interface here leads to {address:?}"),
            _ => ways.join(", "),
        };
        match &*self.host {
            "" => format!("peer {id} ({ways})"),
            host => format!("peer {id} on {host} ({ways})"),
        }
    }

    /// Makes hellos try all the ways to `address` at once. Returns whether there is any, or may be later.
    pub fn aim(&mut self, io: &mut impl Io, address: Address) -> bool {
        self.routes = io.candidates(&address, &[]).iter().map(|candidate| candidate.route).collect();
        self.tries = 0;
        self.address = Some(address);
        !self.routes.is_empty() || io.may_yet_reach(&address)
    }

    /// The routes that may reach a peer that has been met.
    pub fn candidates(&self, io: &mut impl Io) -> Vec<Candidate> {
        self.address.as_ref().map_or_else(Vec::new, |address| io.candidates(address, &self.ports))
    }

    fn confinement(&self) -> Option<Locator> {
        self.address.as_ref()?.confinement()
    }

    fn greeting(&mut self, greeter: &Greeter, io: &mut impl Io, token: Token) -> Greeting {
        let stamp = *self.stamp.get_or_insert_with(|| io.wall_clock());
        let confined = self.confinement().is_some();
        Greeting { token, stamp, confined, ports: io.ports(), host: io.host_name(), record: greeter.record }
    }

    /// Says hello, and returns when to do so again.
    pub fn hello(&mut self, greeter: &Greeter, wire: &mut Wire, io: &mut impl Io, token: Token, now: Time) -> Time {
        let hello = Message::Hello(greeter.address, self.greeting(greeter, io, token));
        let Some(to) = self.address else { return Time::NEVER };
        if self.tries >= tuning().stream_hello_tries || wire.met_by_stream {
            self.add_streams(io);
        }
        if self.tries > 0 {
            io.check_on(to.id());
        }
        // One that has been refused is made again.
        self.routes.retain(|route| !route.caps().stream || io.connect(route, to.id(), true));
        if greeter.key.is_some() && matches!(self.keying, Keying::Idle) {
            self.keying = begin_noise(greeter, io, &to, token, &hello).unwrap_or_default();
        }
        let plain = greeter.key.is_none().then(|| plain_packet(io, &to, &hello)).flatten();
        let (packet, ways_back) = match &self.keying {
            Keying::Greeting { hello, ways_back, .. } if !io.is_forked() => (Some(hello), &ways_back[..]),
            _ => (plain.as_ref(), &[][..]),
        };
        for (route, packet) in self.routes.iter().chain(ways_back).zip(packet.iter().cycle()) {
            wire.stats.journal.debug(format_args!("peer {}: hello to {route}", to.id()));
            let is_taken = wire.send_plain(io, route, |out| out.put(packet)) && route.caps().local;
            // The other ways get their chance if the peer refuses its queue, or is slow.
            if is_taken && !std::mem::replace(&mut self.is_patient, true) {
                break;
            }
        }
        self.is_patient &= io.shares_memory(to.id());
        let tries = self.tries;
        self.tries = tries.saturating_add(1);
        match self.is_patient {
            true => now.next_local_repeat(tries),
            false => now + tuning().hello_start * (1 << tries.min(10)),
        }
    }

    /// Makes hellos take streams too, since datagrams may be blocked.
    pub fn add_streams(&mut self, io: &mut impl Io) {
        if let Some(to) =
            self.address.filter(|_| self.routes.iter().all(|route| !route.caps().local && !route.caps().stream))
        {
            let streams: Vec<_> =
                self.routes.iter().filter_map(Route::stream).filter(|it| io.connect(it, to.id(), true)).collect();
            self.routes.extend(streams);
        }
    }

    /// Sends the keyed hello or welcome that is kept.
    fn repeat(&self, wire: &mut Wire, io: &mut impl Io, route: &Route) {
        if let Keying::Greeting { hello: kept, .. } | Keying::Done { welcome: Some(kept) } = &self.keying
            && !io.is_forked()
        {
            wire.send_plain(io, route, |out| out.put(kept));
        }
    }

    /// Whether a keyed hello from `id` is to be answered with a new welcome. One that has been seen before may be a replay,
    /// and so is no sign of life.
    pub fn takes_keyed_hello(
        &mut self,
        greeter: &Greeter,
        wire: &mut Wire,
        io: &mut impl Io,
        id: EndpointId,
        route: &Route,
    ) -> bool {
        match &mut self.keying {
            Keying::Done { .. } => {}
            Keying::Greeting { ways_back, .. } if greeter.address.id() < id => {
                ways_back.retain(|known| known != route);
                ways_back.insert(0, *route);
                ways_back.truncate(WAYS_BACK_MAX);
            }
            _ => return true,
        }
        self.repeat(wire, io, route);
        false
    }

    /// Answers the hello with `peer_token`, which `noise` has read where there is a key. Returns the ciphers then.
    pub fn welcome(
        &mut self,
        greeter: &Greeter,
        wire: &mut Wire,
        io: &mut impl Io,
        route: &Route,
        (token, peer_token): (Token, Token),
        mut noise: Option<Noise>,
    ) -> Option<Box<Ciphers>> {
        let welcome = Message::Welcome(peer_token, self.greeting(greeter, io, token));
        let packet = greeter.answer(io, peer_token, &welcome, noise.as_mut())?;
        let Some(mut noise) = noise else {
            wire.send_plain(io, route, |out| out.put(&packet));
            return None;
        };
        let ciphers = noise.split(wire.first_number)?;
        self.keying = Keying::Done { welcome: Some(packet) };
        self.repeat(wire, io, route);
        Some(ciphers)
    }

    /// The payload of `message`, if it answers this end's keyed hello, with the ciphers if it is a welcome. After any other
    /// answer, the next hello begins afresh.
    pub fn read_answer(&mut self, wire: &Wire, message: &[u8]) -> Option<(Message, Option<Box<Ciphers>>)> {
        let Keying::Greeting { noise, .. } = &mut self.keying else { return None };
        let answer = Message::parse(&noise.read(message)?);
        let ciphers =
            if let Some(Message::Welcome(..)) = answer { Some(noise.split(wire.first_number)?) } else { None };
        self.keying = if ciphers.is_some() { Keying::Done { welcome: None } } else { Keying::Idle };
        Some((answer?, ciphers))
    }

    /// A sealed packet has come, so the peer has the welcome.
    #[inline]
    pub fn confirm(&mut self) {
        if let Keying::Done { welcome } = &mut self.keying {
            *welcome = None;
        }
    }

    /// Where both greet at once, a confined session takes no hello from another network, unless the peer's user has named
    /// that one. The peer will take this end's hello instead.
    pub fn may_meet_by(&self, route: &Route, greeting: &Greeting) -> bool {
        self.confinement().filter(|_| !greeting.confined).zip(route.locator()).is_none_or(|(own, other)| own == other)
    }

    /// Takes in the peer's first greeting, which came by `route`.
    pub fn meet(&mut self, io: &mut impl Io, from: &Address, route: &Route, greeting: &Greeting) {
        let locator = route.locator().filter(|_| greeting.confined).or(self.confinement());
        self.address = Some(locator.map_or(*from, |locator| from.confined_to(locator)));
        // Where both ends greet by streams, the peer may already have taken this end's.
        let unused = std::mem::take(&mut self.routes).into_iter().filter(|it| it.caps().stream && !route.caps().stream);
        unused.for_each(|unused| io.disconnect(&unused));
        self.host = greeting.host.clone();
        self.ports = greeting.ports.clone();
        self.record = greeting.record;
    }

    pub fn note_peer_stamp(&mut self, stamp: u64) {
        self.peer_stamp = self.peer_stamp.max(Some(stamp));
    }

    pub fn peer_stamp(&self) -> Option<u64> {
        self.peer_stamp
    }

    /// The peer wants a hello with at least `stamp`. Returns whether that is news.
    pub fn on_retry(&mut self, stamp: u64) -> bool {
        let is_news = self.stamp < Some(stamp);
        self.stamp = self.stamp.max(Some(stamp));
        is_news
    }

    /// The peer has answered in another version. Returns whether that has gone on for long enough to be believed.
    pub fn on_refusal(&mut self, now: Time) -> bool {
        now - *self.refused_at.get_or_insert(now) >= tuning().refused_for
    }

    pub fn on_mismatch(&mut self, mismatch: Mismatch, now: Time) {
        self.mismatch.get_or_insert((mismatch, now));
    }

    /// Why the peer has turned hellos away, once the real peer has had time to welcome one all the same.
    pub fn mismatch(&self, now: Time) -> Option<Mismatch> {
        self.mismatch.filter(|&(_, since)| now - since >= tuning().hearsay_grace).map(|(mismatch, _)| mismatch)
    }

    /// Takes the peer's interfaces. Returns whether they are news.
    pub fn on_ports(&mut self, serial: u32, ports: Vec<Port>) -> bool {
        let is_news = serial > self.ports_heard;
        if is_news {
            self.ports_heard = serial;
            self.ports = ports;
        }
        is_news
    }

    /// Whether the peer is yet to be told this end's interfaces. It counts as told from now on.
    pub fn takes_ports(&mut self, greeter: &Greeter) -> bool {
        std::mem::replace(&mut self.ports_told, greeter.ports_serial) != greeter.ports_serial
    }

    /// The session is over, so no hello of it may begin another.
    pub fn end(&mut self, greeter: &mut Greeter, id: EndpointId) {
        self.peer_stamp.into_iter().for_each(|stamp| greeter.floors.raise(id, stamp));
        self.address = None;
        self.routes = Vec::new();
        if !matches!(self.keying, Keying::Done { .. }) {
            self.keying = Keying::Idle;
        }
    }
}

fn begin_noise(greeter: &Greeter, io: &mut impl Io, to: &Address, token: Token, hello: &Message) -> Option<Keying> {
    let mut payload = hello.write();
    payload.resize(payload.len().max(HELLO_PAYLOAD), 0);
    let mut noise = Box::new(Noise::new(greeter.key.as_ref()?, random(io)?, to, true)?);
    let step = Step::Hello { to: to.id(), from: greeter.address.id(), token, noise: &noise.write(&payload)? };
    Some(Keying::Greeting { hello: keyed_packet(step, to), noise, ways_back: Vec::new() })
}
