//! What an endpoint prints as it closes with `EMX_STATS=report`, and `emx run --report` gathers.

use serde::{Deserialize, Serialize};

use crate::report::Counts;

/// Starts each line.
pub const MARK: &str = "emx: report ";
/// Slurm cuts longer lines, and another rank's output may then come between the parts.
pub const LINE_MAX: usize = 1000;
const PIECE_MAX: usize = LINE_MAX - 100;

/// Where MPICH, Open MPI and Slurm put a process's rank.
pub const RANK_VARIABLES: [&str; 4] = ["PMI_RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "SLURM_PROCID"];

/// An endpoint's life, in figures. It has no payload, tag or secret.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Record {
    /// The endpoint's.
    pub id: u64,
    /// The host's name.
    pub host: String,
    /// The process's id.
    pub pid: u32,
    /// As the launcher says.
    pub rank: Option<u32>,
    /// From the open to the close.
    pub open_ns: u64,
    /// The part of that in which the application polled, and nothing came.
    pub waiting_ns: u64,
    /// A power of two, and how many messages and bytes were up to that long and above the power before.
    pub sizes: Vec<(u64, u64, u64)>,
    /// Those that are not zero.
    pub counters: Counts,
    /// What the kernel granted as the UDP socket's buffer, or 0.
    pub udp_buffer: u64,
    /// Datagrams, mostly for a full buffer.
    pub dropped_by_kernel: u64,
    /// Whether some peer was reached only by TCP.
    pub udp_is_blocked: bool,
    /// Whether it wanted raw frames, and may not use them.
    pub lacks_raw: bool,
    /// Those that it sent to.
    pub peers: Vec<Peer>,
}

/// What went to one peer. It is written as a bare list, since a job may have a million of these.
#[derive(Clone, Copy, Default, Deserialize, Serialize)]
#[serde(from = "[u64; 8]", into = "[u64; 8]")]
pub struct Peer {
    /// Its endpoint's.
    pub id: u64,
    /// Whether it is on another host.
    pub is_remote: bool,
    /// Sends, puts, gets and atomics.
    pub messages: u64,
    /// By sends and puts.
    pub bytes_sent: u64,
    /// By gets and atomics.
    pub bytes_fetched: u64,
    /// About how many packets were sent on links that emx itself makes reliable.
    pub packets: u64,
    /// Those that were sent again.
    pub resends: u64,
    /// On its fastest path.
    pub round_trip_min_ns: Option<u64>,
}

impl From<Peer> for [u64; 8] {
    fn from(
        Peer { id, is_remote, messages, bytes_sent, bytes_fetched, packets, resends, round_trip_min_ns }: Peer,
    ) -> Self {
        [id, is_remote.into(), messages, bytes_sent, bytes_fetched, packets, resends, round_trip_min_ns.unwrap_or(0)]
    }
}

impl From<[u64; 8]> for Peer {
    fn from([id, remote, messages, bytes_sent, bytes_fetched, packets, resends, round_trip]: [u64; 8]) -> Self {
        let (is_remote, round_trip_min_ns) = (remote != 0, (round_trip != 0).then_some(round_trip));
        Self { id, is_remote, messages, bytes_sent, bytes_fetched, packets, resends, round_trip_min_ns }
    }
}

impl Record {
    /// Its JSON, cut into lines that each are a [`Piece`].
    pub fn lines(&self) -> Vec<String> {
        let json: Vec<char> = serde_json::to_string(self).unwrap_or_default().chars().collect();
        // Only the host's name may have characters of several bytes, and it has 64 bytes at most.
        let pieces = json.chunks(PIECE_MAX).map(String::from_iter);
        let count = pieces.len();
        (1..).zip(pieces).map(|(number, text)| format!("{MARK}{:016x} {number}/{count} {text}\n", self.id)).collect()
    }
}

/// One line of a record.
pub struct Piece<'a> {
    /// Tells whose it is.
    pub endpoint: &'a str,
    /// From 1.
    pub number: usize,
    /// How many the record has.
    pub count: usize,
    /// A part of the JSON.
    pub text: &'a str,
}

impl<'a> Piece<'a> {
    /// `line` starts with [`MARK`].
    pub fn parse(line: &'a str) -> Option<Self> {
        let mut words = line.strip_prefix(MARK)?.trim_end_matches(['\r', '\n']).splitn(3, ' ');
        let (endpoint, (number, count)) = (words.next()?, words.next()?.split_once('/')?);
        Some(Self { endpoint, number: number.parse().ok()?, count: count.parse().ok()?, text: words.next()? })
    }
}
