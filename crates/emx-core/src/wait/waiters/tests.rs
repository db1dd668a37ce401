use loom::sync::{Arc, Condvar, Mutex, MutexGuard};

use super::*;

fn woken(waiters: &mut Waiters<u8>, events: u64, deadline: u64) -> Vec<Wake<u8>> {
    let mut woken = Vec::new();
    waiters.notify(events, || Time(deadline), |wake| woken.push(wake));
    woken
}

/// A leader until 100, a follower, a watcher until 50, and the standby thread.
fn all_asleep() -> Waiters<u8> {
    let mut waiters = Waiters::new();
    waiters.lead(Time(100));
    waiters.follow();
    waiters.watch(7, Time(50));
    waiters.park_standby();
    waiters
}

#[test]
fn news_wakes_each_caller_once() {
    for (events, state_changed) in [(1, false), (0, true)] {
        let mut waiters = all_asleep();
        assert_eq!(woken(&mut waiters, 0, 100), []);
        if state_changed {
            waiters.on_state_changed();
        }
        assert!(waiters.any_is_behind(events));
        assert_eq!(woken(&mut waiters, events, 100), [Wake::Watcher(7), Wake::Followers(1), Wake::Leader]);
        assert_eq!(woken(&mut waiters, 2, 0), []);
    }
}

#[test]
fn a_closer_deadline_wakes_those_who_would_sleep_past_it() {
    let mut waiters = all_asleep();
    assert_eq!(woken(&mut waiters, 0, 50), [Wake::Leader]);
    assert_eq!(woken(&mut waiters, 0, 49), [Wake::Watcher(7)]);
}

#[test]
fn a_leader_that_leaves_is_replaced() {
    let mut waiters = all_asleep();
    waiters.stop_leading();
    assert_eq!(woken(&mut waiters, 0, 100), [Wake::Followers(1), Wake::Standby]);
}

#[test]
fn what_a_sleeper_has_seen_does_not_wake_it() {
    let mut waiters = Waiters::new();
    waiters.park_standby();
    waiters.on_state_changed();
    waiters.catch_up(5, || Time::NEVER, |wake| panic!("{wake:?}"));
    waiters.lead(Time(100));
    assert_eq!(woken(&mut waiters, 5, 100), []);
}

#[test]
fn a_follower_counts_until_it_is_woken_or_leaves() {
    let mut waiters = all_asleep();
    let early = waiters.follow();
    woken(&mut waiters, 1, 100);
    let late = waiters.follow();
    waiters.stop_following(early);
    assert_eq!(waiters.blocked(), 1);
    waiters.stop_following(late);
    assert_eq!(waiters.blocked(), 0);
}

/// An endpoint for loom, whose threads take the steps of `blocking`, `descriptor` and `standby`. No sleep has a
/// timeout, so a lost wake-up is a deadlock, which loom reports.
struct Model {
    locked: Mutex<Locked>,
    kernel: Mutex<Kernel>,
    readable: Condvar,
}

struct Locked {
    waiters: Waiters<usize>,
    /// The packets that have been read, which are the events.
    received: u64,
    /// The state of the layer above.
    closed: bool,
}

#[derive(Default)]
struct Kernel {
    /// The packets on the link.
    unread: u64,
    bells: [bool; 4],
    generation: u64,
}

const LEADER: usize = 0;
const STANDBY: usize = 1;

#[derive(Clone, Copy)]
enum Role {
    /// A thread that blocks until so many packets have come.
    Blocks(u64),
    /// An event loop with this bell, which waits for so many.
    Watches(usize, u64),
    /// The standby thread, always parked, until the close.
    Standby,
    /// A future that waits for so many, and leaves the links to others.
    Awaits(u64),
}

impl Model {
    fn lock(&self) -> MutexGuard<'_, Locked> {
        self.locked.lock().unwrap()
    }

    fn signal(&self, change: impl FnOnce(&mut Kernel)) {
        change(&mut self.kernel.lock().unwrap());
        self.readable.notify_all();
    }

    fn sleep(&self, is_over: impl Fn(&mut Kernel) -> bool) {
        let mut kernel = self.kernel.lock().unwrap();
        while !is_over(&mut kernel) {
            kernel = self.readable.wait(kernel).unwrap();
        }
    }

    fn sleep_on_link(&self, bell: usize) {
        self.sleep(|kernel| std::mem::take(&mut kernel.bells[bell]) || kernel.unread > 0);
    }

    fn wake(&self, wake: Wake<usize>) {
        self.signal(|kernel| match wake {
            Wake::Leader => kernel.bells[LEADER] = true,
            Wake::Standby => kernel.bells[STANDBY] = true,
            Wake::Watcher(bell) => kernel.bells[bell] = true,
            Wake::Followers(generation) => kernel.generation = generation,
        });
    }

    fn round(&self, locked: &mut Locked) {
        locked.received += std::mem::take(&mut self.kernel.lock().unwrap().unread);
    }

    fn notify(&self, locked: &mut Locked) {
        locked.waiters.notify(locked.received, || Time::NEVER, |wake| self.wake(wake));
    }

    fn wait(&self, bell: Option<usize>, count: u64) {
        let mut guard = self.lock();
        loop {
            let locked = &mut *guard;
            self.round(locked);
            if locked.received >= count {
                return self.notify(locked);
            }
            locked.waiters.catch_up(locked.received, || Time::NEVER, |wake| self.wake(wake));
            if let Some(bell) = bell {
                locked.waiters.watch(bell, Time::NEVER);
                self.notify(locked);
                drop(guard);
                self.sleep_on_link(bell);
                guard = self.lock();
                guard.waiters.stop_watching(|&other| other == bell);
            } else if locked.waiters.has_leader() {
                let generation = locked.waiters.follow();
                drop(guard);
                self.sleep(|kernel| kernel.generation != generation);
                guard = self.lock();
                guard.waiters.stop_following(generation);
            } else {
                locked.waiters.lead(Time::NEVER);
                drop(guard);
                self.sleep_on_link(LEADER);
                guard = self.lock();
                guard.waiters.stop_leading();
            }
        }
    }

    /// Runs until so many packets have come, whoever has read them.
    fn stand_by(&self, count: u64) {
        loop {
            let mut locked = self.lock();
            locked.waiters.unpark_standby();
            let has_leader = locked.waiters.has_leader();
            if !has_leader {
                self.round(&mut locked);
                self.notify(&mut locked);
            }
            if locked.closed || locked.received >= count {
                return;
            }
            locked.waiters.park_standby();
            drop(locked);
            if has_leader {
                self.sleep(|kernel| std::mem::take(&mut kernel.bells[STANDBY]));
            } else {
                self.sleep_on_link(STANDBY);
            }
        }
    }
}

/// Sends two packets to threads in these roles, in every order with up to `preemptions`.
fn check(roles: &'static [Role], preemptions: usize) {
    let mut loom = loom::model::Builder::new();
    loom.preemption_bound = Some(preemptions);
    loom.check(move || {
        let locked = Mutex::new(Locked { waiters: Waiters::new(), received: 0, closed: false });
        let model = Arc::new(Model { locked, kernel: Mutex::default(), readable: Condvar::new() });
        let spawn = |&role: &Role| {
            let model = model.clone();
            loom::thread::spawn(move || match role {
                Role::Blocks(count) => model.wait(None, count),
                Role::Watches(bell, count) => model.wait(Some(bell), count),
                Role::Standby => model.stand_by(u64::MAX),
                Role::Awaits(count) => model.stand_by(count),
            })
        };
        let mut threads = roles.iter().map(spawn).collect::<Vec<_>>().into_iter();
        // The second packet comes only once the first role has ended, which must leave the link watched.
        model.signal(|kernel| kernel.unread += 1);
        threads.next().unwrap().join().unwrap();
        model.signal(|kernel| kernel.unread += 1);
        for (role, thread) in roles[1..].iter().zip(threads) {
            if let Role::Standby = role {
                let mut locked = model.lock();
                locked.closed = true;
                locked.waiters.on_state_changed();
                model.notify(&mut locked);
            }
            thread.join().unwrap();
        }
        assert_eq!(model.lock().received, 2);
    });
}

#[test]
fn no_wake_up_is_lost_between_leader_and_followers() {
    check(&[Role::Blocks(1), Role::Blocks(2)], 3);
    check(&[Role::Blocks(1), Role::Blocks(2), Role::Blocks(1)], 1);
}

#[test]
fn no_wake_up_is_lost_between_watchers_and_threads() {
    check(&[Role::Watches(2, 1), Role::Watches(3, 2)], 3);
    check(&[Role::Blocks(1), Role::Watches(2, 2), Role::Blocks(2)], 1);
}

#[test]
fn no_wake_up_is_lost_to_the_standby_thread() {
    check(&[Role::Blocks(1), Role::Awaits(2)], 3);
    check(&[Role::Blocks(1), Role::Watches(2, 2), Role::Standby], 1);
}
