//! A path's round-trip time and speed.

use std::time::Duration;

use crate::Time;
use crate::tuning::tuning;

#[derive(Debug, Default)]
pub(crate) struct Rtt {
    /// In nanoseconds.
    smoothed: u64,
    min: Option<Duration>,
}

impl Rtt {
    pub fn smoothed(&self) -> Duration {
        Duration::from_nanos(self.smoothed)
    }

    #[inline]
    pub fn min(&self) -> Option<Duration> {
        self.min
    }

    /// `prompt`: the receiver was asked to answer at once. Either side may still have been away,
    /// which cannot be seen from here, so a sample pulls the estimate up only a little.
    #[inline]
    pub fn sample(&mut self, sample: Duration, prompt: bool) {
        let (old, new) = (self.smoothed, sample.as_nanos() as u64);
        self.smoothed = match self.min {
            None if prompt => new,
            None => return,
            Some(_) if new < old / 2 => (old + new) / 2,
            Some(_) if new < old || prompt => (7 * old + new.min(3 * old + 10_000)) / 8,
            Some(_) => return,
        };
        self.min = Some(self.min.map_or(sample, |min| min.min(sample)));
    }

    /// The probe timeout (RFC 9002, 6.2): how long silence lasts before it draws the first probe.
    #[inline]
    pub fn pto(&self) -> Duration {
        Duration::from_nanos(self.pto_nanos())
    }

    #[inline(always)]
    pub fn pto_nanos(&self) -> u64 {
        (2 * self.smoothed).max(tuning().pto_min.as_nanos() as u64)
    }
}

/// The estimate covers about this much time spent sending: long enough to see past the burst that
/// a shaper allows.
const SPEED_HORIZON: f64 = 40e6;

/// Bytes delivered over the time that bytes were in flight.
#[derive(Debug, Default)]
pub(crate) struct Speed {
    bytes: f64,
    nanos: f64,
    since: Time,
    /// The best that a run of acks has lately shown. A receiver that computes lowers the mean, but leaves the path as fast.
    peak: f64,
    /// The bytes of the present run, and when the first of them left.
    run: Option<(usize, Time)>,
}

impl Speed {
    /// Notes that the path had no body until now.
    #[inline]
    pub fn resume(&mut self, now: Time) {
        self.since = now;
        self.run = None;
    }

    /// The first of these bytes left at `sent_at`. Returns how long they took after those before them.
    pub fn delivered(&mut self, bytes: usize, sent_at: Time, now: Time) -> Duration {
        let took = now - std::mem::replace(&mut self.since, now);
        self.bytes += bytes as f64;
        self.nanos += (took.as_nanos() as f64).min(SPEED_HORIZON / 4.0);
        if self.nanos > SPEED_HORIZON {
            self.bytes *= 0.75;
            self.nanos *= 0.75;
            self.peak *= 0.75;
        }
        self.run = Some(self.run.map_or((bytes, sent_at), |(before, start)| (before + bytes, start.min(sent_at))));
        if let Some((bytes, start)) =
            self.run.take_if(|&mut (bytes, start)| bytes >= tuning().peak_bytes_min && now > start)
        {
            self.peak = self.peak.max(bytes as f64 / (now - start).as_nanos() as f64);
        }
        took
    }

    /// In bytes a nanosecond, once bodies have been delivered.
    pub fn get(&self) -> Option<f64> {
        (self.bytes > 0.0 && self.nanos > 0.0).then(|| self.bytes / self.nanos)
    }

    /// Whether so many bytes `took` so long that their time must have been the receiver's, and says nothing of the path.
    pub fn was_held_up(&self, bytes: usize, took: Duration) -> bool {
        took.as_nanos() as f64 * self.peak > bytes as f64 * f64::from(tuning().held_up)
    }

    /// In bytes a nanosecond, or 0.
    pub fn peak(&self) -> f64 {
        self.peak
    }

    /// What the path can carry in `span`.
    #[inline]
    pub fn bytes_in(&self, span: Duration) -> Option<usize> {
        self.get().map(|speed| (speed.max(self.peak) * span.as_nanos() as f64) as usize)
    }

    pub fn time_for(&self, bytes: usize) -> Option<Duration> {
        self.get().map(|speed| Duration::from_nanos((bytes as f64 / speed) as u64))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_receiver_leaves_a_path_its_speed_and_a_slower_path_loses_it() {
        let (mut speed, mut now) = (Speed::default(), Time(0));
        let mut in_a_millisecond = |microseconds: &[u64]| {
            for &took in microseconds {
                speed.resume(now);
                let sent_at = now;
                now = now + Duration::from_micros(took);
                speed.delivered(200_000, sent_at, now);
            }
            speed.bytes_in(Duration::from_millis(1)).unwrap()
        };
        assert_eq!(in_a_millisecond(&[100, 5000, 5000, 5000]), 2_000_000);
        assert!((40_000..41_000).contains(&in_a_millisecond(&[5000; 50])));
    }
}
