//! What a leaf-and-spine cluster is made of.

use std::time::Duration;

use crate::{GBIT, us};

/// Hosts hang on leaves, and every leaf has one link to every spine. Ranks are numbered host by host.
#[derive(Clone, Copy, Debug)]
pub struct Spec {
    /// How many hosts.
    pub hosts: usize,
    /// How many ranks each has.
    pub per_host: usize,
    /// How many hosts a leaf has.
    pub per_leaf: usize,
    /// How many spines.
    pub spines: usize,
    /// Bits a second of a host's link.
    pub rate: u64,
    /// Bits a second between a leaf and a spine.
    pub uplink: u64,
    /// From one host to another, beside the time that links take to send, queues and moderation.
    pub delay: Duration,
    /// The bytes that a switch's ports share. A port may hold as much as is still free.
    pub buffer: usize,
    /// Bytes queued at a port above which it marks packets (ECN).
    pub mark_above: Option<usize>,
    /// The least time between two interrupts of a receive queue.
    pub moderation: Duration,
    /// A socket's buffer in each direction, as the kernel has doubled it.
    pub socket: usize,
    /// What the driver charges the socket for a frame of any length.
    pub charge: usize,
    /// What a system call takes of a rank's time,
    pub call: Duration,
    /// and what each KiB in it adds.
    pub per_kib: Duration,
    /// What each KiB that is read adds to that.
    pub per_kib_read: Duration,
    /// The share of frames that is lost at random.
    pub loss: f64,
    /// When a spine dies, from the cluster's start. Routing goes round it 50 ms later.
    pub spine_dies: Option<Duration>,
}

impl Spec {
    /// 25 Gbit hosts, 16 to a leaf, with four 100 Gbit spines and Linux's default limits.
    pub fn new(hosts: usize, per_host: usize) -> Self {
        Self {
            hosts,
            per_host,
            per_leaf: 16,
            spines: 4,
            rate: 25 * GBIT,
            uplink: 100 * GBIT,
            delay: us(10),
            buffer: 4 << 20,
            mark_above: None,
            moderation: us(20),
            socket: 2 * 212_992,
            charge: 2048,
            call: us(1),
            per_kib: Duration::from_nanos(40),
            per_kib_read: Duration::ZERO,
            loss: 0.0,
            spine_dies: None,
        }
    }

    /// How many ranks there are.
    pub fn ranks(&self) -> usize {
        self.hosts * self.per_host
    }

    pub(super) fn leaves(&self) -> usize {
        self.hosts.div_ceil(self.per_leaf)
    }

    pub(super) fn host(&self, rank: usize) -> usize {
        rank / self.per_host
    }

    pub(super) fn leaf(&self, rank: usize) -> usize {
        self.host(rank) / self.per_leaf
    }

    pub(super) fn cost(&self, bytes: usize) -> Duration {
        self.call + self.per_kib * (bytes >> 10) as u32
    }
}
