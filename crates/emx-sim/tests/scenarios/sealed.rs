//! Endpoints with a key, against somebody who sees every packet and can send any.

use std::collections::HashSet;

use emx_proto::{Config, Key, Link};
use emx_sim::{Faults, GBIT, Merging, Rail, Shm, Tapped, us};
use emx_wire::Sealed;
use fastrand::Rng;

use super::*;

const SIZES: [usize; 7] = [0, 8, 1000, 1400, 5000, 40 * KIB, 200 * KIB];

fn key(byte: u8) -> Option<Key> {
    Some(Key::new([byte; Key::LEN]))
}

fn keyed(setup: Setup) -> Setup {
    Setup { config: Config { key: key(1), ..setup.config }, ..setup }
}

/// UDP alone, raw frames alone, and both on two rails.
fn networks() -> [Setup; 3] {
    let plain = Setup { merging: Merging::Whole, ..Setup::default() };
    [
        plain.clone(),
        Setup { udp: false, raw: true, ..plain.clone() },
        Setup { raw: true, rails: vec![Rail::new(10 * GBIT); 2], ..plain },
    ]
}

/// Messages of every size, both ways, from the handshake on. Returns all that crossed.
fn converse(world: &mut World) -> Vec<Tapped> {
    world.tap();
    for len in SIZES {
        deliver(world, 0, 1, len);
        deliver(world, 1, 0, len);
    }
    world.run_for(ms(10));
    world.tap()
}

fn is_sealed(packets: &Tapped) -> bool {
    Sealed::parse(&packets.bytes).is_some()
}

fn accepted(world: &World, endpoint: usize) -> u64 {
    world.counters(endpoint).udp_bytes_received + world.counters(endpoint).raw_bytes_received
}

#[test]
fn a_tap_finds_no_plaintext() {
    for setup in networks() {
        // One seed gives both worlds the same addresses and the same payloads.
        let (mut plain, mut sealed) = (World::new(3, setup.clone()), World::new(3, keyed(setup.clone())));
        let secrets = [0, 1].map(|endpoint| sealed.address(endpoint).secret().0);
        let has_secret =
            |seen: &[Tapped]| seen.iter().any(|it| it.bytes.windows(12).any(|at| secrets.iter().any(|s| s == at)));
        let clear = converse(&mut plain);
        let known: HashSet<&[u8]> = clear.iter().flat_map(|packets| packets.bytes.chunks_exact(16)).collect();
        let found = |seen: &[Tapped]| {
            seen.iter().flat_map(|packets| packets.bytes.windows(16)).filter(|at| known.contains(at)).count()
        };

        let mut lossy = World::new(3, setup);
        for world in [&mut lossy, &mut sealed] {
            world.rail(0).faults.loss = 0.02;
        }
        let (other, seen) = (converse(&mut lossy), converse(&mut sealed));
        assert!(found(&other) > 20_000, "the search finds what is there");
        assert!(!has_secret(&other));
        assert_eq!((found(&seen), has_secret(&seen)), (0, false));
        // Reaches the goodbyes too.
        sealed.close(0);
        sealed.run_for(ms(10));
        let goodbyes = sealed.tap();
        assert!(!goodbyes.is_empty() && goodbyes.iter().all(is_sealed));
    }
}

#[test]
fn bulk_is_sealed_a_train_at_a_time_and_fills_the_line() {
    let mut world = connected(0, keyed(Setup::default()));
    world.tap();
    let took = stream(&mut world, MIB, 16);
    let trains = world.tap().into_iter().filter(|it| Sealed::parse(&it.bytes).is_some_and(|head| head.has_train()));
    assert!(trains.map(|train| train.bytes.len()).sum::<usize>() > 16 * MIB);
    assert!(share(16 * MIB, took, 10 * GBIT) > 0.9);
    assert_eq!(world.counters(0).resends, 0);
}

#[test]
fn no_nonce_is_used_twice_through_loss_refusals_and_a_new_epoch() {
    let rail = Rail { send_queue: 3000, faults: Faults { loss: 0.03, ..Faults::default() }, ..Rail::new(GBIT) };
    let mut setup = keyed(Setup { raw: true, rails: vec![rail; 2], ..Setup::default() });
    setup.config.first_number = (1 << 22) - 20;
    let (mut world, mut serials) = (World::new(5, setup), HashSet::new());
    for packets in converse(&mut world) {
        let mut rest = &packets.bytes[..];
        while let Some(packet) = Sealed::parse(rest) {
            assert!(serials.insert((packets.from, packet.serial.0)), "{:?}", packet.serial);
            rest = if packet.has_train() { &[] } else { &rest[packet.size()..] };
        }
    }
    assert!(world.counters(0).resends > 0 && serials.iter().any(|(_, serial)| serial >> 22 & 1 == 1));
}

#[test]
fn replayed_and_reflected_packets_are_dropped_and_draw_nothing() {
    for setup in networks() {
        let mut world = World::new(1, keyed(setup));
        let seen = converse(&mut world);
        let before = [0, 1].map(|endpoint| accepted(&world, endpoint));
        for packets in &seen {
            world.inject(packets);
            let mut reflected = Tapped { from: packets.to, to: packets.from, ..packets.clone() };
            world.inject(&reflected);
            // The token is in clear, so it can be swapped for the one that the sender expects.
            let back = seen.iter().find(|other| other.to == packets.from && is_sealed(other)).unwrap();
            reflected.bytes[4..12].copy_from_slice(&back.bytes[4..12]);
            world.inject(&reflected);
            world.run_for(us(10));
        }
        assert_eq!([0, 1].map(|endpoint| accepted(&world, endpoint)), before);
        assert!(world.counters(1).dropped_replayed >= SIZES.len() as u64);
        assert_eq!(world.tap(), []);
        converse(&mut world);
        finish(world);
    }
}

/// Each transmit is overtaken by a copy with one bit changed. The checker compares every byte received.
#[test]
fn tampered_packets_deliver_no_wrong_byte_and_end_no_session() {
    for (seed, setup) in (0..).zip(networks()) {
        let (mut world, mut rng) = (World::new(seed, keyed(setup)), Rng::with_seed(seed));
        world.tap();
        for len in SIZES.repeat(3) {
            let [receive, _] = start(&mut world, 0, 1, len);
            let done = world.run_until(LONG, |world| {
                for mut packets in world.tap() {
                    let reach = if rng.bool() { packets.bytes.len() } else { packets.bytes.len().min(60) };
                    packets.bytes[rng.usize(..reach)] ^= 1 << rng.u8(..8);
                    world.inject(&packets);
                }
                world.outcome(receive).is_some()
            });
            assert!(done && matches!(world.outcome(receive), Some(Outcome::Received(_))));
        }
        assert!(world.counters(1).dropped_corrupt > 10);
        assert!(world.warnings(0).is_empty() && world.warnings(1).is_empty());
        finish(world);
    }
}

#[test]
fn replays_do_not_keep_a_dead_peer_alive() {
    let mut world = World::new(2, keyed(Setup::default()));
    let seen = converse(&mut world);
    world.kill(0);
    let receive = world.receive(1, Filter::exact(0, 0), 8);
    for _ in 0..310 {
        seen.iter().filter(|packets| packets.to == 1).take(10).for_each(|packets| world.inject(packets));
        world.run_for(ms(100));
    }
    assert!(matches!(error(&world, receive), Error::Unreachable(_)));
}

/// The listener knows ids and tokens, and so can write every packet that an endpoint without a key would heed.
#[test]
fn no_packet_in_clear_ends_a_session_or_a_handshake() {
    for met in [false, true] {
        let mut world = World::new(4, keyed(Setup::default()));
        world.tap();
        let mut seen = if met { converse(&mut world) } else { Vec::new() };
        world.pause(1, ms(1000));
        let send = world.send(0, 1, Message { mode: emx_proto::SendMode::Delivered, ..Message::new(0, 8) });
        seen.extend(world.tap());
        let names: HashSet<&[u8]> = seen.iter().flat_map(|it| [&it.bytes[4..12], &seen[0].bytes[20..28]]).collect();
        for _ in 0..20 {
            for (name, kind) in names.iter().flat_map(|name| (0..0x30).map(move |kind| (name, kind))) {
                // Nothing, a goodbye, and a mismatch with a proof of zeros.
                for body in [&[][..], &[9], &[&[3][..], &[0; 16]].concat()] {
                    for version in [emx_wire::VERSION, emx_wire::VERSION + 1] {
                        let bytes = strangers::packet(version, kind, name, body, Link::Udp);
                        world.inject(&Tapped { from: 1, to: 0, link: Link::Udp, rail: 0, segment: bytes.len(), bytes });
                    }
                }
            }
            world.run_for(ms(40));
        }
        world.wait(LONG, &[send]);
        assert_eq!(world.outcome(send), Some(&Outcome::Sent));
    }
}

#[test]
fn a_replayed_hello_draws_no_more_than_its_own_length() {
    let rails = vec![Rail { ipv6: true, ..Rail::new(GBIT) }; 24];
    let mut world = World::new(0, keyed(Setup { rails, raw: true, ..Setup::default() }));
    world.tap();
    world.send(0, 1, Message::new(0, 8));
    world.kill(0);
    let hello = world.tap().remove(0);
    world.run_for(ms(1));
    world.tap();
    world.inject(&Tapped { rail: 20, ..hello.clone() });
    world.run_for(us(30));
    let replies: Vec<usize> = world.tap().iter().filter(|it| !is_sealed(it)).map(|it| it.bytes.len()).collect();
    assert!(matches!(replies[..], [welcome] if (500..=hello.bytes.len()).contains(&welcome)), "{replies:?}");
}

#[test]
fn both_ends_may_greet_at_once_on_many_routes_and_lose_any_of_it() {
    for (seed, lost) in (0..).zip((0..7).flat_map(|first| (0..7).map(move |second| [first, second]))) {
        let [.., setup] = networks();
        let mut world = World::new(seed, keyed(setup));
        (0..2).for_each(|endpoint| world.lose_next(endpoint, lost[endpoint]));
        let ops = [start(&mut world, 0, 1, 8), start(&mut world, 1, 0, 8)].concat();
        assert!(world.wait(LONG, &ops) < ms(20), "{lost:?}");
        finish(world);
    }
}

#[test]
fn a_wrong_key_or_a_missing_one_is_named_at_both_ends() {
    let shm = Setup { hosts: 1, per_host: 2, udp: false, shm: Some(Shm::default()), ..Setup::default() };
    let cases = [
        ([key(1), key(2)], ["has another key", "has another key"]),
        ([key(1), None], ["has no key", "has a key"]),
        ([None, key(1)], ["has a key", "has no key"]),
    ];
    for setup in networks().into_iter().chain([shm]) {
        for ((keys, words), both) in cases.iter().flat_map(|case| [(case, false), (case, true)]) {
            let mut world = World::new(0, setup.clone());
            (0..2).for_each(|endpoint| world.set_key(endpoint, keys[endpoint].clone()));
            let mut ops = vec![world.send(0, 1, Message::new(0, 8))];
            ops.extend(both.then(|| world.receive(1, Filter::exact(0, 0), 8)));
            world.wait(ms(500), &ops);
            for (op, words) in ops.into_iter().zip(words) {
                let error = error(&world, op);
                assert!(matches!(&error, Error::Incompatible(text) if text.contains(words)), "{error:?}");
            }
            for (endpoint, words) in words.iter().enumerate() {
                let (warnings, counters) = (world.warnings(endpoint), world.counters(endpoint));
                assert!((1..=2).contains(&warnings.len()), "{warnings:?}");
                assert!(warnings.iter().all(|it| it.contains(words) && it.contains("EMX_KEY_FILE")), "{warnings:?}");
                assert_eq!(accepted(&world, endpoint) + counters.shm_bytes_received, 0);
            }
            assert!(world.counters(1).dropped_key > 0);
        }
    }
}
