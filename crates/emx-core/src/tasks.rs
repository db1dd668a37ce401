//! What waiting needs where the waiter is a task, which may neither block nor be relied on to come back.
//!
//! A task spins by being polled again and again. Where a thread would then sleep, it hands the
//! endpoint over to the standby thread, which calls the layer above to wake it.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::Waker;
use std::time::{Duration, Instant};

use crate::backend::Backend;
use crate::endpoint::Hub;
use crate::settings::Wait;
use crate::sleep::SPIN;
use crate::{Endpoint, Guard};

const NEVER: u64 = u64::MAX;
/// Enough small messages to fill a packet or two.
const GATHER_ROUNDS: usize = 32;

/// What the standby thread does for the layer above.
pub(crate) struct Attendant<S> {
    attend: OnceLock<fn(&mut Guard<'_, S>)>,
    opened: Instant,
    /// When it is next due, in nanoseconds since the opening. Written only under the lock.
    reminder: AtomicU64,
    /// The count of rounds at which the application last said that it was leaving.
    left_at: AtomicU64,
}

impl<S> Attendant<S> {
    pub fn new() -> Self {
        let never = || AtomicU64::new(NEVER);
        Self { attend: OnceLock::new(), opened: Instant::now(), reminder: never(), left_at: never() }
    }

    pub fn is_due(&self) -> bool {
        self.limit(None) == Some(Duration::ZERO)
    }

    pub fn is_wanted(&self) -> bool {
        self.attend.get().is_some()
    }

    /// How long the standby thread may sleep, if it would otherwise for `longest`.
    pub fn limit(&self, longest: Option<Duration>) -> Option<Duration> {
        let reminder = Some(self.reminder.load(Relaxed)).filter(|&reminder| reminder != NEVER);
        let left = reminder.map(|reminder| Duration::from_nanos(reminder).saturating_sub(self.opened.elapsed()));
        left.into_iter().chain(longest).min()
    }
}

impl<S> Hub<S> {
    /// Calls the layer above if there is `news` or a reminder is due. The caller does not hold the lock.
    pub(crate) fn attend(&self, news: bool) {
        let due = self.attendant.is_due();
        if let Some(attend) = self.attendant.attend.get().filter(|_| news || due) {
            let mut guard = Guard::new(self);
            if due {
                self.attendant.reminder.store(NEVER, Relaxed);
            }
            attend(&mut guard);
        }
    }

    /// The application's count of rounds, if it has made none since it handed over.
    pub(crate) fn handed_over(&self) -> Option<u64> {
        Some(self.attendant.left_at.load(Relaxed)).filter(|&beat| beat == self.beat.load(Relaxed))
    }
}

impl<S: Send + 'static> Endpoint<S> {
    /// Makes the standby thread call `attend` when it takes over, when its work has changed
    /// [`Guard::events`], and at a [reminder](Guard::remind). Only the first call counts.
    pub fn attend_with(&self, attend: fn(&mut Guard<'_, S>)) {
        let _ = self.hub.attendant.attend.set(attend);
        self.hub.standby.wake();
    }

    /// Makes the standby thread take over now, not once it has noticed that the application is away.
    pub fn hand_over(&self) {
        self.hub.attendant.left_at.store(self.hub.beat.load(Relaxed), Relaxed);
        self.hub.standby.wake();
    }
}

/// How long a task has spun for. The default is a fresh start.
#[derive(Debug, Default)]
pub struct Spin {
    began: Option<Duration>,
}

impl<S> Guard<'_, S> {
    /// One round of progress for a task. Returns whether `EMX_WAIT` wants it to go on spinning.
    #[inline]
    pub fn spin(&mut self, spin: &mut Spin) -> bool {
        let idle = self.round();
        spin.began = idle.map(|idle| spin.began.map_or(idle, |began| began.min(idle)));
        let waited = idle.zip(spin.began).map(|(idle, began)| idle - began);
        match self.hub().policy {
            Wait::Spin => true,
            Wait::Auto => waited.is_none_or(|waited| waited <= SPIN),
            Wait::Sleep => {
                self.keep_core();
                waited.is_none()
            }
        }
    }

    /// Reads what else has come, for a caller that can answer many messages at once. A round stops at the first.
    pub fn gather(&mut self) {
        for _ in 0..GATHER_ROUNDS {
            let events = self.events();
            self.round();
            if self.events() == events {
                break;
            }
        }
        self.keep_core();
    }

    /// Says that another send or a round of progress follows the next send at once, so that it may wait to share a
    /// packet. A packet core sees that for itself.
    #[inline]
    pub fn expect_more(&mut self) {
        if let Backend::Own(driver) = &mut self.locked().driver {
            driver.engine.expect_more();
        }
    }

    /// Puts what is queued on the links, and reads nothing. A packet core does so by itself.
    #[inline]
    pub fn flush(&mut self) {
        if let Backend::Own(driver) = &mut self.locked().driver {
            driver.output.time_passes();
            driver.engine.flush(&mut driver.output);
        }
    }

    /// Makes the standby thread attend at `at` or earlier, whoever is making progress then. Any reminder that
    /// comes due cancels all others.
    #[inline]
    pub fn remind(&mut self, at: Instant) {
        let hub = self.hub();
        let at = u64::try_from(at.saturating_duration_since(hub.attendant.opened).as_nanos()).unwrap_or(NEVER);
        if at < hub.attendant.reminder.load(Relaxed) {
            hub.attendant.reminder.store(at, Relaxed);
            hub.standby.wake();
        }
    }

    /// Wakes a task once the lock is let go, since a waker may run code that takes it.
    #[inline]
    pub fn wake_task(&mut self, waker: Waker) {
        self.locked().sleepers.tasks.push(waker);
    }
}

/// Empties `tasks`, keeping their order. A lone one costs no allocation.
#[inline]
pub(crate) fn take(tasks: &mut Vec<Waker>) -> impl Iterator<Item = Waker> + use<> {
    let last = tasks.pop();
    let rest =
        if tasks.is_empty() { Vec::new() } else { std::mem::replace(tasks, Vec::with_capacity(tasks.len() + 1)) };
    rest.into_iter().chain(last)
}
