//! The end of a run, where everything that was begun must finish.

use super::{PATIENCE, Workload};
use crate::checker::{Kind, Life};
use crate::{World, ms, up_to};

impl Workload {
    /// Receives every message that is owed, and cancels the receives left over.
    pub(super) fn drain(&mut self) {
        let open = |world: &World, at: usize| world.checker.lives[at] == Life::Open;
        while !self.outages.is_empty() || (0..self.endpoints).any(|at| open(&self.world, at) && !self.world.awake(at)) {
            self.world.run_for(ms(1));
            self.mend();
        }
        let live: Vec<_> = (0..self.endpoints).filter(|&at| open(&self.world, at)).collect();
        for &at in &live {
            while self.receive_claimed(at) {}
        }

        // A receive may take another message than the one that it was posted for, so go round.
        let ops: Vec<_> = self.world.checker.ops().collect();
        for round in 0.. {
            let owed: Vec<_> = ops.iter().copied().filter(|&op| self.world.checker.owed(op)).collect();
            if owed.is_empty() {
                break;
            }
            let mut receives = Vec::new();
            for &op in &owed {
                if let Kind::Send { to, message } = self.world.checker[op].kind {
                    receives.push(self.receive(to, self.world.checker[op].endpoint, message));
                }
            }
            // Each receive that is pending selects its message, so one or the other must move.
            let mut next = 0;
            // Megabytes under 20% loss on a long path take minutes, so each one done earns more time.
            let mut reached = None;
            while reached.replace(next) != Some(next) {
                self.world.run_until(PATIENCE, |world| {
                    while next < owed.len()
                        && !(world.checker.owed(owed[next]) && world.checker.pending(receives[next]))
                    {
                        next += 1;
                    }
                    next == owed.len()
                });
            }
            if let Some(&op) = owed.get(next) {
                panic!("hung for {PATIENCE:?}: {}", self.world.checker.describe(op));
            }
            if round == 100 {
                // A sender that still lingers may yet take back its promise.
                let closing = |world: &mut World| world.checker.lives.contains(&Life::Closing);
                self.world.run_until(PATIENCE, |world| !closing(world));
            }
            assert!(round < 200, "never arrived: {}", self.world.checker.describe(owed[0]));
        }

        // What names an endpoint that has gone must end by itself.
        for op in self.world.checker.ops() {
            let record = &self.world.checker[op];
            if let Kind::Receive(filter) = record.kind
                && self.world.checker.pending(op)
                && open(&self.world, record.endpoint)
                && filter.source.is_none_or(|source| open(&self.world, source))
            {
                self.world.cancel(op);
            }
        }
        let ops: Vec<_> = self.world.checker.ops().collect();
        self.world.wait(PATIENCE, &ops);
        self.world.finish();
    }

    pub(super) fn close_all(&mut self) {
        for at in 0..self.endpoints {
            if self.world.awake(at) {
                self.world.close(at);
            }
            let gap = up_to(&mut self.rng, self.pace);
            self.world.run_for(gap);
        }
        let closed = self.world.run_until(PATIENCE, |world| !world.checker.lives.contains(&Life::Closing));
        assert!(closed, "a close hung for {PATIENCE:?}: {:?}", self.world.checker.lives);
    }
}
