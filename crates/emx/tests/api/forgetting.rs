//! Peers that are removed, or forgotten once they are gone.

use std::time::Duration;

use emx::{ErrorKind, Link};

use crate::on_each_link;
use crate::support::*;

on_each_link!(
    a_removed_peer_gets_what_was_sent_and_can_be_added_again,
    a_caller_is_kept_until_its_messages_are_received,
    an_idle_caller_that_lives_is_kept,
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
    std::thread::sleep(Duration::from_millis(1500));
    let mut room = [0; 5000];
    server.receive((caller, 1), &mut room).unwrap();
    assert_eq!(room, [7; 5000]);
    eventually("it is forgotten", || server.peer_address(caller).is_err());
}

fn an_idle_caller_that_lives_is_kept(link: Link) {
    let server = builder(link).peer_timeout(Some(Duration::from_secs(1))).open().unwrap();
    let client = builder(link).open().unwrap();
    client.send(client.add_peer(&server.address()).unwrap(), 1, "").unwrap();
    let caller = server.receive(1, &mut []).unwrap().peer();
    std::thread::sleep(Duration::from_millis(2500));
    server.send(caller, 2, "still there").unwrap();
    assert_eq!(client.receive(2, &mut [0; 16]).unwrap().len(), 11);
}
