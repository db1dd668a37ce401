//! The part of the transport that all peers share: where packets are put together, and what is known of the links.

use emx_wire::{Check, EndpointId, Writer};

use crate::stats::Stats;
use crate::tuning::tuning;
use crate::{Io, Route, Time, Transmit};

/// The most that UDP takes in one call, over IPv4.
pub(super) const BATCH_MAX: usize = 65_507;

/// Counts the peers that have sent bodies lately, among which a link's capacity is shared.
#[derive(Debug, Default)]
pub(super) struct FanIn {
    epoch_end: Time,
    current: usize,
    previous: usize,
}

impl FanIn {
    /// `counted` is the end of the last epoch that this peer was counted in.
    #[inline]
    pub fn note(&mut self, counted: &mut Time, now: Time) {
        if now >= self.epoch_end {
            self.previous = if now - self.epoch_end < tuning().fan_in_epoch { self.current } else { 0 };
            self.epoch_end = now + tuning().fan_in_epoch;
            self.current = 0;
        }
        self.current += usize::from(std::mem::replace(counted, self.epoch_end) != self.epoch_end);
    }

    #[inline]
    pub fn senders(&self) -> usize {
        self.current.max(self.previous).max(1)
    }
}

pub(crate) struct Wire {
    pub(super) id: EndpointId,
    pub(super) keyed: bool,
    /// The number of each path's first packet.
    pub first_number: u32,
    pub(super) staging: Box<[u8]>,
    pub(super) fan_in: FanIn,
    /// When a link was last found full.
    pub(super) full_at: Option<Time>,
    /// Whether the last peer was met by a stream, so that datagrams are likely blocked.
    pub met_by_stream: bool,
    pub stats: Stats,
}

impl Wire {
    pub fn new(id: EndpointId, keyed: bool, first_number: u32) -> Self {
        let staging = vec![0; BATCH_MAX].into();
        Self {
            id,
            keyed,
            first_number,
            staging,
            fan_in: FanIn::default(),
            full_at: None,
            met_by_stream: false,
            stats: Stats::default(),
        }
    }

    /// What ends a packet of frames on `route`.
    #[inline(always)]
    pub fn check(&self, route: &Route) -> Check {
        if self.keyed && !route.caps().local { Check::Sealed } else { route.caps().check }
    }

    /// Sends the packet that `write` begins, with the link's own check and never sealed. Returns whether it left.
    pub fn send_plain(&mut self, io: &mut impl Io, route: &Route, write: impl FnOnce(&mut Writer<'_>)) -> bool {
        let mut out = Writer::new(&mut self.staging);
        write(&mut out);
        emx_wire::finish(&mut out, route.caps().check);
        let head = out.written();
        let sent = io.transmit(Transmit::packet(route, head)).is_ok();
        self.stats.counters.count_sent(route.link(), if sent { head.len() } else { 0 });
        sent
    }
}
