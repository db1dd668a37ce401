//! Asks the system's resolver, which blocks, on a thread of its own.

use std::io;
use std::net::SocketAddr;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use emx_link::{resolver, wait};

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
                match wait::spawn("emx-resolver", move || resolver::addresses_of(&asked)) {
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
