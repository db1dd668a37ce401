//! What the engine asks of its surroundings: a clock, and links to put packets on.

use std::fmt;
use std::net::SocketAddr;

use emx_wire::{Address, Check, EndpointId, Locator, Mac, Offer, Port};

use crate::Time;

/// A way to move packets. The protocol asks what one can do, by [`Link::caps`], and never which it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Link {
    /// UDP, in batches where the kernel can.
    Udp,
    /// Raw Ethernet frames.
    Raw,
    /// Shared memory.
    Shm,
    /// TCP, on the same port as UDP.
    Tcp,
}

/// What a link can do.
#[derive(Debug)]
pub struct LinkCaps {
    /// As users know it.
    pub name: &'static str,
    /// It joins the endpoints of one host. It loses, alters and reorders nothing, nobody else sees it, and it tells of a
    /// peer's end beyond doubt. So it needs no acks, no window and no encryption, and takes all of a peer's traffic.
    pub local: bool,
    /// It runs over IP, so hosts report what they cannot deliver, and NAT, firewalls and IPsec apply.
    pub ip: bool,
    /// One call takes several packets, and one arrival may hold several, or a part of a train.
    pub batches: bool,
    /// It is a byte stream with recovery and congestion control of its own, over a connection that is made on demand and may
    /// break.
    pub stream: bool,
    /// What ends a packet that is not encrypted.
    pub check: Check,
    /// Small packets take the link with the lowest of these that is up.
    pub latency_rank: u8,
}

impl Link {
    /// How many there are.
    pub const COUNT: usize = 4;

    /// What it can do.
    #[inline(always)]
    pub const fn caps(self) -> &'static LinkCaps {
        const UDP: LinkCaps = LinkCaps {
            name: "udp",
            local: false,
            ip: true,
            batches: true,
            stream: false,
            check: Check::Xxh3,
            latency_rank: 2,
        };
        const CAPS: [LinkCaps; Link::COUNT] = [
            UDP,
            LinkCaps { name: "raw", ip: false, batches: false, check: Check::Crc32c, latency_rank: 1, ..UDP },
            LinkCaps {
                name: "shm",
                local: true,
                ip: false,
                batches: false,
                check: Check::None,
                latency_rank: 0,
                ..UDP
            },
            LinkCaps { name: "tcp", batches: false, stream: true, check: Check::None, latency_rank: 3, ..UDP },
        ];
        &CAPS[self as usize]
    }
}

/// One of this host's addresses, by a number under 4,096 that only the [`Io`] understands, and above that a flow.
///
/// Flow 0 leaves from the endpoint's own port. Each other leaves from a port of its own, at which no datagram is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Source(pub u16);

impl Source {
    /// Whichever the kernel chooses.
    pub const ANY: Self = Self(0);
    /// How many flows there are.
    pub const FLOWS: u8 = 16;

    /// Which flow it is.
    #[inline]
    pub fn flow(self) -> u8 {
        (self.0 >> 12) as u8
    }

    /// The same address in another flow.
    #[inline]
    pub fn with_flow(self, flow: u8) -> Self {
        Self(self.0 & 0xfff | u16::from(flow) << 12)
    }
}

/// Where a packet goes, or where it came from. A reply to a packet takes the route it came by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Route {
    /// The peer's UDP socket, and this end's address.
    Udp(SocketAddr, Source),
    /// An endpoint on the same Ethernet.
    Raw {
        /// The local interface's index.
        interface: u32,
        /// The peer's interface.
        mac: Mac,
        /// The peer's [`EndpointId::raw_port`].
        port: u32,
    },
    /// An endpoint's queue on this host.
    Shm(EndpointId),
    /// A connection: its far end, and for one that this end makes, this end's address.
    Tcp(SocketAddr, Source),
}

impl Route {
    /// The link that the route is on.
    #[inline(always)]
    pub fn link(&self) -> Link {
        match self {
            Self::Udp(..) => Link::Udp,
            Self::Raw { .. } => Link::Raw,
            Self::Shm(_) => Link::Shm,
            Self::Tcp(..) => Link::Tcp,
        }
    }

    /// What that link can do.
    #[inline(always)]
    pub fn caps(&self) -> &'static LinkCaps {
        self.link().caps()
    }

    /// The way back to `sender`, for a packet that came by this route. Shared memory does not tell who sent it.
    #[inline]
    pub(crate) fn back_to(&self, sender: EndpointId) -> Self {
        if let Self::Shm(_) = self { Self::Shm(sender) } else { *self }
    }

    /// Whether no other host can see what takes it.
    pub(crate) fn stays_on_host(&self) -> bool {
        match self {
            Self::Udp(socket, _) | Self::Tcp(socket, _) => socket.ip().is_loopback(),
            Self::Raw { mac, .. } => *mac == Mac::default(),
            Self::Shm(_) => true,
        }
    }

    /// Its far end on the network.
    pub(crate) fn locator(&self) -> Option<Locator> {
        match *self {
            Self::Udp(socket, _) | Self::Tcp(socket, _) => Some(Locator::Ip(socket.ip())),
            Self::Raw { mac, .. } => Some(Locator::Mac(mac)),
            Self::Shm(_) => None,
        }
    }

    /// The stream that goes the same way, if there can be one.
    pub(crate) fn stream(&self) -> Option<Self> {
        if let Self::Udp(socket, source) = *self { Some(Self::Tcp(socket, source.with_flow(0))) } else { None }
    }

    /// As [`Source::flow`].
    pub fn flow(&self) -> u8 {
        if let Self::Udp(_, source) | Self::Tcp(_, source) = self { source.flow() } else { 0 }
    }

    /// The same way in another flow, where its link has flows.
    pub fn with_flow(mut self, flow: u8) -> Self {
        if let Self::Udp(_, source) | Self::Tcp(_, source) = &mut self {
            *source = source.with_flow(flow);
        }
        self
    }

    /// The route as it is where the kernel chooses this end's address.
    pub(crate) fn loose(&self) -> Self {
        if let Self::Udp(socket, _) = *self { Self::Udp(socket, Source::ANY) } else { *self }
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Udp(socket, _) => write!(f, "udp {socket}"),
            Self::Raw { mac, .. } => write!(f, "raw {mac}"),
            Self::Tcp(socket, _) => write!(f, "tcp {socket}"),
            Self::Shm(_) => f.write_str("shared memory"),
        }?;
        if self.flow() == 0 { Ok(()) } else { write!(f, " flow {}", self.flow()) }
    }
}

/// A route that may reach a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Candidate {
    /// The route.
    pub route: Route,
    /// The largest packet that the interfaces at both ends allow: 1472 for UDP on plain Ethernet.
    pub max_packet: usize,
    /// Routes of one link with the same rail share a wire, so only one of them is used.
    pub rail: u32,
}

/// Bytes to put on a route: `head` followed by `tail`, cut into packets of `segment` bytes.
#[derive(Clone, Copy, Debug)]
pub struct Transmit<'a> {
    /// Where to.
    pub route: &'a Route,
    /// The first bytes.
    pub head: &'a [u8],
    /// The rest, often empty.
    pub tail: &'a [u8],
    /// The length of every packet but the last. Only a link that [batches](LinkCaps::batches) is given several.
    pub segment: usize,
    /// Whether `tail` is lent, and is followed by [`Io::loan_word`]. The link may read it until [`Io::reclaim`] or
    /// [`Io::disconnect`].
    pub lent: bool,
}

impl<'a> Transmit<'a> {
    /// One packet.
    #[inline]
    pub fn packet(route: &'a Route, head: &'a [u8]) -> Self {
        Self { route, head, tail: &[], segment: head.len(), lent: false }
    }
}

/// Packets that arrived together, from one route.
#[derive(Clone, Copy, Debug)]
pub struct Arrival<'a> {
    /// Where they came from. For shared memory, the id in it does not matter.
    pub route: &'a Route,
    /// One packet, or several, as GRO merges them.
    pub bytes: &'a [u8],
    /// The length of every packet but the last. It only serves to go on after a bad one, so a link
    /// that does not know may give the whole length.
    pub segment: usize,
    /// Whether the network marked them as having met congestion (ECN).
    pub congested: bool,
}

/// Why a link did not take a transmit. None of it was sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// There is no room now.
    Busy,
    /// The packets are too large for the route.
    TooLarge,
    /// The route takes only one packet at a time.
    NoBatches,
    /// The route leads nowhere, at least for now.
    Unreachable,
}

/// What the message layer asks of its surroundings.
pub trait Host {
    /// The time, which never goes back.
    fn now(&mut self) -> Time;

    /// As [`Host::now`], after work that may have taken microseconds.
    fn later(&mut self) -> Time {
        self.now()
    }

    /// Lets a peer on this host read `bytes` by itself, until the next [`Host::revoke`].
    fn offer(&mut self, _bytes: &[u8]) -> Option<Offer> {
        None
    }

    /// Makes every offer so far fail.
    fn revoke(&mut self) {}

    /// Copies what `peer` offered, from `offset` on. After `false`, `into` holds no meaning.
    fn fetch(&mut self, _peer: EndpointId, _offer: &Offer, _offset: usize, _into: &mut [u8]) -> bool {
        false
    }

    /// Tells the user of a fault that may reach no caller, such as a lost peer.
    fn warn(&mut self, _text: &str) {}
}

/// The engine's only contact with the world.
pub trait Io: Host {
    /// The time of day, in nanoseconds. Handshakes are quickest where hosts roughly agree on it, and right regardless.
    fn wall_clock(&mut self) -> u64 {
        self.now().0
    }

    /// Fills `bytes` with fresh ones that are fit for a key. After `false`, they are not.
    fn random(&mut self, bytes: &mut [u8]) -> bool;

    /// Sends.
    fn transmit(&mut self, transmit: Transmit<'_>) -> Result<(), Refusal>;

    /// This endpoint's interfaces, to be told to peers in the handshake.
    fn ports(&mut self) -> Vec<Port>;

    /// The routes that may reach `peer`, the most promising first. `ports` is empty until the
    /// handshake has told them.
    fn candidates(&mut self, peer: &Address, ports: &[Port]) -> Vec<Candidate>;

    /// Whether a peer with no candidates may yet get some, or call by itself, once a link comes up.
    fn may_yet_reach(&self, _peer: &Address) -> bool {
        false
    }

    /// Whether the host may be applying IPsec to what takes `route`, which is by UDP and has carried packets.
    fn is_protected(&mut self, _route: &Route) -> bool {
        false
    }

    /// A peer has said hello by `route`. Routes of later arrivals may be the more exact for it.
    fn note_caller(&mut self, _route: &Route) {}

    /// This host's name, which peers give in their messages.
    fn host_name(&self) -> String {
        String::new()
    }

    /// Asks whether a silent peer on this host still runs. If not, [`crate::Engine::on_departure`]
    /// follows, once all that it sent has been read.
    fn check_on(&mut self, _peer: EndpointId) {}

    /// Whether a peer on this host has been asked for its queue, and has not refused.
    fn shares_memory(&self, _peer: EndpointId) -> bool {
        false
    }

    /// How many bytes of packets `link` can hold for this endpoint before it drops some.
    fn capacity(&self, link: Link) -> usize;

    /// How full the buffer behind that capacity is, from 0 to 1. Where that is not known, windows stay within it.
    fn fill(&mut self, _link: Link) -> Option<f32> {
        None
    }

    /// The bytes a nanosecond of the interface that `route` leaves by, if it tells.
    fn line_rate(&mut self, _route: &Route) -> Option<f64> {
        None
    }

    /// How many bytes that interface has sent, for anybody.
    fn line_bytes(&mut self, _route: &Route) -> Option<u64> {
        None
    }

    /// The next transmit, by `route`, may find no host there. It must not hold up others while it waits for one.
    fn expect_silence(&mut self, _route: &Route) {}

    /// Begins a connection to `peer`, unless `route` has one. It takes one transmit before it is made. Where it is not
    /// `essential`, it is made only while there are few. Returns whether there is one now; [`crate::Engine::on_disconnect`]
    /// then follows once.
    fn connect(&mut self, _route: &Route, _peer: EndpointId, _essential: bool) -> bool {
        false
    }

    /// A connection that `peer` has made has proved to be its own. Others are soon closed. As for [`Io::connect`].
    fn claim(&mut self, _route: &Route, _peer: EndpointId, _essential: bool) -> bool {
        false
    }

    /// Resets a connection. Nothing that it was lent leaves the host after this, and its loan word no longer stands.
    fn disconnect(&mut self, _route: &Route) {}

    /// Whether a connection would take a transmit.
    fn is_writable(&self, _route: &Route) -> bool {
        false
    }

    /// Whether a connection has been made, and not been reset.
    fn is_connected(&mut self, _route: &Route) -> bool {
        false
    }

    /// Whether the peer's host has taken more than probes from a connection since the last call.
    fn has_moved(&mut self, _route: &Route) -> bool {
        false
    }

    /// What follows lent bytes on a connection, or `None` where it takes no loan now. It is never zero.
    fn loan_word(&mut self, _route: &Route) -> Option<u64> {
        None
    }

    /// The peer has said, on this connection, that it has read some lent bytes. No copy of them leaves the host after this.
    fn reclaim(&mut self, _route: &Route) {}

    /// Frees what is kept for reaching `peer`, whose session is over.
    fn forget(&mut self, _peer: EndpointId) {}

    /// Whether the engine is a copy, made by `fork`, of one with a key. It would repeat the
    /// original's nonces, so it seals nothing.
    fn is_forked(&self) -> bool {
        false
    }
}
