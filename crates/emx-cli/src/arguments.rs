//! Parsers for the values that several commands' flags take.

use std::time::Duration;

const SECONDS_MAX: f64 = 86_400.0;

/// Reads a number of seconds, from `least` to a day's.
pub fn seconds(least: f64) -> impl Fn(&str) -> Result<Duration, String> + Clone + Send + Sync {
    move |text| {
        let seconds = text.parse().ok().filter(|seconds| (least..=SECONDS_MAX).contains(seconds));
        let span = seconds.map(Duration::from_secs_f64);
        span.ok_or_else(|| format!("it must be a number of seconds from {least} to {SECONDS_MAX}"))
    }
}
