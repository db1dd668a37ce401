//! `emx run`: starts an MPI job over emx. Where emx cannot carry a job, it says why and runs the job unchanged.
//!
//! | Modules | Job |
//! |---|---|
//! | `line`, `launcher`, `script` | reading a command line and a job script |
//! | `elf`, `mpi` | finding a program's MPI |
//! | `job` | all that those show |
//! | `variables`, `libfabric`, `open_mpi` | the variables that ranks need |
//! | `plan`, `hydra`, `slurm`, `rank` | getting them to the ranks |
//! | `leaks` | what would undo that |
//! | `provider`, `swap` | finding emx's library, and an MPICH that can load it |
//! | `tcp`, `ways` | the same job over TCP, for `emx compare` |
//! | `installed` | the MPIs on `PATH`, for `emx doctor` |

mod elf;
mod hydra;
mod installed;
mod job;
mod launcher;
mod leaks;
mod libfabric;
mod line;
mod mpi;
mod open_mpi;
mod plan;
mod provider;
mod rank;
mod script;
mod slurm;
mod swap;
mod tcp;
mod variables;
mod ways;

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, bail};

pub use self::installed::{Installed, mpis_on_path};
use self::job::{Job, Use};
use self::launcher::Launcher;
use self::mpi::Kind;
use self::plan::Plan;
pub use self::provider::find as find_provider;
use self::variables::inherited;
pub use self::ways::Ways;
use crate::report;

const KEY_FILE: &str = "EMX_KEY_FILE";
const STATS: &str = "EMX_STATS";
const REPORT: &str = "report";

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  emx run mpiexec -n 4 ./app
  emx run srun -N 2 ./app
  emx run ./job.sh
  emx run --report mpiexec -n 4 ./app

Every host needs emx at the same path as this host. Where emx cannot carry a job, emx run
says why and runs it unchanged. With EMX_KEY_FILE set, that is an error instead.")]
pub struct Args {
    /// End with a summary of all ranks and what would make the job faster, and write a page of their traffic
    #[arg(long)]
    report: bool,
    #[command(flatten)]
    outputs: report::Outputs,
    /// The launcher and its arguments, a job script, or an MPI program
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
    command: Vec<OsString>,
}

/// Unless there is a report to make, the job replaces this process, and so has its signals and exit status.
pub fn run(args: Args) -> Result<ExitCode> {
    // Every rank would report a bad setting. Once is enough, and before a queue is waited in.
    let key_file = emx_core::Settings::from_env()?.key_file.as_deref().map(key_file_for_ranks).transpose()?;
    let job = Job::examine(args.command);
    let has_key = key_file.is_some() || sets_key(&job);
    let mut reports = args.report || args.outputs.is_given();
    let plan = match plan(&job, key_file, has_key, reports) {
        Ok(plan) => plan,
        Err(error) if has_key => bail!("{KEY_FILE} is set, so the job is not run: {error:#}"),
        Err(error) => {
            eprintln!("emx: this job runs without emx: {error:#}");
            reports = false;
            Plan::default()
        }
    };
    let mut command = plan.command(&job.line)?;
    if reports && job.line.kind() == Some(Launcher::Sbatch) {
        eprintln!("emx: once the job has ended, `emx report FILE` makes the report from its output");
    } else if reports {
        return report::on_job(command, args.outputs);
    }
    Err(command.exec()).with_context(|| format!("cannot run {:?}", command.get_program()))
}

/// Fails where emx cannot carry the job. With a key, it also fails where that is in doubt.
fn plan(job: &Job, key_file: Option<String>, has_key: bool, reports: bool) -> Result<Plan> {
    let provider = provider::find()?;
    let plugins = match provider::find_plugins(&provider) {
        Ok(folder) => Some(folder),
        Err(error) if job.has(&Kind::OpenMpi) => return Err(error),
        Err(_) => None,
    };
    let swaps = job.uses.iter().filter_map(|found| swap_for(job, found).transpose()).collect::<Result<Vec<_>>>()?;

    let value = |name: &str| match name {
        KEY_FILE => key_file.clone().or_else(|| inherited(name)),
        STATS if reports => Some(REPORT.into()),
        _ => inherited(name),
    };
    let settings: Vec<_> =
        emx_core::settings::names().filter_map(|name| Some((name.to_owned(), value(name)?))).collect();
    let mut variables = libfabric::variables(job, &provider, has_key);
    variables.extend(open_mpi::variables(job, plugins.as_deref(), &settings, has_key));
    for doubt in leaks::find(job, &variables).into_iter().chain(job.uses.is_empty().then(leaks::unseen)) {
        anyhow::ensure!(!has_key, doubt);
        eprintln!("emx: {doubt}");
    }

    let mut plan = Plan::new(&variables, &job.line);
    plan.exported.extend(settings);
    forward(job, &mut plan);
    rank::wrap(job, &mut plan, &provider, &swaps, has_key);
    Ok(plan)
}

/// Gets the plan's variables past whatever would keep them from the ranks.
fn forward(job: &Job, plan: &mut Plan) {
    slurm::forward(job, plan);
    if let Some(launcher) = &job.line.launcher {
        restate_after_env(job, plan, launcher.at);
        if launcher.kind == Launcher::Hydra {
            hydra::forward(job, plan, launcher.at);
        }
    }
}

/// For a part of the job whose MPI cannot load emx: where its command starts, and the libraries to use instead.
fn swap_for(job: &Job, found: &Use) -> Result<Option<(usize, Vec<PathBuf>)>> {
    let Some(obstacle) = found.mpi.obstacle() else { return Ok(None) };
    let swap = match (&found.program, found.start.filter(|_| rank::can_wrap(job))) {
        _ if found.mpi.is_open_mpi() => Err(anyhow!("use one that was configured without --disable-dlopen")),
        (None, _) => Err(anyhow!("use one that can. For Python, run:\n  python3 -m pip install mpich mpi4py")),
        (Some(program), Some(start)) => swap::libraries(program, &found.mpi).map(|libraries| (start, libraries)),
        (Some(program), None) => swap::libraries(program, &found.mpi).and_then(|_| {
            bail!("emx run can use another MPICH in its place only in the form `emx run mpiexec OPTION... PROGRAM`")
        }),
    };
    let swap = swap.map_err(|cure| anyhow!("{obstacle}; {cure}"))?;
    eprintln!("emx: {obstacle}; using {:?} in its place", swap.1.last().context("a swap has a library")?);
    Ok(Some(swap))
}

/// Sets the variables again just before the launcher, if an `env -i` before that clears them.
fn restate_after_env(job: &Job, plan: &mut Plan, at: usize) {
    let wrappers = &job.line.words[..at];
    let after_env = wrappers.iter().skip_while(|word| !Path::new(word).ends_with("env"));
    if after_env.take(2).any(|word| word == "-i" || word == "-" || word == "--ignore-environment") {
        let is_given = |name: &str| job.line.assignments.iter().any(|it| it.name == name && it.value.at < at);
        let wanted = plan.exported.iter().filter(|(name, _)| !is_given(name));
        let words: Vec<String> =
            ["/usr/bin/env".into()].into_iter().chain(wanted.map(|(name, value)| format!("{name}={value}"))).collect();
        plan.insert(at, words);
    }
}

/// Whether the command line or the script gives the ranks a key, under any of the setting's names.
fn sets_key(job: &Job) -> bool {
    let lines = [&job.line].into_iter().chain(&job.config).chain(job.script.iter().flat_map(|it| &it.launches));
    let given = lines.flat_map(|line| &line.assignments).map(|it| (it.name.clone(), it.value.text.clone()));
    let in_script = job.script.iter().flat_map(|script| script.assignments.clone());
    let aliases = ["FI_EMX_KEY_FILE", "OMPI_MCA_emx_KEY_FILE"].map(|name| Some((name.to_owned(), inherited(name)?)));
    let mut all = given.chain(in_script).chain(aliases.into_iter().flatten());
    all.any(|(name, value)| name.to_ascii_uppercase().ends_with(KEY_FILE) && !value.eq_ignore_ascii_case("none"))
}

/// Ranks may start in another folder, and their hosts may have a file that this one lacks.
fn key_file_for_ranks(path: &Path) -> Result<String> {
    if path.exists() {
        emx_core::key_file::check(path)?;
    }
    let path = std::path::absolute(path).with_context(|| format!("cannot find the folder of {KEY_FILE}"))?;
    path.into_os_string().into_string().map_err(|path| anyhow!("{KEY_FILE} is {path:?}, which is not UTF-8"))
}
