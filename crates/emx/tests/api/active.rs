//! Active messages and calls.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use emx::{Endpoint, ErrorKind, Link, Selector};

use crate::support::executor::block_on;
use crate::support::*;

crate::on_each_link!(
    calls_of_every_size_get_their_own_replies,
    an_unknown_handler_is_an_error_whatever_the_peer_is_doing,
    a_handler_that_panics_or_refuses_is_an_error_and_the_endpoint_lives,
    a_deadline_needs_no_timer_and_a_late_reply_goes_nowhere,
    a_deferred_reply_lets_others_pass,
    notifications_run_once_and_in_order,
    requests_wait_for_their_handlers_while_a_server_starts,
    a_call_does_not_overtake_the_long_requests_before_it,
    a_request_over_the_limit_is_an_error_at_its_sender,
    endpoints_that_flood_each_other_with_calls_get_every_reply,
    a_slow_handler_holds_its_senders_back,
    calls_fail_when_either_end_closes,
);

fn echo(endpoint: &Endpoint) {
    let echo = |message: emx::Message<'_>| {
        let payload = message.payload();
        message.reply(payload);
    };
    endpoint.register("echo", echo).unwrap();
}

fn calls_of_every_size_get_their_own_replies(link: Link) {
    let (a, b) = pair(link);
    echo(&b);
    let sizes = [0, 1, 32, 1100, 1500, 32 << 10, (32 << 10) + 1, LARGE].repeat(5);
    let calls: Vec<_> =
        (0..).zip(&sizes).map(|(seed, &len)| a.post_call(a.peer, "echo", bytes(seed, len), LONG)).collect();
    for ((seed, len), call) in (0..).zip(sizes).zip(calls) {
        assert!(if seed % 3 == 0 { call.wait() } else { block_on(call) }.unwrap() == bytes(seed, len));
    }
    assert_eq!(a.call(a.peer, "echo", ("in ", b"parts".to_vec()), LONG).unwrap(), b"in parts");
    assert_eq!(b.call(b.add_peer(&b.address()).unwrap(), "echo", "itself", LONG).unwrap(), b"itself");
    assert!([a, b].iter().all(|end| end.try_probe(Selector::any()).unwrap().is_none()), "no receive sees them");
}

fn an_unknown_handler_is_an_error_whatever_the_peer_is_doing(link: Link) {
    let (a, b) = pair(link);
    talk(&a, &b);
    let is_unknown = |len| {
        let error = a.call(a.peer, "missing", vec![0; len], LONG / 8).unwrap_err();
        error.kind() == ErrorKind::UnknownHandler && error.to_string().contains("`missing`")
    };
    assert!(is_unknown(LARGE), "while it is away");
    thread::scope(|scope| {
        spawn_blocked(scope, || b.probe(1).unwrap());
        assert!(is_unknown(8), "while it waits for something else");
        a.send(a.peer, 1, "").unwrap();
    });
    b.register("missing", |_| {}).unwrap();
    assert_eq!(kind(b.register("missing", |_| {})), ErrorKind::Invalid);
    assert_eq!(kind(a.call(a.peer, "missing", "", LONG)), ErrorKind::HandlerFailed, "it gives no answer");
    assert!(b.unregister("missing") && !b.unregister("missing"));
    assert!(is_unknown(8) && is_unknown(LARGE), "once it is removed");
}

fn a_handler_that_panics_or_refuses_is_an_error_and_the_endpoint_lives(link: Link) {
    let (a, b) = pair(link);
    let mut runs = 0_u8;
    let moody = move |message: emx::Message<'_>| {
        runs += 1;
        match message.payload() {
            b"panic" => panic!("on run {runs}"),
            b"refuse" => message.fail("not today"),
            b"shout" => message.fail("\x1b[2J\n\u{202e}it's"),
            b"return" => {}
            b"forget" => drop(message.defer()),
            _ => message.reply(&[runs]),
        }
    };
    b.register("moody", moody).unwrap();
    let reasons = [
        ("panic", "it panicked"),
        ("refuse", "not today"),
        ("forget", "dropped its responder"),
        ("return", "without an answer"),
        ("shout", r"\u{1b}[2J\n\u{202e}it's"),
    ];
    for (payload, why) in reasons {
        let error = a.call(a.peer, "moody", payload, LONG).unwrap_err();
        assert!(error.kind() == ErrorKind::HandlerFailed && error.to_string().ends_with(why), "{error}");
    }
    assert_eq!(a.call(a.peer, "moody", "", LONG).unwrap(), [6]);
}

fn deferring(endpoint: &Endpoint) -> mpsc::Receiver<emx::Responder> {
    let (deferred, responders) = mpsc::channel();
    endpoint.register("later", move |message| _ = deferred.send(message.defer())).unwrap();
    responders
}

fn a_deadline_needs_no_timer_and_a_late_reply_goes_nowhere(link: Link) {
    let (a, b) = pair(link);
    let responders = deferring(&b);
    echo(&b);
    a.call(a.peer, "echo", "", LONG).unwrap();
    let times_out = |call: &dyn Fn() -> emx::Result<Vec<u8>>| {
        let start = Instant::now();
        assert_eq!(kind(call()), ErrorKind::TimedOut);
        assert!(start.elapsed() >= SHORT);
    };
    times_out(&|| a.call(a.peer, "later", "", SHORT));
    times_out(&|| block_on(a.post_call(a.peer, "later", "", SHORT)));
    thread::scope(|scope| {
        // The standby thread has nothing to do while another thread waits.
        spawn_blocked(scope, || a.receive(1, &mut [0; 1]).unwrap());
        times_out(&|| block_on(a.post_call(a.peer, "later", "", SHORT)));
        b.send(b.peer, 1, "").unwrap();
    });
    drop(a.post_call(a.peer, "later", "", LONG));

    let waiting = a.post_call(a.peer, "later", "", Duration::MAX);
    for len in [4, LARGE, 4, LARGE] {
        responders.recv_timeout(LONG).unwrap().reply(vec![1; len]);
    }
    assert_eq!(a.call(a.peer, "echo", "fresh", LONG).unwrap(), b"fresh");
    assert!(!waiting.is_done());
    responders.recv_timeout(LONG).unwrap().reply("its own");
    assert_eq!(waiting.wait().unwrap(), b"its own");
}

fn a_deferred_reply_lets_others_pass(link: Link) {
    let (a, b) = pair(link);
    let responders = deferring(&b);
    echo(&a);
    let relay = |message: emx::Message<'_>| match message.endpoint().call(message.peer(), "echo", "back", LONG) {
        Ok(reply) => message.reply(reply),
        Err(error) => message.fail(error),
    };
    b.register("relay", relay).unwrap();
    let slow = a.post_call(a.peer, "later", "", LONG);
    assert_eq!(a.call(a.peer, "relay", "", LONG).unwrap(), b"back");
    responders.recv_timeout(LONG).unwrap().reply("at last");
    assert_eq!(block_on(slow).unwrap(), b"at last");
}

fn notifications_run_once_and_in_order(link: Link) {
    let (a, b) = pair(link);
    let (seen, all) = mpsc::channel();
    b.register("note", move |message| seen.send((message.peer(), message.payload().to_vec())).unwrap()).unwrap();
    let payload = |number: u64| bytes(number, [8, 20_000, 200][number as usize % 3]);
    for number in 0..3000 {
        a.notify(a.peer, "note", payload(number)).unwrap();
    }
    block_on(a.post_notify(a.peer, "note", bytes(0, LARGE))).0.unwrap();
    for expected in (0..3000).map(payload).chain([bytes(0, LARGE)]) {
        assert!(all.recv_timeout(LONG).unwrap() == (b.peer, expected));
    }
    drop(b);
    assert_eq!(all.recv_timeout(LONG), Err(mpsc::RecvTimeoutError::Disconnected), "closing drops the handler");
}

/// Registers a handler that tells the length of each payload.
fn lengths(endpoint: &Endpoint, name: &str) -> mpsc::Receiver<usize> {
    let (seen, all) = mpsc::channel();
    endpoint.register(name, move |message| _ = seen.send(message.payload().len())).unwrap();
    all
}

fn requests_wait_for_their_handlers_while_a_server_starts(link: Link) {
    let (a, b) = pair(link);
    a.notify(a.peer, "first", "1").unwrap();
    let long = a.post_notify(a.peer, "second", vec![0; LARGE]);
    let call = a.post_call(a.peer, "echo", "early", LONG);
    a.notify(a.peer, "first", "22").unwrap();
    talk(&a, &b);

    let first = lengths(&b, "first");
    assert_eq!(first.recv_timeout(LONG), Ok(1));
    assert!(first.recv_timeout(SHORT).is_err(), "the next is behind one that waits");
    echo(&b);
    assert_eq!(lengths(&b, "second").recv_timeout(LONG), Ok(LARGE));
    assert_eq!((first.recv_timeout(LONG), &call.wait().unwrap()[..]), (Ok(2), &b"early"[..]));
    long.wait().0.unwrap();
}

#[test]
fn many_clients_that_come_and_go_before_the_first_handler_lose_no_notification() {
    on(Link::Udp, |link| {
        let server = builder(link).open().unwrap();
        for _ in 0..70 {
            let client = builder(link).open().unwrap();
            let peer = client.add_peer(&server.address()).unwrap();
            (0..1000).for_each(|_| drop(client.post_notify(peer, "note", vec![0; 100])));
            client.close().unwrap();
        }
        let seen = lengths(&server, "note");
        (0..70_000).for_each(|number| assert_eq!(seen.recv_timeout(LONG), Ok(100), "{number}"));
    });
}

#[test]
fn a_handler_that_never_comes_holds_nothing_up_for_long_and_one_that_comes_late_misses_nothing() {
    on(Link::Udp, |link| {
        let (a, b) = pair(link);
        assert_eq!(kind(a.call(a.peer, "never", "", Duration::MAX)), ErrorKind::UnknownHandler);
        echo(&b);
        a.notify(a.peer, "late", "kept").unwrap();
        assert_eq!(a.call(a.peer, "echo", "behind it", LONG).unwrap(), b"behind it");
        assert_eq!(kind(a.call(a.peer, "never", "", Duration::MAX)), ErrorKind::UnknownHandler);
        assert_eq!(lengths(&b, "late").recv_timeout(LONG), Ok(4));
    });
}

fn a_call_does_not_overtake_the_long_requests_before_it(link: Link) {
    let (a, b) = pair(link);
    let written = Arc::new(AtomicUsize::new(0));
    let counter = written.clone();
    b.register("write", move |_| _ = counter.fetch_add(1, Relaxed)).unwrap();
    b.register("flush", move |message| message.reply(&[written.load(Relaxed) as u8])).unwrap();
    let block: Arc<[u8]> = vec![0; 4 << 20].into();
    for round in 1..=10 {
        drop(a.post_notify(a.peer, "write", block.clone()));
        drop(a.post_notify(a.peer, "write", vec![0; 64 << 10]));
        assert_eq!(a.call(a.peer, "flush", "", LONG).unwrap(), [2 * round]);
    }
}

#[test]
fn an_unordered_handler_passes_a_request_that_cannot_run() {
    on(Link::Udp, |link| {
        let (a, b) = pair(link);
        b.register_unordered("ping", |message| message.reply("pong")).unwrap();
        echo(&b);
        a.notify(a.peer, "not yet", "").unwrap();
        let ordered = a.post_call(a.peer, "echo", "", LONG);
        assert_eq!(a.call(a.peer, "ping", vec![0; LARGE], LONG).unwrap(), b"pong");
        assert!(!ordered.is_done());
        b.register("not yet", |_| {}).unwrap();
        ordered.wait().unwrap();
    });
}

fn a_request_over_the_limit_is_an_error_at_its_sender(link: Link) {
    let (a, b) = pair(link);
    assert_eq!([0, 2 << 30].map(|limit| kind(b.limit_requests(limit))), [ErrorKind::Invalid; 2]);
    b.limit_requests(LARGE).unwrap();
    echo(&b);
    let over = vec![0; LARGE + 1];
    for error in [a.call(a.peer, "echo", &over, LONG).unwrap_err(), a.notify(a.peer, "echo", &over).unwrap_err()] {
        assert!(error.kind() == ErrorKind::Invalid && error.to_string().contains("limit_requests"), "{error}");
    }
    a.notify(a.peer, "echo", &over[1..]).unwrap();
    assert_eq!(a.call(a.peer, "echo", &over[1..], LONG).unwrap().len(), LARGE);
}

fn endpoints_that_flood_each_other_with_calls_get_every_reply(link: Link) {
    let (a, b) = pair(link);
    thread::scope(|threads| {
        for end in [&a, &b] {
            echo(end);
            threads.spawn(move || {
                let post = |number: u32| end.post_call(end.peer, "echo", &number.to_le_bytes(), 3 * LONG);
                let calls: Vec<_> = (0..40_000).map(post).collect();
                (0_u32..).zip(calls).for_each(|(number, call)| assert_eq!(call.wait().unwrap(), number.to_le_bytes()));
            });
        }
    });
}

fn a_slow_handler_holds_its_senders_back(link: Link) {
    let (a, b) = pair_from(&builder(link).unexpected_max(1 << 20));
    let (go, gate) = mpsc::channel::<()>();
    b.register("slow", move |_| _ = gate.recv()).unwrap();
    let payload: Arc<[u8]> = vec![0; LARGE].into();
    let sends: Vec<_> = (0..40).map(|_| a.post_notify(a.peer, "slow", payload.clone())).collect();
    assert!(sends[0].is_done_within(LONG) && !sends[20].is_done_within(SHORT));
    let small: Vec<_> = (0..3000).map(|_| a.post_notify(a.peer, "slow", "")).collect();
    assert!(!small[2000].is_done_within(SHORT));
    assert_eq!(kind(a.post_notify(a.peer, "slow", "").cancel().0), ErrorKind::Cancelled);
    drop(go);
    sends.into_iter().for_each(|send| _ = send.wait().0.unwrap());
    small.into_iter().for_each(|send| _ = send.wait().0.unwrap());
}

fn calls_fail_when_either_end_closes(link: Link) {
    for (closes_server, expected) in [(true, ErrorKind::PeerClosed), (false, ErrorKind::Closed)] {
        let (a, b) = pair(link);
        let responders = deferring(&b);
        let call = a.post_call(a.peer, "later", "", Duration::MAX);
        let responder = responders.recv_timeout(LONG).unwrap();
        thread::scope(|scope| {
            let caller = spawn_blocked(scope, || kind(block_on(call)));
            if closes_server { &b } else { &a }.close().unwrap();
            assert_eq!(caller.join().unwrap(), expected);
        });
        assert_eq!(kind(a.call(a.peer, "later", "", LONG)), expected);
        drop(b);
        responder.reply("to nobody");
    }
}
