//! `EMX_STATS`: what an endpoint prints as it closes, and the counting that only a report needs.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use emx_link::{interfaces, sys, udp};
use emx_proto::{Counters, PeerId, report};
use rustc_hash::FxHashMap;

use crate::driver::Driver;
use crate::output::say;
use crate::record::{Peer, RANK_VARIABLES, Record};
use crate::settings::Settings;

/// An application that runs for longer than this between two polls has worked, and not waited.
const POLL_GAP_MAX: Duration = Duration::from_micros(25);
/// After a longer gap, the kernel is asked whether the thread ran. That call then costs under 1%.
const LONG_GAP: Duration = Duration::from_micros(150);
/// How long a close waits for its launcher to take a line.
const READER_PATIENCE: Duration = Duration::from_millis(500);

pub(crate) struct Tally {
    opened: Instant,
    /// The opening thread's time on its core by then.
    ran_before: Duration,
    wants_raw: bool,
    waiting: Waiting,
    /// Messages and bytes, by the power of two that the length rounds up to.
    sizes: [(u64, u64); 64],
    peers: FxHashMap<PeerId, Peer>,
}

/// The time from each poll that found nothing to the next, unless the application worked in between. A rank that shares
/// its core yields it after such a poll, so time off the core is waiting too.
#[derive(Default)]
struct Waiting {
    total: Duration,
    polled_at: Duration,
    /// Whether that poll found nothing, and nothing has been posted since.
    in_vain: bool,
    /// How long the thread had been off its core, at the end of the last long gap.
    off_core: Duration,
}

impl Waiting {
    /// `now` and `on_core` count from the open.
    fn on_poll(&mut self, now: Duration, in_vain: bool, on_core: impl FnOnce() -> Duration) {
        let gap = now - std::mem::replace(&mut self.polled_at, now);
        let mut ran = gap;
        if gap > LONG_GAP {
            let off_core = now.saturating_sub(on_core());
            ran = gap.saturating_sub(off_core.saturating_sub(std::mem::replace(&mut self.off_core, off_core)));
        }
        // A switch between threads takes a while of its own.
        if std::mem::replace(&mut self.in_vain, in_vain) && ran <= POLL_GAP_MAX.max(gap / 10) {
            self.total += gap;
        }
    }
}

impl Tally {
    pub fn new(settings: &Settings) -> Option<Box<Self>> {
        let tally = || Self {
            opened: Instant::now(),
            ran_before: sys::time_on_core(),
            wants_raw: settings.links.raw,
            waiting: Waiting::default(),
            sizes: [(0, 0); 64],
            peers: FxHashMap::default(),
        };
        settings.report.then(tally).map(Box::new)
    }

    /// The application has made a round of progress, which may have found nothing.
    #[inline(never)]
    pub fn on_poll(&mut self, in_vain: bool) {
        self.waiting.on_poll(self.opened.elapsed(), in_vain, || sys::time_on_core().saturating_sub(self.ran_before));
    }

    /// A send or an access of `len` bytes has been accepted.
    #[inline(never)]
    pub fn on_post(&mut self, peer: PeerId, len: usize, fetches: bool) {
        let (size, peer) =
            (&mut self.sizes[len.next_power_of_two().ilog2() as usize], self.peers.entry(peer).or_default());
        *size = (size.0 + 1, size.1 + len as u64);
        peer.messages += 1;
        *if fetches { &mut peer.bytes_fetched } else { &mut peer.bytes_sent } += len as u64;
        self.waiting.in_vain = false;
    }

    /// It is taken before the close, which would end the paths.
    pub fn record(self, driver: &mut Driver) -> Record {
        let told = driver.engine.inspect();
        let paths: FxHashMap<&str, &[report::Path]> = told.peers.iter().map(|peer| (&*peer.id, &*peer.paths)).collect();
        let peers = self.peers.into_iter().filter_map(|(peer, counted)| {
            let address = driver.engine.peer_address(peer)?;
            let (id, is_remote) = (address.id(), !address.is_on(driver.address.host()));
            Some(with_paths(
                Peer { id: id.0, is_remote, ..counted },
                paths.get(&*id.to_string()).copied().unwrap_or(&[]),
            ))
        });
        let peers = peers.collect();
        let sizes =
            (0..).zip(self.sizes).filter(|(_, size)| size.0 > 0).map(|(power, size)| (1 << power, size.0, size.1));
        let was_heard =
            |paths: &[report::Path], link| paths.iter().any(|it| it.link == link && it.round_trip_min_ns.is_some());
        Record {
            id: driver.address.id().0,
            host: interfaces::host_name(),
            pid: std::process::id(),
            rank: rank(),
            open_ns: self.opened.elapsed().as_nanos() as u64,
            waiting_ns: self.waiting.total.as_nanos() as u64,
            sizes: sizes.collect(),
            counters: driver.engine.counters().named().filter(|it| it.1 > 0).map(|it| (it.0.into(), it.1)).collect(),
            udp_buffer: driver.udp_buffer() as u64,
            dropped_by_kernel: told.port.and_then(|port| udp::kernel_drops("thread-self", port)).unwrap_or(0),
            udp_is_blocked: paths.values().any(|paths| {
                was_heard(paths, "tcp")
                    && !paths.iter().any(|it| it.link == "udp" && (it.state != "down" || it.bytes_received > 0))
            }),
            lacks_raw: self.wants_raw && !driver.output.topology.links.raw,
            peers,
        }
    }
}

fn with_paths(peer: Peer, paths: &[report::Path]) -> Peer {
    let datagrams = || paths.iter().filter(|path| matches!(&*path.link, "udp" | "raw"));
    let full = datagrams().filter_map(|path| path.bytes_sent.checked_div(path.packet_bytes?));
    Peer {
        packets: full.sum::<u64>().max(peer.messages),
        resends: datagrams().map(|path| path.resends).sum(),
        round_trip_min_ns: paths.iter().filter_map(|path| path.round_trip_min_ns).min(),
        ..peer
    }
}

fn rank() -> Option<u32> {
    RANK_VARIABLES.iter().find_map(std::env::var_os)?.to_str()?.parse().ok()
}

/// A launcher reads its ranks' pipes in blocks of any length. A line that is alone in the pipe arrives whole.
pub(crate) fn print_record(record: &Record) {
    let mut is_read = true;
    for line in record.lines() {
        let start = Instant::now();
        while is_read && sys::stderr_has_unread() {
            std::thread::sleep(Duration::from_micros(100));
            is_read = start.elapsed() < READER_PATIENCE;
        }
        let _ = io::stderr().write_all(line.as_bytes());
    }
}

pub(crate) fn print_counters(counters: &Counters) {
    let host = interfaces::host_name().replace(|c: char| !c.is_ascii_graphic(), "?");
    let rank = rank().map(|rank| format!(" rank={rank}")).unwrap_or_default();
    let counters: String = counters.named().map(|(name, value)| format!(" {name}={value}")).collect();
    say(&format!("stats host={host} pid={}{rank}{counters}", std::process::id()));
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tally() -> Box<Tally> {
        Tally::new(&Settings { report: true, ..Settings::default() }).unwrap()
    }

    #[test]
    fn waiting_follows_an_empty_poll_on_the_core_or_off_it_and_work_is_none() {
        let (mut waiting, micros) = (Waiting::default(), Duration::from_micros);
        // When a poll came, how long the thread had run by then, and whether it found nothing.
        let polls = [(900, 900, true), (902, 902, true), (3902, 910, true), (4902, 1910, true), (4905, 1913, false)];
        for (now, ran, in_vain) in polls.into_iter().chain([(9000, 1920, true), (9060, 1980, true)]) {
            waiting.on_poll(micros(now), in_vain, || micros(ran));
        }
        assert_eq!(waiting.total, micros(2 + 3000 + 3));
    }

    #[test]
    fn a_length_counts_under_the_power_of_two_that_holds_it() {
        let mut tally = tally();
        [0, 1, 8, 9, 16, isize::MAX as usize].into_iter().for_each(|len| tally.on_post(PeerId(0), len, false));
        assert_eq!([0, 3, 4].map(|power| tally.sizes[power]), [(2, 1), (1, 8), (2, 25)]);
    }
}
