//! A receive that is dropped loses no message, and changes no order.

use std::collections::VecDeque;
use std::thread;

use emx::{ErrorKind, Link, Selector};

use crate::support::executor::{block_on, poll_once};
use crate::support::*;

crate::on_each_link!(
    a_matched_message_goes_back_to_its_place,
    later_receives_move_up,
    a_receive_that_was_seen_done_stays_done,
    a_message_that_is_still_arriving_is_handed_on,
    a_returned_message_wakes_whoever_waits_for_it,
    a_returned_message_comes_before_the_loss_of_its_sender,
    random_drops_lose_nothing_and_keep_the_order,
);

fn next_text(end: &End) -> String {
    let mut buffer = [0; 16];
    let len = end.within(LONG).receive(Selector::any(), &mut buffer).unwrap().len();
    String::from_utf8_lossy(&buffer[..len]).into()
}

fn a_matched_message_goes_back_to_its_place(link: Link) {
    let (a, b) = pair(link);
    let receives = [4, 2, 5].map(|tag| b.post_receive(tag, (vec![0; 1], vec![0; 3])));
    for (tag, text) in (1..).zip(["one", "two", "three", "four", "too long", "six"]) {
        a.send(a.peer, tag, text).unwrap();
    }
    b.probe(6).unwrap();
    drop(receives);

    assert_eq!(b.probe(4).unwrap().len(), 4);
    assert_eq!(next_text(&b), "one");
    let claim = b.claim(Selector::any()).unwrap();
    assert_eq!([next_text(&b), next_text(&b)], ["three", "four"]);
    drop(claim.post_receive(vec![0; 8]));
    assert_eq!(next_text(&b), "two");
    let (envelope, kept) = b.receive(Selector::any(), &mut [0; 16]).unwrap_err().truncation().unwrap();
    assert_eq!((envelope.tag(), envelope.len(), kept), (5, 8, 4));
    assert_eq!(next_text(&b), "six");
    assert!(b.try_probe(Selector::any()).unwrap().is_none());
}

fn later_receives_move_up(link: Link) {
    let (a, b) = pair(link);
    let [first, second, third] = [(); 3].map(|()| b.post_receive(1, vec![0]));
    a.send(a.peer, 1, "a").and_then(|()| a.send(a.peer, 1, "b")).unwrap();
    assert!(second.is_done_within(LONG));
    drop(first);
    assert_eq!([second.wait().1, third.wait().1], [b"a", b"b"]);
}

fn a_receive_that_was_seen_done_stays_done(link: Link) {
    let (a, b) = pair(link);
    let long = a.post_send(a.peer, 1, vec![1; 8 * LARGE]);
    a.send(a.peer, 1, "short").and_then(|()| a.send(a.peer, 2, "")).and_then(|()| b.probe(2)).unwrap();
    let [first, second] = [vec![0; 8 * LARGE], vec![0; 8 * LARGE]].map(|buffer| b.post_receive(1, buffer));
    assert!(second.is_done_within(LONG));
    drop(first);
    assert!(second.is_done());
    let mut lengths = [second.wait().0, b.receive(1, vec![0; 8 * LARGE])].map(|result| result.unwrap().len());
    lengths.sort();
    assert_eq!(lengths, [5, 8 * LARGE]);
    long.wait().0.unwrap();
}

fn a_message_that_is_still_arriving_is_handed_on(link: Link) {
    let (a, b) = pair(link);
    let sends = [0, 1].map(|seed| a.post_send(a.peer, 1, bytes(seed, 8 * LARGE)));
    a.send(a.peer, 2, "").and_then(|()| b.probe(2)).unwrap();
    // Each has matched when it is posted, and is dropped before its body can have come.
    for _ in 0..3 {
        drop([(); 2].map(|()| b.post_receive(1, vec![0; 8 * LARGE])));
    }
    for (seed, send) in (0..).zip(sends) {
        let (result, message) = block_on(b.post_receive(1, vec![0; 8 * LARGE]));
        assert!(result.is_ok() && message == bytes(seed, 8 * LARGE));
        send.wait().0.unwrap();
    }
}

fn a_returned_message_wakes_whoever_waits_for_it(link: Link) {
    let (a, b) = pair(link);
    let waiters: [fn(&End) -> usize; 3] = [
        |b| b.receive(1, &mut [0; 8]).unwrap().len(),
        |b| block_on(b.post_receive(1, vec![0; 8])).0.unwrap().len(),
        |b| block_on(b.claim_async(1)).unwrap().envelope().len(),
    ];
    for waiter in waiters {
        let receive = b.post_receive(1, vec![0; 8]);
        a.send(a.peer, 1, "hello").unwrap();
        assert!(receive.is_done_within(LONG));
        thread::scope(|scope| {
            let waiter = spawn_blocked(scope, || waiter(&b));
            drop(receive);
            assert_eq!(waiter.join().unwrap(), 5);
        });
    }
    assert!(b.try_probe(1).unwrap().is_none(), "a claim that is dropped discards its message");
}

fn a_returned_message_comes_before_the_loss_of_its_sender(link: Link) {
    let (a, b) = pair(link);
    let [first, second] = [(); 2].map(|()| b.post_receive(b.peer, vec![0; 4]));
    a.send(a.peer, 1, "last").and_then(|()| a.close()).unwrap();
    assert!(second.is_done_within(LONG));
    drop(first);
    assert_eq!(second.wait().1, b"last");
    assert_eq!(kind(b.receive(b.peer, &mut [0; 4])), ErrorKind::PeerClosed);
}

fn random_drops_lose_nothing_and_keep_the_order(link: Link) {
    const COUNT: u64 = 400;
    let len = |number: u64| [0, 40, 3000, 40, 70_000, 40, 300_000][number as usize % 7];
    let (a, b) = pair(link);
    let (mut rng, mut receives, mut next) = (fastrand::Rng::with_seed(7), VecDeque::new(), 0);
    // Sends that are dropped go on.
    (0..COUNT).for_each(|number| drop(a.post_send(a.peer, number, bytes(number, len(number)))));
    while next < COUNT {
        match rng.u32(..4) {
            0 | 1 if receives.len() < 6 => receives.push_back(b.post_receive(Selector::any(), vec![0; 300_000])),
            2 if !receives.is_empty() => drop(receives.remove(rng.usize(..receives.len()))),
            _ => {
                let Some(mut oldest) = receives.pop_front() else { continue };
                let (result, message) = match poll_once(&mut oldest) {
                    std::task::Poll::Ready(ended) => ended,
                    _ if rng.bool() => continue,
                    _ => block_on(oldest),
                };
                assert_eq!(result.map(|envelope| (envelope.tag(), envelope.len())).unwrap(), (next, len(next)));
                assert!(message[..len(next)] == bytes(next, len(next)));
                next += 1;
            }
        }
    }
    drop(receives);
    assert!(b.try_probe(Selector::any()).unwrap().is_none());
}
