//! Ends a session: by a close at either end, or by a failure.

use std::time::Duration;

use emx_wire::{Frame, Space};

use super::bundle::Weight;
use super::{Phase, Session};
use crate::path::{BASE_PACKET, Owed};
use crate::shared::Shared;
use crate::{Buffer, Error, Io, Link, Route, Time};

/// All has been delivered by then, so the goodbye carries only last acks, and is given up soon.
const PARTING_MAX: Duration = Duration::from_millis(250);
/// The room for acks in a goodbye.
const ACK_ROOM: usize = BASE_PACKET - 40;

impl<B: Buffer> Session<B> {
    /// This end closes. What is pending fails with `error`.
    pub fn close(&mut self, shared: &mut Shared<B>, io: &mut impl Io, error: &Error) {
        self.liveness.closing = true;
        if !self.has_met() {
            self.end(shared, io, error.clone());
        } else if self.is_open() {
            self.cancel_sends(shared, io, error, |_| true);
            self.fail_matched(shared, error);
            self.fail_requests(shared, error);
            (self.named, self.liveness.silent) = (0, Duration::ZERO);
            self.watch(shared, io);
            self.pump(shared, io);
        }
    }

    pub(super) fn part_if_drained(&mut self, shared: &mut Shared<B>, io: &mut impl Io) {
        if self.undelivered() == Weight::Light {
            let now = io.now();
            let slowest = self.paths.iter().map(|path| path.rtt.min().unwrap_or_default()).max().unwrap_or_default();
            self.phase = Phase::Parting { tries: 0, next: now, until: now + PARTING_MAX + 8 * slowest };
            (self.liveness.tick_at, self.resume_at) = (Time::NEVER, Time::NEVER);
            self.say_goodbye(shared, io, now);
        }
    }

    /// Over shared memory the goodbye queues behind the messages, and so goes no other way.
    pub(super) fn say_goodbye(&mut self, shared: &mut Shared<B>, io: &mut impl Io, now: Time) {
        let Phase::Parting { tries, until, .. } = self.phase else { return };
        let acks = self.owed_acks(ACK_ROOM, Owed::Nothing).0;
        let mut told = false;
        for path in
            self.paths.iter().filter(|path| if self.direct { path.link() == Link::Shm } else { self.uses(path) })
        {
            told |= self.send_once(shared, io, &path.route, (None, acks), Frame::put_close) && self.direct;
        }
        if told || now >= until {
            return self.end(shared, io, Error::Closed);
        }
        let pause = self.quick.map_or(Duration::from_micros(200), |quick| self.paths[quick].rtt.probe_after());
        let next = (now + pause * (1 << tries.min(8))).min(until);
        self.phase = Phase::Parting { tries: tries + 1, next, until };
    }

    pub(super) fn on_close(&mut self, shared: &mut Shared<B>, io: &mut impl Io, route: &Route) {
        if route.link() != Link::Shm {
            self.send_once(shared, io, route, (None, 0), Frame::put_closed);
        }
        let error = Error::PeerClosed(format!("{} has closed its endpoint", self.name()).into());
        self.end(shared, io, error);
    }

    pub(super) fn on_closed(&mut self, shared: &mut Shared<B>, io: &mut impl Io) {
        if matches!(self.phase, Phase::Parting { .. }) {
            self.end(shared, io, Error::Closed);
        }
    }

    /// Whether the peer would miss anything if this process ended now.
    pub fn has_undelivered(&self) -> bool {
        self.undelivered() != Weight::Light
    }

    /// `None` until the session has ended, then whether all that was reported sent was delivered.
    pub fn delivery(&self) -> Option<Result<(), Error>> {
        self.check().err().map(|error| if self.fell_short { Err(error) } else { Ok(()) })
    }

    /// Fails the posted receives that name the peer.
    pub fn fail_named(&mut self, shared: &mut Shared<B>, error: &Error) {
        if std::mem::take(&mut self.named) > 0 {
            for id in shared.receives.find(|selector, _| selector.source == Some(self.peer)) {
                if let Some((_, receive)) = shared.receives.remove(id) {
                    shared.fail(receive, error.clone());
                }
            }
        }
    }

    /// Fails all that waits for the peer. Messages that have arrived whole can still be received.
    pub(super) fn end(&mut self, shared: &mut Shared<B>, io: &mut impl Io, error: Error) {
        if self.check().is_err() {
            return;
        }
        shared.journal.info(format_args!("peer {}: ended, since {error}", self.id));
        self.read_late_ack(shared);
        self.close_pack(shared);
        if self.undelivered() == Weight::Reported {
            self.fell_short = true;
            shared.undelivered.get_or_insert_with(|| error.clone());
        }
        self.cancel_sends(shared, io, &error, |_| true);
        // A peer that closes cancels the sends that it has not finished.
        self.fail_matched(shared, if matches!(error, Error::PeerClosed(_)) { &Error::Withdrawn } else { &error });
        self.fail_named(shared, &error);
        self.fail_requests(shared, &error);
        self.shed_outbound(shared);
        self.shed_inbound(shared);
        (self.paths, self.tallies, self.quick, self.direct) = Default::default();
        (self.ack_at, self.resume_at, self.address) = (Time::NEVER, Time::NEVER, None);
        // Never `NEVER`, so that nothing starts the tick again.
        self.liveness.tick_at = Time(0);
        self.phase = Phase::Ended(error);
        self.discard_unexpected(shared, io, Space::Remote);
        shared.by_peer_token.remove(&self.peer_token.0);
        shared.pool.sessions -= 1;
        shared.peers_mark += 1;
        shared.events += 1;
        shared.seal.abandon(self.peer);
        self.expire_hellos(shared);
        io.forget(self.id);
        if self.is_passing() {
            self.let_pass(shared, io.now());
        }
    }
}
