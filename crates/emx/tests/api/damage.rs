//! Packets that are cut, corrupt, stray or of another version, made by a relay between two endpoints.

use std::net::{SocketAddr, UdpSocket};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use emx::{Endpoint, ErrorKind, Link, Selector};

use crate::support::*;

const OTHER_VERSION: u8 = emx_wire::VERSION + 1;
const DROPS: [&str; 4] = ["dropped_cut", "dropped_corrupt", "dropped_stray", "dropped_version"];

fn socket() -> (UdpSocket, u16) {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    socket.set_read_timeout(Some(SHORT)).unwrap();
    let port = socket.local_addr().unwrap().port();
    (socket, port)
}

fn socket_of(endpoint: &Endpoint) -> SocketAddr {
    ([127, 0, 0, 1], wire_address(endpoint.address()).port()).into()
}

/// Sends small messages to `server` through a relay, which passes on what `tamper` makes of each of the client's
/// packets. Returns the client, and the packets as it sent them.
fn relayed(server: &Endpoint, mut tamper: impl FnMut(&[u8]) -> Vec<Vec<u8>> + Send) -> (Endpoint, Vec<Vec<u8>>) {
    let ((relay, port), client, done) = (socket(), builder(Link::Udp).open().unwrap(), AtomicBool::new(false));
    let (to_server, to_client) = (socket_of(server), socket_of(&client));
    let peer = client.add_peer(&at_port(server.address(), port)).unwrap();
    let packets = thread::scope(|threads| {
        let relay = threads.spawn(|| {
            let (mut packets, mut buffer) = (Vec::new(), vec![0; 1 << 16]);
            while !done.load(Relaxed) {
                let Ok((len, from)) = relay.recv_from(&mut buffer) else { continue };
                let packet = &buffer[..len];
                if from.port() != to_server.port() {
                    tamper(packet).iter().for_each(|copy| _ = relay.send_to(copy, to_server).unwrap());
                    packets.push(packet.to_vec());
                } else if packet[1] != REFUSAL {
                    relay.send_to(packet, to_client).unwrap();
                }
            }
            packets
        });
        let talk = threads.spawn(|| {
            for tag in 0..50 {
                let receive = server.post_receive(Selector::any(), vec![0; 100]);
                client.send_sync(peer, tag, bytes(tag, 100)).unwrap();
                let (result, buffer) = receive.wait();
                assert_eq!((result.unwrap().tag(), buffer), (tag, bytes(tag, 100)));
            }
        });
        let talked = talk.join();
        done.store(true, Relaxed);
        talked.and(relay.join()).unwrap()
    });
    assert!(packets.len() >= 50, "the messages went round the relay");
    (client, packets)
}

/// The kind of packet that answers a hello of another version. The client sent no such hello, so it gets none.
const REFUSAL: u8 = 2;

fn changed(packet: &[u8], at: usize, byte: u8) -> Vec<u8> {
    let mut copy = packet.to_vec();
    copy[at] = byte;
    copy
}

#[test]
fn each_kind_of_damage_is_counted_and_dropped() {
    type Damage = fn(&[u8]) -> Vec<u8>;
    let damages: [Damage; 4] = [
        |packet| packet[..packet.len() - 1].to_vec(),
        |packet| changed(packet, packet.len() - 5, packet[packet.len() - 5] ^ 1),
        |packet| changed(packet, 0, b'G'),
        |packet| changed(packet, 0, 0xe0 | OTHER_VERSION),
    ];
    for (name, damage) in DROPS.into_iter().zip(damages) {
        let server = builder(Link::Udp).open().unwrap();
        let (_client, packets) = relayed(&server, |packet| vec![damage(packet), packet.to_vec()]);
        let expected = DROPS.map(|counter| if counter == name { packets.len() as u64 } else { 0 });
        eventually(name, || count(&server, name) >= packets.len() as u64);
        assert_eq!(DROPS.map(|counter| count(&server, counter)), expected);
    }
}

#[test]
fn what_is_damaged_on_the_way_is_sent_again() {
    let (server, mut random) = (builder(Link::Udp).open().unwrap(), fastrand::Rng::with_seed(1));
    let (client, _) = relayed(&server, |packet| {
        // Past the version, where a change would be taken at its word.
        let at = random.usize(1..packet.len());
        vec![if random.u8(..3) == 0 { changed(packet, at, packet[at] ^ 1 << random.u8(..8)) } else { packet.to_vec() }]
    });
    assert!(count(&client, "resends") > 0 && count(&server, "dropped_corrupt") > 0);
}

#[test]
fn replayed_packets_deliver_nothing() {
    let (server, stranger) = (builder(Link::Udp).open().unwrap(), builder(Link::Udp).open().unwrap());
    let (_client, packets) = relayed(&server, |packet| vec![packet.to_vec(); 2]);
    let (replayer, _) = socket();
    for (sent, packet) in (1..).zip(&packets) {
        replayer.send_to(packet, socket_of(&server)).unwrap();
        replayer.send_to(packet, socket_of(&stranger)).unwrap();
        eventually("an endpoint counts another's packet as stray", || count(&stranger, "dropped_stray") == sent);
    }
    for endpoint in [&server, &stranger] {
        assert_eq!(kind(endpoint.within(SHORT).probe(Selector::any())), ErrorKind::TimedOut);
    }
}

#[test]
fn a_peer_of_another_version_is_named_as_such() {
    let ((newer, port), client) = (socket(), builder(Link::Udp).open().unwrap());
    let address = at_port(builder(Link::Udp).open().unwrap().address(), port);
    let send = client.post_send_sync(client.add_peer(&address).unwrap(), 1, "");
    let refusal = changed(&emx_wire::refusal(wire_address(address).id()), 0, 0xe0 | OTHER_VERSION);
    eventually("the send fails", || {
        if let Ok((_, from)) = newer.recv_from(&mut [0; 1500]) {
            newer.send_to(&refusal, from).unwrap();
        }
        send.is_done()
    });
    let error = send.wait().0.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Incompatible);
    assert!(error.to_string().contains(&format!("version {OTHER_VERSION}")), "{error}");
}
