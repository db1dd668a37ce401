//! Gets the variables to the ranks under Hydra, the launcher of MPICH and Intel MPI.

use std::ffi::OsString;
use std::path::PathBuf;

use super::job::Job;
use super::launcher::Launcher;
use super::line::Line;
use super::mpi::Kind;
use super::plan::Plan;
use super::script::read_text;
use super::variables::inherited;

/// The arguments in the file that Hydra reads besides its command line. Each of its lines is a part between colons.
pub fn config(line: &Line) -> Option<Line> {
    (line.kind() == Some(Launcher::Hydra)).then_some(())?;
    let named = line.option(&["configfile"]).and_then(|option| Some(option.value.as_ref()?.text.clone()));
    let own = std::env::home_dir().map(|home| home.join(".mpiexec.hydra.conf"));
    let mut files = [named, inherited("HYDRA_CONFIG_FILE")].into_iter().flatten().map(PathBuf::from).chain(own);
    let text = files.find_map(|file| read_text(&file))?.replace("\\\n", " ");
    let words =
        text.lines().flat_map(|line| line.split('#').next().unwrap_or_default().split_whitespace().chain([":"]));
    Some(Line::of_arguments(Launcher::Hydra, words.map(OsString::from).collect()))
}

/// The option, if there is one, that stops Hydra from forwarding the whole environment.
pub fn limit(line: &Line) -> Option<&str> {
    line.option(&["envnone", "genvnone", "envlist", "genvlist"]).map(|option| &*option.name)
}

/// Names each variable on the command line, where the environment would not arrive as it is.
pub fn forward(job: &Job, plan: &mut Plan, at: usize) {
    let lines = || [&job.line].into_iter().chain(&job.config);
    let is_limited = lines().any(|line| limit(line).is_some()) || inherited("HYDRA_ENV").is_some_and(|it| it != "all");
    // Intel's `mpirun` is a script that may set `FI_PROVIDER_PATH` anew.
    if is_limited || job.has(&Kind::Intel) {
        let is_given = |name: &str| job.line.assignments.iter().any(|it| it.name == name && it.value.at > at);
        let wanted = plan.exported.iter().filter(|(name, _)| !name.contains("_MCA_") && !is_given(name));
        let options: Vec<_> = wanted.flat_map(|(name, value)| ["-genv".into(), name.clone(), value.clone()]).collect();
        plan.insert(at + 1, options);
    }
}
