//! This host's interfaces, and the routes over them that may reach a peer.

mod boards;
mod sources;
pub mod survey;
#[cfg(test)]
mod tests;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use emx_link::interfaces::Interface;
use emx_link::raw;
use emx_proto::{Candidate, Route, Source};
use emx_wire::{Address, HostId, Locator, Mac, Port};

use self::sources::Sources;
use crate::settings::{Interfaces, Links};

/// The most that UDP takes in one datagram, which loopback carries whole.
const LOOPBACK_PACKET: usize = 65_507;
/// Routed addresses most likely share the way to the gateway, so they count as one rail.
const ROUTED: u32 = 256;
/// Interfaces with these names seldom lead to other hosts, so they come last.
const SELDOM: [&str; 11] = ["docker", "br-", "virbr", "veth", "cni", "podman", "lxc", "lxd", "cali", "kube", "tun"];
const RANK_SELDOM: u8 = 4;

#[derive(Debug)]
pub(crate) struct Topology {
    all: Vec<Interface>,
    allowed: Interfaces,
    pub sources: Sources,
    /// The links that this endpoint has.
    pub links: Links,
    pub host: HostId,
    /// Whether the UDP socket takes IPv6.
    pub v6: bool,
}

impl Topology {
    pub fn new(all: Vec<Interface>, allowed: Interfaces, links: Links, host: HostId) -> Self {
        let mut topology = Self { all: Vec::new(), allowed, sources: Sources::default(), links, host, v6: false };
        topology.update(all);
        topology
    }

    /// Takes a new list of the interfaces. Returns whether it differs.
    pub fn update(&mut self, all: Vec<Interface>) -> bool {
        let old = std::mem::replace(&mut self.all, all);
        // Nearly every interface has a link-local address, which is of use only where it has to be.
        let is_addressed = |interface: &Interface| interface.ips.iter().any(|ip| !is_link_local(ip.address));
        if self.usable().any(|interface| is_addressed(interface) && rank(interface) < RANK_SELDOM) {
            self.all.iter_mut().for_each(|interface| interface.ips.retain(|ip| !is_link_local(ip.address)));
        }
        // The trunk under a VLAN has its address, and frames on it would go round that VLAN.
        let addressed: Vec<_> = self.usable().filter(|each| !each.ips.is_empty()).filter_map(|each| each.mac).collect();
        for interface in self.all.iter_mut().filter(|each| each.ips.is_empty()) {
            interface.enslaved |= interface.mac.is_some_and(|mac| addressed.contains(&mac));
        }
        self.sources.update(&self.all);
        old != self.all
    }

    /// A peer has called from `ip`.
    pub fn note_caller(&mut self, ip: IpAddr) {
        if !self.all.iter().any(|interface| is_on_link(interface, ip)) && !is_link_local(ip) {
            self.sources.expect_routed_peers();
        }
    }

    /// As [`emx_proto::Io::may_yet_reach`].
    pub fn may_yet_reach(&self, peer: &Address) -> bool {
        self.links.udp && peer.port() != 0 && !self.bind_address().is_loopback()
    }

    /// The interfaces that may lead to other hosts.
    fn usable(&self) -> impl Iterator<Item = &Interface> + Clone {
        self.all.iter().filter(|each| !each.loopback && !each.enslaved && self.allowed.allows(&each.name))
    }

    /// The addresses on `lo` that routers may lead to, as where hosts speak BGP over unnumbered links.
    fn routed_to_loopback(&self) -> impl Iterator<Item = IpAddr> + Clone {
        let has_gateway = self.usable().any(|interface| !interface.routes.is_empty());
        let loopbacks =
            self.all.iter().filter(move |each| has_gateway && each.loopback && self.allowed.allows(&each.name));
        loopbacks.flat_map(|each| &each.ips).map(|ip| ip.address).filter(|&ip| !ip.is_loopback() && !is_link_local(ip))
    }

    /// The address for the UDP socket. An IPv6 socket is slower for IPv4, so only a host with IPv6
    /// gets one, and a host with no address yet, if its kernel has IPv6.
    pub fn bind_address(&self) -> IpAddr {
        let has_v6 = |interface: &Interface| interface.ips.iter().any(|ip| ip.address.is_ipv6());
        if self.usable().next().is_none() && self.allowed != Interfaces::default() {
            Ipv4Addr::LOCALHOST.into()
        } else if self.usable().any(has_v6)
            || self.routed_to_loopback().any(|ip| ip.is_ipv6())
            || (self.usable().all(|each| each.ips.is_empty()) && self.all.iter().any(has_v6))
        {
            Ipv6Addr::UNSPECIFIED.into()
        } else {
            Ipv4Addr::UNSPECIFIED.into()
        }
    }

    /// Every interface's first address comes before any one's second.
    pub fn ports(&self) -> Vec<Port> {
        let mut ports = Vec::new();
        for (rail, interface) in (0..=u8::MAX).zip(self.usable()) {
            let ips = interface.ips.iter().filter(|ip| self.links.udp && (self.v6 || ip.address.is_ipv4()));
            let mac = interface.mac.filter(|_| self.links.raw).map(|mac| Locator::Mac(Mac(mac)));
            let rank = rank(interface);
            let mtu = interface.mtu.try_into().unwrap_or(u16::MAX);
            for (nth, locator) in ips.map(|ip| Locator::Ip(ip.address)).enumerate().chain(mac.map(|mac| (1, mac))) {
                ports.push(((rank > 2, nth, rank), Port { rail, mtu, locator }));
            }
        }
        let mtu = self.usable().map(|each| each.mtu.try_into().unwrap_or(u16::MAX)).max().unwrap_or(0);
        for (nth, ip) in self.routed_to_loopback().filter(|ip| self.links.udp && (self.v6 || ip.is_ipv4())).enumerate()
        {
            ports.push(((false, nth, 2), Port { rail: u8::MAX, mtu, locator: Locator::Ip(ip) }));
        }
        ports.sort_by_key(|&(rank, _)| rank);
        ports.into_iter().map(|(_, port)| port).collect()
    }

    /// What goes in this endpoint's address: its IPs, or its MACs where it has none.
    pub fn locators(&self) -> Vec<Locator> {
        let (ips, macs): (Vec<_>, _) =
            self.ports().into_iter().map(|port| port.locator).partition(|each| matches!(each, Locator::Ip(_)));
        if ips.is_empty() { macs } else { ips }
    }

    fn is_own(&self, locator: Locator) -> bool {
        self.all.iter().any(|interface| match locator {
            Locator::Ip(address) => interface.ips.iter().any(|ip| ip.address == address),
            Locator::Mac(mac) => interface.mac == Some(mac.0),
        })
    }

    /// As [`emx_proto::Io::candidates`].
    pub fn candidates(&self, peer: &Address, ports: &[Port]) -> Vec<Candidate> {
        let listed: Vec<Port> =
            (0..).zip(peer.locators()).map(|(rail, locator)| Port { rail, mtu: 1500, locator }).collect();
        let all_own = listed.iter().all(|port| self.is_own(port.locator));
        // Cloned machines share a host id, so it does not rule the other addresses out.
        let mut routes =
            if peer.is_on(self.host) || (all_own && !listed.is_empty()) { self.within_host(peer) } else { Vec::new() };
        let ports = &within(if ports.is_empty() { &listed } else { ports }, peer.confinement());
        // An address that both hosts have, such as a container bridge's, leads back here.
        for port in ports.iter().filter(|port| !self.is_own(port.locator)) {
            match port.locator {
                Locator::Ip(ip) => routes.extend(self.by_udp(SocketAddr::new(ip, peer.port()), port, ports)),
                Locator::Mac(mac) => routes.extend(self.by_raw(peer, mac, port, ports)),
            }
        }
        routes.sort_by_key(|candidate| candidate.rail == ROUTED);
        routes
    }

    fn within_host(&self, peer: &Address) -> Vec<Candidate> {
        let loopback = self.all.iter().find(|interface| interface.loopback);
        let shm = self.links.shm.then_some((Route::Shm(peer.id()), emx_link::shm::MAX_PACKET));
        let raw = loopback.filter(|_| self.links.raw && (!self.links.shm || peer.port() == 0));
        let raw = raw.map(|raw| {
            (Route::Raw { interface: raw.index, mac: Mac::default(), port: peer.id().raw_port() }, raw::MAX_PACKET)
        });
        let packet = loopback.map_or(0, |loopback| (loopback.mtu as usize).saturating_sub(28).min(LOOPBACK_PACKET));
        let udp = (self.links.udp && peer.port() != 0)
            .then_some((Route::Udp((Ipv4Addr::LOCALHOST, peer.port()).into(), Source::ANY), packet));
        [shm, udp, raw]
            .into_iter()
            .flatten()
            .map(|(route, max_packet)| Candidate { route, max_packet, rail: ROUTED + 1 })
            .collect()
    }

    fn by_udp(&self, mut to: SocketAddr, port: &Port, ports: &[Port]) -> Vec<Candidate> {
        if !self.links.udp || to.port() == 0 || (to.is_ipv6() && !self.v6) {
            return Vec::new();
        }
        let (ip, rail) = (to.ip(), u32::from(port.rail));
        let candidate = |to, source, mtu: u32, rail| Candidate {
            route: Route::Udp(to, source),
            max_packet: (mtu.min(port.mtu.into()) as usize).saturating_sub(if ip.is_ipv6() { 48 } else { 28 }),
            rail,
        };
        let mut near: Vec<&Interface> = self.usable().filter(|interface| is_on_link(interface, ip)).collect();
        if near.iter().any(|interface| interface.running) {
            near.retain(|interface| interface.running);
        }
        if near.is_empty() {
            return self.routed_mtu(ip).map(|mtu| candidate(to, Source::ANY, mtu, ROUTED)).into_iter().collect();
        }
        if is_link_local(ip) {
            // Nothing tells which wire it is on.
            let scoped = |interface: &&Interface| {
                if let SocketAddr::V6(to) = &mut to {
                    to.set_scope_id(interface.index);
                }
                candidate(to, Source::ANY, interface.mtu, rail)
            };
            return near.iter().map(scoped).collect();
        }
        // Where either end has several interfaces on the subnet, they are paired in order, and
        // the shorter list starts again.
        let is_near = |other: &&Port| matches!(other.locator, Locator::Ip(other) if is_on_link(near[0], other));
        let mut far: Vec<u8> = ports.iter().filter(is_near).map(|other| other.rail).collect();
        far.sort_unstable();
        far.dedup();
        let first = far.iter().position(|&other| other == port.rail).unwrap_or(0);
        let pairs = (first..near.len().max(far.len())).step_by(far.len().max(1)).map(|nth| near[nth % near.len()]);
        let paired = |(round, interface): (u32, &Interface)| {
            let own = interface.ips.iter().find(|own| own.covers(ip));
            let source = own.map_or(Source::ANY, |own| self.sources.between(own.address, ip));
            candidate(to, source, interface.mtu, rail + 2 * ROUTED * round)
        };
        (0..).zip(pairs).map(paired).collect()
    }

    /// The interface that has the address `own`.
    pub fn name_at(&self, own: IpAddr) -> Option<&str> {
        self.all.iter().find(|each| each.ips.iter().any(|ip| ip.address == own)).map(|each| &*each.name)
    }

    /// The MTU of the interface by which a datagram from `own` leaves for `to`, as far as IP can use it.
    pub fn mtu_at(&self, own: IpAddr, to: SocketAddr) -> Option<u32> {
        let scope = if let SocketAddr::V6(to) = to { to.scope_id() } else { 0 };
        let has_it =
            |each: &&Interface| each.ips.iter().any(|ip| ip.address == own) && [0, each.index].contains(&scope);
        self.all.iter().find(has_it).map(|interface| interface.mtu.min(u16::MAX.into()))
    }

    /// The MTU towards an address beyond a gateway. `None`: the kernel would send to it through an
    /// interface that is not allowed, or cannot send to it.
    fn routed_mtu(&self, ip: IpAddr) -> Option<u32> {
        let fit = |interface: &Interface| {
            interface.ips.iter().chain(&interface.routes).filter(|net| net.covers(ip)).map(|net| net.prefix).max()
        };
        let best = self.all.iter().filter(|interface| !interface.loopback).filter_map(fit).max();
        let has_family = |interface: &&Interface| {
            let mut own = interface.ips.iter().map(|own| own.address).chain(self.routed_to_loopback());
            own.any(|own| own.is_ipv6() == ip.is_ipv6())
        };
        let ways = self.usable().filter(has_family).filter(|interface| fit(interface) == best && !is_link_local(ip));
        ways.map(|interface| interface.mtu).max()
    }

    /// Frames are tried on the interfaces that share a subnet with the peer's. Where either has no
    /// IP address to tell by, they are tried anyway, unless the peer is confined to one of its IP addresses.
    fn by_raw(&self, peer: &Address, mac: Mac, port: &Port, ports: &[Port]) -> Vec<Candidate> {
        let ip_of = |other: &Port| match other.locator {
            Locator::Ip(ip) if other.rail == port.rail => Some(ip),
            _ => None,
        };
        let ips: Vec<IpAddr> = ports.iter().filter_map(ip_of).collect();
        let may_share = |interface: &&Interface| {
            let is_untold = ips.is_empty() || (interface.ips.is_empty() && peer.confinement().is_none());
            is_untold || ips.iter().any(|&ip| is_on_link(interface, ip))
        };
        let interfaces = self.usable().filter(|interface| self.links.raw && interface.mac.is_some()).filter(may_share);
        let candidate = |interface: &Interface| Candidate {
            route: Route::Raw { interface: interface.index, mac, port: peer.id().raw_port() },
            max_packet: (interface.mtu.min(port.mtu.into()) as usize).saturating_sub(raw::PORTS).min(raw::MAX_PACKET),
            rail: port.rail.into(),
        };
        interfaces.map(candidate).collect()
    }
}

/// The `ports` that a session which is confined to `only` may use: that one, and frames on its wire.
fn within(ports: &[Port], only: Option<Locator>) -> Vec<Port> {
    let Some(only) = only else { return ports.to_vec() };
    let rail = ports.iter().find(|port| port.locator == only).map(|port| port.rail);
    let is_beside = |port: &Port| Some(port.rail) == rail && matches!(port.locator, Locator::Mac(_));
    ports.iter().filter(|port| port.locator == only || is_beside(port)).copied().collect()
}

fn is_on_link(interface: &Interface, address: IpAddr) -> bool {
    interface.ips.iter().any(|ip| ip.covers(address))
}

fn is_link_local(address: IpAddr) -> bool {
    matches!(address, IpAddr::V6(address) if address.is_unicast_link_local())
}

/// An address has room for only a few locators. The lower this is, the likelier an interface is
/// to lead to other hosts.
fn rank(interface: &Interface) -> u8 {
    let has_default_route = interface.routes.iter().any(|network| network.prefix == 0);
    match () {
        _ if has_default_route && interface.running => 0,
        _ if SELDOM.iter().any(|prefix| interface.name.starts_with(prefix)) => RANK_SELDOM,
        _ if !interface.running => 3,
        _ if interface.physical => 1,
        _ => 2,
    }
}
