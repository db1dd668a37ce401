//! One copy within a host: the receiver reads an offered body straight from its sender.
//!
//! Two copies through the queue, made side by side on two cores, are about twice as fast as that
//! one. So the receiver reads by itself only when the sender stops feeding the queue, because it
//! computes, serves other peers or has no core.

use std::collections::VecDeque;
use std::time::Duration;

use emx_wire::{MessageNumber, Place};

use super::Session;
use super::inbound::{Target, Transfer};
use crate::shared::Shared;
use crate::{Buffer, Io, Time};

/// A sender that is polling fills several slots in this time.
const STALL: Duration = Duration::from_micros(30);
/// The kernel moves less than 2 GiB in a call.
const CALL_MAX: usize = 1 << 30;

#[derive(Debug)]
pub(super) struct Fetcher {
    /// Transfers that have an offer and a receive, oldest first. Some may be over.
    offered: VecDeque<MessageNumber>,
    pub check_at: Time,
    /// Whether part of a body has come since the last check.
    pub fed: bool,
}

impl Default for Fetcher {
    fn default() -> Self {
        Self { offered: VecDeque::new(), check_at: Time::NEVER, fed: false }
    }
}

impl<B: Buffer> Session<B> {
    /// Notes that transfer `number`, which has an offer, has matched.
    pub(super) fn may_fetch(&mut self, shared: &mut Shared<B>, now: Time, number: MessageNumber) {
        self.fetcher.offered.push_back(number);
        self.fetcher.check_at = self.fetcher.check_at.min(now + STALL);
        shared.timers.arm(self.peer, self.fetcher.check_at);
    }

    pub(super) fn fetch_if_stalled(&mut self, shared: &mut Shared<B>, io: &mut impl Io) {
        let stalled = !std::mem::take(&mut self.fetcher.fed);
        while let Some(&number) = self.fetcher.offered.front() {
            let live = self.inbound.transfers.contains_key(&number);
            if live && !stalled {
                break;
            }
            self.fetcher.offered.pop_front();
            if live && let Some((place, len)) = self.fetch(io, number) {
                self.count_shm_received(shared, len);
                // Only a pack can make no sense.
                let _ = self.landed(shared, io, place, len);
                self.fetcher.fed = false;
                break;
            }
        }
        self.fetcher.check_at = if self.fetcher.offered.is_empty() { Time::NEVER } else { io.now() + STALL };
    }

    /// Reads what the receive still lacks. After a failure, that comes through the queue.
    fn fetch(&mut self, io: &mut impl Io, number: MessageNumber) -> Option<(Place, usize)> {
        let Transfer { head: Some(head), received, target: Target::Receive(receive, envelope), .. } =
            self.inbound.transfers.get_mut(&number)?
        else {
            return None;
        };
        let lacking = received.prefix()..envelope.len.min(receive.buffer.size() as u64);
        let offer = head.offer.filter(|_| !received.overlaps(&lacking))?;
        let (start, end) = (lacking.start as usize, lacking.end as usize);
        let mut offset = start;
        while offset < end {
            let span = receive.buffer.span_mut(offset);
            let part = span.len().min(end - offset).min(CALL_MAX);
            io.fetch(self.id, &offer, offset, &mut span[..part]).then_some(())?;
            offset += part;
        }
        Some((Place { number, offset: lacking.start }, end - start))
    }
}
