//! Requests and scopes that end early: by cancelling, a deadline, dropping, forgetting or a panic.

use std::mem::forget;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use emx::{ErrorKind, Link, Selector};

use crate::support::*;

crate::on_each_link!(
    cancelling_a_receive_loses_no_message,
    a_cancelled_send_arrives_whole_or_not_at_all,
    a_deadline_cancels_and_loses_no_message,
    waiting_for_any_finds_the_one_that_is_done,
    a_dropped_send_goes_on_and_a_dropped_receive_does_not,
    forgotten_requests_go_on_and_are_freed_with_the_endpoint,
    a_scope_waits_for_forgotten_requests,
    a_scope_that_fails_or_panics_lets_go_of_its_buffers,
    a_scope_reports_the_failure_of_a_dropped_request,
);

fn cancelling_a_receive_loses_no_message(link: Link) {
    let (a, b) = pair(link);
    let (result, buffer) = b.post_receive(1, Box::<[u8]>::from(*b"mine")).cancel();
    assert_eq!((kind(result), &*buffer), (ErrorKind::Cancelled, &b"mine"[..]));

    // Whichever of the message and the cancel comes first, the message is had once.
    for round in 0..60 {
        let len = [8, 20_000, 200_000][round as usize % 3];
        let receive = b.post_receive(1, vec![0; len]);
        let send = a.post_send(a.peer, 1, bytes(round, len));
        (0..round / 3).for_each(|_| _ = receive.is_done());
        let (result, mut buffer) = receive.cancel();
        if let Err(error) = result {
            assert_eq!(error.kind(), ErrorKind::Cancelled);
            b.receive(1, &mut buffer).unwrap();
        }
        assert!(buffer == send.wait().1);
    }
    talk(&a, &b);
    assert_eq!(b.try_probe(Selector::any()).unwrap(), None);
}

fn a_cancelled_send_arrives_whole_or_not_at_all(link: Link) {
    let (a, b) = pair(link);
    for round in 0..12 {
        let len = 4 * LARGE;
        let early = (round % 2 == 0).then(|| b.post_receive(round, vec![0; len]));
        let send = a.post_send(a.peer, round, bytes(round, len));
        send.is_done_within(Duration::from_micros(200 * round));
        let (sent, mut buffer) = send.cancel();
        buffer.fill(0);
        assert!(early.is_some() || sent.as_ref().is_err_and(|error| error.kind() == ErrorKind::Cancelled));

        // Messages match in order, so after this the first has come if it ever will.
        talk(&a, &b);
        match early.unwrap_or_else(|| b.post_receive(round, vec![0; len])).cancel() {
            (Ok(_), received) => assert!(received == bytes(round, len)),
            (Err(error), _) => {
                assert!(sent.is_err() && matches!(error.kind(), ErrorKind::Withdrawn | ErrorKind::Cancelled), "{error}")
            }
        }
    }
}

fn a_deadline_cancels_and_loses_no_message(link: Link) {
    let (a, b) = pair(link);
    let (start, mut buffer) = (Instant::now(), [0; 4]);
    assert_eq!(kind(b.within(SHORT).receive(1, &mut buffer)), ErrorKind::TimedOut);
    assert!(start.elapsed() >= SHORT);
    assert_eq!(kind(a.within(SHORT).send_sync(a.peer, 2, "sync")), ErrorKind::TimedOut);
    assert_eq!(kind(a.within(SHORT).send(a.peer, 2, vec![0; LARGE])), ErrorKind::TimedOut);

    a.within(Duration::MAX).send(a.peer, 1, "late").unwrap();
    eventually("a limit of zero sees the message", || b.within(Duration::ZERO).receive(1, &mut buffer).is_ok());
    assert_eq!(&buffer, b"late");
}

fn waiting_for_any_finds_the_one_that_is_done(link: Link) {
    let (a, b) = pair(link);
    let mut requests: Vec<_> = (0..4).map(|tag| b.post_receive(tag, vec![0])).collect();
    assert_eq!(kind(b.within(SHORT).wait_any(&requests)), ErrorKind::TimedOut);
    for tag in [2, 0, 3, 1] {
        a.send(a.peer, tag, "x").unwrap();
        let index = b.wait_any(&requests).unwrap();
        assert_eq!(requests.remove(index).wait().0.unwrap().tag(), tag);
    }
}

fn a_dropped_send_goes_on_and_a_dropped_receive_does_not(link: Link) {
    let (a, b) = pair(link);
    for len in [8, LARGE] {
        let sent: Arc<[u8]> = bytes(5, len).into();
        drop(b.post_receive(1, vec![0; len]));
        drop(a.post_send(a.peer, 1, sent.clone()));
        assert!(b.post_receive(1, vec![0; len]).wait().1 == *sent);
        eventually("the buffer is freed", || {
            a.progress();
            Arc::strong_count(&sent) == 1
        });
    }

    // One that has matched keeps its buffer until the last byte is in.
    let send = a.post_send(a.peer, 2, bytes(6, 8 * LARGE));
    b.probe(2).unwrap();
    drop(b.post_receive(2, vec![0; 8 * LARGE]));
    let successor = vec![0xee_u8; 8 * LARGE];
    send.wait().0.unwrap();
    talk(&a, &b);
    assert!(successor.iter().all(|byte| *byte == 0xee));
}

fn forgotten_requests_go_on_and_are_freed_with_the_endpoint(link: Link) {
    let (a, b) = pair(link);
    let sent: Arc<[u8]> = bytes(7, LARGE).into();
    forget(b.post_receive(1, vec![0; LARGE]));
    a.send_sync(a.peer, 1, &sent).unwrap();

    forget(a.post_send(a.peer, 2, sent.clone()));
    forget(a.post_send(a.peer, 3, (sent.clone(), sent.clone())));
    assert!(b.post_receive(2, vec![0; LARGE]).wait().1 == *sent);
    drop(a);
    assert_eq!(Arc::strong_count(&sent), 1);
}

fn a_scope_waits_for_forgotten_requests(link: Link) {
    let (a, b) = pair(link);
    let (sent, mut buffer) = (bytes(8, LARGE), vec![0; LARGE]);
    let owned: Arc<[u8]> = [1].into();
    let in_scope = emx_testkit::thread_id();
    std::thread::scope(|threads| {
        threads.spawn(|| {
            emx_testkit::await_asleep(in_scope);
            a.send(a.peer, 1, &sent).unwrap();
        });
        b.scope(|scope| {
            forget(scope.post_receive(1, &mut buffer));
            forget(scope.post_send(b.peer, 2, owned.clone()));
            Ok(())
        })
        .unwrap();
        assert!(buffer == sent);
        assert_eq!(Arc::strong_count(&owned), 1);
    });
}

fn a_scope_that_fails_or_panics_lets_go_of_its_buffers(link: Link) {
    let (a, b) = pair(link);
    for panics in [false, true] {
        let (mut unmatched, mut matched, unsent) = ([0; 4], vec![0; 4 * LARGE], vec![1; LARGE]);
        let send = a.post_send(a.peer, 2, bytes(9, 4 * LARGE));
        b.probe(2).unwrap();
        let ended = catch_unwind(AssertUnwindSafe(|| {
            b.scope::<()>(|scope| {
                forget(scope.post_receive(1, &mut unmatched));
                let _held = scope.post_receive(2, &mut matched);
                scope.post_send(b.peer, 3, &unsent);
                if panics {
                    std::panic::resume_unwind(Box::new("on purpose"));
                }
                Err(std::io::Error::other("on purpose").into())
            })
        }));
        match ended {
            Ok(result) => assert!(!panics && result.unwrap_err().to_string() == "on purpose"),
            Err(panic) => assert_eq!(panic.downcast_ref(), Some(&"on purpose")),
        }
        assert!(matched == send.wait().1);

        a.send(a.peer, 1, "late").unwrap();
        assert_eq!(b.post_receive(1, vec![0; 4]).wait().1, b"late");
        assert_eq!(unmatched, [0; 4]);
    }
}

fn a_scope_reports_the_failure_of_a_dropped_request(link: Link) {
    let (a, b) = pair(link);
    let (mut short, mut never) = ([0; 2], [0; 2]);
    a.send(a.peer, 1, "too long").unwrap();
    let result = b.scope(|scope| {
        scope.post_receive(1, &mut short);
        scope.post_receive(2, &mut never);
        Ok(())
    });
    assert_eq!(kind(result), ErrorKind::Truncated);

    // One that was waited for is the caller's business.
    a.send(a.peer, 1, "too long").unwrap();
    assert_eq!(b.scope(|scope| Ok(kind(scope.post_receive(1, &mut short).wait().0))).unwrap(), ErrorKind::Truncated);
}
