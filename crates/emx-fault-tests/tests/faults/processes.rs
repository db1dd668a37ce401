//! What programs do to their processes, and the ways in which they end.

use crate::network::*;

#[test]
fn forks_programs_and_signals_disturb_no_transfer() {
    let Some(network) = Network::new("") else { return };
    let (mut a, mut b) = network.stream("", 1 << 20);
    for rank in [&mut a, &mut b] {
        rank.ok("alarms");
        for _ in 0..10 {
            rank.ok("fork");
        }
        let inherited = rank.ok("system");
        assert!(
            inherited.contains("pipe:") && !inherited.contains("socket:") && !inherited.contains("anon_inode"),
            "{inherited}"
        );
    }
    prompt("longest stall among forks and signals", a.stall());
    assert!(a.number("alarms") > 0);
    talk(&mut a, &mut b);
}

#[test]
fn an_exit_or_a_close_delivers_what_was_reported_sent() {
    let Some(network) = Network::new("--loss 10") else { return };
    for closes in [false, true] {
        let (mut a, mut b) = network.pair("");
        a.ok("send-series 400");
        if closes {
            a.ok("post-send 4000000");
            prompt("a close with sends in flight and 10% lost", timed(|| drop(a.ok("close"))));
            assert!(a.ask("wait-send").unwrap_err().starts_with("Closed"));
        }
        a.start("exit");
        prompt("an exit", timed(|| assert!(a.ended())));
        b.ok("receive-series 400");
    }
}

#[test]
fn an_exit_waits_for_a_peer_that_is_cut_off_but_not_for_ever() {
    let Some(network) = Network::new("") else { return };
    for heals in [true, false] {
        let (mut a, mut b) = network.pair(if heals { "" } else { "EMX_PEER_TIMEOUT=1" });
        talk(&mut a, &mut b);
        network.filter("b", "eth0", "drop");
        a.ok("send 8");
        a.start("exit");
        if heals {
            pause(300);
            network.filter("b", "eth0", "");
            b.ok("receive 8");
        }
        prompt("an exit with a message undelivered", timed(|| assert!(a.ended())));
        if !heals {
            a.check_told(&["EMX_PEER_TIMEOUT"]);
        }
    }
}

#[test]
fn a_close_survives_the_loss_of_the_last_acks() {
    let Some(network) = Network::new("") else { return };
    for (rule, survives) in [("meta protocol != { ip6, arp } numgen inc mod 1000000 < 6 drop", true), ("drop", false)] {
        let (mut a, mut b) = network.pair("EMX_PEER_TIMEOUT=1.5");
        talk(&mut a, &mut b);
        network.filter("a", "eth0", rule);
        b.start("receive 8");
        b.start("close");
        a.ok("send 8");
        // Where no ack ever comes, the close cannot know that the message did, and says so.
        prompt("a close whose last acks are lost", timed(|| assert_eq!(a.ask("close").is_ok(), survives)));
        assert!(b.outcome().is_ok() && b.outcome().is_ok());
    }
}
