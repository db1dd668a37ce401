//! Finds what would take ranks off emx in a file that `emx run` cannot change: a script, or Hydra's `-configfile`.

use super::job::Job;
use super::launcher::Launcher;
use super::line::Line;
use super::mpi::Kind;
use super::variables::{Variable, inherited};
use super::{hydra, slurm};

const MOVE: &str = "put `emx run` before the launcher, inside the script";

/// Each is a sentence, with the cure.
pub fn find(job: &Job, variables: &[Variable]) -> Vec<String> {
    let undoes = |name: &str, value: &str| {
        // `NAME=more:$NAME` keeps what it was given.
        let mut ours = variables.iter().filter(|variable| variable.name == name && !value.contains(name));
        !name.contains("EMX_") && ours.any(|variable| variable.mend(value).is_some())
    };
    let undone_in = |line: &Line| -> Vec<String> {
        line.assignments.iter().filter(|it| undoes(&it.name, &it.value.text)).map(|it| it.name.clone()).collect()
    };
    let in_config = job.config.iter().flat_map(undone_in);
    let mut leaks: Vec<_> =
        in_config.map(|name| format!("the -configfile sets {name}, so ranks may not use emx; take that out")).collect();
    let Some(script) = &job.script else { return leaks };

    let assigned = script.assignments.iter().filter(|(name, value)| undoes(name, value)).map(|(name, _)| name.clone());
    let mut deeds: Vec<_> =
        assigned.chain(script.launches.iter().flat_map(undone_in)).map(|name| format!("sets {name}")).collect();
    for launch in &script.launches {
        let config = hydra::config(launch);
        let limit = [launch].into_iter().chain(&config).find_map(hydra::limit);
        deeds.extend(limit.map(|option| format!("gives its launcher -{option}")));
        if launch.kind().is_some_and(Launcher::is_slurm) {
            deeds
                .extend(slurm::limits(launch).map(|list| format!("gives Slurm --export={}", list.text.escape_debug())));
        }
    }
    // Intel's `mpirun` reads vars.sh unless that has been done.
    let is_mpirun =
        |line: &Line| line.launcher.as_ref().is_some_and(|it| line.words[it.at].to_string_lossy().ends_with("mpirun"));
    let by_mpirun = inherited("I_MPI_ROOT").is_none() && script.launches.iter().any(is_mpirun);
    if script.sourced.iter().any(|file| file.ends_with("vars.sh")) || by_mpirun && job.has(&Kind::Intel) {
        deeds.push("reads Intel's vars.sh, which sets FI_PROVIDER_PATH".into());
    }
    deeds.sort();
    deeds.dedup();
    leaks.extend(deeds.iter().map(|deed| format!("the script {deed}, so ranks may not use emx; {MOVE}")));
    leaks
}

/// For a job whose MPI cannot be seen.
pub fn unseen() -> String {
    format!("cannot tell which MPI this job uses, and so whether it loads emx; {MOVE}, with that MPI's mpiexec on PATH")
}
