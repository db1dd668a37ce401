//! How an end waits, which is the same for emx and for what it is compared with.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Wait {
    /// Poll, as MPI does, and yield where both ends share a core
    Spin,
    /// Sleep in the kernel
    Sleep,
}

#[derive(Clone, Copy, Debug)]
pub struct Waiting {
    pub wait: Wait,
    pub shared_core: bool,
    /// How long the other end may be silent.
    pub timeout: Duration,
}

impl Waiting {
    /// Polls until `attempt` gives a value, or `limit` has passed.
    #[inline]
    pub fn spin<T>(&self, limit: Duration, mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
        let mut start = None;
        loop {
            // Enough that a short wait never reads the clock.
            for _ in 0..256 {
                if let Some(value) = attempt() {
                    return Some(value);
                }
                self.relax();
            }
            if start.get_or_insert_with(Instant::now).elapsed() >= limit {
                return None;
            }
        }
    }

    #[inline]
    pub fn relax(&self) {
        if self.shared_core {
            std::thread::yield_now();
        }
    }
}
