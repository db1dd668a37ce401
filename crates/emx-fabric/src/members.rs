//! The endpoints that a completion queue or a counter draws on.

use std::os::fd::RawFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use crate::abi::FI_EAGAIN;
use crate::endpoint::{self, Ep, Guard};
use crate::error::{Result, ensure, lock, refused};
use crate::wait::WaitObject;

/// How long a thread that waits on several endpoints polls them before it sleeps, as the core does for one.
const SPIN: Duration = Duration::from_micros(100);
/// Its longest sleep. Another thread that arms the same endpoint can take its wake-up away.
const SHARED_TURN: Duration = Duration::from_millis(5);
/// How late a thread that sleeps on one endpoint may notice that a second has been bound.
const SOLE_TURN: Duration = Duration::from_millis(100);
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
}

impl Members {
    pub fn new(wait_obj: u32) -> Result<Self> {
        Ok(Self {
            wait: WaitObject::new(wait_obj)?,
            first: OnceLock::new(),
            several: false.into(),
            all: Mutex::default(),
        })
    }

    pub fn add(&self, ep: &Arc<Ep>, guard: &mut Guard<'_>, queue: usize) -> Result {
        let descriptor = self.wait.has_descriptor().then(|| guard.descriptor()).transpose().map_err(refused)?;
        descriptor.map_or(Ok(()), |fd| self.wait.watch(fd))?;
        // Whoever sleeps on the descriptor has not armed this endpoint.
        self.wait.ring();
        let member = Member { ep: ep.clone(), queue, descriptor };
        let mut all = lock(&self.all);
        if self.first.set(member.clone()).is_err() {
            self.several.store(true, Ordering::Release);
        }
        *all = all.iter().cloned().chain([member]).collect();
        Ok(())
    }

    pub fn remove(&self, ep: &Ep) {
        let mut all = lock(&self.all);
        let (gone, kept): (Vec<_>, Vec<_>) = all.iter().cloned().partition(|member| std::ptr::eq(&*member.ep, ep));
        gone.iter().filter_map(|member| member.descriptor).for_each(|fd| self.wait.unwatch(fd));
        *all = kept.into();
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
    }

    /// Arms each endpoint's descriptor, unless `ready` holds of one, which is `FI_EAGAIN`.
    pub fn arm(&self, ready: impl Fn(&mut Guard<'_>, usize) -> bool) -> Result {
        self.all().iter().try_for_each(|member| {
            let mut guard = member.ep.core.lock();
            ensure(arm(&mut guard, |guard| ready(guard, member.queue)), FI_EAGAIN)?;
            if !guard.state().is_open() {
                self.remove(&member.ep);
            }
            Ok(())
        })
    }

    /// Makes progress until `ready` gives a value or the deadline passes. `ready` is called with
    /// each endpoint in turn, under its lock, and now and then with none.
    pub fn wait<T>(
        &self,
        deadline: Option<Instant>,
        mut ready: impl FnMut(Option<(&mut Guard<'_>, usize)>) -> Option<T>,
    ) -> Option<T> {
        let began = Instant::now();
        loop {
            let (all, now) = (self.all(), Instant::now());
            let end = |turn: Duration| deadline.map_or(now + turn, |deadline| deadline.min(now + turn));
            let value = match &*all {
                [sole] if sole.ep.core.lock().state().is_open() => {
                    sole.ep.core.wait(Some(end(SOLE_TURN)), |guard| ready(Some((guard, sole.queue))))
                }
                all => visit(all, (now - began > SPIN).then(|| end(SHARED_TURN)), &mut ready),
            };
            let value = value.or_else(|| ready(None));
            if value.is_some() || deadline.is_some_and(|deadline| now >= deadline) {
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

/// Makes progress on each endpoint. If none gives a value and there is an `until`, it sleeps on them all.
fn visit<T>(
    all: &[Member],
    mut until: Option<Instant>,
    ready: &mut impl FnMut(Option<(&mut Guard<'_>, usize)>) -> Option<T>,
) -> Option<T> {
    let mut polls = Vec::new();
    for member in all {
        let (mut guard, mut value) = (member.ep.core.lock(), None);
        if until.is_none() || !guard.state().is_open() {
            endpoint::progress(&mut guard);
            value = ready(Some((&mut guard, member.queue)));
        } else {
            // An endpoint that can have no descriptor is looked at every turn.
            polls.extend(guard.descriptor().map(|fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 }));
            let armed = arm(&mut guard, |guard| {
                value = ready(Some((guard, member.queue)));
                value.is_some()
            });
            until = until.filter(|_| armed);
        }
        if value.is_some() {
            return value;
        }
    }
    let timeout = until?.saturating_duration_since(Instant::now()).as_micros().div_ceil(1000);
    // SAFETY: `polls` is writable for its length. A failure is an early return.
    unsafe { libc::poll(polls.as_mut_ptr(), polls.len() as libc::nfds_t, timeout as libc::c_int) };
    None
}
