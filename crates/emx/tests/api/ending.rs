//! Endpoints that close, die or were never there.

use std::io::{BufRead, BufReader, Read};
use std::net::UdpSocket;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use emx::{Address, Endpoint, ErrorKind, Link, Peer, Selector};

use crate::support::*;

crate::on_each_link!(
    a_close_delivers_what_was_reported_sent,
    a_close_ends_what_is_pending_here,
    a_close_ends_what_names_it_at_the_peer,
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
        let blocked = [threads.spawn(|| a.receive(2, &mut [0])), threads.spawn(|| a.probe(2))];
        std::thread::sleep(SHORT);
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

/// Ends the process when dropped, so that a failed test leaves none.
struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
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
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", std::thread::current().name().unwrap(), "--nocapture"]).env(CHILD, "1");
    let mut child = Process(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
    let mut lines = BufReader::new(child.0.stdout.take().unwrap()).lines();
    let address: Address = lines.find_map(|line| line.unwrap().parse().ok()).unwrap();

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
