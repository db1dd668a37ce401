//! This host's interfaces, and the routes over them that may reach a peer.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use emx_link::interfaces::{Interface, Ip};
use emx_link::raw;
use emx_proto::{Candidate, Route};
use emx_wire::{Address, HostId, Locator, Mac, Port};

use crate::settings::{Interfaces, Links};

/// The most that UDP takes in one datagram, which loopback carries whole.
const LOOPBACK_PACKET: usize = 65_507;
/// Routed addresses most likely share the way to the gateway, so they count as one rail.
const ROUTED: u32 = 256;
/// An address has room for only a few locators. Interfaces with these names seldom lead to other
/// hosts, so they come last.
const SELDOM: [&str; 11] = ["docker", "br-", "virbr", "veth", "cni", "podman", "lxc", "lxd", "cali", "kube", "tun"];

#[derive(Debug)]
pub(crate) struct Topology {
    pub all: Vec<Interface>,
    pub allowed: Interfaces,
    /// The links that this endpoint has.
    pub links: Links,
    pub host: HostId,
    /// Whether the UDP socket takes IPv6.
    pub v6: bool,
}

impl Topology {
    /// The interfaces that may lead to other hosts.
    fn usable(&self) -> impl Iterator<Item = &Interface> + Clone {
        self.all.iter().filter(|each| !each.loopback && !each.enslaved && self.allowed.allows(&each.name))
    }

    /// The address for the UDP socket. An IPv6 socket is slower for IPv4, so only a host with IPv6 gets one.
    pub fn bind_address(&self) -> IpAddr {
        if self.usable().flat_map(|each| &each.ips).any(|ip| ip.address.is_ipv6()) {
            Ipv6Addr::UNSPECIFIED.into()
        } else if self.usable().next().is_none() && self.allowed != Interfaces::default() {
            Ipv4Addr::LOCALHOST.into()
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
            let seldom = !interface.running || SELDOM.iter().any(|prefix| interface.name.starts_with(prefix));
            let mtu = interface.mtu.try_into().unwrap_or(u16::MAX);
            for (nth, locator) in ips.map(|ip| Locator::Ip(ip.address)).enumerate().chain(mac.map(|mac| (1, mac))) {
                ports.push(((seldom, nth), Port { rail, mtu, locator }));
            }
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
        let mut routes = if peer.host() == self.host || (all_own && !listed.is_empty()) {
            self.within_host(peer)
        } else {
            Vec::new()
        };
        let ports = if ports.is_empty() { &listed } else { ports };
        // An address that both hosts have, such as a container bridge's, leads back here.
        for port in ports.iter().filter(|port| !self.is_own(port.locator)) {
            match port.locator {
                Locator::Ip(ip) => routes.extend(self.by_udp(SocketAddr::new(ip, peer.port()), port)),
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
            .then_some((Route::Udp((Ipv4Addr::LOCALHOST, peer.port()).into()), packet));
        [shm, udp, raw]
            .into_iter()
            .flatten()
            .map(|(route, max_packet)| Candidate { route, max_packet, rail: ROUTED + 1 })
            .collect()
    }

    fn by_udp(&self, to: SocketAddr, port: &Port) -> Option<Candidate> {
        let is_near = |interface: &&Interface| is_on_link(interface, to.ip());
        let has_family = |interface: &&Interface| interface.ips.iter().any(|ip| ip.address.is_ipv6() == to.is_ipv6());
        let (mtu, rail) = match self.usable().find(is_near) {
            _ if !self.links.udp || to.port() == 0 || (to.is_ipv6() && !self.v6) => return None,
            Some(interface) => (interface.mtu, port.rail.into()),
            // The kernel would send it through an interface that is not allowed.
            None if self.all.iter().any(|interface| !interface.loopback && is_near(&interface)) => return None,
            None => (self.usable().filter(has_family).map(|interface| interface.mtu).max()?, ROUTED),
        };
        let headers = if to.is_ipv6() { 48 } else { 28 };
        Some(Candidate {
            route: Route::Udp(to),
            max_packet: (mtu.min(port.mtu.into()) as usize).saturating_sub(headers),
            rail,
        })
    }

    /// Frames are tried on the interfaces that share a subnet with the peer's. Where either has no
    /// IP address to tell by, they are tried anyway.
    fn by_raw(&self, peer: &Address, mac: Mac, port: &Port, ports: &[Port]) -> Vec<Candidate> {
        let ip_of = |other: &Port| match other.locator {
            Locator::Ip(ip) if other.rail == port.rail => Some(ip),
            _ => None,
        };
        let ips: Vec<IpAddr> = ports.iter().filter_map(ip_of).collect();
        let may_share = |interface: &&Interface| {
            ips.is_empty() || interface.ips.is_empty() || ips.iter().any(|&ip| is_on_link(interface, ip))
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

fn is_on_link(interface: &Interface, address: IpAddr) -> bool {
    interface.ips.iter().any(|&Ip { address: own, prefix }| match (own, address) {
        (IpAddr::V4(own), IpAddr::V4(other)) => (own.to_bits() ^ other.to_bits()).leading_zeros() >= prefix.into(),
        (IpAddr::V6(own), IpAddr::V6(other)) => (own.to_bits() ^ other.to_bits()).leading_zeros() >= prefix.into(),
        _ => false,
    })
}

#[cfg(test)]
mod tests {
    use emx_wire::{EndpointId, Secret};

    use super::*;

    /// A host with loopback and these interfaces: name, MTU and address, in a /24 or a /64.
    fn host(id: u8, interfaces: &[(&str, u32, &str)]) -> Topology {
        let all = [("lo", 65_536, "127.0.0.1")].iter().chain(interfaces).zip(1..).map(|(&(name, mtu, ip), index)| {
            let address: IpAddr = ip.parse().unwrap();
            let ips = vec![Ip { address, prefix: if address.is_ipv4() { 24 } else { 64 } }];
            let mac = Some([2, 0, 0, 0, id, index as u8]);
            Interface { name: name.into(), index, mtu, mac, ips, loopback: index == 1, running: true, enslaved: false }
        });
        let links = Links { udp: true, raw: true, shm: true };
        Topology { all: all.collect(), allowed: Interfaces::default(), links, host: HostId(id.into()), v6: true }
    }

    fn routes(from: &Topology, to: &Topology) -> Vec<String> {
        let address = Address::new(EndpointId(1), Secret([0; 12]), to.host, 7, &to.locators());
        from.candidates(&address, &to.ports())
            .iter()
            .map(|each| format!("{} {}", each.route, each.max_packet))
            .collect()
    }

    #[test]
    fn an_address_that_both_hosts_have_is_not_tried() {
        let a = host(1, &[("docker0", 1500, "198.51.100.1"), ("eth0", 1500, "192.0.2.1")]);
        let mut b = host(2, &[("docker0", 1500, "198.51.100.1"), ("eth0", 1500, "192.0.2.2")]);
        b.links.raw = false;
        assert_eq!(routes(&a, &b), ["udp 192.0.2.2:7 1472"]);
    }

    #[test]
    fn each_rail_gets_its_own_mtu_and_frames_stay_on_their_subnet() {
        let a = host(1, &[("eth0", 9000, "192.0.2.1"), ("eth1", 9000, "2001:db8::1")]);
        let b = host(2, &[("eth0", 9000, "198.51.100.2"), ("eth1", 4000, "2001:db8::2")]);
        assert_eq!(
            routes(&a, &b),
            ["udp [2001:db8::2]:7 3952", "raw 02:00:00:00:02:03 1492", "udp 198.51.100.2:7 8972"]
        );
    }

    #[test]
    fn a_peer_on_this_host_is_reached_without_the_network() {
        let a = host(1, &[("eth0", 1500, "192.0.2.1")]);
        assert_eq!(routes(&a, &a), ["shared memory 32832", "udp 127.0.0.1:7 65507"]);
    }

    #[test]
    fn an_excluded_interface_is_not_used() {
        let mut a = host(1, &[("eth0", 1500, "192.0.2.1"), ("eth1", 1500, "198.51.100.1")]);
        let b = host(2, &[("eth0", 1500, "192.0.2.2"), ("eth1", 1500, "198.51.100.2")]);
        a.allowed = Interfaces::parse("^eth0").unwrap();
        assert_eq!(routes(&a, &b), ["udp 198.51.100.2:7 1472", "raw 02:00:00:00:02:03 1492"]);
    }
}
