//! What an endpoint has done, counted.

use std::fmt;

use crate::Link;

/// Totals since an endpoint was opened, from [`Endpoint::counters`](crate::Endpoint::counters).
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Counters(pub(crate) emx_core::Counters);

impl Counters {
    /// The bytes put on `link`, with headers and resends.
    pub fn sent_on(&self, link: Link) -> u64 {
        match link {
            Link::Udp => self.0.udp_bytes_sent,
            Link::Raw => self.0.raw_bytes_sent,
            Link::Shm => self.0.shm_bytes_sent,
            Link::Tcp => self.0.tcp_bytes_sent,
        }
    }

    /// The bytes accepted from `link`, with headers.
    pub fn received_on(&self, link: Link) -> u64 {
        match link {
            Link::Udp => self.0.udp_bytes_received,
            Link::Raw => self.0.raw_bytes_received,
            Link::Shm => self.0.shm_bytes_received,
            Link::Tcp => self.0.tcp_bytes_received,
        }
    }

    /// A counter by the name that `EMX_STATS` prints. Later releases may add to these:
    ///
    /// | Name | Counts |
    /// |---|---|
    /// | `messages_sent`, `bytes_sent` | the sends that were accepted |
    /// | `messages_received`, `bytes_received` | the receives that were given a message |
    /// | `udp_bytes_sent`, `udp_bytes_received`, and so for `tcp`, `raw` and `shm` | as [`sent_on`](Self::sent_on) and [`received_on`](Self::received_on) |
    /// | `resends` | packets that were taken for lost and sent again |
    /// | `bytes_resent` | the bytes of messages and control in those |
    /// | `ecn_marks` | packets that were seen to arrive with a switch's mark of congestion |
    /// | `probes` | packets that asked a silent peer for an answer |
    /// | `dropped_cut` | packets that were shorter than they claimed |
    /// | `dropped_corrupt` | packets that failed a check or made no sense |
    /// | `dropped_stray` | packets that were not emx's, or not from a peer |
    /// | `dropped_version` | packets of another wire version |
    /// | `dropped_replayed` | sealed packets that had come before |
    /// | `dropped_key` | hellos from a peer with another key, or with a key at one end only |
    pub fn get(&self, name: &str) -> Option<u64> {
        self.iter().find_map(|(own, value)| (own == name).then_some(value))
    }

    /// Every counter, with its name.
    pub fn iter(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
        self.0.named()
    }
}

impl fmt::Debug for Counters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}
