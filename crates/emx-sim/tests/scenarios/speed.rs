//! How well the protocol fills the wires that it is given.

use emx_sim::{GBIT, Merging, Rail, us};

use super::*;

/// The mean time of a 4 MiB message in a ping-pong, once the paths have been measured.
fn ping_pong(rates: &[u64], burst: usize) -> Duration {
    let rails = rates.iter().map(|&rate| Rail { burst, ..Rail::new(rate) }).collect();
    let merging = if burst > 0 { Merging::Whole } else { Merging::Gro };
    let mut world = connected(0, Setup { rails, merging, ..Setup::default() });
    let times: Vec<_> = (0..14).map(|turn| deliver(&mut world, turn % 2, 1 - turn % 2, 4 * MIB)).collect();
    finish(world);
    times[4..].iter().sum::<Duration>() / 10
}

#[test]
fn four_equal_rails_are_nearly_four_times_one() {
    for burst in [0, 128 * KIB] {
        let gain = ping_pong(&[GBIT], burst).div_duration_f64(ping_pong(&[GBIT; 4], burst));
        println!("four rails, a burst of {burst}: {gain:.3} times one");
        assert!(gain > 3.7);
    }
}

#[test]
fn a_slow_rail_does_not_slow_a_fast_one() {
    for burst in [0, 128 * KIB] {
        let alone = ping_pong(&[GBIT], burst);
        for rates in [[GBIT, GBIT / 10], [GBIT / 10, GBIT]] {
            let gain = alone.div_duration_f64(ping_pong(&rates, burst));
            println!("rails of {rates:?}, a burst of {burst}: {gain:.3} times the fast one");
            assert!(gain >= 1.0);
        }
    }
}

#[test]
fn a_lone_message_leaves_at_once_and_a_run_shares_packets() {
    for raw in [false, true] {
        let mut world = connected(0, Setup { raw, ..Setup::default() });
        for turn in 0..10 {
            let (from, to) = (turn % 2, 1 - turn % 2);
            let before = world.traffic(from).packets;
            let [receive, _] = start(&mut world, from, to, 8);
            assert_eq!(world.traffic(from).packets, before + 1, "a lone message waited");
            world.wait(us(10), &[receive]);
        }
        let before = world.traffic(0).packets;
        let ops: Vec<_> = (0..1000).flat_map(|_| start(&mut world, 0, 1, 8)).collect();
        world.wait(us(200), &ops);
        let packets = world.traffic(0).packets - before;
        assert!(packets < 50, "1000 messages took {packets} packets");
        finish(world);
    }
}

#[test]
fn a_small_message_waits_little_behind_bulk_that_still_fills_the_link() {
    for rate in [GBIT, 10 * GBIT] {
        let mut world = connected(0, Setup { rails: vec![Rail::new(rate)], ..Setup::default() });
        let began = world.now();
        let bulk: Vec<_> = (0..8).map(|_| start(&mut world, 0, 1, 4 * MIB)[0]).collect();
        let mut waits = Vec::new();
        while world.outcome(bulk[7]).is_none() {
            waits.push(deliver(&mut world, 0, 1, 32));
        }
        let (worst, used) = (waits[1..].iter().max().unwrap(), share(32 * MIB, world.now() - began, rate));
        println!("at {rate} bit/s, a small message waits {worst:?} at most, and bulk has {used:.3} of the link");
        assert!(*worst < us(1300) && used > 0.9);
        finish(world);
    }
}

/// 64 senders and a switch queue of 128 KiB. Returns the share of the line used, and the share resent.
fn incast(capacity: usize, mark_above: Option<usize>) -> (f64, f64) {
    const SENDERS: usize = 64;
    const MESSAGES: usize = 4 * SENDERS;
    let rail = Rail { port_queue: 128 * KIB, mark_above, ..Rail::new(10 * GBIT) };
    let mut world = connected(0, Setup { hosts: SENDERS + 1, rails: vec![rail], capacity, ..Setup::default() });
    let ops: Vec<_> = (0..MESSAGES).flat_map(|n| start(&mut world, 1 + n % SENDERS, 0, MIB)).collect();
    let share = share(MESSAGES * MIB, world.wait(LONG, &ops), rail.rate);
    let sent: u64 = (1..=SENDERS).map(|sender| world.traffic(sender).body_bytes).sum();
    let resent = sent as f64 / (MESSAGES * MIB) as f64 - 1.0;
    println!("incast, buffer {capacity}, ECN {mark_above:?}: {share:.3} of the line, {resent:.4} resent");
    finish(world);
    (share, resent)
}

#[test]
fn an_incast_fills_the_line_and_resends_little() {
    for (capacity, mark_above) in [(212_992, None), (4 * MIB, None), (4 * MIB, Some(40 * KIB))] {
        let (share, resent) = incast(capacity, mark_above);
        assert!(share >= 0.9 && resent < 0.02);
    }
}

#[test]
fn a_small_receive_buffer_is_never_overrun() {
    for (read_cost, least) in [(us(0), 0.9), (us(2), 0.3)] {
        let mut world = connected(0, Setup { capacity: 212_992, read_cost, ..Setup::default() });
        for len in [MIB, 16 * KIB] {
            let share = share(32 * MIB, stream(&mut world, len, 32 * MIB / len), world.rail(0).rate);
            println!("a small buffer, {len} bytes, {read_cost:?} to read a KiB: {share:.3} of the line");
            assert!(share > least);
        }
        assert_eq!(world.traffic(0).receiver_drops, 0);
        finish(world);
    }
}

#[test]
fn fifty_milliseconds_of_delay_cause_no_resends_and_no_collapse() {
    let rail = Rail { delay: ms(50), ..Rail::new(GBIT / 10) };
    let mut world = connected(0, Setup { rails: vec![rail], ..Setup::default() });
    assert!(deliver(&mut world, 0, 1, 8) < ms(51));
    let share = share(128 * MIB, stream(&mut world, 4 * MIB, 32), rail.rate);
    println!("50 ms of delay: {share:.3} of the line");
    assert!(share > 0.7);
    assert_eq!(world.counters(0).resends, 0);
    finish(world);
}

#[test]
fn tcp_keeps_a_third_of_a_shared_link() {
    for (rate, port_queue) in [
        (GBIT / 10, 64 * KIB),
        (GBIT, 64 * KIB),
        (GBIT, 256 * KIB),
        (GBIT, MIB),
        (10 * GBIT, 64 * KIB),
        (10 * GBIT, 256 * KIB),
    ] {
        let rail = Rail { port_queue, ..Rail::new(rate) };
        let mut world = connected(0, Setup { rails: vec![rail], ..Setup::default() });
        world.start_tcp(1);
        let count = 32 + 256 * port_queue / MIB;
        let took = stream(&mut world, MIB, count);
        let (ours, tcp) = (share(count * MIB, took, rate), share(world.tcp_bytes() as usize, took, rate));
        println!("{rate} bits a second, a queue of {port_queue}: emx has {ours:.3}, TCP {tcp:.3}");
        assert!(tcp > 1.0 / 3.0 && ours > 0.15);
    }
}
