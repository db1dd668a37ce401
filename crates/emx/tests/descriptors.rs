//! Counts the whole process's descriptors, so this program has one test.

mod support;

use emx::{Endpoint, Link};
use support::*;

fn descriptors() -> usize {
    std::fs::read_dir("/proc/self/fd").unwrap().count()
}

#[test]
fn descriptors_do_not_grow_with_peers_and_go_with_the_endpoint() {
    for link in LINKS {
        on(link, |link| {
            let before = descriptors();
            with_many_peers(link);
            eventually("all descriptors are closed", || descriptors() == before);
        });
    }
}

fn with_many_peers(link: Link) {
    // Few endpoints on a host may have the raw link.
    let count = if link == Link::Raw { 6 } else { 48 };
    let all: Vec<Endpoint> = (0..count).map(|_| builder(link).open().unwrap()).collect();
    let greet = |from: usize, to: usize| {
        let receive = all[to].post_receive(1, vec![0; 2]);
        all[from].send_sync(all[from].add_peer(&all[to].address()).unwrap(), 1, "hi").unwrap();
        assert_eq!(receive.wait().1, b"hi");
    };
    // What an endpoint opens at its first use is not a cost of each peer.
    (0..count).step_by(2).for_each(|from| greet(from, from + 1));
    let with_one_peer = descriptors();
    (2..count).for_each(|other| greet(0, other));
    (2..count).for_each(|other| greet(other, 1));
    eventually("there are no more descriptors than before", || descriptors() <= with_one_peer);
}
