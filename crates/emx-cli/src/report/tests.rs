use emx_core::record::{Peer, Record};

use super::summary::Summary;
use super::{Gatherer, html, text};

/// Ranks on a cubic torus, 16 to a host, that wait 40% of 10 s and send each neighbour small and large messages.
fn torus(ranks: u32) -> Vec<Record> {
    let record = |rank: u32| {
        let peer = |(step, bytes): (u32, u64)| {
            let other = (rank + step) % ranks;
            let is_remote = other / 16 != rank / 16;
            let round_trip_min_ns = is_remote.then_some(20_000 + u64::from(other));
            let (id, bytes_sent) = (other.into(), bytes << 20);
            Peer { id, is_remote, messages: 1000, bytes_sent, packets: 10_000, round_trip_min_ns, ..Peer::default() }
        };
        let steps = [(1, 64), (16, 8), (128, 1)].into_iter().filter(|&(step, _)| step < ranks);
        Record {
            id: rank.into(),
            host: format!("node{}", rank / 16),
            pid: rank,
            rank: Some(rank),
            open_ns: 10_000_000_000,
            waiting_ns: 4_000_000_000,
            sizes: vec![(8, 4000, 32_000), (4096, 1500, 6 << 20), (1 << 20, 500, 140 << 20)],
            counters: [("udp_bytes_received".into(), 1 << 20), ("tcp_bytes_received".into(), 145 << 20)].into(),
            peers: steps.flat_map(|(step, bytes)| [(step, bytes), (ranks - step, bytes)]).map(peer).collect(),
            ..Record::default()
        }
    };
    (0..ranks).map(record).collect()
}

fn topics(change: impl Fn(&mut Record)) -> String {
    let mut records = torus(64);
    records.iter_mut().for_each(change);
    Summary::of(&records, 0).advice.iter().map(|advice| format!("{}: {}", advice.topic, advice.text)).collect()
}

#[test]
fn records_are_taken_out_of_any_output_and_the_rest_is_left_as_it_was() {
    let (records, mut random) = (torus(1024), fastrand::Rng::with_seed(1));
    let many = |record: &Record| Record { peers: record.peers.repeat(20), ..record.clone() };
    let mut ranks: Vec<Vec<String>> =
        records[..8].iter().map(|record| many(record).lines().into_iter().rev().collect()).collect();
    assert!(ranks[0].len() > 2);
    let (mut output, mut own) = (Vec::new(), Vec::<u8>::new());
    while !ranks.is_empty() {
        let text: &[u8] =
            random.choice([&b"step 1\n"[..], b"\xff\0\r\n", b"50%\r", b"emx: report of mine\n", b""]).unwrap();
        let label =
            if text.ends_with(b"\r") { "" } else { random.choice(["", " 3: ", "[3] ", "[1,3]<stderr>:"]).unwrap() };
        let at = random.usize(..ranks.len());
        output.extend([text, label.as_bytes(), ranks[at].pop().unwrap().as_bytes()].concat());
        own.extend(text);
        ranks.retain(|lines| !lines.is_empty());
    }
    for chunk in [1, 7, 4096] {
        let mut gatherer = Gatherer::default();
        let passed: Vec<u8> = output.chunks(chunk).flat_map(|bytes| gatherer.read(bytes)).collect();
        assert_eq!([passed, gatherer.finish()].concat(), own);
        assert_eq!(gatherer.summary().unwrap().ranks.len(), 8);
    }
}

#[test]
fn a_prompt_passes_at_a_pause_and_an_endless_line_is_not_kept() {
    let mut gatherer = Gatherer::default();
    assert_eq!([gatherer.read(b"name? "), gatherer.read(b"")].concat(), b"name? ");
    gatherer.read(&vec![b'x'; 1 << 20]);
    assert!(gatherer.finish().len() < 4096);
}

#[test]
fn a_record_that_lost_a_piece_is_counted_as_missing() {
    let (mut records, mut gatherer) = (torus(2), Gatherer::default());
    records[1].peers = records[1].peers.repeat(50);
    let mut lines = records[1].lines();
    lines.remove(1);
    gatherer.read([records[0].lines(), lines].concat().concat().as_bytes());
    let summary = gatherer.summary().unwrap();
    assert_eq!((summary.ranks.len(), summary.missing), (1, 1));
}

#[test]
fn a_get_counts_in_the_direction_of_its_data() {
    let mut records = torus(2);
    records[0].peers = vec![Peer { id: 1, messages: 1, bytes_fetched: 500, ..Peer::default() }];
    records[1].peers.clear();
    let pairs: Vec<_> = Summary::of(&records, 0).pairs.iter().map(|pair| (pair.from, pair.to, pair.bytes)).collect();
    assert_eq!(pairs, [(0, 1, 0), (1, 0, 500)]);
}

#[test]
fn advice_is_given_only_where_the_figures_call_for_it() {
    assert_eq!(topics(|_| {}), "");
    assert_eq!(topics(|it| (it.lacks_raw, it.udp_buffer) = (true, 212_992)), "");
    let has = |text: String, start: &str| assert!(text.starts_with(start), "{text}");
    has(topics(|it| (it.lacks_raw, it.sizes[0].1) = (true, 1_000_000)), "gate: 100% of the messages");
    has(
        topics(|it| (it.udp_buffer, it.dropped_by_kernel) = (212_992, 100)),
        "buffers: Socket buffers on node0, node1, node2 and 1 more are limited to 208 KiB",
    );
    has(
        topics(|it| it.peers[2].resends = if it.host == "node2" { 100 } else { 0 }),
        "loss: About 0.9% of the packets from node2 to node3",
    );
    has(topics(|it| _ = it.counters.insert("ecn_marks".into(), 2000)), "congestion: Switches marked about 5.0%");
    has(topics(|it| it.udp_is_blocked = it.pid == 17), "firewall: UDP from node1 got");
    has(
        topics(|it| it.waiting_ns /= if it.pid == 5 { 10 } else { 1 }),
        "balance: The others seem to wait for rank 5 on node0",
    );
    has(topics(|it| it.waiting_ns /= 20), "compute: The ranks waited 2.0%");
    has(topics(|it| it.peers.retain(|peer| !peer.is_remote)), "local");
}

#[test]
fn the_page_of_a_large_job_is_small_and_self_contained() {
    let summary = Summary::of(&torus(1024), 0);
    assert!(text::render(&summary).starts_with("emx report: 1024 ranks on 64 hosts, 10 s"));
    assert_eq!(summary.slowest_pair.as_ref().map(|pair| pair.to), Some(1023));
    let page = html::render(&summary);
    assert!(page.contains("ranks 0–7 to ranks 16–23: 64 MiB, 8000 messages") && page.len() < 1 << 20);
    assert!(["src=", "href=", "url(", "<script"].iter().all(|word| !page.contains(word)));
}

#[test]
fn a_hostile_record_stays_text_and_overflows_nothing() {
    let mut records = torus(32);
    for record in &mut records {
        (record.host, record.open_ns, record.waiting_ns) = ("<script>&".into(), 0, u64::MAX);
        record.sizes = vec![(0, u64::MAX, 0), (3, 1, 1), (u64::MAX, u64::MAX, u64::MAX)];
        record.peers.iter_mut().for_each(|peer| (peer.bytes_sent, peer.resends) = (u64::MAX, u64::MAX));
    }
    let summary = Summary::of(&records, 0);
    let page = html::render(&summary);
    assert!(!page.contains("<script") && !page.contains("NaN") && page.contains("&lt;script&gt;&amp;"));
    assert!(text::render(&summary).contains("32 ranks on 1 host"));
}
