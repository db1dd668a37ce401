//! A server that forgets its clients, and hellos that come again or from a host whose clock is behind.

use std::ops::Range;
use std::time::Duration;

use emx_proto::*;
use emx_wire::lookup::NameRecord;
use emx_wire::{Address, EndpointId, HostId, Mac, Port, Secret};

const ROUTE: Route = Route::Raw { interface: 1, mac: Mac([2; 6]), port: 1 };

/// No message is sent here.
struct Empty;

impl Buffer for Empty {
    fn size(&self) -> usize {
        0
    }

    fn span(&self, _: usize) -> &[u8] {
        &[]
    }

    fn span_mut(&mut self, _: usize) -> &mut [u8] {
        &mut []
    }

    fn nothing() -> Self {
        Self
    }

    fn part(&self, _: Range<usize>) -> Self {
        Self
    }
}

struct Wire {
    now: Time,
    wall_clock: u64,
    rng: fastrand::Rng,
    sent: Vec<Vec<u8>>,
}

impl Host for Wire {
    fn now(&mut self) -> Time {
        self.now
    }
}

impl Io for Wire {
    fn wall_clock(&mut self) -> u64 {
        self.wall_clock
    }

    fn random(&mut self, bytes: &mut [u8]) -> bool {
        self.rng.fill(bytes);
        true
    }

    fn transmit(&mut self, transmit: Transmit<'_>) -> Result<(), Refusal> {
        self.sent.push([transmit.head, transmit.tail].concat());
        Ok(())
    }

    fn ports(&mut self) -> Vec<Port> {
        Vec::new()
    }

    fn candidates(&mut self, _: &Address, _: &[Port]) -> Vec<Candidate> {
        vec![Candidate { route: ROUTE, max_packet: 1492, rail: 0 }]
    }

    fn capacity(&self, _: Link) -> usize {
        1 << 20
    }
}

struct End(Engine<Empty>, Wire);

fn address(id: u64) -> Address {
    Address::new(EndpointId(id), Secret([id as u8; 12]), HostId(id as u32), 1, &[])
}

impl End {
    fn new(id: u64, wall_clock: u64, key: &Option<Key>) -> Self {
        let mut engine = Engine::new(address(id), Config { key: key.clone(), seed: [id; 2], ..Config::default() });
        engine.forget_ephemeral_peers();
        engine.listen(NameRecord { nic: Mac([2; 6]), board: 0, number: 0 });
        Self(engine, Wire { now: Time(1), wall_clock, rng: fastrand::Rng::with_seed(id), sent: Vec::new() })
    }

    fn take(&mut self, packets: &[Vec<u8>]) {
        for bytes in packets {
            self.0.handle(&mut self.1, Arrival { route: &ROUTE, bytes, segment: bytes.len(), congested: false });
        }
        self.0.poll(&mut self.1);
    }

    /// Returns what it has sent.
    fn exchange(&mut self, other: &mut Self) -> Vec<Vec<u8>> {
        let sent = std::mem::take(&mut self.1.sent);
        other.take(&sent);
        self.take(&std::mem::take(&mut other.1.sent));
        sent
    }
}

/// A client comes, goes and is forgotten. Returns the round trips of its handshake, and all that it sent.
fn visit(server: &mut End, mut client: End) -> (usize, Vec<Vec<u8>>) {
    let (peer, mut trips, mut sent) = (client.0.add_peer(&address(1)).unwrap(), 0, Vec::new());
    while !client.0.meet(&mut client.1, peer).unwrap() {
        sent.extend(client.exchange(server));
        trips += 1;
        assert!(trips < 5);
    }
    let caller = server.0.accept().unwrap();
    client.0.close(&mut client.1);
    (0..3).for_each(|_| sent.extend(client.exchange(server)));
    server.1.now = server.1.now + Duration::from_secs(5);
    server.take(&[]);
    assert_eq!((server.0.peer_address(caller).copied(), server.0.accept()), (None, None));
    (trips, sent)
}

fn keys() -> [Option<Key>; 2] {
    [None, Some(Key::new([1; Key::LEN]))]
}

#[test]
fn a_forgotten_clients_packets_make_no_peer_and_draw_no_more_than_their_length() {
    for key in keys() {
        let mut server = End::new(1, 0, &key);
        let visits: Vec<_> = (2..5).map(|id| visit(&mut server, End::new(id << 10, id, &key))).collect();
        server.1.sent.clear();
        for packet in visits.iter().flat_map(|(_, sent)| sent) {
            server.take(std::slice::from_ref(packet));
            assert!(server.1.sent.drain(..).flatten().count() <= packet.len());
        }
        assert_eq!((server.0.accept(), server.0.deadline()), (None, Time::NEVER));
        assert_eq!(server.0.counters().dropped_replayed, 3);
        assert!(visits.iter().all(|&(trips, _)| trips == 1));
    }
}

#[test]
fn a_clock_that_is_behind_costs_at_most_a_round_trip() {
    for key in keys() {
        let mut server = End::new(1, 0, &key);
        visit(&mut server, End::new(2, 1 << 60, &key));
        assert_eq!(visit(&mut server, End::new(3, 5, &key)).0, 1);
        let (trips, sent) = visit(&mut server, End::new(2 + 1024, 5, &key));
        server.take(&sent);
        assert_eq!((trips, server.0.accept()), (2, None));
    }
}

#[test]
fn a_hello_with_a_known_id_and_another_secret_is_a_strangers() {
    for key in keys() {
        let (mut server, mut impostor) = (End::new(1, 0, &key), End::new(2, 0, &key));
        server.0.add_peer(&Address::new(EndpointId(2), Secret([9; 12]), HostId(2), 1, &[])).unwrap();
        let peer = impostor.0.add_peer(&address(1)).unwrap();
        impostor.0.meet(&mut impostor.1, peer).unwrap();
        impostor.exchange(&mut server);
        assert_eq!((impostor.0.meet(&mut impostor.1, peer), server.0.accept()), (Ok(false), None));
    }
}
