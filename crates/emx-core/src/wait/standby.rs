//! The thread that makes progress while the application is away.
//!
//! It wakes once a tick, and takes over if the application has made no round since the last. Behind a packet core it has
//! no packet work, and only calls the hook. It then makes one round a tick, unless the application has handed over.

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use emx_link::wait;
use emx_proto::tuning::tuning;

use super::lock::{Guard, Shared};
use crate::panics::abort_on_panic;
use crate::settings::Wait;

pub(crate) fn start<S: Send + 'static>(shared: Arc<Shared<S>>) -> io::Result<JoinHandle<()>> {
    wait::spawn("emx-standby", move || abort_on_panic("the standby thread", || shared.stand_by()))
}

impl<S> Shared<S> {
    pub fn stop_standby(&self, thread: JoinHandle<()>) {
        self.standby_stops.store(true, Relaxed);
        self.standby.wake();
        // This is that thread where it has woken a task that owned the endpoint.
        if !wait::is_current(&thread) {
            let _ = thread.join();
        }
    }

    pub fn set_standby_hook(&self, hook: fn(&mut Guard<'_, S>)) {
        let _ = self.hook.function.set(hook);
        self.standby.wake();
    }

    pub fn hand_over(&self) {
        self.handed_over_at.store(self.rounds(), Relaxed);
        self.standby.wake();
    }

    /// The application's count of rounds, if it has made none since it handed over.
    fn handed_over(&self) -> Option<u64> {
        Some(self.handed_over_at.load(Relaxed)).filter(|&rounds| rounds == self.rounds())
    }

    fn stand_by(&self) {
        wait::tighten_timer_slack();
        let mut tick = tuning().standby_tick;
        while !self.standby_stops.load(Relaxed) {
            let before = self.rounds();
            if self.has_packet_core && self.hook.function.get().is_none() {
                self.sleep_off_links(None);
            } else if self.handed_over().is_none() {
                self.sleep_off_links(Some(tick));
            }
            tick = next_tick(tick, self.rounds().wrapping_sub(before));
            self.take_over(self.handed_over().unwrap_or(before));
        }
    }

    fn sleep_off_links(&self, longest: Option<Duration>) {
        let ready = wait::sleep(&[self.standby.as_fd(), self.hold.timer.as_fd()], self.hook.limit(longest));
        if ready.has(0) {
            self.standby.drain();
        }
        if ready.has(1) {
            self.on_hold_timer();
        }
        self.call_hook(false);
    }

    /// If a caller has the lock, that one sends what is held as it lets go.
    pub(super) fn on_hold_timer(&self) {
        self.hold.on_expiry();
        if let Some(mut locked) = self.try_lock_bare() {
            locked.backend.flush();
            self.notify(&mut locked);
        }
    }

    /// Calls the hook if there is `news` or it is due. The caller does not hold the lock.
    fn call_hook(&self, news: bool) {
        let is_due = self.hook.is_due();
        if let Some(hook) = self.hook.function.get().filter(|_| news || is_due) {
            let mut guard = self.lock();
            if is_due {
                self.hook.unschedule();
            }
            hook(&mut guard);
        }
    }

    /// Makes progress until the application's count of rounds moves on from `rounds`, or it holds the lock.
    fn take_over(&self, rounds: u64) {
        // When the application last made a call, and the count of events that the hook has seen.
        let (mut away_since, mut hook_events) = (None, None);
        let (mut has_slept, mut ready, mut parked) = (true, None, false);
        while self.rounds() == rounds && !self.standby_stops.load(Relaxed) {
            let locked = self.try_lock_bare().or_else(|| self.handed_over().map(|_| self.lock_bare()));
            let Some(mut locked) = locked else { return };
            if locked.waiters.unpark_standby() != parked {
                // A call has unparked this thread, though it made no progress.
                away_since = None;
            }
            parked = false;
            if locked.waiters.has_leader() {
                locked.waiters.park_standby();
                drop(locked);
                return self.sleep_off_links(None);
            }
            if has_slept {
                locked.backend.after_sleep(ready);
            }
            let idle = locked.backend.progress(has_slept);
            has_slept = false;
            self.notify(&mut locked);
            let events = locked.backend.events();
            let news = hook_events.replace(events) != Some(events) || self.hook.is_due();
            let one_round = self.has_packet_core && self.handed_over().is_none();
            let is_idle = idle.is_some_and(|idle| idle > tuning().standby_spin || self.policy == Wait::Sleep);
            let Some(alarm) = (is_idle && !news && !one_round).then(|| locked.prepare_sleep()).flatten() else {
                // Getting ready to sleep may have made an event.
                self.notify(&mut locked);
                drop(locked);
                self.call_hook(news);
                if one_round {
                    return;
                }
                if self.is_contended() {
                    wait::yield_now();
                }
                continue;
            };
            parked = away_since.get_or_insert_with(Instant::now).elapsed() > tuning().standby_park_after;
            if parked {
                locked.waiters.park_standby();
            }
            drop(locked);
            ready = Some(alarm.sleep(&self.standby, self.hook.limit((!parked).then_some(tuning().standby_tick))));
            has_slept = true;
        }
    }
}

/// Ticks grow apart while the application spins, which it shows by its `rounds` in the last.
fn next_tick(tick: Duration, rounds: u64) -> Duration {
    let (least, most) = (tuning().standby_tick, tuning().standby_tick_max);
    let spins = u128::from(rounds) * tuning().standby_spinning.as_nanos() >= tick.as_nanos();
    if spins { (tick + least / 4).min(most) } else { least }
}
