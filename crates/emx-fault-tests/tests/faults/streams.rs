//! The TCP link, and networks that pass only one of TCP and UDP.

use crate::network::*;

const IP_ONLY: &str = "EMX_LINKS=udp,tcp";
const LARGE: usize = 1_000_000;

fn await_bytes(rank: &mut Rank, link: &str) {
    let mut sent = || rank.number(&format!("counter {link}_bytes_sent"));
    let before = sent();
    eventually(&format!("{link} carries bodies"), || sent() > before + 10 * LARGE as u64);
}

#[test]
fn large_bodies_take_tcp_and_leave_it_while_it_is_stalled_or_reset() {
    let Some(network) = Network::new("") else { return };
    let (mut a, _b) = network.stream(IP_ONLY, LARGE);
    for verdict in ["drop", "reject with tcp reset"] {
        await_bytes(&mut a, "tcp");
        assert_eq!(a.ok("link"), "udp");
        a.stall();
        let chain = format!("chain in {{ type filter hook input priority 0; meta l4proto tcp {verdict}; }}");
        network.run("b", &format!("nft 'table ip guard {{ {chain}; }}'"));
        prompt(&format!("stall when TCP meets `{verdict}`"), a.stall());
        await_bytes(&mut a, "udp");
        network.run("b", "nft delete table ip guard");
    }
}

#[test]
fn a_job_runs_where_only_one_of_tcp_and_udp_passes() {
    let Some(network) = Network::new("") else { return };
    for (blocked, left) in [("udp", "tcp"), ("tcp", "udp")] {
        network.filter("ab", "eth0", &format!("meta l4proto {blocked} drop"));
        let (mut a, mut b) = network.pair(IP_ONLY);
        (0..3).for_each(|_| talk(&mut a, &mut b));
        assert_eq!([a.ok("link"), b.ok(&format!("counter {blocked}_bytes_received"))], [left, "0"]);
    }
}

#[test]
fn a_job_goes_on_by_tcp_when_udp_stops_passing() {
    let Some(network) = Network::new("") else { return };
    let (mut a, _b) = network.stream(IP_ONLY, 8);
    a.stall();
    network.filter("ab", "eth0", "meta l4proto udp drop");
    prompt("stall when UDP vanishes", a.stall());
    assert_eq!(a.ok("link"), "tcp");
}

#[test]
fn large_bodies_take_tcp_where_their_pages_cannot_be_lent() {
    let Some(network) = Network::new("") else { return };
    let (mut a, mut b) = (network.process("a", IP_ONLY), network.rank("b", IP_ONLY));
    a.ok("forbid-vmsplice");
    a.address = a.ok("open");
    network.run("b", "ethtool -K eth0 sg off");
    a.add(&b);
    b.add(&a);
    eventually("TCP carries bodies both ways", || {
        pass(&mut a, &mut b, 4 * LARGE);
        pass(&mut b, &mut a, 4 * LARGE);
        // Lending is first tried after 16 MiB.
        [&mut a, &mut b].into_iter().all(|rank| rank.number("counter tcp_bytes_received") > 24 * LARGE as u64)
    });
    assert_eq!([a, b].map(|mut rank| rank.number("counter dropped_corrupt")), [0, 0]);
}

#[test]
fn a_close_waits_for_a_dropped_send_for_as_long_as_tcp_carries_it() {
    let Some(network) = Network::new("--rate 100mbit") else { return };
    let (mut a, mut b) = network.pair(&format!("{IP_ONLY} EMX_PEER_TIMEOUT=1"));
    eventually("TCP carries bodies", || {
        b.start(&format!("receive {LARGE}"));
        a.ok(&format!("send {LARGE}"));
        b.outcome().unwrap();
        a.number("counter tcp_bytes_sent") > LARGE as u64
    });
    // It takes three timeouts. The rank drops its request for the next one.
    b.start(&format!("receive {}", 36 * LARGE));
    a.ok(&format!("post-send {}", 36 * LARGE));
    a.ok("post-send 8");
    a.ok("close");
    b.outcome().unwrap();
}
