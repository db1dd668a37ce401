//! Random clusters. Each fault is absent from most, so that none hides the others.

use std::time::Duration;

use emx_proto::{Config, Key};
use fastrand::Rng;

use crate::{Batches, Faults, GBIT, Merging, Rail, Setup, Shm, chance, ms, pick, us};

/// Far above the longest pause or outage that a workload makes.
pub(super) const PEER_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) fn setup(rng: &mut Rng) -> Setup {
    let (hosts, per_host) = pick(rng, &[(2, 1), (2, 1), (2, 1), (3, 1), (5, 1), (2, 2), (1, 2), (1, 4), (3, 2)]);
    let raw_only = per_host == 1 && chance(rng, 0.1);
    let sound = chance(rng, 0.15);
    let mut rails: Vec<_> = (0..pick(rng, &[1, 1, 1, 2, 2, 4])).map(|_| rail(rng, sound, raw_only)).collect();
    // An address has room for two rails, unless both have IPv6. Either of those may be useless for good.
    if rails.len() > 1 && !sound && chance(rng, 0.2) {
        let useless = rng.usize(..2).max(usize::from(rails[0].ipv6 && rails[1].ipv6));
        rails[useless].deaf = Some(rng.usize(..hosts));
    }
    let tcp = !raw_only && rng.bool();
    if tcp && !sound && chance(rng, 0.3) {
        let udp = rng.bool();
        rails.iter_mut().for_each(|rail| (rail.filters_udp, rail.filters_tcp) = (udp, !udp));
    }
    Setup {
        forwards: false,
        hosts,
        per_host,
        rails,
        udp: !raw_only,
        tcp,
        polls: chance(rng, 0.1),
        raw: raw_only || rng.bool(),
        shm: chance(rng, 0.8).then(|| Shm {
            capacity: pick(rng, &[64 << 10, 256 << 10, 4 << 20]),
            attach: pick(rng, &[Some(us(0)), Some(us(0)), Some(us(50)), Some(ms(5)), None]),
            offers: chance(rng, 0.8),
            denied: pick(rng, &[0.0, 0.0, 0.3, 1.0]),
            anonymous: rng.bool(),
            ..Shm::default()
        }),
        loopback: if sound || rng.bool() { Faults::default() } else { faults(rng) },
        reads: pick(rng, &[1, 16, usize::MAX]),
        capacity: pick(rng, &[100_000, 212_992, 4 << 20]),
        merging: pick(rng, &[Merging::Whole, Merging::Single, Merging::Gro]),
        in_place: pick(rng, &[0.0, 0.5, 1.0]),
        read_cost: Duration::from_nanos(pick(rng, &[0, 0, 200, 3000])),
        sleeps: rng.bool(),
        config: Config {
            peer_timeout: Some(PEER_TIMEOUT),
            unexpected_max: pick(rng, &[0, 1000, 40_000, 300_000, 64 << 20, 64 << 20, 64 << 20]),
            first_number: if rng.bool() { pick(rng, &[0, 1 << 31, 1 << 16]) } else { 0u32 }
                .wrapping_sub(rng.u32(..200)),
            lends_first: true,
            key: chance(rng, 0.25).then(|| Key::new([7; Key::LEN])),
            ..Config::default()
        },
        // From a clone, so that the seeds which tests name keep their cases.
        copies_unmatched: rng.clone().u8(..4) == 0,
    }
}

fn rail(rng: &mut Rng, sound: bool, raw_only: bool) -> Rail {
    let rail = Rail {
        burst: pick(rng, &[0, 0, 128 << 10]),
        delay: pick(rng, &[us(1), us(5), us(5), us(30), us(300), ms(5)]),
        mtu: pick(rng, &[1500, 1500, 1500, 1280, 9000]),
        ipv6: chance(rng, 0.2),
        pads: rng.bool(),
        ..Rail::new(pick(rng, &[GBIT / 10, GBIT, 10 * GBIT, 10 * GBIT, 100 * GBIT]))
    };
    if sound {
        return rail;
    }
    Rail {
        flow_rate: chance(rng, 0.2).then(|| pick(rng, &[rail.rate, GBIT / 10])),
        jitter: pick(rng, &[us(0), us(0), us(10), us(500)]),
        black_hole: chance(rng, 0.1).then(|| black_hole(rng)),
        send_queue: pick(rng, &[3000, 100_000, 1 << 20]),
        port_queue: pick(rng, &[20_000, 200_000, 4 << 20]),
        mark_above: chance(rng, 0.3).then_some(10_000),
        filters_raw: !raw_only && chance(rng, 0.15),
        batches: if chance(rng, 0.15) { pick(rng, &[Batches::Refused, Batches::Dropped]) } else { Batches::Pass },
        faults: faults(rng),
        ..rail
    }
}

/// No lower than the MTU that IPv6 demands of every network.
pub(super) fn black_hole(rng: &mut Rng) -> u16 {
    pick(rng, &[1280, 1400, 1499, 1500])
}

pub(super) fn faults(rng: &mut Rng) -> Faults {
    let lateness = pick(rng, &[us(10), us(200), ms(5), ms(300)]);
    let mut share = |most: f64| if chance(rng, 0.35) { most * pick(rng, &[0.01, 0.1, 0.3, 1.0]) } else { 0.0 };
    Faults {
        loss: share(0.2),
        duplicate: share(0.2),
        reorder: share(0.2),
        lateness,
        corrupt: share(0.03),
        cut: share(0.03),
        stray: share(0.1),
    }
}
