//! Asks the system's resolver, which blocks, on a thread of its own.

use std::io;
use std::net::SocketAddr;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use dns_lookup::{AddrInfoHints, LookupErrorKind};
use emx_link::wait;

/// A resolver that has failed is asked again after this long.
const RETRY: Duration = Duration::from_millis(500);

pub(super) enum Dns {
    Due(String, Instant),
    Asking(String, JoinHandle<io::Result<Vec<SocketAddr>>>),
    Done,
}

impl Dns {
    pub fn is_asking(&self) -> bool {
        matches!(self, Self::Asking(..))
    }

    /// Each outcome, once. No addresses mean "no such name".
    pub fn poll(&mut self, now: Instant) -> Option<io::Result<Vec<SocketAddr>>> {
        let (name, outcome) = match std::mem::replace(self, Self::Done) {
            Self::Due(name, at) if now >= at => {
                let asked = name.clone();
                match wait::spawn("emx-resolver", move || addresses_of(&asked)) {
                    Ok(thread) => {
                        *self = Self::Asking(name, thread);
                        return None;
                    }
                    Err(error) => (name, Err(error)),
                }
            }
            Self::Asking(name, thread) if thread.is_finished() => {
                (name, thread.join().unwrap_or_else(|_| Err(io::ErrorKind::Other.into())))
            }
            unchanged => {
                *self = unchanged;
                return None;
            }
        };
        if outcome.is_err() {
            *self = Self::Due(name, now + RETRY);
        }
        Some(outcome)
    }
}

/// Unlike the standard library's call, this tells "no such name" from "no answer".
fn addresses_of(name: &str) -> io::Result<Vec<SocketAddr>> {
    let hints = AddrInfoHints { socktype: libc::SOCK_DGRAM, ..AddrInfoHints::default() };
    match dns_lookup::getaddrinfo(Some(name), None, Some(hints)) {
        Ok(entries) => entries.map(|entry| Ok(entry?.sockaddr)).collect(),
        Err(error) if matches!(error.kind(), LookupErrorKind::NoName | LookupErrorKind::NoData) => Ok(Vec::new()),
        Err(error) => Err(error.into()),
    }
}
