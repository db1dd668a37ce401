//! One lookup: where to ask, when to ask again, and what the replies come to.

use std::io;
use std::net::SocketAddr;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use emx_link::{interfaces, resolver, wait};
use emx_proto::{Seeker, is_name_of};
use emx_wire::Locator;
use emx_wire::lookup::{Answer, Rebuff, SHARED_PORT, Seek, Verdict, Who, port_of};

use super::host::Place;
use super::known::{self, Known};
use super::sockets::{Question, Reply, Sockets, Unsent, random};
use super::way::Way;
use super::{Failure, Host, Identity, Target, refusals};
use crate::{Address, Error};

const RETRY_START: Duration = Duration::from_millis(4);
/// Seeks back off to this many doublings, about a quarter of a second.
const RETRY_DOUBLINGS: u32 = 6;
/// After so many seeks, a listener is also asked whether it speaks another version.
const VERSION_AFTER: u32 = 5;
/// Where the LAN may be asked, how long the list of hosts or a remembered way has before it is. A resolver that has
/// failed is asked again after as long.
const LAN_AFTER: Duration = Duration::from_millis(500);
/// How long the LAN has to answer: a dozen broadcasts.
const LAN_PATIENCE: Duration = Duration::from_secs(2);
/// Bad news that anyone could send, or that holds for one way only, waits so long for a better answer.
const GRACE: Duration = Duration::from_millis(100);
const WAYS_MAX: usize = 8;
/// Where nothing lists a host's numbers, those below this are tried.
pub(super) const NUMBERS_TRIED: u16 = 64;

/// What is looked for.
#[derive(Clone, Debug)]
pub(super) struct Quest {
    pub host: Host,
    /// Its number and service id. `None` looks only for the board.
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
    /// There where an address is sought.
    seeker: Option<Seeker>,
    resolver: Option<JoinHandle<io::Result<Vec<SocketAddr>>>>,
    /// When to ask the resolver, while that is yet to be done.
    resolve_at: Option<Instant>,
    /// Each with whether it is known to lead to no listener.
    ways: Vec<(Way, bool)>,
    /// The ways that `EMX_ALLOW` covers, and by which the user's key was turned away.
    strangers: Vec<Way>,
    /// Whether a listener has turned the search away.
    is_rebuffed: bool,
    /// Whether a broadcast may be made at all. It could find a host on another network than the user meant.
    may_broadcast: bool,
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
    pub fn new(quest: Quest, ticket: u64, sockets: &Sockets, now: Instant) -> io::Result<Self> {
        let seeker = quest.listener.map(|_| random().map(Seeker::new)).transpose()?.flatten();
        let (place, topology) = (quest.host.place.clone(), &sockets.network.topology);
        let mut search = Self {
            quest,
            ticket,
            began: now,
            seeker,
            resolver: None,
            resolve_at: None,
            ways: Vec::new(),
            strangers: Vec::new(),
            is_rebuffed: false,
            may_broadcast: false,
            lan_from: None,
            has_broadcast: false,
            tries: 0,
            next: now,
            doubt: None,
            hearsay: None,
            result: None,
        };
        let is_local = match &place {
            Place::Named(name) => name.eq_ignore_ascii_case("localhost") || is_name_of(name, &interfaces::host_name()),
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
                let known = known::recall(nic);
                search.may_broadcast = !known.as_ref().is_some_and(|known| known.is_chosen);
                search.ways.extend(known.map(|known| (known.way, false)));
                search.ask_lan(if search.ways.is_empty() { now } else { now + LAN_AFTER });
            }
            Place::Named(name) => {
                // A host on the LAN knows only its own name, which does not say what domain it is in.
                (search.may_broadcast, search.resolve_at) = (!name.contains('.'), Some(now));
                if !topology.is_addressed() {
                    search.ask_lan(now + LAN_AFTER);
                }
            }
        }
        Ok(search)
    }

    /// Broadcasts from `at` on, if it may. Returns whether it may.
    fn ask_lan(&mut self, at: Instant) -> bool {
        self.lan_from = Some(self.lan_from.map_or(at, |from| from.min(at))).filter(|_| self.may_broadcast);
        self.may_broadcast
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
    fn seek(&self, direct: bool, for_address: bool) -> Seek {
        let who = match &self.quest.host.place {
            Place::Nic(nic) => Who::Nic(*nic),
            Place::Named(name) if !direct => Who::Named(name.clone()),
            _ => Who::Any,
        };
        let request = self.quest.listener.zip(self.seeker.as_ref()).filter(|_| for_address);
        let request = request.map(|((_, service), seeker)| (service, seeker.public_key));
        Seek { who, board: self.quest.host.board, number: self.number(), request, has_ip: [false; 2] }
    }

    /// The forms in which `seek` goes by `way`, or with `None` to the LAN.
    fn questions<'a>(&self, seek: &'a Seek, way: Option<Way>) -> Vec<Question<'a>> {
        let is_plain = self.strangers.iter().any(|&other| way.is_none_or(|way| way == other));
        let others =
            [is_plain.then_some(Question::Plain(seek)), (self.tries >= VERSION_AFTER).then_some(Question::Version)];
        [Question::Proved(seek)].into_iter().chain(others.into_iter().flatten()).collect()
    }

    fn send(&self, sockets: &mut Sockets, way: Way, number: Option<u16>, seek: &Seek) -> Result<(), Unsent> {
        self.questions(seek, Some(way)).into_iter().try_for_each(|it| sockets.send(way, number, self.ticket, it))
    }

    /// Does what is due. Read the replies first.
    pub fn advance(&mut self, sockets: &mut Sockets, now: Instant) {
        if let (Some(_), Place::Named(name)) = (self.resolve_at.take_if(|at| now >= *at), &self.quest.host.place) {
            let name = name.clone();
            match wait::spawn("emx-resolver", move || resolver::addresses_of(&name)) {
                Ok(thread) => self.resolver = Some(thread),
                Err(error) => self.result = Some(Err(Error::Unreachable(self.text(&error.to_string())))),
            }
        }
        if let Some(resolver) = self.resolver.take_if(|resolver| resolver.is_finished()) {
            self.on_resolved(resolver.join().unwrap_or_else(|_| Err(io::ErrorKind::Other.into())), sockets, now);
        }
        if self.result.is_none() && now >= self.next {
            self.ask(sockets, now);
        }
        if self.result.is_none() {
            self.result = self.give_up(sockets, now).map(Err);
        }
    }

    /// No neighbour gets to answer for a name that DNS knows, or may know.
    fn on_resolved(&mut self, addresses: io::Result<Vec<SocketAddr>>, sockets: &Sockets, now: Instant) {
        let topology = &sockets.network.topology;
        let is_local = |address: &SocketAddr| topology.is_this_host(Locator::Ip(address.ip()));
        (self.next, self.tries, self.doubt) = (now, 0, None);
        match addresses {
            Err(_) if !topology.is_addressed() && self.ask_lan(now) => {}
            Err(error) => {
                let why = format!("DNS has failed ({error}); give the host's IP address or NIC id");
                self.suspect(self.error(Failure::HostNotFound, &why), now);
                self.resolve_at = Some(now + LAN_AFTER);
            }
            Ok(none) if none.is_empty() => {
                if !self.ask_lan(now) {
                    let why = "DNS has no such name, and the LAN is asked only for a name with no dot";
                    self.suspect(self.error(Failure::HostNotFound, why), now);
                }
            }
            Ok(addresses) if addresses.iter().all(is_local) => {
                (self.lan_from, self.ways) = (None, vec![(Way::Local, false)])
            }
            Ok(addresses) => {
                // An address that both hosts have, such as a container bridge's, leads back here.
                addresses.into_iter().filter(|it| !is_local(it)).for_each(|address| self.add_way(address.into()));
                // A host with no IP address may still have a list of hosts.
                (self.lan_from, self.may_broadcast) = (None, self.may_broadcast && !topology.is_addressed());
            }
        }
    }

    fn ask(&mut self, sockets: &mut Sockets, now: Instant) {
        let mut routed = false;
        for at in 0..self.ways.len() {
            let way = self.ways[at].0;
            if way == Way::Local && self.quest.listener.is_none() {
                return self.result = Some(self.identify_here(sockets));
            }
            // Every user of the host can read a frame that is for all its listeners.
            let sent = self.send(sockets, way, self.number(), &self.seek(true, !matches!(way, Way::Raw(..))));
            routed |= sent != Err(Unsent::NoRoute);
            match sent {
                Err(Unsent::Vacant) => self.suspect(self.vacant(), now),
                Err(Unsent::NoRoute) => self.ways[at].1 = true,
                Ok(()) if matches!(way, Way::Udp(..)) => self.ask_others(sockets, way),
                Ok(()) => {}
            }
        }
        if !routed && !self.ways.is_empty() {
            if self.ask_lan(now) {
                self.ways.clear();
            } else {
                let why = format!("no route that EMX_LINKS and EMX_INTERFACES allow leads there{}", trouble(sockets));
                self.suspect(self.error(Failure::HostNotFound, &why), now);
            }
        }
        if self.lan_from.is_some_and(|from| now >= from) {
            for question in self.questions(&self.seek(false, false), None) {
                self.has_broadcast |= sockets.broadcast(self.ticket, question);
            }
        }
        self.next = now + RETRY_START * (1 << self.tries.min(RETRY_DOUBLINGS));
        self.tries = self.tries.saturating_add(1);
    }

    /// Asks more of a host's listeners than the one that has just been asked.
    fn ask_others(&self, sockets: &mut Sockets, way: Way) {
        let seek = self.seek(true, false);
        if self.number().is_some() && self.tries > 0 {
            // Any of them can tell that the number is vacant, where ICMP is blocked.
            let _ = sockets.send(way, None, self.ticket, Question::Proved(&seek));
        } else if self.number().is_none() && self.is_rebuffed {
            // The shared port leads to only one, which may be another user's.
            (0..NUMBERS_TRIED).for_each(|number| _ = self.send(sockets, way, Some(number), &seek));
        }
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
                        for question in self.questions(&seek, Some(way)) {
                            sockets.send_to_port((interface, mac), port, self.ticket, question);
                        }
                    }
                    Way::Udp(..) if asked.is_none() => _ = self.send(sockets, way, number, &seek),
                    _ => {}
                }
            }
            (Reply::Answer(answer, _), _) => self.on_answer(way, answer, sockets, now),
            (Reply::Rebuff(number, _), _) if self.number().is_some_and(|sought| sought != number) => {}
            (Reply::Rebuff(_, why), _) => self.on_rebuff(way, asked.is_some(), why, sockets, now),
            (Reply::Version(version), _) => {
                let is_sought = asked.is_some() && !matches!(way, Way::Raw(..));
                let text = format!("{} {}", listener_at(way, is_sought), refusals::other_version(version));
                self.turned_away(Error::Incompatible(self.text(&text)), is_sought, now);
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

    fn on_rebuff(&mut self, way: Way, is_sought: bool, why: Rebuff, sockets: &Sockets, now: Instant) {
        let is_known = self.strangers.contains(&way);
        match why {
            // It may yet admit this user as a stranger.
            Rebuff::OtherUser | Rebuff::NoUserKey if sockets.network.trusts(way) => {
                if !is_known && self.strangers.len() < WAYS_MAX {
                    self.strangers.push(way);
                    self.next = now;
                }
            }
            // A broadcast in clear has reached a listener that knows the user's key.
            Rebuff::Stranger if way != Way::Local && !is_known && !self.strangers.is_empty() => {}
            _ => {
                let text = format!("{} {}", listener_at(way, is_sought), refusals::explain(why, way, sockets));
                let error = match refusals::is_about_key_files(why) {
                    true => Error::Incompatible(self.text(&text)),
                    false => self.error(Failure::Denied, &text),
                };
                self.turned_away(error, is_sought, now);
            }
        }
    }

    /// That shows that a listener is there after all.
    fn turned_away(&mut self, error: Error, is_sought: bool, now: Instant) {
        if is_sought {
            self.doubt.take_if(|(error, _)| is_absence(error));
            self.suspect(error, now + GRACE);
            self.is_rebuffed = true;
        } else {
            self.hearsay = Some(error);
        }
    }

    fn on_answer(&mut self, way: Way, Answer { host, card, verdict }: Answer, sockets: &Sockets, now: Instant) {
        let identity = Identity { host, board: card.board, nic: card.nic };
        let address = match verdict {
            // Another host now has the address at which the board was remembered.
            Verdict::NoBoard if way != Way::Local && self.quest.host.as_nic().is_some() => {
                self.may_broadcast = true;
                self.ask_lan(now);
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
            Verdict::WrongService => {
                return self.result = Some(Err(self.error(Failure::WrongKey, "it has another service id")));
            }
            Verdict::Open => None,
            Verdict::Granted(grant) => match self.seeker.as_mut().and_then(|seeker| seeker.open(&grant)) {
                Some(address) => Some(sockets.network.confine(address, way)),
                None => return,
            },
        };
        if way != Way::Local {
            known::remember(Known { identity: identity.clone(), way, is_chosen: self.lan_from.is_none() });
        }
        self.result = Some(Ok(Found { identity, way, address }));
    }

    /// Notes that the host or the listener is not there, which ends the search at `at` unless it is patient.
    fn suspect(&mut self, error: Error, at: Instant) {
        self.doubt.get_or_insert((error, at));
    }

    fn give_up(&self, sockets: &Sockets, now: Instant) -> Option<Error> {
        let (patient, waited) = (self.quest.patient, now - self.began);
        let expired = self.quest.timeout.is_some_and(|timeout| waited >= timeout);
        if let Some((error, at)) = &self.doubt {
            // A board is found through any listener of this user's, which may be yet to start.
            let may_change = is_absence(error) || (self.number().is_none() && !matches!(error, Error::Incompatible(_)));
            return (expired || (now >= *at && !(patient && may_change))).then(|| error.clone());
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
                // A listener on a wire with IP does not tell a frame why it is turned away.
                let is_untold = !sockets.network.topology.is_addressed() && !sockets.has_key_file();
                let hint = if is_untold { format!("; {}", refusals::how_to_share_key(sockets)) } else { String::new() };
                self.error(Failure::HostNotFound, &format!("{dns}no listener on the LAN answers for that host{hint}"))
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

/// `is_sought`: whether the listener is known to be on the host that is sought.
fn listener_at(way: Way, is_sought: bool) -> String {
    match is_sought {
        true => format!("the listener ({way})"),
        false => format!("no listener answers for that host, and one that may be on it ({way})"),
    }
}
