//! Paths that shrink, die and return.

use emx_sim::{Batches, GBIT, Rail};

use super::*;

/// Keeps sending for `span`, and returns the longest that a message took.
fn longest_over(world: &mut World, span: Duration, len: usize) -> Duration {
    let (began, mut longest) = (world.now(), Duration::ZERO);
    while world.now() - began < span {
        longest = longest.max(deliver(world, 0, 1, len));
        world.run_for(span / 50);
    }
    longest
}

#[test]
fn large_frames_that_vanish_stall_briefly_and_are_tried_again() {
    for (mtu, hole, len) in [(9000, 1500, MIB), (9000, 1500, 5000), (1500, 1280, MIB), (1500, 1400, 1400)] {
        for (raw, from_the_start) in [(false, false), (true, false), (true, true)] {
            let rail = Rail { mtu, black_hole: from_the_start.then_some(hole), ..Rail::new(10 * GBIT) };
            let mut world = connected(0, Setup { rails: vec![rail], raw, ..Setup::default() });
            let mut stall = longest_over(&mut world, ms(20), len);
            start(&mut world, 0, 1, len);
            world.rail(0).black_hole = Some(hole);
            stall = stall.max(longest_over(&mut world, ms(1000), len));
            println!("MTU {mtu} falls to {hole}, {len} bytes, raw {raw}, at the start {from_the_start}: {stall:?}");
            assert!(stall < ms(500));

            world.rail(0).black_hole = None;
            longest_over(&mut world, LONG, 100 * KIB);
            world.traffic(0).largest_arrived = 0;
            deliver(&mut world, 0, 1, MIB);
            assert!(world.traffic(0).largest_arrived > usize::from(mtu) - 50, "the full MTU is not used again");
            finish(world);
        }
    }
}

#[test]
fn a_rail_that_dies_stalls_briefly_and_is_used_again() {
    for (dying, len, raw) in
        [(0, MIB, false), (1, MIB, false), (0, 8, false), (1, 8, false), (0, 8, true), (0, MIB, true)]
    {
        let mut world = connected(0, Setup { rails: vec![Rail::new(GBIT); 2], raw, ..Setup::default() });
        stream(&mut world, MIB, 4);
        let [receive, _] = start(&mut world, 0, 1, len);
        world.rail(dying).dead = true;
        let stall = world.wait(LONG, &[receive]).max(longest_over(&mut world, ms(3000), len));
        println!("rail {dying} dies under {len} bytes, raw {raw}: {stall:?}");
        assert!(stall < ms(100));

        world.rail(dying).dead = false;
        longest_over(&mut world, ms(5000), len);
        world.traffic(0).rail_bytes.fill(0);
        stream(&mut world, MIB, 16);
        let carried = world.traffic(0).rail_bytes[dying];
        assert!(carried > 6 * MIB as u64, "the rail that returned carried {carried} bytes of 16 MiB");
        finish(world);
    }
}

#[test]
fn a_dead_first_rail_does_not_delay_the_handshake() {
    let rails = vec![Rail { dead: true, ..Rail::new(GBIT) }, Rail::new(GBIT)];
    let mut world = World::new(0, Setup { rails, raw: true, ..Setup::default() });
    let took = deliver(&mut world, 0, 1, 8);
    assert!(took < ms(1), "it took {took:?}");
    finish(world);
}

#[test]
fn small_messages_take_raw_frames_until_those_are_filtered() {
    let mut world = connected(0, Setup { raw: true, ..Setup::default() });
    let before = world.counters(0);
    deliver(&mut world, 0, 1, 8);
    let after = world.counters(0);
    assert!(after.raw_bytes_sent > before.raw_bytes_sent && after.udp_bytes_sent == before.udp_bytes_sent);
    world.rail(0).filters_raw = true;
    let stall = longest_over(&mut world, ms(1000), 8);
    assert!(stall < ms(100), "it stalled for {stall:?}");
    assert!(longest_over(&mut world, ms(1000), 8) < ms(1));
    finish(world);
}

#[test]
fn bulk_goes_on_without_batches() {
    for batches in [Batches::Refused, Batches::Dropped] {
        let mut world = connected(0, Setup::default());
        world.rail(0).batches = batches;
        let stall = deliver(&mut world, 0, 1, MIB);
        let share = share(32 * MIB, stream(&mut world, MIB, 32), world.rail(0).rate);
        println!("batches {batches:?}: a stall of {stall:?}, then {share:.3} of the line");
        assert!(stall < ms(500) && share > 0.8);
        finish(world);
    }
}

#[test]
fn the_one_rail_that_works_is_found_at_once_among_many() {
    for ipv6 in [false, true] {
        let mut rails = vec![Rail { dead: true, ipv6, ..Rail::new(GBIT) }; 12];
        // An address has room for only one of IPv6.
        rails[if ipv6 { 0 } else { 4 }].dead = false;
        let mut world = World::new(0, Setup { rails, raw: true, ..Setup::default() });
        let took = deliver(&mut world, 0, 1, MIB) + deliver(&mut world, 1, 0, MIB);
        assert!(took < ms(20), "two MiB took {took:?}");
        finish(world);
    }
}

#[test]
fn a_rail_that_comes_up_late_is_used() {
    let rails = vec![Rail::new(GBIT), Rail { unplugged: true, ..Rail::new(GBIT) }];
    let mut world = connected(0, Setup { rails, ..Setup::default() });
    world.run_for(LONG);
    world.rail(1).unplugged = false;
    stream(&mut world, MIB, 16);
    let carried = world.traffic(0).rail_bytes[1];
    assert!(carried > 6 * MIB as u64, "it carried {carried} bytes of 16 MiB");
    finish(world);
}

/// Endpoint 0, behind NAT, has spoken first.
fn behind_nat() -> World {
    connected(0, Setup { rails: vec![Rail { nat: Some(0), ..Rail::new(GBIT) }], raw: true, ..Setup::default() })
}

#[test]
fn a_peer_behind_nat_is_answered_the_way_it_came() {
    let mut world = behind_nat();
    assert!(deliver(&mut world, 1, 0, MIB) + deliver(&mut world, 0, 1, MIB) < ms(20));
    finish(world);
}

#[test]
fn a_peer_is_found_again_after_nat_forgets_it() {
    let mut world = behind_nat();
    for mapping in 1..50 {
        world.run_for(LONG);
        world.rail(0).nat = Some(mapping);
        let from = usize::from(mapping % 2);
        let took = deliver(&mut world, from, 1 - from, MIB);
        assert!(took < ms(3000), "from {from}, it took {took:?}");
    }
    finish(world);
}
