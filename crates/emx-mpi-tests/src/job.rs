//! Starts a job through `emx run`.

use std::ffi::OsString;

use crate::{Hosts, Mpi, Ran, alone, bounded, built};

/// A job that is still to be run.
pub struct Job<'a> {
    mpi: &'a Mpi,
    ranks: usize,
    /// What each rank runs.
    pub command: Vec<OsString>,
    environment: Vec<(&'a str, &'a str)>,
    /// The words before the launcher.
    start: Vec<OsString>,
    /// Words of what emx is to print besides its counters.
    notice: Option<&'a [&'a str]>,
    /// How many processes the ranks spawn.
    pub children: usize,
    /// How many ranks the hosts have room for.
    pub slots: usize,
}

impl<'a> Job<'a> {
    pub(crate) fn new(mpi: &'a Mpi, ranks: usize, command: Vec<OsString>) -> Self {
        let start = vec![built().emx.clone().into(), "run".into()];
        Self { mpi, ranks, command, environment: Vec::new(), start, notice: None, children: 0, slots: ranks }
    }

    /// Starts it with another of emx's commands than `run`.
    pub fn by(mut self, command: &str) -> Self {
        self.start[1] = command.into();
        self
    }

    /// Puts a command before `emx run`.
    pub fn through(mut self, words: &[&str]) -> Self {
        self.start.splice(..0, words.iter().map(Into::into));
        self
    }

    /// Puts a command between `emx run` and the launcher.
    pub fn wrapped(mut self, words: &[&str]) -> Self {
        self.start.extend(words.iter().map(Into::into));
        self
    }

    /// Leaves `emx run` out, and chooses the MPI's TCP.
    pub fn over_tcp(self) -> Self {
        let start =
            "env OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader,tcp OMPI_MCA_osc=^ucx FI_PROVIDER=tcp UCX_TLS=tcp,self";
        Self { start: start.split(' ').map(Into::into).collect(), ..self }
    }

    /// Puts options of the launcher's, or a wrapper, before the program.
    pub fn after(mut self, words: &[&str]) -> Self {
        self.command.splice(..0, words.iter().map(Into::into));
        self
    }

    /// Sets a variable for `emx run`.
    pub fn with(mut self, name: &'a str, value: &'a str) -> Self {
        self.environment.push((name, value));
        self
    }

    /// To pass, it must have emx print a line with these words.
    pub fn telling(self, words: &'a [&'a str]) -> Self {
        Self { notice: Some(words), ..self }
    }

    /// Runs it with as many ranks on each of `hosts`. Otherwise it runs on this host, without the MPI's own shared
    /// memory, which would keep messages from emx.
    #[track_caller]
    pub fn run(&self, hosts: Option<&Hosts>) -> Ran {
        let _alone = hosts.is_none().then(alone);
        let mut command = hosts.map_or_else(|| bounded("env"), |hosts| hosts.on("a"));
        command.args(&self.start).arg(self.mpi.launcher());
        let is_open_mpi = self.mpi.kind.is_open_mpi();
        if let Some(hosts) = hosts {
            let slots = self.slots / hosts.names().len();
            command.args(Hosts::launcher_options(self.mpi.family()));
            // Intel's would fill the first host.
            command.args((!is_open_mpi).then(|| ["-ppn".into(), slots.to_string()]).into_iter().flatten());
            command.args((is_open_mpi && self.children > 0).then_some("--oversubscribe"));
            command
                .arg(if is_open_mpi { "-host" } else { "-hosts" })
                .arg(hosts.names().iter().map(|name| format!("host-{name}:{slots}")).collect::<Vec<_>>().join(","));
        } else if is_open_mpi {
            command.env("EMX_INTERFACES", "lo").env("OMPI_MCA_btl", "^sm,vader");
            command.args(["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]);
        } else {
            command.env("EMX_INTERFACES", "lo").env("MPIR_CVAR_NOLOCAL", "1");
            command.args(["-hosts", "127.0.0.1", "-iface", "lo"]);
        }
        command.env("EMX_STATS", "1").envs(self.environment.iter().copied());
        Ran::new(command.arg("-n").arg(self.ranks.to_string()).args(&self.command))
    }

    /// Runs it, and checks that every rank passed, and had messages through emx and nothing to complain of.
    #[track_caller]
    pub fn passes(&self, hosts: Option<&Hosts>) -> Ran {
        let ran = self.run(hosts);
        ran.check_passed(self.ranks);
        ran.check_used_emx(self.ranks + self.children);
        self.notice.inspect(|words| ran.check_told(words));
        let is_expected = |line: &str| {
            line.contains("emx: stats ") || self.notice.is_some_and(|words| words.iter().all(|it| line.contains(it)))
        };
        ran.check(ran.stderr.lines().all(|line| !line.contains("emx: ") || is_expected(line)), "emx says no more");
        ran
    }
}
