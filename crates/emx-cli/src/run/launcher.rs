//! The programs that start ranks, and the form of their options.

use std::path::Path;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Launcher {
    /// The `mpiexec` of MPICH and of Intel MPI.
    Hydra,
    /// The `mpiexec` of Open MPI.
    OpenMpi,
    /// An `mpiexec` of some other kind, or one that is not on `PATH` yet.
    Mpiexec,
    Srun,
    Sbatch,
}

/// Each list has the names of options, without their dashes. An option in neither is taken to have one value.
struct Grammar {
    /// Those that take no value.
    switches: &'static str,
    /// Those whose value may well be the name of a program.
    naming: &'static str,
}

/// The second half of each list is Intel's.
const HYDRA: Grammar = Grammar {
    switches: "debug disable-auto-cleanup disable-hostname-propagation disable-x enable-auto-cleanup \
        enable-hostname-propagation enable-x envall envnone genvall genvnone hybrid-hosts l pmi-port prepend-rank \
        print-all-exitcodes profile report-bindings skip-launch-node v verbose \
        aps check_mpi gdb ilp64 mps nolocal prepend-timestamp print-rank-map prot rr silent-abort trace",
    naming: "bootstrap bootstrap-exec configfile f host hostfile hosts launcher launcher-exec machinefile gtool",
};
const OPEN_MPI: Grammar = Grammar { switches: "", naming: "H debugger host hostfile launch-agent machinefile x" };
const SLURM: Grammar = Grammar {
    switches: "E H K O Q X Z I k l s u v bcast compress contiguous disable-status exact exclusive hold immediate \
        kill-on-bad-exit label multi-prog nice no-allocate no-kill overcommit overlap oversubscribe preserve-env \
        propagate pty quiet quit-on-interrupt reboot resv-ports spread-job unbuffered use-min-nodes verbose",
    naming: "A C J e i o p q w account comment constraint epilog error input job-name nodelist output partition \
        prolog qos task-epilog task-prolog",
};

/// How many values follow an option.
pub enum Arity {
    Known(usize),
    /// One, unless the next word is an option or a program.
    Guessed,
}

impl Launcher {
    /// What the program called `name` is. `path` is its file, if it has been found.
    pub fn of(name: &Path, path: Option<&Path>) -> Option<Self> {
        let name = name.file_name()?.to_str()?;
        match name.split('.').next()? {
            "srun" if name == "srun" => return Some(Self::Srun),
            "sbatch" if name == "sbatch" => return Some(Self::Sbatch),
            "mpiexec" | "mpirun" | "orterun" | "prterun" | "oshrun" => {}
            _ => return None,
        }
        let Some(real) = path.and_then(|path| path.canonicalize().ok()) else { return Some(Self::Mpiexec) };
        let is_beside = |other: &str| real.with_file_name(other).exists();
        // A wheel cannot hold links, so there the launcher is a copy, and only its neighbours tell what it is.
        Some(match (real.file_name()?.to_str()?, is_beside("mpiexec.hydra"), is_beside("ompi_info")) {
            ("mpiexec.hydra", ..) | ("mpiexec" | "mpirun", true, false) => Self::Hydra,
            ("orterun" | "prterun", ..) | ("mpiexec" | "mpirun", false, true) => Self::OpenMpi,
            _ => Self::Mpiexec,
        })
    }

    pub fn is_slurm(self) -> bool {
        matches!(self, Self::Srun | Self::Sbatch)
    }

    /// `word` is an option as it was given, and `next` is the word after it.
    pub fn arity(self, word: &str, next: &str) -> Arity {
        let name = word.trim_start_matches('-');
        let grammar = match self {
            Self::Hydra | Self::Mpiexec => HYDRA,
            Self::OpenMpi => OPEN_MPI,
            Self::Srun | Self::Sbatch => SLURM,
        };
        let is_in = |list: &str| list.split(' ').any(|listed| listed == name);
        // As in `-n4`.
        let holds_value = name.contains('=') || self.is_slurm() && !word.starts_with("--") && name.len() > 1;
        match name {
            _ if name.is_empty() || holds_value || is_in(grammar.switches) => Arity::Known(0),
            "env" | "genv" => Arity::Known(if next.contains('=') { 1 } else { 2 }),
            _ if name.ends_with("mca") => Arity::Known(2),
            _ if is_in(grammar.naming) => Arity::Known(1),
            _ => Arity::Guessed,
        }
    }
}
