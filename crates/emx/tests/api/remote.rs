//! Windows, and accesses to them. No test makes a call at the target while it is accessed.

use emx::{Atomic, ErrorKind, Link};

use crate::on_each_link;
use crate::support::*;

on_each_link!(
    puts_and_gets_of_every_size_arrive_whole,
    atomics_of_several_peers_and_the_owner_each_count_once,
    thousands_of_posted_atomics_take_effect_in_order,
    a_denied_access_touches_nothing,
    a_close_waits_for_accesses_that_have_begun,
    accesses_fail_when_either_end_closes,
);

fn puts_and_gets_of_every_size_arrive_whole(link: Link) {
    let (a, b) = pair(link);
    let mut model = bytes(0, 3 * LARGE);
    let window = b.open_window(model.clone()).unwrap();
    for remote in [a.remote(a.peer, window.key()), window.local().unwrap()] {
        for len in [0, 1, 1024, 1025, 5000, 32 << 10, (32 << 10) + 1, 256 << 10, 2 * LARGE + 3] {
            let (put, at) = (bytes(count(&b, "accesses_served") + 1, len), 7 + len % 1000);
            remote.put(at as u64, put.split_at(len / 3)).unwrap();
            model[at..at + len].copy_from_slice(&put);
            let (result, got) = remote.post_get(at as u64 - 2, vec![0; len + 4]).wait();
            assert_eq!(result.unwrap().len(), len + 4);
            assert!(got == model[at - 2..at + len + 2], "{len} bytes");
        }
    }
    assert!(window.close() == model);
    assert_eq!((count(&a, "accesses_made"), count(&b, "accesses_served")), (18, 36));
    assert_eq!((count(&a, "messages_received"), count(&b, "messages_received")), (0, 0));
}

fn atomics_of_several_peers_and_the_owner_each_count_once(link: Link) {
    let ((a, b), c) = (pair(link), builder(link).open().unwrap());
    let window = b.open_window(vec![0; 21]).unwrap();
    let remotes = [a.remote(a.peer, window.key()), c.remote(c.add_peer(&b.address()).unwrap(), window.key())];
    let mut tickets: Vec<u64> = std::thread::scope(|scope| {
        let threads = [remotes[0], remotes[1], window.local().unwrap()].map(|remote| {
            scope.spawn(move || {
                let turn = |_| {
                    // This one is not aligned.
                    let mut seen = 0_u32;
                    while let old = remote.compare_swap(17, seen, seen + 1).unwrap()
                        && old != seen
                    {
                        seen = old;
                    }
                    remote.fetch(8, Atomic::Add, 0.5_f64).unwrap();
                    remote.fetch(0, Atomic::Add, 1_u64).unwrap()
                };
                (0..50).map(turn).collect::<Vec<_>>()
            })
        });
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    tickets.sort_unstable();
    assert_eq!(tickets, (0..150).collect::<Vec<_>>());
    assert_eq!(
        window.close(),
        [&150_u64.to_le_bytes()[..], &75_f64.to_le_bytes(), &[0], &150_u32.to_le_bytes()].concat()
    );
}

fn thousands_of_posted_atomics_take_effect_in_order(link: Link) {
    let (a, b) = pair(link);
    let window = b.open_window(vec![0; 4]).unwrap();
    let remote = a.remote(a.peer, window.key());
    let swaps: Vec<_> = (1..=5000_u32).map(|new| remote.post_atomic(0, Atomic::Swap, &[new], vec![0; 4])).collect();
    for (before, swap) in (0_u32..).zip(swaps) {
        let (result, old) = swap.wait();
        assert_eq!(result.map(|_| old).unwrap(), before.to_le_bytes());
    }
}

fn a_denied_access_touches_nothing(link: Link) {
    let (a, b) = pair(link);
    let open = || b.open_window(vec![1; LARGE]).unwrap();
    let (window, fixed, closed) = (open(), b.open_read_only_window(vec![1; LARGE]).unwrap(), open().key());
    let cases = [(window.key() ^ 1, 0, "key"), (closed, 0, "key"), (window.key(), u64::MAX, "range")];
    for len in [8, 2000, LARGE] {
        let past_the_end = (window.key(), (LARGE - len + 1) as u64, "range");
        for (key, offset, cause) in cases.into_iter().chain([past_the_end]) {
            let (remote, mut room) = (a.remote(a.peer, key), vec![2; len]);
            let atomic = remote.fetch(offset.saturating_add(len as u64 - 8), Atomic::Add, 1_u64).map(drop);
            for error in [remote.put(offset, &room), remote.get(offset, &mut room), atomic].map(Result::unwrap_err) {
                assert!(error.kind() == ErrorKind::Denied && error.to_string().contains(cause), "{error:?}");
            }
            assert!(room.iter().all(|&byte| byte == 2));
        }
        assert_eq!(kind(a.remote(a.peer, fixed.key()).put(0, vec![2; len])), ErrorKind::Denied);
        a.remote(a.peer, fixed.key()).get(0, vec![0; len]).unwrap();
    }
    let remote = a.remote(a.peer, window.key());
    assert_eq!(kind(remote.fetch(0, Atomic::Xor, 1_f32)), ErrorKind::Invalid);
    assert_eq!(kind(remote.post_atomic(0, Atomic::Add, &[1_u64; 65], Vec::<u8>::new()).wait().0), ErrorKind::Invalid);
    assert_eq!(kind(remote.post_atomic(0, Atomic::Add, &[1_u64], vec![0; 7]).wait().0), ErrorKind::Invalid);
    assert!([window.close(), fixed.close()].concat().iter().all(|&byte| byte == 1));
}

fn a_close_waits_for_accesses_that_have_begun(link: Link) {
    let (a, b) = pair(link);
    let window = b.open_window(vec![0; 16 * LARGE]).unwrap();
    let put = a.remote(a.peer, window.key()).post_put(0, vec![1; 16 * LARGE]);
    eventually("the put has begun", || count(&b, "accesses_served") == 1);
    assert!(window.close().iter().all(|&byte| byte == 1));
    put.wait().0.unwrap();
}

fn accesses_fail_when_either_end_closes(link: Link) {
    let (a, b) = pair(link);
    let window = b.open_window(vec![0; 8]).unwrap();
    a.remote(a.peer, window.key()).put(0, "1").unwrap();
    b.close().unwrap();
    for len in [8, LARGE] {
        assert_eq!(kind(a.remote(a.peer, window.key()).get(0, vec![0; len])), ErrorKind::PeerClosed);
        assert_eq!(kind(b.remote(b.peer, 0).put(0, vec![0; len])), ErrorKind::Closed);
    }
    assert_eq!(window.close(), b"1\0\0\0\0\0\0\0");
}

#[test]
fn an_access_to_a_silent_peer_ends_at_its_deadline() {
    on(Link::Udp, |link| {
        let (a, b) = (builder(link).open().unwrap(), builder(link).open().unwrap());
        let silent = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
        let peer = a.add_peer(&at_port(b.address(), silent.local_addr().unwrap().port())).unwrap();
        assert_eq!(kind(a.within(SHORT).remote(peer, 0).fetch(0, Atomic::Add, 1_u8)), ErrorKind::TimedOut);
    });
}
