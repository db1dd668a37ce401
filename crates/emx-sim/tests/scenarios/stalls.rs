//! The times in docs/faults.md as bounds, and paths that only seem to have died.

use emx_sim::{Batches, GBIT, Rail, us};

use super::*;

/// The time that follows `after` in the last cell of the row of docs/faults.md that begins with `fault`.
fn documented(fault: &str, after: &str) -> Duration {
    let page = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/faults.md")).unwrap();
    let row = page.lines().find(|line| line.starts_with(&format!("| {fault}"))).expect(fault);
    let cell = row.trim_end_matches('|').rsplit('|').next().unwrap();
    let mut words = cell.split_once(after).expect(after).1.split_whitespace();
    let (number, unit) = (words.next().unwrap().parse::<f64>().unwrap(), words.next().unwrap());
    Duration::from_secs_f64(if unit.starts_with("ms") { number / 1000.0 } else { number })
}

/// How much longer than before a message takes, at worst, in the two seconds after `fault`. One is on its way then.
fn stall(world: &mut World, len: usize, fault: impl FnOnce(&mut World)) -> Duration {
    let usual = (0..8).map(|_| deliver(world, 0, 1, len)).min().unwrap();
    let [receive, _] = start(world, 0, 1, len);
    fault(world);
    let mut longest = world.wait(LONG, &[receive]);
    for pause in [us(0); 20].into_iter().chain([ms(100); 20]) {
        world.run_for(pause);
        longest = longest.max(deliver(world, 0, 1, len));
    }
    longest.saturating_sub(usual)
}

#[track_caller]
fn holds(bound: Duration, cases: impl IntoIterator<Item = Duration>) {
    let times: Vec<_> = cases.into_iter().collect();
    println!("{times:?}, bound {bound:?}");
    assert!(!times.is_empty() && times.iter().all(|&time| time <= bound), "{times:?} against {bound:?}");
}

fn world(rails: usize, raw: bool) -> World {
    connected(0, Setup { rails: vec![Rail::new(10 * GBIT); rails], raw, ..Setup::default() })
}

/// How long it takes until a stream uses the second rail.
fn until_used(world: &mut World) -> Duration {
    let began = world.now();
    loop {
        world.traffic(0).rail_bytes.fill(0);
        stream(world, 256 * KIB, 4);
        if world.traffic(0).rail_bytes[1] > 64 * KIB as u64 || world.now() - began > LONG / 20 {
            return world.now() - began;
        }
        world.run_for(ms(10));
    }
}

#[test]
fn raw_frames_that_are_filtered_in_mid_job() {
    let filtered = |len| stall(&mut world(1, true), len, |world| world.rail(0).filters_raw = true);
    holds(documented("Raw frames are filtered", "No delay;"), [8, 1000, MIB].map(filtered));
}

#[test]
fn batches_that_are_refused_or_dropped() {
    let without = |batches| stall(&mut world(1, false), MIB, |world| world.rail(0).batches = batches);
    holds(documented("Batches", "Stall of"), [Batches::Refused, Batches::Dropped].map(without));
}

#[test]
fn large_frames_that_vanish() {
    let vanish = |(mtu, hole, len, raw)| {
        let setup = Setup { rails: vec![Rail { mtu, ..Rail::new(10 * GBIT) }], raw, ..Setup::default() };
        stall(&mut connected(0, setup), len, |world| world.rail(0).black_hole = Some(hole))
    };
    let cases =
        [(9000, 1500, MIB, false), (9000, 1500, 5000, true), (1500, 1280, MIB, true), (1500, 1400, 1400, false)];
    holds(documented("Large frames vanish", "Stall of"), cases.map(vanish));
}

#[test]
fn one_of_several_links_that_dies() {
    let cases = [(0, 8, false), (0, 8, true), (0, MIB, true), (1, MIB, false)];
    let dies = |(rail, len, raw)| stall(&mut world(2, raw), len, |world| world.rail(rail).dead = true);
    holds(documented("One of several links dies", "Stall of"), cases.map(dies));

    let returns = |outage| {
        let mut world = world(2, false);
        stall(&mut world, MIB, |world| world.rail(1).dead = true);
        let until = world.now() + outage;
        while world.now() < until {
            deliver(&mut world, 0, 1, 8);
            world.run_for(ms(10));
        }
        world.rail(1).dead = false;
        until_used(&mut world)
    };
    holds(documented("One of several links dies", "back within"), [0, 3300, 3700].map(ms).map(returns));
}

#[test]
fn a_link_that_comes_up_late() {
    let rails = vec![Rail::new(GBIT), Rail { unplugged: true, ..Rail::new(GBIT) }];
    let mut world = connected(0, Setup { rails, ..Setup::default() });
    world.run_for(LONG);
    world.rail(1).unplugged = false;
    (0..2).for_each(|at| world.tell_of_change(at));
    holds(documented("A link or address comes up late", "within"), [until_used(&mut world)]);
}

#[test]
fn nat_that_moves_a_peer() {
    let mut world = connected(0, Setup { rails: vec![Rail { nat: Some(0), ..Rail::new(GBIT) }], ..Setup::default() });
    let moved = |mapping: u16| {
        world.run_for(ms(1000 + 73 * u64::from(mapping)));
        world.rail(0).nat = Some(mapping);
        let from = usize::from(mapping % 2);
        deliver(&mut world, from, 1 - from, 8)
    };
    holds(documented("NAT moves a peer", "under"), (1..16).map(moved));
}

#[test]
fn a_path_whose_probes_wait_in_a_full_queue_is_not_given_up() {
    for (rate, send_queue) in [(GBIT / 100, 64 * KIB), (GBIT / 100, 16 * KIB), (GBIT / 10, 64 * KIB)] {
        let rails = vec![Rail { send_queue, ..Rail::new(rate) }];
        let mut world = connected(0, Setup { rails, raw: true, ..Setup::default() });
        let mut ops = [start(&mut world, 0, 1, 2 * MIB), start(&mut world, 1, 0, 2 * MIB)].concat();
        for turn in 0..40 {
            world.run_for(ms(3));
            ops.extend(start(&mut world, turn % 2, 1 - turn % 2, 8));
        }
        world.wait(LONG, &ops);
        assert_eq!([0, 1].map(|at| world.counters(at).resends), [0, 0], "{rate} bit/s, a queue of {send_queue}");
        finish(world);
    }
}

#[test]
fn a_transfer_that_keeps_a_slow_link_full_starves_no_other_peer() {
    for (raw, send_queue) in [(true, MIB), (false, 16 * KIB), (true, 16 * KIB), (true, 64 * KIB)] {
        let rails = vec![Rail { send_queue, ..Rail::new(GBIT / 1000) }];
        let mut world = connected(0, Setup { rails, raw, per_host: 2, ..Setup::default() });
        let ops = [(); 4].map(|()| start(&mut world, 0, 2, MIB)).concat();
        let drains = Duration::from_micros(8 * send_queue as u64);
        for turn in 0..20 {
            world.run_for(ms(100));
            let took = if turn % 2 == 0 { deliver(&mut world, 0, 3, 8) } else { deliver(&mut world, 3, 0, 8) };
            assert!(took < drains + ms(1000), "{took:?} with raw {raw} and a queue of {send_queue}");
        }
        world.wait(LONG, &ops);
        finish(world);
    }
}

/// The peer is back just long enough to answer on one rail, which makes the other suspect. It is then away for all of
/// the grace, and again answers on that one rail first.
#[test]
fn a_suspect_path_is_not_given_up_as_its_peer_returns_from_a_pause() {
    for delays in [[5, 5], [5, 30], [5, 300], [300, 5], [300, 30]] {
        for (raw, read_cost, awake) in [(false, 0, 20), (false, 3, 100), (true, 0, 5), (true, 0, 20), (true, 3, 100)] {
            let rails = delays.map(|delay| Rail { delay: us(delay), ..Rail::new(GBIT) }).into();
            let mut world = connected(0, Setup { rails, raw, reads: 1, read_cost: us(read_cost), ..Setup::default() });
            let ops = start(&mut world, 0, 1, 4 * MIB);
            world.run_for(ms(12));
            for away in [ms(30), ms(100)] {
                world.pause(1, away);
                world.run_for(away + us(awake));
            }
            world.wait(LONG, &ops);
            assert_eq!(world.counters(0).resends, 0, "delays of {delays:?} µs, raw {raw}, awake for {awake} µs");
        }
    }
}

#[test]
fn slow_progress_under_heavy_loss_is_no_hang() {
    let mut world = connected(0, Setup { rails: vec![Rail { delay: ms(5), ..Rail::new(GBIT) }], ..Setup::default() });
    world.rail(0).faults.loss = 0.2;
    let receives: Vec<_> = (0..100).map(|_| start(&mut world, 0, 1, 30 * KIB)[0]).collect();
    for receive in receives {
        world.wait(LONG / 5, &[receive]);
        assert!(matches!(world.outcome(receive), Some(Outcome::Received(_))), "{:?}", world.outcome(receive));
    }
    world.rail(0).faults.loss = 0.0;
    finish(world);
}
