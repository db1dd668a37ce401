//! Receives whose one source has closed its endpoint.
//!
//! The core fails them. In libfabric they stay posted, and programs rely on that: an MPICH rank may
//! finish while another still has a receive from it, which that one will cancel.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use emx_core::Context;

use crate::error::tell_once;

/// A program that polls for this long without cancelling is probably stuck.
const SUSPICIOUS: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Orphans {
    receives: VecDeque<(Context, Arc<str>)>,
    /// When to tell the user of them.
    due: Option<Instant>,
}

impl Orphans {
    pub fn keep(&mut self, context: Context, reason: Arc<str>) {
        self.receives.push_back((context, reason));
        self.due.get_or_insert_with(|| Instant::now() + SUSPICIOUS);
    }

    pub fn take(&mut self, wanted: u64) -> Option<Context> {
        let place = self.receives.iter().position(|(context, _)| context.0 == wanted)?;
        let (context, _) = self.receives.remove(place)?;
        self.due = self.due.filter(|_| !self.receives.is_empty());
        Some(context)
    }

    #[inline(always)]
    pub fn watch(&mut self) {
        if let Some(due) = self.due {
            self.tell_if(due);
        }
    }

    /// As [`Orphans::watch`], and returns when that is next needed.
    pub fn next_look(&mut self) -> Option<Instant> {
        self.watch();
        self.due
    }

    #[cold]
    fn tell_if(&mut self, due: Instant) {
        if let Some((_, reason)) = self.receives.front().filter(|_| Instant::now() >= due) {
            tell_once(format_args!("a receive can never complete, since {reason}"));
            self.due = None;
        }
    }
}
