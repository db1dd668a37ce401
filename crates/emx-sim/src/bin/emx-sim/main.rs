//! The simulator's command line.

mod measure;
mod seeds;

use std::process::ExitCode;

use emx_proto::tuning::{self, NAMES};
use emx_sim::cluster::cases::{self, Case};
use emx_sim::workload::Options;

const USAGE: &str = "usage: emx-sim [OPTION]...
  --seeds N           how many seeds of the random workload to run (1000)
  --from SEED         the first seed (0)
  --trace             print the cluster, and every call, packet and completion
  --cluster           instead, measure the large clusters
  --corners           instead, measure small ones, from 1 to 100 Gbit and from 10 us to 1 ms
  --only TEXT         of those, only the cases with this in their names
  --sweep NAME,...    measure the corners with each tuning value, or all, at a quarter and at four times
  --tune NAME=FACTOR  multiply a value of emx-proto's tuning.rs; may be repeated";

#[derive(Default)]
struct Arguments {
    from: u64,
    seeds: u64,
    options: Options,
    cases: Option<Vec<Case>>,
    only: String,
    sweep: Vec<&'static str>,
    factors: Vec<(&'static str, f64)>,
}

fn tuning_name(text: &str) -> Result<&'static str, String> {
    let known = NAMES.iter().copied().find(|name| *name == text);
    known.ok_or_else(|| format!("{text} is none of the tuning values: {}", NAMES.join(", ")))
}

fn arguments() -> Result<Arguments, String> {
    let mut all = Arguments { seeds: 1000, ..Arguments::default() };
    let mut words = std::env::args().skip(1);
    while let Some(word) = words.next() {
        let mut value = || words.next().ok_or(format!("{word} takes a value"));
        let number = |text: String| text.parse().map_err(|_| format!("{word} takes a number"));
        match word.as_str() {
            "--from" => all.from = number(value()?)?,
            "--seeds" => all.seeds = number(value()?)?,
            "--trace" => all.options.trace = true,
            "--cluster" => all.cases = Some(cases::table()),
            "--corners" => all.cases = Some(cases::corners()),
            "--only" => all.only = value()?,
            "--sweep" => {
                all.cases.get_or_insert_with(cases::corners);
                all.sweep = match &*value()? {
                    "all" => NAMES.to_vec(),
                    names => names.split(',').map(tuning_name).collect::<Result<_, _>>()?,
                };
            }
            "--tune" => {
                let text = value()?;
                let (name, factor) = text.split_once('=').ok_or("--tune takes NAME=FACTOR")?;
                let factor = factor.parse().ok().filter(|factor| (0.0..=1e6).contains(factor));
                all.factors.push((tuning_name(name)?, factor.ok_or("a factor is a number from 0 to a million")?));
            }
            _ => return Err(format!("{word} is not an option")),
        }
    }
    if let Some(cases) = &mut all.cases {
        cases.retain(|case| case.name.contains(&all.only));
        cases.first().ok_or(format!("no case has {} in its name", all.only))?;
    }
    Ok(all)
}

fn main() -> ExitCode {
    let Arguments { from, seeds, options, cases, sweep, factors, .. } = match arguments() {
        Ok(arguments) => arguments,
        Err(error) => {
            eprintln!("{error}\n{USAGE}");
            return ExitCode::from(2);
        }
    };
    tuning::scale(&factors);
    match cases {
        None => return seeds::run(from, seeds, options),
        Some(cases) if sweep.is_empty() => cases.iter().for_each(measure::show),
        Some(cases) => measure::sweep(&cases, &sweep, &factors),
    }
    ExitCode::SUCCESS
}
