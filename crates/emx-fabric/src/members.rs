//! The endpoints that a completion queue or a counter draws on.

use std::os::fd::RawFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use crate::abi::FI_EAGAIN;
use crate::endpoint::{self, Ep, Guard};
use crate::error::{Result, ensure, lock, refused};
use crate::wait::WaitObject;

/// A thread can sleep on only one endpoint. This is how late it may notice the others.
const SHARED_TURN: Duration = Duration::from_micros(200);
/// How late a sleeping thread may notice that a second endpoint has been bound.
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
            for _ in 0..ARMING_ROUNDS {
                endpoint::progress(&mut guard);
                endpoint::collect_counts(&mut guard);
                ensure(!ready(&mut guard, member.queue), FI_EAGAIN)?;
                if !guard.state().is_open() {
                    self.remove(&member.ep);
                    return Ok(());
                }
                guard.state().ring_queues();
                if guard.arm() {
                    return Ok(());
                }
            }
            Err(FI_EAGAIN)
        })
    }

    /// Makes progress until `ready` gives a value or the deadline passes. `ready` is called with
    /// each endpoint in turn, under its lock, and now and then with none.
    pub fn wait<T>(
        &self,
        deadline: Option<Instant>,
        mut ready: impl FnMut(Option<(&mut Guard<'_>, usize)>) -> Option<T>,
    ) -> Option<T> {
        loop {
            let all = self.all();
            let mut open = Vec::with_capacity(all.len());
            for member in &*all {
                let mut guard = member.ep.core.lock();
                if let Some(value) = ready(Some((&mut guard, member.queue))) {
                    return Some(value);
                }
                open.extend(guard.state().is_open().then_some(member));
            }
            let turn = if open.len() == 1 { SOLE_TURN } else { SHARED_TURN };
            for member in &open {
                let end = deadline.into_iter().chain([Instant::now() + turn]).min();
                if let Some(value) = member.ep.core.wait(end, |guard| ready(Some((guard, member.queue)))) {
                    return Some(value);
                }
            }
            let value = ready(None);
            if value.is_some() || deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                return value;
            }
            if open.is_empty() {
                std::thread::sleep(turn);
            }
        }
    }
}
