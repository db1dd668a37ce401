//! Sends that wait only for an ack, and are copied after all if their peer falls quiet.
//!
//! Over TCP a send ends once the kernel has its bytes, whatever the receiver is doing. A prompt ack is cheaper than a copy,
//! so that is waited for first, but a receiver that computes must not hold its sender up.

use std::collections::VecDeque;

use emx_wire::MessageNumber;

use crate::Time;
use crate::tuning::tuning;

#[derive(Debug)]
pub(crate) struct LateCopies {
    /// Oldest first. Some may have ended.
    sends: VecDeque<MessageNumber>,
    /// When to look whether they are due.
    look_at: Time,
    /// Whether nothing has been delivered since the last were copied. Later ones then do not wait.
    peer_is_away: bool,
}

impl LateCopies {
    pub fn new() -> Self {
        Self { sends: VecDeque::new(), look_at: Time::NEVER, peer_is_away: false }
    }

    /// Adds a send, and forgets the oldest ones while they `have_ended`.
    pub fn add(&mut self, number: MessageNumber, have_ended: impl Fn(&MessageNumber) -> bool) {
        while self.sends.front().is_some_and(&have_ended) {
            self.sends.pop_front();
        }
        self.sends.push_back(number);
        self.look_at = Time(0);
    }

    #[inline]
    pub fn on_delivered(&mut self) {
        self.peer_is_away = false;
    }

    #[inline]
    pub fn deadline(&self) -> Time {
        self.look_at
    }

    /// The sends to copy now, where a prompt peer would have answered by `answer_at`.
    pub fn take_due(&mut self, now: Time, answer_at: Time) -> VecDeque<MessageNumber> {
        self.look_at = answer_at + tuning().late_copy_after;
        if now < self.look_at && !self.peer_is_away {
            return VecDeque::new();
        }
        self.look_at = Time::NEVER;
        std::mem::take(&mut self.sends)
    }

    pub fn on_copied(&mut self) {
        self.peer_is_away = true;
    }
}
