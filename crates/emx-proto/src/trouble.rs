//! What can go wrong with a peer, and how the user is told.

use std::time::Duration;

use emx_wire::{Address, Mismatch, VERSION};

use crate::Error;

#[derive(Clone, Copy)]
pub(crate) enum Trouble {
    /// No link leads to its address.
    NoLink(Address),
    /// It has turned this end away, for its wire version or its key.
    Version(u8),
    Key(Mismatch),
    /// It has answered no hello for this long.
    Unanswered(Duration),
    /// It has been met, and then silent for this long.
    Silent(Duration),
    /// It answers, and has taken nothing for this long since this end closed.
    Deaf(Duration),
    /// Its host says that it is not there, before it was met or after.
    Absent,
    Gone,
    Closed,
    /// It has given this end up.
    Reset,
    /// Sends have long been waiting for its credit.
    Blocked,
}

impl Trouble {
    /// Whether one end has only given the other up, which may come back.
    pub fn is_timeout(self) -> bool {
        matches!(self, Self::Unanswered(_) | Self::Silent(_) | Self::Deaf(_) | Self::Reset)
    }

    /// What operations fail with, where it ends the session with the peer called `name`.
    pub fn error(self, name: &str) -> Error {
        let text = self.text(name);
        match self {
            Self::Closed => Error::PeerClosed(text.into()),
            Self::Version(_) | Self::Key(_) => Error::Incompatible(text.into()),
            Self::Unanswered(_) | Self::Silent(_) | Self::Deaf(_) => {
                Error::Unreachable((text + "; giving up (EMX_PEER_TIMEOUT)").into())
            }
            _ => Error::Unreachable(text.into()),
        }
    }

    pub fn text(self, name: &str) -> String {
        match self {
            Self::NoLink(address) => format!(
                "{name} cannot be reached: no link is allowed at both ends that leads to {address:?}; \
                 check EMX_LINKS and EMX_INTERFACES on both"
            ),
            Self::Version(version) => format!(
                "{name} speaks wire version {version}, and this emx speaks version {VERSION}; run the same emx on every host"
            ),
            Self::Key(mismatch) => crate::greeter::mismatch_text(name, mismatch, false),
            Self::Unanswered(span) => format!(
                "{name} did not answer at any of these addresses within {} s: check that it is running, that it is not \
                 behind NAT, and that no firewall blocks the port (see EMX_PORTS)",
                span.as_secs_f64()
            ),
            Self::Silent(span) => {
                format!("{name} has been silent for {} s: it is stopped, cut off or dead", span.as_secs_f64())
            }
            Self::Deaf(span) => {
                format!("{name} has not taken the last messages to it within {} s of the close", span.as_secs_f64())
            }
            Self::Absent => format!(
                "{name} is not at any of these addresses: it has ended, or a firewall rejects the port (see EMX_PORTS)"
            ),
            Self::Gone => {
                format!("{name} has ended without closing its endpoint: its host says that it is no longer there")
            }
            Self::Closed => format!("{name} has closed its endpoint"),
            Self::Reset => format!("{name} has given this endpoint up, which was silent for its EMX_PEER_TIMEOUT"),
            Self::Blocked => format!(
                "sends to {name} are waiting because it has not posted receives for earlier ones, and no more of those may be \
                 held; raise EMX_UNEXPECTED_MAX at both ends if it never will"
            ),
        }
    }
}
