//! What `emx stat` knows. These types are its JSON, which docs/tools.md describes.
//!
//! A process may run another release of emx, so what it leaves out has a default.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::waits::{self, Wait};

pub type Counts = BTreeMap<String, u64>;

#[derive(Serialize)]
pub struct Survey {
    pub processes: Vec<Process>,
    pub waits: Vec<Wait>,
    /// The endpoints that are blocked, and wait for one another.
    pub circle: Vec<String>,
}

impl Survey {
    pub fn of(processes: Vec<Process>) -> Self {
        let waits = waits::find(&processes);
        Self { circle: waits::circle(&processes, &waits), processes, waits }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    #[default]
    Running,
    Stopped,
    /// It has not answered in time.
    Silent,
    /// The kernel does not let this user look.
    Hidden,
}

#[derive(Default, Serialize)]
pub struct Process {
    pub pid: u32,
    pub command: String,
    pub rank: Option<u32>,
    pub network_namespace: Option<u64>,
    pub state: State,
    pub endpoints: Vec<Endpoint>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Activity {
    Polling,
    Sleeping,
    Away,
}

#[derive(Default, Serialize)]
pub struct Endpoint {
    pub id: String,
    #[serde(flatten)]
    pub inside: Option<Inside>,
}

/// What only a process that answers can tell.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Inside {
    #[serde(skip_serializing)]
    pub id: String,
    #[serde(skip_serializing)]
    pub rounds: u64,
    #[serde(skip_serializing)]
    pub asleep: bool,
    #[serde(skip_deserializing)]
    pub activity: Option<Activity>,
    pub messages_per_second: Option<f64>,
    pub bytes_per_second: Option<f64>,
    pub port: Option<u16>,
    pub listener: Option<u16>,
    pub links: Vec<String>,
    pub encrypted: bool,
    pub closing: bool,
    pub counters: Counts,
    pub dropped_by_kernel: Option<u64>,
    pub receives_from_any: Queue,
    pub unexpected_messages: u64,
    pub unexpected_bytes: u64,
    pub unexpected_max: u64,
    pub copied_bytes: u64,
    pub completions_unread: u64,
    pub peers: Vec<Peer>,
    pub strangers: Vec<Stranger>,
}

impl Inside {
    pub fn counter(&self, name: &str) -> u64 {
        self.counters.get(name).copied().unwrap_or(0)
    }
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Queue {
    pub count: u64,
    pub oldest: Vec<Entry>,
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

/// Every endpoint whose process has answered.
pub fn insides(processes: &[Process]) -> impl Iterator<Item = (&Process, &Inside)> {
    processes
        .iter()
        .flat_map(|process| process.endpoints.iter().filter_map(move |each| Some((process, each.inside.as_ref()?))))
}

/// Fills in what only the difference from an earlier look can tell.
pub fn compare(processes: &mut [Process], earlier: &[Process], elapsed: Duration) {
    let earlier: HashMap<&str, &Inside> = insides(earlier).map(|(_, inside)| (inside.id.as_str(), inside)).collect();
    for now in processes.iter_mut().flat_map(|process| &mut process.endpoints).filter_map(|each| each.inside.as_mut()) {
        let Some(before) = earlier.get(now.id.as_str()) else { continue };
        let rate = |names: [&str; 2]| {
            let more: f64 =
                names.iter().map(|name| now.counter(name).saturating_sub(before.counter(name)) as f64).sum();
            Some(more / elapsed.as_secs_f64())
        };
        (now.messages_per_second, now.bytes_per_second) =
            (rate(["messages_sent", "messages_received"]), rate(["bytes_sent", "bytes_received"]));
        now.activity = Some(match now.rounds != before.rounds {
            _ if now.asleep => Activity::Sleeping,
            true => Activity::Polling,
            false => Activity::Away,
        });
    }
}
