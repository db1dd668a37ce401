//! Finding a listener by name, on networks with and without IP addresses.

use crate::network::{Network, PROMPT, Rank, eventually, pass, talk, timed};

/// The hosts' list still has both names, with addresses that now lead nowhere.
const NO_IP: &str = "ip address flush dev eth0; ip link set lo down
    for file in /proc/sys/net/ipv6/conf/*/disable_ipv6; do [ ! -e $file ] || echo 1 >$file; done";

pub fn listener(network: &Network, host: &str, settings: &str, number: u16) -> Rank {
    let mut rank = network.process(host, settings);
    rank.ok(&format!("listen {number}"));
    rank
}

/// Connects, and passes a small message and a large one each way.
#[track_caller]
pub fn visit(client: &mut Rank, server: &mut Rank, name: &str) {
    client.ok(&format!("connect {name} 7"));
    server.ok("accept");
    talk(client, server);
}

#[track_caller]
pub fn check_fails(client: &mut Rank, name: &str, words: &[&str]) {
    let error = client.ask(&format!("connect {name}")).unwrap_err();
    assert!(words.iter().all(|word| error.contains(word)), "{error}");
}

pub fn nic_id(network: &Network, device: &str) -> String {
    network.run("b", &format!("cat /sys/class/net/{device}/address")).trim().into()
}

#[test]
fn hosts_with_no_ip_address_meet_by_name_and_move_bulk() {
    let Some(network) = Network::new("") else { return };
    network.run("ab", NO_IP);
    // More than would get the raw link where there is UDP.
    let mut servers: Vec<Rank> = (0..10).map(|number| listener(&network, "b", "", number)).collect();
    let mut clients = [listener(&network, "a", "", 0), network.rank("a", ""), network.rank("b", "")];
    let hosts = ["host-b:0".into(), nic_id(&network, "eth0"), "HOST-B".into()];
    for (number, server) in servers.iter_mut().enumerate() {
        visit(&mut clients[number % 3], server, &format!("{} {number}", hosts[number / 3 % 3]));
    }
    assert_eq!(servers[9].ok("peer-name"), "endpoint 0 of host-a:0");
    pass(&mut clients[0], &mut servers[9], 32 << 20);
    assert!(clients[0].number("counter raw_bytes_sent") > 32 << 20);

    check_fails(&mut clients[0], "host-b 3 8", &["WrongKey"]);
    check_fails(&mut clients[0], "host-b 10 7", &["NoSuchEndpoint"]);
    check_fails(&mut clients[0], "host-b:1 10 7", &["HostNotFound", "no such board"]);
    check_fails(&mut clients[0], "02:00:00:00:00:01 0 7", &["HostNotFound"]);

    drop(servers);
    visit(&mut clients[0], &mut listener(&network, "b", "", 9), "host-b 9");
}

#[test]
fn a_host_with_no_ip_address_reaches_one_that_has_one_through_loss() {
    let Some(network) = Network::new("--loss 10") else { return };
    network.run("a", NO_IP);
    let (mut a, mut b) = (listener(&network, "a", "", 0), listener(&network, "b", "", 0));
    visit(&mut a, &mut b, "host-b 0");
    visit(
        &mut network.rank("b", ""),
        &mut a,
        &format!("{} 0", network.run("a", "cat /sys/class/net/eth0/address").trim()),
    );
}

#[test]
fn udp_alone_finds_a_listener_and_broadcasts_only_for_a_nic_id() {
    let Some(network) = Network::new("--rails 2") else { return };
    network.run("a", "ip address add fd00::1/64 dev eth0 nodad");
    network.run("b", "ip address add fd00::2/64 dev eth0 nodad");
    let broadcasts = "ether type 0x88b6 counter; udp dport 17699 meta pkttype != host counter";
    network.filter("b", "eth0", broadcasts);
    let has_broadcast = || network.run("b", "nft list ruleset").matches("packets 0 ").count() < 2;

    let (mut a, mut b) = network.pair("");
    talk(&mut a, &mut b);
    let mut server = listener(&network, "b", "EMX_LINKS=udp", 5);
    for host in ["host-b", "host-b:1", "198.18.1.2", "[fd00::2]:0"] {
        visit(&mut network.rank("a", ""), &mut server, &format!("{host} 5"));
    }
    check_fails(&mut a, "host-b 6 7", &["NoSuchEndpoint"]);
    assert!(!has_broadcast());

    visit(&mut network.rank("a", "EMX_LINKS=udp"), &mut server, &format!("{} 5", nic_id(&network, "eth1")));
    assert!(has_broadcast());

    drop(server);
    assert!(timed(|| check_fails(&mut a, "host-b 5 7", &["NoSuchEndpoint"])) < PROMPT);
    network.filter("b", "eth0", "udp dport 17699-17800 drop");
    check_fails(&mut network.rank("a", "EMX_PEER_TIMEOUT=0.2"), "host-b 5 7", &["TimedOut", "UDP port 17705"]);
}

#[test]
fn link_local_addresses_serve_with_no_raw_frames() {
    let Some(network) = Network::new("") else { return };
    network.run("ab", "ip address flush dev eth0; ip address add fe80::$N/64 dev eth0 nodad");
    let mut server = listener(&network, "b", "EMX_LINKS=udp", 0);
    for host in ["host-b:0", "fe80::2", &nic_id(&network, "eth0")] {
        visit(&mut network.rank("a", "EMX_LINKS=udp"), &mut server, &format!("{host} 0"));
    }
}

#[test]
fn a_listener_is_found_on_a_link_that_comes_up_later() {
    let Some(network) = Network::new("") else { return };
    network.run("ab", NO_IP);
    network.run("b", "ip link set eth0 down");
    let (mut client, mut server) = (network.rank("a", ""), listener(&network, "b", "", 0));
    network.run("b", "ip link set eth0 up");
    eventually("it connects", || client.ask("connect host-b 0 7").is_ok());
    server.ok("accept");
    talk(&mut client, &mut server);
}
