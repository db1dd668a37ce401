//! Names: listening under one, and looking one up. `docs/names.md` is the manual.
//!
//! A lookup only turns a name into an address, and the usual handshake follows. It has
//! sockets of its own, so messages pay nothing for it. At the listener, the `responder` thread answers.
//! At the caller, a `finder` runs each `search`, for an endpoint's `calls` or for the blocking
//! functions here.

mod cache;
mod calls;
mod dns;
mod finder;
mod host;
mod query;
mod responder;
mod search;
mod sockets;
mod survey;
mod way;

use std::io;
use std::time::Duration;

pub use emx_link::interfaces::host_name;
pub use emx_proto::Failure;
pub use emx_wire::Mac;
pub use emx_wire::lookup::{NameRecord, Reject, SHARED_PORT, port_of};

pub(crate) use self::calls::Names;
use self::finder::Finder;
pub use self::host::Host;
use self::query::Query;
pub use self::survey::{Listed, survey};
use self::way::Network;
use crate::{Address, Error, Settings};

/// The name that an endpoint is to listen under.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Listen {
    /// `None` answers to every board of the host.
    pub board: Option<u8>,
    /// `None` takes the lowest that is free on the host.
    pub number: Option<u16>,
    /// Its service id, which callers must give too.
    pub service: u32,
}

/// Why an endpoint cannot listen.
#[derive(Debug, thiserror::Error)]
pub enum ListenError {
    /// The number, or its port, is taken.
    #[error("{0}")]
    Busy(String),
    /// The host has no such board.
    #[error("{0}")]
    NoBoard(String),
    /// The system refused something.
    #[error("cannot listen: {0}")]
    System(#[from] io::Error),
}

/// A listener to connect to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    /// Its host, and perhaps its board.
    pub host: Host,
    /// Its number.
    pub number: u16,
    /// Its service id.
    pub service: u32,
    /// With `None`, a host that is there and silent is asked for ever.
    pub timeout: Option<Duration>,
    /// Whether to go on until the timeout while the host or the listener is not there.
    pub patient: bool,
}

/// An interface that names can refer to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Board {
    /// The kernel's name for it.
    pub name: String,
    /// Its Ethernet address, or one that is made up where it has none. Never zero.
    pub nic: Mac,
}

/// A board of some host, by both its names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    /// What the host calls itself.
    pub host: String,
    /// The board's number there.
    pub board: u8,
    /// Its NIC id.
    pub nic: Mac,
}

/// This host's boards, of which there is at least one.
pub fn boards(settings: &Settings) -> io::Result<Vec<Board>> {
    Ok(Network::open(settings)?.topology.boards())
}

/// Finds a board by either of its names. One of another host takes a listener there, which is waited for.
pub fn identify(settings: &Settings, host: &Host, timeout: Duration) -> Result<Identity, Error> {
    if let Some(cached) = host.as_nic().and_then(cache::get) {
        return Ok(cached.identity);
    }
    let query = Query { host: host.clone(), listener: None, timeout: Some(timeout), patient: true };
    Ok(Finder::standalone(settings)?.run(query)?.identity)
}

/// The address of a listener, confined to the network that it was found on. It blocks.
pub fn resolve(settings: &Settings, target: &Target) -> Result<Address, Error> {
    Finder::standalone(settings)?.run(target.clone().into())?.address()
}
