//! Decides when a small message waits for the next, to share its packet.

use crate::Time;
use crate::tuning::tuning;

/// Most callers don't say that more is coming, so this guesses from how they have behaved.
#[derive(Debug, Default)]
pub(crate) struct Coalescer {
    last_send: Time,
    held_since: Option<Time>,
    /// How many sends of a run leave at once, beyond the first.
    unheld: u32,
    prompt: u32,
    /// Whether any of the sends that are held shares its packet with another.
    saves_a_packet: bool,
    /// Counts polls, each of which ends every run.
    round: u64,
    /// Whether the caller has said that the next send is not its last.
    promised: bool,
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
            self.promised = false;
            self.saves_a_packet = true;
            self.last_send = now;
            *run = Run { round: self.round, len: tuning().unheld_max + 1 };
            return now - *self.held_since.get_or_insert(now) <= tuning().hold_max;
        }
        if run.round != self.round || run.len == 0 {
            *run = Run { round: self.round, len: 1 };
            return false;
        }
        let now = now();
        run.len = if now - self.last_send < tuning().back_to_back { run.len.saturating_add(1) } else { 1 };
        if run.len <= 1 + self.unheld || now - *self.held_since.get_or_insert(now) > tuning().hold_max {
            return false;
        }
        self.saves_a_packet |= run.len > 2;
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
        self.last_send = now;
        self.held_since = self.held_since.map(|_| now);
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
        let saved_a_packet = std::mem::take(&mut self.saves_a_packet);
        if now() - self.last_send > tuning().stranded_after {
            self.unheld = (2 * self.unheld + 1).min(tuning().unheld_max);
            self.prompt = 0;
        } else if !saved_a_packet {
            // The second of a pair waits in vain, and its timer costs a virtual machine as much as two packets.
            self.unheld = self.unheld.max(1);
        } else if self.prompt < tuning().forgive_after {
            self.prompt += 1;
        } else {
            self.unheld /= 2;
            self.prompt = 0;
        }
    }

    #[inline]
    pub fn end_runs(&mut self) {
        self.round += 1;
        self.promised = false;
    }

    /// The caller says that the next send is not its last.
    #[inline]
    pub fn promise_more(&mut self) {
        self.promised = true;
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
    fn pairs_leave_at_once_until_runs_grow_longer() {
        let (mut coalescer, mut now) = (Coalescer::default(), 0);
        let mut held = |sends| (0..30).map(|_| burst(&mut coalescer, &mut now, sends, 100)).collect::<Vec<_>>();
        assert_eq!(held(2).iter().sum::<usize>(), 1);
        assert_eq!(held(3).last(), Some(&2));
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
