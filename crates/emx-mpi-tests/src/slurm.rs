//! A Slurm cluster of the two hosts. Its daemons end with them.

use std::path::{Path, PathBuf};

use crate::{Hosts, Ran, built, installed};

/// A controller on host `a`, and both hosts as nodes.
pub struct Slurm<'a> {
    hosts: &'a Hosts,
    /// For the daemons' files, and the working folder of commands.
    pub folder: PathBuf,
}

impl<'a> Slurm<'a> {
    /// `None` where the test must be skipped.
    pub fn new(hosts: &'a Hosts) -> Option<Self> {
        installed("/usr/sbin/slurmctld", "slurmctld")?;
        installed("/usr/sbin/slurmd", "slurmd")?;
        // A socket's path is short.
        let slurm = Self { hosts, folder: std::env::temp_dir().join(format!("emx-slurm-{}", std::process::id())) };
        std::fs::create_dir(&slurm.folder).expect("the temporary folder is writable");
        std::fs::write(slurm.folder.join("slurm.conf"), configuration(&slurm.folder)).expect("it was just made");
        // The hosts have no cgroups, and slurmd would fail in looking for their version.
        std::fs::write(slurm.folder.join("cgroup.conf"), "CgroupPlugin=cgroup/v1\n").expect("it was just made");
        let await_nodes = "until [ \"$(sinfo -ho %t)\" = idle ]; do sleep 0.1; done";
        for (host, command) in [("a", "/usr/sbin/slurmctld"), ("a", NODE), ("b", NODE), ("a", await_nodes)] {
            let ran = slurm.on(host, command);
            ran.check(ran.succeeded, "Slurm starts");
        }
        Some(slurm)
    }

    /// Runs a shell command on host `a`, with `emx` on `PATH` and `EMX_STATS` set.
    pub fn run(&self, command: &str) -> Ran {
        self.on("a", &format!("export PATH='{}':$PATH EMX_STATS=1; {command}", built().folder.display()))
    }

    fn on(&self, host: &str, script: &str) -> Ran {
        let mut command = self.hosts.on(host);
        command.env("SLURM_CONF", self.folder.join("slurm.conf")).current_dir(&self.folder);
        Ran::new(command.args(["bash", "-ec", script]))
    }
}

const NODE: &str = "mkdir $HOSTNAME; /usr/sbin/slurmd";

/// It needs no authentication, since only the two hosts can reach it.
fn configuration(folder: &Path) -> String {
    let folder = folder.display();
    format!(
        "ClusterName=emx
SlurmctldHost=host-a
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/pgid
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
TmpFS=/dev/shm
StateSaveLocation={folder}
SlurmctldPidFile={folder}/controller.pid
SlurmctldLogFile={folder}/controller.log
SlurmdSpoolDir={folder}/%n
SlurmdPidFile={folder}/%n.pid
SlurmdLogFile={folder}/%n.log
NodeName=host-a,host-b CPUs=2
PartitionName=all Nodes=ALL Default=YES
"
    )
}

impl Drop for Slurm<'_> {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir_all(&self.folder);
    }
}
