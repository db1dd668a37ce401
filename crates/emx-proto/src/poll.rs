//! Which links a round of progress reads, how, and when it yields its core. These are pure policies, which take the time as
//! an argument.
//!
//! A ring costs a memory read to poll, and is read at every round. A socket costs a system call, during which a packet
//! elsewhere waits, so it is read at every round only while it is likely to have something.

use std::time::Duration;

use crate::Time;
use crate::tuning::tuning;

/// What has been going on since the last plan.
#[derive(Clone, Copy, Debug, Default)]
pub struct Activity {
    /// A peer is on another host.
    pub has_remote: bool,
    /// There is a connection.
    pub has_streams: bool,
    /// Datagrams have been sent or have come.
    pub datagrams: bool,
    /// The same on streams, or one waits for room.
    pub streams: bool,
}

/// What a round does besides reading the rings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Plan {
    /// Whether to read the UDP socket.
    pub datagrams: bool,
    /// Whether to read the connections.
    pub streams: bool,
    /// Whether to read all sockets of those links, and run the timers, even once something has come.
    pub thorough: bool,
    /// Whether to do the rare work.
    pub chores: bool,
}

/// See the module.
#[derive(Debug, Default)]
pub struct PollPolicy {
    busy_rounds: u32,
    /// Whether a packet has come since the clock was last read, and when one last had.
    fresh: bool,
    active_at: Time,
    polled_at: Time,
    dwells: bool,
    /// How many thorough rounds have been cut short since the last whole one, and whether the last round was.
    put_off: u8,
    was_put_off: bool,
    /// A read of the connections that has been put off, and whether it was to be thorough.
    streams_due: Option<bool>,
    datagrams_at: Time,
    streams_at: Time,
    streams_read_at: Time,
    thorough_at: Time,
    chores_at: Time,
}

impl PollPolicy {
    /// How often to look at shared memory in this round. A packet that comes while the caller goes round its own loop waits for
    /// half of that loop, so a caller that only waits, and only for peers on this host, stays longer.
    #[inline]
    pub fn looks(&self) -> u32 {
        if self.dwells { tuning().dwell_looks } else { 1 }
    }

    /// A link has had something. After a ring, returns whether the round ends there, without a look at the clock.
    #[inline]
    pub fn on_input(&mut self) -> bool {
        self.fresh = true;
        self.busy_rounds += 1;
        self.busy_rounds <= tuning().busy_rounds
    }

    /// The rest of a round.
    #[inline]
    pub fn plan(&mut self, now: Time, activity: Activity) -> Plan {
        let spinning = now - std::mem::replace(&mut self.polled_at, now) < tuning().spinning;
        self.busy_rounds = 0;
        for (happened, at) in [
            (std::mem::take(&mut self.fresh), &mut self.active_at),
            (activity.datagrams, &mut self.datagrams_at),
            (activity.streams, &mut self.streams_at),
        ] {
            *at = if happened { now } else { *at };
        }
        let thorough = now - self.thorough_at > tuning().sockets_every;
        let chores = thorough && now >= self.chores_at;
        let waits = activity.has_remote && self.idle(now) > tuning().rings_idle;
        let unused = now - self.streams_at;
        let is_due = unused < tuning().sockets_busy || now - self.streams_read_at > tuning().rings_idle;
        let streams = activity.has_streams && (thorough || (waits && is_due) || unused < tuning().streams_busy);
        self.streams_read_at = if streams { now } else { self.streams_read_at };
        let datagrams = thorough || waits || now - self.datagrams_at < tuning().sockets_busy;
        self.dwells = spinning && !datagrams && !activity.has_remote;
        self.put_off *= u8::from(std::mem::take(&mut self.was_put_off));
        self.thorough_at = if thorough { now } else { self.thorough_at };
        self.chores_at = if chores { now + tuning().chores_every } else { self.chores_at };
        Plan { datagrams, streams: streams || chores, thorough, chores }
    }

    /// Whether to read the connections now, and whether thoroughly. Where a datagram has brought the caller `news`, they wait
    /// for one round, since it may be an envelope whose receive the caller is about to post.
    #[inline]
    pub fn reads_streams(&mut self, plan: Plan, news: bool) -> Option<bool> {
        let planned = plan.streams.then_some(plan.thorough);
        match self.streams_due.take() {
            None if news => {
                self.streams_due = planned;
                None
            }
            due => due.max(planned),
        }
    }

    /// A stream has brought what the caller is about to answer. Returns whether the round ends there. The rest of a thorough
    /// one is put off only so often.
    pub fn ends_for_answer(&mut self, plan: Plan) -> bool {
        self.on_input();
        self.was_put_off = plan.thorough && self.put_off < tuning().put_off_max;
        if self.was_put_off {
            self.put_off += 1;
            self.hasten(plan.chores);
        }
        self.was_put_off || !plan.thorough
    }

    /// How long nothing has come for.
    #[inline]
    pub fn idle(&self, now: Time) -> Duration {
        now - self.active_at
    }

    /// How long ago the last plan was made.
    pub fn unpolled_for(&self, now: Time) -> Duration {
        now - self.polled_at
    }

    /// Makes the next round read all sockets, and with `chores` do those.
    pub fn hasten(&mut self, chores: bool) {
        self.thorough_at = Time(0);
        self.busy_rounds = tuning().busy_rounds;
        self.chores_at = if chores { Time(0) } else { self.chores_at };
    }
}

/// A way to read the UDP socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadMode {
    /// One datagram, by the cheapest call, which does not tell of congestion marks.
    Bare,
    /// One datagram, with its marks.
    Marked,
    /// Several in one call.
    Many,
    /// A peek, and then straight into the receive's buffer.
    InPlace,
}

/// Picks the way that suits what the traffic has lately been like.
#[derive(Debug, Default)]
pub struct ReadPolicy {
    /// For so many more datagrams: in place, many at once, and with their marks.
    large: u8,
    crowded: u8,
    marked: u8,
    /// Counts datagrams.
    count: u8,
}

impl ReadPolicy {
    /// A datagram of these sizes is most likely one packet of a batch that was split on its way.
    const LONE_PACKET: std::ops::Range<usize> = 1200..9001;

    /// Marks are read for whatever can fill a queue: all but lone small datagrams, of which a sample shows when they start.
    #[inline]
    pub fn mode(&self) -> ReadMode {
        match self {
            Self { large: 1.., .. } => ReadMode::InPlace,
            Self { crowded: 1.., .. } => ReadMode::Many,
            _ if self.marked > 0 || self.count.is_multiple_of(tuning().marks_sampled) => ReadMode::Marked,
            _ => ReadMode::Bare,
        }
    }

    /// A call has read `count` datagrams, the longest of `len` bytes. `follows`: the last call of this round had some too.
    /// Returns whether datagrams come merged, where this one tells.
    #[inline]
    pub fn on_read(&mut self, len: usize, count: usize, congested: bool, follows: bool) -> Option<bool> {
        let (inertia, was_large) = (tuning().read_inertia, self.large > 0);
        let is_split = follows && !was_large && Self::LONE_PACKET.contains(&len);
        self.count = self.count.wrapping_add(1);
        self.large = if len >= tuning().in_place_min { inertia } else { self.large.saturating_sub(1) };
        self.crowded = if is_split || count > 1 { inertia } else { self.crowded.saturating_sub(u8::from(!was_large)) };
        self.marked = match congested {
            true => u8::MAX,
            false if follows || len >= tuning().marks_read_min => self.marked.max(inertia),
            false => self.marked.saturating_sub(1),
        };
        if len >= tuning().in_place_min { Some(true) } else { is_split.then_some(false) }
    }
}

/// When a thread that finds nothing yields its core, in a word that threads can share.
///
/// A rival that polls too hands the core back soon, and may be the very peer that is awaited, so it is yielded to at once. One
/// that computes keeps the core for a time slice, so it is yielded to only in a wait that has lasted for part of one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct YieldPolicy(pub u32);

impl YieldPolicy {
    /// The next so many empty rounds yield.
    fn eager(self) -> u32 {
        self.0 & 0xff
    }

    /// How much longer than usual to wait before a yield.
    fn patience(self) -> Duration {
        Duration::from_micros((self.0 >> 8).into())
    }

    /// Whether to yield, where nothing has come for `idle` since the last yield.
    #[inline]
    pub fn is_due(self, idle: Duration) -> bool {
        self.eager() > 0 || idle > tuning().yield_every + self.patience()
    }

    /// Whether the next yield must tell if another thread ran.
    pub fn counts_switches(self) -> bool {
        self.eager() <= tuning().yields_checked
    }

    /// A yield `took` so long, and was seen to have `switched` to another thread.
    pub fn after_yield(self, took: Duration, switched: bool) -> Self {
        let (eager, patience) = match switched {
            // Only a part of it, or two that poll would take each other's patience for computing.
            _ if took > tuning().time_slice_min => (0, (took / 3).min(tuning().yield_patience_max)),
            // A thread that ran once says little against one that has kept the core.
            true if self.patience() > tuning().time_slice_min / 2 => (0, self.patience() / 2),
            true => (tuning().yields_trusted + tuning().yields_checked, Duration::ZERO),
            false => (self.eager().saturating_sub(1), self.patience() * 7 / 8),
        };
        Self((patience.as_micros() as u32) << 8 | eager.min(0xff))
    }
}

/// Counts one thread's idleness from its last yield on.
#[derive(Debug, Default)]
pub struct YieldTimer {
    /// How long nothing had come for at the last yield.
    yielded_after: Duration,
}

impl YieldTimer {
    /// Whether to yield, where nothing has come for `idle`. If so, the thread must.
    #[inline]
    pub fn is_due(&mut self, policy: YieldPolicy, idle: Duration) -> bool {
        let is_due = policy.is_due(idle.saturating_sub(self.yielded_after));
        self.yielded_after = if is_due { idle } else { self.yielded_after.min(idle) };
        is_due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rival_that_polls_is_yielded_to_at_once_and_one_that_computes_only_in_a_long_wait() {
        let [short, slice] = [5, 3000].map(Duration::from_micros);
        let due = |policy: YieldPolicy| [0, 200, 5000].map(|idle| policy.is_due(Duration::from_micros(idle)));
        let after = |policy, count, took, switched| {
            (0..count).fold(policy, |policy: YieldPolicy, _| policy.after_yield(took, switched))
        };
        assert_eq!(due(YieldPolicy::default()), [false, true, true]);
        let polls = after(YieldPolicy::default(), 1, short, true);
        let computes = after(polls, 1, slice, true);
        assert_eq!([due(polls), due(computes)], [[true; 3], [false, false, true]]);
        assert_eq!(due(after(computes, 1, short, true)), due(computes));
        assert_eq!(after(computes, 3, short, true), polls);
        let takes_turns = |policy: YieldPolicy, _| policy.after_yield(tuning().yield_every + policy.patience(), true);
        assert_eq!((0..5).fold(computes, takes_turns), polls);
        assert_eq!([polls, computes].map(|policy| after(policy, 64, short, false)), [YieldPolicy::default(); 2]);
    }

    #[test]
    fn answers_put_the_timers_off_but_never_starve_them() {
        let mut policy = PollPolicy::default();
        let ends = [1, 2, 3, 4, 5].map(|round| {
            let plan = policy.plan(Time(round * 1_000_000), Activity::default());
            policy.ends_for_answer(plan)
        });
        assert_eq!(ends, [true, true, true, false, true]);
    }

    /// How many of 1,000 rounds, a microsecond apart, read datagrams and streams, where each has this `activity` and input.
    fn reads(activity: Activity, input: bool) -> (usize, usize) {
        let mut policy = PollPolicy::default();
        let plans: Vec<Plan> = (0..1000u64)
            .map(|round| {
                policy.fresh = input;
                policy.plan(Time(1_000_000_000 + 1000 * round), activity)
            })
            .collect();
        (plans.iter().filter(|plan| plan.datagrams).count(), plans.iter().filter(|plan| plan.streams).count())
    }

    #[test]
    fn a_socket_is_read_at_every_round_only_while_it_is_in_use_or_a_remote_peer_is_awaited() {
        let remote = Activity { has_remote: true, has_streams: true, ..Activity::default() };
        assert_eq!(reads(Activity::default(), false), (17, 4));
        assert_eq!(reads(remote, true), (17, 17));
        assert_eq!(reads(remote, false), (1000, 99));
        assert_eq!(reads(Activity { streams: true, ..remote }, false), (1000, 1000));
        assert_eq!(reads(Activity { datagrams: true, ..remote }, true), (1000, 17));
    }

    #[test]
    fn news_puts_the_connections_off_for_one_round_at_most() {
        let mut policy = PollPolicy::default();
        let mut round = |streams, thorough, news| {
            policy.reads_streams(Plan { datagrams: true, streams, thorough, chores: false }, news)
        };
        assert_eq!([round(true, true, true), round(false, false, true)], [None, Some(true)]);
        assert_eq!([round(false, false, false), round(true, false, false)], [None, Some(false)]);
    }

    #[test]
    fn marks_are_read_at_every_size() {
        for len in [60, 1400, 4000, 20_000, 60_000] {
            let mut policy = ReadPolicy::default();
            let mut read = |congested: bool| {
                let sees = policy.mode() != ReadMode::Bare;
                policy.on_read(len, 1, congested && sees, false);
                sees
            };
            (0..100).for_each(|_| _ = read(false));
            assert!((0..100).filter(|_| !read(true)).count() < usize::from(tuning().marks_sampled), "{len}");
        }
    }
}
