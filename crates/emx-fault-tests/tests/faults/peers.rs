//! Peers that die, and peers that only seem to.

use crate::network::*;

/// Waits for a receive, or for a send, to fail.
#[track_caller]
fn fails(rank: &mut Rank, order: &str) {
    let error = rank.ask(order).unwrap_err();
    assert!(error.starts_with("Unreachable"), "{error}");
}

#[test]
fn a_killed_peer_fails_its_operations_at_once_and_no_others() {
    let Some(network) = Network::new("") else { return };
    for (host, way) in [("b", "udp 198.18.0.2:"), ("a", "shared memory")] {
        let (mut a, mut other) = (network.rank("a", ""), network.rank("b", ""));
        let mut victim = network.rank(host, "");
        a.add(&victim);
        victim.add(&a);
        eventually("the fastest link is used", || {
            talk(&mut a, &mut victim);
            a.ok("link") != "udp"
        });
        a.ok("post-receive 8");
        drop(victim);
        prompt(&format!("until a send to a killed peer on {host} fails"), timed(|| fails(&mut a, "send-sync 1000000")));
        fails(&mut a, "wait-receive");
        a.check_told(&[&format!("on host-{host} "), way]);
        a.add(&other);
        other.add(&a);
        talk(&mut a, &mut other);
    }
}

#[test]
fn a_receive_from_a_dead_peer_fails_but_one_from_any_source_waits() {
    let Some(network) = Network::new("") else { return };
    for (host, settings) in [("b", "EMX_LINKS=udp"), ("a", "")] {
        let (mut a, mut victim) = (network.rank("a", settings), network.rank(host, settings));
        a.add(&victim);
        victim.add(&a);
        talk(&mut a, &mut victim);
        victim.ok("send-series 40");
        a.ok("receive-series 4");
        victim.start("exit");
        assert!(victim.ended());
        a.ok("receive-series 36");
        a.ok("post-receive-any 8");
        prompt(&format!("until a receive from a dead peer on {host} fails"), timed(|| fails(&mut a, "receive 8")));
        let mut other = network.rank("b", "");
        other.add(&a);
        other.ok("send-sync 8");
        a.ok("wait-receive");
    }
}

#[test]
fn a_peer_that_was_never_heard_from_is_missed_at_once() {
    let Some(network) = Network::new("") else { return };
    for host in ["b", "a"] {
        let mut a = network.rank("a", "");
        a.add(&network.rank(host, ""));
        prompt(&format!("until a receive from an absent peer on {host} fails"), timed(|| fails(&mut a, "receive 8")));
        a.check_told(&["is not at any of these addresses"]);
    }
}

#[test]
fn a_peer_that_is_restarted_on_its_port_is_not_taken_for_the_old_one() {
    let Some(network) = Network::new("") else { return };
    network.filter("a", "eth0", "meta l4proto icmp drop");
    let (mut a, mut old) = network.pair("EMX_PORTS=7000-7000");
    let mut late = network.rank("a", "");
    late.add(&old);
    talk(&mut a, &mut old);
    drop(old);
    let mut new = network.rank("b", "EMX_PORTS=7000-7000");
    new.ok("post-receive-any 9");
    prompt("until a send to a restarted peer fails", timed(|| fails(&mut a, "send-sync 8")));
    prompt("until a first send to it fails", timed(|| fails(&mut late, "send-sync 8")));
    a.check_told(&["on host-b ", "198.18.0.2:7000"]);
    a.add(&new);
    a.ok("send-sync 9");
    new.ok("wait-receive");
}

#[test]
fn a_peer_that_is_cut_off_fails_within_the_timeout() {
    let Some(network) = Network::new("") else { return };
    let (mut a, mut b) = network.pair("EMX_PEER_TIMEOUT=1.5");
    talk(&mut a, &mut b);
    network.filter("ab", "eth0", "drop");
    b.start("send-sync 1000000");
    let time = timed(|| fails(&mut a, "receive 8"));
    prompt("until a peer that is cut off is given up, with a timeout of 1.5 s", time);
    assert!(time.as_secs() >= 1 && b.outcome().is_err());
    a.check_told(&["on host-b ", "198.18.0.2:", "EMX_PEER_TIMEOUT"]);
    b.check_told(&["on host-a ", "198.18.0.1:"]);
}

#[test]
fn a_firewall_that_rejects_one_link_does_not_pass_for_a_death() {
    let Some(network) = Network::new("--rails 2") else { return };
    let (mut a, b) = network.stream("EMX_LINKS=udp", 200_000);
    eventually("both links are used", || network.sent("eth0").min(network.sent("eth1")) > 1 << 20);
    b.signal(libc::SIGSTOP);
    network.run("b", "nft 'table ip guard { chain in { type filter hook input priority 0; iifname eth0 reject; }; }'");
    pause(600);
    b.signal(libc::SIGCONT);
    a.stall();
    assert_eq!(a.told(), [""; 0]);
}

#[test]
fn a_rank_that_computes_is_not_taken_for_dead() {
    let Some(network) = Network::new("") else { return };
    let (mut a, mut b) = network.pair("EMX_PEER_TIMEOUT=1");
    // It makes no call at all, not even for the handshake.
    a.start("receive 8");
    pause(2500);
    b.ok("send 8");
    a.outcome().unwrap();

    let (mut a, mut b) = network.pair("EMX_PEER_TIMEOUT=0");
    talk(&mut a, &mut b);
    b.signal(libc::SIGSTOP);
    a.start("send-sync 1000000");
    pause(1200);
    b.signal(libc::SIGCONT);
    prompt("until a stopped rank has caught up", timed(|| drop(b.ok("receive 1000000"))));
    a.outcome().unwrap();
}

#[test]
fn a_transfer_goes_on_while_both_ranks_are_away() {
    const LEN: u64 = 64 << 20;
    let Some(network) = Network::new("") else { return };
    let (mut a, mut b) = network.pair("");
    a.ok(&format!("post-send {LEN}"));
    b.ok(&format!("post-receive {LEN}"));
    // The kernel is asked, since any call of a rank's would be a return.
    let time = eventually("the transfer is all but done", || network.sent("eth0") > LEN);
    prompt("64 MiB with both ranks away", time);
    assert!(b.number("counter udp_bytes_received") + b.number("counter tcp_bytes_received") > LEN / 10 * 9);
    b.ok("wait-receive");
    a.ok("wait-send");
}
