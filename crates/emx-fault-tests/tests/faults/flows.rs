//! Networks that treat each flow apart, as bonds, ECMP and clouds do.

use crate::network::*;

const PORTS: &str = "EMX_PORTS=7000-7009";
const LARGE: usize = 4_000_000;

/// Lets in only those ports, and replies to what a host has sent.
fn add_firewall(network: &Network) {
    let rules = "ct state established,related accept; meta l4proto { udp, tcp } th dport != 7000-7009 drop";
    network
        .run("ab", &format!("nft 'table ip guard {{ chain in {{ type filter hook input priority 0; {rules}; }}; }}'"));
}

#[test]
fn a_flow_that_is_dropped_is_left_for_another() {
    let Some(network) = Network::new("") else { return };
    add_firewall(&network);
    for hosts in ["a", "b", "ab"] {
        let (mut a, _b) = network.stream(&format!("EMX_LINKS=udp {PORTS}"), 20_000);
        a.stall();
        network.filter(hosts, "eth0", "udp sport 7000-7009 drop");
        prompt(&format!("stall when the first flow dies towards {hosts}"), a.stall());
        network.filter(hosts, "eth0", "");
    }
}

#[test]
fn a_heavy_peer_is_spread_over_links_that_each_take_whole_flows() {
    let Some(network) = Network::new("") else { return };
    add_firewall(&network);
    // Four queues of 100 Mbit, chosen by two bits of the source port. Linux gives connections even ports.
    network.run(
        "a",
        "tc qdisc replace dev eth0 root handle 1: htb
         for n in 0 1 2 3; do
             tc class add dev eth0 parent 1: classid 1:1$n htb rate 100mbit quantum 1500
             tc filter add dev eth0 parent 1: protocol ip u32 match ip sport $((2 * n)) 6 flowid 1:1$n
         done",
    );
    let sent = || -> Vec<u64> {
        let all = network.run("a", "tc -s class show dev eth0 | awk '/Sent/ { print $2 }'");
        all.lines().map(|bytes| bytes.parse().unwrap()).collect()
    };
    for links in ["udp", "udp,tcp"] {
        let (mut a, _b) = network.stream(&format!("EMX_LINKS={links} {PORTS}"), LARGE);
        // Longer than a trial that fails.
        let is_spread = || {
            let before = sent();
            pause(300);
            sent().iter().zip(before).filter(|&(now, before)| now - before > 1_500_000).count() >= 2
        };
        println!("{links}: spread after {:.1?}", eventually("several links carry bodies", is_spread));
        prompt("the longest message", a.stall());
        // On a busy machine a connection may stall, and datagrams then serve for a while.
        eventually("the link for bodies carries most", || {
            let mut sent = || ["tcp", "udp"].map(|link| a.number(&format!("counter {link}_bytes_sent")));
            let before = sent();
            pause(100);
            let now = sent();
            (now[0] - before[0] > now[1] - before[1]) == (links != "udp")
        });
    }
}
