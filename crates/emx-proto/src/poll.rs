//! Which links a round of progress reads, and how. These are pure policies, so the simulator runs them too.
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
    datagrams_at: Time,
    streams_at: Time,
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
        let streams = activity.has_streams && (thorough || waits || now - self.streams_at < tuning().streams_busy);
        let datagrams = thorough || waits || now - self.datagrams_at < tuning().sockets_busy;
        self.dwells = spinning && !datagrams && !activity.has_remote;
        self.thorough_at = if thorough { now } else { self.thorough_at };
        self.chores_at = if chores { now + tuning().chores_every } else { self.chores_at };
        Plan { datagrams, streams: streams || chores, thorough, chores }
    }

    /// How long nothing has come for.
    #[inline]
    pub fn idle(&self, now: Time) -> Duration {
        now - self.active_at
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

    /// Marks are read for whatever can fill a queue: all but lone small packets, of which a sample shows when they start.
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
            false if len >= Self::LONE_PACKET.start => self.marked.max(inertia),
            false => self.marked.saturating_sub(1),
        };
        if len >= tuning().in_place_min { Some(true) } else { is_split.then_some(false) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
        assert_eq!(reads(remote, false), (1000, 1000));
        assert_eq!(reads(Activity { datagrams: true, ..remote }, true), (1000, 17));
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
