//! How long a waiter polls before it sleeps.

use std::time::Duration;

use emx_proto::tuning::tuning;

use crate::settings::Wait;

/// One wait's spinning. The default is a fresh start.
#[derive(Debug, Default)]
pub struct Spin {
    /// How long the endpoint had been idle when this wait first found it so. That does not count, since a send may
    /// have just been made.
    began: Option<Duration>,
}

impl Spin {
    /// Whether to poll again, after a round that found the endpoint `idle` for so long.
    #[inline]
    pub(super) fn goes_on(&mut self, idle: Option<Duration>, policy: Wait) -> bool {
        self.began = idle.map(|idle| self.began.map_or(idle, |began| began.min(idle)));
        let Some((idle, began)) = idle.zip(self.began) else { return true };
        match policy {
            Wait::Spin => true,
            Wait::Auto => idle - began <= tuning().spin,
            Wait::Sleep => false,
        }
    }
}

#[cfg(test)]
#[test]
fn only_idleness_within_the_wait_counts() {
    let (mut spin, limit) = (Spin::default(), tuning().spin);
    let rounds = [Some(limit * 9), Some(limit * 10), Some(limit * 11), None, Some(limit), Some(limit * 3)];
    assert_eq!(rounds.map(|idle| spin.goes_on(idle, Wait::Auto)), [true, true, false, true, true, false]);
    assert!(spin.goes_on(Some(limit * 99), Wait::Spin));
    assert!(!Spin::default().goes_on(Some(Duration::ZERO), Wait::Sleep));
}
