//! Waiting: spin, then yield or sleep, and wake those who sleep.
//!
//! Of the threads that sleep in [`Endpoint::wait`], one, the leader, sleeps on the links and the
//! engine's deadline. The others follow on a condition variable.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use emx_proto::Time;

use crate::courtesy::Courtesy;
use crate::descriptor::Descriptor;
use crate::endpoint::{Hub, Locked};
use crate::settings::Wait;
use crate::{Endpoint, Guard, tasks};

/// Waking from a sleep can take half of this in a virtual machine, and two ends that both give up
/// sooner keep each other asleep.
pub(crate) const SPIN: Duration = Duration::from_micros(100);

/// Where followers sleep. It has a mutex of its own, so that one who wakes queues for the endpoint's lock like any
/// other thread, and a waiter that spins lets it in.
#[derive(Default)]
pub(crate) struct Followers {
    /// Counts the times that all were woken. It changes only under the endpoint's lock.
    wakings: Mutex<u64>,
    woken: Condvar,
}

impl Followers {
    fn wakings(&self) -> MutexGuard<'_, u64> {
        self.wakings.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn wake_all(&self) {
        *self.wakings() += 1;
        self.woken.notify_all();
    }

    /// Sleeps until the count of wakings has passed `seen`, for `longest` at most.
    fn sleep(&self, seen: u64, longest: Option<Duration>) {
        let asleep = |wakings: &mut u64| *wakings == seen;
        match longest {
            None => drop(self.woken.wait_while(self.wakings(), asleep)),
            Some(longest) => drop(self.woken.wait_timeout_while(self.wakings(), longest, asleep)),
        }
    }
}

/// Who is asleep, and what they have seen.
#[derive(Debug, Default)]
pub(crate) struct Sleepers {
    /// Until when the leader sleeps. `Time(0)` once it has been woken.
    pub leader: Option<Time>,
    /// The followers that have not been woken.
    followers: u32,
    /// Whether the standby thread has stopped looking for the application every tick.
    pub standby_parked: bool,
    /// Whether a caller may be asleep on the descriptor.
    pub armed: bool,
    pub descriptor: Option<Box<Descriptor>>,
    /// To be woken once the lock is let go.
    pub tasks: Vec<std::task::Waker>,
    /// The engine's count of events when waiters were last woken.
    events: u64,
    /// Whether the layer above has changed what they wait for since then.
    pub stirred: bool,
    pub courtesy: Courtesy,
}

impl Sleepers {
    #[inline]
    pub fn any(&self) -> bool {
        self.leader.is_some() | (self.followers > 0) | self.standby_parked | self.armed | !self.tasks.is_empty()
    }

    /// Whether a thread may be asleep in a wait, or on the descriptor.
    #[inline]
    fn any_waiter(&self) -> bool {
        self.leader.is_some() | (self.followers > 0) | self.armed
    }
}

impl<S> Hub<S> {
    /// Wakes the sleepers that have missed an event, or that would sleep past the engine's deadline. Every holder of
    /// the lock calls it before letting go, and a waiter between its rounds.
    #[inline(never)]
    pub(crate) fn rouse(&self, Locked { driver, sleepers, .. }: &mut Locked<S>) {
        let events = driver.events();
        let news = std::mem::replace(&mut sleepers.events, events) != events || sleepers.stirred;
        let stirred = std::mem::take(&mut sleepers.stirred);
        if let Some(descriptor) = sleepers.descriptor.as_ref().filter(|_| sleepers.armed) {
            sleepers.armed = !descriptor.ring_if_stale(events, stirred, || driver.deadline());
        }
        if sleepers.followers > 0 && (news || sleepers.leader.is_none()) {
            sleepers.followers = 0;
            self.followers.wake_all();
        }
        match sleepers.leader {
            Some(until) if until != Time(0) && (news || driver.deadline() < until) => {
                sleepers.leader = Some(Time(0));
                self.leader.wake();
            }
            None if std::mem::take(&mut sleepers.standby_parked) => self.standby.wake(),
            _ => {}
        }
    }

    #[inline(never)]
    pub(crate) fn rouse_and_unlock(&self, mut locked: MutexGuard<'_, Locked<S>>) {
        self.rouse(&mut locked);
        let tasks = tasks::take(&mut locked.sleepers.tasks);
        drop(locked);
        tasks.for_each(std::task::Waker::wake);
    }
}

impl<S: Send + 'static> Endpoint<S> {
    /// Makes progress until `ready` gives a value or the deadline passes, spinning and then
    /// sleeping as `EMX_WAIT` says. `ready` runs under the lock, first before any progress. Any
    /// number of threads may wait.
    #[inline]
    pub fn wait<T>(
        &self,
        deadline: Option<Instant>,
        mut ready: impl FnMut(&mut Guard<'_, S>) -> Option<T>,
    ) -> Option<T> {
        let (hub, mut guard) = (&*self.hub, self.lock());
        let (mut began, mut expired) = (None, false);
        loop {
            let value = ready(&mut guard);
            if value.is_some() || expired {
                return value;
            }
            if !guard.locked().sleepers.tasks.is_empty() {
                drop(guard);
                guard = self.lock();
                continue;
            }
            let (seen, locked) = (guard.events(), guard.locked());
            // This thread may keep the lock for as long as traffic comes, and may just have ended another's wait.
            if locked.sleepers.any_waiter() && (locked.sleepers.events != seen || locked.sleepers.stirred) {
                hub.rouse(locked);
            }
            let idle = guard.round();
            expired = deadline.is_some_and(|deadline| Instant::now() >= deadline);
            // Only idleness within this call counts: a send may have just been made.
            began = idle.map(|idle| began.map_or(idle, |began: Duration| began.min(idle)));
            let waited = idle.zip(began).map(|(idle, began)| idle - began);
            let quiet = !expired && guard.locked().driver.events() == seen;
            if quiet
                && waited.is_some_and(|waited| hub.policy == Wait::Sleep || (hub.policy == Wait::Auto && waited > SPIN))
            {
                guard = self.sleep(guard, deadline);
            } else if !expired && ((quiet && guard.will_yield()) || hub.queue.load(Relaxed) > 0) {
                drop(guard);
                hub.let_in();
                guard = self.lock();
            }
        }
    }

    #[cold]
    fn sleep<'a>(&'a self, mut guard: Guard<'a, S>, deadline: Option<Instant>) -> Guard<'a, S> {
        let hub = &*self.hub;
        let longest = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let locked = guard.locked();
        // Those who sleep already hear of what has happened so far; this thread has seen it.
        if locked.sleepers.any_waiter() {
            hub.rouse(locked);
        }
        (locked.sleepers.events, locked.sleepers.stirred) = (locked.driver.events(), false);
        if locked.sleepers.leader.is_some() {
            return guard.unlocked(|mut locked| {
                locked.sleepers.followers += 1;
                let seen = *hub.followers.wakings();
                drop(locked);
                hub.followers.sleep(seen, longest);
                let mut locked = hub.lock();
                locked.sleepers.followers -= u32::from(*hub.followers.wakings() == seen);
                locked
            });
        }
        let Some(alarm) = locked.driver.prepare_sleep() else { return guard };
        locked.sleepers.leader = Some(alarm.at);
        guard.unlocked(|locked| {
            drop(locked);
            let woken = alarm.sleep(&hub.leader, longest);
            let mut locked = hub.lock();
            locked.sleepers.leader = None;
            locked.driver.after_sleep(Some(woken));
            locked
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Settings;

    #[test]
    fn a_waiter_that_keeps_the_lock_wakes_those_whose_wait_it_has_ended() {
        let settings = Settings::from_pairs([("EMX_LINKS", "udp"), ("EMX_INTERFACES", "lo")], None).unwrap();
        let endpoint = Endpoint::open(&settings, false).unwrap();
        let asleep = |guard: &mut Guard<'_, bool>| {
            let sleepers = &guard.locked().sleepers;
            u32::from(sleepers.leader.is_some_and(|until| until != Time(0))) + sleepers.followers
        };
        let (mut ended, mut still_asleep) = (false, None);
        std::thread::scope(|threads| {
            for _ in 0..2 {
                threads.spawn(|| endpoint.wait(None, |guard| guard.state().then_some(())));
            }
            while still_asleep.is_none() {
                std::thread::sleep(Duration::from_millis(1));
                still_asleep = endpoint.wait(Some(Instant::now()), |guard| {
                    if ended {
                        return Some(asleep(guard));
                    }
                    ended = asleep(guard) == 2;
                    if ended {
                        *guard.state() = true;
                        guard.wake();
                    }
                    None
                });
            }
        });
        assert_eq!(still_asleep, Some(0));
    }
}
