//! The endpoints that a completion queue or a counter draws on.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use crate::endpoint::{Ep, Guard};
use crate::error::lock;

/// A thread can sleep on only one endpoint. This is how late it may notice the others.
const SHARED_TURN: Duration = Duration::from_micros(200);
/// How late a sleeping thread may notice that a second endpoint has been bound.
const SOLE_TURN: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct Member {
    pub ep: Arc<Ep>,
    /// Which of the endpoint's queues is this completion queue's. Counters ignore it.
    pub queue: usize,
}

#[derive(Default)]
pub struct Members {
    /// Nearly always the only one. It is kept to the end, even when closed, so that reaching it takes no lock.
    first: OnceLock<Member>,
    several: AtomicBool,
    /// Replaced, not changed, so that no lock is held while the endpoints are visited.
    all: Mutex<Arc<[Member]>>,
}

impl Members {
    pub fn add(&self, member: Member) {
        let mut all = lock(&self.all);
        if self.first.set(member.clone()).is_err() {
            self.several.store(true, Ordering::Release);
        }
        *all = all.iter().cloned().chain([member]).collect();
    }

    pub fn remove(&self, ep: &Ep) {
        let mut all = lock(&self.all);
        *all = all.iter().filter(|member| !std::ptr::eq(&*member.ep, ep)).cloned().collect();
    }

    #[inline(always)]
    pub fn sole(&self) -> Option<&Member> {
        self.first.get().filter(|_| !self.several.load(Ordering::Acquire))
    }

    pub fn all(&self) -> Arc<[Member]> {
        lock(&self.all).clone()
    }

    pub fn wake(&self) {
        self.all().iter().for_each(|member| member.ep.core.lock().wake());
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
