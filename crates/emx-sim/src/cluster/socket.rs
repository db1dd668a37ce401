//! A rank's way in: a receive queue with moderated interrupts, GRO, and a socket's buffer as Linux keeps it.

use std::collections::VecDeque;
use std::time::Duration;

use emx_proto::Time;

use super::Spec;
use super::fabric::{Frame, PACKET};

/// The most frames that one NAPI poll takes, and so the most that GRO merges.
const POLL_BUDGET: usize = 64;
/// What a poll takes for each.
const FRAME_COST: Duration = Duration::from_nanos(80);
const MERGED_MAX: usize = 65_507;
/// An `sk_buff`.
const DATAGRAM_CHARGE: usize = 256;

#[derive(Default)]
pub(super) struct Socket {
    ring: VecDeque<Frame>,
    next_interrupt: Time,
    frames: VecDeque<Frame>,
    /// How many of those frames each has.
    datagrams: VecDeque<usize>,
    pub charged: usize,
    /// The charge of what has been read, but not yet given back.
    deficit: usize,
    /// In frames.
    pub drops: u64,
}

/// The payload that fits a socket whose reader is behind.
pub(super) fn capacity(spec: &Spec) -> usize {
    spec.socket * 3 / 4 / (spec.charge + DATAGRAM_CHARGE) * PACKET
}

impl Socket {
    /// Takes a frame that arrives at its `at`. Returns when to poll, unless a poll is already due.
    #[inline]
    pub fn on_frame(&mut self, spec: &Spec, frame: Frame) -> Option<Time> {
        let at = self.ring.is_empty().then(|| self.interrupt(spec, frame.at));
        self.ring.push_back(frame);
        at
    }

    fn interrupt(&mut self, spec: &Spec, at: Time) -> Time {
        let at = at.max(self.next_interrupt);
        self.next_interrupt = at + spec.moderation;
        at
    }

    /// Moves frames that have arrived to the socket. Returns when to poll again.
    pub fn poll(&mut self, spec: &Spec, now: Time) -> Option<Time> {
        let count = self.ring.iter().take(POLL_BUDGET).take_while(|frame| frame.at <= now).count();
        let mut frames: Vec<_> = self.ring.drain(..count).collect();
        frames.sort_by_key(|frame| (frame.from, frame.flow));
        let mut frames = frames.into_iter();
        while let [first, ..] = frames.as_slice() {
            let joins = |pair: &&[Frame]| {
                (pair[1].from, pair[1].flow, pair[1].marked) == (first.from, first.flow, first.marked)
                    && pair[0].len == first.len
                    && pair[1].len <= first.len
            };
            let most = MERGED_MAX / usize::from(first.len);
            let merged = most.min(1 + frames.as_slice().windows(2).take_while(joins).count());
            if self.charged > spec.socket {
                self.drops += frames.by_ref().take(merged).count() as u64;
            } else {
                self.charged += merged * spec.charge + DATAGRAM_CHARGE;
                self.datagrams.push_back(merged);
                self.frames.extend(frames.by_ref().take(merged));
            }
        }
        let (next, done) = (self.ring.front()?.at, now + FRAME_COST * count as u32);
        Some(if count == POLL_BUDGET { done.max(next) } else { self.interrupt(spec, done.max(next)) })
    }

    pub fn is_empty(&self) -> bool {
        self.datagrams.is_empty()
    }

    /// Reads a datagram into `bytes`, and returns its first frame.
    pub fn read(&mut self, spec: &Spec, bytes: &mut Vec<u8>) -> Option<Frame> {
        let count = self.datagrams.pop_front()?;
        self.deficit += count * spec.charge + DATAGRAM_CHARGE;
        if self.is_empty() || self.deficit >= spec.socket / 4 {
            self.charged -= std::mem::take(&mut self.deficit);
        }
        bytes.clear();
        self.frames.iter().take(count).for_each(|frame| bytes.extend_from_slice(frame.bytes()));
        self.frames.drain(..count).next()
    }
}
