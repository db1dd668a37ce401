//! What a hello tells whoever else gets it, and what its replay can do.

use emx_proto::{Config, Key, Link};
use emx_sim::{GBIT, Rail, Tapped};
use emx_wire::{Check, Packet};

use super::*;

fn setups() -> [Setup; 2] {
    [None, Some(Key::new([1; Key::LEN]))]
        .map(|key| Setup { config: Config { key, ..Config::default() }, ..Setup::default() })
}

fn holds(seen: &[Tapped], bytes: &[u8]) -> bool {
    seen.iter().any(|packets| packets.bytes.windows(bytes.len()).any(|at| at == bytes))
}

/// The second rail stands for an address that the peer lists, and that leads to another host.
#[test]
fn a_host_that_only_gets_what_was_meant_for_a_peer_learns_no_secret_and_no_token() {
    let mut world = World::new(0, Setup { raw: true, rails: vec![Rail::new(GBIT); 2], ..Setup::default() });
    world.rail(1).faults.loss = 1.0;
    world.tap();
    for len in [8, MIB] {
        deliver(&mut world, 0, 1, len);
        deliver(&mut world, 1, 0, len);
    }
    world.close(0);
    world.run_for(ms(10));
    let (astray, seen): (Vec<_>, Vec<_>) = world.tap().into_iter().partition(|packets| packets.rail == 1);
    assert!(astray.len() > 3);
    for endpoint in 0..2 {
        let secret = world.address(endpoint).secret().0;
        assert!(!holds(&astray, &secret) && !holds(&seen, &secret));
        let token = |packets: &Tapped| match Packet::parse(&packets.bytes, Check::Xxh3) {
            Ok((Packet::Frames { token, .. }, _)) if packets.to == endpoint => Some(token.0.to_le_bytes()),
            _ => None,
        };
        assert!(!holds(&astray, &seen.iter().find_map(token).unwrap()));
    }
}

#[test]
fn a_handshakes_keys_do_not_follow_from_the_engines_seed() {
    let [_, keyed] = setups();
    let [first, second] = [1, 2].map(|entropy| {
        let mut world = World::new(0, keyed.clone());
        world.reseed_entropy(entropy);
        world.tap();
        deliver(&mut world, 0, 1, 8);
        let seen = world.tap();
        // The ephemeral key begins each Noise message.
        let key = |kind, at: usize| seen.iter().find(|it| it.bytes[1] == kind).unwrap().bytes[at..][..32].to_vec();
        [key(0x20, 28), key(0x21, 12)]
    });
    assert!(first[0] != second[0] && first[1] != second[1]);
}

#[test]
fn raw_frames_wait_until_udp_has_answered_on_their_wire() {
    let mut world = World::new(0, Setup { raw: true, rails: vec![Rail::new(GBIT); 2], ..Setup::default() });
    world.rail(1).faults.loss = 1.0;
    deliver(&mut world, 0, 1, 8);
    world.tap();
    let has_frames = |world: &mut World| {
        (0..300).for_each(|_| _ = deliver(world, 0, 1, 20 * KIB));
        let seen = world.tap();
        [0, 1].map(|rail| seen.iter().any(|it| it.link == Link::Raw && it.rail == rail))
    };
    assert_eq!(has_frames(&mut world), [true, false]);
    world.rail(1).faults.loss = 0.0;
    assert!((0..100).any(|_| has_frames(&mut world)[1]));
}
