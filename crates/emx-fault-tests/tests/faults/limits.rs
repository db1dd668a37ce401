//! Too many messages, too large a one, a link that is shared, and a process at its limits.

use crate::network::*;

#[test]
fn a_million_unexpected_messages_take_bounded_memory() {
    let Some(network) = Network::new("") else { return };
    let (mut a, mut b) = network.pair("");
    a.start("send-flood");
    println!("a million unexpected messages: {:.1?}", timed(|| drop((b.ok("receive-flood"), a.outcome().unwrap()))));
    // Their payload is 1.3 GB. What is held is 64 MiB of it, and each one's envelope and request.
    let peaks = [a, b].map(|mut rank| rank.number("peak-memory") >> 20);
    println!("peak memory of sender and receiver: {peaks:?} MiB");
    assert!(peaks.iter().all(|&peak| peak < 600), "{peaks:?}");
}

#[test]
fn a_send_that_a_limit_holds_back_names_the_setting() {
    let Some(network) = Network::new("") else { return };
    let (mut a, mut b) = network.pair("EMX_UNEXPECTED_MAX=1M EMX_PEER_TIMEOUT=5");
    let mut alone = network.rank("a", "EMX_UNEXPECTED_MAX=1M");
    alone.ok(&format!("add {}", alone.address));
    alone.start("send-series 1000");
    a.start("send-series 1000");
    alone.check_told(&["this endpoint itself", "EMX_UNEXPECTED_MAX"]);
    a.check_told(&["on host-b ", "EMX_UNEXPECTED_MAX"]);
    assert!(b.number("counter udp_bytes_received") < 3 << 20);
    b.ok("receive-series 1000");
    a.outcome().unwrap();
}

#[test]
fn a_message_over_4_gib_and_an_empty_one_arrive_whole() {
    let Some(network) = Network::new("--mtu 9000") else { return };
    let (mut a, mut b) = network.pair("");
    pass(&mut a, &mut b, 0);
    a.start("send-huge");
    println!("4 GiB and 1 MiB: {:.1?}", timed(|| drop(b.ok("receive-huge"))));
    a.outcome().unwrap();
}

#[test]
fn a_shaped_link_is_shared_with_tcp() {
    for (options, links, link) in [
        ("--rate 1gbit", "udp", "udp"),
        ("--rate 200mbit --no-offloads", "udp", "udp"),
        ("--rate 1gbit", "udp,tcp", "tcp"),
    ] {
        let Some(network) = Network::new(options) else { return };
        let (mut a, mut b) = network.stream(&format!("EMX_LINKS=raw,{links}"), 4 << 20);
        let port = b.ok("tcp-sink");
        a.ok(&format!("tcp-source 198.18.0.2:{port}"));
        let mut received =
            || ["tcp-received", &format!("counter {link}_bytes_received")].map(|order| b.number(order) as f64);
        // A stall of the machine spoils one spell. An unfair sender spoils them all.
        let mut shares = (0..8).map(|_| {
            let before = received();
            pause(1000);
            let after = received();
            let [tcp, emx] = [0, 1].map(|nth| after[nth] - before[nth]);
            println!("{options}: TCP has {:.0}% of {:.0} Mbit/s", 100.0 * tcp / (tcp + emx), (tcp + emx) * 8e-6);
            tcp / (tcp + emx)
        });
        // In the first, the two are still finding their rates.
        shares.next();
        assert!(shares.any(|share| (0.3..0.85).contains(&share)));
    }
}

/// Without privilege a socket's buffer is what net.core.rmem_max allows, which is often 212,992 bytes.
#[test]
fn a_plain_user_does_not_overrun_the_socket_buffer() {
    let Some(network) = Network::new("--no-offloads") else { return };
    let [mut a, mut b] = ["a", "b"].map(|host| network.plain_rank(host, ""));
    a.add(&b);
    b.ok("answer");
    a.ok("stream 1000000");
    a.stall();
    let [received, dropped] = ["UdpInDatagrams", "UdpRcvbufErrors"].map(|name| network.count("b", name));
    println!("datagrams dropped at a full socket: {dropped} of {received}");
    assert!(dropped * 50 < received && a.ok("link") == "udp");
}

#[test]
fn an_open_that_meets_a_limit_names_it() {
    let Some(network) = Network::new("") else { return };
    let open = |limit: &str| {
        let mut rank = network.process("a", "");
        // The limit on threads does not bind root.
        rank.ok("drop-privilege");
        rank.ok(limit);
        rank.ask("open")
    };
    let mut outcomes = (0..20).map(|spare| open(&format!("spare-descriptors {spare}")));
    assert!(
        outcomes.any(|outcome| outcome
            .inspect_err(|error| assert!(error.contains("RLIMIT_NOFILE is 64"), "{error}"))
            .is_ok())
    );
    for (limit, name) in [("spare-no-thread", "RLIMIT_NPROC is 1)"), ("spare-memory 500000", "RLIMIT_AS")] {
        let error = open(limit).unwrap_err();
        assert!(error.starts_with("System") && error.contains(name), "{error}");
    }
}

#[test]
fn a_limit_met_later_costs_a_link_and_no_message() {
    let Some(network) = Network::new("") else { return };
    for (limit, name) in [("spare-descriptors 0", "RLIMIT_NOFILE"), ("spare-memory 300000", "RLIMIT_AS")] {
        let [mut a, mut near, mut far] = ["a", "a", "b"].map(|host| network.rank(host, ""));
        a.add(&far);
        // The rank's own buffers come first.
        a.ok("post-send 0");
        a.ok(limit);
        far.ok("receive-any 0");
        for other in [&mut near, &mut far] {
            a.add(other);
            other.add(&a);
            talk(&mut a, other);
        }
        a.check_told(&["shared memory", name]);
    }
}
