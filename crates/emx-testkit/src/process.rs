//! Runs a program, for a bounded time, and reads what it printed.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader};
use std::process::{Child, ChildStdout, Command, Stdio};

/// More TCP segments than a launcher needs for a job.
pub const LAUNCHER_SEGMENTS: u64 = 1000;

/// Ten times what the longest job takes on two busy cores.
const LIMIT_SECONDS: &str = "90";
/// The statuses of `timeout`, when the limit passes and when it must then kill.
const TIMED_OUT: [i32; 2] = [124, 137];

/// Runs what follows as an ordinary user, who may still reach a checkout in a private folder.
pub const AS_NOBODY: [&str; 6] = [
    "setpriv",
    "--reuid=65534",
    "--regid=65534",
    "--clear-groups",
    "--inh-caps=+dac_read_search",
    "--ambient-caps=+dac_read_search",
];

/// A command that is ended if it hangs. It inherits no setting of emx, libfabric or an MPI.
pub fn bounded(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new("timeout");
    command.args(["--kill-after=5", LIMIT_SECONDS]).arg(program).stdin(Stdio::null()).env_clear();
    command.envs(["PATH", "HOME", "TMPDIR"].into_iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
    command
}

/// A program that has ended by itself.
#[derive(Debug)]
pub struct Ran {
    /// Whether its status was 0.
    pub succeeded: bool,
    /// What it printed.
    pub stdout: String,
    /// What it printed as errors.
    pub stderr: String,
    command: String,
}

impl Ran {
    /// Runs a [`bounded`] command. A hang fails the test.
    #[track_caller]
    pub fn new(command: &mut Command) -> Self {
        let output = command.output().expect("there is a timeout command");
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let (stdout, stderr) = (text(&output.stdout), text(&output.stderr));
        let ran = Self { succeeded: output.status.success(), stdout, stderr, command: format!("{command:?}") };
        ran.check(output.status.code().is_some_and(|code| !TIMED_OUT.contains(&code)), "it ends by itself");
        ran
    }

    /// Fails the test, showing all that is known, unless `holds`.
    #[track_caller]
    pub fn check(&self, holds: bool, what: &str) {
        assert!(holds, "not true: {what}\n{}\n--- stdout\n{}--- stderr\n{}", self.command, self.stdout, self.stderr);
    }

    /// Checks that the job succeeded, and that so many ranks said that they had passed.
    #[track_caller]
    pub fn check_passed(&self, ranks: usize) {
        self.check(self.succeeded && self.stdout.matches(" passed").count() == ranks, "every rank passes");
    }

    /// Checks that so many endpoints printed their counters, and that they carried messages.
    #[track_caller]
    pub fn check_used_emx(&self, endpoints: usize) {
        self.check(self.stats().count() == endpoints && self.total("messages_received") > 0, "every rank uses emx");
    }

    /// Checks that emx's own connections and the launcher's account for so many TCP `segments`.
    #[track_caller]
    pub fn check_no_other_tcp(&self, segments: u64) {
        // A full segment may draw an ack of its own, and so may a packet that is sent alone.
        let own = self.total("tcp_bytes_sent") / 600;
        self.check(
            segments < LAUNCHER_SEGMENTS + own,
            &format!("the MPI's TCP carried nothing, with {segments} segments"),
        );
    }

    /// Checks that emx wrote a line on stderr with all these words.
    #[track_caller]
    pub fn check_told(&self, words: &[&str]) {
        let tells = |line: &str| line.contains("emx: ") && words.iter().all(|word| line.contains(word));
        self.check(self.stderr.lines().any(tells), &format!("a line from emx names {words:?}"));
    }

    /// The lines that `EMX_STATS=1` makes, one for each endpoint.
    pub fn stats(&self) -> impl Iterator<Item = &str> {
        self.stderr.lines().filter_map(|line| line.strip_prefix("emx: stats "))
    }

    /// A counter's sum over all endpoints.
    pub fn total(&self, counter: &str) -> u64 {
        let value =
            |line: &str| line.split(' ').find_map(|pair| pair.strip_prefix(counter)?.strip_prefix('=')?.parse().ok());
        self.stats().map(|line| -> u64 { value(line).unwrap_or_else(|| panic!("no {counter} in {line}")) }).sum()
    }
}

/// A program that runs beside the test. Dropping this ends it.
pub struct Background(Child, BufReader<ChildStdout>);

impl Background {
    /// Starts a command, and gives the first line that it prints.
    #[track_caller]
    pub fn start(command: &mut Command) -> (Self, String) {
        let mut child = command.stdout(Stdio::piped()).spawn().expect("the program exists");
        let output = BufReader::new(child.stdout.take().expect("it is piped"));
        let (mut running, mut line) = (Self(child, output), String::new());
        assert!(running.1.read_line(&mut line).is_ok_and(|len| len > 0), "{command:?} printed nothing");
        (running, line.trim_end().into())
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        // SAFETY: the call takes no pointers. `timeout` passes this signal on, as it could not SIGKILL.
        unsafe { libc::kill(self.0.id() as _, libc::SIGTERM) };
        let _ = self.0.wait();
    }
}
