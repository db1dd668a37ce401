//! One job's commands over emx and over TCP, for `emx compare`.

use std::ffi::OsString;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::job::Job;
use super::launcher::Launcher;
use super::plan::Plan;
use super::{KEY_FILE, forward, plan, sets_key, tcp};

pub struct Ways {
    job: Job,
    emx: Plan,
    tcp: Plan,
}

impl Ways {
    pub fn of(command: Vec<OsString>) -> Result<Self> {
        let (settings, job) = (emx_core::Settings::from_env()?, Job::examine(command));
        ensure!(
            settings.key_file.is_none() && !sets_key(&job),
            "{KEY_FILE} is set, and the runs over TCP would not be encrypted; compare without it"
        );
        ensure!(
            job.line.kind() != Some(Launcher::Sbatch),
            "sbatch does not wait for its job; put `emx compare` before the launcher, inside the script"
        );
        let emx = plan(&job, None, false, true).context("this job cannot run over emx")?;
        let mut tcp = Plan::new(&tcp::variables(), &job.line);
        // Only ranks that load emx all the same heed it, and so give themselves away.
        tcp.exported.push((super::STATS.into(), super::REPORT.into()));
        forward(&job, &mut tcp);
        Ok(Self { job, emx, tcp })
    }

    pub fn over_emx(&self) -> Result<Command> {
        self.emx.command(&self.job.line)
    }

    pub fn over_tcp(&self) -> Result<Command> {
        self.tcp.command(&self.job.line)
    }
}
