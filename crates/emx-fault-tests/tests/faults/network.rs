//! The two hosts, and the ranks on them as a test sees them.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

pub use emx_testkit::eventually;
use emx_testkit::{Hosts, Ran, cores, has_packet_core};

/// What is meant to take a few milliseconds, or a few hundred, must not take a timeout's time.
pub const PROMPT: Duration = Duration::from_secs(3);

pub struct Network(Hosts);

impl Network {
    /// Takes the options of `bench/hosts up`. `None` where the test must be skipped.
    pub fn new(options: &str) -> Option<Self> {
        Self::with(&options.split_whitespace().collect::<Vec<_>>())
    }

    /// The same, for options with spaces in them.
    pub fn with(options: &[&str]) -> Option<Self> {
        Hosts::new(options).map(Self)
    }

    /// Runs a shell script on each of `hosts`, in which `$N` is 1 on `a`, 2 on `b`, and so on.
    #[track_caller]
    pub fn run(&self, hosts: &str, script: &str) -> String {
        let run = |host: char| {
            let script = format!("N={}; {script}", host as u8 - b'a' + 1);
            let ran = Ran::new(self.0.on(&host.to_string()).args(["sh", "-ec", &script]));
            ran.check(ran.succeeded, "the script succeeds");
            ran.stdout
        };
        hosts.chars().map(run).collect()
    }

    /// A real NIC takes seconds to get its carrier, which are not emx's.
    pub fn await_carrier(&self, device: &str) {
        let has_carrier = || self.run("ab", &format!("cat /sys/class/net/{device}/operstate")) == "up\nup\n";
        eventually("the link has a carrier", has_carrier);
    }

    /// Replaces the rules for the frames that arrive on `device`.
    pub fn filter(&self, hosts: &str, device: &str, rules: &str) {
        let chain = format!("chain arrivals {{ type filter hook ingress device {device} priority 0; {rules}\n }}");
        self.run(
            hosts,
            &format!(
                "nft 'add table netdev {device}; delete table netdev {device}; table netdev {device} {{ {chain}; }}'"
            ),
        );
    }

    /// The bytes that host `a` has sent on `device`.
    pub fn sent(&self, device: &str) -> u64 {
        self.run("a", &format!("cat /sys/class/net/{device}/statistics/tx_bytes")).trim().parse().unwrap()
    }

    /// One of the kernel's counters, as `nstat` names it, added up over `hosts`.
    pub fn count(&self, hosts: &str, name: &str) -> u64 {
        let lines = self.run(hosts, &format!("nstat --ignore --noupdate --zeros {name} | grep ^{name}"));
        lines.lines().map(|line| line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap()).sum()
    }

    /// The home folder of a made-up user, which lasts as long as the hosts do.
    pub fn home(&self, user: &str) -> String {
        self.0.home(user)
    }

    /// Starts a rank with these settings, which has no endpoint yet.
    pub fn process(&self, host: &str, settings: &str) -> Rank {
        let mut command = self.0.on(host);
        if has_packet_core() {
            command.env("EMX_PROGRESS", format!("core:{}", cores()[usize::from(host == "b") % cores().len()]));
        }
        command.envs(settings.split_whitespace().map(|setting| setting.split_once('=').unwrap()));
        command.arg(std::env::current_exe().unwrap()).args(["--exact", "rank::obey", "--ignored", "--nocapture"]);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (stdout, stderr) = (BufReader::new(child.stdout.take().unwrap()), child.stderr.take().unwrap());
        let mut rank = Rank { child, stdout, stderr: Arc::default(), pid: 0, address: String::new() };
        let lines = rank.stderr.clone();
        std::thread::spawn(move || {
            for line in BufReader::new(stderr).lines().map_while(Result::ok) {
                eprintln!("    {line}");
                lines.lock().unwrap().push(line);
            }
        });
        rank.pid = rank.number("pid") as _;
        rank
    }

    pub fn rank(&self, host: &str, settings: &str) -> Rank {
        let mut rank = self.process(host, settings);
        rank.address = rank.ok("open");
        rank
    }

    /// A rank of an ordinary user, with the usual limit on descriptors.
    pub fn plain_rank(&self, host: &str, settings: &str) -> Rank {
        let mut rank = self.process(host, settings);
        rank.ok("limit-descriptors 1024");
        rank.ok("drop-privilege");
        rank.address = rank.ok("open");
        rank
    }

    /// A rank on each host. They know each other's addresses, and have not talked.
    pub fn pair(&self, settings: &str) -> (Rank, Rank) {
        let (mut a, mut b) = (self.rank("a", settings), self.rank("b", settings));
        a.add(&b);
        b.add(&a);
        (a, b)
    }

    /// As [`Network::pair`], and `a` sends `b` one message of `len` bytes after another.
    pub fn stream(&self, settings: &str, len: usize) -> (Rank, Rank) {
        let (mut a, mut b) = self.pair(settings);
        b.ok("answer");
        a.ok(&format!("stream {len}"));
        (a, b)
    }
}

/// A process that obeys the orders of [`crate::rank`].
pub struct Rank {
    child: Child,
    stdout: BufReader<ChildStdout>,
    stderr: Arc<Mutex<Vec<String>>>,
    pid: libc::pid_t,
    pub address: String,
}

impl Rank {
    /// Gives an order, and does not wait.
    pub fn start(&mut self, order: &str) {
        writeln!(self.child.stdin.as_mut().unwrap(), "{order}").unwrap();
    }

    /// The outcome of the oldest order. A rank that hangs is ended by its time limit.
    #[track_caller]
    pub fn outcome(&mut self) -> Result<String, String> {
        let parse = |line: String| match line.split_once("=> ")?.1.split_once(':')? {
            ("ok", text) => Some(Ok(text.into())),
            (_, text) => Some(Err(text.into())),
        };
        (&mut self.stdout).lines().map_while(Result::ok).find_map(parse).expect("the rank has hung or died")
    }

    #[track_caller]
    pub fn ask(&mut self, order: &str) -> Result<String, String> {
        self.start(order);
        self.outcome()
    }

    #[track_caller]
    pub fn ok(&mut self, order: &str) -> String {
        self.ask(order).expect(order)
    }

    #[track_caller]
    pub fn number(&mut self, order: &str) -> u64 {
        self.ok(order).parse().unwrap()
    }

    /// Makes `other` the peer of later orders.
    pub fn add(&mut self, other: &Rank) {
        self.ok(&format!("add {}", other.address));
    }

    /// Waits until the stream has made headway, and gives its longest pause since the last call.
    #[track_caller]
    pub fn stall(&mut self) -> Duration {
        Duration::from_micros(self.number("stall"))
    }

    pub fn signal(&self, signal: libc::c_int) {
        // SAFETY: the call takes no pointers.
        unsafe { libc::kill(self.pid, signal) };
    }

    /// Waits until the process has ended, and tells whether it did so with success.
    pub fn ended(&mut self) -> bool {
        self.child.wait().unwrap().success()
    }

    /// Waits for a line on stderr with all these words, and checks that it is emx's only line.
    #[track_caller]
    pub fn check_told(&self, words: &[&str]) {
        eventually("a line is on stderr", || !self.told().is_empty());
        let told = self.told();
        assert!(told.len() == 1 && words.iter().all(|word| told[0].contains(word)), "{told:?} for {words:?}");
    }

    pub fn told(&self) -> Vec<String> {
        self.stderr.lock().unwrap().iter().filter(|line| line.starts_with("emx: ")).cloned().collect()
    }
}

impl Drop for Rank {
    fn drop(&mut self) {
        if self.pid > 0 && matches!(self.child.try_wait(), Ok(None)) {
            self.signal(libc::SIGKILL);
        }
        let _ = self.child.wait();
    }
}

/// Passes a small message and a large one from `from` to `to`, and back.
#[track_caller]
pub fn talk(from: &mut Rank, to: &mut Rank) {
    for len in [8, 300_000] {
        pass(from, to, len);
        pass(to, from, len);
    }
}

/// `from` speaks first, and `to` does not name it.
#[track_caller]
pub fn pass(from: &mut Rank, to: &mut Rank, len: usize) {
    to.start(&format!("receive-any {len}"));
    from.ok(&format!("send-sync {len}"));
    to.outcome().unwrap();
}

pub fn pause(milliseconds: u64) {
    std::thread::sleep(Duration::from_millis(milliseconds));
}

/// Prints a time, and checks that it is [`PROMPT`].
#[track_caller]
pub fn prompt(what: &str, time: Duration) {
    println!("{what}: {time:.1?}");
    assert!(time < PROMPT, "{what}: {time:?}");
}

pub fn timed(work: impl FnOnce()) -> Duration {
    let start = Instant::now();
    work();
    start.elapsed()
}
