//! Guesses whether the application is about to answer a message, so that its ack can ride along.
//!
//! The sender of a large message waits for the ack. Sending it alone holds a reply up by a whole
//! system call, but waiting for a reply that never comes holds the sender up until the next poll.

use crate::Time;
use crate::tuning::tuning;

#[derive(Debug)]
pub(super) struct ReplyPredictor {
    /// When a message came whose sender waits, if nothing has been sent since.
    asked: Option<Time>,
    streak: u32,
    needed: u32,
}

impl Default for ReplyPredictor {
    fn default() -> Self {
        Self { asked: None, streak: 0, needed: tuning().replies_trusted }
    }
}

impl ReplyPredictor {
    /// A message whose sender waits has been received. Returns whether a reply is to be expected.
    pub fn asked(&mut self, now: Time) -> bool {
        if self.asked.replace(now).is_some() {
            self.missed();
        }
        self.streak >= self.needed
    }

    #[inline]
    pub fn sending(&mut self, now: impl FnOnce() -> Time) {
        match self.asked.take() {
            Some(asked) if now() - asked < tuning().reply_within => {
                self.streak = self.streak.saturating_add(1);
                // A long run makes up for a wrong guess, which may have been a mere interrupt.
                if self.streak.is_multiple_of(self.needed.saturating_mul(8)) {
                    self.needed = (self.needed / 4).max(tuning().replies_trusted);
                }
            }
            Some(_) => self.missed(),
            None => {}
        }
    }

    fn missed(&mut self) {
        if std::mem::take(&mut self.streak) >= self.needed {
            self.needed = self.needed.saturating_mul(4);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_application_that_computes_after_every_twentieth_message_is_misjudged_once() {
        let (mut replies, mut wrong, mut right) = (ReplyPredictor::default(), 0, 0);
        for round in 1..=2000 {
            let (now, computes) = (round * 10_000_000, round % 20 == 0);
            if replies.asked(Time(now)) {
                *(if computes { &mut wrong } else { &mut right }) += 1;
            }
            replies.sending(|| Time(now + if computes { 5_000_000 } else { 500 }));
        }
        assert_eq!((right, wrong), (11, 1));
    }
}
