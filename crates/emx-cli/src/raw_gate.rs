//! `emx raw-gate`: the service that gives ordinary users raw frames.

use std::io::Write;
use std::os::fd::AsFd;
use std::process::ExitCode;

use anyhow::{Context, Result};
use emx_gate::Gate;
use nix::unistd::Group;

/// The group that the gate serves by default.
pub const GROUP: &str = "emx";

#[derive(clap::Args)]
#[command(after_help = "\
Run it as root on every host, or `systemctl enable --now emx-raw-gate`. Programs find it by themselves.
It serves the members of one group.
The kernel lets each send only emx's frames, under its own port, and receive only those for that port.
It needs Linux 5.10, and runs until it is told to stop.")]
pub struct Args {
    /// The group to serve, by name or number
    #[arg(long, short, default_value = GROUP)]
    group: String,
    /// Serve only this interface; may be repeated [default: all Ethernet interfaces, and lo]
    #[arg(long, short, value_name = "NAME")]
    interface: Vec<String>,
}

fn group_id(name: &str) -> Result<u32> {
    let group = Group::from_name(name).with_context(|| format!("cannot look up the group {name:?}"))?;
    // The largest number stands for "no change" in `chown`.
    let id = group.map(|group| group.gid.as_raw()).or_else(|| name.parse().ok()).filter(|&id| id != u32::MAX);
    id.with_context(|| {
        format!("there is no group {name:?}; make it with `groupadd --system`, or name another with --group")
    })
}

pub fn run(args: Args) -> Result<ExitCode> {
    // Unlike `eprintln!`, this does not end the service when its terminal has gone.
    let tell = |line: &str| _ = writeln!(std::io::stderr(), "emx: {line}");
    let stop = emx_gate::stop_signals().context("cannot wait for signals")?;
    let mut gate = Gate::open(group_id(&args.group)?, args.interface.clone())?;
    let present = emx_link::interfaces::list()?;
    for name in args.interface {
        if !present.iter().any(|interface| interface.name == name && interface.mac.is_some() && !interface.enslaved) {
            tell(&format!("{name} will be served once it is an Ethernet interface, up, and in no bond or bridge"));
        }
    }
    tell("the gate is open");
    gate.serve(stop.as_fd(), tell);
    Ok(ExitCode::SUCCESS)
}
