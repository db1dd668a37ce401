//! The sum of a job's records. These types are the report's JSON, which docs/report.md describes.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use emx_core::record::Record;
use serde::Serialize;

use super::advice::{self, Advice};

pub const LINKS: [&str; 4] = ["udp", "tcp", "raw", "shm"];

#[derive(Default, Serialize)]
pub struct Summary {
    pub version: &'static str,
    pub hosts: usize,
    /// The longest that a rank had emx open.
    pub seconds: f64,
    /// Over all ranks, as a share of their time.
    pub waiting: f64,
    pub messages: u64,
    pub bytes: u64,
    pub sizes: Vec<Size>,
    pub links: BTreeMap<&'static str, u64>,
    pub resends: u64,
    pub ecn_marks: u64,
    pub dropped_by_kernel: u64,
    pub slowest_pair: Option<Pair>,
    pub advice: Vec<Advice>,
    /// Endpoints that were sent to, or that began a record, and whose record did not come whole.
    pub missing: usize,
    pub ranks: Vec<Rank>,
    pub pairs: Vec<Pair>,
}

#[derive(Default, Serialize)]
pub struct Size {
    /// They are longer than half of this.
    pub up_to: u64,
    pub messages: u64,
    pub bytes: u64,
}

#[derive(Default, Serialize)]
pub struct Rank {
    /// As its launcher numbered it.
    pub rank: Option<u32>,
    pub host: String,
    pub seconds: f64,
    pub waiting_seconds: f64,
}

/// One direction between two ranks, which are given by their places in [`Summary::ranks`].
#[derive(Clone, Default, Serialize)]
pub struct Pair {
    pub from: usize,
    pub to: usize,
    pub between_hosts: bool,
    pub messages: u64,
    pub bytes: u64,
    pub resends: u64,
    pub round_trip_min_ns: Option<u64>,
    #[serde(skip)]
    pub packets: u64,
}

/// A record may have any numbers in it.
pub fn total(counts: impl IntoIterator<Item = u64>) -> u64 {
    counts.into_iter().fold(0, u64::saturating_add)
}

fn add(sum: &mut u64, more: u64) {
    *sum = sum.saturating_add(more);
}

pub fn share(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { (part / whole).min(1.0) } else { 0.0 }
}

impl Rank {
    pub fn waiting(&self) -> f64 {
        share(self.waiting_seconds, self.seconds)
    }

    pub fn name(&self) -> String {
        self.rank.map_or_else(|| format!("a process on {}", self.host), |rank| format!("rank {rank} on {}", self.host))
    }
}

impl Summary {
    pub fn of(records: &[Record], damaged: usize) -> Self {
        let (ranks, places) = ranks(records);
        let (pairs, unknown) = pairs(records, &places);
        let counter = |name: &str| total(records.iter().filter_map(|record| record.counters.get(name).copied()));
        let sum = |of: fn(&Rank) -> f64| ranks.iter().map(of).sum::<f64>();
        let (sizes, timed) = (sizes(records), pairs.iter().filter(|pair| pair.round_trip_min_ns.is_some()));
        let summary = Self {
            version: env!("CARGO_PKG_VERSION"),
            hosts: ranks.iter().map(|rank| &rank.host).collect::<BTreeSet<_>>().len(),
            seconds: ranks.iter().map(|rank| rank.seconds).fold(0.0, f64::max),
            waiting: share(sum(|rank| rank.waiting_seconds), sum(|rank| rank.seconds)),
            messages: total(sizes.iter().map(|size| size.messages)),
            bytes: total(sizes.iter().map(|size| size.bytes)),
            sizes,
            links: LINKS.into_iter().map(|link| (link, counter(&format!("{link}_bytes_received")))).collect(),
            resends: counter("resends"),
            ecn_marks: counter("ecn_marks"),
            dropped_by_kernel: total(records.iter().map(|record| record.dropped_by_kernel)),
            slowest_pair: timed.max_by_key(|pair| (pair.between_hosts, pair.round_trip_min_ns)).cloned(),
            advice: Vec::new(),
            missing: unknown.max(damaged),
            ranks,
            pairs,
        };
        Self { advice: advice::find(&summary, records), ..summary }
    }

    pub fn packets(&self) -> u64 {
        total(self.pairs.iter().map(|pair| pair.packets))
    }
}

/// The ranks in order, and each endpoint's place among them. A process may have several endpoints at once, and a
/// script may start a rank several times.
fn ranks(records: &[Record]) -> (Vec<Rank>, HashMap<u64, usize>) {
    let mut ranks: BTreeMap<_, BTreeMap<u32, Vec<&Record>>> = BTreeMap::new();
    for record in records {
        let key = (record.rank.is_none(), record.rank.unwrap_or(record.pid), &record.host);
        ranks.entry(key).or_default().entry(record.pid).or_default().push(record);
    }
    let mut places = HashMap::new();
    let ranks = ranks.iter().enumerate().map(|(place, (&(is_unnumbered, rank, host), processes))| {
        places.extend(processes.values().flatten().map(|record| (record.id, place)));
        let seconds = |of: fn(&Record) -> u64| {
            total(processes.values().filter_map(|records| records.iter().map(|record| of(record)).max())) as f64 / 1e9
        };
        let (seconds, waiting_seconds) = (seconds(|record| record.open_ns), seconds(|record| record.waiting_ns));
        Rank { rank: (!is_unnumbered).then_some(rank), host: host.clone(), seconds, waiting_seconds }
    });
    (ranks.collect(), places)
}

/// Also counts the peers that have no record.
fn pairs(records: &[Record], places: &HashMap<u64, usize>) -> (Vec<Pair>, usize) {
    let (mut pairs, mut unknown) = (BTreeMap::new(), BTreeSet::new());
    for (own, peer) in records.iter().flat_map(|record| record.peers.iter().map(|peer| (places[&record.id], peer))) {
        let Some(&other) = places.get(&peer.id) else {
            unknown.insert(peer.id);
            continue;
        };
        let empty = |from, to| Pair { from, to, between_hosts: peer.is_remote, ..Pair::default() };
        if peer.bytes_fetched > 0 {
            add(&mut pairs.entry((other, own)).or_insert(empty(other, own)).bytes, peer.bytes_fetched);
        }
        if peer.messages > 0 {
            let pair = pairs.entry((own, other)).or_insert(empty(own, other));
            add(&mut pair.messages, peer.messages);
            add(&mut pair.bytes, peer.bytes_sent);
            add(&mut pair.resends, peer.resends);
            add(&mut pair.packets, peer.packets);
            pair.round_trip_min_ns = pair.round_trip_min_ns.into_iter().chain(peer.round_trip_min_ns).min();
        }
    }
    (pairs.into_values().collect(), unknown.len())
}

fn sizes(records: &[Record]) -> Vec<Size> {
    let mut sizes = BTreeMap::new();
    for &(up_to, messages, bytes) in records.iter().flat_map(|record| &record.sizes) {
        let size = sizes.entry(up_to).or_insert(Size { up_to, ..Size::default() });
        add(&mut size.messages, messages);
        add(&mut size.bytes, bytes);
    }
    sizes.into_values().collect()
}
