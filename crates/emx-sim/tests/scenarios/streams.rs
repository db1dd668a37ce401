//! Bodies over TCP, and networks that pass only one of UDP and TCP.

use emx_proto::{Config, Key, PATIENT_TIMEOUT, SendMode};
use emx_sim::{GBIT, Rail, us};

use super::*;

fn with_tcp(rail: Rail) -> Setup {
    Setup { tcp: true, rails: vec![rail], ..Setup::default() }
}

/// A pair that has sent enough for its connection to be made.
fn warm(setup: Setup) -> World {
    let mut world = connected(0, setup);
    stream(&mut world, MIB, 4);
    world.run_for(ms(5));
    world
}

/// Sends enough for the credit to grow to its most, and to say that the receiver keeps up.
fn earn_credit(world: &mut World) {
    for _ in 0..64 {
        let ops = start(world, 0, 1, MIB);
        world.wait(LONG, &ops);
    }
}

#[test]
fn large_bodies_fill_the_wire_by_tcp_and_small_ones_make_no_connection() {
    for (rate, key) in
        [(GBIT / 10, None), (10 * GBIT, None), (100 * GBIT, None), (10 * GBIT, Some(Key::new([7; Key::LEN])))]
    {
        let setup = Setup { config: Config { key, ..Config::default() }, ..with_tcp(Rail::new(rate)) };
        let mut world = connected(0, setup.clone());
        stream(&mut world, 1000, 500);
        assert_eq!(world.traffic(0).stream_bytes, 0);
        let mut world = warm(setup);
        let before = world.counters(0);
        let filled = share(32 * MIB, stream(&mut world, MIB, 32), rate);
        let after = world.counters(0);
        assert!(filled > 0.9 && after.resends == before.resends, "{filled:.2} of {rate}, {after:?}");
        assert!(after.tcp_bytes_sent - before.tcp_bytes_sent > 31 * MIB as u64, "{after:?}");
        finish(world);
    }
}

#[test]
fn a_synchronous_body_and_its_answer_take_one_call_each() {
    let mut world = warm(with_tcp(Rail::new(100 * GBIT)));
    let round = |world: &mut World, answers: bool| {
        let receive = world.receive(1, Filter::exact(0, 0), 200 * KIB);
        let send = world.send(0, 1, Message { mode: SendMode::Sync, ..Message::new(0, 200 * KIB) });
        world.wait(LONG, &[receive]);
        let took = if answers { deliver(world, 1, 0, 8) } else { Duration::ZERO };
        took + world.wait(LONG, &[send])
    };
    (0..20).for_each(|_| _ = round(&mut world, true));
    let transmits = |world: &mut World| [0, 1].map(|at| world.traffic(at).transmits);
    let before = transmits(&mut world);
    (0..100).for_each(|_| _ = round(&mut world, true));
    let after = transmits(&mut world);
    // The receiver also gives credit now and then.
    assert!(after[0] - before[0] == 100 && after[1] - before[1] < 120, "{before:?} {after:?}");
    // The word of the match and the ack wait only briefly for an answer that does not come.
    assert!(round(&mut world, false) < us(40));
    finish(world);
}

#[test]
fn long_bodies_go_unasked_only_while_their_receiver_keeps_up() {
    let mut world = warm(with_tcp(Rail::new(100 * GBIT)));
    // How many of up to 32 blocking sends end before any has a receive.
    let run_ahead = |world: &mut World| {
        earn_credit(world);
        let mut ends_unreceived = |_: &_| {
            let send = world.send(0, 1, Message::new(9, MIB));
            world.run_for(ms(5));
            world.outcome(send).is_some()
        };
        let ahead = (0..32).take_while(&mut ends_unreceived).count();
        let receives: Vec<_> = (0..=ahead).map(|_| world.receive(1, Filter::exact(0, 9), MIB)).collect();
        world.wait(LONG, &receives);
        ahead
    };
    let ahead = [run_ahead(&mut world), run_ahead(&mut world)];
    assert!(ahead.iter().all(|ahead| (2..=6).contains(ahead)), "{ahead:?}");
    finish(world);
}

#[test]
fn a_receiver_that_computes_holds_no_burst_of_sends_up() {
    for (len, count) in [(100 * KIB, 12), (MIB, 1)] {
        let mut world = warm(with_tcp(Rail::new(100 * GBIT)));
        earn_credit(&mut world);
        let mut burst = |()| {
            world.pause(1, ms(10));
            let mut send = |_| {
                let send = world.send(0, 1, Message::new(9, len));
                world.wait(LONG, &[send])
            };
            let took: Duration = (0..count).map(&mut send).sum();
            world.run_for(ms(10));
            let receives: Vec<_> = (0..count).map(|_| world.receive(1, Filter::exact(0, 9), len)).collect();
            world.wait(LONG, &receives);
            assert!(receives.iter().all(|&receive| matches!(world.outcome(receive), Some(Outcome::Received(_)))));
            took
        };
        // The first may find pages being lent, and ends that.
        let [_, later @ ..] = [(); 4].map(&mut burst);
        assert!(later.iter().all(|&took| took < us(500)), "{len}: {later:?}");
        finish(world);
    }
}

#[test]
fn no_message_waits_for_the_timer_of_a_stalled_connection() {
    let mut world = warm(with_tcp(Rail::new(10 * GBIT)));
    world.rail(0).filters_tcp = true;
    let took = deliver(&mut world, 0, 1, MIB);
    assert!(took < ms(20), "{took:?}");
    assert!(deliver(&mut world, 0, 1, MIB) < ms(2));
    world.rail(0).filters_tcp = false;
    world.run_for(ms(3000));
    let before = world.traffic(0).stream_bytes;
    stream(&mut world, MIB, 8);
    assert!(world.traffic(0).stream_bytes > before + 4 * MIB as u64, "the stream has not come back");
    finish(world);
}

#[test]
fn a_lossy_network_keeps_its_bodies_on_datagrams() {
    let took = [false, true].map(|tcp| {
        let mut setup = Setup { tcp, ..Setup::default() };
        setup.rails[0].faults.loss = 0.01;
        stream(&mut warm(setup), MIB, 64)
    });
    assert!(took[1] < took[0] * 11 / 10, "{took:?}");
}

#[test]
fn a_job_runs_where_only_tcp_passes_from_its_start_or_from_its_midst() {
    let mut world = World::new(0, Setup { hosts: 3, ..with_tcp(Rail { filters_udp: true, ..Rail::new(10 * GBIT) }) });
    assert!(deliver(&mut world, 0, 1, 8) < ms(60));
    assert!(deliver(&mut world, 0, 2, 8) < ms(1), "the second peer has waited as long as the first");
    assert!(deliver(&mut world, 1, 0, 8) < us(20) && deliver(&mut world, 1, 0, 4 * MIB) < ms(5));
    world.close(1);
    world.run_for(ms(1));
    assert_eq!(world.closed(1), Some(&Ok(())));
    let receive = world.receive(0, Filter::exact(2, 0), 8);
    world.kill(2);
    world.wait(ms(500), &[receive]);
    assert!(matches!(error(&world, receive), Error::Unreachable(text) if text.contains("has ended")));

    let mut world = connected(0, with_tcp(Rail::new(10 * GBIT)));
    world.rail(0).filters_udp = true;
    assert!(deliver(&mut world, 0, 1, 8) + deliver(&mut world, 1, 0, 8) < ms(1500));
    assert!(deliver(&mut world, 0, 1, 8) < us(20));
    finish(world);
}

#[test]
fn a_send_that_is_cancelled_while_its_pages_are_lent_never_delivers_their_next_contents() {
    for seed in 0..40 {
        let config = Config { lends_first: true, ..Config::default() };
        let mut world = warm(Setup { config, ..with_tcp(Rail::new(10 * GBIT)) });
        let receive = world.receive(1, Filter::exact(0, 7), 200 * KIB);
        let send = world.send(0, 1, Message { mode: SendMode::Delivered, ..Message::new(7, 200 * KIB) });
        world.pause(1, ms(2));
        world.run_for(us(10 * seed));
        assert!(world.cancel(send));
        world.wait(ms(50), &[receive]);
        assert_eq!(error(&world, receive), Error::Withdrawn);
        finish(world);
    }
}

#[test]
fn a_stopped_peer_whose_host_keeps_its_connection_is_waited_for_without_end() {
    let setup = Setup { config: Config { patient: true, ..Config::default() }, ..with_tcp(Rail::new(GBIT)) };
    let mut world = connected(0, setup);
    let ops = start(&mut world, 0, 1, MIB);
    world.pause(1, 3 * PATIENT_TIMEOUT);
    world.wait(3 * PATIENT_TIMEOUT + ms(1000), &ops);
    assert_eq!(world.outcome(ops[1]), Some(&Outcome::Sent));
    finish(world);
}
