//! What a lookup is for, and the errors that it can end in.

use std::sync::Arc;
use std::time::Duration;

use emx_wire::lookup::{Reject, SHARED_PORT, port_of};

use super::sockets::Sockets;
use super::way::Way;
use super::{Failure, Host, Target};
use crate::Error;
use crate::user_key::PLACE;

const SHARE: &str = "set EMX_ALLOW at both ends, or give both the same EMX_KEY_FILE";
const SAME_KEY: &str = "EMX_KEY_FILE must name the same key at both ends";

#[derive(Clone, Debug)]
pub(super) struct Query {
    pub host: Host,
    /// Its number and service id. `None` looks only for the board.
    pub listener: Option<(u16, u32)>,
    pub timeout: Option<Duration>,
    /// As [`Target::patient`].
    pub patient: bool,
}

impl From<Target> for Query {
    fn from(Target { host, number, service, timeout, patient }: Target) -> Self {
        Self { host, listener: Some((number, service)), timeout, patient }
    }
}

impl Query {
    pub fn number(&self) -> Option<u16> {
        self.listener.map(|(number, _)| number)
    }

    /// The UDP port that its seeks go to.
    pub fn port(&self) -> u16 {
        self.number().map_or(SHARED_PORT, port_of)
    }

    fn text(&self, why: &str) -> Arc<str> {
        match self.number() {
            Some(number) => format!("cannot connect to endpoint {number} of {}: {why}", self.host).into(),
            None => format!("cannot find {}: {why}", self.host).into(),
        }
    }

    pub fn error(&self, failure: Failure, why: &str) -> Error {
        Error::Connect(failure, self.text(why))
    }

    pub fn host_not_found(&self, why: &str) -> Error {
        self.error(Failure::HostNotFound, why)
    }

    pub fn no_listener(&self) -> Error {
        match self.listener {
            Some(_) => self.error(Failure::NoSuchEndpoint, "nothing listens there under that number"),
            None => self.host_not_found("nothing listens there"),
        }
    }

    pub fn no_route(&self, sockets: &Sockets) -> Error {
        self.host_not_found(&format!("no route that EMX_LINKS and EMX_INTERFACES allow leads there{}", cause(sockets)))
    }

    /// `is_sought`: whether the listener is known to be on the host that is sought.
    pub fn rejected(&self, (way, is_sought): (Way, bool), why: Reject, sockets: &Sockets) -> Error {
        let reason = match why {
            Reject::KeyWanted => format!("has a key file, and this endpoint has none; {SAME_KEY}"),
            Reject::NoKey => format!("has no key file, and this endpoint has one; {SAME_KEY}"),
            Reject::OtherKey => format!("has another key file; {SAME_KEY}"),
            Reject::Network => "takes no callers from this network; see EMX_ALLOW and EMX_INTERFACES there".into(),
            Reject::NoUserKey => format!("could not load its user's key, {PLACE}, and says why on its standard error"),
            Reject::Stranger | Reject::OtherUser if way == Way::Local => {
                format!("is another user's; to meet other users of this host, {SHARE}")
            }
            Reject::Stranger | Reject::OtherUser => {
                format!(
                    "is not known to be this user's: {}; if it is another user's, {SHARE}",
                    how_to_share_key(sockets)
                )
            }
        };
        let text = format!("{} {reason}", listener_at(way, is_sought));
        match why {
            Reject::KeyWanted | Reject::NoKey | Reject::OtherKey => Error::Incompatible(self.text(&text)),
            _ => self.error(Failure::Denied, &text),
        }
    }

    pub fn incompatible(&self, (way, is_sought): (Way, bool), version: u8) -> Error {
        Error::Incompatible(self.text(&format!("{} {}", listener_at(way, is_sought), other_version(version))))
    }

    /// Only a broadcast was left. `was_sent`: whether any interface took it.
    pub fn not_on_lan(&self, was_sent: bool, sockets: &Sockets) -> Error {
        let dns = if self.host.as_nic().is_some() { "" } else { "DNS gives no address that can be reached, and " };
        if !was_sent {
            return self.host_not_found(&format!("{dns}no interface can broadcast{}", cause(sockets)));
        }
        // A listener on a wire with IP sends no reject for a frame, so the user's key may be the cause.
        let may_be_key = !sockets.network.topology.is_addressed() && !sockets.has_key_file();
        let hint = if may_be_key { format!("; {}", how_to_share_key(sockets)) } else { String::new() };
        self.host_not_found(&format!("{dns}no listener on the LAN answers for that host{hint}"))
    }

    /// With no `ways`, it is DNS that was waited for.
    pub fn timed_out(&self, ways: impl Iterator<Item = Way>, waited: Duration) -> Error {
        let seconds = (waited.as_secs_f64() * 100.0).round() / 100.0;
        let why = match &*ways.map(|way| way.to_string()).collect::<Vec<_>>().join(", ") {
            "" => format!("DNS has not answered in {seconds} s"),
            ways => format!(
                "no answer has come from {ways} in {seconds} s; check that it runs, with the same release of emx, and \
                 that no firewall blocks UDP port {}",
                self.port()
            ),
        };
        self.error(Failure::TimedOut, &why)
    }
}

/// The rest of a sentence that begins with the other end.
pub(super) fn other_version(version: u8) -> String {
    let own = emx_wire::VERSION;
    format!("speaks wire version {version}, and this emx speaks version {own}; run the same emx on every host")
}

fn how_to_share_key(sockets: &Sockets) -> String {
    match sockets.user_key() {
        Ok(user) => format!(
            "where the two hosts share no home folder, copy {PLACE} from there to {:?} here, as with `scp -p`",
            user.path
        ),
        Err(error) => error.to_string(),
    }
}

fn cause(sockets: &Sockets) -> String {
    sockets.open_error.as_ref().map(|error| format!(" ({error})")).unwrap_or_default()
}

fn listener_at(way: Way, is_sought: bool) -> String {
    match is_sought {
        true => format!("the listener ({way})"),
        false => format!("no listener answers for that host, and one that may be on it ({way})"),
    }
}
