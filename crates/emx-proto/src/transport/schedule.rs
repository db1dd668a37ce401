//! Which path takes the next bundle, or the next chunk of a body and how much of it.

use super::path::Path;
use super::paths::PathSet;
use super::recovery::{JUMBO, PACKET_COST};
use super::train::TRAIN_LIMIT;
use crate::tuning::tuning;
use crate::{Io, Time};

/// Fifteen pages, which with their header fit one UDP batch.
pub(super) const TRAIN_MAX: usize = 60 << 10;
/// Envelopes and control may pass a full window by this much.
const CONTROL_SLACK: usize = 4 * PACKET_COST;

/// One call that a path has room for.
#[derive(Clone, Copy, Debug)]
pub(super) struct Slot {
    pub path: usize,
    /// The most of a body that it takes.
    pub len: usize,
    /// Whether the window needs an ack for it at once.
    pub urgent: bool,
}

/// The most that may be in flight on a path whose queue is to stay short.
fn queue_cap(Path { recovery, .. }: &Path) -> usize {
    let queue = if recovery.congestion.is_mixed() { tuning().queue_max_mixed } else { tuning().queue_max };
    let (span, stripe) = (2 * recovery.rtt.min().unwrap_or_default() + queue, tuning().stripe_min);
    recovery.speed.bytes_in(span).unwrap_or(4 * stripe).max(2 * stripe)
}

/// Whether a call with so much of a body is among the longest that a stream gets.
#[inline]
pub(super) fn is_long_call(len: usize) -> bool {
    2 * len > tuning().stream_chunk
}

/// Whether a bundle would wait long on `path` behind the bodies in flight.
pub(super) fn is_queued_stream(path: &Path) -> bool {
    let in_time = path.recovery.speed.bytes_in(tuning().stream_queue_short).unwrap_or(0);
    path.caps().stream && path.recovery.in_flight() > in_time.max(2 * TRAIN_MAX)
}

/// The path for a bundle alone, if it has room.
#[inline]
pub(super) fn for_bundle(paths: &PathSet, io: &impl Io) -> Option<Slot> {
    let (index, path) = paths.primary().map(|index| (index, &paths.all[index]))?;
    let limit = paths.limit(path, 0).max(CONTROL_SLACK);
    let urgent = 2 * path.recovery.unasked() >= limit || path.recovery.rtt.min().is_none();
    let has_room =
        path.recovery.in_flight() < limit + CONTROL_SLACK && (!path.caps().stream || io.is_writable(&path.route));
    has_room.then_some(Slot { path: index, len: 0, urgent })
}

/// A chunk that is to be sent.
#[derive(Clone, Copy, Debug)]
pub(super) struct Demand {
    pub len: usize,
    /// The bytes in all queued chunks.
    pub backlog: usize,
    /// Whether it would rather take a stream.
    pub by_stream: bool,
    /// Of two connections on one rail, both ends prefer the one that the lower id has made, so that acks find rides.
    pub peer_is_lower: bool,
    /// Whether it is to be encrypted, which is done in the staging area.
    pub sealed: bool,
}

/// Where the start of a chunk can go now. `Err` tells when pacing lets it.
pub(super) fn for_chunk(paths: &PathSet, io: &mut impl Io, demand: Demand) -> Result<Slot, Time> {
    let Demand { len: wanted, backlog, .. } = demand;
    let primary = paths.primary().ok_or(Time::NEVER)?;
    if paths.is_local() {
        let most = if wanted > 8 * tuning().slot_max { tuning().slot_max } else { tuning().slot_short };
        return Ok(Slot { path: primary, len: wanted.min(most), urgent: false });
    }
    let rank = |path: &Path| (path.caps().stream != demand.by_stream, !path.caps().batches);
    let best = paths.open_to_bodies().map(|(_, path)| rank(path)).min();
    let is_second = |path: &Path| {
        let is_first = |other: &Path| other.caps().stream && other.extra == 0 && other.learned == demand.peer_is_lower;
        let has_first = || paths.up().any(|(_, other)| is_first(other) && other.rail == path.rail);
        path.caps().stream && path.extra == 0 && !is_first(path) && has_first()
    };
    let bulk = paths.open_to_bodies().filter(|(_, path)| Some(rank(path)) == best && !is_second(path));
    let (count, stripe, first) = (bulk.clone().count(), tuning().stripe_min, bulk.clone().next().ok_or(Time::NEVER)?);
    let most = wanted.min(if first.1.caps().stream && !demand.sealed {
        tuning().stream_chunk.min(TRAIN_LIMIT)
    } else {
        TRAIN_MAX
    });
    if count == 1 {
        let (index, path) = first;
        let is_mixed = path.recovery.congestion.is_mixed() && !path.caps().stream;
        let cap = if is_mixed { queue_cap(path).max(4 * stripe) } else { usize::MAX };
        return room(paths, io, index, (most.min(cap / 3), backlog), cap);
    }

    // The path that would deliver the chunk first takes it. Another may only where that cannot delay the end of all that
    // is queued, so a slow path never does harm.
    let least = if paths.is_spread() { tuning().spread_backlog } else { stripe };
    let len = most.min((backlog / count).max(least));
    let fastest = bulk.clone().filter_map(|(_, path)| path.recovery.speed.get()).reduce(f64::max).unwrap_or(1.0);
    let speed = |path: &Path| path.recovery.speed.get().unwrap_or(fastest);
    let queued = backlog + bulk.clone().map(|(_, path)| path.recovery.in_flight()).sum::<usize>();
    let total: f64 = bulk.clone().map(|(_, path)| speed(path)).sum();
    let (mut best, mut soonest, mut paced) = (None::<(f64, Slot)>, f64::MAX, Time::NEVER);
    for (index, path) in bulk {
        // Flows have a socket each, and with less than one path alone has they would lose to a receiver that pauses.
        let cap = queue_cap(path).max(if paths.is_spread() { 2 * TRAIN_MAX } else { 0 });
        let done = (path.recovery.in_flight() + len.min(cap / 2)) as f64 / speed(path);
        soonest = soonest.min(done);
        match room(paths, io, index, (len.min(cap / 2), backlog), cap) {
            Ok(slot) if best.is_none_or(|(other, _)| done < other) => {
                best = Some((done, Slot { urgent: true, ..slot }))
            }
            Ok(_) => {}
            Err(at) => paced = paced.min(at),
        }
    }
    best.filter(|&(done, _)| done <= soonest.max(queued as f64 / total)).map(|(_, slot)| slot).ok_or(paced)
}

/// What path `index` takes now, where at most `cap` is to be in flight on it.
fn room(
    paths: &PathSet,
    io: &mut impl Io,
    index: usize,
    (wanted, backlog): (usize, usize),
    cap: usize,
) -> Result<Slot, Time> {
    let (recovery, limit) = (&paths.all[index].recovery, paths.limit(&paths.all[index], CONTROL_SLACK).min(cap));
    let (shape, in_flight, paced) = (recovery.mtu.shape(), recovery.in_flight(), recovery.congestion.paced_until());
    if paths.all[index].caps().stream {
        let limit = limit.min(queue_cap(&paths.all[index]).max(4 * TRAIN_MAX));
        let timely = recovery.speed.bytes_in(tuning().stream_chunk_time).unwrap_or(0);
        let (len, most) = (wanted.min(timely.max(TRAIN_MAX + 4096)), timely.min(limit / 4));
        let has_room = (in_flight == 0 || in_flight + len <= limit) && io.is_writable(&paths.all[index].route);
        return has_room
            .then_some(Slot { path: index, len, urgent: recovery.unasked() + len > most })
            .ok_or(Time::NEVER);
    }
    // A congested path gets half its window at a time, so that one half is always on its way.
    let most = if shape.batched { limit >> u32::from(paced.is_some()) } else { 0 };
    let (len, room) = (wanted.min(most.max(shape.packet.min(JUMBO))), limit.saturating_sub(in_flight));
    // An idle path takes a packet beyond its limit, unless that is what other paths have left of the peer's window.
    let is_shared = || limit < 2 * shape.packet && paths.in_flight_on(paths.all[index].route.link()) > in_flight;
    let len = if limit < recovery.congestion.window() && is_shared() {
        return Err(Time::NEVER);
    } else if in_flight == 0 || len <= room {
        len
    } else if 2 * room >= limit && room >= shape.packet {
        // Scraps of a window are not worth a call.
        room
    } else {
        return Err(Time::NEVER);
    };
    // The word that ends a wait can be lost, so a packet goes now and then all the same.
    let waits = paths.is_waiting(index).then(|| recovery.active_at() + tuning().turn_wait_max);
    if let Some(until) = paced.max(waits).filter(|&until| until > io.now()) {
        return Err(until);
    }
    // An ack costs the receiver half of what a train does, so it is asked for only where the window would otherwise stop
    // what is queued, or what may be sent next.
    let fills = in_flight + backlog > if backlog > len { limit } else { limit * 2 / 3 };
    let urgent = (fills && 3 * (recovery.unasked() + len) > limit) || recovery.rtt.min().is_none();
    Ok(Slot { path: index, len, urgent })
}
