//! Notices that a peer which is waited for has fallen silent.
//!
//! A slow tick does all the work, so that packets and calls only set flags.

use std::time::Duration;

use super::Session;
use crate::shared::Shared;
use crate::{Buffer, Error, Io, PATIENT_TIMEOUT, Time};

/// A silent peer that is waited for is asked for a sign of life at least this often. Only a
/// packet makes its host say that it is gone.
const TICK_MAX: Duration = Duration::from_millis(250);
/// How long a close waits for a peer where the timeout is otherwise endless.
const LINGER_MAX: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub(super) struct Liveness {
    /// `NEVER` while the session is idle.
    pub tick_at: Time,
    /// Since the last tick: whether a packet came, something was delivered, and a caller used the session.
    pub heard: bool,
    pub progressed: bool,
    /// `heard` is cleared both by the tick and by [`Liveness::take_fresh`]. Each leaves the other a note.
    heard_for_tick: bool,
    heard_for_vacancy: bool,
    used: bool,
    /// For callers that wait by probing, of whom the engine knows nothing else, and behind NAT,
    /// which forgets a session that falls quiet.
    pub pinned: bool,
    /// Whether a sign of life is wanted for its own sake.
    asked: bool,
    /// Whether this end closes, towards this peer or towards all.
    pub closing: bool,
    pub silent: Duration,
    /// In place of the endpoint's timeout, until that closes.
    limit: Option<Duration>,
    /// Whether the user has been told of this silence.
    named: bool,
    /// Whether the session has ended because one end gave the other up, which may still be alive.
    pub timed_out: bool,
}

impl Default for Liveness {
    fn default() -> Self {
        Self {
            tick_at: Time::NEVER,
            heard: false,
            progressed: false,
            heard_for_tick: false,
            heard_for_vacancy: false,
            used: false,
            pinned: false,
            asked: false,
            closing: false,
            silent: Duration::ZERO,
            limit: None,
            named: false,
            timed_out: false,
        }
    }
}

impl Liveness {
    /// Whether a packet has come since the last call.
    pub fn take_fresh(&mut self) -> bool {
        self.heard_for_tick |= self.heard;
        std::mem::take(&mut self.heard) | std::mem::take(&mut self.heard_for_vacancy)
    }

    fn take_heard(&mut self) -> bool {
        self.heard_for_vacancy |= self.heard;
        std::mem::take(&mut self.heard) | std::mem::take(&mut self.heard_for_tick)
    }

    fn timeout<B>(&self, shared: &Shared<B>) -> Option<Duration> {
        let common = shared.config.peer_timeout;
        if self.closing { common.or(Some(LINGER_MAX)) } else { self.limit.or(common) }
    }

    fn interval<B>(&self, shared: &Shared<B>) -> Duration {
        self.timeout(shared).map_or(TICK_MAX, |timeout| (timeout / 32).clamp(Duration::from_micros(100), TICK_MAX))
    }
}

impl<B: Buffer> Session<B> {
    /// Makes sure that the tick runs.
    #[inline]
    pub fn watch(&mut self, shared: &mut Shared<B>, io: &mut impl Io) {
        self.liveness.used = true;
        if self.liveness.tick_at == Time::NEVER {
            self.start_ticking(shared, io);
        }
    }

    #[cold]
    fn start_ticking(&mut self, shared: &mut Shared<B>, io: &mut impl Io) {
        self.liveness.tick_at = io.now() + self.liveness.interval(shared);
        self.arm(shared);
    }

    /// Watches the peer from now on, whether or not anything is posted.
    pub fn pin(&mut self, shared: &mut Shared<B>, io: &mut impl Io) {
        self.liveness.pinned = true;
        self.watch(shared, io);
    }

    /// Watches the peer until it is heard.
    pub(super) fn ask_for_life(&mut self, shared: &mut Shared<B>, io: &mut impl Io) {
        if !std::mem::replace(&mut self.liveness.asked, true) && self.liveness.tick_at == Time::NEVER {
            // What came before the question is no answer.
            self.liveness.take_heard();
        }
        self.watch(shared, io);
    }

    /// Gives the peer a timeout of its own, or with `None` the endpoint's again.
    pub fn limit_silence(&mut self, shared: &mut Shared<B>, io: &mut impl Io, limit: Option<Duration>) {
        self.liveness.limit = limit;
        let soon = io.now() + self.liveness.interval(shared);
        if self.liveness.tick_at != Time::NEVER && self.liveness.tick_at > soon {
            self.start_ticking(shared, io);
        }
    }

    fn is_awaited(&self) -> bool {
        let unanswered = self.paths.iter().any(|path| path.up && path.probe_at() != Time::NEVER);
        !self.has_met()
            || self.named > 0
            || self.inbound.matched > 0
            || self.outbound.is_busy()
            || self.requests.as_ref().is_some_and(|requests| requests.unanswered() > 0)
            || unanswered
            || self.liveness.pinned
            || self.liveness.asked
    }

    pub(super) fn tick(&mut self, shared: &mut Shared<B>, io: &mut impl Io, now: Time) {
        if now < self.liveness.tick_at || self.check().is_err() {
            return;
        }
        let (interval, awaited) = (self.liveness.interval(shared), self.is_awaited());
        let stalled = self.is_open() && self.inbound.is_stalled();
        let liveness = &mut self.liveness;
        let (heard, progressed) = (liveness.take_heard(), std::mem::take(&mut liveness.progressed));
        // Time that this end was itself away is not held against the peer.
        let elapsed = interval + (now - liveness.tick_at).min(interval);
        let alive = if liveness.closing { progressed } else { heard };
        liveness.asked &= !heard;
        liveness.silent = if alive || !awaited { Duration::ZERO } else { liveness.silent + elapsed };
        liveness.tick_at =
            if std::mem::take(&mut liveness.used) || awaited || stalled { now + interval } else { Time::NEVER };
        // The silence began up to a tick before it was first counted.
        let silent = liveness.silent;
        let is_past = |timeout: &Duration| !silent.is_zero() && silent + 2 * interval >= *timeout;
        let overdue = liveness.timeout(shared).filter(is_past);
        let patient = shared.config.patient && liveness.limit.is_none();
        let named = std::mem::replace(&mut liveness.named, overdue.is_some());
        match overdue {
            Some(timeout) if !patient => return self.give_up(shared, io, timeout, heard),
            // Shared memory tells of a death at once, so a silent peer there is only stopped.
            Some(_) if is_past(&PATIENT_TIMEOUT) && (heard || !self.direct) => {
                return self.give_up(shared, io, PATIENT_TIMEOUT, heard);
            }
            Some(timeout) if !named => {
                let text = self.describe_silence(timeout, heard);
                self.tell_of_loss(io, &format!("{text}; still waiting (EMX_PEER_TIMEOUT sets a limit)"));
            }
            None if named && alive => self.tell_of_loss(io, &format!("{} is back", self.name())),
            _ => {}
        }
        self.choose_quick();
        if stalled {
            self.renew_credit(shared, io);
        }
        if awaited && !heard && self.is_open() {
            self.probe_idle_paths(shared, io, now);
        }
        if heard && self.is_open() {
            self.warn_of_limits(io, now);
        }
    }

    fn describe_silence(&self, timeout: Duration, heard: bool) -> String {
        let (name, seconds) = (self.name(), timeout.as_secs_f64());
        if heard {
            format!("{name} has not taken the last messages to it within {seconds} s of the close")
        } else if self.has_met() {
            format!("{name} has been silent for {seconds} s: it is stopped, cut off or dead")
        } else {
            format!(
                "{name} did not answer at any of these addresses within {seconds} s: check that it is running, that it \
                 is not behind NAT, and that no firewall blocks the port (see EMX_PORTS)"
            )
        }
    }

    fn give_up(&mut self, shared: &mut Shared<B>, io: &mut impl Io, timeout: Duration, heard: bool) {
        let text = format!("{}; giving up (EMX_PEER_TIMEOUT)", self.describe_silence(timeout, heard));
        self.time_out(shared, io, text);
    }

    /// The peer has given this end up.
    pub(super) fn on_reset(&mut self, shared: &mut Shared<B>, io: &mut impl Io) {
        if self.check().is_ok() {
            let text = format!("{} has given this endpoint up, which was silent for its EMX_PEER_TIMEOUT", self.name());
            self.time_out(shared, io, text);
        }
    }

    fn time_out(&mut self, shared: &mut Shared<B>, io: &mut impl Io, text: String) {
        self.tell_of_loss(io, &text);
        self.liveness.timed_out = true;
        self.end(shared, io, Error::Unreachable(text.into()));
    }

    /// Whether one end has given the other up, which may come back.
    pub fn has_timed_out(&self) -> bool {
        self.liveness.timed_out
    }

    /// Whether the peer has been silent for as long as its timeout.
    pub fn is_overdue(&self) -> bool {
        self.liveness.named
    }
}
