//! The forms that values take. Each parser is given trimmed text, and gives `None` for a bad value.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::{Links, LogLevel, Wait};

pub fn list(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c == ',' || c.is_whitespace()).filter(|item| !item.is_empty())
}

pub fn links(text: &str) -> Option<Links> {
    let mut links = Links { udp: false, tcp: false, raw: false, shm: false };
    for item in list(&text.to_ascii_lowercase()) {
        match item {
            "udp" => links.udp = true,
            "tcp" => links.tcp = true,
            "raw" => links.raw = true,
            "shm" => links.shm = true,
            _ => return None,
        }
    }
    (links.udp || (!links.tcp && (links.raw || links.shm))).then_some(links)
}

pub fn wait(text: &str) -> Option<Wait> {
    match text.to_ascii_lowercase().as_str() {
        "spin" => Some(Wait::Spin),
        "sleep" => Some(Wait::Sleep),
        "auto" => Some(Wait::Auto),
        _ => None,
    }
}

pub fn log(text: &str) -> Option<LogLevel> {
    match text.to_ascii_lowercase().as_str() {
        "warn" => Some(LogLevel::Warn),
        "info" => Some(LogLevel::Info),
        "debug" => Some(LogLevel::Debug),
        other => switch(other).map(|on| if on { LogLevel::Info } else { LogLevel::Warn }),
    }
}

/// `on` or `off`, or another word for one of them.
pub fn switch(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "on" | "1" | "yes" | "true" => Some(true),
        "off" | "0" | "no" | "false" => Some(false),
        _ => None,
    }
}

/// The inner `None` is for ever. A time that is too short to count is still not for ever.
pub fn timeout(text: &str) -> Option<Option<Duration>> {
    let seconds = text.parse::<f64>().ok().filter(|seconds| seconds.is_finite() && *seconds >= 0.0)?;
    let span = Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX);
    Some((seconds > 0.0).then_some(span.max(Duration::from_nanos(1))))
}

/// The inner `None` is any port.
pub fn ports(text: &str) -> Option<Option<RangeInclusive<u16>>> {
    if text.eq_ignore_ascii_case("any") {
        return Some(None);
    }
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let (first, last): (u16, u16) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
    (0 < first && first <= last).then_some(Some(first..=last))
}

/// A number of bytes, with `K`, `M` or `G` for powers of 1024.
pub fn bytes(text: &str) -> Option<usize> {
    parse_size::Config::new().with_binary().parse_size(text).ok()?.try_into().ok()
}
