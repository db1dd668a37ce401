//! A server outlives its clients. It counts the memory of all threads, so this program has one test.

#[path = "support/counting.rs"]
mod counting;
mod support;

use std::process::{Command, Stdio};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use counting::HELD;
use emx::{Address, Endpoint, ErrorKind, Link};
use support::*;

const TEST: &str = "ten_thousand_clients_leave_nothing_behind";
const CLIENTS_A_PROCESS: usize = 50;
/// The server's pools of packets and blocks grow to their limits on a busy machine, which comes to about 150 KiB. This is
/// 26 bytes for each client, and the least record of one has 80.
const SLACK: isize = 256 << 10;

/// What a socket adds once, if it ever reads many datagrams in a call.
const READ_BUFFERS: isize = 31 * (65_536 + 1536);

/// Half of them close. The others vanish with their process, some in the middle of a message.
fn be_clients(link: Link, server: &Address) {
    for number in 0..CLIENTS_A_PROCESS {
        let client = builder(link).open().unwrap();
        let (peer, mut echo) = (client.add_peer(server).unwrap(), [0; 100]);
        client.send(peer, 1, &[number as u8; 100]).unwrap();
        client.receive((peer, 1), &mut echo).unwrap();
        assert_eq!(echo, [number as u8; 100]);
        if number == CLIENTS_A_PROCESS - 1 {
            std::mem::forget(client.post_send(peer, 1, vec![0; LARGE]));
        }
        if number % 2 == 1 {
            std::mem::forget(client);
        }
    }
    // SAFETY: it ends the process, and skips the handler that would deliver at exit.
    unsafe { libc::_exit(0) }
}

fn run_clients(server: &Endpoint, processes: usize) {
    for process in 0..processes {
        let mut clients = Command::new(std::env::current_exe().unwrap());
        clients.arg(TEST).env(CHILD, format!("{} {}", process % 2, server.address())).stdout(Stdio::null());
        assert!(clients.status().unwrap().success());
    }
}

#[test]
fn ten_thousand_clients_leave_nothing_behind() {
    if let Some((link, server)) = std::env::var(CHILD).ok().as_deref().and_then(|words| words.split_once(' ')) {
        return be_clients(if link == "0" { Link::Udp } else { Link::Shm }, &server.parse().unwrap());
    }
    let timeout = Some(Duration::from_secs(2));
    let server = builder(Link::Udp).links([Link::Udp, Link::Shm]).peer_timeout(timeout).open().unwrap();
    let descriptors = || std::fs::read_dir("/proc/self/fd").unwrap().count();
    let mut room = vec![0; 100];
    let (before, open) = (HELD.load(Relaxed), descriptors());
    let (first, peak, served) = std::thread::scope(|scope| {
        let serving = scope.spawn(|| {
            let (mut first, mut peak, mut served) = (None, 0, 0);
            while served < 10_000 {
                if let Ok(envelope) = server.receive(1, &mut room) {
                    server.send(envelope.peer(), 1, &room).unwrap();
                    (first, peak, served) = (first.or(Some(envelope.peer())), peak.max(HELD.load(Relaxed)), served + 1);
                }
            }
            (first.unwrap(), peak, served)
        });
        run_clients(&server, 10_000 / CLIENTS_A_PROCESS);
        serving.join().unwrap()
    });

    let began = Instant::now();
    // A connected socket is kept for the busiest peer.
    let is_settled = |more: isize| more <= SLACK || (READ_BUFFERS..=READ_BUFFERS + SLACK).contains(&more);
    while !is_settled(HELD.load(Relaxed) - before) || descriptors() > open + 3 {
        let (more, descriptors) = (HELD.load(Relaxed) - before, descriptors() - open);
        assert!(began.elapsed() < LONG, "the server still holds {more} more bytes, and {descriptors} more descriptors");
        _ = server.within(SHORT).receive(1, &mut room);
    }
    println!("{served} clients: {} bytes more at the peak, {} at the end", peak - before, HELD.load(Relaxed) - before);
    assert_eq!(kind(server.send(first, 1, "anybody?")), ErrorKind::PeerClosed);
}
