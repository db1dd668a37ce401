//! `emx stat`: what this user's endpoints are doing, and whom they wait for.

mod ask;
mod model;
mod procfs;
mod text;
mod waits;

use std::io::IsTerminal;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

pub use self::model::Path;
use self::model::{Process, State, Survey};
use crate::arguments::seconds;
use crate::show;

/// Between the two looks that tell what an application is doing. One that polls gets a core within it.
const SAMPLE_INTERVAL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
#[command(after_help = "\
It shows this host's processes, in every network namespace. For a job on several hosts, run it on each.

Exit status: 0 if all was listed, even if there is nothing or a process is stopped; 1 if a PID that was
named has no endpoint that this user may see; 2 for bad arguments.")]
pub struct Args {
    /// Only these processes. Root may name any user's
    #[arg(value_name = "PID")]
    pids: Vec<u32>,
    /// Show it again every second, or every SECONDS, until interrupted
    #[arg(short, long, value_name = "SECONDS", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "1", value_parser = seconds(0.1))]
    watch: Option<Duration>,
    /// Print JSON, one line each time
    #[arg(long)]
    json: bool,
}

pub fn run(Args { pids, watch, json }: Args) -> Result<ExitCode> {
    let (mut earlier, mut then) = (ask::all(&pids, ask::TIMEOUT / 4)?, Instant::now());
    let mut pause = if earlier.is_empty() { Duration::ZERO } else { SAMPLE_INTERVAL };
    loop {
        std::thread::sleep(pause);
        let (mut processes, now) = (ask::all(&pids, ask::TIMEOUT)?, Instant::now());
        model::compare(&mut processes, &earlier, now - then);
        let survey = Survey::of(processes);
        if watch.is_some() && !json && std::io::stdout().is_terminal() {
            show::print("\x1b[H\x1b[2J")?;
        }
        let is_read = show::report(&survey, json, text::survey)?;
        check_named(&pids, &survey.processes)?;
        let Some(interval) = watch.filter(|_| is_read) else { return Ok(ExitCode::SUCCESS) };
        (earlier, then, pause) = (survey.processes, now, interval);
    }
}

/// Those of all this process's endpoints.
pub fn own_paths() -> Result<Vec<Path>> {
    let endpoints = ask::all(&[std::process::id()], ask::TIMEOUT)?.into_iter().flat_map(|process| process.endpoints);
    Ok(endpoints
        .filter_map(|each| each.inside)
        .flat_map(|inside| inside.told.peers)
        .flat_map(|peer| peer.paths)
        .collect())
}

fn check_named(pids: &[u32], processes: &[Process]) -> Result<()> {
    for &pid in pids {
        match processes.iter().find(|process| process.pid == pid) {
            None => bail!("process {pid} has no endpoint open, or does not exist"),
            Some(process) if process.state == State::Hidden => bail!("this user may not look into process {pid}"),
            Some(_) => {}
        }
    }
    Ok(())
}
