//! How futures wait.
//!
//! One waiting future at a time is the *poller*. It spins as a blocked thread would, but through its executor: each
//! poll is one round of the endpoint's work, after which it wakes itself. The others leave a waker. Where a thread
//! would sleep, the poller hands the endpoint to the standby thread, which also takes over from a poller that is no
//! longer polled. So nothing depends on a runtime, and nothing that is awaited depends on another future.

use std::future::poll_fn;
use std::task::{Context, Poll, Waker};

use emx_core::Spin;
use slab::Slab;

use crate::Endpoint;
use crate::operation::{self, Guard};
use crate::table::Table;

/// With so many futures waiting, a packet seldom comes alone, and those that are woken together send together.
const BATCH_FROM: usize = 8;

/// Names a future from its first wait until it is retired. Waking one that is stale does no harm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TaskKey(u32);

#[derive(Default)]
pub struct Tasks {
    /// For each, its place in `asleep` if it has one.
    places: Slab<Option<usize>>,
    asleep: Vec<(TaskKey, Waker)>,
    poller: Option<TaskKey>,
    spin: Spin,
    /// Those that wait for something other than an operation, and so look again at every event.
    watchers: Vec<TaskKey>,
    /// The count of events that all of those have seen.
    seen: u64,
    /// While a [`Descriptor`](crate::Descriptor) exists, its owner sleeps on the links in the standby thread's place.
    pub descriptors: usize,
}

impl Tasks {
    #[inline]
    pub fn any_watcher(&self) -> bool {
        !self.watchers.is_empty()
    }

    /// Lets the next future that is polled be the poller.
    pub fn forget_poller(&mut self) {
        self.poller = None;
    }

    fn take_waker(&mut self, task: TaskKey) -> Option<Waker> {
        let place = self.places.get_mut(task.0 as usize)?.take()?;
        let (_, waker) = self.asleep.swap_remove(place);
        if let Some((moved, _)) = self.asleep.get(place) {
            self.places[moved.0 as usize] = Some(place);
        }
        Some(waker)
    }

    fn leave_waker(&mut self, task: TaskKey, waker: Waker) {
        self.places[task.0 as usize] = Some(self.asleep.len());
        self.asleep.push((task, waker));
    }
}

#[inline]
pub fn wake(guard: &mut Guard<'_>, task: TaskKey) {
    if let Some(waker) = guard.state().tasks.take_waker(task) {
        guard.wake_task(waker);
    }
}

/// Wakes the futures that look at every event, if anything has happened, or if `regardless`.
pub fn wake_watchers(guard: &mut Guard<'_>, regardless: bool) {
    let events = guard.events();
    if std::mem::replace(&mut guard.state().tasks.seen, events) != events || regardless {
        while let Some(task) = guard.state().tasks.watchers.pop() {
            wake(guard, task);
        }
    }
}

/// Makes one of the futures that wait the poller, if there is none.
#[inline]
pub fn find_poller(guard: &mut Guard<'_>) {
    let tasks = &mut guard.state().tasks;
    if let (None, Some(&(task, _))) = (tasks.poller, tasks.asleep.last()) {
        tasks.poller = Some(task);
        wake(guard, task);
    }
}

/// Forgets a future that has ended or is dropped.
#[inline]
pub fn retire(guard: &mut Guard<'_>, task: Option<TaskKey>) {
    let Some(task) = task else { return };
    // Dropping a waker may run code that takes the lock, so it is woken, which is done outside.
    wake(guard, task);
    let tasks = &mut guard.state().tasks;
    tasks.places.remove(task.0 as usize);
    if tasks.poller.take_if(|poller| *poller == task).is_some() {
        find_poller(guard);
    }
}

impl Endpoint {
    /// Polls a future that ends when `look` gives a value. `enlist` tells the table whom to wake for that.
    #[inline]
    pub(crate) fn poll<T>(
        &self,
        task: &mut Option<TaskKey>,
        context: &Context<'_>,
        mut look: impl FnMut(&mut Guard<'_>) -> Option<T>,
        enlist: impl FnOnce(&mut Table, TaskKey),
    ) -> Poll<T> {
        // Declared first, so that it is dropped after the lock.
        let mut old_waker;
        let mut guard = self.core.lock();
        old_waker = task.and_then(|task| guard.state().tasks.take_waker(task));
        operation::reap(&mut guard);
        let (mut value, mut spins) = (look(&mut guard), true);
        // The first poll does no round, so that what other tasks are about to send can share a packet.
        if value.is_none()
            && let Some(task) = *task
        {
            let tasks = &mut guard.state().tasks;
            tasks.poller.get_or_insert(task);
            let mut spin = std::mem::take(&mut tasks.spin);
            let events = guard.events();
            spins = guard.spin(&mut spin);
            if guard.events() != events && guard.state().tasks.places.len() >= BATCH_FROM {
                guard.gather();
            }
            operation::reap(&mut guard).tasks.spin = spin;
            value = look(&mut guard);
        }
        if let Some(value) = value {
            retire(&mut guard, task.take());
            return Poll::Ready(value);
        }

        let table = guard.state();
        let task = *task.get_or_insert_with(|| {
            table.tasks.spin = Spin::default();
            TaskKey(table.tasks.places.insert(None).try_into().expect("every future takes memory"))
        });
        enlist(table, task);
        let tasks = &mut table.tasks;
        let polls = *tasks.poller.get_or_insert(task) == task;
        if polls && spins {
            drop(guard);
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        let waker = old_waker.take_if(|old| old.will_wake(context.waker()));
        tasks.leave_waker(task, waker.unwrap_or_else(|| context.waker().clone()));
        if polls {
            tasks.poller = None;
            if tasks.descriptors == 0 {
                drop(guard);
                self.core.hand_over();
            }
        }
        Poll::Pending
    }

    /// Waits until `look` gives a value. It looks at every event, and only while it is polled, so what it takes is
    /// never lost with it.
    pub(crate) async fn eventually<T>(&self, mut look: impl FnMut(&mut Guard<'_>) -> Option<T>) -> T {
        struct Retiring<'a>(&'a Endpoint, Option<TaskKey>);
        impl Drop for Retiring<'_> {
            fn drop(&mut self) {
                if self.1.is_some() {
                    let mut guard = self.0.core.lock();
                    guard.state().tasks.watchers.retain(|&task| Some(task) != self.1);
                    retire(&mut guard, self.1);
                }
            }
        }
        let mut task = Retiring(self, None);
        let enlist = |table: &mut Table, task| {
            if !table.tasks.watchers.contains(&task) {
                table.tasks.watchers.push(task);
            }
        };
        poll_fn(|context| self.poll(&mut task.1, context, &mut look, enlist)).await
    }
}
