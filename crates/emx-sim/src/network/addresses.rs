//! Gives hosts their addresses, and finds the routes between endpoints.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use emx_proto::{Candidate, Link, Route, Source};
use emx_wire::{Address, EndpointId, HostId, Locator, Mac, Port, Secret};
use fastrand::Rng;

use super::Network;
use super::links::MAX_BATCH;
use crate::Setup;

const FIRST_PORT: u16 = 7000;

/// As on a real host, all the addresses beyond a gateway count as one rail.
const ROUTED: u32 = 256;

/// NAT adds this to a port once for each mapping that it has made.
const MAPPING_STEP: u16 = 10_000;

/// Flows leave from ports below the endpoints', so many for each.
const FLOW_PORTS: u16 = 400;

pub(crate) struct Addresses(Vec<Address>);

impl Addresses {
    pub fn new(setup: &Setup, rng: &mut Rng) -> Self {
        let address = |endpoint: usize| {
            let host = endpoint / setup.per_host;
            // The low half of an id is the endpoint's number, which keeps raw ports apart.
            let id = EndpointId(u64::from(rng.u32(1..)) << 32 | endpoint as u64);
            let secret = Secret(std::array::from_fn(|_| rng.u8(..)));
            let locators: Vec<_> = ports(setup, host).iter().map(|port| port.locator).collect();
            let port = if setup.udp { FIRST_PORT + endpoint as u16 } else { 0 };
            Address::new(id, secret, HostId(host as u32 + 1), port, &locators)
        };
        Self((0..setup.hosts * setup.per_host).map(address).collect())
    }

    pub fn of(&self, endpoint: usize) -> &Address {
        &self.0[endpoint]
    }

    pub fn endpoint(&self, id: EndpointId) -> Option<usize> {
        let endpoint = id.raw_port() as usize;
        (self.0.get(endpoint)?.id() == id).then_some(endpoint)
    }
}

fn ip(setup: &Setup, rail: usize, host: usize) -> IpAddr {
    let [high, low] = (host as u16 + 1).to_be_bytes();
    match setup.rails.get(rail) {
        None => Ipv4Addr::LOCALHOST.into(),
        Some(found) if found.ipv6 => Ipv6Addr::new(0xfd00, rail as u16, 0, 0, 0, 0, 0, host as u16 + 1).into(),
        Some(_) => Ipv4Addr::new(10, rail as u8, high, low).into(),
    }
}

fn mac(rail: usize, host: usize) -> Mac {
    let [high, low] = (host as u16 + 1).to_be_bytes();
    Mac([2, 0, 0, rail as u8, high, low])
}

fn rail_of(setup: &Setup, locator: Locator) -> usize {
    match locator {
        Locator::Ip(ip) if ip.is_loopback() => setup.rails.len(),
        Locator::Ip(IpAddr::V4(ip)) => ip.octets()[1].into(),
        Locator::Ip(IpAddr::V6(ip)) => ip.segments()[1].into(),
        Locator::Mac(mac) => mac.0[3].into(),
    }
}

pub(super) fn ports(setup: &Setup, host: usize) -> Vec<Port> {
    let rails = (0..setup.rails.len()).filter(|&rail| setup.rails[rail].joins(host));
    let ips = rails.clone().filter(|_| setup.udp).map(|rail| (rail, Locator::Ip(ip(setup, rail, host))));
    let macs = rails.filter(|_| setup.raw).map(|rail| (rail, Locator::Mac(mac(rail, host))));
    ips.chain(macs).map(|(rail, locator)| Port { rail: rail as u8, mtu: setup.rails[rail].mtu, locator }).collect()
}

impl Network {
    /// The route to `to` by `link` on `rail`.
    pub(super) fn route(&self, to: usize, link: Link, rail: usize) -> Route {
        let (address, host) = (self.addresses.of(to), to / self.setup.per_host);
        match link {
            Link::Udp => Route::Udp(SocketAddr::new(ip(&self.setup, rail, host), address.port()), Source::ANY),
            Link::Raw => Route::Raw { interface: rail as u32 + 1, mac: mac(rail, host), port: address.id().raw_port() },
            Link::Shm => Route::Shm(address.id()),
            Link::Tcp => unreachable!("a connection has no packets"),
        }
    }

    /// What `route` to `endpoint` is outside the NAT that it may be behind.
    pub(super) fn translate(&self, mut route: Route, endpoint: usize, rail: usize) -> Route {
        if let (Route::Udp(socket, _), Some(mapping), true) =
            (&mut route, self.rail(rail).nat, endpoint < self.setup.per_host)
        {
            socket.set_port(socket.port() + MAPPING_STEP * (1 + mapping % 5));
        }
        route
    }

    /// What `flow` of the endpoint at `route` comes from.
    pub(super) fn in_flow(mut route: Route, flow: u8) -> Route {
        if let (Route::Udp(socket, _), 1..) = (&mut route, flow) {
            socket.set_port(FLOW_PORTS * u16::from(flow) + socket.port() % FLOW_PORTS);
        }
        route
    }

    /// NAT lets in only what comes from the port that its endpoint has sent to.
    pub(super) fn passes_nat(&self, route: &Route, to: usize, rail: usize) -> bool {
        let (routed, route) =
            (self.rail(rail).nat.is_some(), &if to < self.setup.per_host { *route } else { route.with_flow(0) });
        !routed || (route.link() == Link::Udp && *route == self.translate(self.route(to, Link::Udp, rail), to, rail))
    }

    /// The endpoint and the rail that a route leads to.
    pub(super) fn resolve(&self, route: &Route) -> Option<(usize, usize)> {
        let route = &match *route {
            Route::Udp(socket, source) => {
                Route::Udp(SocketAddr::new(socket.ip(), socket.port() % MAPPING_STEP), source.with_flow(0))
            }
            other => other,
        };
        let (to, rail) = match *route {
            Route::Udp(socket, _) => {
                (socket.port().checked_sub(FIRST_PORT)?.into(), rail_of(&self.setup, Locator::Ip(socket.ip())))
            }
            Route::Raw { mac, port, .. } => (port as usize, rail_of(&self.setup, Locator::Mac(mac))),
            Route::Shm(id) => (self.addresses.endpoint(id)?, 0),
            Route::Tcp(..) => return None,
        };
        let known = to < self.stations.len() && rail <= self.setup.rails.len();
        (known && self.route(to, route.link(), rail) == *route).then_some((to, rail))
    }

    pub(super) fn max_packet(&self, link: Link, rail: usize) -> usize {
        let rail = self.rail(rail);
        match link {
            Link::Udp | Link::Tcp => MAX_BATCH.min(usize::from(rail.mtu) - rail.udp_headers()),
            Link::Raw => rail.mtu.into(),
            Link::Shm => self.setup.shm.map_or(0, |shm| shm.max_packet),
        }
    }

    pub(super) fn candidates(&self, from: usize, peer: &Address, ports: &[Port]) -> Vec<Candidate> {
        let Some(to) = self.addresses.endpoint(peer.id()) else { return Vec::new() };
        let mut ways = Vec::new();
        if peer.host() == self.addresses.of(from).host() {
            ways.extend(self.setup.shm.map(|_| (Link::Shm, 0)));
            ways.extend(self.setup.udp.then_some((Link::Udp, self.setup.rails.len())));
        } else {
            for locator in peer.locators().chain(ports.iter().map(|port| port.locator)) {
                let link = if matches!(locator, Locator::Ip(_)) { Link::Udp } else { Link::Raw };
                let way = (link, rail_of(&self.setup, locator));
                if way.1 < self.setup.rails.len() && !ways.contains(&way) && self.way(from, to, link, way.1).is_some() {
                    ways.push(way);
                }
            }
        }
        let is_routed = |(link, rail)| link == Link::Udp && !self.rail(rail).joins(from / self.setup.per_host);
        ways.sort_by_key(|&way| is_routed(way));
        let candidate = |(link, rail)| Candidate {
            route: self.route(to, link, rail),
            max_packet: self.max_packet(link, rail),
            rail: if is_routed((link, rail)) { ROUTED } else { rail as u32 },
        };
        ways.into_iter().map(candidate).collect()
    }
}
