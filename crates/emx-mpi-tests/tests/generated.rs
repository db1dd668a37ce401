//! Legal MPI programs that are made up from seeds. One may fail over emx only if it fails over TCP too.

use std::ops::Range;

use emx_mpi_tests::{Hosts, Kind, Mpi, tests_on};

tests_on!(mpich, Mpich: between_two_hosts);
tests_on!(open_mpi, OpenMpi: between_two_hosts);
tests_on!(debian_open_mpi, DebianOpenMpi: between_two_hosts);

/// `TEST_SEEDS` is the first seed and their number, for a longer or another run.
fn between_two_hosts(mpi: &Mpi) -> Option<()> {
    let chosen = std::env::var("TEST_SEEDS").ok().map(|text| {
        let numbers: Vec<u64> = text.split_whitespace().map(|word| word.parse().expect("a number")).collect();
        numbers[0]..numbers[0] + numbers[1]
    });
    // None of these hangs over TCP, which would take long to find out.
    for (ranks, loss, seeds) in [(2, "0", 0..300), (4, "0", 1000..1050), (2, "2", 2000..2060)] {
        run(mpi, &Hosts::new(&["--loss", loss])?, ranks, chosen.clone().unwrap_or(seeds));
    }
    Some(())
}

fn run(mpi: &Mpi, hosts: &Hosts, ranks: usize, mut seeds: Range<u64>) {
    // The MPIs' own faults that many seeds meet, or that hang.
    let faults = match mpi.kind {
        Kind::DebianOpenMpi => "empty-type bsend-restart idle-all-to-all typed-accumulate",
        Kind::OpenMpi => "empty-type bsend-restart idle-all-to-all",
        _ => "empty-type",
    };
    let job = |first: u64, count: u64| {
        mpi.job(ranks, &format!("generated {first} {count} {faults}")).with("OMPI_MCA_mpi_yield_when_idle", "1")
    };
    // Open MPI 5's launcher can hang after an abort. A rank that hangs names its seed when it is ended.
    let within = |seconds: u32| format!(r#"timeout --kill-after=2 {seconds} "$0" "$@" || exit 1"#);
    while !seeds.is_empty() {
        let ran = job(seeds.start, seeds.end - seeds.start).through(&["sh", "-c", &within(75)]).run(Some(hosts));
        if ran.succeeded {
            ran.check_passed(ranks);
            return ran.check_used_emx(ranks);
        }
        let named = |line: &str| line.split_once(": seed ")?.1.split(':').next()?.parse::<u64>().ok();
        let seed = ran.stderr.lines().filter_map(named).min().filter(|seed| seeds.contains(seed));
        let is_the_mpis = seed.is_some_and(|seed| {
            let control = job(seed, 1).over_tcp().through(&["sh", "-c", &within(15)]).run(Some(hosts));
            !control.succeeded && control.stderr.lines().any(|line| named(line) == Some(seed))
        });
        ran.check(is_the_mpis, "the program fails over TCP too");
        println!("seed {seed:?} on {ranks} ranks fails over TCP too");
        seeds.start = seed.unwrap() + 1;
    }
}
