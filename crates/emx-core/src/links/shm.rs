//! Reads the shared-memory queue.

use std::time::Duration;

use emx_link::shm;
use emx_proto::{Arrival, PEEK, Route};
use emx_wire::{Brief, EndpointId};

use super::{BUDGET, Engine, Input, NAP};
use crate::alarm::Alarm;
use crate::output::{Output, say};

pub(crate) struct ShmInput {
    pub inbox: shm::Inbox,
    /// Packets are copied here before they are parsed, since their writer could change them.
    staging: Box<[u8]>,
}

impl ShmInput {
    pub fn new(inbox: shm::Inbox) -> Self {
        Self { inbox, staging: vec![0; shm::MAX_PACKET].into() }
    }

    /// Whether a packet is there, or comes within so many looks.
    #[inline]
    pub fn look(&self, looks: u32) -> bool {
        (0..looks).any(|_| self.inbox.has_packet())
    }
}

impl Input for ShmInput {
    #[inline(always)]
    fn read(&mut self, engine: &mut Engine, output: &mut Output, _: bool) -> bool {
        for round in 0..BUDGET {
            let Some(slot) = self.inbox.next() else { return round > 0 };
            let mut head = [0; Brief::HEAD];
            if slot.len() >= Brief::HEAD
                && slot.copy_to(0, &mut head) == Brief::HEAD
                && let Some(brief) = Brief::parse(&head)
            {
                let read = |offset, out: &mut [u8]| _ = slot.copy_to(Brief::HEAD + offset, out);
                engine.handle_brief(output, brief, slot.len() - Brief::HEAD, read);
            } else {
                read_slot(slot, &mut self.staging, engine, output);
            }
        }
        true
    }

    fn maintain(&mut self, engine: &mut Engine, output: &mut Output) -> bool {
        let Some(outbox) = &mut output.shm else { return false };
        self.inbox.serve(outbox);
        if let Some(failure) = self.inbox.take_failure() {
            say(&format!("{failure}; peers on this host will use the network"));
        }
        for peer in self.inbox.take_departed(outbox) {
            engine.on_departure(output, EndpointId(peer));
        }
        false
    }

    fn prepare_sleep(&mut self, output: &Output) -> Option<Duration> {
        let nap =
            output.shm.as_ref().and_then(|outbox| if outbox.has_departed() { Some(NAP) } else { outbox.retry_in() });
        let nap = nap.map(|nap| nap.max(NAP));
        match self.inbox.prepare_sleep() {
            shm::Sleep::No => Some(Duration::ZERO),
            shm::Sleep::AtMost(longest) => Some(nap.map_or(longest, |nap| nap.min(longest))),
            shm::Sleep::Yes => nap,
        }
    }

    fn watch(&self, _: &Output, alarm: &mut Alarm, key: usize) {
        alarm.watch(key, [&self.inbox]);
    }
}

#[inline(never)]
fn read_slot(slot: shm::Slot<'_>, staging: &mut [u8], engine: &mut Engine, output: &mut Output) {
    let (route, len) = (&Route::Shm(EndpointId(slot.peer())), slot.len());
    if len > 4 * PEEK {
        slot.copy_to(0, &mut staging[..PEEK]);
        let start = Arrival { route, bytes: &staging[..PEEK], segment: len, congested: false };
        if engine.handle_in_place(output, start, len, |skip, place| slot.copy_to(skip, place) == place.len()) {
            return;
        }
    }
    slot.copy_to(0, staging);
    drop(slot);
    engine.handle(output, Arrival { route, bytes: &staging[..len], segment: len, congested: false });
}
