//! The endpoints that a completion queue or a counter draws on.

use std::os::fd::RawFd;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex, OnceLock};
use std::time::{Duration, Instant};

use emx_core::Endpoint;

use crate::abi::FI_EAGAIN;
use crate::endpoint::{self, Ep, Guard};
use crate::error::{Result, ensure, lock, refused};
use crate::wait::WaitObject;

/// An endpoint that still has work after so many rounds is too busy to sleep on.
const ARMING_ROUNDS: u32 = 8;

#[derive(Clone)]
pub struct Member {
    pub ep: Arc<Ep>,
    /// Which of the endpoint's queues is this completion queue's. Counters ignore it.
    pub queue: usize,
    /// The endpoint's, where the wait object has one.
    descriptor: Option<RawFd>,
}

pub struct Members {
    pub wait: WaitObject,
    /// Nearly always the only one. It is kept to the end, even when closed, so that reaching it takes no lock.
    first: OnceLock<Member>,
    several: AtomicBool,
    /// Replaced, not changed, so that no lock is held while the endpoints are visited.
    all: Mutex<Arc<[Member]>>,
    /// Counts the replacements.
    generation: AtomicU64,
    /// Where threads wait while there is no member.
    woken: Condvar,
}

impl Members {
    pub fn new(wait_obj: u32) -> Result<Self> {
        Ok(Self {
            wait: WaitObject::new(wait_obj)?,
            first: OnceLock::new(),
            several: false.into(),
            all: Mutex::default(),
            generation: 0.into(),
            woken: Condvar::new(),
        })
    }

    /// [`Members::wake`] must follow once the guard is dropped, since those who sleep do not watch this endpoint.
    pub fn add(&self, ep: &Arc<Ep>, guard: &mut Guard<'_>, queue: usize) -> Result {
        let descriptor = self.wait.has_descriptor().then(|| guard.descriptor()).transpose().map_err(refused)?;
        descriptor.map_or(Ok(()), |fd| self.wait.watch(fd))?;
        let member = Member { ep: ep.clone(), queue, descriptor };
        let mut all = lock(&self.all);
        if self.first.set(member.clone()).is_err() {
            self.several.store(true, Ordering::Release);
        }
        *all = all.iter().cloned().chain([member]).collect();
        self.generation.fetch_add(1, Ordering::Relaxed);
        Ok(())
    }

    pub fn remove(&self, ep: &Ep, guard: &mut Guard<'_>) {
        let mut all = lock(&self.all);
        let (gone, kept): (Vec<_>, Vec<_>) = all.iter().cloned().partition(|member| std::ptr::eq(&*member.ep, ep));
        gone.iter().filter_map(|member| member.descriptor).for_each(|fd| self.wait.unwatch(fd));
        *all = kept.into();
        self.generation.fetch_add(1, Ordering::Relaxed);
        guard.wake();
    }

    #[inline(always)]
    pub fn sole(&self) -> Option<&Member> {
        self.first.get().filter(|_| !self.several.load(Ordering::Acquire))
    }

    pub fn all(&self) -> Arc<[Member]> {
        lock(&self.all).clone()
    }

    pub fn wake(&self) {
        self.wait.ring();
        self.all().iter().for_each(|member| member.ep.core.lock().wake());
        self.woken.notify_all();
    }

    /// Arms each endpoint's descriptor, unless `ready` holds of one, which is `FI_EAGAIN`.
    pub fn arm(&self, ready: impl Fn(&mut Guard<'_>, usize) -> bool) -> Result {
        self.all().iter().try_for_each(|member| {
            let mut guard = member.ep.core.lock();
            ensure(arm(&mut guard, |guard| ready(guard, member.queue)), FI_EAGAIN)?;
            if !guard.state().is_open() {
                self.remove(&member.ep, &mut guard);
            }
            Ok(())
        })
    }

    /// Makes progress until `ready` gives a value or the deadline passes. `ready` is called with
    /// each endpoint in turn, under its lock, or with none while there is none.
    pub fn wait<T>(
        &self,
        deadline: Option<Instant>,
        mut ready: impl FnMut(Option<(&mut Guard<'_>, usize)>) -> Option<T>,
    ) -> Option<T> {
        let mut warn_at = None;
        loop {
            let left = deadline.map_or(Duration::MAX, |deadline| deadline.saturating_duration_since(Instant::now()));
            let locked = lock(&self.all);
            let (all, generation) = (locked.clone(), self.generation.load(Ordering::Relaxed));
            let value = if all.is_empty() {
                ready(None).or_else(|| {
                    drop(self.woken.wait_timeout(locked, left));
                    None
                })
            } else {
                drop(locked);
                let until = deadline.into_iter().chain(warn_at.take()).min();
                // `Some(None)` starts again, with other members or an earlier end.
                let ended = Endpoint::wait_any(all.iter().map(|member| &member.ep.core), until, |index, guard| {
                    let value = ready(Some((guard, all[index].queue)));
                    warn_at = guard.state().orphans.next_look().filter(|&at| until.is_none_or(|until| at < until));
                    let is_stale = warn_at.is_some() || self.generation.load(Ordering::Relaxed) != generation;
                    (value.is_some() || is_stale).then_some(value)
                });
                ended.flatten()
            };
            if value.is_some() || left.is_zero() {
                return value;
            }
        }
    }
}

/// Arms an endpoint's descriptor. `false`: `ready` holds, or the endpoint is too busy to sleep on.
fn arm(guard: &mut Guard<'_>, mut ready: impl FnMut(&mut Guard<'_>) -> bool) -> bool {
    for _ in 0..ARMING_ROUNDS {
        endpoint::progress(guard);
        endpoint::check_injects(guard);
        endpoint::collect_counts(guard);
        if ready(guard) {
            return false;
        }
        guard.state().ring_queues();
        if !guard.state().is_open() || guard.arm() {
            return true;
        }
    }
    false
}
