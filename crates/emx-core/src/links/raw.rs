//! Reads the ring of raw frames. Setting it up takes tens of milliseconds, so a side thread does once a peer needs it, and UDP
//! serves meanwhile.

use std::io;
use std::thread::JoinHandle;
use std::time::Duration;

use emx_link::{raw, wait};
use emx_proto::{Arrival, Link, Route};
use emx_wire::Mac;

use super::{BUDGET, Engine, Input, NAP};
use crate::alarm::Alarm;
use crate::output::{Output, say};

enum Ring {
    Unwanted,
    Opening(JoinHandle<io::Result<(raw::Receiver, raw::Sender)>>),
    Open(raw::Receiver),
    Failed,
}

pub(crate) struct RawInput {
    ring: Ring,
    /// Held whether or not the link is used, so that no other user is given frames that were meant for this endpoint.
    port: Option<raw::Port>,
    /// Whether the link is the only way to some peers.
    essential: bool,
}

impl RawInput {
    pub fn new(port: Option<raw::Port>, essential: bool) -> Self {
        Self { ring: Ring::Unwanted, port, essential }
    }

    /// Closing the ring takes as long as opening it, which the caller need not wait for.
    pub fn close(&mut self, output: &mut Output) {
        if let (Ring::Open(ring), sender) = (std::mem::replace(&mut self.ring, Ring::Failed), output.raw.take()) {
            let _ = wait::spawn("emx-raw", move || drop((ring, sender)));
        }
    }
}

impl Input for RawInput {
    #[inline]
    fn read(&mut self, engine: &mut Engine, output: &mut Output, _: bool) -> bool {
        let Ring::Open(ring) = &mut self.ring else { return false };
        for round in 0..BUDGET {
            let Some(frame) = ring.next() else { return round > 0 };
            let route = &Route::Raw { interface: frame.interface, mac: Mac(frame.mac), port: frame.port };
            engine.handle(
                output,
                Arrival { route, bytes: frame.bytes(), segment: frame.bytes().len(), congested: false },
            );
        }
        true
    }

    fn maintain(&mut self, _: &mut Engine, output: &mut Output) -> bool {
        let was_open = matches!(self.ring, Ring::Open(_));
        self.ring = match std::mem::replace(&mut self.ring, Ring::Failed) {
            Ring::Unwanted if output.wants_raw => {
                let (port, essential) = (self.port.clone(), self.essential);
                let open = move || port.ok_or(io::ErrorKind::AddrInUse)?.open(essential);
                wait::spawn("emx-raw", open).map_or(Ring::Failed, Ring::Opening)
            }
            Ring::Opening(thread) if thread.is_finished() => {
                match thread.join().unwrap_or_else(|_| Err(io::ErrorKind::Other.into())) {
                    Ok((ring, sender)) => {
                        // The engine counts a KiB for a packet at least, and probes and acks need room too.
                        output.capacities[Link::Raw as usize] = (ring.capacity() * 7 / 8) << 10;
                        output.raw = Some(sender);
                        Ring::Open(ring)
                    }
                    Err(error) => {
                        if output.udp.is_none() {
                            say(&format!("{error}, and EMX_LINKS allows no UDP"));
                        }
                        output.topology.links.raw = false;
                        Ring::Failed
                    }
                }
            }
            unchanged => unchanged,
        };
        !was_open && matches!(self.ring, Ring::Open(_))
    }

    fn prepare_sleep(&mut self, output: &Output) -> Option<Duration> {
        (matches!(self.ring, Ring::Opening(_)) || (output.wants_raw && matches!(self.ring, Ring::Unwanted)))
            .then_some(NAP)
    }

    fn watch(&self, _: &Output, alarm: &mut Alarm, key: usize) {
        alarm.watch(key, if let Ring::Open(ring) = &self.ring { Some(ring) } else { None });
    }
}
