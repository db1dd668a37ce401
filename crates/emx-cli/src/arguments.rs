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

/// Reads a listener's service id, in decimal or with `0x`.
pub fn service_id(text: &str) -> Result<u32, &'static str> {
    let hex = text.strip_prefix("0x").or_else(|| text.strip_prefix("0X"));
    hex.map_or_else(|| text.parse(), |hex| u32::from_str_radix(hex, 16)).or(Err("it must be a number of 32 bits"))
}
