//! Many messages, large messages, many threads, and an application that is away.

use std::thread;

use emx::{Link, Selector, Wait};

use crate::support::*;

crate::on_each_link!(
    mixed_sizes_arrive_whole_and_in_order,
    tens_of_mebibytes_cross_both_ways_at_once,
    more_than_the_limit_may_be_unexpected,
    threads_share_an_endpoint,
    threads_that_compete_take_each_message_once,
    nothing_is_stranded_while_the_sender_is_away,
    nothing_is_stranded_while_the_receiver_is_away,
);

fn mixed_sizes_arrive_whole_and_in_order(link: Link) {
    let (a, b) = pair(link);
    let mut random = fastrand::Rng::with_seed(1);
    let mut sizes: Vec<usize> = (0..=20).flat_map(|shift| [(1 << shift) - 1, 1 << shift, (1 << shift) + 1]).collect();
    sizes.extend((0..130).chain(1380..1510));
    sizes.extend((0..300).map(|_| random.usize(..1 << 18) >> random.u32(..12)));
    random.shuffle(&mut sizes);
    thread::scope(|threads| {
        threads.spawn(|| {
            let mut buffer = vec![0; LARGE + 1];
            for (seed, &len) in (0..).zip(&sizes) {
                // The last message is overwritten the moment that its send is complete.
                buffer[..len].copy_from_slice(&bytes(seed, len));
                a.send(a.peer, seed, &buffer[..len]).unwrap();
                buffer[..len].fill(0);
            }
        });
        let mut buffer = vec![0; LARGE + 1];
        for (seed, &len) in (0..).zip(&sizes) {
            let envelope = b.receive(b.peer, &mut buffer).unwrap();
            assert_eq!((envelope.tag(), envelope.len()), (seed, len));
            assert!(buffer[..len] == bytes(seed, len), "message {seed}, of {len} bytes");
        }
    });
    assert!(b.counters().received_on(link) >= sizes.iter().sum::<usize>() as u64);
}

fn tens_of_mebibytes_cross_both_ways_at_once(link: Link) {
    const LEN: usize = (40 << 20) + 13;
    let (a, b) = pair(link);
    let exchange = |end: &End, own, other| {
        let (sent, mut received) = (bytes(own, LEN), vec![0; LEN]);
        end.scope(|scope| {
            scope.post_send(end.peer, 1, &sent);
            scope.post_receive((end.peer, 1), &mut received);
            Ok(())
        })
        .unwrap();
        assert!(received == bytes(other, LEN));
    };
    thread::scope(|threads| {
        threads.spawn(|| exchange(&a, 1, 2));
        exchange(&b, 2, 1);
    });
}

fn more_than_the_limit_may_be_unexpected(link: Link) {
    let (a, b) = pair_from(&builder(link).unexpected_max(1 << 20));
    let sends: Vec<_> = (0..1000).map(|tag| a.post_send(a.peer, tag, bytes(tag, 8000))).collect();
    let mut buffer = [0; 8000];
    for tag in (0..1000).rev() {
        b.receive(tag, &mut buffer).unwrap();
        assert!(buffer[..] == bytes(tag, 8000));
    }
    assert!(sends.into_iter().all(|send| send.wait().0.is_ok()));
}

fn threads_share_an_endpoint(link: Link) {
    for wait in [Wait::Auto, Wait::Sleep, Wait::Spin] {
        let (a, b) = pair_from(&builder(link).wait(wait));
        let (a, b, rounds) = (&a, &b, if wait == Wait::Spin { 12 } else { 200 });
        thread::scope(|threads| {
            for tag in 0..4 {
                threads.spawn(move || {
                    for _ in 0..rounds {
                        let claim = b.claim(tag).unwrap();
                        let mut message = vec![0; claim.envelope().len()];
                        claim.receive(&mut message).unwrap();
                        b.post_send(b.peer, tag, message).wait().0.unwrap();
                    }
                });
                threads.spawn(move || {
                    for round in 0..rounds {
                        let sent = bytes(tag << 32 | round, [8, 2000, 8, 70_000][round as usize % 4]);
                        let mut echo = vec![0; sent.len()];
                        a.send(a.peer, tag, &sent).unwrap();
                        a.receive((a.peer, tag), &mut echo).unwrap();
                        assert!(echo == sent);
                    }
                });
            }
        });
    }
}

fn threads_that_compete_take_each_message_once(link: Link) {
    const EACH: u64 = 2000;
    let (a, b) = pair(link);
    let (a, b) = (&a, &b);
    let mut tags: Vec<u64> = thread::scope(|threads| {
        let receive = || (0..EACH).map(|_| b.receive(Selector::any(), &mut [0; 8]).unwrap().tag()).collect::<Vec<_>>();
        let receivers = [(); 3].map(|()| threads.spawn(receive));
        for sender in 0..3 {
            threads.spawn(move || (0..EACH).for_each(|index| a.send(a.peer, sender * EACH + index, "x").unwrap()));
        }
        receivers.into_iter().flat_map(|receiver| receiver.join().unwrap()).collect()
    });
    tags.sort_unstable();
    assert!(tags.into_iter().eq(0..3 * EACH));
}

/// One thread drives both ends, so while it waits at one, the other has only its standby thread.
fn nothing_is_stranded_while_the_sender_is_away(link: Link) {
    let (a, b) = pair(link);
    for _before_and_after_the_handshake in 0..2 {
        let _large = a.post_send(a.peer, 0, bytes(0, 8 * LARGE));
        let _small: Vec<_> = (1..=100).map(|tag| a.post_send(a.peer, tag, bytes(tag, 8))).collect();
        for tag in (0..=100).rev() {
            let (result, buffer) = b.post_receive(tag, vec![0; if tag == 0 { 8 * LARGE } else { 8 }]).wait();
            assert!(buffer == bytes(tag, result.unwrap().len()));
        }
    }
}

fn nothing_is_stranded_while_the_receiver_is_away(link: Link) {
    let (a, b) = pair(link);
    for len in [8, 8 * LARGE, 8] {
        let receive = b.post_receive(1, vec![0; len]);
        a.send_sync(a.peer, 1, bytes(1, len)).unwrap();
        assert!(receive.wait().1 == bytes(1, len));
    }
}
