//! Carries packets between endpoints, and does to them what the rails say.

mod addresses;
pub(crate) mod forge;
mod inbox;
mod links;
mod loans;
mod mesh;
mod rival;
mod shaper;
pub(crate) mod streams;
mod tap;

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, VecDeque};
use std::ops::Range;
use std::rc::Rc;

use emx_proto::{Link, Route, Time};
use emx_wire::{EndpointId, Quote};
use fastrand::Rng;
use slab::Slab;

pub(crate) use self::addresses::Addresses;
use self::forge::Forgery;
use self::inbox::Inbox;
pub(crate) use self::links::Links;
use self::loans::Loans;
use self::rival::Rival;
use self::shaper::Shaper;
pub use self::tap::Tapped;
use crate::{Faults, GBIT, Merging, Rail, Sabotage, Setup, chance, up_to, us};

/// Ethernet's preamble, header, check and gap.
const FRAMING: usize = 38;

/// Ethernet's least payload.
const MIN_FRAME: usize = 46;

/// What one endpoint has put on the network, and what became of it.
#[derive(Clone, Debug, Default)]
pub struct Traffic {
    /// Transmits that a link took.
    pub transmits: u64,
    /// The packets in them.
    pub packets: u64,
    /// The bytes in them.
    pub bytes: u64,
    /// The bytes of bodies that travel apart from their envelopes, resends included.
    pub body_bytes: u64,
    /// The bytes on TCP connections, which count as no packets.
    pub stream_bytes: u64,
    /// The bytes on each rail, and last on loopback.
    pub rail_bytes: Vec<u64>,
    /// The largest packet that has arrived.
    pub largest_arrived: usize,
    /// Packets dropped by a full switch port.
    pub port_drops: u64,
    /// Packets dropped by a full receiver.
    pub receiver_drops: u64,
    /// Packets altered or cut by a fault.
    pub damaged: u64,
    /// A hash of every transmit, with its time and route.
    pub digest: u64,
}

/// One packet, or a run of packets that travel together.
#[derive(Clone)]
struct Flight {
    from: usize,
    to: usize,
    /// The rail that it leaves by, and how many cables it crosses. Each costs that rail's delay, and no queue.
    rail: usize,
    hops: u32,
    /// The sender, as the receiver sees it.
    source: Route,
    bytes: Rc<Vec<u8>>,
    range: Range<usize>,
    segment: usize,
    congested: bool,
}

impl Flight {
    fn bytes(&self) -> &[u8] {
        &self.bytes[self.range.clone()]
    }

    fn packets(&self) -> usize {
        self.range.len().div_ceil(self.segment).max(1)
    }

    fn alter(&mut self, change: impl FnOnce(&mut Vec<u8>)) {
        let mut bytes = self.bytes().to_vec();
        let single = self.packets() == 1;
        change(&mut bytes);
        if single {
            self.segment = bytes.len().max(1);
        }
        (self.range, self.bytes) = (0..bytes.len(), Rc::new(bytes));
    }

    fn wire_bytes(&self, rail: &Rail) -> usize {
        let headers = if self.source.link() == Link::Udp { rail.udp_headers() } else { 0 };
        self.range.len() + self.packets() * (headers + FRAMING)
    }
}

#[derive(Clone, Copy)]
enum Stage {
    Switch,
    Receiver,
}

/// One host's interface, and the switch port that faces it.
#[derive(Clone, Default)]
struct Interface {
    out: Shaper,
    port: Shaper,
    last_arrival: Time,
    /// When each flow that comes here has had its rate's time for all that it has sent.
    flows: HashMap<Route, Time>,
}

/// What the network knows of one endpoint.
#[derive(Default)]
pub(crate) struct Station {
    pub inbox: Inbox,
    pub loans: Loans,
    pub traffic: Traffic,
    pub warnings: Vec<String>,
    /// When it first tried each queue in shared memory.
    pub attaching: HashMap<usize, Time>,
    /// Nothing reaches it any more.
    pub gone: bool,
    /// It is gone, and its host says so to whoever asks.
    pub crashed: bool,
    /// The crashed endpoints whose queues it has found dead, and the reports that it has yet to read.
    pub departed: Vec<usize>,
    pub reports: Vec<Report>,
    /// The endpoint that has had its port since.
    pub heir: Option<usize>,
    /// How many of its next transmits vanish.
    pub lose_next: usize,
    /// It speaks the next wire version.
    pub foreign: bool,
}

/// A host's word that an endpoint is gone.
pub(crate) enum Report {
    Departure(EndpointId),
    Unreachable(Route, Quote),
}

pub(crate) struct Network {
    pub now: Time,
    pub setup: Setup,
    pub addresses: Addresses,
    pub stations: Vec<Station>,
    pub rng: Rng,
    /// What engines draw salts and keys from. It is apart from `rng`, so that a key changes no packet's fate.
    pub entropy: Rng,
    pub trace: bool,
    pub sabotage: Option<Sabotage>,
    pub forgeries: VecDeque<Forgery>,
    pub rival: Option<Rival>,
    pub streams: streams::Streams,
    /// Counts all that could give an engine cause to resend.
    pub mishaps: u64,
    /// Endpoints that have been given input, and by when each should look.
    pub roused: Vec<(usize, Time)>,
    /// What has been sent since a test last looked, if it has.
    pub tapped: Option<Vec<Tapped>>,
    loopback: Rail,
    /// By rail, then by host.
    interfaces: Vec<Vec<Interface>>,
    flights: Slab<(Stage, Flight)>,
    /// A time, a serial to keep equal times in order, and a key of `flights`.
    events: BinaryHeap<Reverse<(Time, u64, usize)>>,
    serial: u64,
}

impl Network {
    pub fn new(setup: Setup, mut rng: Rng) -> Self {
        let rails = setup.rails.len() + 1;
        let traffic = Traffic { rail_bytes: vec![0; rails], ..Traffic::default() };
        let station = |_| Station { traffic: traffic.clone(), ..Station::default() };
        Self {
            // Not zero, which an engine may take for "at once" or "never yet".
            now: Time(1_000_000),
            addresses: Addresses::new(&setup, &mut rng),
            stations: (0..setup.hosts * setup.per_host).map(station).collect(),
            entropy: Rng::with_seed(!rng.get_seed()),
            rng,
            trace: false,
            sabotage: None,
            forgeries: VecDeque::new(),
            rival: None,
            streams: Default::default(),
            mishaps: 0,
            roused: Vec::new(),
            tapped: None,
            loopback: Rail { mtu: u16::MAX, delay: us(2), faults: setup.loopback, ..Rail::new(40 * GBIT) },
            interfaces: vec![vec![Interface::default(); setup.hosts]; rails],
            flights: Slab::new(),
            events: BinaryHeap::new(),
            serial: 0,
            setup,
        }
    }

    /// The number after the last rail stands for loopback.
    fn rail(&self, number: usize) -> Rail {
        *self.setup.rails.get(number).unwrap_or(&self.loopback)
    }

    fn interface(&mut self, rail: usize, endpoint: usize) -> &mut Interface {
        &mut self.interfaces[rail][endpoint / self.setup.per_host]
    }

    pub fn log(&self, text: impl FnOnce() -> String) {
        if self.trace {
            println!("{:>14.3} {}", self.now.0 as f64 / 1e3, text());
        }
    }

    fn mishap(&mut self, what: &str, flight: &Flight) {
        self.mishaps += 1;
        let Flight { from, to, rail, source, range, .. } = flight;
        self.log(|| format!("    {what}: {from}>{to} {:?} rail {rail} bytes {range:?}", source.link()));
    }

    fn schedule(&mut self, at: Time, stage: Stage, flight: Flight) {
        self.serial += 1;
        self.events.push(Reverse((at, self.serial, self.flights.insert((stage, flight)))));
    }

    pub fn next_event(&self) -> Time {
        let rival = self.rival.as_ref().map_or(Time::NEVER, Rival::next_event);
        self.events.peek().map_or(rival, |event| event.0.0.min(rival))
    }

    /// Runs the next event, which must be due.
    pub fn step(&mut self) {
        if self.rival.as_ref().is_some_and(|rival| rival.next_event() <= self.now) {
            return self.step_rival();
        }
        let Some(Reverse((_, _, key))) = self.events.pop() else { return };
        match self.flights.remove(key) {
            (Stage::Switch, flight) => self.switch(flight),
            (Stage::Receiver, flight) => self.arrive(flight),
        }
    }

    /// When `bytes` that have left at `left` are past the limit for one flow, which `to` knows by `source`.
    fn shape_flow(&mut self, rail: usize, (source, to): (Route, usize), bytes: usize, left: Time) -> Time {
        let Some(rate) = self.rail(rail).flow_rate else { return left };
        let free = self.interface(rail, to).flows.entry(source).or_default();
        *free = left.max(Time(free.0.saturating_add(bytes as u64 * 8_000_000_000 / rate)));
        let free = *free;
        // Its sender cannot always tell such a wait from a flow that has died, and may move to one that overtakes it.
        self.mishaps += u64::from(free - left > emx_proto::tuning::tuning().detour_after);
        free
    }

    /// Delivers one packet that `from`'s engine never sent.
    pub fn make_up(&mut self, from: usize, to: usize, link: Link, bytes: Vec<u8>) {
        let (source, range, segment, bytes) =
            (self.route(from, link, 0), 0..bytes.len(), bytes.len().max(1), Rc::new(bytes));
        self.schedule(
            self.now,
            Stage::Receiver,
            Flight { from, to, rail: 0, hops: 1, source, bytes, range, segment, congested: false },
        );
    }

    /// Cuts a transmit into packets, each of which meets its own fate.
    fn launch(&mut self, whole: Flight) {
        let rail = self.rail(whole.rail);
        let Faults { loss, duplicate, reorder, corrupt, cut, stray, .. } = rail.faults;
        let (len, mut start) = (whole.range.end, 0);
        for at in (0..len).step_by(whole.segment) {
            let end = len.min(at + whole.segment);
            let fates = [loss, duplicate, reorder, corrupt, cut, stray].map(|share| chance(&mut self.rng, share));
            if fates.contains(&true) || self.setup.merging != Merging::Whole {
                if start < at {
                    self.depart(&rail, Flight { range: start..at, ..whole.clone() }, [false; 6]);
                }
                self.depart(&rail, Flight { range: at..end, segment: end - at, ..whole.clone() }, fates);
                start = end;
            }
        }
        if start < len {
            self.depart(&rail, Flight { range: start..len, ..whole }, [false; 6]);
        }
    }

    fn depart(&mut self, rail: &Rail, mut flight: Flight, fates: [bool; 6]) {
        let [lost, duplicated, overtaken, corrupted, cut, stray] = fates;
        let now = self.now;
        let left = self.interface(flight.rail, flight.from).out.pass(now, rail, flight.wire_bytes(rail), 0);
        let left = self.shape_flow(flight.rail, (flight.source, flight.to), flight.wire_bytes(rail), left);
        let raw = flight.source.link() == Link::Raw;
        let frame = flight.segment.min(flight.range.len()) + if raw { 0 } else { rail.udp_headers() };
        let too_large = rail.black_hole.is_some_and(|most| frame > usize::from(most));
        let deaf = rail.deaf == Some(flight.to / self.setup.per_host);
        if lost || too_large || deaf || rail.dead || (if raw { rail.filters_raw } else { rail.filters_udp }) {
            return self.mishap("lost", &flight);
        }
        let mut late = || left + rail.delay + up_to(&mut self.rng, rail.faults.lateness);
        let late = [late(), late(), late()];
        if duplicated {
            self.mishap("duplicated", &flight);
            self.schedule(late[0], Stage::Receiver, flight.clone());
        }
        if stray {
            let stray = self.stray(flight.clone());
            self.mishap("stray", &stray);
            self.schedule(late[1], Stage::Receiver, stray);
        }
        if corrupted || cut {
            self.mishap("damaged", &flight);
            self.stations[flight.from].traffic.damaged += 1;
            // Half of the damage is to the header.
            let reach = if self.rng.bool() { 32 } else { usize::MAX };
            let (at, bits) = (self.rng.usize(..flight.range.len().min(reach)), self.rng.u8(1..));
            let link = flight.source.link();
            flight.alter(|bytes| match self.sabotage {
                _ if cut => bytes.truncate(at),
                Some(Sabotage::NoCheck) => forge::rewrite(link, bytes, |contents| {
                    contents.iter_mut().skip(at).take(1).for_each(|byte| *byte ^= bits)
                }),
                _ => bytes[at] ^= bits,
            });
        }
        if overtaken {
            self.mishap("overtaken", &flight);
            self.schedule(late[2], Stage::Receiver, flight);
        } else {
            self.schedule(left, Stage::Switch, flight);
        }
    }

    fn stray(&mut self, mut flight: Flight) -> Flight {
        let rng = &mut self.rng;
        match rng.u8(..3) {
            0 => flight.alter(|bytes| *bytes = (0..rng.usize(..200)).map(|_| rng.u8(..)).collect()),
            1 => flight.alter(|bytes| bytes[0] = 0xe0 | ((emx_wire::VERSION + rng.u8(1..16)) % 16)),
            _ => flight.to = rng.usize(..self.stations.len()),
        }
        flight
    }

    fn switch(&mut self, mut flight: Flight) {
        let (rail, now) = (self.rail(flight.rail), self.now);
        let jitter = up_to(&mut self.rng, rail.jitter);
        let interface = self.interface(flight.rail, flight.to);
        let queued = interface.port.queued(now, &rail);
        if queued > rail.port_queue {
            self.stations[flight.from].traffic.port_drops += flight.packets() as u64;
            return self.mishap("dropped by the switch", &flight);
        }
        flight.congested = flight.source.link() == Link::Udp && rail.mark_above.is_some_and(|most| queued > most);
        // The switch cuts through: an idle port has been sending these bytes while they came in.
        let bytes = flight.wire_bytes(&rail);
        let delay = rail.delay * flight.hops + jitter;
        let at = interface.last_arrival.max(interface.port.pass(now, &rail, bytes, bytes) + delay);
        interface.last_arrival = at;
        self.schedule(at, Stage::Receiver, flight);
    }

    fn arrive(&mut self, mut flight: Flight) {
        let link = flight.source.link();
        if link == Link::Raw && flight.range.len() < MIN_FRAME && self.rail(flight.rail).pads {
            flight.alter(|bytes| bytes.resize(MIN_FRAME, 0));
        }
        flight.to = self.stations[flight.to].heir.unwrap_or(flight.to);
        if self.stations[flight.to].gone {
            return self.mishap("sent to nobody", &flight);
        }
        if self.stations[flight.to].inbox.held(link) + flight.range.len() > self.setup.capacity {
            self.stations[flight.from].traffic.receiver_drops += flight.packets() as u64;
            return self.mishap("dropped by the receiver", &flight);
        }
        let largest = &mut self.stations[flight.from].traffic.largest_arrived;
        *largest = flight.segment.min(flight.range.len()).max(*largest);
        // An interface holds its interrupt back while full packets follow one another.
        let moderated = self.setup.merging == Merging::Gro && link == Link::Udp && flight.range.len() > 1000;
        let wait = if moderated { us(2) + up_to(&mut self.rng, us(20)) } else { us(0) };
        self.roused.push((flight.to, self.now + wait));
        self.stations[flight.to].inbox.push(flight);
    }
}
