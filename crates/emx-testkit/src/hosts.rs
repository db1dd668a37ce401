//! Hosts on this machine, as bench/hosts makes them.

use std::path::PathBuf;
use std::process::Command;
use std::sync::MutexGuard;

use crate::{Ran, alone, bounded, repository, skip};

/// Network namespaces: two back to back, or more on a switch. Dropping this removes them.
pub struct Hosts {
    pair: String,
    count: usize,
    _alone: MutexGuard<'static, ()>,
}

fn script() -> Command {
    bounded(repository("bench/hosts"))
}

impl Hosts {
    /// Takes the options of `bench/hosts up`. `None` where the test must be skipped.
    pub fn new(options: &[&str]) -> Option<Self> {
        let has_tools = "PATH=$PATH:/usr/sbin:/sbin; command -v ip && command -v nft && command -v ethtool";
        if !Ran::new(bounded("unshare").args(["--net", "--mount", "true"])).succeeded {
            return skip("network namespaces need root");
        } else if !Ran::new(bounded("sh").args(["-c", has_tools])).succeeded {
            return skip("two hosts need iproute2, nftables and ethtool");
        }
        let switched = options.iter().skip_while(|&&option| option != "--switch").nth(1);
        let count = switched.map_or(2, |count| count.parse().expect("a number of hosts"));
        let hosts = Self { pair: format!("emx-test-{}", std::process::id()), count, _alone: alone() };
        let ran = Ran::new(script().args(["up", &hosts.pair]).args(options));
        ran.check(ran.succeeded, "the hosts come up");
        Some(hosts)
    }

    /// As [`Hosts::on`] takes them.
    pub fn names(&self) -> &'static [&'static str] {
        &["a", "b", "c", "d", "e", "f", "g", "h"][..self.count]
    }

    fn homes(&self) -> PathBuf {
        std::env::temp_dir().join(&self.pair)
    }

    /// The home folder of a made-up user, which all hosts see, and which lasts as long as they do.
    pub fn home(&self, user: &str) -> String {
        let path = self.homes().join(user);
        std::fs::create_dir_all(&path).expect("the temporary folder is writable");
        path.display().to_string()
    }

    /// A bounded command on one host, still to be given its program. Its `HOME` is that of `user`.
    pub fn on(&self, host: &str) -> Command {
        let mut command = script();
        command.args(["on", &self.pair, host]).env("HOME", self.home("user"));
        command
    }

    /// What lets `mpiexec` on host `a` reach host `b`. `mpi` is as bench/hosts names it.
    pub fn launcher_options(mpi: &str) -> Vec<String> {
        Ran::new(script().args(["launcher", mpi])).stdout.lines().map(str::to_owned).collect()
    }

    /// Runs a shell command on hosts `a` and `b`, and gives what they print.
    pub fn on_both(&self, command: &str) -> [String; 2] {
        ["a", "b"].map(|host| {
            let ran = Ran::new(self.on(host).args(["sh", "-ec", command]));
            ran.check(ran.succeeded, "the command succeeds");
            ran.stdout
        })
    }

    /// The bytes that have crossed the links, both ways, as the kernel counts them.
    pub fn bytes_crossed(&self) -> u64 {
        let counts = self.on_both("cat /sys/class/net/eth*/statistics/rx_bytes").concat();
        counts.lines().map(|count| count.parse::<u64>().expect("a count")).sum()
    }

    /// The TCP segments that the two hosts have sent. A batch counts as the segments in it.
    pub fn tcp_segments(&self) -> u64 {
        let sent = |snmp: &String| {
            let mut rows = snmp.lines().filter(|line| line.starts_with("Tcp:")).map(str::split_whitespace);
            rows.next()?.zip(rows.next()?).find(|(name, _)| *name == "OutSegs")?.1.parse::<u64>().ok()
        };
        self.on_both("cat /proc/net/snmp").iter().map(|snmp| sent(snmp).expect("the kernel counts TCP")).sum()
    }
}

impl Drop for Hosts {
    fn drop(&mut self) {
        let _ = script().args(["down", &self.pair]).status();
        let _ = std::fs::remove_dir_all(self.homes());
    }
}
