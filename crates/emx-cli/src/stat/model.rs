//! What `emx stat` knows. These types are its JSON, which docs/tools.md describes.

use std::collections::HashMap;
use std::ops::Deref;
use std::time::Duration;

use emx_core::report;
pub use emx_core::report::{Counts, Path, Peer, Queue};
use serde::Serialize;

use super::waits::{self, Wait};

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
#[derive(Default, Serialize)]
pub struct Inside {
    #[serde(skip)]
    pub id: String,
    #[serde(skip)]
    pub rounds: u64,
    #[serde(skip)]
    pub asleep: bool,
    pub activity: Option<Activity>,
    pub messages_per_second: Option<f64>,
    pub bytes_per_second: Option<f64>,
    pub dropped_by_kernel: Option<u64>,
    #[serde(flatten)]
    pub told: report::Endpoint,
}

impl Deref for Inside {
    type Target = report::Endpoint;

    fn deref(&self) -> &report::Endpoint {
        &self.told
    }
}

impl Inside {
    pub fn counter(&self, name: &str) -> u64 {
        self.counters.get(name).copied().unwrap_or(0)
    }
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
