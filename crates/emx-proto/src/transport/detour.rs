//! Moves a path that has fallen silent to another flow, which bonds and ECMP may send another way (after PRR, protective
//! reroute).
//!
//! A peer that is merely away is silent too, and must cost next to nothing. So other flows are only challenged, one at a
//! time, and the path moves to one that has answered twice while its own probes have had no answer.

use std::time::Duration;

use emx_wire::Challenge;

use super::{Transport, Wire};
use crate::tuning::tuning;
use crate::{Io, Route, Source, Time};

/// A path that carries no more than this may change flows, with little to overtake.
const QUIET: usize = 4096;

/// One path's search for another flow.
#[derive(Clone, Copy, Debug)]
pub(super) struct Detour {
    /// When it goes on, if the path is still silent.
    pub next: Time,
    /// The flow that was last challenged, and how often it has answered.
    flow: Option<u8>,
    answers: u8,
    tries: u8,
}

impl Detour {
    pub const NONE: Self = Self { next: Time::NEVER, flow: None, answers: 0, tries: 0 };
}

/// Paces the searches of all of an endpoint's paths.
#[derive(Debug)]
pub(super) struct Detours {
    /// The silence after which one begins.
    patience: Duration,
    booked_until: Time,
}

impl Default for Detours {
    fn default() -> Self {
        Self { patience: tuning().detour_after, booked_until: Time(0) }
    }
}

impl Transport {
    /// Path `index` is about to send the first probe of a silence.
    pub(super) fn plan_detour(&mut self, wire: &mut Wire, index: usize, now: Time) {
        let is_swamped = self.paths.is_swamped(self.paths.all[index].route.link());
        let (path, patience) = (&mut self.paths.all[index], &mut wire.detours.patience);
        // The last silence ended by itself.
        if path.detour.tries > 0 {
            *patience = (2 * *patience).min(tuning().detour_after_max);
        }
        let patience = if is_swamped { tuning().detour_after_max } else { *patience };
        // Where each flow has a queue of its own, another overtakes one that is only busy.
        let (speed, bytes) = (&path.recovery.speed, path.recovery.in_flight());
        let sending = speed.time_for(bytes).unwrap_or(tuning().byte_time_unknown * bytes as u32);
        let wait = patience.max(path.recovery.rtt.pto()).max(sending.min(tuning().suspect_grace));
        let next = if path.has_flows() { now + wait } else { Time::NEVER };
        path.detour = Detour { next, ..Detour::NONE };
    }

    /// The next step of the search of path `index`.
    #[cold]
    pub(super) fn seek_detour(&mut self, wire: &mut Wire, io: &mut impl Io, index: usize, now: Time) {
        let path = &mut self.paths.all[index];
        let (Detour { flow, answers, tries, .. }, own) = (path.detour, path.route.flow());
        let (flow, soon) = (flow.unwrap_or(own), now + path.recovery.rtt.pto().max(tuning().detour_every));
        if answers == 2 {
            path.move_to(flow);
            path.recovery.restart_probes();
            path.detour = Detour::NONE;
            wire.stats.journal.info(format_args!("peer {}: a silent path moves to {}", self.framer.id, path.route));
            return self.probe(wire, io, index, now);
        }
        let next = if tries < Source::FLOWS {
            let next = soon.max(wire.detours.booked_until);
            wire.detours.booked_until = next + tuning().detour_every;
            next
        } else {
            // Only on the first flow does the peer's host say that it is gone, or the peer that it has given this end up.
            if path.extra == 0 {
                path.move_to(0);
            }
            soon + tuning().pto_max
        };
        let flow = (1..).map(|step| (flow + step) % Source::FLOWS).find(|&it| it != path.route.flow()).unwrap_or(0);
        path.detour = Detour { next, flow: Some(flow), answers: 0, tries: tries.saturating_add(1) };
        let route = path.route.with_flow(flow);
        self.challenge(wire, io, &route);
    }

    /// Asks whether the first flow works again, for the paths that have left it. It has the quicker socket.
    pub(super) fn seek_way_home(&mut self, wire: &mut Wire, io: &mut impl Io) {
        for index in 0..self.paths.all.len() {
            let path = &mut self.paths.all[index];
            if path.is_up() && path.extra == 0 && path.route.flow() != 0 && path.recovery.pto_count() == 0 {
                path.detour = Detour { flow: Some(0), ..Detour::NONE };
                let home = path.route.with_flow(0);
                self.challenge(wire, io, &home);
            }
        }
    }

    /// Takes a response, if a search waits for it.
    pub(super) fn on_detour_found(&mut self, wire: &mut Wire, io: &mut impl Io, response: &Challenge) -> bool {
        let sought = |(index, path): (usize, &super::Path)| -> Option<(usize, Route)> {
            let route = path.route.with_flow(path.detour.flow?);
            (self.framer.nonce(&route) == response.nonce).then_some((index, route))
        };
        let Some((index, route)) = self.paths.up().find_map(sought) else { return false };
        let (path, now) = (&mut self.paths.all[index], io.now());
        if path.detour.tries == 0 {
            if path.recovery.in_flight() <= QUIET {
                path.move_to(0);
            }
            path.detour.flow = None;
        } else if path.recovery.pto_count() > 0 && path.detour.answers < 2 {
            path.detour.answers += 1;
            path.detour.next = now + path.recovery.rtt.pto();
            if path.detour.answers == 1 {
                self.probe(wire, io, index, now);
                self.challenge(wire, io, &route);
            }
        }
        true
    }
}
