//! Peers that are removed, or forgotten once they are gone.

use std::time::Duration;

use emx::{ErrorKind, Link};

use crate::on_each_link;
use crate::support::*;

on_each_link!(
    a_removed_peer_gets_what_was_sent_and_can_be_added_again,
    a_caller_is_kept_until_its_messages_are_received,
);

fn a_removed_peer_gets_what_was_sent_and_can_be_added_again(link: Link) {
    let (client, server) = (builder(link).open().unwrap(), builder(link).open().unwrap());
    let old = client.add_peer(&server.address()).unwrap();
    client.send(old, 1, "hello").unwrap();
    let caller = server.receive(1, &mut [0; 5]).unwrap().peer();
    let unread = server.post_send_sync(caller, 2, "unread");
    client.probe(2).unwrap();
    let pending = client.post_receive((old, 3), vec![0; 8]);
    client.send(old, 4, "last").unwrap();

    client.remove_peer(old).unwrap();
    assert_eq!(kind(pending.wait().0), ErrorKind::Cancelled);
    assert_eq!(kind(client.send(old, 1, "more")), ErrorKind::PeerClosed);
    assert_eq!(kind(client.within(SHORT).receive(2, &mut [0; 8])), ErrorKind::TimedOut);
    assert_eq!(server.receive((caller, 4), &mut [0; 8]).unwrap().len(), 4);
    assert_eq!(kind(unread.wait().0), ErrorKind::PeerClosed);

    let new = client.add_peer(&server.address()).unwrap();
    client.send(new, 5, "again").unwrap();
    assert!(new != old && server.receive(5, &mut [0; 8]).unwrap().peer() != caller);
    assert_eq!(kind(client.remove_peer(client.add_peer(&client.address()).unwrap())), ErrorKind::Invalid);
}

fn a_caller_is_kept_until_its_messages_are_received(link: Link) {
    let (client, server) = (builder(link).open().unwrap(), builder(link).open().unwrap());
    client.send(client.add_peer(&server.address()).unwrap(), 1, &[7; 5000]).unwrap();
    client.close().unwrap();
    let caller = server.probe(1).unwrap().peer();
    // One that goes later, and whose message is received, shows that the time to forget has come.
    let later = builder(link).open().unwrap();
    later.send(later.add_peer(&server.address()).unwrap(), 2, "").unwrap();
    let witness = server.receive(2, &mut []).unwrap().peer();
    later.close().unwrap();
    eventually("the later one is forgotten", || server.peer_address(witness).is_err());
    let mut room = [0; 5000];
    server.receive((caller, 1), &mut room).unwrap();
    assert_eq!(room, [7; 5000]);
    eventually("it is forgotten", || server.peer_address(caller).is_err());
}

#[test]
fn an_idle_caller_that_lives_is_kept() {
    const TIMEOUT: Duration = Duration::from_secs(3);
    let server = builder(Link::Udp).links([Link::Udp, Link::Shm]).peer_timeout(Some(TIMEOUT)).open().unwrap();
    let callers = [Link::Udp, Link::Shm].map(|link| {
        let client = builder(link).open().unwrap();
        client.send(client.add_peer(&server.address()).unwrap(), 1, "").unwrap();
        (client, server.receive(1, &mut []).unwrap().peer())
    });
    // The server asks after half the timeout, and would give up a whole one later. Sleeping longer does no harm.
    std::thread::sleep(TIMEOUT * 7 / 4);
    for (client, caller) in callers {
        server.send(caller, 2, "still there").unwrap();
        assert_eq!(client.receive(2, &mut [0; 16]).unwrap().len(), 11);
    }
}
