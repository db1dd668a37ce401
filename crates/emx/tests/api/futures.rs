//! Futures with no runtime, and the descriptor.

use std::os::fd::AsRawFd;
use std::pin::{Pin, pin};
use std::sync::{Arc, Barrier, Mutex, mpsc};
use std::task::{Context, Wake, Waker};
use std::thread;

use emx::{Descriptor, ErrorKind, Link, Selector, Wait};

use crate::support::executor::{block_on, poll_once};
use crate::support::*;

crate::on_each_link!(
    tasks_talk_under_every_waiting_policy,
    a_future_that_is_no_longer_polled_holds_up_no_other,
    a_full_peer_holds_sends_back_until_it_receives,
    closing_wakes_every_future,
    the_descriptor_is_readable_only_when_there_is_news,
    the_descriptor_alone_drives_a_conversation,
);

fn tasks_talk_under_every_waiting_policy(link: Link) {
    for wait in [Wait::Auto, Wait::Sleep, Wait::Spin] {
        let (a, b) = &pair_from(&builder(link).wait(wait));
        let sizes = [0, 32, 5000, LARGE];
        thread::scope(|scope| {
            for (tag, len) in (0..).zip(sizes) {
                scope.spawn(move || {
                    block_on(async {
                        for _ in 0..3 {
                            let claim = b.claim_async(tag).await.unwrap();
                            let room = vec![0; claim.envelope().len()];
                            let (result, message) = claim.post_receive(room).await;
                            b.post_send(result.unwrap().peer(), tag, message).await.0.unwrap();
                        }
                    });
                });
                scope.spawn(move || {
                    block_on(async {
                        for round in 0..3 {
                            // Long enough for the other end to have gone to sleep.
                            thread::sleep(SHORT / 10 * round as u32);
                            let (result, sent) = a.post_send(a.peer, tag, bytes(round, len)).await;
                            result.unwrap();
                            let (result, echo) = a.post_receive(tag, vec![0; len]).await;
                            assert!(result.unwrap().len() == len && echo == sent);
                        }
                    });
                });
            }
        });
    }
}

fn a_future_that_is_no_longer_polled_holds_up_no_other(link: Link) {
    let (a, b) = pair(link);
    let mut neglected = b.post_receive(1, vec![0; 8]);
    assert!(poll_once(&mut neglected).is_pending() && poll_once(&mut neglected).is_pending());
    thread::scope(|scope| {
        let waiter = spawn_blocked(scope, || block_on(b.post_receive(2, vec![0; 8])));
        a.send(a.peer, 2, "second").unwrap();
        assert_eq!(waiter.join().unwrap().0.unwrap().len(), 6);
    });
    a.send(a.peer, 1, "first").unwrap();
    assert_eq!(neglected.wait().0.unwrap().len(), 5);
}

fn a_full_peer_holds_sends_back_until_it_receives(link: Link) {
    let (limit, len) = (1 << 20, 16 << 10);
    let (a, b) = pair_from(&builder(link).unexpected_max(limit));
    talk(&a, &b);
    let mut sent = 0;
    let held = loop {
        let send = a.post_send(a.peer, 1, bytes(sent, len));
        sent += 1;
        assert!(sent as usize * len <= 2 * limit + len, "the two ends hold more than their limits");
        if !send.is_done_within(10 * SHORT) {
            break send;
        }
    };
    thread::scope(|scope| {
        scope.spawn(|| block_on(held).0.unwrap());
        for number in 0..sent {
            assert!(block_on(b.post_receive(1, vec![0; len])).1 == bytes(number, len));
        }
    });
}

fn closing_wakes_every_future(link: Link) {
    let (a, b) = pair(link);
    talk(&a, &b);
    thread::scope(|scope| {
        let receive = spawn_blocked(scope, || kind(block_on(a.post_receive(1, vec![0; 8])).0));
        let claim = spawn_blocked(scope, || kind(block_on(a.claim_async(Selector::any()))));
        let far = spawn_blocked(scope, || kind(block_on(b.claim_async(b.peer))));
        a.close().unwrap();
        let kinds = [receive, claim, far].map(|thread| thread.join().unwrap());
        assert_eq!(kinds, [ErrorKind::Closed, ErrorKind::Closed, ErrorKind::PeerClosed]);
    });
}

fn is_readable(descriptor: &Descriptor<'_>, within: std::time::Duration) -> bool {
    let mut entry = libc::pollfd { fd: descriptor.as_raw_fd(), events: libc::POLLIN, revents: 0 };
    // SAFETY: the entry outlives the call.
    unsafe { libc::poll(&mut entry, 1, within.as_millis() as i32) == 1 }
}

fn the_descriptor_is_readable_only_when_there_is_news(link: Link) {
    let (a, b) = pair(link);
    talk(&a, &b);
    let mut descriptor = b.descriptor().unwrap();
    eventually("the descriptor falls silent", || !descriptor.poll() && !is_readable(&descriptor, SHORT));
    a.send(a.peer, 1, "news").unwrap();
    // Another thread takes the packet, and that must not hide it.
    b.probe(1).unwrap();
    assert!(is_readable(&descriptor, LONG) && descriptor.poll());
}

fn the_descriptor_alone_drives_a_conversation(link: Link) {
    let (a, b) = pair(link);
    let len = |round: u64| if round % 10 == 9 { LARGE } else { 100 };
    thread::scope(|scope| {
        scope.spawn(|| {
            for round in 0..30 {
                thread::sleep(SHORT / 30 * (round % 4) as u32);
                a.send_sync(a.peer, 1, bytes(round, len(round))).unwrap();
            }
        });
        let mut descriptor = b.descriptor().unwrap();
        for round in 0..30 {
            let request = b.post_receive(1, vec![0; len(round)]);
            while !request.is_done() {
                assert!(descriptor.poll() || is_readable(&descriptor, LONG));
            }
            assert!(request.wait().1 == bytes(round, len(round)));
        }
    });
}

#[test]
fn a_waker_may_use_the_endpoint() {
    struct Meddler(Arc<emx::Endpoint>, Mutex<mpsc::Sender<()>>);
    impl Wake for Meddler {
        fn wake(self: Arc<Self>) {
            self.0.counters();
            _ = self.1.lock().unwrap().send(());
        }
    }
    on(Link::Udp, |link| {
        let (endpoint, (woken, wakes)) = (Arc::new(builder(link).open().unwrap()), mpsc::channel());
        let waker = Waker::from(Arc::new(Meddler(endpoint.clone(), Mutex::new(woken))));
        let mut poller = endpoint.post_receive(1, vec![0; 8]);
        let mut sleeper = pin!(endpoint.post_receive(2, vec![0; 8]));
        assert!(poll_once(&mut poller).is_pending());
        assert!(sleeper.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
        endpoint.send(endpoint.add_peer(&endpoint.address()).unwrap(), 2, "").unwrap();
        wakes.recv_timeout(LONG).unwrap();
        block_on(Pin::get_mut(sleeper)).0.unwrap();
    });
}

#[test]
fn a_waker_may_be_the_last_owner_of_the_endpoint() {
    struct Owner(Arc<End>, Arc<Barrier>);
    impl Wake for Owner {
        fn wake(self: Arc<Self>) {
            let Self(end, barrier) = Arc::into_inner(self).unwrap();
            barrier.wait();
            barrier.wait();
            drop(Arc::into_inner(end).unwrap());
            barrier.wait();
        }
    }
    on(Link::Udp, |link| {
        let (a, b) = pair(link);
        talk(&a, &b);
        let (b, barrier) = (Arc::new(b), Arc::new(Barrier::new(2)));
        let [mut poller, mut sleeper] = [1, 2].map(|tag| b.post_receive(tag, vec![0; 8]));
        assert!(poll_once(&mut poller).is_pending());
        let waker = Waker::from(Arc::new(Owner(b.clone(), barrier.clone())));
        assert!(Pin::new(&mut sleeper).poll(&mut Context::from_waker(&waker)).is_pending());
        drop(waker);
        a.send(a.peer, 2, "").unwrap();
        barrier.wait();
        drop((poller, sleeper));
        drop(b);
        barrier.wait();
        barrier.wait();
        assert_eq!(kind(a.receive(a.peer, &mut [0; 0])), ErrorKind::PeerClosed);
    });
}

#[test]
fn remote_memory_can_be_awaited() {
    on(Link::Udp, |link| {
        let (a, b) = pair(link);
        let window = b.open_window(vec![0; LARGE]).unwrap();
        let remote = a.remote(a.peer, window.key());
        block_on(async {
            let (result, sent) = remote.post_put(0, bytes(1, LARGE)).await;
            result.unwrap();
            let (result, got) = remote.post_get(0, vec![0; LARGE]).await;
            assert!(result.is_ok() && got == sent);
        });
    });
}
