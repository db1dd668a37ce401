//! How a thread waits: it spins, and then sleeps as the leader, a follower or a watcher.

use std::sync::Arc;
use std::time::{Duration, Instant};

use emx_link::wait::{self, Waker};

use super::lock::{Guard, Shared};
use super::spin::Spin;
use crate::alarm::Alarm;

fn time_left(deadline: Option<Instant>) -> Option<Duration> {
    deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()))
}

impl<S> Shared<S> {
    #[inline]
    pub fn wait<T>(
        &self,
        deadline: Option<Instant>,
        mut ready: impl FnMut(&mut Guard<'_, S>) -> Option<T>,
    ) -> Option<T> {
        let (mut guard, mut spin, mut expired) = (self.lock(), Spin::default(), false);
        loop {
            let value = ready(&mut guard);
            if value.is_some() || expired {
                return value;
            }
            if !guard.locked().tasks.is_empty() {
                drop(guard);
                guard = self.lock();
                continue;
            }
            let events = guard.events();
            // This thread may keep the lock for as long as traffic comes, and may just have ended another's wait.
            if guard.locked().waiters.any_is_behind(events) {
                self.notify(guard.locked());
            }
            let spins = spin.goes_on(guard.round(), self.policy);
            expired = deadline.is_some_and(|deadline| Instant::now() >= deadline);
            let quiet = !expired && guard.events() == events;
            if quiet && !spins {
                guard = self.sleep(guard, time_left(deadline));
            } else if !expired && ((quiet && guard.will_yield()) || self.is_contended()) {
                drop(guard);
                self.let_contenders_in();
                guard = self.lock();
            }
        }
    }

    #[cold]
    fn sleep<'a>(&'a self, mut guard: Guard<'a, S>, longest: Option<Duration>) -> Guard<'a, S> {
        let locked = guard.locked();
        self.catch_up(locked);
        if locked.waiters.has_leader() {
            let generation = locked.waiters.follow();
            let (mut guard, ()) = guard.unlocked(|| self.follow(generation, longest));
            guard.locked().waiters.stop_following(generation);
            return guard;
        }
        let Some(alarm) = locked.prepare_sleep() else { return guard };
        locked.waiters.lead(alarm.at);
        let (mut guard, ready) = guard.unlocked(|| alarm.sleep(&self.leader, longest));
        guard.locked().waiters.stop_leading();
        guard.locked().backend.after_sleep(Some(ready));
        guard
    }
}

/// As [`Shared::wait`], for one endpoint or more. `ready` is given each in turn, with its index.
pub(crate) fn wait_any<'a, S: 'a, T>(
    endpoints: impl Iterator<Item = &'a Shared<S>> + Clone,
    deadline: Option<Instant>,
    mut ready: impl FnMut(usize, &mut Guard<'_, S>) -> Option<T>,
) -> Option<T> {
    let first = endpoints.clone().next()?;
    if endpoints.clone().count() == 1 {
        return first.wait(deadline, |guard| ready(0, guard));
    }
    let (mut spin, mut own_bell) = (Spin::default(), None);
    loop {
        let (expired, mut idle) = (time_left(deadline) == Some(Duration::ZERO), Some(Duration::MAX));
        let value = endpoints.clone().enumerate().find_map(|(index, endpoint)| {
            let mut guard = endpoint.lock();
            idle = idle.min(guard.round());
            ready(index, &mut guard)
        });
        if value.is_some() || expired {
            return value;
        }
        if spin.goes_on(idle, first.policy) {
            endpoints.clone().for_each(Shared::let_contenders_in);
            continue;
        }
        own_bell = own_bell.or_else(|| Waker::new().ok().map(Arc::new));
        let Some(bell) = &own_bell else {
            // The process is out of descriptors.
            wait::yield_now();
            continue;
        };
        let (mut alarm, mut value) = (Alarm::never(), None);
        let may_sleep = endpoints.clone().enumerate().all(|(index, endpoint)| {
            let mut guard = endpoint.lock();
            value = ready(index, &mut guard);
            value.is_none() && guard.watch(bell).map(|other| alarm.merge(other)).is_some()
        });
        let woken = may_sleep.then(|| alarm.sleep(bell, time_left(deadline)));
        for endpoint in endpoints.clone() {
            let mut guard = endpoint.lock();
            guard.locked().waiters.stop_watching(|other| Arc::ptr_eq(other, bell));
            guard.locked().backend.after_sleep(woken);
        }
        if value.is_some() {
            return value;
        }
    }
}
