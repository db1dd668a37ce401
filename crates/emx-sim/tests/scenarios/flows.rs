//! Several flows to one peer: more than one link's rate, and a way round a link that has died.

use emx_proto::{Config, Key};
use emx_sim::cluster::{Cluster, Program, Spec, cases};
use emx_sim::{GBIT, Rail, us};

use super::*;

fn keys() -> [Config; 2] {
    [None, Some(Key::new([7; Key::LEN]))].map(|key| Config { key, ..Config::default() })
}

#[test]
fn one_pair_gets_three_times_one_of_four_links() {
    let spec = cases::four_ways();
    let (mut cluster, program) = (Cluster::new(spec), cases::stream(&spec, 128));
    let figures = [(); 2].map(|()| cluster.run(&program));
    println!("{}\n{}", figures[0], figures[1]);
    assert!(figures[1].share() > 0.75 && figures[1].resent < 0.01);
}

#[test]
fn a_spine_that_dies_stalls_a_job_for_under_ten_milliseconds() {
    let took = [None, Some(ms(2))].map(|spine_dies| {
        let spec = Spec { spine_dies, per_leaf: 4, ..Spec::new(16, 4) };
        Cluster::new(spec).run(&Program::allreduce(&spec, 8).repeated(50, Duration::ZERO)).took
    });
    println!("{took:?}");
    assert!(took[1] < took[0] + ms(10));
}

#[test]
fn a_limit_for_each_flow_is_passed_by_datagrams_and_by_connections() {
    for (tcp, config) in [false, true].into_iter().flat_map(|tcp| keys().map(|config| (tcp, config))) {
        let rail = Rail { flow_rate: Some(GBIT / 2), ..Rail::new(4 * GBIT) };
        let mut world = connected(0, Setup { tcp, config, rails: vec![rail], ..Setup::default() });
        stream(&mut world, MIB, 32);
        let before = world.traffic(0).stream_bytes;
        let share = share(32 * MIB, stream(&mut world, MIB, 32), rail.rate);
        println!("TCP {tcp}: {share:.3} of the line");
        assert!(share > 0.75 && (world.traffic(0).stream_bytes > before + 31 * MIB as u64) == tcp);
        assert_eq!(world.counters(0).resends, 0);
        finish(world);
    }
}

#[test]
fn trials_cost_little_where_one_flow_is_as_good_or_no_other_passes() {
    let one = Rail { flow_rate: Some(GBIT), ..Rail::new(GBIT) };
    for (tcp, rail) in [
        (false, one),
        (true, one),
        (false, Rail { dead_flows: !1, ..one }),
        (false, Rail { nat: Some(0), ..one }),
        (true, Rail { nat: Some(0), ..one }),
    ] {
        let mut world = connected(0, Setup { tcp, rails: vec![rail], ..Setup::default() });
        let share = share(48 * MIB, stream(&mut world, MIB, 48), rail.rate);
        println!("TCP {tcp}: {share:.3} of the line");
        assert!(share > 0.92 && world.counters(0).resends == 0, "{rail:?}");
        finish(world);
    }
}

#[test]
fn a_receiver_that_is_often_late_is_not_taken_for_a_limit_on_the_flow() {
    let mut world = connected(0, Setup { tcp: true, rails: vec![Rail::new(10 * GBIT)], ..Setup::default() });
    stream(&mut world, MIB, 8);
    for round in 0..300 {
        let ops = start(&mut world, 0, 1, 256 * KIB);
        world.pause(1, if round % 2 == 0 { ms(2) } else { Duration::ZERO });
        world.wait(LONG, &ops);
        world.run_for(us(200));
    }
    assert_eq!(world.connections(), 1);
    finish(world);
}

#[test]
fn a_trial_does_not_slow_the_stream_to_a_slow_reader() {
    let spec = Spec { per_kib_read: Duration::from_nanos(300), ..cases::pair(100, us(100)) };
    let (mut cluster, program) = (Cluster::new(spec), cases::stream(&spec, 64));
    let took = [(); 2].map(|()| cluster.run(&program).took);
    assert!(took[1] < took[0] * 11 / 10, "{took:?}");
}

#[test]
fn a_path_leaves_a_flow_that_dies_and_comes_back_to_it() {
    for (len, config) in [8, MIB].into_iter().flat_map(|len| keys().map(|config| (len, config))) {
        let mut world = connected(0, Setup { config, ..Setup::default() });
        world.rail(0).dead_flows = 0b111;
        let stalls = [deliver(&mut world, 0, 1, len), deliver(&mut world, 1, 0, len)];
        assert!(stalls.iter().all(|&stall| stall < ms(5)), "{stalls:?}");
        world.rail(0).dead_flows = 0;
        for turn in 0..200 {
            deliver(&mut world, turn % 2, 1 - turn % 2, 8);
            world.run_for(ms(3));
        }
        world.rail(0).dead_flows = !1;
        assert!(deliver(&mut world, 0, 1, 8) + deliver(&mut world, 1, 0, 8) < us(50));
        finish(world);
    }
}

#[test]
fn a_peer_that_is_often_away_soon_draws_nothing_but_probes() {
    let mut world = connected(0, Setup::default());
    let others = [(); 6].map(|()| {
        let before = world.traffic(0).packets - world.counters(0).probes;
        let receive = world.receive(1, Filter::exact(0, 0), 8);
        world.pause(1, ms(4));
        world.send(0, 1, Message::new(0, 8));
        world.wait(LONG, &[receive]);
        world.run_for(ms(1));
        world.traffic(0).packets - world.counters(0).probes - before - 1
    });
    assert!(others[0] > 0 && others[3..] == [0; 3], "{others:?}");
    finish(world);
}
