//! The endpoint's one lock, and what its holder owes to the threads that sleep.
//!
//! A panic under the lock is a bug in emx, and may leave the engine half changed and holding a caller's memory. It
//! poisons the lock, and whoever takes the lock next aborts the process.

use std::io;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, TryLockError};
use std::time::{Duration, Instant};

use emx_link::wait::{self, Waker};
use emx_proto::poll::YieldTimer;
use emx_proto::tuning::tuning;

use super::descriptor::Descriptor;
use super::hold::HoldTimer;
use super::hook::Hook;
use super::waiters::{Waiters, Wake};
use crate::alarm::Alarm;
use crate::backend::Backend;
use crate::settings::Wait;
use crate::tally::Tally;
use crate::yielding::{Yield, should_yield};
use crate::{exit, panics};

/// What is under the lock.
pub(crate) struct Locked<S> {
    pub backend: Backend,
    pub state: S,
    pub(super) waiters: Waiters<Arc<Waker>>,
    /// To be woken once the lock is let go.
    pub(super) tasks: Vec<std::task::Waker>,
    pub(super) descriptor: Option<Box<Descriptor>>,
    yields: YieldTimer,
    pub tally: Option<Box<Tally>>,
}

/// What the application's threads and the standby thread share.
pub(crate) struct Shared<S> {
    locked: Mutex<Locked<S>>,
    pub(super) policy: Wait,
    pub(super) has_packet_core: bool,
    /// Counts the application's rounds of progress. Only the holder of the lock writes it.
    rounds: AtomicU64,
    /// That count when the application last handed over to the standby thread.
    pub(super) handed_over_at: AtomicU64,
    /// How many threads are waiting for the lock, so that one that spins can let them in.
    contenders: AtomicU32,
    /// Above zero while another thread has lately been seen to want this core.
    oversubscribed: AtomicU32,
    pub(super) leader: Waker,
    /// The followers' generation. It has a mutex of its own, so that a follower that wakes counts among the contenders.
    generation: Mutex<u64>,
    followers: Condvar,
    pub(super) standby: Waker,
    pub(super) standby_stops: AtomicBool,
    pub(super) hold: HoldTimer,
    pub(super) hook: Hook<fn(&mut Guard<'_, S>)>,
}

impl<S> Shared<S> {
    pub fn new(backend: Backend, policy: Wait, state: S) -> io::Result<Self> {
        let (waiters, yields) = (Waiters::new(), YieldTimer::default());
        Ok(Self {
            has_packet_core: matches!(backend, Backend::Core(_)),
            locked: Mutex::new(Locked {
                backend,
                state,
                waiters,
                tasks: Vec::new(),
                descriptor: None,
                yields,
                tally: None,
            }),
            policy,
            rounds: AtomicU64::new(0),
            handed_over_at: AtomicU64::new(u64::MAX),
            contenders: AtomicU32::new(0),
            oversubscribed: AtomicU32::new(0),
            leader: Waker::new()?,
            generation: Mutex::new(0),
            followers: Condvar::new(),
            standby: Waker::new()?,
            standby_stops: AtomicBool::new(false),
            hold: HoldTimer::new()?,
            hook: Hook::new(),
        })
    }

    #[inline]
    pub fn rounds(&self) -> u64 {
        self.rounds.load(Relaxed)
    }

    #[inline]
    pub fn lock(&self) -> Guard<'_, S> {
        self.guard(self.lock_bare())
    }

    /// For an exit, which must not wait for ever.
    pub fn lock_at_exit(&self) -> Option<Guard<'_, S>> {
        self.contenders.fetch_add(1, Relaxed);
        let locked = exit::try_lock(&self.locked);
        self.contenders.fetch_sub(1, Relaxed);
        locked.map(|locked| self.guard(locked))
    }

    #[inline]
    fn guard<'a>(&'a self, locked: MutexGuard<'a, Locked<S>>) -> Guard<'a, S> {
        Guard { shared: self, locked: Some(locked), yielding: Yield(None) }
    }

    /// The holder of a bare lock calls [`Shared::notify`] itself.
    #[inline]
    pub(super) fn lock_bare(&self) -> MutexGuard<'_, Locked<S>> {
        self.try_lock_bare().unwrap_or_else(|| self.contend())
    }

    #[inline]
    pub(super) fn try_lock_bare(&self) -> Option<MutexGuard<'_, Locked<S>>> {
        match self.locked.try_lock() {
            Ok(locked) => Some(locked),
            Err(TryLockError::Poisoned(_)) => poisoned(),
            Err(TryLockError::WouldBlock) => None,
        }
    }

    #[cold]
    fn contend(&self) -> MutexGuard<'_, Locked<S>> {
        self.contenders.fetch_add(1, Relaxed);
        let locked = self.spin_for(|| self.try_lock_bare());
        let locked = locked.unwrap_or_else(|| self.locked.lock().unwrap_or_else(|_| poisoned()));
        self.contenders.fetch_sub(1, Relaxed);
        locked
    }

    #[inline]
    pub(super) fn is_contended(&self) -> bool {
        self.contenders.load(Relaxed) > 0
    }

    /// For a thread that has just let go of the lock, and is about to take it again.
    #[inline]
    pub(super) fn let_contenders_in(&self) {
        if self.is_contended() && self.spin_for(|| (!self.is_contended()).then_some(())).is_none() {
            wait::yield_now();
        }
    }

    /// Behind a packet core, a holder of the lock does no packet work, and so is worth spinning for
    /// unless it needs this thread's core.
    #[cold]
    fn spin_for<T>(&self, mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
        let start = (self.has_packet_core && self.oversubscribed.load(Relaxed) == 0).then(Instant::now)?;
        loop {
            match attempt() {
                None if start.elapsed() < tuning().lock_spin => std::hint::spin_loop(),
                result => return result,
            }
        }
    }

    /// As [`Waiters::notify`].
    #[inline(never)]
    pub(super) fn notify(&self, Locked { backend, waiters, .. }: &mut Locked<S>) {
        waiters.notify(backend.events(), || backend.deadline(), |sleeper| self.wake(sleeper));
    }

    /// As [`Waiters::catch_up`].
    pub(super) fn catch_up(&self, Locked { backend, waiters, .. }: &mut Locked<S>) {
        waiters.catch_up(backend.events(), || backend.deadline(), |sleeper| self.wake(sleeper));
    }

    fn wake(&self, sleeper: Wake<Arc<Waker>>) {
        match sleeper {
            Wake::Leader => self.leader.wake(),
            Wake::Watcher(bell) => bell.wake(),
            Wake::Standby => self.standby.wake(),
            Wake::Followers(generation) => {
                *self.generation.lock().unwrap_or_else(PoisonError::into_inner) = generation;
                self.followers.notify_all();
            }
        }
    }

    /// Sleeps until the followers' `generation` has ended, for `longest` at most.
    pub(super) fn follow(&self, generation: u64, longest: Option<Duration>) {
        let current = self.generation.lock().unwrap_or_else(PoisonError::into_inner);
        drop(self.followers.wait_timeout_while(current, longest.unwrap_or(Duration::MAX), |now| *now == generation));
    }

    /// Lets go of the lock where more is to be done than that.
    #[inline(never)]
    fn unlock<'a>(&'a self, mut locked: MutexGuard<'a, Locked<S>>) {
        if std::thread::panicking() {
            // This aborts if the panic began under the lock.
            drop(locked);
            locked = self.lock_bare();
        }
        if let Some(since) = locked.backend.held_since().filter(|&since| !self.hold.covers(since)) {
            locked.backend.flush();
            self.hold.restart(since);
        }
        self.notify(&mut locked);
        // The list keeps its memory for a lone task.
        let last = locked.tasks.pop();
        let count = locked.tasks.len();
        let rest = (count > 0).then(|| std::mem::replace(&mut locked.tasks, Vec::with_capacity(count + 1)));
        drop(locked);
        rest.into_iter().flatten().chain(last).for_each(std::task::Waker::wake);
    }
}

#[cold]
fn poisoned() -> ! {
    panics::abort("a call on an endpoint")
}

impl<S> Locked<S> {
    /// Gets the links ready for a sleep. `None`: there is work, or getting ready has made an event.
    pub(super) fn prepare_sleep(&mut self) -> Option<Alarm> {
        let events = self.backend.events();
        let alarm = self.backend.prepare_sleep();
        if alarm.is_none() && self.waiters.links_are_watched() {
            // A link that finds work stops asking peers to ring, so those who sleep on it must get ready again.
            self.waiters.on_state_changed();
        }
        alarm.filter(|_| self.backend.events() == events)
    }
}

/// An endpoint's lock. Dropping it wakes the sleepers that need it.
///
/// Behind a packet core, an operation is queued: it ends a little later than it would have, and most
/// refusals come as its completion. All calls keep their order.
pub struct Guard<'a, S> {
    pub(super) shared: &'a Shared<S>,
    /// `None` only within [`Guard::unlocked`] and the drop.
    locked: Option<MutexGuard<'a, Locked<S>>>,
    /// Declared after the lock, so that the core is given up only once the lock is.
    yielding: Yield<'a>,
}

impl<S> Guard<'_, S> {
    #[inline]
    pub(crate) fn locked(&mut self) -> &mut Locked<S> {
        // SAFETY: nothing can reach the guard while the lock is out of it.
        unsafe { self.locked.as_mut().unwrap_unchecked() }
    }

    #[inline]
    pub(crate) fn backend(&self) -> &Backend {
        // SAFETY: as above.
        unsafe { &self.locked.as_ref().unwrap_unchecked().backend }
    }

    /// Lets go of the lock while `sleep` runs, without waking anybody or yielding.
    pub(super) fn unlocked<T>(mut self, sleep: impl FnOnce() -> T) -> (Self, T) {
        self.cancel_yield();
        self.locked = None;
        let result = sleep();
        self.locked = Some(self.shared.lock_bare());
        (self, result)
    }

    /// Registers a watcher, which may then sleep on `bell` and the alarm. `None`: there is work.
    pub(super) fn watch(&mut self, bell: &Arc<Waker>) -> Option<Alarm> {
        let (shared, locked) = (self.shared, self.locked());
        shared.catch_up(locked);
        locked.prepare_sleep().inspect(|alarm| locked.waiters.watch(bell.clone(), alarm.at))
    }

    /// The state of the layer above.
    #[inline]
    pub fn state(&mut self) -> &mut S {
        &mut self.locked().state
    }

    /// Makes waiting threads look again, after a change to the state.
    #[inline]
    pub fn wake(&mut self) {
        self.locked().waiters.on_state_changed();
    }

    /// Changes whenever something happens that a caller may be waiting for.
    #[inline]
    pub fn events(&self) -> u64 {
        self.backend().events()
    }

    /// Whether a caller sleeps on the links, or a task is about to be woken.
    pub(crate) fn has_sleeper(&mut self) -> bool {
        self.locked().waiters.links_are_watched() || !self.locked().tasks.is_empty()
    }

    /// One round of input, output and timers. It never sleeps, but where nothing comes and the
    /// core may be shared, the guard yields the core when it is dropped.
    #[inline]
    pub fn progress(&mut self) {
        self.round();
    }

    /// As [`Guard::progress`], for a caller that answers what has come at once, and then calls [`Guard::flush`]. Acks then
    /// share the answer's packet.
    #[inline]
    pub fn progress_and_answer(&mut self) {
        self.locked().backend.expect_answers(true);
        self.round();
        self.locked().backend.expect_answers(false);
    }

    /// As [`Guard::progress`]. Returns how long nothing has come for, or `None` if something just has.
    #[inline(always)]
    pub(super) fn round(&mut self) -> Option<Duration> {
        let Shared { rounds, policy, oversubscribed, .. } = self.shared;
        rounds.store(rounds.load(Relaxed) + 1, Relaxed);
        let Locked { backend, waiters, yields, tally, .. } = self.locked();
        let idle = backend.progress(!waiters.links_are_watched());
        if let Some(tally) = tally {
            tally.on_poll(idle.is_some());
        }
        let will_yield = idle.is_some_and(|idle| should_yield(yields, *policy, oversubscribed, idle));
        self.yielding.0 = will_yield.then_some(oversubscribed);
        idle
    }

    /// Whether yields have lately run other threads.
    pub fn shares_core(&self) -> bool {
        emx_proto::poll::YieldPolicy(self.shared.oversubscribed.load(Relaxed)).is_due(Duration::ZERO)
    }

    #[inline]
    pub(super) fn will_yield(&self) -> bool {
        self.yielding.0.is_some()
    }

    /// For a caller that is about to sleep, or to yield by itself.
    #[inline]
    pub fn cancel_yield(&mut self) {
        self.yielding.0 = None;
    }
}

impl<S> Drop for Guard<'_, S> {
    #[inline]
    fn drop(&mut self) {
        let shared = self.shared;
        let owes = |locked: &mut MutexGuard<'_, Locked<S>>| {
            locked.backend.held_since().is_some_and(|since| !shared.hold.covers(since))
                || locked.waiters.any() | !locked.tasks.is_empty()
        };
        if let Some(locked) = self.locked.take_if(owes) {
            shared.unlock(locked);
        }
    }
}
