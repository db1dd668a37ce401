//! What a simulated cluster is made of, and what is wrong with it.

use std::time::Duration;

use emx_proto::Config;

use crate::us;

/// A gigabit a second.
pub const GBIT: u64 = 1_000_000_000;

/// The share of packets that meets each fate.
#[derive(Clone, Copy, Debug, Default)]
pub struct Faults {
    /// Lost.
    pub loss: f64,
    /// Delivered twice.
    pub duplicate: f64,
    /// Overtaken by later packets.
    pub reorder: f64,
    /// The longest that a duplicate or an overtaken packet is held back.
    pub lateness: Duration,
    /// A bit or a byte altered.
    pub corrupt: f64,
    /// Cut short.
    pub cut: f64,
    /// Joined by noise, by a copy of another wire version, or by a copy sent to the wrong endpoint.
    pub stray: f64,
}

/// What becomes of a UDP transmit of several packets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Batches {
    /// It is sent.
    Pass,
    /// The link refuses it.
    Refused,
    /// It vanishes.
    Dropped,
}

/// One switch, with one interface of every host on it. Any field may change during a run.
#[derive(Clone, Copy, Debug)]
pub struct Rail {
    /// Makes it a cable between these two hosts alone.
    pub cable: Option<[usize; 2]>,
    /// Bits a second, each way, of every interface.
    pub rate: u64,
    /// Bytes that pass at once after a silence, as through a token bucket.
    pub burst: usize,
    /// From one host to another.
    pub delay: Duration,
    /// The most that is added to the delay. It keeps the order.
    pub jitter: Duration,
    /// The interfaces' MTU.
    pub mtu: u16,
    /// Frames above this size vanish.
    pub black_hole: Option<u16>,
    /// Bytes that an interface queues before it refuses more.
    pub send_queue: usize,
    /// Bytes that a switch port queues before it drops.
    pub port_queue: usize,
    /// Bytes queued at a switch port above which it marks UDP packets.
    pub mark_above: Option<usize>,
    /// Whether the addresses are IPv6.
    pub ipv6: bool,
    /// Everything vanishes.
    pub dead: bool,
    /// Everything on its way to this host vanishes.
    pub deaf: Option<usize>,
    /// Puts the first host behind NAT. A new number is a new mapping, and the old one is forgotten.
    pub nat: Option<u16>,
    /// The hosts know that the rail is down, and refuse to send.
    pub unplugged: bool,
    /// Raw frames vanish.
    pub filters_raw: bool,
    /// So do datagrams.
    pub filters_udp: bool,
    /// So do TCP's segments.
    pub filters_tcp: bool,
    /// The flows whose datagrams vanish, as bits.
    pub dead_flows: u16,
    /// The most bits a second of one flow. Its interfaces then tell no rate, as in a cloud.
    pub flow_rate: Option<u64>,
    /// Raw frames are padded to Ethernet's least payload.
    pub pads: bool,
    /// What becomes of batches.
    pub batches: Batches,
    /// What becomes of single packets.
    pub faults: Faults,
}

impl Rail {
    /// A sound rail of `rate` bits a second.
    pub fn new(rate: u64) -> Self {
        Self {
            cable: None,
            rate,
            burst: 0,
            delay: us(5),
            jitter: Duration::ZERO,
            mtu: 1500,
            black_hole: None,
            send_queue: 1 << 20,
            port_queue: 4 << 20,
            mark_above: None,
            ipv6: false,
            dead: false,
            nat: None,
            deaf: None,
            unplugged: false,
            filters_raw: false,
            filters_udp: false,
            filters_tcp: false,
            dead_flows: 0,
            flow_rate: None,
            pads: true,
            batches: Batches::Pass,
            faults: Faults::default(),
        }
    }

    /// Whether `host` has an interface on it.
    pub(crate) fn joins(&self, host: usize) -> bool {
        self.cable.is_none_or(|ends| ends.contains(&host))
    }

    /// The bytes of IP and UDP headers.
    pub(crate) fn udp_headers(&self) -> usize {
        if self.ipv6 { 48 } else { 28 }
    }
}

/// How UDP packets reach an engine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Merging {
    /// Packets of one transmit that meet no fault stay together, as on veth.
    Whole,
    /// One at a time.
    Single,
    /// Merged at random by GRO's rules, also across transmits.
    Gro,
}

/// Shared memory between the endpoints of a host.
#[derive(Clone, Copy, Debug)]
pub struct Shm {
    /// Bytes in an endpoint's queue.
    pub capacity: usize,
    /// The largest packet.
    pub max_packet: usize,
    /// How long a queue refuses a new sender, while it attaches. `None`: attaching fails.
    pub attach: Option<Duration>,
    /// Whether an endpoint can offer its memory.
    pub offers: bool,
    /// The share of fetches that is denied.
    pub denied: f64,
    /// Whether an arrival carries the receiver's id in place of the sender's.
    pub anonymous: bool,
}

impl Default for Shm {
    fn default() -> Self {
        Self {
            capacity: 1 << 20,
            max_packet: (32 << 10) + 64,
            attach: Some(Duration::ZERO),
            offers: true,
            denied: 0.0,
            anonymous: true,
        }
    }
}

/// A cluster. Endpoints are numbered from 0, host by host.
#[derive(Clone, Debug)]
pub struct Setup {
    /// How many hosts.
    pub hosts: usize,
    /// How many endpoints each has.
    pub per_host: usize,
    /// What joins the hosts.
    pub rails: Vec<Rail>,
    /// Whether hosts forward IP packets from cable to cable, by the fewest hops.
    pub forwards: bool,
    /// Whether endpoints use UDP.
    pub udp: bool,
    /// Whether they use TCP beside it.
    pub tcp: bool,
    /// Whether they read their sockets only when the poll policy says, and not at every turn.
    pub polls: bool,
    /// Whether endpoints use raw frames.
    pub raw: bool,
    /// Without it, endpoints of one host use UDP on loopback.
    pub shm: Option<Shm>,
    /// What becomes of packets on loopback.
    pub loopback: Faults,
    /// The most arrivals that an endpoint reads before it polls.
    pub reads: usize,
    /// Bytes that an endpoint holds unread on each network link.
    pub capacity: usize,
    /// How UDP packets reach an engine.
    pub merging: Merging,
    /// The share of large arrivals that is tried in place.
    pub in_place: f64,
    /// How long an endpoint takes to read a KiB.
    pub read_cost: Duration,
    /// Whether an idle endpoint flushes its acks, as before sleeping. Under MPI it never does.
    pub sleeps: bool,
    /// Whether each turn is a look at the sends that have no match, as under MPICH.
    pub copies_unmatched: bool,
    /// For every engine, apart from the seed.
    pub config: Config,
}

impl Default for Setup {
    /// Two endpoints with UDP alone, on two hosts and one sound 10 Gbit rail.
    fn default() -> Self {
        Self {
            hosts: 2,
            per_host: 1,
            rails: vec![Rail::new(10 * GBIT)],
            forwards: false,
            udp: true,
            tcp: false,
            polls: false,
            raw: false,
            shm: None,
            loopback: Faults::default(),
            reads: usize::MAX,
            capacity: 4 << 20,
            merging: Merging::Gro,
            in_place: 0.5,
            read_cost: Duration::ZERO,
            sleeps: false,
            copies_unmatched: false,
            config: Config::default(),
        }
    }
}
