//! What an endpoint tells `emx stat`. These types are part of its JSON, which `docs/tools.md` describes.
//!
//! A process may run another release of emx, so what it leaves out has a default. Nothing here may hold a secret, a
//! token or a payload.
#![expect(missing_docs, reason = "docs/tools.md describes each field")]

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub type Counts = BTreeMap<String, u64>;

/// What is in a process's mailbox. Unless it is an answer, its endpoints have only ids.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Post {
    pub answer: bool,
    pub endpoints: Vec<Posted>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Posted {
    pub id: String,
    /// The application's rounds of progress.
    pub rounds: u64,
    pub asleep: bool,
    #[serde(flatten)]
    pub endpoint: Endpoint,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Endpoint {
    pub port: Option<u16>,
    pub listener: Option<u16>,
    pub links: Vec<String>,
    pub encrypted: bool,
    pub closing: bool,
    pub counters: Counts,
    pub receives_from_any: Queue,
    pub unexpected_messages: u64,
    pub unexpected_bytes: u64,
    pub unexpected_max: u64,
    pub copied_bytes: u64,
    pub completions_unread: u64,
    pub peers: Vec<Peer>,
    pub strangers: Vec<Stranger>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Queue {
    pub count: u64,
    pub oldest: Vec<Entry>,
}

impl Queue {
    /// So many of the oldest are described.
    const SHOWN: usize = 3;

    pub(crate) fn push(&mut self, tag: u64, ignore: Option<u64>, bytes: u64) {
        self.count += 1;
        if self.oldest.len() < Self::SHOWN {
            let hex = |bits| format!("{bits:#x}");
            self.oldest.push(Entry { tag: hex(tag), ignore: ignore.map(hex), bytes });
        }
    }
}

/// A receive, or an unexpected message. Tags are text, since JSON's readers round 64 bits.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Entry {
    pub tag: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ignore: Option<String>,
    pub bytes: u64,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Peer {
    pub id: String,
    pub host: Option<String>,
    pub state: String,
    pub error: Option<String>,
    pub silent_ms: u64,
    pub receives: Queue,
    pub unexpected: Queue,
    pub receives_under_way: u64,
    pub sends_queued: u64,
    pub sends_unmatched: u64,
    pub sends_under_way: u64,
    pub accesses_unanswered: u64,
    pub backlog_bytes: u64,
    pub credit_bytes: u64,
    pub paths: Vec<Path>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Path {
    pub link: String,
    pub route: String,
    pub state: String,
    pub bytes_sent: u64,
    pub bytes_received: u64,
    pub round_trip_ns: Option<u64>,
    pub round_trip_min_ns: Option<u64>,
    pub resends: u64,
    pub drops: Counts,
    pub in_flight_bytes: u64,
    pub window_bytes: Option<u64>,
    pub packet_bytes: Option<u64>,
    pub batches: bool,
}

/// Drops from a route that is no peer's.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Stranger {
    pub route: String,
    pub drops: Counts,
}
