//! The named measurements.

use std::time::Duration;

use super::{Cluster, Figures, Program, Spec};
use crate::{GBIT, us};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
const AT_ONCE: Duration = Duration::ZERO;

/// A program on a cluster.
pub struct Case {
    /// What selects it.
    pub name: String,
    /// Where it runs.
    pub spec: Spec,
    /// What runs there.
    pub program: Box<dyn Fn(&Spec) -> Program>,
}

impl Case {
    fn new(name: impl Into<String>, spec: Spec, program: impl Fn(&Spec) -> Program + 'static) -> Self {
        Self { name: name.into(), spec, program: Box::new(program) }
    }

    /// Runs it twice: first among strangers, handshakes included, and then again.
    pub fn run(&self) -> [Figures; 2] {
        let (mut cluster, program) = (Cluster::new(self.spec), (self.program)(&self.spec));
        [cluster.run(&program), cluster.run(&program)]
    }
}

fn marking(spec: Spec) -> Spec {
    Spec { mark_above: Some(100 * KIB), ..spec }
}

/// Rank 0 sends so many MiB to the last, sixteen at a time.
pub fn stream(spec: &Spec, mib: usize) -> Program {
    let one = || Program::flows(spec, &[(0, spec.ranks() - 1)], MIB).repeated(mib.div_ceil(16), AT_ONCE);
    (1..16).fold(one(), |all, _| all.beside(one()))
}

/// The rank in place `slot` of each host sends to its like, half of the hosts further on.
fn across(spec: &Spec, slot: usize, len: usize) -> Program {
    let pair = |host| (host * spec.per_host + slot, (host + spec.hosts / 2) % spec.hosts * spec.per_host + slot);
    Program::flows(spec, &(0..spec.hosts).map(pair).collect::<Vec<_>>(), len)
}

/// Small messages between the ranks in place `slot`, for about five milliseconds.
pub fn pings(spec: &Spec, slot: usize) -> Program {
    across(spec, slot, 64).repeated(100, us(53))
}

/// Those, while the first ranks offer every host's link 80% of its rate in bodies.
pub fn pings_among_bulk(spec: &Spec, slot: usize) -> Program {
    let period = Duration::from_secs_f64(MIB as f64 * 8.0 / spec.rate as f64 / 0.8);
    let half = || across(spec, 0, MIB / 2).repeated(us(5300).div_duration_f64(period) as usize + 1, period);
    half().beside(half()).beside(pings(spec, slot))
}

/// Rank 0 swaps 64 KiB with 26 others, and sends a word to all ranks below `met`.
fn among_many(spec: &Spec, met: usize) -> Program {
    let busy: Vec<_> = (1..=26).flat_map(|host| [(0, host * spec.per_host), (host * spec.per_host, 0)]).collect();
    let words: Vec<_> = (1..met).map(|rank| (0, rank)).collect();
    Program::flows(spec, &busy, 64 * KIB).repeated(8, AT_ONCE).beside(Program::flows(spec, &words, 8))
}

/// Two hosts on two leaves, with four ways between them that each carry a quarter of what a host can.
pub fn four_ways() -> Spec {
    Spec { per_leaf: 1, rate: 40 * GBIT, uplink: 10 * GBIT, ..Spec::new(2, 1) }
}

/// Two hosts with a round trip of `round_trip`.
pub fn pair(gbit: u64, round_trip: Duration) -> Spec {
    Spec { rate: gbit * GBIT, delay: round_trip / 2, ..Spec::new(2, 1) }
}

/// 100 Gbit and 100 µs, between ranks that copy fast enough for it.
pub fn long_fat_pipe() -> Spec {
    Spec { per_kib: Duration::from_nanos(20), ..pair(100, us(100)) }
}

/// Those of docs/performance.md.
pub fn table() -> Vec<Case> {
    let (small, large) = (Spec::new(32, 8), Spec::new(64, 16));
    // No hash can then put more on a link than it carries.
    let wide = Spec { uplink: 400 * GBIT, ..small };
    vec![
        Case::new("all-to-all-128", Spec::new(16, 8), |spec| Program::all_to_all(spec, 64 * KIB)),
        Case::new("all-to-all-256", small, |spec| Program::all_to_all(spec, 64 * KIB)),
        Case::new("all-to-all-256-ecn", marking(small), |spec| Program::all_to_all(spec, 64 * KIB)),
        Case::new("incast-255", Spec::new(256, 1), |spec| Program::incast(spec, MIB)),
        Case::new("incast-255-ecn", marking(Spec::new(256, 1)), |spec| Program::incast(spec, MIB)),
        Case::new("incast-255-short", Spec::new(256, 1), |spec| Program::incast(spec, 64 * KIB)),
        Case::new("latency-idle", wide, |spec| pings(spec, 1)),
        Case::new("latency-beside-bulk", wide, |spec| pings_among_bulk(spec, 1)),
        Case::new("latency-within-bulk", wide, |spec| pings_among_bulk(spec, 0)),
        Case::new("stream-100g", long_fat_pipe(), |spec| stream(spec, 512)),
        Case::new(
            "stream-slow-reader",
            Spec { per_kib_read: Duration::from_nanos(300), ..pair(100, us(100)) },
            |spec| stream(spec, 64),
        ),
        Case::new("stream-four-ways", four_ways(), |spec| stream(spec, 128)),
        Case::new("spine-dies", Spec { spine_dies: Some(us(4000)), ..small }, |spec| {
            Program::allreduce(spec, 8).repeated(100, AT_ONCE)
        }),
        Case::new("spine-dies-halo", Spec { spine_dies: Some(us(4000)), ..Spec::new(64, 2) }, |spec| {
            Program::halo(spec, [4, 4, 8], 16 * KIB).repeated(30, us(200))
        }),
        Case::new("halo-1024", large, |spec| Program::halo(spec, [8, 8, 16], 64 * KIB)),
        Case::new("allreduce-1024", large, |spec| Program::allreduce(spec, 8).repeated(10, AT_ONCE)),
        Case::new("all-to-all-1024", large, |spec| Program::all_to_all(spec, KIB)),
        Case::new("incast-1024", large, |spec| Program::incast(spec, 256 * KIB)),
        Case::new("memory-10000-known", Spec::new(250, 40), |spec| among_many(spec, 0)),
        Case::new("memory-10000-met", Spec::new(250, 40), |spec| among_many(spec, spec.ranks())),
        Case::new("halo-10000", Spec::new(250, 40), |spec| Program::halo(spec, [25, 20, 20], 16 * KIB)),
    ]
}

/// Small ones, at the corners of the range that tuning values have to hold in.
pub fn corners() -> Vec<Case> {
    let mut cases = Vec::new();
    for (gbit, trip) in [(1, 10), (1, 1000), (25, 50), (100, 10), (100, 1000)] {
        let (two, name) = (pair(gbit, us(trip)), |what| format!("{what}-{gbit}g-{trip}us"));
        let many = |hosts, per_host| Spec { hosts, per_host, per_leaf: 4, uplink: two.rate, buffer: MIB, ..two };
        let mib = if gbit * trip > 10_000 { 128 } else { 16 };
        cases.extend([
            Case::new(name("stream"), two, move |spec| stream(spec, mib)),
            Case::new(name("lossy"), Spec { loss: 0.01, ..two }, |spec| stream(spec, 16)),
            Case::new(name("incast"), many(49, 1), |spec| Program::incast(spec, 256 * KIB)),
            Case::new(name("marked"), marking(Spec { socket: 8 * MIB, ..many(17, 1) }), |spec| {
                Program::incast(spec, MIB)
            }),
            Case::new(name("roomy"), Spec { socket: 8 * MIB, ..many(33, 1) }, |spec| Program::incast(spec, MIB / 2)),
            Case::new(name("all-to-all"), many(8, 2), |spec| Program::all_to_all(spec, 64 * KIB)),
            Case::new(name("allreduce"), Spec { loss: 0.01, ..many(16, 1) }, |spec| {
                Program::allreduce(spec, 8).repeated(50, AT_ONCE)
            }),
        ]);
    }
    cases
}
