//! The quick set of random workloads, and proof that their checker can fail.

use emx_sim::Sabotage;
use emx_sim::workload::{Options, run};

fn passes(seeds: std::ops::Range<u64>) {
    let failures: Vec<_> =
        seeds.filter_map(|seed| run(seed, Options::default()).err()).map(|f| f.to_string()).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn the_first_half_of_the_quick_set_passes() {
    passes(0..500);
}

#[test]
fn the_second_half_of_the_quick_set_passes() {
    passes(500..1000);
}

/// Only TCP passes there, and its connection is reset while each end has an ack yet to read.
#[test]
fn a_late_ack_does_not_bring_back_the_path_of_a_connection_that_has_ended() {
    passes(2199..2200);
}

#[test]
fn a_seed_always_gives_the_same_run() {
    for seed in 0..20 {
        assert_eq!(run(seed, Options::default()).unwrap(), run(seed, Options::default()).unwrap(), "seed {seed}");
    }
}

#[test]
fn the_checker_names_each_sabotage() {
    let cases = [
        (Sabotage::WrongByte, "a wrong byte"),
        (Sabotage::Overrun, "a byte outside the message"),
        (Sabotage::LostCompletion, "hung"),
        (Sabotage::RepeatedCompletion, "completed twice"),
        (Sabotage::FalseFailure, "failed without cause"),
        (Sabotage::EagerSync, "a synchronous send completed before its receive"),
        (Sabotage::EarlyPlaced, "a send completed before its message was placed"),
        (Sabotage::AnySource, "a message that was not selected"),
        (Sabotage::OddFirst, "out of order"),
        (Sabotage::AcksHideGaps, "hung"),
        (Sabotage::SwappedNumbers, "out of order"),
        (Sabotage::MisplacedBodies, "a wrong byte"),
        (Sabotage::NoCheck, "a wrong byte"),
    ];
    for (sabotage, cause) in cases {
        let options = Options { sabotage: Some(sabotage), ..Options::default() };
        let mut failures = (0..300).filter_map(|seed| run(seed, options).err());
        let failure = failures.find(|failure| failure.cause.starts_with(cause));
        let failure = failure.unwrap_or_else(|| panic!("{sabotage:?} went unnoticed"));
        assert!(failure.to_string().contains(&format!("--from {} --seeds 1", failure.seed)), "{failure}");
    }
}
