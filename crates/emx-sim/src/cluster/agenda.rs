//! The events to come, in the order of their times.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use emx_proto::Time;

#[derive(Clone, Copy, Debug)]
pub(super) enum Event {
    /// A switch port has sent the frame at the head of its queue.
    Port,
    /// So has a host's interface.
    Interface,
    /// The frame at the head of a rank's transmit queue has been handed over.
    Doorbell,
    /// The kernel polls a rank's receive queue.
    Poll,
    /// A rank runs.
    Turn,
    /// A task's next round is due.
    Round,
}

const EVENTS: [Event; 6] = [Event::Port, Event::Interface, Event::Doorbell, Event::Poll, Event::Turn, Event::Round];
const INDEX_BITS: u32 = 19;
const TIME_SHIFT: u32 = INDEX_BITS + 3;

/// An entry is one word, since most of a run's time goes here.
#[derive(Default)]
pub(super) struct Agenda {
    pub now: Time,
    entries: BinaryHeap<Reverse<u64>>,
}

impl Agenda {
    #[inline]
    pub fn add(&mut self, at: Time, event: Event, index: usize) {
        assert!(at.0 >> (64 - TIME_SHIFT) == 0 && index >> INDEX_BITS == 0, "{event:?} {index} at {at:?}");
        self.entries.push(Reverse(at.0.max(self.now.0) << TIME_SHIFT | (event as u64) << INDEX_BITS | index as u64));
    }

    /// Moves the clock to the next event, if that is by `end`.
    #[inline]
    pub fn next(&mut self, end: Time) -> Option<(Event, usize)> {
        self.entries.peek().filter(|entry| entry.0 >> TIME_SHIFT <= end.0)?;
        let Reverse(entry) = self.entries.pop()?;
        self.now = Time(entry >> TIME_SHIFT);
        Some((EVENTS[(entry >> INDEX_BITS & 7) as usize], (entry & ((1 << INDEX_BITS) - 1)) as usize))
    }
}
