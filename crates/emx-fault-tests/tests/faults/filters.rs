//! Networks that drop some of what they are given, and say nothing.

use crate::network::*;

const NO_RAW_FRAMES: &str = "meta protocol != { ip, ip6, arp } drop";
const NO_TCP: &str = "EMX_LINKS=udp,raw";

#[test]
fn raw_frames_that_are_filtered_are_done_without() {
    let Some(network) = Network::new("") else { return };
    network.filter("ab", "eth0", NO_RAW_FRAMES);
    let (mut a, _b) = network.stream("", 8);
    pause(200);
    prompt("stall with raw frames filtered from the start", a.stall());
    assert_eq!(a.ok("link"), "udp");
    network.filter("ab", "eth0", "");
    prompt("until raw frames are used", eventually("raw frames are used", || a.ok("link") == "raw"));
    a.stall();
    network.filter("b", "eth0", NO_RAW_FRAMES);
    prompt("stall when raw frames vanish one way", a.stall());
    assert_eq!(a.ok("link"), "udp");
}

#[test]
fn batches_that_are_dropped_or_refused_are_done_without() {
    let Some(network) = Network::new("") else { return };
    // A veth hands a batch over whole.
    network.filter("b", "eth0", "meta length > 1600 drop");
    prompt("stall when batches vanish", network.stream(NO_TCP, 200_000).0.stall());
    network.filter("b", "eth0", "");
    // Older kernels refuse a batch for an interface that makes no checksums.
    network.run("a", "ethtool -K eth0 tx off");
    prompt("stall without offloads", network.stream(NO_TCP, 200_000).0.stall());
    network.run(
        "a",
        "nft 'table ip guard { chain out { type filter hook output priority 0; meta length > 1600 drop; }; }'",
    );
    prompt("stall when the sender's own kernel refuses batches", network.stream(NO_TCP, 200_000).0.stall());
}

#[test]
fn large_frames_that_vanish_are_resent_smaller_and_tried_again() {
    let Some(network) = Network::new("--mtu 9000 --no-offloads") else { return };
    network.filter("ab", "eth0", "meta length > 1500 drop");
    let (mut a, _b) = network.stream(NO_TCP, 100_000);
    prompt("stall when jumbo frames vanish from the start", a.stall());
    network.filter("ab", "eth0", "meta length > 8000 counter");
    let large_again = || !network.run("b", "nft list table netdev eth0").contains("packets 0 ");
    println!("until jumbo frames return: {:.1?}", eventually("jumbo frames are tried again", large_again));
    a.stall();
    network.filter("ab", "eth0", "meta length > 1280 drop");
    prompt("stall when all above 1280 bytes vanishes in mid-job", a.stall());
}

#[test]
fn an_mtu_that_is_lowered_at_one_end_is_followed() {
    let Some(network) = Network::new("--mtu 9000 --no-offloads") else { return };
    let (mut a, _b) = network.stream(NO_TCP, 100_000);
    a.stall();
    for (host, mtu) in [("b", 1500), ("a", 1300)] {
        network.run(host, &format!("ip link set eth0 mtu {mtu}"));
        prompt(&format!("stall when {host}'s MTU falls to {mtu}"), a.stall());
    }
}

#[test]
fn a_link_that_dies_in_silence_is_left_and_used_again() {
    let Some(network) = Network::new("--rails 2 --rate 1gbit") else { return };
    let (mut a, _b) = network.stream("", 200_000);
    eventually("raw frames are used", || a.ok("link") == "raw");
    for (device, hosts) in [("eth0", "ab"), ("eth1", "ab"), ("eth0", "a"), ("eth1", "b")] {
        a.stall();
        network.filter(hosts, device, "drop");
        prompt(&format!("stall when {device} dies towards {hosts}"), a.stall());
        network.filter(hosts, device, "");
        let before = network.sent(device);
        prompt(
            "until it is used again",
            eventually("the link is used again", || network.sent(device) > before + (1 << 20)),
        );
    }
}

#[test]
fn a_firewall_is_passed_by_its_open_ports_and_named_otherwise() {
    let Some(network) = Network::new("") else { return };
    let closed = "meta l4proto { udp, tcp } th dport != 7000-7009 th sport != 7000-7009";
    for verdict in ["drop", "reject"] {
        network.filter("ab", "eth0", NO_RAW_FRAMES);
        let chain = format!("chain in {{ type filter hook input priority 0; {closed} {verdict}; }}");
        network.run("ab", &format!("nft 'add table ip guard; delete table ip guard; table ip guard {{ {chain}; }}'"));
        let (mut a, mut b) = network.pair("EMX_PORTS=7000-7009");
        talk(&mut a, &mut b);
        let (mut a, _b) = network.pair("EMX_PORTS=7100-7109 EMX_PEER_TIMEOUT=0.5");
        let error = a.ask("send-sync 8").unwrap_err();
        assert!(error.starts_with("Unreachable") && error.contains("198.18.0.2:7100"), "{error}");
        a.check_told(&["198.18.0.2:7100", "firewall", "EMX_PORTS"]);
    }
}

#[test]
fn an_interface_that_is_not_chosen_carries_nothing() {
    let Some(network) = Network::new("--rails 2") else { return };
    // Only `a` has the setting, and its default route is on the interface that it must not use.
    network.run("a", "ip route add default via 198.18.0.2");
    network.filter("ab", "eth0", "meta protocol != { ip6, arp } counter");
    for choice in ["eth1", "^eth0"] {
        let (mut a, mut b) = (network.rank("a", &format!("EMX_INTERFACES={choice}")), network.rank("b", ""));
        a.add(&b);
        b.add(&a);
        talk(&mut a, &mut b);
        eventually("raw frames are used", || {
            talk(&mut a, &mut b);
            a.ok("link") == "raw"
        });
    }
    assert_eq!(network.run("ab", "nft list table netdev eth0").matches("packets 0 ").count(), 2);
}
