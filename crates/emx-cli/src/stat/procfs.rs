//! What `/proc` tells of processes that have endpoints.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use emx_core::record::RANK_VARIABLES;
use procfs::FromBufRead;
use procfs::process::{Process, Status};

/// A process with emx's thread for answering.
pub struct Found {
    pub pid: u32,
    /// Its id in its own PID namespace.
    pub own_pid: u32,
    thread: PathBuf,
}

/// Those of `pids`, or else of this user's processes, that have endpoints.
pub fn find(pids: &[u32]) -> Result<Vec<Found>> {
    Process::myself().context("cannot find processes without /proc")?;
    let all = procfs::process::all_processes().context("cannot list /proc")?.flatten();
    let user = pids.is_empty().then(|| rustix::process::geteuid().as_raw());
    let named = all.filter(|process| pids.is_empty() || pids.contains(&(process.pid as u32)));
    Ok(named.filter_map(|process| Found::at(&process, user)).collect())
}

/// A name need not be UTF-8.
fn read(path: String) -> Option<String> {
    fs::read(path).ok().map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

impl Found {
    fn at(process: &Process, user: Option<u32>) -> Option<Self> {
        let pid = process.pid as u32;
        let status = Status::from_buf_read(read(format!("/proc/{pid}/status"))?.as_bytes()).ok()?;
        if user.is_some_and(|user| ![status.ruid, status.euid].contains(&user)) {
            return None;
        }
        let mut threads = process.tasks().ok()?.flatten();
        let thread = threads.find(|each| each.stat().is_ok_and(|stat| stat.comm == emx_core::STAT_THREAD))?;
        let own_pid = status.nspid.and_then(|mut ids| ids.pop()).map_or(pid, |own| own as u32);
        Some(Self { pid, own_pid, thread: format!("/proc/{pid}/task/{}", thread.tid).into() })
    }

    /// Opened at each use, since it holds a descriptor.
    fn thread(&self) -> Option<Process> {
        Process::new_with_root(self.thread.clone()).ok()
    }

    /// The kernel's letter for the answering thread's state. `None` once it has ended.
    pub fn state(&self) -> Option<char> {
        Some(self.thread()?.stat().ok()?.state).filter(|state| !"ZX".contains(*state))
    }

    /// Only the name: arguments may hold an address, and with it a secret.
    pub fn command(&self) -> String {
        let stat = Process::new(self.pid as i32).and_then(|process| process.stat());
        stat.map(|stat| crate::show::escaped(&stat.comm)).unwrap_or_default()
    }

    pub fn rank(&self) -> Option<u32> {
        let environment = self.thread()?.environ().ok()?;
        RANK_VARIABLES.iter().find_map(|name| environment.get(OsStr::new(name)))?.to_str()?.parse().ok()
    }

    pub fn network_namespace(&self) -> Option<u64> {
        fs::metadata(self.thread.join("ns/net")).ok().map(|namespace| namespace.ino())
    }

    /// How many datagrams the kernel has dropped at the sockets on `port`.
    pub fn udp_drops(&self, port: u16) -> Option<u64> {
        emx_link::udp::kernel_drops(&self.pid.to_string(), port)
    }
}
