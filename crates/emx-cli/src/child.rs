//! Runs a job as a child process and reads its standard error, while signals reach it as if it ran in emx's place.

use std::io::{self, PipeReader, Read};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitCode, ExitStatus};

use anyhow::{Context, Result};
use nix::sys::signal::{SigSet, SigmaskHow, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// Those that end a job, and those that launchers hand on to their ranks.
const FORWARDED: [Signal; 6] =
    [Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM, Signal::SIGUSR1, Signal::SIGUSR2];
/// The `si_code` of a signal from a terminal, which has sent the child the same.
const SI_KERNEL: i32 = 0x80;
const PAUSE: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };
/// What a pipe can hold. A process that the job left behind may go on writing for ever.
const PIPE_MAX: usize = 1 << 20;

pub struct Ended {
    pub status: ExitStatus,
    /// Whether this process was asked to end meanwhile.
    pub interrupted: bool,
}

impl Ended {
    /// As a shell gives it.
    pub fn code(&self) -> ExitCode {
        ExitCode::from(self.status.code().or(self.status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8)
    }
}

/// `read` is given what the child writes, and nothing at each pause. With `merged`, that includes its standard output.
pub fn run(mut command: Command, merged: bool, read: impl FnMut(&[u8])) -> Result<Ended> {
    let (pipe, writer) = io::pipe()?;
    if merged {
        command.stdout(writer.try_clone()?);
    }
    let signals: SigSet = FORWARDED.into_iter().chain([Signal::SIGCHLD]).collect();
    let caught = SignalFd::with_flags(&signals, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
    let mask = signals.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    // SAFETY: setting the mask is one system call, which is allowed between a fork and an exec.
    unsafe { command.pre_exec(move || Ok(mask.thread_set_mask()?)) };
    let child = command.stderr(writer).spawn().with_context(|| format!("cannot run {:?}", command.get_program()));
    let ended = child.and_then(|child| attend(child, pipe, &caught, read));
    mask.thread_set_mask()?;
    ended
}

/// The command still holds the pipe's other end, so the pipe never reads as closed.
fn attend(mut child: Child, mut pipe: PipeReader, signals: &SignalFd, mut read: impl FnMut(&[u8])) -> Result<Ended> {
    let (mut buffer, mut interrupted) = (vec![0; PIPE_MAX], false);
    loop {
        let status = child.try_wait()?;
        let mut fds = [PollFd::new(&pipe, PollFlags::IN), PollFd::new(signals, PollFlags::IN)];
        let timeout = if status.is_some() { Timespec::default() } else { PAUSE };
        rustix::io::retry_on_intr(|| poll(&mut fds, Some(&timeout)))?;
        let len = if fds[0].revents().is_empty() { 0 } else { pipe.read(&mut buffer)? };
        read(&buffer[..len]);
        while let Some(info) = signals.read_signal()? {
            let signal = Signal::try_from(info.ssi_signo.cast_signed())?;
            interrupted |= FORWARDED[..4].contains(&signal);
            if signal != Signal::SIGCHLD && info.ssi_code != SI_KERNEL && status.is_none() {
                kill(Pid::from_raw(child.id().cast_signed()), signal)?;
            }
        }
        if let Some(status) = status {
            return Ok(Ended { status, interrupted });
        }
    }
}
