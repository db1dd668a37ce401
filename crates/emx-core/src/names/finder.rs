//! Runs any number of searches over one set of sockets, without blocking.

use std::collections::HashMap;
use std::io;
use std::time::{Duration, Instant};

use emx_proto::Key;

use super::query::Query;
use super::search::{Found, Search};
use super::sockets::{Sockets, random};
use crate::{Error, Settings, key_file};

/// How long to leave searches alone, the youngest of which is `age` old. Most end within a round trip.
pub(super) fn pause(age: Duration) -> Duration {
    (age / 8).clamp(Duration::from_micros(50), Duration::from_millis(10))
}

pub(super) fn refused(error: io::Error) -> Error {
    Error::Unreachable(format!("cannot look a name up: {error}").into())
}

pub(super) struct Finder {
    pub sockets: Sockets,
    searches: HashMap<u64, Search>,
}

impl Finder {
    pub fn open(settings: &Settings, key: Option<Key>) -> Result<Self, Error> {
        Ok(Self { sockets: Sockets::open(settings, key).map_err(refused)?, searches: HashMap::new() })
    }

    /// For use without an endpoint.
    pub fn standalone(settings: &Settings) -> Result<Self, Error> {
        let key = settings.key_file.as_deref().map(key_file::read).transpose();
        Self::open(settings, key.map_err(|error| Error::Incompatible(error.to_string().into()))?)
    }

    /// Returns the search's ticket, which only those who see its packets can know.
    pub fn start(&mut self, query: Query) -> Result<u64, Error> {
        let (ticket, now) = (u64::from_ne_bytes(random().map_err(refused)?), Instant::now());
        let mut search = Search::new(query, ticket, &self.sockets, now).map_err(refused)?;
        search.advance(&mut self.sockets, now);
        self.searches.insert(ticket, search);
        Ok(ticket)
    }

    pub fn advance(&mut self) {
        // Whatever had come by now is read before anything is given up for lateness.
        let now = Instant::now();
        self.sockets.network.refresh();
        for (ticket, way, reply) in self.sockets.read() {
            if let Some(search) = self.searches.get_mut(&ticket) {
                search.on_reply(way, reply, &mut self.sockets, now);
            }
        }
        self.searches.values_mut().for_each(|search| search.advance(&mut self.sockets, now));
    }

    /// Removes the search if it has ended.
    pub fn take(&mut self, ticket: u64) -> Option<Result<Found, Error>> {
        let result = self.searches.get_mut(&ticket)?.result.take()?;
        self.cancel(ticket);
        Some(result)
    }

    pub fn cancel(&mut self, ticket: u64) {
        self.searches.remove(&ticket);
    }

    /// One search, to its end.
    pub fn run(&mut self, query: Query) -> Result<Found, Error> {
        let (began, ticket) = (Instant::now(), self.start(query)?);
        loop {
            if let Some(result) = self.take(ticket) {
                return result;
            }
            self.sockets.sleep(pause(began.elapsed()));
            self.advance();
        }
    }
}
