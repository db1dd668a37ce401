//! Routes between made-up hosts.

use emx_link::interfaces::Ip;
use emx_wire::{EndpointId, Secret};

use super::*;

/// A host with loopback and these interfaces: name, MTU and address, in a /24 or a /64.
fn host(id: u8, interfaces: &[(&str, u32, &str)]) -> Topology {
    let all = [("lo", 65_536, "127.0.0.1")].iter().chain(interfaces).zip(1..).map(|(&(name, mtu, ip), index)| {
        let address: IpAddr = ip.parse().unwrap();
        let ips = vec![Ip { address, prefix: if address.is_ipv4() { 24 } else { 64 } }];
        let mac = Some([2, 0, 0, 0, id, index as u8]);
        let (name, routes, loopback) = (name.into(), Vec::new(), index == 1);
        Interface { name, index, mtu, mac, ips, routes, loopback, running: true, enslaved: false, physical: true }
    });
    let links = Links { udp: true, tcp: true, raw: true, shm: true };
    Topology { v6: true, ..Topology::new(all.collect(), Interfaces::default(), links, HostId(id.into())) }
}

fn routes(from: &Topology, to: &Topology) -> Vec<String> {
    let address = Address::new(EndpointId(1), Secret([0; 12]), to.host, 7, &to.locators());
    from.candidates(&address, &to.ports()).iter().map(|each| format!("{} {}", each.route, each.max_packet)).collect()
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
    assert_eq!(routes(&a, &b), ["udp [2001:db8::2]:7 3952", "raw 02:00:00:00:02:03 1492", "udp 198.51.100.2:7 8972"]);
}

#[test]
fn frames_stay_off_the_trunk_under_a_vlan() {
    let [a, b] = [1, 2].map(|id| {
        let mut host = host(id, &[("trunk", 1500, "fe80::1"), ("vlan", 1500, &format!("192.0.2.{id}"))]);
        let mut all = host.all.clone();
        all[1].mac = all[2].mac;
        host.update(all);
        host
    });
    let address = Address::new(EndpointId(1), Secret([0; 12]), b.host, 7, &b.locators());
    let ways: Vec<_> = a.candidates(&address, &b.ports()).iter().map(|each| (each.route, each.rail)).collect();
    assert!(matches!(ways[..], [(Route::Udp(..), 0), (Route::Raw { interface: 3, .. }, 0)]), "{ways:?}");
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

/// The candidates by UDP, each with the address and interface that it leaves from.
fn pairs(from: &Topology, to: &Topology) -> Vec<String> {
    let address = Address::new(EndpointId(1), Secret([0; 12]), to.host, 7, &to.locators());
    let describe = |candidate: Candidate| {
        let Route::Udp(to, source) = candidate.route else { return None };
        let local = from.sources.local(source).map(|local| format!(" from {} on {}", local.address, local.interface));
        Some(format!("{to}{}", local.unwrap_or_default()))
    };
    from.candidates(&address, &to.ports()).into_iter().filter_map(describe).collect()
}

fn change(mut host: Topology, how: impl FnOnce(&mut Vec<Interface>)) -> Topology {
    let mut all = host.all.clone();
    how(&mut all);
    assert!(host.update(all));
    host
}

const DEFAULT_ROUTE: Ip = Ip { address: IpAddr::V4(Ipv4Addr::UNSPECIFIED), prefix: 0 };

#[test]
fn interfaces_on_one_subnet_are_paired() {
    let a = host(1, &[("eth0", 1500, "192.0.2.1"), ("eth1", 1500, "192.0.2.11")]);
    let b = host(2, &[("eth0", 1500, "192.0.2.2"), ("eth1", 1500, "192.0.2.12")]);
    let single = host(3, &[("eth0", 1500, "192.0.2.3")]);
    assert_eq!(pairs(&a, &b), ["192.0.2.2:7 from 192.0.2.1 on 2", "192.0.2.12:7 from 192.0.2.11 on 3"]);
    assert_eq!(pairs(&a, &single), ["192.0.2.3:7 from 192.0.2.1 on 2", "192.0.2.3:7 from 192.0.2.11 on 3"]);
    assert_eq!(pairs(&single, &a), ["192.0.2.1:7", "192.0.2.11:7"]);
    let unplugged = change(a, |all| all[1].running = false);
    assert_eq!(pairs(&unplugged, &single), ["192.0.2.3:7 from 192.0.2.11 on 3"]);
}

#[test]
fn the_kernel_chooses_the_source_wherever_it_would_choose_right() {
    let mut a = host(1, &[("eth0", 1500, "192.0.2.1"), ("eth1", 1500, "198.51.100.1")]);
    let [own, near, far] = ["192.0.2.1", "192.0.2.2", "203.0.113.9"].map(|ip| ip.parse().unwrap());
    assert!(!a.sources.matter);
    assert_eq!(a.sources.between(own, near), Source::ANY);
    a.sources.expect_routed_peers();
    assert!(a.sources.matter);
    let local = a.sources.local(a.sources.between(own, far)).unwrap();
    assert_eq!((local.address, local.interface), (own, 0));

    let mut single = host(1, &[("eth0", 1500, "192.0.2.1")]);
    single.sources.expect_routed_peers();
    assert_eq!((single.sources.matter, single.sources.between(own, far)), (false, Source::ANY));
}

#[test]
fn an_address_lists_the_default_route_and_hardware_first() {
    let names = ["docker0", "wg0", "flannel.1", "tap0", "zt0", "ens1", "br-lan"];
    let ips = [1, 2, 3, 4, 5, 6, 7].map(|net| format!("10.0.{net}.1"));
    let list: Vec<_> = names.iter().zip(&ips).map(|(&name, ip)| (name, 1500, &**ip)).collect();
    let a = change(host(1, &list), |all| {
        all.iter_mut().for_each(|interface| interface.physical = interface.name == "ens1");
        all[7].routes.push(DEFAULT_ROUTE);
    });
    assert_eq!(a.locators()[..3], [7, 6, 2].map(|net| Locator::Ip([10, 0, net, 1].into())));
}

#[test]
fn a_bond_or_vlan_stands_for_what_is_under_it() {
    let stack = |id, bond, vlan| {
        let list =
            [("eth0", 9000, "10.9.9.9"), ("eth1", 9000, "10.9.9.9"), ("bond0", 9000, bond), ("bond0.7", 1496, vlan)];
        change(host(id, &list), |all| {
            all[1..3].iter_mut().for_each(|port| (port.enslaved, port.ips) = (true, Vec::new()));
        })
    };
    assert_eq!(
        routes(&stack(1, "192.0.2.1", "198.51.100.1"), &stack(2, "192.0.2.2", "198.51.100.2")),
        ["udp 192.0.2.2:7 8972", "udp 198.51.100.2:7 1468", "raw 02:00:00:00:02:04 1492", "raw 02:00:00:00:02:05 1488"]
    );
}

#[test]
fn a_routed_address_takes_the_mtu_of_its_route_and_no_excluded_interface() {
    let a = host(1, &[("eth0", 1400, "192.0.2.1"), ("eth1", 9000, "198.51.100.1")]);
    let mut a = change(a, |all| all[1].routes.push(DEFAULT_ROUTE));
    let b = host(2, &[("eth0", 9000, "203.0.113.2")]);
    assert_eq!(routes(&a, &b), ["udp 203.0.113.2:7 1372"]);
    a.allowed = Interfaces::parse("eth1").unwrap();
    assert_eq!(routes(&a, &b), [""; 0]);
}

#[test]
fn link_local_addresses_serve_only_where_there_are_no_others() {
    let a = host(1, &[("eth0", 1500, "fe80::1"), ("eth1", 1500, "fe80::11")]);
    let b = host(2, &[("eth0", 1500, "fe80::2")]);
    assert_eq!(pairs(&a, &b), ["[fe80::2%2]:7", "[fe80::2%3]:7"]);
    let mixed = host(3, &[("eth0", 1500, "fe80::3"), ("eth1", 1500, "192.0.2.3")]);
    assert_eq!(mixed.locators(), [Locator::Ip([192, 0, 2, 3].into())]);
    assert!(mixed.bind_address().is_ipv4());
}

#[test]
fn an_address_on_loopback_is_reached_through_unnumbered_links() {
    let [a, b] = [1, 2].map(|id| {
        change(host(id, &[("eth0", 9000, "fe80::1")]), |all| {
            all[0].ips.push(Ip { address: [192, 0, 2, id].into(), prefix: 32 });
            all[1].routes.push(DEFAULT_ROUTE);
        })
    });
    assert!(routes(&a, &b).contains(&"udp 192.0.2.2:7 8972".into()), "{:?}", routes(&a, &b));
}
