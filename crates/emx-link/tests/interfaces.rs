//! Interfaces, the host's identity and random bytes.

use emx_link::interfaces::{self, Ip};
use emx_testkit::{in_namespace, ip};

#[test]
fn a_namespace_lists_its_own_interfaces_that_are_up() {
    in_namespace(|| {
        ip("link add name a address 02:00:00:00:00:01 mtu 9000 type veth peer name b");
        ip("address add 10.9.0.1/24 dev a");
        ip("address add 10.9.1.1 peer 10.9.1.2 dev a");
        ip("address add fd09::1/64 dev a nodad");
        ip("address add fe80::1/64 dev a nodad");
        // Without a carrier, this one stays tentative.
        ip("address add fd09::2/64 dev a");
        ip("link set dev a up");
        let [lo, a] = &interfaces::list().unwrap()[..] else { panic!("expected lo and a") };
        assert_eq!((&*lo.name, lo.index, lo.mac, lo.loopback, lo.running), ("lo", 1, Some([0; 6]), true, true));
        assert_eq!((&*a.name, a.mtu, a.mac), ("a", 9000, Some([2, 0, 0, 0, 0, 1])));
        assert_eq!((a.loopback, a.running, a.enslaved), (false, false, false));
        let ips = [("10.9.0.1", 24), ("10.9.1.1", 32), ("fd09::1", 64), ("fe80::1", 64)];
        assert_eq!(a.ips, ips.map(|(address, prefix)| Ip { address: address.parse().unwrap(), prefix }));
    });
}

#[test]
fn a_watch_hears_of_changes_and_sees_where_the_routes_lead() {
    in_namespace(|| {
        ip("link add name a type veth peer name b");
        let mut watch = interfaces::Watch::open().unwrap();
        assert_eq!((watch.list().unwrap().len(), watch.changed()), (1, false));
        ip("address add 10.9.0.1/24 dev a");
        assert!(watch.changed());
        assert!(!watch.list().unwrap()[1].running);
        ip("link set dev a up");
        ip("route add default via 10.9.0.2");
        ip("link add name m link a up type macvlan");
        // The notices are still unread, and must not pass for rows.
        let [_, a, m] = &watch.list().unwrap()[..] else { panic!("expected lo, a and m") };
        assert_eq!(a.routes, [Ip { address: [0; 4].into(), prefix: 0 }]);
        assert_eq!((a.physical, m.physical, watch.changed()), (false, true, true));
    });
}

#[test]
fn a_list_may_span_many_datagrams() {
    in_namespace(|| {
        for pair in 0..40 {
            ip(&format!("link add a{pair} up type veth peer name b{pair}"));
        }
        assert_eq!(interfaces::list().unwrap().len(), 41);
    });
}

#[test]
fn the_host_id_is_steady_and_differs_between_namespaces() {
    let outside = interfaces::host_id();
    assert_eq!(std::thread::spawn(interfaces::host_id).join().unwrap(), outside);
    in_namespace(|| assert_ne!(interfaces::host_id(), outside));
}

#[test]
fn random_bytes_fill_the_whole_buffer() {
    let mut bytes = vec![0; 1 << 16];
    interfaces::random(&mut bytes).unwrap();
    assert!(bytes.chunks(16).all(|chunk| chunk != [0; 16]));
}

#[test]
fn a_route_may_have_several_gateways_and_those_of_the_other_family() {
    in_namespace(|| {
        ip("link add name a up type veth peer name b");
        ip("link set dev b up");
        ip("route add 10.1.0.0/16 via inet6 fe80::1 dev a");
        ip("route add 10.2.0.0/24 nexthop via inet6 fe80::1 dev a nexthop via inet6 fe80::2 dev b");
        let prefixes = |name| {
            let interface = interfaces::list().unwrap().into_iter().find(|each| each.name == name).unwrap();
            interface.routes.iter().map(|network| network.prefix).collect::<Vec<_>>()
        };
        assert_eq!([prefixes("a"), prefixes("b")], [vec![16, 24], vec![24]]);
    });
}
