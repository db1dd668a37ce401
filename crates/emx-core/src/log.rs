//! Writes the lines of `EMX_LOG`.

use std::fmt;
use std::time::{Duration, Instant, SystemTime};

use emx_link::{interfaces, raw};
use emx_proto::{Journal, LogLevel};

use crate::Settings;
use crate::driver::Driver;
use crate::output::say;

/// Anybody who can send a packet can cause a line of debug, and must not fill a disk.
const DEBUG_LINES_A_SECOND: u32 = 200;

/// Counts lines of debug.
struct Ration {
    since: Instant,
    lines: u32,
}

impl Ration {
    /// How many lines have come this second, with this one.
    fn take(&mut self, now: Instant) -> u32 {
        if now - self.since >= Duration::from_secs(1) {
            (self.since, self.lines) = (now, 0);
        }
        self.lines = self.lines.saturating_add(1);
        self.lines
    }
}

impl Driver {
    /// Starts the log, with a line on what the endpoint has opened.
    pub(crate) fn start_log(&mut self, settings: &Settings) {
        if settings.log == LogLevel::Warn {
            return;
        }
        let source = format!("{}:{} {}", interfaces::host_name(), std::process::id(), self.address.id());
        let mut ration = Ration { since: Instant::now(), lines: 0 };
        let write = move |level, line: fmt::Arguments<'_>| {
            let (name, count) =
                if level == LogLevel::Debug { ("debug", ration.take(Instant::now())) } else { ("info", 0) };
            if count <= DEBUG_LINES_A_SECOND {
                let more = if count == DEBUG_LINES_A_SECOND { " (no more debug this second)" } else { "" };
                let line = line.to_string().replace(char::is_control, "?");
                let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
                say(&format!("{} {name} {source}: {line}{more}", time_of_day(time)));
            }
        };
        let (journal, links) = (self.engine.journal(), self.output.topology.links);
        *journal = Journal::new(settings.log, write);
        let (names, ways) = (links.names().collect::<Vec<_>>().join(","), self.address.locators().collect::<Vec<_>>());
        let key = if settings.key_file.is_some() { "with a key" } else { "without a key" };
        journal.info(format_args!("opened {key}: links {names}, UDP port {}, at {ways:?}", self.address.port()));
        if let Some(Err(why)) = (settings.links.raw && !links.raw).then(raw::permitted) {
            journal.info(format_args!("no raw frames: {why}"));
        }
    }
}

/// In UTC, so that the lines of several hosts can be merged.
fn time_of_day(since_epoch: Duration) -> String {
    let seconds = since_epoch.as_secs();
    format!(
        "{:02}:{:02}:{:02}.{:06}",
        seconds / 3600 % 24,
        seconds / 60 % 60,
        seconds % 60,
        since_epoch.subsec_micros()
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ration_is_renewed_each_second() {
        let start = Instant::now();
        let mut ration = Ration { since: start, lines: 0 };
        assert_eq!([0, 999, 1000, 1001].map(|millis| ration.take(start + Duration::from_millis(millis))), [1, 2, 1, 2]);
    }

    #[test]
    fn the_time_is_that_of_the_day() {
        assert_eq!(time_of_day(Duration::new(86_400 * 9 + 3600 * 13 + 61, 42_000)), "13:01:01.000042");
    }
}
