//! Loss is repaired quickly, and silence is not taken for loss.

use emx_proto::SendMode;
use emx_sim::{Faults, Shm, us};

use super::*;

#[test]
fn a_pause_alone_resends_nothing() {
    let setups = [
        Setup::default(),
        Setup { raw: true, ..Setup::default() },
        Setup { capacity: 212_992, ..Setup::default() },
        Setup { hosts: 1, per_host: 2, shm: Some(Shm::default()), ..Setup::default() },
    ];
    for (seed, setup) in (0..).zip(setups) {
        for paused in [0, 1] {
            let mut world = connected(seed, setup.clone());
            for span in [us(150), ms(3), ms(300), ms(10_000)] {
                for (len, after) in [(8, us(0)), (8, us(6)), (20 * KIB, us(10)), (2 * MIB, us(0)), (2 * MIB, us(400))] {
                    let ops = [start(&mut world, 0, 1, len), start(&mut world, 0, 1, len)].concat();
                    world.run_for(after);
                    world.pause(paused, span);
                    world.run_for(span);
                    world.wait(LONG, &ops);
                    world.run_for(ms(5));
                    let resends = world.counters(0).resends + world.counters(1).resends;
                    assert_eq!(resends, 0, "{paused} paused for {span:?}, {after:?} into {len} bytes");
                }
            }
            finish(world);
        }
    }
}

#[test]
fn a_lost_small_message_is_recovered_in_microseconds() {
    for raw in [false, true] {
        let mut world = connected(0, Setup { raw, ..Setup::default() });
        for round in 1..=10 {
            world.lose_next(0, 1);
            let took = deliver(&mut world, 0, 1, 8);
            assert!(took < us(300), "it took {took:?}");
            assert_eq!(world.counters(0).resends, round);
            deliver(&mut world, 1, 0, 8);
        }
        finish(world);
    }
}

#[test]
fn one_percent_of_loss_costs_a_ping_pong_little() {
    for raw in [false, true] {
        let mut world = connected(0, Setup { raw, ..Setup::default() });
        world.rail(0).faults.loss = 0.01;
        let times: Vec<_> = (0..5000).map(|turn| deliver(&mut world, turn % 2, 1 - turn % 2, 8)).collect();
        let (mean, worst) = (times.iter().sum::<Duration>() / 5000, times.iter().max().unwrap());
        println!("8 B with 1% loss, raw {raw}: mean {mean:?}, worst {worst:?}");
        assert!(mean < us(8) && *worst < ms(2));
        finish(world);
    }
}

#[test]
fn a_stream_goes_on_through_loss() {
    for (loss, least) in [(0.01, 0.3), (0.05, 0.02)] {
        let mut world = connected(0, Setup::default());
        world.rail(0).faults = Faults { loss, ..Faults::default() };
        let share = share(32 * MIB, stream(&mut world, MIB, 32), world.rail(0).rate);
        println!("a stream with {loss} of packets lost: {share:.3} of the line");
        assert!(share > least);
        finish(world);
    }
}

#[test]
fn a_lost_or_displaced_frame_costs_about_one_frame_and_displacement_little_speed() {
    let displaced = Faults { reorder: 0.01, lateness: us(20), ..Faults::default() };
    for (faults, most, least) in [(Faults { loss: 0.002, ..Faults::default() }, 0.003, 0.75), (displaced, 0.005, 0.8)] {
        let mut world = connected(0, Setup::default());
        world.rail(0).faults = faults;
        // The first losses each take a train.
        stream(&mut world, MIB, 8);
        let before = world.counters(0).bytes_resent;
        let share = share(32 * MIB, stream(&mut world, MIB, 32), world.rail(0).rate);
        let resent = (world.counters(0).bytes_resent - before) as f64 / (32 * MIB) as f64;
        println!("{faults:?}: {share:.3} of the line, {resent:.4} resent");
        assert!(share > least && resent < most);
        finish(world);
    }
}

#[test]
fn a_close_delivers_what_was_reported_sent() {
    for lost in 0..4 {
        let mut world = connected(0, Setup::default());
        world.lose_next(0, lost);
        world.lose_next(1, lost);
        let sends: Vec<_> = (0..20).map(|tag| world.send(0, 1, Message::new(tag, 3000))).collect();
        let unmatched = world.send(0, 1, Message { mode: SendMode::Sync, ..Message::new(99, MIB) });
        world.wait(LONG, &sends);
        world.close(0);
        assert_eq!(error(&world, unmatched), Error::Closed);
        assert!(world.run_until(ms(3000), |world| world.closed(0).is_some()), "the close lingers");
        assert_eq!(world.closed(0), Some(&Ok(())));
        for tag in 0..20 {
            let receive = world.receive(1, Filter::exact(0, tag), 3000);
            assert!(matches!(world.outcome(receive), Some(Outcome::Received(_))), "{:?}", world.outcome(receive));
        }
        finish(world);
    }
}
