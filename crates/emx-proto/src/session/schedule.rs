//! Which path takes the next piece of a body, and how much of it.

use std::time::Duration;

use super::Session;
use crate::path::{PACKET_COST, Path};
use crate::{Buffer, Link, Time};

/// What may be in flight until the peer has said: a train fits the smallest socket buffer.
pub(super) const WINDOW_UNTOLD: usize = 64 << 10;
/// Fifteen pages. With its header, and however it is aligned, a train then fits the seventeen
/// fragments of a kernel packet.
const TRAIN_MAX: usize = 60 << 10;
/// What one slot of a shared-memory queue takes.
const SLOT_MAX: usize = 32 << 10;
/// Envelopes and control may pass a full window by this much.
const CONTROL_SLACK: usize = 4 * PACKET_COST;
/// Where there are several paths, none is given more than it can send in this time beyond two
/// round trips: they share the socket's buffers, which a slow one would otherwise fill.
const QUEUE_MAX: Duration = Duration::from_millis(2);
/// The same while small messages go among the bodies, since each waits behind all that is in flight. It still covers
/// a receiver that has to be woken.
const QUEUE_SHARED: Duration = Duration::from_millis(1);
/// Below this, a piece costs more in calls than finer striping gains.
const STRIPE_MIN: usize = 8 << 10;

/// Leave to send.
#[derive(Clone, Copy, Debug)]
pub(super) struct Slot {
    pub path: usize,
    pub len: usize,
    /// Whether the window needs an ack for it at once.
    pub urgent: bool,
}

pub(super) fn window_index(link: Link) -> usize {
    usize::from(link == Link::Raw)
}

/// The most that may be in flight on a path whose queue is to stay short.
fn queue_cap(path: &Path) -> usize {
    let queue = if path.congestion.is_shared() { QUEUE_SHARED } else { QUEUE_MAX };
    let span = 2 * path.rtt.min().unwrap_or_default() + queue;
    path.speed.get().map_or(4 * STRIPE_MIN, |speed| (speed * span.as_nanos() as f64) as usize).max(2 * STRIPE_MIN)
}

impl<B: Buffer> Session<B> {
    /// The most that may be in flight on `path`, by its own window and the peer's.
    #[inline]
    pub(super) fn limit(&self, path: &Path) -> usize {
        let link = path.link();
        let on_link: usize = self.paths.iter().filter(|other| other.link() == link).map(|other| other.in_flight).sum();
        path.congestion.window().min(self.windows[window_index(link)].saturating_sub(on_link - path.in_flight))
    }

    /// The path for a bundle alone, if it has room.
    #[inline]
    pub(super) fn bundle_slot(&self) -> Option<Slot> {
        let (index, path) = self.quick.map(|index| (index, &self.paths[index]))?;
        let limit = self.limit(path).max(CONTROL_SLACK);
        let urgent = 2 * path.unasked >= limit || path.rtt.min().is_none();
        (path.in_flight < limit + CONTROL_SLACK).then_some(Slot { path: index, len: 0, urgent })
    }

    /// Where the start of `wanted` bytes can go now. `Err` tells when pacing lets them.
    pub(super) fn body_slot(&self, wanted: usize, now: impl FnOnce() -> Time) -> Result<Slot, Time> {
        let quick = self.quick.ok_or(Time::NEVER)?;
        if self.direct {
            // Smaller pieces start the reader sooner, which counts for more in a short body.
            return Ok(Slot {
                path: quick,
                len: wanted.min(if wanted > 8 * SLOT_MAX { SLOT_MAX } else { SLOT_MAX / 2 }),
                urgent: false,
            });
        }
        let has_udp = self.paths.iter().any(|path| path.up && path.link() == Link::Udp);
        let link = if has_udp { Link::Udp } else { Link::Raw };
        let paths = || self.paths.iter().enumerate().filter(|(_, path)| path.up && path.link() == link);
        let most = wanted.min(TRAIN_MAX);
        let count = paths().count();
        if count == 1 {
            let (index, path) = paths().next().ok_or(Time::NEVER)?;
            let cap = if path.congestion.is_shared() { queue_cap(path).max(4 * STRIPE_MIN) } else { usize::MAX };
            return self.room(index, most.min(cap / 3), cap, now);
        }

        // The path that would deliver the piece first takes it. Another may only where that
        // cannot delay the end of all that is queued, so a slow path never does harm.
        let (now, backlog) = (now(), self.outbound.backlog);
        let len = most.min((backlog / count).max(STRIPE_MIN));
        let fastest = paths().filter_map(|(_, path)| path.speed.get()).reduce(f64::max).unwrap_or(1.0);
        let speed = |path: &Path| path.speed.get().unwrap_or(fastest);
        let (queued, total) =
            paths().fold((backlog, 0.0), |(bytes, sum), (_, path)| (bytes + path.in_flight, sum + speed(path)));
        let (mut best, mut soonest, mut paced) = (None::<(f64, Slot)>, f64::MAX, Time::NEVER);
        for (index, path) in paths() {
            let cap = queue_cap(path);
            let done = (path.in_flight + len.min(cap / 2)) as f64 / speed(path);
            soonest = soonest.min(done);
            match self.room(index, len.min(cap / 2), cap, || now) {
                Ok(slot) if best.is_none_or(|(other, _)| done < other) => {
                    best = Some((done, Slot { urgent: true, ..slot }))
                }
                Ok(_) => {}
                Err(at) => paced = paced.min(at),
            }
        }
        best.filter(|&(done, _)| done <= soonest.max(queued as f64 / total)).map(|(_, slot)| slot).ok_or(paced)
    }

    fn room(&self, index: usize, wanted: usize, cap: usize, now: impl FnOnce() -> Time) -> Result<Slot, Time> {
        let path = &self.paths[index];
        let (shape, limit) = (path.mtu.shape(), self.limit(path).min(cap));
        let paced = path.congestion.paced_until();
        // A congested path gets half its window at a time, so that one half is always on its way.
        let most = if !shape.batched {
            0
        } else if paced.is_some() {
            limit / 2
        } else {
            limit
        };
        let len = wanted.min(most.max(shape.packet.min(9000)));
        let room = limit.saturating_sub(path.in_flight);
        // Scraps of a window are not worth a call.
        let len = if path.in_flight == 0 || len <= room {
            len
        } else if 2 * room >= limit && room >= shape.packet {
            room
        } else {
            return Err(Time::NEVER);
        };
        if let Some(until) = paced.filter(|&until| until > now()) {
            return Err(until);
        }
        // An ack costs the receiver half of what a train does, so it is asked for only where the
        // window would otherwise stop what is queued, or what may be sent next.
        let fills =
            path.in_flight + self.outbound.backlog > if self.outbound.backlog > len { limit } else { limit * 2 / 3 };
        let urgent = (fills && 3 * (path.unasked + len) > limit) || path.rtt.min().is_none();
        Ok(Slot { path: index, len, urgent })
    }
}
