//! When bodies take a stream, and when a connection is worth making.
//!
//! A large body takes a stream wherever the network is clean: it needs no hash, its pages can be lent, and nearly every
//! NIC segments it. A small one is quicker as one batch of datagrams, unless the kernel has to cut that up itself. So
//! for each smaller size, the calls to both kinds of link are timed now and then.

use std::time::Duration;

use super::schedule::TRAIN_MAX;
use crate::Time;
use crate::tuning::tuning;

/// The sizes that are timed: so many powers of two, from this one on.
const CLASSES: usize = 5;
const CLASS_MIN: u32 = 11;
/// A trial times so many calls on each link. The least counts, since noise only adds.
const TRIAL_CALLS: u32 = 8;

/// What is known of one size.
#[derive(Clone, Copy, Debug, Default)]
struct Class {
    calls: u32,
    /// Nanoseconds for a KiB in this trial, by datagrams and by stream.
    least: [Option<u32>; 2],
    by_stream: bool,
}

impl Class {
    /// How many calls of the present trial have been made, if one is on.
    fn in_trial(&self) -> Option<u32> {
        let (first, every) = (tuning().stream_trial_first, tuning().stream_trial_every.max(2 * TRIAL_CALLS + 1));
        self.calls.checked_sub(first).map(|since| since % every).filter(|&nth| nth < 2 * TRIAL_CALLS)
    }
}

#[derive(Debug, Default)]
pub(super) struct StreamPolicy {
    classes: [Class; CLASSES],
    /// No connection is made for bodies before this.
    retry_at: Time,
    backoff: Duration,
}

fn class_of(len: usize) -> Option<usize> {
    (len.checked_sub(1)?.checked_ilog2()?.checked_sub(CLASS_MIN).map(|class| class as usize))
        .filter(|&class| class < CLASSES)
}

impl StreamPolicy {
    /// Whether a chunk of `len` bytes would rather take a stream, and whether one will soon be wanted for that size.
    #[inline]
    pub fn choose(&self, len: usize) -> (bool, bool) {
        let Some(class) = class_of(len).filter(|_| len <= TRAIN_MAX).map(|class| &self.classes[class]) else {
            let is_large = len > 1 << CLASS_MIN;
            return (is_large, is_large);
        };
        let by_stream = class.by_stream ^ class.in_trial().is_some_and(|nth| nth >= TRIAL_CALLS);
        (by_stream, by_stream || class.calls == tuning().stream_trial_first / 2)
    }

    /// Whether the call for a chunk of `len` bytes is to be timed.
    #[inline]
    pub fn times(&self, len: usize) -> bool {
        class_of(len).is_some_and(|class| self.classes[class].in_trial().is_some())
    }

    /// A call has sent all of a chunk of `len` bytes. It `took` so long, if it was timed.
    #[inline]
    pub fn on_sent(&mut self, len: usize, by_stream: bool, took: Option<Duration>) {
        let Some(class) = class_of(len).map(|class| &mut self.classes[class]) else { return };
        if let Some(took) = took {
            let (cost, least) =
                ((took.as_nanos() as u64 * 1024 / len as u64) as u32, &mut class.least[usize::from(by_stream)]);
            *least = Some(least.map_or(cost, |least| least.min(cost)));
        }
        if class.in_trial() == Some(2 * TRIAL_CALLS - 1)
            && let [Some(datagrams), Some(stream)] = std::mem::take(&mut class.least)
        {
            class.by_stream = stream as f32 * tuning().stream_margin < datagrams as f32;
        }
        class.calls = class.calls.wrapping_add(1);
    }

    pub fn may_connect(&self, now: Time) -> bool {
        now >= self.retry_at
    }

    /// A path has come back, so the failures may have been its wire's.
    pub fn forgive(&mut self) {
        (self.retry_at, self.backoff) = Default::default();
    }

    /// A connection has been refused, or has stalled or broken in use. One that lasted is forgiven the earlier ones.
    pub fn on_failure(&mut self, now: Time) {
        let lasted = now - self.retry_at > tuning().stream_backoff_max;
        self.backoff = if lasted { Duration::ZERO } else { 4 * self.backoff }
            .clamp(tuning().stream_backoff, tuning().stream_backoff_max);
        self.retry_at = now + self.backoff;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of 16 KiB chunks that takes the stream, where a call costs so many microseconds on each link.
    fn share(policy: &mut StreamPolicy, datagrams: u64, stream: u64) -> f64 {
        let (len, calls) = (16 << 10, 20 * tuning().stream_trial_every);
        let mut call = |_: &_| {
            let by_stream = policy.choose(len).0;
            let took = policy.times(len).then(|| Duration::from_micros(if by_stream { stream } else { datagrams }));
            policy.on_sent(len, by_stream, took);
            by_stream
        };
        (0..calls).filter(&mut call).count() as f64 / f64::from(calls)
    }

    #[test]
    fn a_middling_size_follows_the_cheaper_link() {
        let mut policy = StreamPolicy::default();
        assert!(share(&mut policy, 5, 7) < 0.01);
        assert!(share(&mut policy, 15, 7) > 0.9);
        assert!(share(&mut policy, 7, 7) < 0.1);
        assert_eq!([2048, TRAIN_MAX + 1].map(|len| policy.choose(len)), [(false, false), (true, true)]);
    }

    #[test]
    fn failures_in_a_row_put_the_next_connection_off_ever_longer() {
        let (mut policy, mut now) = (StreamPolicy::default(), Time(1 << 40));
        let waits = [(); 6].map(|()| {
            policy.on_failure(now);
            policy.retry_at - std::mem::replace(&mut now, policy.retry_at)
        });
        assert!(waits.is_sorted() && waits[0] == tuning().stream_backoff && waits[5] == tuning().stream_backoff_max);
    }
}
