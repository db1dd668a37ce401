//! Peers that are unreachable, dead, closed or of another version.

use emx_proto::{Config, PATIENT_TIMEOUT, SendMode};
use emx_sim::{Faults, GBIT, Rail, Shm, us};

use super::*;

const TIMEOUT: Duration = Duration::from_secs(5);

/// The timeout runs from the first packet, which leaves a moment after the call.
const WITHIN: Duration = TIMEOUT.saturating_add(ms(1));

fn cluster(hosts: usize, peer_timeout: Option<Duration>) -> Setup {
    let config = Config { peer_timeout, ..Config::default() };
    Setup { hosts, rails: vec![Rail::new(GBIT); 2], config, ..Setup::default() }
}

fn acknowledged(len: usize) -> Message {
    Message { mode: SendMode::Delivered, ..Message::new(0, len) }
}

#[test]
fn an_unreachable_peer_fails_in_time_with_the_addresses_tried() {
    let mut world = World::new(0, cluster(2, Some(TIMEOUT)));
    world.kill(1);
    let send = world.send(0, 1, acknowledged(8));
    assert!(world.wait(WITHIN, &[send]) > TIMEOUT / 2);
    let Error::Unreachable(text) = error(&world, send) else { panic!("{:?}", world.outcome(send)) };
    assert!(text.contains("10.0.0.2:7001") && text.contains("10.1.0.2:7001"), "{text}");
    assert!(matches!(world.warnings(0), [warning] if warning.contains("10.0.0.2")), "{:?}", world.warnings(0));
}

#[test]
fn without_a_timeout_a_silent_peer_is_waited_for() {
    let mut world = World::new(0, cluster(2, None));
    // Once before the handshake, and once after it.
    for _ in 0..2 {
        (world.rail(0).dead, world.rail(1).dead) = (true, true);
        let ops = [world.receive(1, Filter::exact(0, 0), 8), world.send(0, 1, acknowledged(8))];
        world.run_for(Duration::from_secs(3600));
        assert_eq!(ops.map(|op| world.outcome(op)), [None, None]);
        world.rail(1).dead = false;
        world.wait(ms(3000), &ops);
    }
    finish(world);
}

#[test]
fn a_receive_that_names_a_dead_peer_fails() {
    for mut world in [World::new(0, cluster(2, Some(TIMEOUT))), connected(0, cluster(2, Some(TIMEOUT)))] {
        world.kill(1);
        let (named, any) = (world.receive(0, Filter::exact(1, 0), 8), world.receive(0, Filter::default(), 8));
        world.wait(WITHIN, &[named]);
        assert!(matches!(error(&world, named), Error::Unreachable(_)));
        assert!(world.cancel(any), "a receive from any source should go on waiting");
        finish(world);
    }
}

#[test]
fn a_peer_that_only_keeps_a_receive_waiting_is_not_taken_for_dead() {
    let mut world = World::new(0, cluster(2, Some(TIMEOUT)));
    let receive = world.receive(0, Filter::exact(1, 0), 8);
    world.run_for(20 * TIMEOUT);
    world.send(1, 0, Message::new(0, 8));
    world.wait(ms(1), &[receive]);
    finish(world);
}

#[test]
fn a_peer_killed_in_mid_transfer_fails_it_and_the_others_go_on() {
    let mut world = connected(0, cluster(3, Some(TIMEOUT)));
    let ([_, send], [receive, _]) = (start(&mut world, 0, 1, 8 * MIB), start(&mut world, 1, 0, 8 * MIB));
    world.run_for(ms(5));
    world.kill(1);
    let killed = world.now();
    while world.now() - killed < TIMEOUT / 2 {
        let took = deliver(&mut world, 2, 0, MIB) + deliver(&mut world, 0, 2, MIB);
        assert!(took < ms(200), "a live peer's messages took {took:?}");
        world.run_for(ms(200));
    }
    // Packets that were still on their way count as signs of life.
    world.wait(TIMEOUT + ms(50) - (world.now() - killed), &[send, receive]);
    assert!(matches!([send, receive].map(|op| error(&world, op)), [Error::Unreachable(_), Error::Unreachable(_)]));
    assert!(deliver(&mut world, 2, 0, MIB) < ms(20));
    finish(world);
}

/// A dead peer's queue goes on taking packets, and its last datagrams may come after the news of its end.
#[test]
fn a_crash_is_noticed_at_any_point_of_the_first_contact() {
    for seed in 0..3000 {
        let mut dice = fastrand::Rng::with_seed(seed);
        let attach = dice.choice([None, Some(0), Some(5), Some(500)]).unwrap().map(us);
        let loopback = Faults { reorder: 1.0, lateness: ms(dice.choice([0, 500]).unwrap()), ..Faults::default() };
        let (hosts, shm) = (dice.usize(1..=2), Some(Shm { attach, ..Shm::default() }));
        let setup = Setup { per_host: 3 - hosts, shm, loopback, tcp: dice.bool(), ..cluster(hosts, None) };
        let (mut world, len) = (World::new(seed, setup), dice.choice([8, 100 * KIB]).unwrap());
        let send = world.send(0, 1, Message { mode: SendMode::Sync, ..Message::new(0, len) });
        world.run_for(us(1 << dice.u32(..12)).mul_f64(dice.f64()));
        let dead = dice.usize(..2);
        world.crash(dead);
        let waiting = if dead == 1 { send } else { world.receive(1, Filter::exact(0, 1), 8) };
        world.wait(ms(3000), &[waiting]);
        assert!(matches!(error(&world, waiting), Error::Unreachable(_)));
    }
}

#[test]
fn a_closed_peer_fails_what_waits_for_it_at_once() {
    let mut world = connected(0, cluster(2, Some(TIMEOUT)));
    let ops = [world.receive(0, Filter::exact(1, 0), 8), world.send(0, 1, Message::new(0, MIB))];
    world.close(1);
    world.wait(ms(10), &ops);
    assert!(matches!(ops.map(|op| error(&world, op)), [Error::PeerClosed(_), Error::PeerClosed(_)]));
    finish(world);
}

#[test]
fn a_peer_of_another_version_is_incompatible() {
    let mut world = World::new(0, cluster(3, Some(TIMEOUT)));
    world.make_foreign(1);
    let send = world.send(0, 1, acknowledged(8));
    world.wait(WITHIN, &[send]);
    let Error::Incompatible(text) = error(&world, send) else { panic!("{:?}", world.outcome(send)) };
    assert!(text.contains(&format!("version {}", emx_wire::VERSION + 1)), "{text}");
    assert!(world.counters(1).dropped_version > 0);
    deliver(&mut world, 0, 2, 8);
}

#[test]
fn a_peer_restarted_on_its_port_is_not_taken_for_the_old_one() {
    let mut world = connected(0, cluster(3, Some(TIMEOUT)));
    world.replace(1, 2);
    let (send, any) = (world.send(0, 1, acknowledged(8)), world.receive(2, Filter::default(), 8));
    world.wait(WITHIN, &[send]);
    assert!(matches!(error(&world, send), Error::Unreachable(_) | Error::PeerClosed(_)));
    assert!(world.counters(2).dropped_stray > 0);
    assert!(world.cancel(any), "the new endpoint got the old one's message");
    deliver(&mut world, 0, 2, 8);
    finish(world);
}

#[test]
fn an_endpoint_that_was_itself_stopped_does_not_blame_its_peer() {
    let mut world = connected(0, cluster(2, Some(TIMEOUT)));
    let receive = world.receive(0, Filter::exact(1, 0), 8);
    world.pause(0, 20 * TIMEOUT);
    world.run_for(21 * TIMEOUT);
    world.send(1, 0, Message::new(0, 8));
    world.wait(ms(1), &[receive]);
    finish(world);
}

fn patient(setup: Setup) -> Setup {
    Setup { config: Config { patient: true, ..setup.config.clone() }, ..setup }
}

#[test]
fn by_default_a_silent_peer_is_named_and_outlasted_as_by_tcp() {
    let mut world = connected(0, patient(Setup::default()));
    let ops = [world.receive(1, Filter::exact(0, 0), MIB), world.send(0, 1, acknowledged(MIB))];
    world.pause(1, Duration::from_secs(14 * 60));
    world.run_for(Duration::from_secs(29));
    assert_eq!(world.warnings(0), [""; 0]);
    world.run_for(Duration::from_secs(2));
    assert!(matches!(world.warnings(0), [warning] if warning.contains("silent for 30 s")), "{:?}", world.warnings(0));
    world.wait(PATIENT_TIMEOUT, &ops);
    world.run_for(ms(1000));
    assert_eq!(world.outcome(ops[1]), Some(&Outcome::Sent));
    assert!(matches!(world.warnings(0), [_, warning] if warning.ends_with("is back")), "{:?}", world.warnings(0));

    world.expect_partition();
    world.rail(0).dead = true;
    let send = world.send(0, 1, acknowledged(8));
    assert!(world.wait(PATIENT_TIMEOUT, &[send]) > PATIENT_TIMEOUT - ms(1000));
    assert!(matches!(error(&world, send), Error::Unreachable(text) if text.contains("900 s")));
}

#[test]
fn by_default_a_stopped_peer_on_this_host_is_waited_for_without_end() {
    let mut world =
        connected(0, patient(Setup { hosts: 1, per_host: 2, shm: Some(Shm::default()), ..Setup::default() }));
    let receive = world.receive(0, Filter::exact(1, 0), 8);
    world.pause(1, 3 * PATIENT_TIMEOUT);
    world.run_for(3 * PATIENT_TIMEOUT);
    world.send(1, 0, Message::new(0, 8));
    world.wait(ms(10), &[receive]);
    finish(world);
}

#[test]
fn a_peer_that_was_given_up_hears_so_and_can_be_added_again() {
    let mut world = connected(0, cluster(2, Some(TIMEOUT)));
    world.expect_partition();
    let receive = world.receive(0, Filter::exact(1, 0), 8);
    world.pause(1, 2 * TIMEOUT);
    world.run_for(2 * TIMEOUT);
    assert!(matches!(error(&world, receive), Error::Unreachable(_)));
    let send = world.send(1, 0, acknowledged(8));
    world.wait(ms(1), &[send]);
    assert!(matches!(error(&world, send), Error::Unreachable(text) if text.contains("has given this endpoint up")));
    assert!(deliver(&mut world, 0, 1, 8) + deliver(&mut world, 1, 0, MIB) < ms(20));
}
