//! A passing peer is asked now and then whether it is still there, and is forgotten a while after it is not.

use std::time::Duration;

use emx_wire::Token;

use super::Session;
use crate::shared::Shared;
use crate::{Buffer, Io, Time};

/// Ten thousand idle clients then cost a thousand probes a second.
const VISIT_MAX: Duration = Duration::from_secs(10);
/// An ended session stays this long, to answer a repeated goodbye and to ignore a late hello.
const LINGER: Duration = Duration::from_secs(1);
/// While its messages wait, it is looked at again ever more seldom.
const LINGER_DOUBLINGS: u8 = 4;

#[derive(Debug)]
pub(super) struct Passing {
    /// When the peer is next asked, or once it is gone, forgotten. `NEVER` for a peer that is kept.
    pub due_at: Time,
    reprieves: u8,
}

impl Passing {
    pub const KEPT: Self = Self { due_at: Time::NEVER, reprieves: 0 };
}

impl<B: Buffer> Session<B> {
    pub(super) fn is_passing(&self) -> bool {
        self.passing.due_at != Time::NEVER
    }

    pub fn keep(&mut self) {
        self.passing = Passing::KEPT;
    }

    /// Makes the peer a passing one, and starts the wait that suits its state.
    pub fn let_pass(&mut self, shared: &mut Shared<B>, now: Time) {
        let visit = shared.config.peer_timeout.map_or(VISIT_MAX, |timeout| VISIT_MAX.min(timeout / 2));
        self.passing.due_at = now + if self.check().is_ok() { visit } else { LINGER * (1 << self.passing.reprieves) };
        shared.timers.arm(self.peer, self.passing.due_at);
    }

    pub(super) fn visit(&mut self, shared: &mut Shared<B>, io: &mut impl Io, now: Time) {
        if self.check().is_ok() {
            self.let_pass(shared, now);
            self.ask_for_life(shared, io);
        }
    }

    /// For an ended session. If the time is yet to come, it asks to be woken then.
    pub fn may_be_forgotten(&self, shared: &mut Shared<B>, now: Time) -> bool {
        if now < self.passing.due_at {
            shared.timers.arm(self.peer, self.passing.due_at);
        }
        now >= self.passing.due_at
    }

    pub fn reprieve(&mut self, shared: &mut Shared<B>, now: Time) {
        self.passing.reprieves = LINGER_DOUBLINGS.min(self.passing.reprieves + 1);
        self.let_pass(shared, now);
    }

    /// Whether a hello with `token` is the peer's new start, after this session's end.
    pub fn is_outlived_by(&self, token: Token) -> bool {
        // One that was never met has no token to tell a late hello by, so its end stands until it is forgotten.
        self.check().is_err()
            && self.peer_token != token
            && (self.peer_token != Token(0) || self.is_passing() || self.has_timed_out())
    }

    /// Clients come and go, so a passing peer's loss is told only by the errors and the log.
    pub(super) fn tell_of_loss(&self, io: &mut impl Io, text: &str) {
        if !self.is_passing() {
            io.warn(text);
        }
    }
}
