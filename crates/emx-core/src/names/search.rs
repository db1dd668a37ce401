//! One lookup: where to ask, when to ask again, and what the replies come to.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use emx_link::interfaces;
use emx_proto::{Seeker, is_name_of};
use emx_wire::Locator;
use emx_wire::lookup::{Answer, Reject, Seek, Verdict, Who};

use super::cache::{self, CachedBoard};
use super::dns::Dns;
use super::host::HostSpec;
use super::query::Query;
use super::sockets::{Question, Reply, Sockets, Unsent, random};
use super::way::Way;
use super::{Failure, Identity};
use crate::{Address, Error};

const RETRY_START: Duration = Duration::from_millis(4);
/// Seeks back off to this many doublings, about a quarter of a second.
const RETRY_DOUBLINGS: u32 = 6;
/// Where a broadcast is allowed, the resolver or a cached way gets this long first.
const BROADCAST_AFTER: Duration = Duration::from_millis(500);
/// How long the LAN has to answer: a dozen broadcasts.
const BROADCAST_FOR: Duration = Duration::from_secs(2);
/// A negative reply that is not authenticated, or that holds for one way only, waits this long for a positive one.
const GRACE: Duration = Duration::from_millis(100);
const WAYS_MAX: usize = 8;
/// Where nothing lists a host's numbers, those below this are tried.
pub(super) const NUMBERS_TRIED: u16 = 64;

pub(super) struct Found {
    pub identity: Identity,
    pub way: Way,
    address: Option<Address>,
}

impl Found {
    pub fn address(&self) -> Result<Address, Error> {
        self.address.ok_or(Error::Invalid("no listener was looked for"))
    }
}

#[derive(Default)]
struct Broadcast {
    /// It is not where it could find a host on another network than the user meant.
    allowed: bool,
    from: Option<Instant>,
    was_sent: bool,
}

impl Broadcast {
    /// Returns whether it is allowed.
    fn start_by(&mut self, at: Instant) -> bool {
        self.from = self.allowed.then(|| self.from.map_or(at, |from| from.min(at)));
        self.allowed
    }
}

pub(super) struct Search {
    query: Query,
    ticket: u64,
    began: Instant,
    /// The key exchange, where an address is sought.
    seeker: Option<Seeker>,
    dns: Dns,
    broadcast: Broadcast,
    /// Each with whether it is known to lead to no listener.
    ways: Vec<(Way, bool)>,
    /// The ways that `EMX_ALLOW` covers, and by which the user's key was rejected. They also get seeks with no proof.
    plain_ways: Vec<Way>,
    /// Whether a listener on the host has rejected the search.
    is_rejected: bool,
    tries: u32,
    next: Instant,
    /// The error that the search ends in at that time, unless a listener answers first.
    pending_error: Option<(Error, Instant)>,
    /// The reject of a listener that heard a broadcast, and may be on another host.
    lan_error: Option<Error>,
    pub result: Option<Result<Found, Error>>,
}

impl Search {
    pub fn new(query: Query, ticket: u64, sockets: &Sockets, now: Instant) -> io::Result<Self> {
        let (spec, topology) = (query.host.spec.clone(), &sockets.network.topology);
        let mut search = Self {
            seeker: query.listener.map(|_| random().map(Seeker::new)).transpose()?.flatten(),
            query,
            ticket,
            began: now,
            dns: Dns::Done,
            broadcast: Broadcast::default(),
            ways: Vec::new(),
            plain_ways: Vec::new(),
            is_rejected: false,
            tries: 0,
            next: now,
            pending_error: None,
            lan_error: None,
            result: None,
        };
        let is_local = match &spec {
            HostSpec::Named(name) => {
                name.eq_ignore_ascii_case("localhost") || is_name_of(name, &interfaces::host_name())
            }
            HostSpec::Ip(ip) => topology.is_this_host(Locator::Ip(*ip)),
            HostSpec::Nic(nic) => topology.is_this_host(Locator::Mac(*nic)),
        };
        match spec {
            _ if is_local => search.add_way(Way::Local),
            _ if topology.is_confined() => {
                let why = "it is not this host, and EMX_INTERFACES or EMX_LINKS allows no other";
                search.result = Some(Err(search.query.host_not_found(why)));
            }
            HostSpec::Ip(ip @ IpAddr::V6(v6)) if v6.is_unicast_link_local() => {
                topology.wires().for_each(|wire| search.add_way(Way::Udp(ip, wire.index)));
            }
            HostSpec::Ip(ip) => search.add_way(Way::Udp(ip, 0)),
            HostSpec::Nic(nic) => {
                let cached = cache::get(nic);
                search.broadcast.allowed = !cached.as_ref().is_some_and(|cached| cached.is_chosen);
                search.broadcast.start_by(if cached.is_some() { now + BROADCAST_AFTER } else { now });
                search.ways.extend(cached.map(|cached| (cached.way, false)));
            }
            HostSpec::Named(name) => {
                // A host on the LAN knows only its own name, which does not say what domain it is in.
                search.broadcast.allowed = !name.contains('.');
                search.dns = Dns::Due(name, now);
                if !topology.is_addressed() {
                    search.broadcast.start_by(now + BROADCAST_AFTER);
                }
            }
        }
        Ok(search)
    }

    fn add_way(&mut self, way: Way) {
        if self.ways.len() < WAYS_MAX && self.ways.iter().all(|&(other, _)| other != way) {
            self.ways.push((way, false));
        }
    }

    /// A host that is asked directly may know itself by another name.
    fn seek(&self, direct: bool, for_address: bool) -> Seek {
        let who = match &self.query.host.spec {
            HostSpec::Nic(nic) => Who::Nic(*nic),
            HostSpec::Named(name) if !direct => Who::Named(name.clone()),
            _ => Who::Any,
        };
        let request = self.query.listener.zip(self.seeker.as_ref()).filter(|_| for_address);
        let request = request.map(|((_, service), seeker)| (service, seeker.public_key));
        Seek { who, board: self.query.host.board, number: self.query.number(), request, has_ip: [false; 2] }
    }

    /// The forms in which `seek` goes by `way`, or with `None` to the LAN.
    fn questions<'a>(&self, seek: &'a Seek, way: Option<Way>) -> impl Iterator<Item = Question<'a>> + use<'a> {
        let is_plain = self.plain_ways.iter().any(|&other| way.is_none_or(|way| way == other));
        [Question::Proved(seek)].into_iter().chain(is_plain.then_some(Question::Plain(seek)))
    }

    fn send(&self, sockets: &mut Sockets, way: Way, number: Option<u16>, seek: &Seek) -> Result<(), Unsent> {
        self.questions(seek, Some(way)).try_for_each(|it| sockets.send(way, number, self.ticket, it))
    }

    /// Does what is due. Read the replies first.
    pub fn advance(&mut self, sockets: &mut Sockets, now: Instant) {
        if let Some(addresses) = self.dns.poll(now) {
            self.on_resolved(addresses, sockets, now);
        }
        if self.result.is_none() && now >= self.next {
            self.ask(sockets, now);
        }
        if self.result.is_none() {
            self.result = self.give_up(sockets, now).map(Err);
        }
    }

    /// A name that DNS knows, or may know, is not broadcast, unless this host has no IP address.
    fn on_resolved(&mut self, addresses: io::Result<Vec<SocketAddr>>, sockets: &Sockets, now: Instant) {
        let topology = &sockets.network.topology;
        let is_local = |address: &SocketAddr| topology.is_this_host(Locator::Ip(address.ip()));
        self.next = now;
        self.tries = 0;
        self.pending_error = None;
        match addresses {
            Err(_) if !topology.is_addressed() && self.broadcast.start_by(now) => self.dns = Dns::Done,
            Err(error) => {
                let why = format!("DNS has failed ({error}); give the host's IP address or NIC id");
                self.fail_at(self.query.host_not_found(&why), now);
            }
            Ok(none) if none.is_empty() => {
                if !self.broadcast.start_by(now) {
                    let why = "DNS has no such name, and the LAN is asked only for a name with no dot";
                    self.fail_at(self.query.host_not_found(why), now);
                }
            }
            Ok(addresses) if addresses.iter().all(is_local) => {
                self.broadcast.from = None;
                self.ways = vec![(Way::Local, false)];
            }
            Ok(addresses) => {
                // An address that both hosts have, such as a container bridge's, leads back here.
                addresses.into_iter().filter(|it| !is_local(it)).for_each(|address| self.add_way(address.into()));
                self.broadcast.from = None;
                // A host with no IP address may still have /etc/hosts, and broadcasts once those ways have no route.
                self.broadcast.allowed &= !topology.is_addressed();
            }
        }
    }

    fn ask(&mut self, sockets: &mut Sockets, now: Instant) {
        let mut routed = false;
        for at in 0..self.ways.len() {
            let way = self.ways[at].0;
            if way == Way::Local && self.query.listener.is_none() {
                self.result = Some(self.identify_here(sockets));
                return;
            }
            // Every user of the host can read a frame that is for all its listeners, so that asks for no address.
            let sent = self.send(sockets, way, self.query.number(), &self.seek(true, !matches!(way, Way::Raw(..))));
            routed |= sent != Err(Unsent::NoRoute);
            match sent {
                Err(Unsent::NoListener) => self.fail_at(self.query.no_listener(), now),
                Err(Unsent::NoRoute) => self.ways[at].1 = true,
                Ok(()) if matches!(way, Way::Udp(..)) => self.ask_others(sockets, way),
                Ok(()) => {}
            }
        }
        if !routed && !self.ways.is_empty() {
            if self.broadcast.start_by(now) {
                self.ways.clear();
            } else {
                self.fail_at(self.query.no_route(sockets), now);
            }
        }
        if self.broadcast.from.is_some_and(|from| now >= from) {
            for question in self.questions(&self.seek(false, false), None) {
                self.broadcast.was_sent |= sockets.broadcast(self.ticket, question);
            }
        }
        self.next = now + RETRY_START * (1 << self.tries.min(RETRY_DOUBLINGS));
        self.tries = self.tries.saturating_add(1);
    }

    /// Asks more of a host's listeners than the one that has just been asked.
    fn ask_others(&self, sockets: &mut Sockets, way: Way) {
        let (seek, number) = (self.seek(true, false), self.query.number());
        if number.is_some() && self.tries > 0 {
            // Any of them can tell that nothing has the number, where ICMP is blocked.
            let _ = sockets.send(way, None, self.ticket, Question::Proved(&seek));
        } else if number.is_none() && self.is_rejected {
            // The shared port leads to only one, which may be another user's.
            (0..NUMBERS_TRIED).for_each(|number| _ = self.send(sockets, way, Some(number), &seek));
        }
    }

    fn identify_here(&self, sockets: &Sockets) -> Result<Found, Error> {
        let (host, boards) = (&self.query.host, sockets.network.topology.boards());
        let found = (0..=u8::MAX)
            .zip(boards)
            .find(|(number, board)| host.as_nic().map_or(*number == host.board.unwrap_or(0), |nic| nic == board.nic));
        let (board, found) = found.ok_or_else(|| self.query.host_not_found("this host has no such board"))?;
        let identity = Identity { host: interfaces::host_name(), board, nic: found.nic };
        Ok(Found { identity, way: Way::Local, address: None })
    }

    pub fn on_reply(&mut self, way: Way, reply: Reply, sockets: &mut Sockets, now: Instant) {
        let (asked, number) = (self.ways.iter().position(|&(other, _)| other == way), self.query.number());
        match (reply, asked) {
            _ if self.result.is_some() => {}
            (Reply::Answer(answer, port), _) if answer.verdict == Verdict::Open && number.is_some() => {
                self.add_way(way);
                let seek = self.seek(true, true);
                match way {
                    Way::Raw(interface, mac) if number == Some(answer.record.number) => {
                        for question in self.questions(&seek, Some(way)) {
                            sockets.send_to_port((interface, mac), port, self.ticket, question);
                        }
                    }
                    Way::Udp(..) if asked.is_none() => _ = self.send(sockets, way, number, &seek),
                    _ => {}
                }
            }
            (Reply::Answer(answer, _), _) => self.on_answer(way, answer, sockets, now),
            (Reply::Reject(from, _), _) if number.is_some_and(|sought| sought != from) => {}
            (Reply::Reject(_, why), _) => self.on_reject(way, asked.is_some(), why, sockets, now),
            (Reply::Version(version), _) => {
                let is_sought = asked.is_some() && !matches!(way, Way::Raw(..));
                self.note_reject(self.query.incompatible((way, is_sought), version), is_sought, now);
            }
            (Reply::Closed(port), Some(at)) if port == self.query.port() => {
                self.ways[at].1 = true;
                if self.ways.iter().all(|&(_, dead)| dead) {
                    self.fail_at(self.query.no_listener(), now + GRACE);
                }
            }
            (Reply::Closed(_), _) => {}
        }
    }

    fn on_reject(&mut self, way: Way, is_sought: bool, why: Reject, sockets: &Sockets, now: Instant) {
        let is_plain = self.plain_ways.contains(&way);
        match why {
            // Its own `EMX_ALLOW` may admit this user without proof.
            Reject::OtherUser | Reject::NoUserKey if sockets.network.trusts(way) => {
                if !is_plain && self.plain_ways.len() < WAYS_MAX {
                    self.plain_ways.push(way);
                    self.next = now;
                }
            }
            // A broadcast with no proof has reached a listener that may take the one with proof.
            Reject::Stranger if way != Way::Local && !is_plain && !self.plain_ways.is_empty() => {}
            _ => self.note_reject(self.query.rejected((way, is_sought), why, sockets), is_sought, now),
        }
    }

    fn note_reject(&mut self, error: Error, is_sought: bool, now: Instant) {
        if is_sought {
            // A listener is there after all.
            self.pending_error.take_if(|(error, _)| is_absence(error));
            self.fail_at(error, now + GRACE);
            self.is_rejected = true;
        } else {
            self.lan_error = Some(error);
        }
    }

    fn on_answer(&mut self, way: Way, Answer { host, record, verdict }: Answer, sockets: &Sockets, now: Instant) {
        let identity = Identity { host, board: record.board, nic: record.nic };
        let address = match verdict {
            // Another host now has the address at which the board was cached.
            Verdict::NoBoard if way != Way::Local && self.query.host.as_nic().is_some() => {
                self.broadcast.allowed = true;
                self.broadcast.start_by(now);
                return self.ways.retain(|&(other, _)| other != way);
            }
            Verdict::NoBoard => {
                let why = format!("{} has no such board", identity.host);
                return self.fail_at(self.query.host_not_found(&why), now + GRACE);
            }
            Verdict::Vacant => return self.fail_at(self.query.no_listener(), now + GRACE),
            Verdict::OtherBoard => {
                return self.fail_at(self.query.error(Failure::NoSuchEndpoint, "it listens on another board"), now);
            }
            Verdict::WrongService => {
                self.result = Some(Err(self.query.error(Failure::WrongKey, "it has another service id")));
                return;
            }
            Verdict::Open => None,
            Verdict::Granted(grant) => match self.seeker.as_mut().and_then(|seeker| seeker.open(&grant)) {
                Some(address) => Some(sockets.network.confine(address, way)),
                None => return,
            },
        };
        if way != Way::Local {
            cache::insert(CachedBoard { identity: identity.clone(), way, is_chosen: self.broadcast.from.is_none() });
        }
        self.result = Some(Ok(Found { identity, way, address }));
    }

    /// The first error stands. A patient search outlasts one that a listener's start could end.
    fn fail_at(&mut self, error: Error, at: Instant) {
        self.pending_error.get_or_insert((error, at));
    }

    fn give_up(&self, sockets: &Sockets, now: Instant) -> Option<Error> {
        let (query, waited) = (&self.query, now - self.began);
        let expired = query.timeout.is_some_and(|timeout| waited >= timeout);
        if let Some((error, at)) = &self.pending_error {
            // A board is found through any listener of this user's, which may be yet to start.
            let may_change =
                is_absence(error) || (query.listener.is_none() && !matches!(error, Error::Incompatible(_)));
            return (expired || (now >= *at && !(query.patient && may_change))).then(|| error.clone());
        }
        let only_lan = self.ways.is_empty() && !self.dns.is_asking();
        let asked_enough = only_lan && self.broadcast.from.is_some_and(|from| now >= from + BROADCAST_FOR);
        (expired || (asked_enough && !query.patient)).then(|| match &self.lan_error {
            Some(error) if self.ways.is_empty() => error.clone(),
            _ if only_lan => query.not_on_lan(self.broadcast.was_sent, sockets),
            _ => query.timed_out(self.ways.iter().map(|&(way, _)| way), waited),
        })
    }
}

fn is_absence(error: &Error) -> bool {
    matches!(error, Error::Connect(Failure::HostNotFound | Failure::NoSuchEndpoint, _))
}
