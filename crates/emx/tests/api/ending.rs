//! Endpoints that close, die or were never there.

use std::io::Read;
use std::net::UdpSocket;
use std::time::{Duration, Instant};

use emx::{Endpoint, ErrorKind, Link, Peer, Selector};

use crate::support::process::Process;
use crate::support::*;

crate::on_each_link!(
    a_close_delivers_what_was_reported_sent,
    a_close_ends_what_is_pending_here,
    a_close_ends_what_names_it_at_the_peer,
    blocking_sends_outlive_a_process_that_vanishes,
    what_was_flushed_outlives_a_process_that_vanishes,
    a_close_finishes_dropped_sends,
    a_close_or_a_flush_reports_a_dropped_send_that_is_lost,
    a_killed_peer_is_an_error_and_leaves_nothing_behind,
);

const TIMEOUT: Duration = Duration::from_secs(1);

fn a_close_delivers_what_was_reported_sent(link: Link) {
    for by_dropping in [false, true] {
        let (a, b) = pair(link);
        let len = |tag| [8, 1000, 30_000][tag as usize % 3];
        (0..300).for_each(|tag| a.send(a.peer, tag, bytes(tag, len(tag))).unwrap());
        if !by_dropping {
            a.close().unwrap();
        }
        drop(a);
        for tag in 0..300 {
            let (result, buffer) = b.post_receive(b.peer, vec![0; len(tag)]).wait();
            assert!(result.unwrap().tag() == tag && buffer == bytes(tag, len(tag)));
        }
    }
}

fn a_close_ends_what_is_pending_here(link: Link) {
    let (a, b) = pair(link);
    talk(&a, &b);
    b.send(b.peer, 9, "claimed").unwrap();
    let claim = a.claim(9).unwrap();
    let (send, receive) = (a.post_send(a.peer, 1, vec![1; LARGE]), a.post_receive(1, vec![2]));
    std::thread::scope(|threads| {
        let blocked = [spawn_blocked(threads, || a.receive(2, &mut [0])), spawn_blocked(threads, || a.probe(2))];
        a.close().unwrap();
        assert_eq!(blocked.map(|thread| kind(thread.join().unwrap())), [ErrorKind::Closed; 2]);
    });
    let ends = [send.wait(), receive.wait()].map(|(result, buffer)| (kind(result), buffer.len()));
    assert_eq!(ends, [(ErrorKind::Closed, LARGE), (ErrorKind::Closed, 1)]);

    assert_eq!(kind(claim.receive(&mut [0; 7])), ErrorKind::Closed);
    assert_eq!(kind(a.send(a.peer, 1, "")), ErrorKind::Closed);
    assert_eq!(kind(a.receive(1, &mut [0])), ErrorKind::Closed);
    assert_eq!(kind(a.try_probe(1)), ErrorKind::Closed);
    a.progress();
    a.close().unwrap();
}

fn a_close_ends_what_names_it_at_the_peer(link: Link) {
    let (a, b) = pair(link);
    talk(&a, &b);
    let named = [a.post_send(a.peer, 1, vec![1; LARGE]), a.post_receive(a.peer, vec![2])];
    let any = a.post_receive(Selector::any(), vec![0]);
    b.close().unwrap();
    assert_eq!(named.map(|request| kind(request.wait().0)), [ErrorKind::PeerClosed; 2]);
    assert_eq!(kind(a.probe(a.peer)), ErrorKind::PeerClosed);
    assert_eq!(kind(a.send(a.peer, 1, "")), ErrorKind::PeerClosed);
    assert!(!any.is_done());
}

fn blocking_sends_outlive_a_process_that_vanishes(link: Link) {
    const SIZES: [usize; 6] = [8, 8, 8, 500, 500, 20_000];
    let endpoint = builder(link).open().unwrap();
    if is_child() {
        let peer = endpoint.add_peer(&process::hear().parse().unwrap()).unwrap();
        endpoint.send_sync(peer, 99, "").unwrap();
        let messages = SIZES.map(|len| bytes(1, len));
        (0..).zip(&messages).for_each(|(tag, message)| endpoint.send(peer, tag, message).unwrap());
        process::vanish();
    }
    let mut child = Process::start("sender");
    child.tell(endpoint.address());
    endpoint.receive(99, &mut []).unwrap();
    let receives: Vec<_> = (0..).zip(SIZES).map(|(tag, len)| endpoint.post_receive(tag, vec![0; len])).collect();
    for (receive, len) in receives.into_iter().zip(SIZES) {
        assert!(receive.is_done_within(LONG) && receive.wait().1 == bytes(1, len));
    }
}

fn what_was_flushed_outlives_a_process_that_vanishes(link: Link) {
    let (endpoint, len) = (builder(link).open().unwrap(), |tag| [8, 1000, 30_000, 8, 100_000][tag as usize % 5]);
    if is_child() {
        let peer = endpoint.add_peer(&process::hear().parse().unwrap()).unwrap();
        drop(endpoint.post_send(peer, 1000, bytes(0, LARGE)));
        (0..200).for_each(|tag| drop(endpoint.post_send(peer, tag, bytes(tag, len(tag)))));
        endpoint.flush().unwrap();
        process::vanish();
    }
    let mut child = Process::start("sender");
    child.tell(endpoint.address());
    let receives: Vec<_> = (0..200).map(|tag| endpoint.post_receive(tag, vec![0; len(tag)])).collect();
    assert!(endpoint.post_receive(1000, vec![0; LARGE]).wait().1 == bytes(0, LARGE));
    assert!(child.succeeds());
    for (tag, receive) in (0..).zip(receives) {
        assert!(receive.is_done_within(LONG) && receive.wait().1 == bytes(tag, len(tag)));
    }
}

fn a_close_finishes_dropped_sends(link: Link) {
    let (a, b) = pair(link);
    drop(a.post_send(a.peer, 1, bytes(1, LARGE)));
    assert_eq!(kind(a.within(SHORT).flush()), ErrorKind::TimedOut);
    let kept = a.post_send(a.peer, 2, bytes(2, LARGE));
    std::thread::scope(|threads| {
        let closing = threads.spawn(|| a.close());
        assert_eq!(kind(kept.wait().0), ErrorKind::Closed, "the others do not wait for it");
        let (result, buffer) = b.post_receive(1, vec![0; LARGE]).wait();
        assert!(result.is_ok() && buffer == bytes(1, LARGE));
        closing.join().unwrap().unwrap();
    });
}

fn a_close_or_a_flush_reports_a_dropped_send_that_is_lost(link: Link) {
    let (a, b) = pair_from(&builder(link).peer_timeout(Some(2 * TIMEOUT)));
    talk(&a, &b);
    drop(a.post_send(a.peer, 1, bytes(1, LARGE)));
    let error = a.close().unwrap_err();
    assert!(error.to_string().contains("1 dropped sends"), "{error}");

    let (a, b) = pair(link);
    talk(&a, &b);
    a.flush().unwrap();
    drop(a.post_send(a.peer, 1, bytes(1, LARGE)));
    b.close().unwrap();
    assert_eq!(kind(a.flush()), ErrorKind::PeerClosed);
    a.flush().unwrap();
    drop(a.post_send(a.peer, 1, "refused at once"));
    assert_eq!(kind(a.close()), ErrorKind::PeerClosed);
}

/// The peer is this test again, in a process that inherits the namespace.
fn a_killed_peer_is_an_error_and_leaves_nothing_behind(link: Link) {
    if is_child() {
        let endpoint = builder(link).open().unwrap();
        let _receive = endpoint.post_receive(1, vec![0; LARGE]);
        println!("\n{}", endpoint.address());
        _ = std::io::stdin().read(&mut [0]);
        return;
    }
    let files = || std::fs::read_dir("/dev/shm").into_iter().flatten().map(|file| file.unwrap().file_name());
    let before: Vec<_> = files().collect();
    let mut child = Process::start("receiver");
    let address = child.address();

    let endpoint = builder(link).peer_timeout(Some(3 * TIMEOUT)).open().unwrap();
    let peer = endpoint.add_peer(&address).unwrap();
    endpoint.send_sync(peer, 1, bytes(1, LARGE)).unwrap();
    let pending = [endpoint.post_send(peer, 2, vec![0; LARGE]), endpoint.post_receive(peer, vec![0])];
    drop(child);
    assert_eq!(pending.map(|request| kind(request.wait().0)), [ErrorKind::Unreachable; 2]);
    let left: Vec<_> =
        files().filter(|name| !before.contains(name) && name.to_string_lossy().contains("emx")).collect();
    assert!(left.is_empty(), "{left:?}");

    let other = builder(link).open().unwrap();
    let receive = other.post_receive(1, vec![0; 5]);
    endpoint.send_sync(endpoint.add_peer(&other.address()).unwrap(), 1, "still").unwrap();
    assert_eq!(receive.wait().1, b"still");
}

#[test]
fn an_unreachable_peer_is_named_with_the_addresses_tried() {
    let silent = UdpSocket::bind("127.0.0.1:0").unwrap();
    let port = silent.local_addr().unwrap().port();
    let absent = at_port(builder(Link::Udp).open().unwrap().address(), port);
    let open = || {
        let endpoint = builder(Link::Udp).peer_timeout(Some(TIMEOUT)).open().unwrap();
        let peer = endpoint.add_peer(&absent).unwrap();
        (endpoint, peer)
    };
    let calls: [fn(&Endpoint, Peer) -> emx::Result<()>; 4] = [
        |endpoint, peer| endpoint.send_sync(peer, 1, ""),
        |endpoint, peer| endpoint.receive(peer, &mut [0]).map(drop),
        |endpoint, peer| endpoint.probe(peer).map(drop),
        // If the send is reported, then the close must own up.
        |endpoint, peer| endpoint.send(peer, 1, "").and_then(|()| endpoint.close()),
    ];
    std::thread::scope(|threads| {
        for call in calls {
            threads.spawn(move || {
                let ((endpoint, peer), start) = (open(), Instant::now());
                let error = call(&endpoint, peer).unwrap_err();
                assert!((TIMEOUT / 2..LONG / 2).contains(&start.elapsed()), "{:?}", start.elapsed());
                assert_eq!(error.kind(), ErrorKind::Unreachable);
                assert!(error.to_string().contains(&format!("127.0.0.1:{port}")), "{error}");
            });
        }
    });
}

#[test]
fn peers_with_no_link_in_common_are_unreachable() {
    let a = builder(Link::Udp).peer_timeout(Some(TIMEOUT)).open().unwrap();
    let b = builder(Link::Shm).peer_timeout(Some(TIMEOUT)).open().unwrap();
    let sends =
        [(&a, &b), (&b, &a)].map(|(from, to)| from.post_send_sync(from.add_peer(&to.address()).unwrap(), 1, ""));
    assert_eq!(sends.map(|send| kind(send.wait().0)), [ErrorKind::Unreachable; 2]);
}

#[test]
fn a_port_that_is_taken_fails_the_open() {
    let first = builder(Link::Udp).open().unwrap();
    let port = wire_address(first.address()).port();
    let error = builder(Link::Udp).ports(port..=port).open().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::System);
    assert!(error.to_string().contains(&port.to_string()), "{error}");
}
