//! Random puts, gets and atomics, among the messages.

use emx_proto::EAGER_MAX;
use emx_wire::Request;

use super::{PATIENCE, Workload};
use crate::{Deed, Layout, WINDOW, chance, pick};

impl Workload {
    pub(super) fn use_windows(&mut self, at: usize) {
        let to = self.destination(at);
        match self.rng.u16(..300) {
            0 => _ = self.world.close_window(to, at),
            1..10 => self.world.cancel_access(at),
            // More than may be unanswered at once.
            10 => (0..1500).for_each(|_| self.world.access((at, to), Deed::Add(true), 0..8, Layout::Plain)),
            _ => (0..pick(&mut self.rng, &[1, 1, 3, 20])).for_each(|_| self.access(at, to)),
        }
    }

    fn access(&mut self, from: usize, to: usize) {
        let (len, layout) = (self.len().min(WINDOW), self.layout());
        let rng = &mut self.rng;
        let put = Deed::Put { inject: len <= EAGER_MAX && chance(rng, 0.3), notice: chance(rng, 0.3) };
        let deed = pick(rng, &[put, put, put, Deed::Get, Deed::Get, Deed::Add(true), Deed::Add(false), Deed::Stray]);
        let len = if matches!(deed, Deed::Add(_)) { len % (Request::ATOMIC_MAX + 1) } else { len };
        let start = match rng.u8(..20) {
            0 => WINDOW - len + rng.usize(..2),
            1..12 => rng.usize(..=(WINDOW - len).min(16)),
            _ => rng.usize(..=WINDOW - len),
        };
        self.world.access((from, to), deed, start..start + len, layout);
    }

    /// Lets every access end, and checks what they have left. Every window must then come free.
    pub(super) fn drain_windows(&mut self) {
        self.await_accesses();
        // This goes behind those that were cancelled.
        for pair in self.world.windows() {
            self.world.access(pair, Deed::Get, 0..64, Layout::Plain);
        }
        self.await_accesses();
        for (from, to) in self.world.windows() {
            self.world.check_window(from, to);
        }
        for (from, to) in self.world.windows() {
            assert!(
                self.world.run_until(PATIENCE, |world| world.close_window(from, to)),
                "hung: the close of a window"
            );
        }
    }

    fn await_accesses(&mut self) {
        while let pending @ 1.. = self.world.pending_accesses() {
            let moved = self.world.run_until(PATIENCE, |world| world.pending_accesses() < pending);
            assert!(moved, "hung for {PATIENCE:?}: {pending} accesses");
        }
    }
}
