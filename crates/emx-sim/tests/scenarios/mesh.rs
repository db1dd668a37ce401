//! Networks without a switch: each peer is behind its own cable, or several hosts away.

use std::time::Duration;

use emx_sim::{GBIT, Rail, Setup, World, ms, us};

use crate::{LONG, MIB, deliver, finish, share, start};

const HOP: Duration = us(10);
const RATE: u64 = 10 * GBIT;

fn cabled(hosts: usize, cables: impl Iterator<Item = [usize; 2]>, forwards: bool) -> Setup {
    let rails = cables.map(|ends| Rail { cable: Some(ends), delay: HOP, ..Rail::new(RATE) }).collect();
    Setup { hosts, rails, forwards, raw: true, ..Setup::default() }
}

fn crossbar(hosts: usize, forwards: bool) -> Setup {
    cabled(hosts, (0..hosts).flat_map(|a| (0..a).map(move |b| [a, b])), forwards)
}

/// Four hosts by four, each joined to its four neighbours, round the edges too.
fn torus() -> Setup {
    let neighbours = |host: usize| [[host, host / 4 * 4 + (host + 1) % 4], [host, (host + 4) % 16]];
    cabled(16, (0..16).flat_map(neighbours), true)
}

/// Checks that a small message between any two hosts takes no more hops than it must.
fn each_pair_takes_the_fewest_hops(world: &mut World, hosts: usize, fewest: impl Fn(usize, usize) -> usize) {
    let pairs = || (0..hosts).flat_map(|a| (0..hosts).map(move |b| (a, b))).filter(|(a, b)| a != b);
    for (from, to) in pairs() {
        deliver(world, from, to, 8);
    }
    world.run_for(ms(10));
    for (from, to) in pairs() {
        let took = deliver(world, from, to, 8);
        assert_eq!((took.as_nanos() / HOP.as_nanos()) as usize, fewest(from, to), "{from} to {to} took {took:?}");
        world.run_for(us(300));
    }
}

#[test]
fn in_a_crossbar_each_peer_is_reached_by_its_own_cable() {
    // An address names eight NICs. Hosts that have more meet by a route, and then learn of their cable.
    for (hosts, forwards) in [(9, false), (9, true), (12, true)] {
        let mut world = World::new(1, crossbar(hosts, forwards));
        each_pair_takes_the_fewest_hops(&mut world, hosts, |_, _| 1);
        let receives: Vec<_> = (1..hosts).map(|to| start(&mut world, 0, to, 4 * MIB)[0]).collect();
        let used = share(4 * MIB, world.wait(LONG, &receives), RATE);
        println!("{hosts} hosts, forwarding {forwards}: one fills {:.0}% of all its cables at once", 100.0 * used);
        // Where hosts forward, bulk also takes a detour, which competes for another peer's cable.
        assert!(used > if forwards { 0.75 } else { 0.85 });
        finish(world);
    }
}

#[test]
fn in_a_torus_each_peer_is_reached_by_its_shortest_route() {
    let apart = |a: usize, b: usize| a.abs_diff(b).min(4 - a.abs_diff(b));
    for seed in 0..3 {
        let mut setup = torus();
        // The first hello to be answered is then often not the one that took the shortest route.
        setup.rails.iter_mut().for_each(|rail| rail.faults.loss = 0.1 * seed as f64);
        let mut world = World::new(seed, setup);
        for from in 0..16 {
            (0..from).for_each(|to| _ = deliver(&mut world, from, to, 8));
        }
        (0..32).for_each(|rail| world.rail(rail).faults.loss = 0.0);
        each_pair_takes_the_fewest_hops(&mut world, 16, |a, b| apart(a / 4, b / 4) + apart(a % 4, b % 4));
        finish(world);
    }
}

#[test]
fn a_dead_cable_is_bypassed_through_other_hosts() {
    let ring = cabled(4, (0..4).map(|host| [host, (host + 1) % 4]), true);
    let mut world = World::new(1, ring);
    deliver(&mut world, 0, 2, 8);
    world.run_for(ms(10));
    deliver(&mut world, 0, 2, MIB);
    let used = (0..4).max_by_key(|&rail| world.traffic(0).rail_bytes[rail]).unwrap();
    world.rail(used).dead = true;
    assert!(deliver(&mut world, 0, 2, MIB) < ms(100));
    finish(world);
}
