//! The thread that makes progress while the application is away.
//!
//! It wakes once a tick, and takes over if the application is away. Each tick interrupts a rank that computes, and all
//! ranks that wait for that one, so they grow apart while taking over brings nothing. Behind a packet core it has no packet
//! work, and only calls the hook. It then makes one round a tick, unless the application has handed over.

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
            let rounds = self.handed_over().or_else(|| self.away_since()).unwrap_or(before);
            let mut moved = 0;
            self.take_over(rounds, &mut moved);
            tick = next_tick(tick, moved);
        }
    }

    /// The application's count of rounds, if the last is as long ago as the shortest tick.
    fn away_since(&self) -> Option<u64> {
        let mut locked = self.try_lock_bare()?;
        locked.backend.unpolled_for().filter(|&time| time >= tuning().standby_tick).map(|_| self.rounds())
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

    /// Makes progress until the application's count of rounds moves on from `rounds`, or it holds the lock. Sets
    /// `moved` to the bytes for which that was [useful](crate::backend::Moved::useful_since).
    fn take_over(&self, rounds: u64, moved: &mut u64) {
        let has_hook = self.hook.function.get().is_some();
        // When the application last made a call, and the count of events that the hook has seen.
        let (mut away_since, mut hook_events) = (None, None);
        let (mut has_slept, mut ready, mut parked, mut at_first) = (true, None, false, None);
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
            let before = *at_first.get_or_insert_with(|| locked.backend.moved(has_hook));
            let idle = locked.backend.progress(has_slept);
            *moved = locked.backend.moved(has_hook).useful_since(before);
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
            // Tasks come and go too often to wake this thread each time.
            parked = !has_hook || away_since.get_or_insert_with(Instant::now).elapsed() > tuning().standby_park_after;
            if parked {
                locked.waiters.park_standby();
            }
            drop(locked);
            ready = Some(alarm.sleep(&self.standby, self.hook.limit((!parked).then_some(tuning().standby_tick))));
            has_slept = true;
        }
    }
}

fn next_tick(tick: Duration, moved: u64) -> Duration {
    let (least, most) = (tuning().standby_tick, tuning().standby_tick_max);
    if moved < tuning().standby_worth { (tick + least / 4).min(most) } else { least }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticks_stay_close_only_while_they_bring_something() {
        let in_ten_seconds = |moved: fn(usize) -> u64| {
            let (mut tick, mut time) = (tuning().standby_tick, Duration::ZERO);
            let go_on = |&nth: &usize| {
                tick = next_tick(tick, moved(nth));
                time += tick;
                time < Duration::from_secs(10)
            };
            (0..).take_while(go_on).count()
        };
        assert!(in_ten_seconds(|_| 16 << 10) < 700);
        assert!(in_ten_seconds(|nth| if nth % 10 == 0 { 1 << 20 } else { 0 }) > 4000);
    }
}
