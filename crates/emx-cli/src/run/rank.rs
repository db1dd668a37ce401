//! Starts each rank under Hydra or srun through a line of shell, which checks that its host has emx, and may swap
//! the rank's MPI. No code of emx's runs on a host that lacks it, so nothing else could say so.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::job::Job;
use super::launcher::Launcher;
use super::plan::Plan;
use super::variables::inherited;

/// `$1` is the provider, `$2` is `key` if there is one, `$3` has the libraries to preload, and the rest is the rank's
/// command. When all of a host's ranks fail in `MPI_Init`, Hydra leaves the others waiting for ever. It does end a
/// job for a rank that dies of a signal.
///
/// libfabric's verbs provider spends 70 ms on reading the kernel's symbols, even on a host with no RDMA device.
const START: &str = r#"for file in "$1" ${3//:/ }; do [ -s "$file" ] && continue
echo "emx: $HOSTNAME has no $file, so its ranks cannot use emx; copy it there, or keep it on a shared file system" >&2
[ "$file" = "$1" ] && [ "$2" != key ] || kill -KILL $$; unset I_MPI_OFI_PROVIDER; done
[[ -d /sys/class/infiniband_verbs || $FI_PROVIDER != ^* ]] || FI_PROVIDER+=,verbs
[ -z "$3" ] || export LD_PRELOAD=$LD_PRELOAD${LD_PRELOAD:+:}$3
set +p; shift 3; exec "$@""#;

/// Not `sh`, since dash drops exported functions such as `module`. With `-p`, bash reads no start-up file.
const SHELL: [&str; 2] = ["/bin/bash", "-pc"];

/// Whether the job's ranks can be started in this way.
pub fn can_wrap(job: &Job) -> bool {
    // With these, the launcher itself must have the program.
    let takes_program = job.line.option(&["bcast", "multi-prog", "gdb", "gtool", "tv", "path"]).is_some();
    let is_known = matches!(job.line.kind(), None | Some(Launcher::Hydra | Launcher::Srun));
    is_known && !takes_program && job.script.is_none() && Path::new(SHELL[0]).exists()
}

/// `swaps` has the libraries to preload, by where a program's command starts.
pub fn wrap(job: &Job, plan: &mut Plan, provider: &Path, swaps: &[(usize, Vec<PathBuf>)], has_key: bool) {
    if !can_wrap(job) || job.line.launcher.is_none() && swaps.is_empty() {
        return;
    }
    let starts: Vec<_> = job.line.programs.iter().filter_map(|program| program.start).collect();
    if let (Some(srun), Some(&first)) =
        (job.line.launcher.as_ref().filter(|it| it.kind == Launcher::Srun), starts.first())
    {
        // srun names a step after its program. A name of the user's comes later on the line, and wins.
        if inherited("SLURM_JOB_ID").is_some() || inherited("SLURM_JOB_NAME").is_none() {
            let name = Path::new(&job.line.words[first]).file_name().unwrap_or_default();
            plan.insert(srun.at + 1, ["--job-name".as_ref(), name]);
        }
    }
    for start in starts {
        let libraries = swaps.iter().filter(|swap| swap.0 == start).flat_map(|swap| &swap.1);
        let libraries = std::env::join_paths(libraries).unwrap_or_default();
        let key = if has_key { "key" } else { "-" };
        let words = [SHELL[0], SHELL[1], START, "emx"].map(OsString::from);
        plan.insert(start, words.into_iter().chain([provider.into(), key.into(), libraries]));
        // A launcher finds a program in the working folder, and a shell does not.
        let word = &job.line.words[start];
        if !word.to_string_lossy().contains('/') && which::which(word).is_err() {
            plan.replace(start, Path::new(".").join(word).into());
        }
    }
}
