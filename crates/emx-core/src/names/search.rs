//! One lookup: where to ask, when to ask again, and what the replies come to.

use std::net::{SocketAddr, ToSocketAddrs};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use emx_link::{interfaces, wait};
use emx_proto::is_same_host;
use emx_wire::Locator;
use emx_wire::lookup::{Answer, Rebuff, SHARED_PORT, Seek, Verdict, Who, port_of};

use super::host::Place;
use super::sockets::{Reply, Sockets, Unsent, Way};
use super::{Failure, Host, Identity, Target, known};
use crate::{Address, Error};

const RETRY_START: Duration = Duration::from_millis(4);
/// Seeks back off to this many doublings, about a quarter of a second.
const RETRY_DOUBLINGS: u32 = 6;
/// How long DNS, or a remembered way, has before the LAN is asked too.
const LAN_AFTER: Duration = Duration::from_millis(500);
/// How long the LAN has to answer: a dozen broadcasts.
const LAN_PATIENCE: Duration = Duration::from_secs(2);
/// Bad news that anyone could send, or that holds for one way only, waits so long for a better answer.
const GRACE: Duration = Duration::from_millis(100);
const WAYS_MAX: usize = 8;

/// What is looked for.
#[derive(Clone, Debug)]
pub(super) struct Quest {
    pub host: Host,
    /// Its number and key. `None` looks only for the board.
    pub listener: Option<(u16, u32)>,
    pub timeout: Option<Duration>,
    pub patient: bool,
}

impl From<Target> for Quest {
    fn from(Target { host, number, key, timeout, patient }: Target) -> Self {
        Self { host, listener: Some((number, key)), timeout, patient }
    }
}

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

pub(super) struct Search {
    quest: Quest,
    ticket: u64,
    began: Instant,
    resolver: Option<JoinHandle<Vec<SocketAddr>>>,
    /// Each with whether it is known to lead to no listener.
    ways: Vec<(Way, bool)>,
    /// From when on to broadcast, and whether anything has left that way.
    lan_from: Option<Instant>,
    has_broadcast: bool,
    tries: u32,
    next: Instant,
    /// The likely end, and when it is believed.
    doubt: Option<(Error, Instant)>,
    /// What a listener on the LAN said, which may be on another host.
    hearsay: Option<Error>,
    pub result: Option<Result<Found, Error>>,
}

impl Search {
    pub fn new(quest: Quest, ticket: u64, sockets: &Sockets, now: Instant) -> Self {
        let (place, topology) = (quest.host.place.clone(), &sockets.network.topology);
        let mut search = Self {
            quest,
            ticket,
            began: now,
            resolver: None,
            ways: Vec::new(),
            lan_from: None,
            has_broadcast: false,
            tries: 0,
            next: now,
            doubt: None,
            hearsay: None,
            result: None,
        };
        let is_local = match &place {
            Place::Named(name) => {
                // The same first label in another domain may be another host.
                let own = interfaces::host_name();
                name.eq_ignore_ascii_case("localhost") || (name.len() <= own.len() && is_same_host(name, &own))
            }
            Place::Ip(ip) => topology.is_this_host(Locator::Ip(*ip)),
            Place::Nic(nic) => topology.is_this_host(Locator::Mac(*nic)),
        };
        match place {
            _ if is_local => search.add_way(Way::Local),
            _ if topology.is_confined() => {
                let why = "it is not this host, and EMX_INTERFACES or EMX_LINKS allows no other";
                search.result = Some(Err(search.error(Failure::HostNotFound, why)));
            }
            Place::Ip(ip) if matches!(ip, std::net::IpAddr::V6(ip) if ip.is_unicast_link_local()) => {
                topology.wires().for_each(|wire| search.add_way(Way::Udp(ip, wire.index)));
            }
            Place::Ip(ip) => search.add_way(Way::Udp(ip, 0)),
            Place::Nic(nic) => {
                search.ways.extend(known::recall(nic).map(|(_, way)| (way, false)));
                search.lan_from = Some(if search.ways.is_empty() { now } else { now + LAN_AFTER });
            }
            Place::Named(name) => {
                let resolve = move || (name, 0).to_socket_addrs().map(Iterator::collect).unwrap_or_default();
                match wait::spawn("emx-resolver", resolve) {
                    Ok(thread) => (search.resolver, search.lan_from) = (Some(thread), Some(now + LAN_AFTER)),
                    Err(error) => search.result = Some(Err(Error::Unreachable(search.text(&error.to_string())))),
                }
            }
        }
        search
    }

    fn add_way(&mut self, way: Way) {
        if self.ways.len() < WAYS_MAX && self.ways.iter().all(|&(other, _)| other != way) {
            self.ways.push((way, false));
        }
    }

    fn number(&self) -> Option<u16> {
        self.quest.listener.map(|(number, _)| number)
    }

    /// A host that is asked directly may know itself by another name.
    fn seek(&self, direct: bool, with_key: bool) -> Seek {
        let who = match &self.quest.host.place {
            Place::Nic(nic) => Who::Nic(*nic),
            Place::Named(name) if !direct => Who::Named(name.trim_end_matches('.').into()),
            _ => Who::Any,
        };
        let key = self.quest.listener.filter(|_| with_key).map(|(_, key)| key);
        Seek { who, board: self.quest.host.board, number: self.number(), key }
    }

    /// Does what is due. Read the replies first.
    pub fn advance(&mut self, sockets: &mut Sockets, now: Instant) {
        if let Some(resolver) = self.resolver.take_if(|resolver| resolver.is_finished()) {
            self.take_addresses(&resolver.join().unwrap_or_default(), sockets, now);
        }
        if self.result.is_none() && now >= self.next {
            self.ask(sockets, now);
        }
        if self.result.is_none() {
            self.result = self.give_up(sockets, now).map(Err);
        }
    }

    fn take_addresses(&mut self, addresses: &[SocketAddr], sockets: &Sockets, now: Instant) {
        let is_local = |address: &SocketAddr| sockets.network.topology.is_this_host(Locator::Ip(address.ip()));
        match !addresses.is_empty() && addresses.iter().all(is_local) {
            true => self.add_way(Way::Local),
            // An address that both hosts have, such as a container bridge's, leads back here.
            false => addresses.iter().filter(|it| !is_local(it)).for_each(|&address| self.add_way(address.into())),
        }
        // No neighbour gets to answer for a name that DNS knows.
        self.lan_from = self.lan_from.filter(|_| addresses.is_empty()).map(|from| from.min(now));
        (self.next, self.tries) = (now, 0);
    }

    fn ask(&mut self, sockets: &mut Sockets, now: Instant) {
        let mut routed = false;
        for at in 0..self.ways.len() {
            let way = self.ways[at].0;
            if way == Way::Local && self.quest.listener.is_none() {
                return self.result = Some(self.identify_here(sockets));
            }
            // Every user of the host can read a frame that is for all its listeners.
            let sent = sockets.send(way, self.number(), self.ticket, &self.seek(true, !matches!(way, Way::Raw(..))));
            routed |= sent != Err(Unsent::NoRoute);
            match sent {
                Err(Unsent::Vacant) => self.suspect(self.vacant(), now),
                Err(Unsent::NoRoute) => self.ways[at].1 = true,
                // Any other listener there can tell that the number is vacant, where ICMP is blocked.
                Ok(()) if self.tries > 0 && self.number().is_some() && matches!(way, Way::Udp(..)) => {
                    let _ = sockets.send(way, None, self.ticket, &self.seek(true, false));
                }
                Ok(()) => {}
            }
        }
        if !routed && matches!(self.quest.host.place, Place::Ip(_)) {
            let why = format!("no route leads there by a link that EMX_LINKS allows{}", trouble(sockets));
            self.suspect(self.error(Failure::HostNotFound, &why), now);
        } else if !routed && self.resolver.is_none() {
            // A host with no IP address may still have a list of hosts.
            self.ways.clear();
            self.lan_from = Some(self.lan_from.map_or(now, |from| from.min(now)));
        }
        if self.lan_from.is_some_and(|from| now >= from) {
            self.has_broadcast |= sockets.broadcast(self.ticket, &self.seek(false, false));
        }
        self.next = now + RETRY_START * (1 << self.tries.min(RETRY_DOUBLINGS));
        self.tries = self.tries.saturating_add(1);
    }

    fn identify_here(&self, sockets: &Sockets) -> Result<Found, Error> {
        let (host, boards) = (&self.quest.host, sockets.network.topology.boards());
        let found = (0..=u8::MAX)
            .zip(boards)
            .find(|(number, board)| host.as_nic().map_or(*number == host.board.unwrap_or(0), |nic| nic == board.nic));
        let (board, found) = found.ok_or_else(|| self.error(Failure::HostNotFound, "this host has no such board"))?;
        Ok(Found {
            identity: Identity { host: interfaces::host_name(), board, nic: found.nic },
            way: Way::Local,
            address: None,
        })
    }

    pub fn on_reply(&mut self, way: Way, reply: Reply, sockets: &mut Sockets, now: Instant) {
        let asked = self.ways.iter().position(|&(other, _)| other == way);
        match (reply, asked) {
            _ if self.result.is_some() => {}
            (Reply::Answer(answer, port), _) if answer.verdict == Verdict::Open && self.number().is_some() => {
                self.add_way(way);
                let (number, seek) = (self.number(), self.seek(true, true));
                match way {
                    Way::Raw(interface, mac) if number == Some(answer.card.number) => {
                        sockets.send_to_port((interface, mac), port, self.ticket, &seek);
                    }
                    Way::Udp(..) if asked.is_none() => _ = sockets.send(way, number, self.ticket, &seek),
                    _ => {}
                }
            }
            (Reply::Answer(answer, _), _) => self.on_answer(way, answer, now),
            (Reply::Rebuff(number, _), _) if self.number().is_some_and(|sought| sought != number) => {}
            (Reply::Rebuff(_, why), Some(_)) => {
                self.doubt = Some(self.worse(self.rebuffed(&format!("the listener ({way})"), why), now + GRACE))
            }
            (Reply::Rebuff(_, why), None) => {
                let who = format!("no listener answers for that host, and one that may be on it ({way})");
                self.hearsay = Some(self.rebuffed(&who, why));
            }
            (Reply::Closed(port), Some(at)) if port == self.number().map_or(SHARED_PORT, port_of) => {
                self.ways[at].1 = true;
                if self.ways.iter().all(|&(_, dead)| dead) {
                    self.suspect(self.vacant(), now + GRACE);
                }
            }
            (Reply::Closed(_), _) => {}
        }
    }

    fn on_answer(&mut self, way: Way, Answer { host, card, verdict }: Answer, now: Instant) {
        let identity = Identity { host, board: card.board, nic: card.nic };
        let address = match verdict {
            // Another host now has the address at which the board was remembered.
            Verdict::NoBoard if way != Way::Local && self.quest.host.as_nic().is_some() => {
                return self.ways.retain(|&(other, _)| other != way);
            }
            Verdict::NoBoard => {
                let why = format!("{} has no such board", identity.host);
                return self.suspect(self.error(Failure::HostNotFound, &why), now + GRACE);
            }
            Verdict::Vacant => return self.suspect(self.vacant(), now + GRACE),
            Verdict::OtherBoard => {
                return self.suspect(self.error(Failure::NoSuchEndpoint, "it listens on another board"), now);
            }
            Verdict::WrongKey => return self.result = Some(Err(self.error(Failure::WrongKey, "its key is another"))),
            Verdict::Open => None,
            Verdict::Granted(address) => Some(by_way_of(address, way)),
        };
        if way != Way::Local {
            known::remember(&identity, way);
        }
        self.result = Some(Ok(Found { identity, way, address }));
    }

    /// Notes that the host or the listener is not there, which ends the search at `at` unless it is patient.
    fn suspect(&mut self, error: Error, at: Instant) {
        self.doubt.get_or_insert((error, at));
    }

    /// A rebuff shows that the listener is there after all.
    fn worse(&self, rebuff: Error, at: Instant) -> (Error, Instant) {
        self.doubt.clone().filter(|(error, _)| !is_absence(error)).unwrap_or((rebuff, at))
    }

    fn give_up(&self, sockets: &Sockets, now: Instant) -> Option<Error> {
        let (patient, waited) = (self.quest.patient, now - self.began);
        let expired = self.quest.timeout.is_some_and(|timeout| waited >= timeout);
        if let Some((error, at)) = &self.doubt {
            return (expired || (now >= *at && !(patient && is_absence(error)))).then(|| error.clone());
        }
        let unheard = self.ways.is_empty() && self.resolver.is_none();
        let asked_enough = unheard && self.lan_from.is_some_and(|from| now >= from + LAN_PATIENCE);
        if !(expired || (asked_enough && !patient)) {
            return None;
        }
        let dns =
            if self.quest.host.as_nic().is_some() { "" } else { "DNS gives no address that can be reached, and " };
        let seconds = (waited.as_secs_f64() * 100.0).round() / 100.0;
        Some(match &self.hearsay {
            Some(rebuff) if self.ways.is_empty() => rebuff.clone(),
            _ if unheard && self.has_broadcast => {
                self.error(Failure::HostNotFound, &format!("{dns}no listener on the LAN answers for that host"))
            }
            _ if unheard => {
                let why = format!("{dns}no interface can broadcast{}", trouble(sockets));
                self.error(Failure::HostNotFound, &why)
            }
            _ if self.ways.is_empty() => self.error(Failure::TimedOut, &format!("DNS has not answered in {seconds} s")),
            _ => {
                let ways: Vec<String> = self.ways.iter().map(|(way, _)| way.to_string()).collect();
                let why = format!(
                    "no answer has come from {} in {seconds} s; check that it runs, and that no firewall blocks UDP \
                     port {}",
                    ways.join(", "),
                    self.number().map_or(SHARED_PORT, port_of)
                );
                self.error(Failure::TimedOut, &why)
            }
        })
    }

    fn vacant(&self) -> Error {
        match self.quest.listener {
            Some(_) => self.error(Failure::NoSuchEndpoint, "nothing listens there under that number"),
            None => self.error(Failure::HostNotFound, "nothing listens there"),
        }
    }

    fn rebuffed(&self, who: &str, why: Rebuff) -> Error {
        let keys = match why {
            Rebuff::KeyWanted => "has a key file, and this endpoint has none",
            Rebuff::NoKey => "has no key file, and this endpoint has one",
            Rebuff::OtherKey => "has another key file",
            Rebuff::Distant => {
                let why = format!("{who} takes no callers from this network; set EMX_ALLOW there");
                return self.error(Failure::Denied, &why);
            }
        };
        let why = format!("{who} {keys}; EMX_KEY_FILE must name the same key at both ends");
        Error::Incompatible(self.text(&why))
    }

    fn error(&self, failure: Failure, why: &str) -> Error {
        Error::Connect(failure, self.text(why))
    }

    fn text(&self, why: &str) -> std::sync::Arc<str> {
        match self.number() {
            Some(number) => format!("cannot connect to endpoint {number} of {}: {why}", self.quest.host).into(),
            None => format!("cannot find {}: {why}", self.quest.host).into(),
        }
    }
}

fn is_absence(error: &Error) -> bool {
    matches!(error, Error::Connect(Failure::HostNotFound | Failure::NoSuchEndpoint, _))
}

fn trouble(sockets: &Sockets) -> String {
    sockets.trouble.as_ref().map(|error| format!(" ({error})")).unwrap_or_default()
}

/// An address has room for only a few ways, and the one that has just worked must be among them.
fn by_way_of(address: Address, way: Way) -> Address {
    let locator = match way {
        Way::Local => return address,
        Way::Udp(ip, _) => Locator::Ip(ip),
        Way::Raw(_, mac) => Locator::Mac(mac),
    };
    if address.locators().any(|other| other == locator) {
        return address;
    }
    let locators: Vec<Locator> = [locator].into_iter().chain(address.locators()).collect();
    Address::new(address.id(), address.secret(), address.host(), address.port(), &locators)
}
