//! Decides when a small message waits for the next, to share its packet.

use std::time::Duration;

use crate::Time;

/// Sends this close together are back to back: a packet costs more than that.
const BACK_TO_BACK: Duration = Duration::from_micros(2);
/// The longest that sends go on being packed before they leave.
const HOLD_MAX: Duration = Duration::from_micros(20);
/// A packet that waited this long after the last send was left behind by its caller.
const STRANDED: Duration = Duration::from_micros(100);
/// Even a caller that always leaves packets behind gains by packing a run this long.
const PATIENCE_MAX: u32 = 256;
/// So many packets that left promptly make up for one that was left behind.
const FORGIVE_AFTER: u32 = 8;

/// Most callers don't say that more is coming, so this guesses from how they have behaved.
#[derive(Debug, Default)]
pub(crate) struct Coalescer {
    last_send: Time,
    held_since: Option<Time>,
    /// How many sends of a run leave at once, beyond the first.
    patience: u32,
    prompt: u32,
    /// Counts polls, each of which ends every run.
    round: u64,
    /// Whether the caller has said that the next send is not its last.
    pub promised: bool,
}

/// One peer's sends since the last poll.
#[derive(Debug, Default)]
pub(crate) struct Run {
    round: u64,
    len: u32,
}

impl Coalescer {
    /// Whether the message just posted should wait. The first of a run never does, and costs no
    /// look at the clock. After `false`, send all that is held and call [`Coalescer::restart`].
    #[inline]
    pub fn holds(&mut self, run: &mut Run, now: impl FnOnce() -> Time) -> bool {
        if self.promised {
            let now = now();
            (self.promised, self.last_send, *run) = (false, now, Run { round: self.round, len: PATIENCE_MAX + 1 });
            return now - *self.held_since.get_or_insert(now) <= HOLD_MAX;
        }
        if run.round != self.round || run.len == 0 {
            *run = Run { round: self.round, len: 1 };
            return false;
        }
        let now = now();
        run.len = if now - self.last_send < BACK_TO_BACK { run.len.saturating_add(1) } else { 1 };
        if run.len <= 1 + self.patience || now - *self.held_since.get_or_insert(now) > HOLD_MAX {
            return false;
        }
        self.last_send = now;
        true
    }

    /// Notes when a send returned, so that its own work does not count as a pause.
    #[inline]
    pub fn sent(&mut self, now: Time) {
        self.last_send = now;
    }

    /// As [`Coalescer::sent`], for a send that has put packets on a link.
    #[inline]
    pub fn restart(&mut self, now: Time) {
        (self.last_send, self.held_since) = (now, self.held_since.map(|_| now));
    }

    /// When sends began to be held, unless all have left since.
    #[inline]
    pub fn held_since(&self) -> Option<Time> {
        self.held_since
    }

    /// Notes that all that is held is about to leave.
    #[inline]
    pub fn release(&mut self, now: impl FnOnce() -> Time) {
        if self.held_since.take().is_none() {
            return;
        }
        if now() - self.last_send > STRANDED {
            (self.patience, self.prompt) = ((2 * self.patience + 1).min(PATIENCE_MAX), 0);
        } else if self.prompt < FORGIVE_AFTER {
            self.prompt += 1;
        } else {
            (self.patience, self.prompt) = (self.patience / 2, 0);
        }
    }

    #[inline]
    pub fn end_runs(&mut self) {
        (self.round, self.promised) = (self.round + 1, false);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of `sends` back-to-back sends are held, when the poll comes `pause` ns later.
    fn burst(coalescer: &mut Coalescer, now: &mut u64, sends: usize, pause: u64) -> usize {
        let (mut run, mut held) = (Run::default(), 0);
        for _ in 0..sends {
            *now += 100;
            match coalescer.holds(&mut run, || Time(*now)) {
                true => held += 1,
                false => coalescer.restart(Time(*now)),
            }
        }
        *now += pause;
        coalescer.release(|| Time(*now));
        coalescer.end_runs();
        held
    }

    #[test]
    fn only_the_first_of_a_run_leaves_alone() {
        let (mut coalescer, mut now) = (Coalescer::default(), 0);
        assert_eq!(burst(&mut coalescer, &mut now, 1, 100), 0);
        assert_eq!(burst(&mut coalescer, &mut now, 64, 100), 63);
    }

    #[test]
    fn a_promise_of_more_holds_one_send_and_ends_with_a_poll() {
        let (mut coalescer, mut now) = (Coalescer { promised: true, ..Coalescer::default() }, 0);
        assert_eq!(burst(&mut coalescer, &mut now, 2, 100), 2);
        coalescer.promised = true;
        coalescer.end_runs();
        assert_eq!(burst(&mut coalescer, &mut now, 1, 100), 0);
    }

    #[test]
    fn a_caller_that_computes_after_a_few_sends_stops_having_them_held() {
        let (mut coalescer, mut now) = (Coalescer::default(), 0);
        let held: Vec<usize> = (0..4).map(|_| burst(&mut coalescer, &mut now, 4, 1_000_000)).collect();
        assert_eq!(held, [3, 2, 0, 0]);
        let held = (0..30).map(|_| burst(&mut coalescer, &mut now, 64, 100)).last();
        assert_eq!(held, Some(63));
    }
}
