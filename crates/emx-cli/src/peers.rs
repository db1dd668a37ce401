//! `emx peers`: lists the endpoints that listen under a name.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use emx_core::Settings;
use emx_core::names::{self, Host, Listed, Reject};
use serde::Serialize;

use crate::{arguments, show};

#[derive(clap::Args)]
#[command(after_help = "\
Without HOST it asks this host, and broadcasts on the interfaces that EMX_INTERFACES allows. MPI ranks do not listen \
under a name, so they are not listed: see `emx stat`.

The exit status is 0 if any listener replied, and 1 if none did.")]
pub struct Args {
    /// Ask only this host: a name, an IP address or a NIC id
    host: Option<Host>,
    /// How long to wait for replies [default: 0.3, or 3 to find HOST]
    #[arg(long, value_name = "SECONDS", value_parser = arguments::seconds(0.0))]
    timeout: Option<Duration>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Peers {
    listeners: Vec<Listener>,
}

#[derive(Serialize)]
struct Listener {
    host: Option<String>,
    board: Option<u8>,
    nic_id: Option<String>,
    endpoint: u16,
    ways: Vec<String>,
    /// Why it does not tell its name.
    refusal: Option<&'static str>,
}

impl From<Listed> for Listener {
    fn from(Listed { number, name, ways }: Listed) -> Self {
        let refusal = name.as_ref().err().map(|why| match why {
            Reject::KeyWanted => "needs EMX_KEY_FILE",
            Reject::NoKey => "has no key file",
            Reject::OtherKey => "has another key file",
            Reject::Network => "does not allow this network",
            Reject::OtherUser | Reject::Stranger => "has another user, or another ~/.emx/user-key",
            Reject::NoUserKey => "cannot load ~/.emx/user-key",
        });
        let (host, card) = name.ok().unzip();
        let (board, nic_id) = card.map(|card| (card.board, card.nic.to_string())).unzip();
        Self { host, board, nic_id, endpoint: number, ways, refusal }
    }
}

pub fn run(Args { host, timeout, json }: Args) -> Result<ExitCode> {
    let (to_find, to_reply) = timeout.map_or((Duration::from_secs(3), Duration::from_millis(300)), |it| (it, it));
    let settings = Settings::from_env()?;
    settings.interfaces.check()?;
    let listed = names::survey(&settings, host.as_ref().map(|host| (host, to_find)), to_reply)?;
    let peers = Peers { listeners: listed.into_iter().map(Listener::from).collect() };
    show::report(&peers, json, table)?;
    if peers.listeners.is_empty() {
        eprintln!("emx: no listener replied; `emx ping --listen` starts one");
        return Ok(ExitCode::FAILURE);
    }
    Ok(ExitCode::SUCCESS)
}

fn table(Peers { listeners }: &Peers) -> String {
    let row = |it: &Listener| {
        let name = it.host.as_ref().zip(it.board).map(|(host, board)| format!("{host}:{board}"));
        let name = name.unwrap_or_else(|| format!("({})", it.refusal.unwrap_or_default()));
        [name, it.endpoint.to_string(), show::list(&it.nic_id), show::list(&it.ways)]
    };
    match listeners.is_empty() {
        true => String::new(),
        false => show::columns("", ["HOST:BOARD", "ENDPOINT", "NIC ID", "REPLIED FROM"], listeners.iter().map(row)),
    }
}
