//! Cores that endpoints share with each other and with other threads, which is where the yield policy runs.
//!
//! An endpoint on such a core polls without a pause, as under MPI. The threads of a core run in turn, each until it yields or
//! its time slice ends.

use std::collections::VecDeque;
use std::time::Duration;

use emx_proto::Time;
use emx_proto::poll::{YieldPolicy, YieldTimer};

use super::World;
use crate::{ms, us};

/// Linux's, on a machine with eight cores or more.
pub const TIME_SLICE: Duration = ms(3);
/// From one thread to the next.
pub const SWITCH: Duration = us(2);
/// A yield that finds no other thread.
const BARE_YIELD: Duration = Duration::from_nanos(500);

enum Thread {
    Endpoint(usize),
    /// It never yields, and ends after this much more work.
    Rival(Duration),
}

pub(super) struct Core {
    /// Those that wait for it.
    queue: VecDeque<Thread>,
    slice_end: Time,
}

/// An endpoint's thread.
#[derive(Default)]
pub(super) struct Poller {
    core: usize,
    policy: YieldPolicy,
    timer: YieldTimer,
    /// When it made the yield that it has not returned from.
    yielded_at: Option<Time>,
    yields: u64,
}

impl World {
    /// Puts endpoints on a core of their own, of which the first has it now. One can be called only while it has the core.
    pub fn pin(&mut self, endpoints: &[usize]) {
        for &endpoint in endpoints {
            self.endpoints[endpoint].poller = Some(Poller { core: self.cores.len(), ..Poller::default() });
            self.suspend(endpoint, if endpoint == endpoints[0] { self.now() } else { Time::NEVER });
        }
        let queue = endpoints[1..].iter().copied().map(Thread::Endpoint).collect();
        self.cores.push(Core { queue, slice_end: self.now() + TIME_SLICE });
    }

    /// Starts a thread on a pinned endpoint's core, which computes for `work` in all.
    pub fn start_rival(&mut self, endpoint: usize, work: Duration) {
        let core = self.poller(endpoint).core;
        self.cores[core].queue.push_back(Thread::Rival(work));
    }

    /// The work that the rivals of a pinned endpoint have left.
    pub fn rivals_work(&mut self, endpoint: usize) -> Duration {
        let core = self.poller(endpoint).core;
        self.cores[core].queue.iter().map(|it| if let Thread::Rival(work) = *it { work } else { Duration::ZERO }).sum()
    }

    /// How often a pinned endpoint has yielded.
    pub fn yields(&mut self, endpoint: usize) -> u64 {
        self.poller(endpoint).yields
    }

    fn poller(&mut self, endpoint: usize) -> &mut Poller {
        self.endpoints[endpoint].poller.as_mut().expect("the test has not pinned the endpoint")
    }

    /// Follows an endpoint's turn. `idle`: for how long nothing has come, unless something just has.
    pub(super) fn share_core(&mut self, endpoint: usize, idle: Option<Duration>) {
        let now = self.now();
        let Some(poller) = &mut self.endpoints[endpoint].poller else { return };
        let core = &mut self.cores[poller.core];
        let yields = idle.is_some_and(|idle| poller.timer.is_due(poller.policy, idle));
        // A busy turn keeps the core, so that the program can act on what it brought.
        if !yields && (now < core.slice_end || idle.is_none()) {
            return self.rouse(endpoint, now);
        }
        poller.yielded_at = yields.then_some(now);
        poller.yields += u64::from(yields);
        let switches = !core.queue.is_empty();
        core.queue.push_back(Thread::Endpoint(endpoint));
        let (next, at) = core.run_rivals(now, if switches { SWITCH } else { BARE_YIELD });
        let poller = self.poller(next);
        if let Some(since) = poller.yielded_at.take() {
            poller.policy = poller.policy.after_yield(at - since, switches && poller.policy.counts_switches());
        }
        self.suspend(endpoint, Time::NEVER);
        self.suspend(next, at);
    }
}

impl Core {
    /// Gives the core to each thread that is ahead of the next endpoint. Returns that, and when it has the core.
    fn run_rivals(&mut self, mut now: Time, switch: Duration) -> (usize, Time) {
        loop {
            now = now + switch;
            self.slice_end = now + TIME_SLICE;
            match self.queue.pop_front().expect("an endpoint is in the queue") {
                Thread::Endpoint(endpoint) => return (endpoint, now),
                Thread::Rival(work) => {
                    now = now + work.min(TIME_SLICE);
                    self.queue.extend((work > TIME_SLICE).then(|| Thread::Rival(work - TIME_SLICE)));
                }
            }
        }
    }
}
