//! Faults that come and go during a run.

use super::{Workload, cluster};
use crate::{Batches, ms, pick, up_to, us};

impl Workload {
    pub(super) fn weather(&mut self, at: usize) {
        let rng = &mut self.rng;
        let longest = pick(rng, &[us(200), ms(5), ms(200), ms(2000)]);
        let (span, udp) = (up_to(rng, longest), self.world.network.setup.udp);
        let number = rng.usize(..self.world.network.setup.rails.len());
        let until = self.world.now() + span;
        let rail = self.world.rail(number);
        match rng.u8(..11) {
            0 => rail.faults = cluster::faults(rng),
            1 => rail.black_hole = rng.bool().then(|| cluster::black_hole(rng)),
            2 => rail.batches = pick(rng, &[Batches::Pass, Batches::Refused, Batches::Dropped]),
            3 => rail.filters_raw = udp && rng.bool(),
            4..6 => {
                *(if rng.bool() { &mut rail.dead } else { &mut rail.unplugged }) = true;
                self.outages.push((number, until));
            }
            10 => {
                rail.dead_flows = rng.u16(..);
                self.outages.push((number, until));
            }
            6 => return self.world.tell_of_change(at),
            _ => return self.world.pause(at, span),
        }
        let rail = *rail;
        self.world.network.log(|| format!("rail {number} is now {rail:?}"));
    }

    /// Ends the outages that are due.
    pub(super) fn mend(&mut self) {
        let now = self.world.now();
        for (number, _) in self.outages.extract_if(.., |&mut (_, until)| until <= now) {
            self.world.network.log(|| format!("rail {number} returns"));
            let rail = self.world.rail(number);
            (rail.dead, rail.unplugged, rail.dead_flows) = (false, false, 0);
        }
    }
}
