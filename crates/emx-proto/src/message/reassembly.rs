//! The bodies that are arriving from one peer, or that wait for a receive. Their bytes may come in any order, and before
//! their envelopes.

use std::ops::Range;

use emx_wire::{Announce, MessageNumber, Offer};
use rustc_hash::FxHashMap;

use super::credit::WINDOW_MAX;
use super::protocol::UNASKED_MAX;
use super::ranges::Ranges;
use super::store::{Receive, Store};
use crate::memory::{Block, charge, scatter};
use crate::seam::{Coming, Violation};
use crate::{Buffer, Context, Envelope};

#[derive(Debug)]
enum Target<B> {
    /// Holds what goes unasked until a receive matches.
    Stash(Block),
    Receive(Receive<B>, Envelope),
}

#[derive(Debug)]
pub(super) struct Arriving<B> {
    /// Absent where the body has overtaken it.
    announce: Option<Announce>,
    received: Ranges,
    /// Spans all that streams have been given to write in.
    streamed: Range<u64>,
    target: Target<B>,
    /// Whether its sender has said that no more will come.
    pub withdrawn: bool,
}

impl<B: Buffer> Arriving<B> {
    pub fn offer(&self) -> Option<Offer> {
        self.announce.and_then(|announce| announce.offer)
    }

    /// Whether its sender waits for a [`emx_wire::Frame::Taken`].
    pub fn is_owed_taken(&self) -> bool {
        self.announce.is_some_and(|announce| announce.receipt || announce.offer.is_some())
    }

    /// Whether it is whole and its sender wants a receipt. It says so once.
    pub fn take_receipt(&mut self) -> bool {
        let whole = self.announce.as_mut().filter(|announce| self.received.prefix() >= announce.len);
        whole.is_some_and(|announce| std::mem::take(&mut announce.receipt))
    }

    fn is_aggregate(&self) -> bool {
        self.announce.is_some_and(|announce| announce.packed)
    }

    pub fn is_matched(&self) -> bool {
        matches!(self.target, Target::Receive(..))
    }

    /// What its receive lacks, from the first byte that has not come. `None`: it has none.
    pub fn lacking(&self) -> Option<Range<u64>> {
        let Target::Receive(receive, envelope) = &self.target else { return None };
        Some(self.received.prefix()..envelope.len.min(receive.buffer.size() as u64))
    }

    /// How much its sender has yet to send, as far as that is known.
    pub fn to_come(&self) -> u64 {
        let end = self.lacking().map(|lacking| lacking.end).or(self.announce.map(|announce| announce.first.into()));
        end.unwrap_or(0).saturating_sub(self.received.prefix())
    }

    pub fn write(&mut self, offset: usize, bytes: &[u8]) {
        match &mut self.target {
            Target::Stash(stash) => stash[offset..][..bytes.len()].copy_from_slice(bytes),
            Target::Receive(receive, _) => scatter(&mut receive.buffer, offset, bytes),
        }
    }

    /// As [`crate::seam::Incoming::landing`]. When a receive matches, it is given only the checked and the streamed parts
    /// of the stash. And a train that may yet fail its check must not write where a stream does.
    pub fn landing(&mut self, range: Range<u64>, coming: Coming) -> Option<&mut [u8]> {
        let (start, end, stays) =
            (range.start as usize, range.end as usize, coming != Coming::InParts || self.is_aggregate());
        let is_streamed = range.start < self.streamed.end && self.streamed.start < range.end;
        if self.received.overlaps(&range) || (is_streamed && coming != Coming::Unchecked) {
            return None;
        }
        if coming == Coming::Unchecked {
            let first = if self.streamed.is_empty() { range.start } else { self.streamed.start.min(range.start) };
            self.streamed = first..self.streamed.end.max(range.end);
        }
        match &mut self.target {
            Target::Stash(stash) if stays => Some(&mut stash[start..end]),
            Target::Receive(receive, _) if end <= receive.buffer.size() => {
                receive.buffer.span_mut(start).get_mut(..end - start)
            }
            _ => None,
        }
    }

    /// Books bytes that are in their place, and have passed their check.
    pub fn on_landed(&mut self, range: Range<u64>) {
        self.received.insert(range);
    }

    /// Has `read` fill all that the receive lacks, span by span, unless some of that has come. Returns where it begins
    /// and ends.
    pub fn fill(&mut self, mut read: impl FnMut(usize, &mut [u8]) -> bool) -> Option<Range<u64>> {
        /// The kernel moves less than 2 GiB in a call.
        const CALL_MAX: usize = 1 << 30;
        let lacking = self.lacking().filter(|lacking| !self.received.overlaps(lacking))?;
        let Target::Receive(receive, _) = &mut self.target else { return None };
        let (mut offset, end) = (lacking.start as usize, lacking.end as usize);
        while offset < end {
            let span = receive.buffer.span_mut(offset);
            let part = span.len().min(end - offset).min(CALL_MAX);
            read(offset, &mut span[..part]).then_some(())?;
            offset += part;
        }
        Some(lacking)
    }

    pub fn into_receive(self) -> Option<(Receive<B>, Envelope)> {
        if let Target::Receive(receive, envelope) = self.target { Some((receive, envelope)) } else { None }
    }
}

pub(super) struct Reassembly<B> {
    bodies: FxHashMap<MessageNumber, Arriving<B>>,
    /// How many of those have a receive.
    matched: usize,
    /// The bytes stashed for those that have no envelope.
    unannounced: usize,
}

impl<B: Buffer> Reassembly<B> {
    pub fn new() -> Self {
        Self { bodies: FxHashMap::default(), matched: 0, unannounced: 0 }
    }

    pub fn matched(&self) -> usize {
        self.matched
    }

    pub fn get(&mut self, number: MessageNumber) -> Option<&mut Arriving<B>> {
        self.bodies.get_mut(&number)
    }

    /// For a message whose envelope has yet to be seen.
    pub fn begin(&mut self, number: MessageNumber) -> &mut Arriving<B> {
        let (received, target) = (Ranges::default(), Target::Stash(Block::default()));
        self.bodies.entry(number).or_insert(Arriving {
            announce: None,
            received,
            streamed: 0..0,
            target,
            withdrawn: false,
        })
    }

    pub fn on_announce(&mut self, store: &mut Store<B>, announce: Announce) {
        store.pool.held += charge(announce.first as usize);
        let body = self.begin(announce.number);
        body.announce = Some(announce);
        if let Target::Stash(stash) = &body.target {
            self.unannounced -= stash.len();
        }
    }

    /// Body `number`, with room for its bytes up to `end`. `None`: it is over.
    pub fn make_room(
        &mut self,
        store: &mut Store<B>,
        number: MessageNumber,
        end: u64,
    ) -> Result<Option<&mut Arriving<B>>, Violation> {
        let Some(body) = self.bodies.get_mut(&number) else { return Ok(None) };
        let first = body.announce.map(|announce| announce.first as usize);
        match &mut body.target {
            Target::Receive(_, envelope) if end <= envelope.len => {}
            Target::Stash(stash) if end <= first.unwrap_or(UNASKED_MAX) as u64 => {
                if end > stash.len() as u64 {
                    if first.is_none() && self.unannounced > 2 * WINDOW_MAX {
                        return Err(Violation);
                    }
                    let mut larger = store.blocks.take(first.unwrap_or(end as usize));
                    larger[..stash.len()].copy_from_slice(stash);
                    self.unannounced += if first.is_none() { larger.len() - stash.len() } else { 0 };
                    store.blocks.give(std::mem::replace(stash, larger));
                }
            }
            _ => return Err(Violation),
        }
        Ok(Some(body))
    }

    /// Gives body `number` its receive, and returns its envelope unless it was withdrawn. `Err`: it is no longer here.
    pub fn attach(
        &mut self,
        store: &mut Store<B>,
        number: MessageNumber,
        mut receive: Receive<B>,
        envelope: Envelope,
    ) -> Result<Option<Announce>, Receive<B>> {
        let Some(Arriving { announce: Some(announce), received, streamed, target, withdrawn }) =
            self.bodies.get_mut(&number)
        else {
            return Err(receive);
        };
        if let Target::Stash(stash) = target {
            let unchecked = streamed.start.max(received.prefix())..streamed.end;
            for range in received.iter().chain([unchecked]).filter(|range| !range.is_empty()) {
                scatter(&mut receive.buffer, range.start as usize, &stash[range.start as usize..range.end as usize]);
            }
            store.blocks.give(std::mem::take(stash));
        }
        store.pool.held -= charge(announce.first as usize);
        *target = Target::Receive(receive, envelope);
        self.matched += 1;
        Ok((!*withdrawn).then_some(*announce))
    }

    /// For a body that has a receive.
    pub fn remove(&mut self, number: MessageNumber) -> Option<Arriving<B>> {
        self.matched -= 1;
        self.bodies.remove(&number)
    }

    pub fn remove_matched(&mut self) -> Vec<(MessageNumber, Arriving<B>)> {
        self.matched = 0;
        self.bodies.extract_if(|_, body| body.is_matched()).collect()
    }

    /// Removes body `number` if it is an aggregate that is whole, and returns its bytes and their length.
    pub fn take_aggregate(&mut self, store: &mut Store<B>, number: MessageNumber) -> Option<(Block, usize)> {
        let body = self.bodies.get(&number).filter(|body| body.is_aggregate())?;
        let len = body.announce.map(|it| it.first as usize).filter(|&len| body.received.prefix() >= len as u64)?;
        let Target::Stash(block) = self.bodies.remove(&number)?.target else { return None };
        store.pool.held -= charge(len);
        Some((block, len))
    }

    /// The message whose body is arriving for the receive with `context`.
    pub fn arriving_for(&self, context: Context) -> Option<Envelope> {
        self.bodies.values().find_map(|body| match &body.target {
            Target::Receive(receive, envelope) if receive.context == context => Some(*envelope),
            _ => None,
        })
    }

    /// Frees all but the bodies of the messages before `next`, which are in the unexpected queue.
    pub fn clear(&mut self, store: &mut Store<B>, next: MessageNumber) {
        for (_, body) in self.bodies.extract_if(|&number, body| number >= next || body.is_aggregate()) {
            store.pool.held -= body.announce.map_or(0, |announce| charge(announce.first as usize));
        }
        self.bodies.shrink_to_fit();
    }
}
