//! Which receive takes which message, and what it gets.

use emx::{Address, Endpoint, ErrorKind, Link, Selector};

use crate::support::*;

crate::on_each_link!(
    a_message_brings_its_envelope_and_a_way_to_reply,
    tags_select_and_order_decides_the_rest,
    a_source_selects,
    pieces_need_not_be_cut_alike,
    truncation_keeps_the_start_and_tells_both_lengths,
    a_probe_leaves_the_message_and_a_claim_reserves_it,
    a_synchronous_send_waits_for_its_receive,
    an_endpoint_can_send_to_itself,
);

fn a_message_brings_its_envelope_and_a_way_to_reply(link: Link) {
    let (a, b) = (builder(link).open().unwrap(), builder(link).open().unwrap());
    let to_b = a.add_peer(&b.address().to_string().parse().unwrap()).unwrap();
    assert_eq!(a.link_to(to_b).unwrap(), None);
    a.send(to_b, u64::MAX, "ping").unwrap();

    let mut buffer = [b'.'; 6];
    let ping = b.receive(Selector::any(), &mut buffer).unwrap();
    assert_eq!((ping.tag(), ping.len(), &buffer), (u64::MAX, 4, b"ping.."));
    assert_eq!(b.peer_address(ping.peer()).unwrap(), a.address());
    assert_eq!(b.add_peer(&a.address()).unwrap(), ping.peer());

    b.send(ping.peer(), 0, "").unwrap();
    let pong = a.receive(to_b, &mut [0; 0]).unwrap();
    assert!(pong.is_empty() && pong.peer() == to_b);
    assert_eq!(a.link_to(to_b).unwrap(), Some(link));
    assert_eq!([count(&a, "messages_sent"), count(&a, "bytes_sent"), count(&b, "bytes_received")], [1, 4, 4]);
    for other in LINKS {
        assert_eq!(
            (a.counters().sent_on(other) > 0, b.counters().received_on(other) > 0),
            (other == link, other == link)
        );
    }
}

fn tags_select_and_order_decides_the_rest(link: Link) {
    let (a, b) = pair(link);
    let tags = [0x11, 0x21, 0x12, 0x11, 0x21];
    let selectors =
        [Selector::tag(0x21), Selector::masked(0x1f, 0xf0), Selector::tag(0x11), Selector::any(), 0x21.into()];
    let send = || (0..).zip(tags).for_each(|(index, tag)| a.send(a.peer, tag, &[index]).unwrap());
    let post = || selectors.map(|selector| b.post_receive(selector, vec![9]));
    let taken = |request: emx::Request<'_, Vec<u8>>| request.wait().1[0];

    let early = post();
    send();
    assert_eq!(early.map(taken), [1, 0, 3, 2, 4]);

    send();
    talk(&a, &b);
    assert_eq!(post().map(taken), [1, 0, 3, 2, 4]);
}

fn a_source_selects(link: Link) {
    let (a, b) = pair(link);
    let c = builder(link).open().unwrap();
    a.send(a.peer, 1, "a").unwrap();
    b.probe(1).unwrap();
    c.send(c.add_peer(&b.address()).unwrap(), 1, "c").unwrap();

    let mut from = [0];
    b.receive((b.add_peer(&c.address()).unwrap(), 1), &mut from).unwrap();
    assert_eq!(&from, b"c");
    assert_eq!((b.receive(1, &mut from).unwrap().peer(), &from), (b.peer, b"a"));
}

fn pieces_need_not_be_cut_alike(link: Link) {
    let (a, b) = pair(link);
    for len in [10, 3000, 30_000, LARGE + 1] {
        let sent = bytes(1, len);
        let (mut first, mut rest) = (vec![0; len / 3], vec![0; len - len / 3]);
        let room = (&mut first, rest.chunks_mut(777).collect::<Vec<_>>());
        b.scope(|scope| {
            scope.post_receive(1, room);
            a.send(a.peer, 1, [&[][..], &sent[..1], &[], &sent[1..len - 2], &sent[len - 2..]])
        })
        .unwrap();
        assert!([first, rest].concat() == sent, "{len}");

        let pieces: Vec<Vec<u8>> = sent.chunks(len / 4).map(Vec::from).collect();
        let send = a.post_send(a.peer, 2, ("", pieces.clone()));
        let (result, received) = b.post_receive(2, [vec![0; 3], Vec::new(), vec![0; len - 3]]).wait();
        assert!(result.unwrap().len() == len && received.concat() == sent, "{len}");
        assert!(send.wait().1 == ("", pieces));
    }
}

fn truncation_keeps_the_start_and_tells_both_lengths(link: Link) {
    let (a, b) = pair(link);
    for (len, room) in [(1, 0), (100, 99), (20_000, 5000), (LARGE, 0), (LARGE, 10), (LARGE, LARGE - 1)] {
        for posted_first in [false, true] {
            let (sent, mut buffer) = (bytes(2, len), vec![0xee; len + 1]);
            let error = b.scope(|scope| {
                let send = || a.post_send(a.peer, 7, sent.clone());
                let early = (!posted_first).then(|| (send(), b.probe(7).unwrap()).0);
                let receive = scope.post_receive(7, &mut buffer[..room]);
                early.unwrap_or_else(send).wait().0.unwrap();
                receive.wait().0
            });
            let error = error.unwrap_err();
            let (envelope, received) = error.truncation().unwrap();
            assert_eq!((envelope.peer(), envelope.tag(), envelope.len(), received), (b.peer, 7, len, room));
            assert_eq!(error.kind(), ErrorKind::Truncated);
            assert!(error.to_string().contains(&format!("{len} bytes, and the buffer only {room}")), "{error}");
            assert!(buffer[..room] == sent[..room] && buffer[room..].iter().all(|byte| *byte == 0xee));
        }
    }
    talk(&a, &b);
}

fn a_probe_leaves_the_message_and_a_claim_reserves_it(link: Link) {
    let (a, b) = pair(link);
    assert_eq!(b.try_probe(1).unwrap(), None);
    assert!(b.try_claim(b.peer).unwrap().is_none());
    assert_eq!(kind(b.within(SHORT).probe(1)), ErrorKind::TimedOut);
    for len in [4, LARGE] {
        let sends = [0, 1, 2, 3, 4].map(|seed| a.post_send_sync(a.peer, 1, bytes(seed, len)));
        let envelope = b.probe(1).unwrap();
        assert_eq!((envelope.len(), b.try_probe(1).unwrap()), (len, Some(envelope)));

        let [first, second, third, discarded] = [(); 4].map(|()| b.claim(1).unwrap());
        assert_eq!(first.envelope(), envelope);
        let mut buffer = vec![0; len];
        b.receive(1, &mut buffer).unwrap();
        assert!(buffer == bytes(4, len));
        drop(discarded);
        b.scope(|scope| scope.post_receive_claimed(third, &mut buffer).wait().0).unwrap();
        assert!(buffer == bytes(2, len));
        assert!(second.post_receive(vec![0; len]).wait().1 == bytes(1, len));
        first.receive(&mut buffer).unwrap();
        assert!(buffer == bytes(0, len));

        assert!(sends.into_iter().all(|send| send.wait().0.is_ok()));
        assert_eq!(b.try_probe(Selector::any()).unwrap(), None);
    }
}

fn a_synchronous_send_waits_for_its_receive(link: Link) {
    let (a, b) = pair(link);
    for len in [0, 8, 20_000] {
        let send = a.post_send_sync(a.peer, 1, bytes(3, len));
        b.probe(1).unwrap();
        assert!(!send.is_done_within(SHORT));
        b.receive(1, &mut [0; 20_000]).unwrap();
        assert_eq!(send.wait().0.unwrap().len(), len);
    }
    let receive = b.post_receive(2, vec![0; 4]);
    a.send_sync(a.peer, 2, "sync").unwrap();
    assert!(receive.is_done());
}

fn an_endpoint_can_send_to_itself(link: Link) {
    let endpoint = builder(link).open().unwrap();
    let itself = endpoint.add_peer(&endpoint.address()).unwrap();
    assert_eq!(endpoint.link_to(itself).unwrap(), None);
    for len in [0, 8, 20_000, 4 * LARGE] {
        let (sent, mut buffer) = (bytes(4, len), vec![0; len]);
        endpoint
            .scope(|scope| {
                scope.post_send_sync(itself, 1, &sent);
                endpoint.receive((itself, 1), &mut buffer)
            })
            .unwrap();
        let receive = endpoint.post_receive(2, vec![0; len]);
        endpoint.send(itself, 2, &buffer).unwrap();
        assert!(receive.wait().1 == sent);
    }
    endpoint.close().unwrap();
}

#[test]
fn what_belongs_to_another_endpoint_is_an_error() {
    let (a, b) = pair(Link::Udp);
    let foreign = b.peer;
    assert_eq!(kind(a.send(foreign, 1, "")), ErrorKind::Invalid);
    assert_eq!(kind(a.receive(foreign, &mut [0; 1])), ErrorKind::Invalid);
    assert_eq!(kind(a.probe(foreign)), ErrorKind::Invalid);
    assert_eq!(kind(a.try_claim(foreign)), ErrorKind::Invalid);
    assert_eq!(kind(a.link_to(foreign)), ErrorKind::Invalid);
    assert_eq!(kind(a.peer_address(foreign)), ErrorKind::Invalid);
    let (result, buffer) = a.post_send(foreign, 1, vec![1, 2]).wait();
    assert_eq!((kind(result), buffer), (ErrorKind::Invalid, vec![1, 2]));

    let requests = [a.post_receive(1, vec![0]), b.post_receive(1, vec![0])];
    assert!(a.wait_any(&requests).unwrap_err().to_string().contains("another endpoint"));
    assert_eq!(kind(a.wait_any(&requests[..0])), ErrorKind::Invalid);

    a.send(a.peer, 2, "").unwrap();
    let claim = b.claim(2).unwrap();
    assert_eq!(kind(a.scope(|scope| scope.post_receive_claimed(claim, vec![0]).wait().0)), ErrorKind::Invalid);
}

#[test]
fn a_bad_address_is_named_without_its_secret() {
    let address = builder(Link::Udp).open().unwrap().address();
    assert_eq!(Address::from_bytes(&address.to_bytes()).unwrap(), address);
    assert_eq!(kind(Address::from_bytes(&address.to_bytes()[1..])), ErrorKind::Address);

    let error = "node7:80".parse::<Address>().unwrap_err().to_string();
    assert!(error.contains("\"node7:80\"") && error.contains("hexadecimal digits"), "{error}");

    let text = address.to_string();
    let error = text[..90].parse::<Address>().unwrap_err().to_string();
    assert!(error.contains(&text[..22]) && !error.contains(&text[..23]), "{error}");
}

#[test]
fn the_types_cross_threads() {
    fn shared<T: Send + Sync>() {}
    const _: fn() = || {
        shared::<(Endpoint, emx::Error, emx::Claim<'_>, emx::Scope<'_, '_>, emx::Within<'_>)>();
        shared::<emx::Request<'_, (Vec<u8>, &mut [u8])>>();
    };
    let (a, b) = pair(Link::Udp);
    let receive = b.post_receive(1, vec![0; 2]);
    std::thread::scope(|threads| {
        let waiter = threads.spawn(|| receive.wait().1);
        a.send(a.peer, 1, "hi").unwrap();
        assert_eq!(waiter.join().unwrap(), b"hi");
    });
}
