//! Runs many seeds of the random workload.

use std::process::ExitCode;
use std::time::Instant;

use emx_sim::workload::{self, Options, Summary};

/// After this many, more failures tell nothing new.
const MAX_FAILURES: usize = 20;

pub fn run(from: u64, seeds: u64, options: Options) -> ExitCode {
    let (mut total, mut passed, mut failed) = (Summary::default(), 0, Vec::new());
    let mut shown = Instant::now();
    for seed in from..from.saturating_add(seeds) {
        match workload::run(seed, options) {
            Ok(summary) => {
                passed += 1;
                total.messages += summary.messages;
                total.packets += summary.packets;
                total.elapsed += summary.elapsed;
                total.digest ^= summary.digest;
            }
            Err(failure) => {
                println!("{failure}");
                failed.push(seed);
            }
        }
        if failed.len() == MAX_FAILURES {
            break;
        }
        if shown.elapsed().as_secs() >= 10 {
            eprintln!("at seed {seed}: {passed} passed, {} failed", failed.len());
            shown = Instant::now();
        }
    }
    let Summary { messages, packets, elapsed, digest } = total;
    println!("{passed} seeds passed: {messages} messages, {packets} packets, {} virtual seconds", elapsed.as_secs());
    println!("the packets hash to {digest:016x}");
    if failed.is_empty() {
        return ExitCode::SUCCESS;
    }
    println!("{} failed: {failed:?}", failed.len());
    ExitCode::FAILURE
}
