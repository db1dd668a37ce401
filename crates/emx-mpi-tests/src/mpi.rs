//! Finds an MPI, and starts jobs on it through `emx run`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::{Hosts, Ran, alone, bounded, built, compile, installed, repository, skip};

fn debian_folder() -> String {
    format!("/usr/lib/{}-linux-gnu/openmpi", std::env::consts::ARCH)
}

/// The MPIs that are tested.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// MPICH 5.
    Mpich,
    /// Open MPI 5.
    OpenMpi,
    /// Debian's Open MPI 4, with Debian's libfabric.
    DebianOpenMpi,
}

/// An installed MPI.
pub struct Mpi {
    /// Which it is.
    pub kind: Kind,
    /// The folder of its `bin`, `include` and `lib`.
    pub prefix: PathBuf,
}

impl Mpi {
    /// `None` where the test must be skipped.
    pub fn find(kind: Kind) -> Option<Self> {
        let (variable, tool) = match kind {
            Kind::Mpich => ("TEST_MPICH", "bin/mpichversion"),
            Kind::OpenMpi => ("TEST_OPENMPI", "bin/prterun"),
            Kind::DebianOpenMpi => {
                installed("/usr/bin/orterun", "openmpi-bin")?;
                installed(&format!("{}/include/mpi.h", debian_folder()), "libopenmpi-dev")?;
                return Some(Self { kind, prefix: "/usr".into() });
            }
        };
        let fits =
            |prefix: &Path| [tool, "include/mpi.h", "lib/libmpi.so"].iter().all(|file| prefix.join(file).exists());
        if let Some(prefix) = std::env::var_os(variable).map(PathBuf::from) {
            assert!(fits(&prefix), "{variable} is {prefix:?}, which lacks {tool}, include/mpi.h or lib/libmpi.so");
            return Some(Self { kind, prefix });
        }
        let path = std::env::var_os("PATH").unwrap_or_default();
        let found = std::env::split_paths(&path).filter_map(|bin| Some(bin.parent()?.to_owned())).find(|at| fits(at));
        found
            .map(|prefix| Self { kind, prefix })
            .or_else(|| skip(&format!("set {variable} to the prefix of {kind:?} 5")))
    }

    /// As bench/hosts has it.
    fn name(&self) -> &'static str {
        match self.kind {
            Kind::Mpich => "mpich",
            Kind::OpenMpi => "openmpi",
            Kind::DebianOpenMpi => "openmpi4",
        }
    }

    /// Debian's `mpiexec` may be its MPICH's.
    fn launcher(&self) -> PathBuf {
        self.prefix.join(if self.kind == Kind::DebianOpenMpi { "bin/orterun" } else { "bin/mpiexec" })
    }

    /// Compiles the C file at a path in the repository.
    pub fn compile(&self, source: &str) -> PathBuf {
        let source = repository(source);
        let prefix = if self.kind == Kind::DebianOpenMpi { debian_folder() } else { self.prefix.display().to_string() };
        // conda's mpicc wants conda's own compiler.
        let mut flags = vec![format!("-isystem{prefix}/include"), format!("-L{prefix}/lib"), "-lmpi".into()];
        flags.extend((self.kind != Kind::DebianOpenMpi).then(|| format!("-Wl,-rpath,{prefix}/lib")));
        let name = format!("{}-{}", source.file_stem().expect("a file").display(), self.name());
        compile(&name, &[source], &flags.into_iter().map(OsString::from).collect::<Vec<_>>())
    }

    /// A job of one of the programs in c/mpi, given with its arguments.
    pub fn job(&self, ranks: usize, command: &str) -> Job<'_> {
        let mut words = command.split(' ');
        let program = self.compile(&format!("crates/emx-mpi-tests/c/mpi/{}.c", words.next().expect("a program")));
        self.job_of(ranks, [program.into()].into_iter().chain(words.map(Into::into)).collect())
    }

    /// A job of any command.
    pub fn job_of(&self, ranks: usize, command: Vec<OsString>) -> Job<'_> {
        Job { mpi: self, ranks, command, environment: Vec::new(), through: &[], windows: false, children: 0 }
    }
}

/// A job that is still to be run.
pub struct Job<'a> {
    mpi: &'a Mpi,
    ranks: usize,
    /// What each rank runs.
    pub command: Vec<OsString>,
    environment: Vec<(&'static str, &'static str)>,
    through: &'a [&'a str],
    windows: bool,
    /// How many processes the ranks spawn.
    pub children: usize,
}

impl<'a> Job<'a> {
    /// Puts a command before `emx run`.
    pub fn through(self, through: &'a [&'a str]) -> Self {
        Self { through, ..self }
    }

    /// Leaves Open MPI 5 its btl/ofi, which other jobs go without, since it takes a second to close.
    pub fn with_windows(self) -> Self {
        Self { windows: true, ..self }
    }

    /// Sets a variable for `emx run`.
    pub fn with(mut self, name: &'static str, value: &'static str) -> Self {
        self.environment.push((name, value));
        self
    }

    /// Runs it with half the ranks on each of `hosts`, or else on this host over loopback.
    #[track_caller]
    pub fn run(&self, hosts: Option<&Hosts>) -> Ran {
        let _alone = hosts.is_none().then(alone);
        let mut command = hosts.map_or_else(|| bounded("env"), |hosts| hosts.on("a"));
        command.args(self.through).arg(&built().emx).arg("run").arg(self.mpi.launcher());
        if self.mpi.kind == Kind::OpenMpi && !self.windows {
            command.args(["--mca", "btl", "self,sm"]);
        }
        if hosts.is_some() {
            command.args(Hosts::launcher_options(self.mpi.name()));
            command.args((self.mpi.kind != Kind::Mpich && self.children > 0).then_some("--oversubscribe"));
            command.arg("-host").arg(format!("host-a:{0},host-b:{0}", self.ranks / 2));
        } else {
            command.env("EMX_INTERFACES", "lo");
            match self.mpi.kind {
                // MPICH would keep its own host's messages to itself.
                Kind::Mpich => command.env("MPIR_CVAR_NOLOCAL", "1").args(["-hosts", "127.0.0.1", "-iface", "lo"]),
                _ => command.args(["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]),
            };
        }
        command.env("EMX_STATS", "1").envs(self.environment.iter().copied());
        Ran::new(command.arg("-n").arg(self.ranks.to_string()).args(&self.command))
    }

    /// Runs it, and checks that every rank passed, and had messages through emx and nothing to complain of.
    #[track_caller]
    pub fn passes(&self, hosts: Option<&Hosts>) -> Ran {
        let ran = self.run(hosts);
        ran.check(ran.succeeded && ran.stdout.matches(" passed").count() == self.ranks, "every rank passes");
        let endpoints = self.children + self.ranks * if self.windows && self.mpi.kind == Kind::OpenMpi { 2 } else { 1 };
        ran.check(ran.stats().count() == endpoints && ran.total("messages_received") > 0, "every rank uses emx");
        ran.check(ran.stderr.matches("emx: ").count() == endpoints, "emx prints only its counters");
        ran
    }
}
