//! Many messages, many bytes and many endpoints.

use emx_proto::{Config, SendMode};
use emx_sim::{GBIT, Layout, Merging, Rail, Shm};

use super::*;

#[test]
fn a_million_unexpected_messages_do_not_block_the_awaited_one() {
    const COUNT: u64 = 1_000_000;
    // The default pool holds about half of these bodies.
    const LEN: usize = 100;
    let mut world = connected(0, Setup::default());
    let awaited = world.receive(1, Filter::exact(0, COUNT), LEN);
    for tag in 0..=COUNT {
        world.send(0, 1, Message::new(tag, LEN));
    }
    world.wait(ms(1000), &[awaited]);
    let rest: Vec<_> = (0..COUNT).map(|tag| world.receive(1, Filter::exact(0, tag), LEN)).collect();
    world.wait(LONG, &rest);
    finish(world);
}

#[test]
fn a_message_over_four_gibibytes_arrives_whole() {
    let len = (4 << 30) + 12_345;
    let mut rail = Rail { mtu: 9000, ..Rail::new(100 * GBIT) };
    rail.faults.loss = 0.0001;
    let mut world = connected(0, Setup { rails: vec![rail], merging: Merging::Whole, ..Setup::default() });
    let send = world.send(0, 1, Message { layout: Layout::Virtual, ..Message::new(0, len) });
    let receive = world.receive_into(1, Filter::exact(0, 0), len, Layout::Virtual);
    world.wait(LONG, &[send, receive]);
    assert!(matches!(world.outcome(receive), Some(Outcome::Received(envelope)) if envelope.len == len as u64));
    finish(world);
}

#[test]
fn a_thousand_endpoints_exchange_messages_through_loss() {
    const COUNT: usize = 1000;
    let mut rail = Rail::new(10 * GBIT);
    rail.faults.loss = 0.01;
    let shm = Some(Shm::default());
    let setup = Setup { hosts: COUNT / 4, per_host: 4, rails: vec![rail], raw: true, shm, ..Setup::default() };
    let mut world = World::new(0, setup);
    // Partners at doubling distances, as in a barrier, and then all to one.
    for round in 0..10 {
        let len = if round % 4 == 0 { 40 * KIB } else { 100 };
        let ops: Vec<_> = (0..COUNT).flat_map(|at| start(&mut world, at, (at + (1 << round)) % COUNT, len)).collect();
        world.wait(ms(1000), &ops);
    }
    let ops: Vec<_> = (1..COUNT).flat_map(|at| start(&mut world, at, 0, 10 * KIB)).collect();
    world.wait(ms(1000), &ops);
    finish(world);
}

#[test]
fn payload_held_stays_under_the_limit_and_a_long_wait_names_the_setting() {
    let config = Config { unexpected_max: MIB, ..Config::default() };
    let mut world = connected(0, Setup { config, ..Setup::default() });
    let (mut sends, len) = (Vec::new(), 4 * KIB);
    for _ in 0..1000 {
        sends.push(world.send(0, 1, Message::new(0, len)));
        world.run_for(ms(1));
    }
    world.run_for(ms(6000));
    // Each end holds its own MiB.
    let accepted = sends.iter().filter(|&&send| world.outcome(send).is_some()).count();
    assert!((MIB..=2 * MIB).contains(&(accepted * len)), "{accepted} messages were taken");
    assert!(matches!(world.warnings(0), [text] if text.contains("EMX_UNEXPECTED_MAX")), "{:?}", world.warnings(0));
    let receives: Vec<_> = sends.iter().map(|_| world.receive(1, Filter::exact(0, 0), len)).collect();
    world.wait(ms(100), &receives);
    finish(world);
}

#[test]
fn an_inject_that_is_retried_gets_through_however_much_is_unreceived() {
    let config = Config { unexpected_max: MIB, ..Config::default() };
    let mut world = connected(0, Setup { config, ..Setup::default() });
    let inject = |world: &mut World, tag| {
        let (message, began) = (Message { mode: SendMode::Inject, ..Message::new(tag, 32 * KIB) }, world.now());
        while world.now() - began < LONG {
            let send = world.send(0, 1, message);
            if world.outcome(send) == Some(&Outcome::Sent) {
                break;
            }
            world.run_for(ms(1));
        }
        world.now() - began
    };
    // The sender is held back, but not for ever.
    let flood: Duration = (0..256).map(|_| inject(&mut world, 0)).sum();
    assert!((ms(50)..ms(200)).contains(&flood), "{flood:?}");
    for round in 0..10 {
        let receive = world.receive(1, Filter::exact(0, 1), 32 * KIB);
        assert!(inject(&mut world, 1) < ms(2), "round {round}");
        world.wait(ms(1), &[receive]);
        world.run_for(ms(1));
    }
    let receives: Vec<_> = (0..256).map(|_| world.receive(1, Filter::exact(0, 0), 32 * KIB)).collect();
    world.wait(ms(100), &receives);
    finish(world);
}

#[test]
fn numbers_wrap_in_the_midst_of_loss() {
    for first_number in [u32::MAX, u32::MAX - 500, (1 << 31) - 500] {
        let mut setup = Setup { config: Config { first_number, ..Config::default() }, ..Setup::default() };
        setup.rails[0].faults.loss = 0.05;
        let mut world = World::new(0, setup);
        let ops: Vec<_> =
            [0, 8, 1000, 3000].repeat(300).into_iter().flat_map(|len| start(&mut world, 0, 1, len)).collect();
        world.wait(ms(1000), &ops);
        assert!(world.counters(0).resends > 0);
        finish(world);
    }
}
