//! Spreads a heavy peer over several flows, where that is faster.
//!
//! Bonds and ECMP put a flow on one link, and clouds limit each. Nothing tells of those but the rate, so a peer whose bodies
//! have been moving steadily, and well below the interface's own rate, is tried with four times the flows. They are kept if
//! they gain over the best that one has done, since a receiver that computes makes any number look slow. Trials in both
//! directions follow ever more rarely.

use std::time::Duration;

use super::{Transport, Wire};
use crate::seam::{Needs, Outgoing};
use crate::tuning::tuning;
use crate::{Io, Source, Time};

/// A trial multiplies the flows by this, or divides them.
const STEP: u8 = 4;
/// A loss counts for so many epochs, in which a window grows back to fill a deep queue.
const LOSS_EPOCHS: u8 = 64;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Phase {
    /// For so many more epochs at least.
    Settled(u32),
    /// The first epoch of a trial, in which flows come up, is not measured.
    Trial { width: u8, is_warm: bool },
}

/// Decides by the rates of epochs, in bytes a nanosecond.
#[derive(Debug)]
struct Width {
    settled: u8,
    phase: Phase,
    /// At the settled width: the last rate, and the best, which fades.
    last: f64,
    best: f64,
    others: f64,
    pause: u32,
    tries_fewer: bool,
}

impl Default for Width {
    fn default() -> Self {
        let pause = tuning().spread_pause;
        Self { settled: 1, phase: Phase::Settled(0), last: 0.0, best: 0.0, others: 0.0, pause, tries_fewer: false }
    }
}

impl Width {
    fn in_use(&self) -> u8 {
        if let Phase::Trial { width, .. } = self.phase { width } else { self.settled }
    }

    /// Whether the next epoch may decide anything.
    fn is_due(&self) -> bool {
        !matches!(self.phase, Phase::Settled(1..))
    }

    /// One flow has been seen to carry `peak`, which more have to beat. An epoch that was `held_up` starts no trial.
    fn note_peak(&mut self, peak: f64, held_up: bool) {
        if self.settled == 1 {
            self.best = self.best.max(peak);
            self.last = if held_up { 0.0 } else { self.last };
        }
    }

    /// `others` is the rate of all else that left by the interface. No more flows are tried once it carries `enough`.
    fn on_epoch(&mut self, rate: f64, others: f64, enough: impl FnOnce() -> Option<f64>) {
        let gain = f64::from(tuning().spread_gain);
        self.phase = match self.phase {
            Phase::Trial { width, is_warm: false } => Phase::Trial { width, is_warm: true },
            Phase::Trial { width, .. } => {
                // A second link doubles the rate, and what was only taken from others is no gain.
                let gain = if width.min(self.settled) == 1 { gain * gain } else { gain };
                let (is_wider, shift) = (width > self.settled, others - self.others);
                let is_kept = match is_wider {
                    true => rate + shift.min(0.0) > gain * self.best,
                    false => gain * (rate + shift.max(0.0)) > self.last,
                };
                if is_kept {
                    (self.settled, self.last, self.best) = (width, rate, rate);
                }
                self.tries_fewer = is_wider != is_kept;
                if is_kept && is_wider && width < Source::FLOWS { Phase::Settled(0) } else { self.rest() }
            }
            Phase::Settled(left) => {
                // A rate that hangs on the programs at either end wavers, and would pass or fail a trial by chance.
                let is_steady = rate.max(self.last) < gain.sqrt() * rate.min(self.last);
                (self.last, self.best, self.others) = (rate, rate.max(0.99 * self.best), others);
                if left > 0 { Phase::Settled(left - 1) } else { self.try_next(is_steady, enough()) }
            }
        };
    }

    fn try_next(&mut self, is_steady: bool, enough: Option<f64>) -> Phase {
        let has_room = enough.is_none_or(|enough| self.best + self.others < enough);
        let width = match self.settled {
            width @ 2.. if self.tries_fewer || width == Source::FLOWS => width / STEP,
            width if has_room => width * STEP,
            // A look costs no trial, so the next is not put off further.
            1 => return Phase::Settled(tuning().spread_pause),
            _ => {
                self.tries_fewer = true;
                return self.rest();
            }
        };
        if is_steady || width < self.settled { Phase::Trial { width, is_warm: false } } else { Phase::Settled(0) }
    }

    fn rest(&mut self) -> Phase {
        let longer = (8 * self.pause).min(tuning().spread_pause_max);
        Phase::Settled(std::mem::replace(&mut self.pause, longer))
    }
}

/// The time in which much was outstanding, and what was delivered in it: by datagrams and by streams.
#[derive(Debug, Default)]
struct Epoch {
    busy: Duration,
    bytes: [usize; 2],
    /// When it began, and what the interface had sent by then.
    start: Option<(Time, u64)>,
}

#[derive(Debug, Default)]
pub(super) struct Spread {
    width: Width,
    epoch: Epoch,
    delivered_at: Time,
    /// Whether the extra flows are connections.
    by_stream: bool,
    /// Flows that have failed a trial may all have hashed alike, so the next takes others.
    first_flow: u8,
    /// The resends so far, and for how many more epochs the last counts.
    resends: Option<u64>,
    lossy_for: u8,
}

impl Transport {
    /// An ack for path `index` has told of `bytes` of bodies, which that path `took` so long for.
    #[inline(never)]
    pub(super) fn on_bodies_delivered(
        &mut self,
        wire: &mut Wire,
        io: &mut impl Io,
        out: &mut impl Outgoing,
        index: usize,
        (bytes, took): (usize, Duration),
        now: Time,
    ) {
        let outstanding = out.backlog() + self.paths.all.iter().map(|path| path.recovery.in_flight()).sum::<usize>();
        if outstanding + bytes < tuning().spread_backlog {
            return;
        }
        let (spread, path) = (self.spread.get_or_insert_default(), &self.paths.all[index]);
        // Several heavy peers are several flows already, and one would only gain at the others' cost.
        if wire.heavy.replace(self.framer.id) != Some(self.framer.id) {
            spread.epoch = Epoch::default();
        }
        spread.epoch.busy += took.min(now - std::mem::replace(&mut spread.delivered_at, now));
        spread.epoch.bytes[usize::from(path.caps().stream)] += bytes;
        let [by_datagrams, by_streams] = spread.epoch.bytes;
        if spread.epoch.busy < tuning().spread_epoch.max(8 * path.recovery.rtt.smoothed())
            || by_datagrams + by_streams < 4 * tuning().spread_backlog
        {
            return;
        }
        let (Epoch { busy, start, .. }, own) = (std::mem::take(&mut spread.epoch), by_datagrams + by_streams);
        let rate = own as f64 / busy.as_nanos() as f64;
        let (base, before) = (self.paths.to_spread(), spread.width.in_use());
        let resends = self.paths.all.iter().map(|path| path.resends).sum();
        // Those of the first epoch are the start's, when neither window nor speed is known.
        let has_lost = spread.resends.replace(resends).is_some_and(|before| before != resends);
        spread.lossy_for = if has_lost { LOSS_EPOCHS } else { spread.lossy_for.saturating_sub(1) };
        // A lone flow that loses packets most likely shares its link, and more would only take the others' part. Where the
        // interface tells no rate, as in a cloud, the cause may well be a limit for each flow.
        let below = if spread.lossy_for > 0 && before == 1 { 0.0 } else { tuning().spread_below };
        let has_changed = std::mem::replace(&mut spread.by_stream, by_streams > by_datagrams) != spread.by_stream;
        match base.filter(|_| !has_changed) {
            Some(base) => {
                let route = &self.paths.all[base].route;
                let end = start.and_then(|_| io.line_bytes(route));
                let others = start.zip(end).map_or(0.0, |((began, start), end)| {
                    end.saturating_sub(start + own as u64) as f64 / (now - began).as_nanos() as f64
                });
                let speed = &self.paths.all[index].recovery.speed;
                if before == 1 {
                    spread.width.note_peak(speed.peak(), speed.was_held_up(own, busy));
                }
                spread.width.on_epoch(rate, others, || io.line_rate(route).map(|line| f64::from(below) * line));
                if spread.width.is_due() {
                    spread.epoch.start = end.or_else(|| io.line_bytes(route)).map(|bytes| (now, bytes));
                }
            }
            None => spread.width = Width { pause: spread.width.pause, ..Width::default() },
        }
        let (width, kept) = (spread.width.in_use(), spread.width.in_use().max(spread.width.settled));
        if width != before {
            wire.stats.journal.debug(format_args!("peer {}: {width} flows, after {rate:.3} GB/s", self.framer.id));
            spread.first_flow = (spread.first_flow + if kept == 1 { STEP - 1 } else { 0 }) % (Source::FLOWS - 1);
            self.paths.set_width(width);
        }
        self.paths.close_flows(io, out, kept, spread.by_stream);
        if let Some(base) = base
            && self.paths.open_flows(base, spread.by_stream, spread.first_flow, wire.first_number)
        {
            self.needs.add(Needs::POLL);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The widths of 1,000 epochs, where each width gives such a `rate`.
    fn widths(enough: Option<f64>, mut rate: impl FnMut(u8) -> f64) -> Vec<u8> {
        let mut width = Width::default();
        let epoch = |_| {
            width.on_epoch(rate(width.in_use()), 0.0, || enough);
            width.in_use()
        };
        (0..1000).map(epoch).collect()
    }

    fn share(widths: &[u8], of: u8) -> f64 {
        widths.iter().filter(|&&width| width == of).count() as f64 / widths.len() as f64
    }

    #[test]
    fn the_fewest_flows_that_reach_the_most_are_kept() {
        for (links, expected) in [(1, 1), (2, 4), (4, 4), (8, 16)] {
            assert!(share(&widths(None, |width| width.min(links).into()), expected) > 0.98, "{links} links");
        }
    }

    #[test]
    fn a_flow_that_fills_its_interface_or_wavers_is_never_spread() {
        assert_eq!(share(&widths(Some(0.94), |_| 1.17), 1), 1.0);
        let mut rates = [1.0, 2.0].into_iter().cycle();
        assert_eq!(share(&widths(None, |_| rates.next().unwrap()), 1), 1.0);
    }

    #[test]
    fn more_flows_must_beat_the_best_that_one_has_done() {
        for (held_up, widest) in [(true, 1), (false, 4)] {
            let mut width = Width::default();
            let epoch = |_| {
                width.note_peak(2.0, held_up);
                width.on_epoch(if width.in_use() == 1 { 1.0 } else { 2.0 }, 0.0, || None);
                assert_eq!(width.settled, 1);
                width.in_use()
            };
            assert_eq!((0..1000).map(epoch).max(), Some(widest));
        }
    }

    #[test]
    fn what_is_taken_from_others_on_the_interface_is_no_gain() {
        let mut width = Width::default();
        for _ in 0..1000 {
            let own = f64::from(width.in_use()) / f64::from(width.in_use() + 3);
            width.on_epoch(own, 1.0 - own, || None);
            assert_eq!(width.settled, 1);
        }
    }

    #[test]
    fn flows_that_no_longer_gain_are_given_up() {
        let mut epochs = 0..;
        let widths = widths(None, |width| if epochs.next() < Some(12) { width.into() } else { 16.0 });
        assert_eq!((widths[11], widths[999]), (16, 1));
    }
}
