//! What `/proc` tells of processes that have endpoints.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use anyhow::{Context, Result};

/// Where MPICH, Open MPI and Slurm put a process's rank.
const RANK_VARIABLES: [&str; 4] = ["PMI_RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "SLURM_PROCID"];

/// A process with emx's thread for answering.
pub struct Found {
    pub pid: u32,
    /// Its id in its own PID namespace.
    pub own_pid: u32,
    thread: PathBuf,
}

/// Those of `pids`, or else of this user's processes, that have endpoints.
pub fn find(pids: &[u32]) -> Result<Vec<Found>> {
    fs::metadata("/proc/self").context("cannot find processes without /proc")?;
    let all = fs::read_dir("/proc").context("cannot list /proc")?.flatten();
    let all = all.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let user = pids.is_empty().then(|| rustix::process::geteuid().as_raw());
    Ok(all.filter(|pid| pids.is_empty() || pids.contains(pid)).filter_map(|pid| Found::at(pid, user)).collect())
}

/// A name need not be UTF-8.
fn read(path: impl AsRef<std::path::Path>) -> Option<String> {
    fs::read(path).ok().map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

fn field<'a>(status: &'a str, name: &str) -> impl Iterator<Item = &'a str> {
    status.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default().split_whitespace()
}

impl Found {
    fn at(pid: u32, user: Option<u32>) -> Option<Self> {
        let status = read(format!("/proc/{pid}/status"))?;
        if user.is_some_and(|user| !field(&status, "Uid:").take(2).any(|id| id.parse() == Ok(user))) {
            return None;
        }
        let mut threads = fs::read_dir(format!("/proc/{pid}/task")).ok()?.flatten().map(|entry| entry.path());
        let thread =
            threads.find(|each| read(each.join("comm")).is_some_and(|name| name.trim() == emx_core::STAT_THREAD))?;
        let own_pid = field(&status, "NSpid:").last().and_then(|own| own.parse().ok()).unwrap_or(pid);
        Some(Self { pid, own_pid, thread })
    }

    /// The kernel's letter for the answering thread's state. `None` once it has ended.
    pub fn state(&self) -> Option<char> {
        field(&read(self.thread.join("status"))?, "State:")
            .next()?
            .chars()
            .next()
            .filter(|state| !"ZX".contains(*state))
    }

    /// Only the name: arguments may hold an address, and with it a secret.
    pub fn command(&self) -> String {
        read(format!("/proc/{}/comm", self.pid)).unwrap_or_default().trim_end().replace(char::is_control, "?")
    }

    pub fn rank(&self) -> Option<u32> {
        let environment = read(self.thread.join("environ"))?;
        let value = |name: &&str| environment.split('\0').find_map(|each| each.strip_prefix(name)?.strip_prefix('='));
        RANK_VARIABLES.iter().find_map(value)?.parse().ok()
    }

    pub fn network_namespace(&self) -> Option<u64> {
        fs::metadata(self.thread.join("ns/net")).ok().map(|namespace| namespace.ino())
    }

    /// How many datagrams the kernel has dropped at the sockets on `port`, as when they were full.
    pub fn udp_drops(&self, port: u16) -> Option<u64> {
        let tables = ["udp", "udp6"].map(|table| read(format!("/proc/{}/net/{table}", self.pid)).unwrap_or_default());
        drops_in(&tables.concat(), port)
    }
}

fn drops_in(table: &str, port: u16) -> Option<u64> {
    let port = format!(":{port:04X}");
    let sockets = table.lines().filter(|line| line.split_whitespace().nth(1).is_some_and(|own| own.ends_with(&port)));
    sockets.filter_map(|line| line.split_whitespace().last()?.parse::<u64>().ok()).reduce(u64::saturating_add)
}

#[cfg(test)]
mod tests {
    #[test]
    fn drops_are_summed_over_the_sockets_on_a_port() {
        let table = "sl local_address rem_address st drops\n\
            1: 00000000:1B58 00000000:0000 07 3\n2: 0100007F:1B58 0100007F:0050 01 4 \n3: 0100007F:0050 0100007F:1B58 01 90";
        assert_eq!([7000, 7001].map(|port| super::drops_in(table, port)), [Some(7), None]);
    }
}
