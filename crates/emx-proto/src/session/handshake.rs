//! Begins a session: the two ends swap tokens and tell each other their interfaces.

use std::time::Duration;

use emx_wire::{Address, Greeting, Locator, Token};

use super::{Phase, Session};
use crate::shared::Shared;
use crate::{Buffer, Error, Io, Link, Route, Time};

const HELLO_START: Duration = Duration::from_micros(200);
/// Hellos back off to this many doublings, about 200 ms.
const HELLO_DOUBLINGS: u32 = 10;
/// A refusal has no check, and may be damage. It is believed once refusals have gone on this long.
const REFUSED_FOR: Duration = Duration::from_millis(50);

impl<B: Buffer> Session<B> {
    /// Tries all the ways to `address` at once.
    pub fn connect(&mut self, shared: &mut Shared<B>, io: &mut impl Io, address: &Address) {
        let routes = io.candidates(address, &[]);
        if routes.is_empty() && !io.may_yet_reach(address) {
            let text = format!(
                "peer {} cannot be reached: no link is allowed at both ends that leads to {address:?}; \
                 check EMX_LINKS and EMX_INTERFACES on both",
                self.id
            );
            io.warn(&text);
            return self.end(shared, io, Error::Unreachable(text.into()));
        }
        self.phase = Phase::Connecting { routes, tries: 0, next: Time::NEVER, refused: None };
        self.address = Some(Box::new(*address));
        self.watch(shared, io);
        let now = io.now();
        self.hello(shared, io, now);
        self.arm(shared);
    }

    pub(super) fn hello(&mut self, shared: &mut Shared<B>, io: &mut impl Io, now: Time) {
        self.heed_mismatch(shared, io, now);
        let greeting = self.greeting(shared, io);
        let (Phase::Connecting { routes, tries, next, .. }, Some(to)) = (&mut self.phase, &self.address) else {
            return;
        };
        for candidate in routes.iter() {
            shared.journal.debug(format_args!("peer {}: hello to {}", self.id, candidate.route));
        }
        shared.send_hello(io, (self.peer, to), greeting, routes.iter().map(|candidate| candidate.route));
        *next = now + HELLO_START * (1 << (*tries).min(HELLO_DOUBLINGS));
        *tries = tries.saturating_add(1);
    }

    fn greeting(&mut self, shared: &Shared<B>, io: &mut impl Io) -> Greeting {
        Greeting {
            token: self.token,
            stamp: *self.contact.stamp.get_or_insert_with(|| io.wall_clock()),
            confined: self.confinement().is_some(),
            ports: io.ports(),
            host: io.host_name(),
            card: shared.card,
        }
    }

    fn confinement(&self) -> Option<Locator> {
        self.address.as_ref()?.confinement()
    }

    /// The peer wants a hello with at least `stamp`.
    pub fn on_retry(&mut self, shared: &mut Shared<B>, io: &mut impl Io, stamp: u64) {
        if !self.has_met() && self.contact.stamp < Some(stamp) {
            self.contact.stamp = Some(stamp);
            let now = io.now();
            self.hello(shared, io, now);
            self.arm(shared);
        }
    }

    /// Whether the peer's greeting had `token`.
    pub fn was_met_by(&self, token: Token) -> bool {
        self.contact.peer_stamp.is_some() && self.peer_token == token
    }

    /// Where both greet at once, a confined session takes no hello from another network, unless the peer's user has
    /// named that one. The peer will take this end's hello instead.
    pub fn may_meet_by(&self, route: &Route, greeting: &Greeting) -> bool {
        let own = self.confinement().filter(|_| !self.has_met() && !greeting.confined);
        own.zip(route.locator()).is_none_or(|(own, other)| own == other)
    }

    /// The session is over, so no hello of it may begin another.
    pub(super) fn expire_hellos(&self, shared: &mut Shared<B>) {
        if let Some(stamp) = self.contact.peer_stamp {
            shared.seal.floors.raise(self.id, stamp);
        }
    }

    /// A hello with another token says that the peer has begun again. That waits until this session has ended, which
    /// may still have messages to take.
    pub fn heeds_hello(&mut self, shared: &mut Shared<B>, io: &mut impl Io, token: Token) -> bool {
        let other = self.has_met() && token != self.peer_token;
        if other && self.is_open() {
            self.ask_for_life(shared, io);
        }
        !other && self.check().is_ok()
    }

    /// Takes a hello that it heeds. Both ends may say hello at once: each then takes the other's as its welcome.
    pub fn on_hello(
        &mut self,
        shared: &mut Shared<B>,
        io: &mut impl Io,
        route: &Route,
        from: &Address,
        greeting: &Greeting,
    ) {
        io.note_caller(route);
        let own = self.greeting(shared, io);
        shared.send_welcome(io, self.peer, greeting.token, route, own);
        if !self.has_met() {
            shared.note_caller(self.peer);
        }
        self.on_welcome(shared, io, route, from, greeting);
    }

    pub fn on_welcome(
        &mut self,
        shared: &mut Shared<B>,
        io: &mut impl Io,
        route: &Route,
        from: &Address,
        greeting: &Greeting,
    ) {
        self.liveness.heard = true;
        if !self.has_met() {
            let locator = route.locator().filter(|_| greeting.confined).or(self.confinement());
            let address = locator.map_or(*from, |locator| from.confined_to(locator));
            (self.peer_token, self.phase, self.address) = (greeting.token, Phase::Open, Some(Box::new(address)));
            shared.by_peer_token.insert(greeting.token.0, self.peer);
            shared.journal.info(format_args!("peer {}: met on {}, by {route}", self.id, greeting.host));
            self.meet(shared, io, greeting);
            self.renew_credit(shared, io);
            shared.events += 1;
        }
        if greeting.token == self.peer_token {
            self.contact.peer_stamp = self.contact.peer_stamp.max(Some(greeting.stamp));
        }
        // Shared memory keeps no copy of what it sends, so it waits for a probe to show that the
        // peer has had its welcome.
        if self.is_open() && self.quick.is_none() && route.link() != Link::Shm {
            self.adopt(shared, route);
        }
        self.arm(shared);
    }

    /// The peer has answered a hello in another version.
    pub fn on_refusal(&mut self, shared: &mut Shared<B>, io: &mut impl Io, version: u8) {
        let now = io.now();
        if let Phase::Connecting { refused, .. } = &mut self.phase
            && now - *refused.get_or_insert(now) >= REFUSED_FOR
        {
            let text = format!(
                "{} speaks wire version {version}, and this emx speaks version {}; run the same emx on every host",
                self.name(),
                emx_wire::VERSION
            );
            io.warn(&text);
            self.end(shared, io, Error::Incompatible(text.into()));
        }
    }

    /// The peer and all the ways to it, for messages.
    pub(super) fn name(&self) -> String {
        let routes: Vec<&Route> = match &self.phase {
            Phase::Connecting { routes, .. } => routes.iter().map(|candidate| &candidate.route).collect(),
            _ => self.paths.iter().map(|path| &path.route).collect(),
        };
        let mut ways: Vec<String> = Vec::new();
        for way in routes.iter().map(ToString::to_string) {
            if !ways.contains(&way) {
                ways.push(way);
            }
        }
        let ways = match &self.address {
            Some(address) if ways.is_empty() => format!("no interface here leads to {address:?}"),
            _ => ways.join(", "),
        };
        match &*self.contact.host {
            "" => format!("peer {} ({ways})", self.id),
            host => format!("peer {} on {host} ({ways})", self.id),
        }
    }
}
