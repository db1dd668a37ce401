//! A TCP flow that shares a switch port, with the window that CUBIC keeps on a LAN.

use std::collections::VecDeque;

use emx_proto::Time;

use super::{FRAMING, Network};
use crate::up_to;

/// What a loss leaves of the window, and the packets that a round trip adds (RFC 9438).
const DECREASE: f64 = 0.7;
const INCREASE: f64 = 3.0 * (1.0 - DECREASE) / (1.0 + DECREASE);

/// IPv4, and TCP with timestamps.
const HEADERS: usize = 52;

/// Always has more to send to one endpoint, on the first rail.
pub(crate) struct Rival {
    to: usize,
    /// In packets.
    window: f64,
    slow_start: bool,
    /// How many of those in flight were sent before the last cut.
    recovering: usize,
    /// For each packet in flight, when the sender learns its fate, and whether it arrived.
    flight: VecDeque<(Time, bool)>,
    /// Bytes of payload.
    pub delivered: u64,
}

impl Rival {
    pub(super) fn next_event(&self) -> Time {
        self.flight.front().map_or(Time::NEVER, |&(at, _)| at)
    }
}

impl Network {
    pub fn start_rival(&mut self, to: usize) {
        let flight = VecDeque::from([(self.now, true)]);
        self.rival = Some(Rival { to, window: 10.0, slow_start: true, recovering: 0, flight, delivered: 0 });
    }

    pub(super) fn step_rival(&mut self) {
        let Some(mut rival) = self.rival.take() else { return };
        let (rail, now) = (self.rail(0), self.now);
        let arrived = rival.flight.pop_front().is_some_and(|(_, arrived)| arrived);
        rival.delivered += if arrived { (usize::from(rail.mtu) - HEADERS) as u64 } else { 0 };
        if rival.recovering > 0 {
            rival.recovering -= 1;
        } else if arrived {
            rival.window += if rival.slow_start { 1.0 } else { INCREASE / rival.window };
        } else {
            rival.window = (rival.window * DECREASE).max(2.0);
            (rival.slow_start, rival.recovering) = (false, rival.flight.len());
        }
        while rival.flight.len() < rival.window as usize {
            // Without some noise, the flow whose acks are in step with the queue never meets it full.
            let back = 2 * rail.delay + up_to(&mut self.rng, 4 * rail.delay);
            let port = &mut self.interface(0, rival.to).port;
            let fits = port.queued(now, &rail) <= rail.port_queue;
            let at = port.pass(now, &rail, if fits { usize::from(rail.mtu) + FRAMING } else { 0 }, 0) + back;
            rival.flight.push_back((rival.flight.back().map_or(at, |last| last.0.max(at)), fits));
        }
        self.rival = Some(rival);
    }
}
