//! `emx compare`: runs a job over emx and over its MPI's own TCP, in turns, and says which was faster.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::fs::File;
use std::io::{Seek, SeekFrom};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::process::{Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use serde::Serialize;

use crate::progress::Progress;
use crate::report::Gatherer;
use crate::run::Ways;
use crate::{child, show};

/// So much of the end of a failed run's output is shown.
const TAIL: usize = 4 << 10;
/// With fewer pairs, chance alone too often makes one way win them all.
const PAIRS_MIN: usize = 5;
/// Most of a shorter run is its launcher's.
const SHORT: f64 = 2.0;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  emx compare mpiexec -n 4 -host node1:2,node2:2 ./app
  emx compare --runs 9 srun -N 2 ./app < input.txt

The job must be safe to run again and again. Its output is shown only if it fails.")]
pub struct Args {
    /// How many times to run the job each way
    #[arg(long, default_value_t = PAIRS_MIN as u16, value_parser = clap::value_parser!(u16).range(1..=1000))]
    runs: u16,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// The launcher and its arguments, or a job script
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
    command: Vec<OsString>,
}

/// Its fields are the JSON, which docs/report.md describes.
#[derive(Serialize)]
struct Comparison {
    emx_s: Spread,
    tcp_s: Spread,
    /// TCP's time over emx's, in each pair of runs.
    speedup: Spread,
    verdict: Verdict,
    /// Whether any message went between hosts through emx.
    used_network: bool,
}

#[derive(Serialize)]
struct Spread {
    median: f64,
    min: f64,
    max: f64,
    runs: Vec<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Faster,
    Slower,
    Unclear,
}

pub fn run(Args { runs, json, command }: Args) -> Result<ExitCode> {
    let (ways, input, runs) = (Ways::of(command)?, Input::own()?, usize::from(runs));
    eprintln!("emx: this runs the job {} times, in turns: {runs} over emx and {runs} over its MPI's own TCP", 2 * runs);
    let (mut progress, mut used_network) = (Progress::new("emx compare", 2 * runs), false);
    let (mut times, mut last) = ([Vec::new(), Vec::new()], String::new());
    for turn in 0..2 * runs {
        // emx, TCP, TCP, emx: a machine that warms up or slows down then favours neither.
        let is_tcp = matches!(turn % 4, 1 | 2);
        let (name, command) = if is_tcp { ("TCP", ways.over_tcp()?) } else { ("emx", ways.over_emx()?) };
        progress.step(&format!("over {name}{last}"));
        let (took, crossed) = time(command, &input, name)?;
        ensure!(!(is_tcp && crossed), "the job itself calls `emx run`, so it cannot be run over TCP; take that out");
        used_network |= crossed;
        times[usize::from(is_tcp)].push(took.as_secs_f64());
        last = format!(" (the last run, over {name}, took {:.2} s)", took.as_secs_f64());
    }
    drop(progress);
    let [emx, tcp] = times;
    show::report(&Comparison::of(emx, tcp, used_network), json, Comparison::text)?;
    Ok(ExitCode::SUCCESS)
}

/// Returns how long the job took, and whether emx carried any of it between hosts.
fn time(mut command: Command, input: &Input, way: &str) -> Result<(Duration, bool)> {
    command.stdin(input.rewound()?);
    let (mut gatherer, mut tail, start) = (Gatherer::default(), VecDeque::new(), Instant::now());
    let ended = child::run(command, true, |bytes| {
        tail.extend(gatherer.read(bytes));
        tail.drain(..tail.len().saturating_sub(TAIL));
    })?;
    let took = start.elapsed();
    ensure!(!ended.interrupted, "interrupted");
    if !ended.status.success() {
        tail.extend(gatherer.read(&[]));
        let output = String::from_utf8_lossy(tail.make_contiguous()).replace('\t', "    ");
        bail!("the job failed over {way}, with {}. The end of its output:\n{}", ended.status, output.trim_end());
    }
    Ok((took, gatherer.used_network()))
}

/// Standard input, and where it stood, if it is a file. Nothing else can be read more than once.
struct Input(Option<(File, u64)>);

impl Input {
    fn own() -> Result<Self> {
        let mut file = File::from(std::io::stdin().as_fd().try_clone_to_owned()?);
        let kind = file.metadata()?.file_type();
        if kind.is_fifo() {
            eprintln!("emx: a pipe can be read only once, so the job gets no input; give it a file with `< FILE`");
        }
        Ok(Self(kind.is_file().then(|| file.stream_position()).transpose()?.map(|start| (file, start))))
    }

    fn rewound(&self) -> Result<Stdio> {
        let Some((file, start)) = &self.0 else { return Ok(Stdio::null()) };
        let mut file = file.try_clone()?;
        file.seek(SeekFrom::Start(*start))?;
        Ok(file.into())
    }
}

impl Spread {
    /// There is at least one run.
    fn of(runs: Vec<f64>) -> Self {
        let (mut sorted, count) = (runs.clone(), runs.len());
        sorted.sort_by(f64::total_cmp);
        Self {
            median: sorted[(count - 1) / 2].midpoint(sorted[count / 2]),
            min: sorted[0],
            max: sorted[count - 1],
            runs,
        }
    }

    fn row(&self, name: &str, unit: &str) -> [String; 4] {
        let [median, min, max] = [self.median, self.min, self.max].map(|value| format!("{value:.2}{unit}"));
        [name.into(), median, min, max]
    }
}

impl Comparison {
    fn of(emx: Vec<f64>, tcp: Vec<f64>, used_network: bool) -> Self {
        let speedup = Spread::of(emx.iter().zip(&tcp).map(|(emx, tcp)| tcp / emx).collect());
        let (wins, pairs) = (speedup.runs.iter().filter(|&&ratio| ratio > 1.0).count(), emx.len());
        // A sign test: the lead must be two standard deviations of a fair coin's.
        let lead = 2.0 * wins as f64 - pairs as f64;
        let verdict = match pairs >= PAIRS_MIN && lead.abs() >= 2.0 * (pairs as f64).sqrt() {
            true if lead > 0.0 => Verdict::Faster,
            true => Verdict::Slower,
            false => Verdict::Unclear,
        };
        Self { emx_s: Spread::of(emx), tcp_s: Spread::of(tcp), speedup, verdict, used_network }
    }

    fn text(&self) -> String {
        let Self { emx_s, tcp_s, speedup, .. } = self;
        let head = ["", "median", "least", "most"].map(String::from);
        let rows = [head, emx_s.row("over emx", " s"), tcp_s.row("over TCP", " s"), speedup.row("speedup", " ×")];
        let (wins, pairs) = (speedup.runs.iter().filter(|&&ratio| ratio > 1.0).count(), speedup.runs.len());
        let mut text = show::table("", 1, &rows) + "\n";
        text += &match self.verdict {
            Verdict::Faster => format!("The job was {:.2} times as fast over emx", speedup.median),
            Verdict::Slower => format!("The job took {:.2} times as long over emx", 1.0 / speedup.median),
            Verdict::Unclear if pairs < PAIRS_MIN => format!("It takes --runs {PAIRS_MIN} or more to tell"),
            Verdict::Unclear => "There is no clear difference".into(),
        };
        text += &format!(": emx won {wins} of {} of runs.\n", show::count(pairs as u64, "pair"));
        if !self.used_network {
            text += "No rank reported a message between hosts, which is where emx helps.\n";
        } else if tcp_s.median < SHORT {
            text += "The times include starting the job, which is much of a run this short.\n";
        } else if self.verdict != Verdict::Faster {
            text += "`emx run --report` shows how long the job waits for the network, and why.\n";
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn against_two(emx: &[f64]) -> Comparison {
        Comparison::of(emx.into(), vec![2.0; emx.len()], true)
    }

    #[test]
    fn a_verdict_takes_more_wins_than_chance_gives() {
        assert_eq!(against_two(&[1.0; 5]).verdict, Verdict::Faster);
        assert_eq!(against_two(&[3.0; 5]).verdict, Verdict::Slower);
        assert_eq!(against_two(&[1.0; 4]).verdict, Verdict::Unclear);
        assert_eq!(against_two(&[1.0, 1.0, 1.0, 1.0, 3.0]).verdict, Verdict::Unclear);
        assert_eq!(against_two(&[1.0, 1.0, 1.0, 1.0, 3.0, 1.0, 1.0, 1.0, 1.0]).verdict, Verdict::Faster);
    }

    #[test]
    fn the_speedup_is_taken_pair_by_pair() {
        let Spread { median, min, max, runs } = against_two(&[1.0, 4.0, 0.5, 2.0]).speedup;
        assert_eq!((median, min, max, runs), (1.5, 0.5, 4.0, vec![2.0, 0.5, 4.0, 1.0]));
    }
}
