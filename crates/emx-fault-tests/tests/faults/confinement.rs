//! Traffic stays on the network that the user named, and within what the host does to IP.

use crate::names::{check_fails, listener, nic_id, visit};
use crate::network::*;

const COUNT_ALL: &str = "meta protocol != { ip6, arp } counter";
const COUNT_FRAMES: &str = "ether type 0x88b5 counter";

/// Whether the counter on `device` has seen nothing, at either host.
fn is_silent(network: &Network, device: &str) -> bool {
    network.run("ab", &format!("nft list table netdev {device}")).matches("packets 0 ").count() == 2
}

fn until_raw(a: &mut Rank, b: &mut Rank) {
    eventually("raw frames are used", || {
        talk(a, b);
        a.ok("link") == "raw" && b.ok("link") == "raw"
    });
}

#[test]
fn a_connect_uses_only_the_network_that_it_named_and_a_full_address_uses_all() {
    let Some(network) = Network::new("--rails 2") else { return };
    // Frames could leave by an interface with no address, too.
    for (host, other, prepare) in [("host-b", "eth1", ""), ("198.18.1.2", "eth0", ""), ("host-b", "eth1", "flush")] {
        network.run("a", &format!("[ -z '{prepare}' ] || ip address flush dev eth1"));
        network.filter("ab", other, COUNT_ALL);
        let (mut client, mut server) = (network.rank("a", ""), listener(&network, "b", "", 0));
        visit(&mut client, &mut server, &format!("{host} 0"));
        until_raw(&mut client, &mut server);
        pass(&mut client, &mut server, 4 << 20);
        pass(&mut server, &mut client, 4 << 20);
        assert!(is_silent(&network, other), "{host}");
    }
    network.run("a", "ip address add 198.18.1.1/24 dev eth1");
    let (before, _ranks) = (["eth0", "eth1"].map(|device| network.sent(device)), network.stream("", 1 << 20));
    eventually("both are used", || (0..2).all(|rail| network.sent(&format!("eth{rail}")) > before[rail] + (1 << 20)));
}

#[test]
fn an_interface_that_either_end_excludes_carries_no_connect() {
    let Some(network) = Network::new("--rails 2") else { return };
    let (mut narrow, _wide) = (listener(&network, "b", "EMX_INTERFACES=eth1", 0), listener(&network, "b", "", 1));
    check_fails(&mut network.rank("a", ""), "host-b 0 7", &["Denied", "EMX_INTERFACES"]);
    let mut client = network.rank("a", "EMX_INTERFACES=eth1");
    check_fails(&mut client, "host-b 1 7", &["HostNotFound", "EMX_INTERFACES"]);
    visit(&mut client, &mut narrow, "198.18.1.2 0");
}

#[test]
fn raw_frames_do_not_go_round_a_firewall() {
    let Some(network) = Network::new("--rails 2") else { return };
    let wall = |rule| format!("nft 'table inet wall {{ chain in {{ type filter hook input priority 0; {rule}; }}; }}'");
    network.run("ab", &wall("iifname eth1 meta l4proto udp drop"));
    network.filter("ab", "eth1", COUNT_FRAMES);
    let (mut a, mut b) = network.pair("");
    until_raw(&mut a, &mut b);
    (0..20).for_each(|_| talk(&mut a, &mut b));
    assert!(is_silent(&network, "eth1"));

    network.run("b", &wall("meta l4proto udp drop"));
    let _server = listener(&network, "b", "", 0);
    let name = format!("{} 0 7", nic_id(&network, "eth0"));
    check_fails(&mut network.rank("a", "EMX_PEER_TIMEOUT=0.5"), &name, &["HostNotFound"]);
}

/// A route that takes less than its interface is how IPsec shows to a process without privilege.
#[test]
fn raw_frames_do_not_replace_a_route_that_wraps_its_packets() {
    let Some(network) = Network::new("--rails 2") else { return };
    network.run("ab", "ip address flush dev eth1; ip route add 198.18.0.$((3 - N)) dev eth0 mtu 1466");
    ["eth0", "eth1"].iter().for_each(|device| network.filter("ab", device, COUNT_FRAMES));
    let (mut a, _b) = network.stream("", 8);
    pause(500);
    a.stall();
    assert!(a.ok("link") == "udp" && is_silent(&network, "eth0") && is_silent(&network, "eth1"));
    network.run("ab", "ip route delete 198.18.0.$((3 - N))");
    eventually("raw frames are used", || a.ok("link") == "raw");
}

#[test]
fn the_lan_is_asked_only_for_a_name_with_no_dot_that_dns_does_not_know() {
    let Some(network) = Network::new("") else { return };
    let mut server = listener(&network, "b", "", 0);
    network.filter("ab", "eth0", "udp dport 17699 counter");
    let client = |hosts: &str| {
        let mut rank = network.rank("a", "RES_OPTIONS=timeout:1");
        rank.ok(&format!("resolve-by {hosts}"));
        rank
    };
    // The name server, which is host b, is silent for two seconds.
    network.run("b", "nft 'table inet wall { chain in { type filter hook input priority 0; udp dport 53 drop; }; }'");
    check_fails(&mut client("dns"), "host-b 0 7", &["HostNotFound", "DNS has failed"]);
    check_fails(&mut client("files"), "host-b.prod.example 0 7", &["HostNotFound", "no such name"]);
    assert!(is_silent(&network, "eth0"));
    visit(&mut client("files"), &mut server, "host-b 0");
}
