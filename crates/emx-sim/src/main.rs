//! Runs many seeds of the random workload.

use std::process::ExitCode;
use std::time::Instant;

use emx_sim::workload::{self, Options, Summary};

const USAGE: &str = "usage: emx-sim [--seeds N] [--from SEED] [--trace]
  --seeds N    how many seeds to run (1000)
  --from SEED  the first seed (0)
  --trace      print the cluster, and every call, packet and completion";

/// After this many, more failures tell nothing new.
const MAX_FAILURES: usize = 20;

fn arguments() -> Result<(u64, u64, Options), String> {
    let (mut from, mut seeds, mut options) = (0, 1000, Options::default());
    let mut words = std::env::args().skip(1);
    while let Some(word) = words.next() {
        let mut number = || words.next().and_then(|text| text.parse().ok()).ok_or(format!("{word} takes a number"));
        match word.as_str() {
            "--from" => from = number()?,
            "--seeds" => seeds = number()?,
            "--trace" => options.trace = true,
            _ => return Err(format!("{word} is not an option")),
        }
    }
    Ok((from, seeds, options))
}

fn main() -> ExitCode {
    let (from, seeds, options) = match arguments() {
        Ok(arguments) => arguments,
        Err(error) => {
            eprintln!("{error}\n{USAGE}");
            return ExitCode::from(2);
        }
    };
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
