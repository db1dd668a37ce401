//! Bad packets are counted and dropped.

use emx_proto::Counters;
use emx_sim::{Faults, Merging, us};

use super::*;

/// Runs messages of many sizes through `faults`, and returns the receiver's counters.
fn suffer(udp: bool, faults: Faults) -> Counters {
    let mut world = connected(0, Setup { udp, raw: !udp, merging: Merging::Single, ..Setup::default() });
    world.rail(0).faults = faults;
    for len in [0, 8, 100, 1000, 5000, 100 * KIB].repeat(50) {
        deliver(&mut world, 0, 1, len);
    }
    let counters = world.counters(1);
    finish(world);
    counters
}

fn dropped(counters: &Counters) -> u64 {
    counters.dropped_corrupt + counters.dropped_cut + counters.dropped_stray + counters.dropped_version
}

#[test]
fn a_sound_network_drops_nothing() {
    for udp in [false, true] {
        assert_eq!(dropped(&suffer(udp, Faults::default())), 0);
    }
}

#[test]
fn corrupt_packets_are_counted_and_dropped() {
    for udp in [false, true] {
        let counters = suffer(udp, Faults { corrupt: 0.03, ..Faults::default() });
        assert!(counters.dropped_corrupt > 10, "{counters:?}");
    }
}

#[test]
fn cut_packets_are_counted_and_dropped() {
    for udp in [false, true] {
        let counters = suffer(udp, Faults { cut: 0.03, ..Faults::default() });
        assert!(counters.dropped_cut > 0 && dropped(&counters) > 10, "{counters:?}");
    }
}

#[test]
fn stray_and_other_version_packets_are_counted_and_dropped() {
    for udp in [false, true] {
        let counters = suffer(udp, Faults { stray: 0.1, lateness: us(100), ..Faults::default() });
        assert!(counters.dropped_stray > 10 && counters.dropped_version > 10, "{counters:?}");
    }
}
