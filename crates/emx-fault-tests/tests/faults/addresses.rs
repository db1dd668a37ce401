//! Finding the paths to a peer, whatever the hosts' interfaces are, and whenever they come.

use crate::network::*;

/// Raw frames would hide a failure of UDP.
const UDP: &str = "EMX_LINKS=udp";

fn first_contact(what: &str, network: &Network, settings: &str) {
    let (mut a, mut b) = network.pair(settings);
    prompt(what, timed(|| pass(&mut a, &mut b, 0)));
    talk(&mut a, &mut b);
}

#[test]
fn the_one_way_is_found_among_many_interfaces_and_an_address_that_both_have() {
    let Some(network) = Network::new("") else { return };
    network.run(
        "ab",
        "ip address flush dev eth0
         dead_end() { ip link add $1 up type veth peer name end-$1; ip link set end-$1 up; ip address add $2/24 dev $1; }
         dead_end docker0 198.19.0.1; dead_end wg0 198.19.1.1
         for net in 2 3 4 5 6; do dead_end net$net 198.19.$net.$N; done
         ip link add top0 link eth0 up type macvlan; ip address add 198.18.0.$N/24 dev top0",
    );
    first_contact("first contact among 16 interfaces", &network, "");
}

#[test]
fn two_interfaces_on_one_subnet_are_both_used() {
    let Some(network) = Network::new("--rails 2 --rate 400mbit") else { return };
    network.run("ab", "ip address flush dev eth1; ip address add 198.18.0.1$N/24 dev eth1");
    // Each wire takes only its own two addresses, as a cloud's does.
    network.filter("ab", "eth0", "ip saddr != { 198.18.0.1, 198.18.0.2 } drop");
    network.filter("ab", "eth1", "ip saddr != { 198.18.0.11, 198.18.0.12 } drop");
    let (mut a, _b) = network.stream(UDP, 1 << 20);
    a.stall();
    let [first, second] = ["eth0", "eth1"].map(|device| network.sent(device));
    assert!(first.min(second) > (first + second) / 5, "{first} and {second} bytes");
    network.filter("ab", "eth0", "drop");
    prompt("stall when the first of two on a subnet dies", a.stall());
}

#[test]
fn ipv6_alone_is_enough_and_so_are_its_link_local_addresses() {
    let Some(network) = Network::new("") else { return };
    network.run("ab", "ip address flush dev eth0; ip address add fe80::$N/64 dev eth0 nodad");
    first_contact("first contact by link-local IPv6", &network, UDP);
    network.run("ab", "ip address add fd00::$N/64 dev eth0 nodad; ip address add fd00::1$N/64 dev eth0 nodad");
    first_contact("first contact by IPv6", &network, UDP);
}

/// Puts host `a` behind NAT that forgets after 2 s, at an address beyond `b`'s subnet. Each `zone` has a table of state and
/// ports of its own. One port would not do: a silent path tries other flows, and the first to send would keep it.
fn translate(network: &Network, zone: u16) {
    let ports = format!("{0}00-{0}99", 100 + zone);
    network.run("b", "ip route replace 198.19.0.1 via 198.18.0.1");
    let chain = |name, kind, priority, rule| format!("chain {name} {{ type {kind} priority {priority}; {rule}; }};");
    let chains = [
        chain("zone_in", "filter hook prerouting", "raw", format!("ct zone set {zone}")),
        chain("zone_out", "filter hook output", "raw", format!("ct zone set {zone}")),
        chain("hide", "nat hook postrouting", "srcnat", format!("meta l4proto udp snat to 198.19.0.1:{ports}")),
        chain("guard", "filter hook input", "filter", "ct state new drop".into()),
    ];
    network.run(
        "a",
        &format!(
            "nft 'add table ip nat; delete table ip nat; table ip nat {{ {} }}'
             echo 2 | tee /proc/sys/net/netfilter/nf_conntrack_udp_timeout*",
            chains.concat()
        ),
    );
}

#[test]
fn a_peer_behind_nat_is_followed_and_keeps_its_way_open() {
    let Some(network) = Network::new("") else { return };
    translate(&network, 1);
    let (mut a, mut b) = network.pair("EMX_LINKS=udp EMX_PEER_TIMEOUT=3");
    talk(&mut a, &mut b);
    pause(2500);
    prompt("a send to a peer behind NAT, after quiet", timed(|| pass(&mut b, &mut a, 8)));
    translate(&network, 2);
    prompt("a send to an idle peer that NAT has moved", timed(|| pass(&mut b, &mut a, 8)));
    a.ok("answer");
    b.ok("stream 100000");
    // More moves than a session has paths.
    let stalls = (3..37).map(|zone| {
        translate(&network, zone);
        b.stall()
    });
    prompt("longest stall when NAT moves a peer", stalls.max().unwrap());
}

#[test]
fn a_session_with_a_key_follows_nat_too() {
    let Some(network) = Network::new("") else { return };
    let key = format!("{}/faults-{}.key", env!("CARGO_TARGET_TMPDIR"), std::process::id());
    network.run("a", &format!("umask 077; echo emx-key:{} >'{key}'", "5a".repeat(32)));
    translate(&network, 1);
    let (mut a, _b) = network.stream(&format!("{UDP} EMX_KEY_FILE={key}"), 100_000);
    std::fs::remove_file(key).unwrap();
    a.stall();
    translate(&network, 2);
    prompt("stall when NAT moves a peer with a key", a.stall());
}

#[test]
fn only_the_side_behind_nat_can_begin() {
    let Some(network) = Network::new("") else { return };
    translate(&network, 1);
    let (mut a, mut b) = network.pair(UDP);
    b.ok("post-send 8");
    pause(100);
    a.ok("receive 8");

    let mut hasty = network.rank("b", "EMX_LINKS=udp EMX_PEER_TIMEOUT=0.3");
    hasty.add(&a);
    assert!(hasty.ask("send-sync 8").unwrap_err().contains("behind NAT"));
}

#[test]
fn replies_come_from_the_address_that_was_asked() {
    let Some(network) = Network::new("") else { return };
    translate(&network, 1);
    network.run("b", "ip link add inner0 up type veth peer name inner1; ip link set inner1 up; ip address add 198.19.1.1/24 dev inner0");
    network.run("a", "ip route add 198.19.1.1 via 198.18.0.2");
    network.filter("b", "eth0", "ip daddr 198.18.0.2 drop");
    first_contact("first contact through NAT with a second address", &network, UDP);
}

#[test]
fn a_link_that_comes_up_after_the_open_is_found() {
    let Some(network) = Network::new("") else { return };
    for (hosts, down, up) in [
        ("ab", "ip link set eth0 down", "ip link set eth0 up"),
        ("a", "ip address flush dev eth0", "ip address add 198.18.0.$N/24 dev eth0"),
    ] {
        network.run(hosts, down);
        let (mut a, mut b) = network.pair(UDP);
        a.start("send-sync 8");
        b.start("receive 8");
        pause(300);
        network.run(hosts, up);
        network.await_carrier("eth0");
        prompt(&format!("first contact after `{up}`"), timed(|| drop((a.outcome().unwrap(), b.outcome().unwrap()))));
        talk(&mut b, &mut a);
    }
}

#[test]
fn a_link_that_comes_up_after_the_handshake_is_used() {
    let Some(network) = Network::new("--rails 2 --rate 400mbit") else { return };
    network.run("ab", "ip address flush dev eth1; ip link set eth1 down");
    let (mut a, _b) = network.stream(UDP, 200_000);
    a.stall();
    network.run("ab", "ip address add 198.18.1.$N/24 dev eth1; ip link set eth1 up");
    network.await_carrier("eth1");
    prompt("until a new link is used", eventually("the new link is used", || network.sent("eth1") > 200_000));
    // A NIC cannot be deleted.
    network.run("a", "ip link delete eth0 || ip link set eth0 down");
    prompt("stall when the old link goes", a.stall());
    network.run("b", "ip address flush dev eth1; ip address add 198.18.1.7/24 dev eth1");
    prompt("stall when the peer's only address changes", a.stall());
}
