//! The numbers of the requests for remote memory between this endpoint and one peer, in both directions.

use std::collections::VecDeque;

use emx_wire::{Request, widen};
use rustc_hash::FxHashMap;

use crate::seam::Violation;

/// How far requests run ahead of the oldest that is unanswered. It bounds all that their target keeps for them.
pub(super) const AHEAD_MAX: usize = 1024;

pub(super) struct Requests {
    /// The number of the oldest unanswered request. From there on, the key of each access that lacks its reply.
    oldest: u64,
    unanswered: VecDeque<Option<usize>>,
    /// The frames of the newest of those, which could not leave yet.
    waiting: VecDeque<Box<[u8]>>,
    /// The number of the peer's next request, and those that wait for it.
    next: u64,
    early: FxHashMap<u64, (Request, Box<[u8]>)>,
    /// Its long requests that have no reply yet.
    pub serving: usize,
}

impl Requests {
    pub fn new(first: u32) -> Box<Self> {
        let (unanswered, waiting, early) = Default::default();
        Box::new(Self { oldest: first.into(), unanswered, waiting, next: first.into(), early, serving: 0 })
    }

    /// How many requests the peer has yet to answer.
    pub fn unanswered(&self) -> usize {
        self.unanswered.len()
    }

    pub fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Whether the next request has to wait for replies.
    pub fn is_full(&self) -> bool {
        self.has_waiting() || self.unanswered.len() >= AHEAD_MAX
    }

    pub fn next_number(&self) -> u32 {
        (self.oldest + self.unanswered.len() as u64) as u32
    }

    /// Books the request of access `key`, with its `frame` if that has to wait.
    pub fn push(&mut self, key: usize, frame: Option<Box<[u8]>>) {
        self.unanswered.push_back(Some(key));
        self.waiting.extend(frame);
    }

    /// The oldest waiting frame, if it may leave now.
    #[inline]
    pub fn release(&mut self) -> Option<Box<[u8]>> {
        if self.unanswered.len() - self.waiting.len() < AHEAD_MAX { self.waiting.pop_front() } else { None }
    }

    /// The key of the access whose request `number` has left and lacks its reply.
    pub fn key_of(&self, number: u32) -> Option<usize> {
        let at = number.wrapping_sub(self.oldest as u32) as usize;
        *self.unanswered.get(at).filter(|_| at < self.unanswered.len() - self.waiting.len())?
    }

    /// For a number that [`Requests::key_of`] knows.
    pub fn on_reply(&mut self, number: u32) {
        self.unanswered[number.wrapping_sub(self.oldest as u32) as usize] = None;
        while self.unanswered.front() == Some(&None) {
            self.unanswered.pop_front();
            self.oldest += 1;
        }
    }

    /// The numbers and keys of the accesses that lack their reply.
    pub fn into_unanswered(self) -> impl Iterator<Item = (u32, usize)> {
        (self.oldest..).zip(self.unanswered).filter_map(|(number, key)| Some((number as u32, key?)))
    }

    /// Returns whether it is the peer's next, and is to be carried out now. One that is early is kept.
    pub fn on_request(&mut self, request: &Request, payload: &[u8]) -> Result<bool, Violation> {
        let number = widen(request.number, self.next);
        match number.wrapping_sub(self.next) as i64 {
            ..0 => return Ok(false),
            ahead if ahead >= AHEAD_MAX as i64 || self.serving > AHEAD_MAX => return Err(Violation),
            0 => self.next += 1,
            _ => drop(self.early.insert(number, (*request, payload.into()))),
        }
        Ok(number < self.next)
    }

    /// An early request whose turn has come.
    pub fn next_early(&mut self) -> Option<(Request, Box<[u8]>)> {
        if self.early.is_empty() { None } else { self.early.remove(&self.next).inspect(|_| self.next += 1) }
    }
}

#[cfg(test)]
mod tests {
    use emx_wire::Action;

    use super::*;

    #[test]
    fn requests_are_carried_out_once_and_in_order_across_the_wrap() {
        let (first, mut rng, mut done) = (u32::MAX - 20, fastrand::Rng::with_seed(6), Vec::new());
        let (mut requests, mut numbers) = (Requests::new(first), (0..50).chain(0..50).collect::<Vec<u32>>());
        rng.shuffle(&mut numbers);
        for number in numbers.into_iter().map(|nth| first.wrapping_add(nth)) {
            if requests.on_request(&Request { number, action: Action::Get, key: 0, offset: 0, len: 0 }, &[]).unwrap() {
                done.push(number);
                done.extend(std::iter::from_fn(|| requests.next_early()).map(|(request, _)| request.number));
            }
        }
        assert!(done.into_iter().eq((0..50).map(|nth| first.wrapping_add(nth))));
    }
}
