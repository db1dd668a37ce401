//! What an endpoint has done, counted.

use crate::Link;

macro_rules! counters {
    ($($(#[doc = $help:literal])+ $name:ident,)+) => {
        /// Totals since the endpoint was opened.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct Counters {
            $($(#[doc = $help])+ pub $name: u64,)+
        }

        impl Counters {
            pub(crate) fn plus(&self, other: &Self) -> Self {
                Self { $($name: self.$name + other.$name,)+ }
            }

            /// Every counter, by name.
            pub fn named(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
                [$((stringify!($name), self.$name),)+].into_iter()
            }
        }
    };
}

counters! {
    /// Sends accepted.
    messages_sent,
    /// Receives that succeeded.
    messages_received,
    /// The bytes of the sends accepted.
    bytes_sent,
    /// The bytes that receives were given.
    bytes_received,
    /// Puts, gets and atomics accepted.
    accesses_made,
    /// Accesses to this endpoint's windows that were granted.
    accesses_served,
    /// Those that were denied.
    accesses_denied,
    /// Bytes put on UDP, headers and resends included.
    udp_bytes_sent,
    /// Bytes accepted from UDP.
    udp_bytes_received,
    /// Bytes put on TCP connections.
    tcp_bytes_sent,
    /// Bytes accepted from them.
    tcp_bytes_received,
    /// Bytes put in raw frames.
    raw_bytes_sent,
    /// Bytes accepted from raw frames.
    raw_bytes_received,
    /// Bytes put in peers' shared-memory queues.
    shm_bytes_sent,
    /// Bytes accepted from shared memory, or read straight from a peer.
    shm_bytes_received,
    /// Packets of messages or control that were taken for lost and sent again. A train is one.
    resends,
    /// The bytes of messages and control in those.
    bytes_resent,
    /// Packets that were seen to arrive with a switch's mark of congestion.
    ecn_marks,
    /// Probes sent.
    probes,
    /// Dropped: shorter than they claim.
    dropped_cut,
    /// Dropped: a failed check, or contents that make no sense.
    dropped_corrupt,
    /// Dropped: not emx's, or not from a peer of this endpoint.
    dropped_stray,
    /// Dropped: of another wire version.
    dropped_version,
    /// Dropped: sealed, and seen before.
    dropped_replayed,
    /// Dropped: hellos from a peer with another key, or with a key at one end only.
    dropped_key,
}

impl Counters {
    /// The bytes put on all links.
    pub fn link_bytes_sent(&self) -> u64 {
        self.udp_bytes_sent + self.tcp_bytes_sent + self.raw_bytes_sent + self.shm_bytes_sent
    }

    /// The bytes on all links, both ways.
    pub fn link_bytes(&self) -> u64 {
        let received =
            self.udp_bytes_received + self.tcp_bytes_received + self.raw_bytes_received + self.shm_bytes_received;
        self.link_bytes_sent() + received
    }

    #[inline]
    pub(crate) fn count_sent(&mut self, link: Link, bytes: usize) {
        *match link {
            Link::Udp => &mut self.udp_bytes_sent,
            Link::Raw => &mut self.raw_bytes_sent,
            Link::Shm => &mut self.shm_bytes_sent,
            Link::Tcp => &mut self.tcp_bytes_sent,
        } += bytes as u64;
    }

    #[inline]
    pub(crate) fn count_received(&mut self, link: Link, bytes: usize) {
        *match link {
            Link::Udp => &mut self.udp_bytes_received,
            Link::Raw => &mut self.raw_bytes_received,
            Link::Shm => &mut self.shm_bytes_received,
            Link::Tcp => &mut self.tcp_bytes_received,
        } += bytes as u64;
    }
}
