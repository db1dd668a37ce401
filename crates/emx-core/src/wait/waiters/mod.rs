//! Who sleeps on an endpoint, and who must be woken. It is kept under the endpoint's lock, and does no I/O.
//!
//! | Sleeper | Sleeps on | Is woken when |
//! |---|---|---|
//! | The *leader*: the first thread to block | The links and the deadline | There is news, or the deadline moves closer |
//! | A *follower*: any further one | A condition variable | There is news, or no leader is left |
//! | A *watcher*: an event loop, or a thread that waits on several endpoints | The links, the deadline and a bell of its own | As the leader |
//! | The standby thread, once *parked* | Anything but its tick | A caller lets go of the lock, and there is no leader |
//!
//! *News* is a change in the backend's count of events, or in the state of the layer above. No wake-up is lost as long
//! as each holder of the lock calls [`Waiters::notify`] before it lets go, and a sleeper calls [`Waiters::catch_up`]
//! and registers in the same hold of the lock in which it found nothing to do.

#[cfg(test)]
mod tests;

use emx_proto::Time;

/// A sleeper that the caller must wake.
#[derive(Debug, PartialEq, Eq)]
pub enum Wake<B> {
    Leader,
    /// All who followed in a generation before this one.
    Followers(u64),
    Watcher(B),
    Standby,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Leader {
    None,
    Asleep {
        until: Time,
    },
    /// It has been woken, and has not yet got the lock.
    Woken,
}

/// `B` is a watcher's bell.
pub struct Waiters<B> {
    leader: Leader,
    /// How many followers have not been woken.
    followers: u32,
    /// Counts the times that the followers were woken.
    generation: u64,
    /// Each with the time by which it wakes by itself.
    watchers: Vec<(B, Time)>,
    standby_parked: bool,
    /// The count of events that all sleepers have seen or been woken for.
    events: u64,
    /// Whether the layer above has changed its state since then.
    state_changed: bool,
}

impl<B> Waiters<B> {
    pub fn new() -> Self {
        Self {
            leader: Leader::None,
            followers: 0,
            generation: 0,
            watchers: Vec::new(),
            standby_parked: false,
            events: 0,
            state_changed: false,
        }
    }

    /// Whether [`Waiters::notify`] may have anybody to wake.
    #[inline]
    pub fn any(&self) -> bool {
        self.any_caller() | self.standby_parked
    }

    #[inline]
    fn any_caller(&self) -> bool {
        self.links_are_watched() | (self.followers > 0)
    }

    #[inline]
    pub fn has_leader(&self) -> bool {
        self.leader != Leader::None
    }

    /// Whether a caller sleeps on the links.
    #[inline]
    pub fn links_are_watched(&self) -> bool {
        self.has_leader() | !self.watchers.is_empty()
    }

    /// Whether a caller sleeps through news.
    #[inline]
    pub fn any_is_behind(&self, events: u64) -> bool {
        self.any_caller() && (self.events != events || self.state_changed)
    }

    #[inline]
    pub fn on_state_changed(&mut self) {
        self.state_changed = true;
    }

    /// Wakes those who must be, each once. `deadline` is by when the backend needs a round.
    pub fn notify(&mut self, events: u64, deadline: impl Fn() -> Time, mut wake: impl FnMut(Wake<B>)) {
        let news = self.take_news(events);
        let is_due = |until: Time| news || deadline() < until;
        for (bell, _) in self.watchers.extract_if(.., |(_, until)| is_due(*until)) {
            wake(Wake::Watcher(bell));
        }
        if self.followers > 0 && (news || !self.has_leader()) {
            self.followers = 0;
            self.generation += 1;
            wake(Wake::Followers(self.generation));
        }
        match self.leader {
            Leader::Asleep { until } if is_due(until) => {
                self.leader = Leader::Woken;
                wake(Wake::Leader);
            }
            Leader::None if self.standby_parked => {
                self.standby_parked = false;
                wake(Wake::Standby);
            }
            _ => {}
        }
    }

    /// For a caller that is about to sleep, and has seen all so far: tells the other callers, so that none of it counts
    /// as news later.
    pub fn catch_up(&mut self, events: u64, deadline: impl Fn() -> Time, wake: impl FnMut(Wake<B>)) {
        if self.any_caller() {
            self.notify(events, deadline, wake);
        } else {
            self.take_news(events);
        }
    }

    fn take_news(&mut self, events: u64) -> bool {
        let news = self.events != events || self.state_changed;
        self.events = events;
        self.state_changed = false;
        news
    }

    pub fn lead(&mut self, until: Time) {
        debug_assert!(!self.has_leader());
        self.leader = Leader::Asleep { until };
    }

    pub fn stop_leading(&mut self) {
        self.leader = Leader::None;
    }

    /// Returns the generation, whose end the follower sleeps until.
    pub fn follow(&mut self) -> u64 {
        debug_assert!(self.has_leader());
        self.followers += 1;
        self.generation
    }

    /// For a follower that is back, whether it was woken or its time ran out.
    pub fn stop_following(&mut self, generation: u64) {
        if generation == self.generation {
            self.followers -= 1;
        }
    }

    /// Nothing says that a watcher comes back, so it takes neither the leader's place nor the standby thread's.
    pub fn watch(&mut self, bell: B, until: Time) {
        self.watchers.push((bell, until));
    }

    #[inline]
    pub fn stop_watching(&mut self, is_own: impl Fn(&B) -> bool) {
        self.watchers.retain(|(bell, _)| !is_own(bell));
    }

    pub fn park_standby(&mut self) {
        self.standby_parked = true;
    }

    /// Returns whether it was parked.
    pub fn unpark_standby(&mut self) -> bool {
        std::mem::take(&mut self.standby_parked)
    }

    /// How many threads are blocked, and have not been woken.
    #[cfg(test)]
    pub fn blocked(&self) -> u32 {
        u32::from(matches!(self.leader, Leader::Asleep { .. })) + self.followers
    }
}
