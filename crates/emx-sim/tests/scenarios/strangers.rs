//! What somebody can do to an endpoint who lacks its address and cannot see its packets: nothing.

use emx_proto::{Config, Key, Link};
use emx_sim::{Tapped, us};
use emx_wire::{Address, Check, Frame, Label, MessageNumber, Secret, VERSION, Writer};
use fastrand::Rng;

use super::*;

/// With IPv6. Each reply has its own.
const UDP_HEADERS: usize = 48;

/// A packet that passes the link's check.
pub fn packet(version: u8, kind: u8, name: &[u8], body: &[u8], link: Link) -> Vec<u8> {
    let mut bytes = [0; 1500];
    let mut out = Writer::new(&mut bytes);
    out.put(&[&[0xe0 | version, kind, 0, 0], name, body].concat());
    emx_wire::finish(&mut out, if link == Link::Udp { Check::Xxh3 } else { Check::Crc32c });
    out.written().to_vec()
}

/// Endpoint 2 is the stranger. It knows the id of endpoint 0, as a log would tell it, and can pose as its peer.
#[test]
fn a_stranger_gets_nothing_delivered_nothing_kept_and_no_more_back() {
    for key in [None, Some(Key::new([1; Key::LEN]))] {
        let config = Config { key, ..Config::default() };
        let mut world = World::new(0, Setup { hosts: 3, raw: true, config, ..Setup::default() });
        deliver(&mut world, 1, 0, 8);
        let receive = world.receive(0, Filter { ignore: u64::MAX, ..Filter::default() }, 100);
        world.run_for(ms(5000));
        let (target, before, mut rng) = (world.address(0), world.counters(0), Rng::with_seed(1));

        let mut message = [0; 23];
        Frame::put_inline(&mut Writer::new(&mut message), MessageNumber(1), &Label::default(), 8);
        let mut secret = target.secret().0;
        secret[11] ^= 1;
        let guess = Address::new(target.id(), Secret(secret), target.host(), target.port(), &[]);
        let hello = [&guess.secret().0[..], world.address(2).as_bytes(), &[0; 10]].concat();
        world.tap();
        for _ in 0..20_000 {
            let name = [target.id().0, world.address(1).id().0, 0, rng.u64(..) << 24, rng.u64(..)][rng.usize(..5)];
            let noise: Vec<u8> = (0..rng.usize(..100)).map(|_| rng.u8(..)).collect();
            let body = [&[][..], &[9], &message, &hello, &noise][rng.usize(..5)];
            let kind = [rng.u8(..16), rng.u8(0x20..0x23), rng.u8(..)][rng.usize(..3)];
            let (version, link) = (VERSION + rng.u8(..4) / 3, if rng.bool() { Link::Udp } else { Link::Raw });
            let mut bytes = packet(version, kind, &name.to_le_bytes(), body, link);
            match rng.u8(..8) {
                0 => bytes.truncate(rng.usize(1..bytes.len())),
                1 => bytes = bytes.repeat(1400 / bytes.len()),
                _ => {}
            }
            let len = bytes.len();
            world.inject(&Tapped { from: rng.usize(1..3), to: 0, link, rail: 0, segment: len, bytes });
            world.run_for(us(30));
            let replied: usize =
                world.tap().iter().filter(|it| it.from == 0).map(|it| UDP_HEADERS + it.bytes.len()).sum();
            assert!(replied <= UDP_HEADERS + len, "{replied} bytes for {len} of kind {kind}");
        }
        let after = world.counters(0);
        assert_eq!(
            after.udp_bytes_received + after.raw_bytes_received,
            before.udp_bytes_received + before.raw_bytes_received
        );
        assert!(world.outcome(receive).is_none() && world.warnings(0).is_empty());
        // A session would probe its peer.
        world.run_for(ms(5000));
        assert_eq!(world.tap(), []);
        world.send(1, 0, Message::new(0, 8));
        world.wait(LONG, &[receive]);
        finish(world);
    }
}
