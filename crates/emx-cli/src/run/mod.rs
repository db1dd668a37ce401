//! `emx run`: starts an MPI job so that it either uses emx or fails.

mod forward;
mod hydra;
mod mpi;
mod provider;
mod route;
mod symbols;
mod variables;

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};

pub use self::mpi::{TOOLS as MPI_TOOLS, ask as ask_mpi};
pub use self::provider::find as find_provider;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  emx run mpiexec -n 4 ./app
  emx run srun -N 2 ./app
  EMX_STATS=1 emx run mpiexec -n 4 ./app    each rank prints what emx carried

Every host needs the provider, libemx-fi.so, in the same folder as this host.
A job fails as it starts if one lacks it.")]
pub struct Args {
    /// The launcher and its arguments, or an MPI program
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
    command: Vec<OsString>,
}

/// Returns only on failure: the job replaces this process, and so has its signals and exit status.
pub fn run(args: Args) -> Result<ExitCode> {
    let (name, arguments) = args.command.split_first().context("no command to run")?;
    // Every rank would report a bad setting. Once is enough, and before a queue is waited in.
    let key_file = emx_core::Settings::from_env()?.key_file.as_deref().map(key_file_for_ranks).transpose()?;
    let path = mpi::find_program(name).with_context(|| format!("cannot run {name:?}: there is no such program"))?;
    let launcher = mpi::Launcher::at(&path);
    let provider = provider::find()?;
    let linked = mpi::Linked::all_in(&path, arguments);
    let route = route::Route::choose(launcher, &path, arguments, &linked);
    let mut variables = variables::for_job(provider.parent().unwrap_or(&provider), route);
    variables::check(&variables, arguments)?;
    variables.extend(key_file.map(variables::key_file));
    mpi::check(launcher, &path, linked.first())?;

    let is_hydra = launcher == mpi::Launcher::Hydra;
    let arguments = if is_hydra { &hydra::with_checks(arguments, &provider) } else { arguments };
    let mut command = Command::new(name);
    command.envs(variables.iter().map(|variable| (variable.name, &variable.value)));
    forward::to_remote_ranks(&mut command, launcher, arguments, &variables)?;
    Err(command.exec()).with_context(|| format!("cannot run {name:?}"))
}

/// Ranks may start in another folder, and their hosts may have a file that this one lacks.
fn key_file_for_ranks(path: &Path) -> Result<PathBuf> {
    if path.exists() {
        emx_core::key_file::check(path)?;
    }
    std::path::absolute(path).context("cannot find the folder of EMX_KEY_FILE")
}
