//! The part of the transport that all peers share: where packets are put together, and what is known of the links.

use emx_wire::{Check, EndpointId, Writer};

use super::detour::Detours;
use super::fan_in::FanIn;
use crate::stats::Stats;
use crate::{Config, Io, Route, Time, Transmit};

/// The most that UDP takes in one call, over IPv4.
pub(super) const BATCH_MAX: usize = 65_507;

pub(crate) struct Wire {
    pub(super) id: EndpointId,
    pub(super) keyed: bool,
    /// The number of each path's first packet.
    pub first_number: u32,
    pub(super) lends_first: bool,
    pub(super) staging: Box<[u8]>,
    pub(super) fan_in: FanIn,
    pub(super) detours: Detours,
    /// The last peer that took bodies while many more were outstanding.
    pub(super) heavy: Option<EndpointId>,
    /// When a link was last found full.
    pub full_at: Option<Time>,
    /// Whether the last peer was met by a stream, so that datagrams are likely blocked.
    pub met_by_stream: bool,
    pub stats: Stats,
}

impl Wire {
    pub fn new(id: EndpointId, config: &Config) -> Self {
        let staging = vec![0; BATCH_MAX].into();
        Self {
            id,
            keyed: config.key.is_some(),
            first_number: config.first_number,
            lends_first: config.lends_first,
            staging,
            fan_in: FanIn::default(),
            detours: Detours::default(),
            heavy: None,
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
        io.expect_silence(route);
        let sent = io.transmit(Transmit::packet(route, head)).is_ok();
        self.stats.counters.count_sent(route.link(), if sent { head.len() } else { 0 });
        sent
    }
}
