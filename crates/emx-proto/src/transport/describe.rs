//! Describes the paths to a peer for `emx stat`.

use std::time::Duration;

use super::acks::Acks;
use super::path::Path;
use super::paths::PathSet;
use crate::{Route, report};

/// The engine doubts a path within microseconds, as whenever the peer is off its core, which asking it for a description
/// brings about. To a person, only a longer silence is one.
const SILENCE_SHOWN: Duration = Duration::from_millis(100);

/// `trying` are the routes that hellos go out by. `local` are the bytes sent and received on a local link that passed no
/// path and no ack tracker.
pub(super) fn describe(
    paths: &PathSet,
    acks: &Acks,
    trying: &[Route],
    local: (u64, u64),
) -> Vec<(Route, report::Path)> {
    let in_state = |state: &str| report::Path { state: state.into(), ..Default::default() };
    let mut all: Vec<_> = trying.iter().map(|route| (route.loose(), in_state("trying"))).collect();
    let shown = paths.all.iter().filter(|path| path.extra == 0 || path.is_up());
    all.extend(shown.map(|path| (path.route.loose(), describe_path(paths, path, local.0))));
    for tracker in acks.trackers() {
        // Two paths may differ only in this end's address. The first stands for what came by either.
        let first = all.iter().position(|(route, _)| *route == tracker.route.loose()).unwrap_or_else(|| {
            all.push((tracker.route.loose(), in_state("inbound")));
            all.len() - 1
        });
        all[first].1.bytes_received += tracker.bytes;
    }
    for (route, path) in &mut all {
        path.link = route.caps().name.into();
        if path.route.is_empty() {
            path.route = route.to_string();
        }
        path.bytes_received = if route.caps().local { local.1 } else { path.bytes_received };
    }
    all
}

fn describe_path(paths: &PathSet, path: &Path, sent_locally: u64) -> report::Path {
    let (recovery, is_local) = (&path.recovery, path.caps().local);
    let state = match path.is_up() {
        true if recovery.unanswered_for() < SILENCE_SHOWN => "up",
        true => "silent",
        false if paths.is_local() || paths.up().any(|(_, twin)| twin.is_twin_of(path)) => "spare",
        false => "down",
    };
    report::Path {
        route: path.route.to_string(),
        state: state.into(),
        bytes_sent: path.bytes_sent + if is_local { sent_locally } else { 0 },
        resends: path.resends,
        round_trip_ns: recovery.rtt.min().map(|_| recovery.rtt.smoothed().as_nanos() as u64),
        round_trip_min_ns: recovery.rtt.min().map(|min| min.as_nanos() as u64),
        in_flight_bytes: recovery.in_flight() as u64,
        window_bytes: (!is_local).then(|| recovery.congestion.window() as u64),
        packet_bytes: Some(recovery.mtu.shape().packet as u64),
        batches: recovery.mtu.shape().batched,
        ..Default::default()
    }
}

#[cfg(test)]
mod tests {
    use super::super::path::PathState;
    use super::*;
    use crate::{Candidate, Source, Time};

    #[test]
    fn a_path_is_shown_silent_only_after_a_silence_that_a_person_would_notice() {
        let route = Route::Udp(([192, 0, 2, 1], 1).into(), Source::ANY);
        let mut path = Path::new(Candidate { route, max_packet: 1472, rail: 0 }, 0);
        path.state = PathState::Active;
        let states = [0, 1, 2, 4, 8, 128].map(|ms| {
            path.recovery.on_probe(Time(ms * 1_000_000));
            describe_path(&PathSet::default(), &path, 0).state
        });
        assert_eq!(states, ["up", "up", "up", "up", "up", "silent"]);
    }
}
