//! Gets the variables through Slurm's lists of what to export. A list gains their names, and nothing else.

use super::job::Job;
use super::launcher::Launcher;
use super::line::{Line, Value};
use super::plan::Plan;
use super::variables::inherited;

/// These stand for `--export`. sbatch sets the first in a job, to the list that the job was submitted with.
const VARIABLES: [&str; 3] = ["SLURM_EXPORT_ENV", "SRUN_EXPORT_ENV", "SBATCH_EXPORT"];

fn exports_all(list: &str) -> bool {
    list.split(',').any(|item| item.eq_ignore_ascii_case("all"))
}

/// The values of `--export` that stop Slurm from forwarding the whole environment.
pub fn limits(line: &Line) -> impl Iterator<Item = &Value> {
    let options = line.options.iter().filter(|option| option.name == "export");
    options.filter_map(|option| option.value.as_ref()).filter(|list| !exports_all(&list.text))
}

/// This is for every job, since any command may call srun.
pub fn forward(job: &Job, plan: &mut Plan) {
    let names: Vec<_> = plan.exported.iter().map(|(name, _)| name.clone()).collect();
    let extend = |list: &str| {
        let is_empty = list.is_empty() || list.eq_ignore_ascii_case("none") || list.eq_ignore_ascii_case("nil");
        let is_listed = |name: &str| list.split(',').any(|item| item.split('=').next() == Some(name));
        let added = names.iter().map(String::as_str).filter(|name| !is_listed(name));
        (!is_empty).then_some(list).into_iter().chain(added).collect::<Vec<_>>().join(",")
    };
    for name in VARIABLES {
        if let Some(list) = inherited(name).filter(|list| !exports_all(list)) {
            plan.for_launcher.push((name.into(), extend(&list)));
        }
    }
    let Some(launcher) = job.line.launcher.as_ref().filter(|launcher| launcher.kind.is_slurm()) else { return };
    for list in limits(&job.line) {
        plan.set_value(&job.line, list, &extend(&list.text));
    }
    // The command line and the environment both win over a script's `#SBATCH`.
    let is_given = job.line.option(&["export"]).is_some() || inherited("SBATCH_EXPORT").is_some();
    if let Some(script) = job.script.as_ref().filter(|_| !is_given) {
        let directives = Line::of_arguments(Launcher::Sbatch, script.directives.clone());
        if let Some(list) = limits(&directives).last() {
            plan.insert(launcher.at + 1, [format!("--export={}", extend(&list.text))]);
        }
    }
}
