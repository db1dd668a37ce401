//! `EMX_LOG`.

use std::net::UdpSocket;

use crate::actor::Actor;
use crate::{eventually, here, json};

#[test]
fn each_level_tells_more_and_none_tells_of_messages_or_secrets() {
    let log = |level: &str| {
        let [mut a, mut b] = Actor::pair([here().args(["EMX_LINKS=udp", &format!("EMX_LOG={level}")]), &mut here()]);
        (0..200).for_each(|tag| drop(a.tells(&mut b, tag, 8)));
        let look = || json(&mut here(), &format!("stat {}", a.pid), 0)["processes"][0]["endpoints"][0].take();
        let port = look()["port"].as_u64().unwrap() as u16;
        UdpSocket::bind("127.0.0.1:0").unwrap().send_to(b"noise", ("127.0.0.1", port)).unwrap();
        eventually(look, |endpoint| endpoint["counters"]["dropped_stray"] != 0);
        let text = a.end();
        assert!(text.lines().count() < 100 && !text.contains(a.secret()) && !text.contains(b.secret()), "{text}");
        assert!(text.lines().all(|line| line.starts_with("emx: ") && line.contains(&a.id())), "{text}");
        ["opened", &format!("peer {}: met", b.id()), "ended", "dropped a packet"].map(|words| text.contains(words))
    };
    assert_eq!(["warn", "info", "debug"].map(log), [[false; 4], [true, true, true, false], [true; 4]]);
}
