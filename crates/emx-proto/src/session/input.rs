//! Takes the packets of a session apart.

use std::time::Duration;

use emx_wire::{Ack, Frame, Frames, Gaps, Place, Sequence};

use super::reply::PROMPT;
use super::schedule::window_index;
use super::{PATHS_MAX, Phase, Session};
use crate::memory::reader;
use crate::path::{Fate, Owed, Tally};
use crate::shared::Shared;
use crate::{Buffer, Io, Link, Route, Time};

/// An ack that nobody asked for goes alone once its path has been quiet for this long: enough for
/// a reply to be made, and well short of the sender's first probe.
const ACK_DELAY: Duration = Duration::from_micros(40);

/// A packet that passed its check says something that no endpoint would.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Nonsense;

/// What a train's first packet says of the bare bytes that follow it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TrainHead {
    pub place: Place,
    pub len: usize,
    pub hash: u64,
}

impl<B: Buffer> Session<B> {
    /// Acts on every frame. Doing so twice is harmless. Where a train follows, the packet is not
    /// yet to be acknowledged.
    #[inline]
    pub fn on_frames(
        &mut self,
        shared: &mut Shared<B>,
        io: &mut impl Io,
        route: &Route,
        mut frames: Frames<'_>,
    ) -> Result<Option<TrainHead>, Nonsense> {
        self.liveness.heard = true;
        while !frames.is_empty() {
            match frames.read().ok_or(Nonsense)? {
                Frame::Inline(number, label, payload) => {
                    self.on_inline(shared, io, (number, label, payload.len()), reader(payload))?;
                }
                Frame::Ack(ack, gaps) if self.is_open() => {
                    self.read_late_ack(shared);
                    if !frames.is_empty() && gaps.is_empty() && self.is_routine(&ack) {
                        self.late_ack = Some((ack, io.now()));
                    } else {
                        self.on_ack(shared, ack, gaps, io.now())?;
                    }
                }
                Frame::Train(place, len, hash) => return Ok(Some(TrainHead { place, len: len.into(), hash })),
                frame => self.on_rare_frame(shared, io, route, frame)?,
            }
        }
        Ok(None)
    }

    #[inline(never)]
    fn on_rare_frame(
        &mut self,
        shared: &mut Shared<B>,
        io: &mut impl Io,
        route: &Route,
        frame: Frame<'_>,
    ) -> Result<(), Nonsense> {
        match frame {
            Frame::Close => self.on_close(shared, io, route),
            Frame::Closed => self.on_closed(shared, io),
            Frame::Reset => self.on_reset(shared, io),
            _ if !self.is_open() => {}
            Frame::Announce(announce) => self.on_announce(shared, io, announce)?,
            Frame::Body(place, payload) => self.on_body(shared, io, place, payload)?,
            Frame::Request(request, payload) => self.on_request(shared, io, request, payload)?,
            Frame::Reply(reply, payload) => self.on_reply(shared, reply, payload)?,
            Frame::Pull(number, end) => self.on_pull(shared, number, end),
            Frame::Withdraw(number) => self.on_withdraw(shared, number)?,
            Frame::Taken(number) => self.on_taken(shared, number),
            Frame::Credit(credit) => self.on_credit(shared, credit),
            Frame::Ports(serial, ports) => self.on_ports(shared, io, serial, ports.to_vec()),
            Frame::Translated => self.pin(shared, io),
            Frame::Inline(..) | Frame::Ack(..) | Frame::Train(..) => {}
        }
        Ok(())
    }

    /// Books a packet of `len` bytes that has been taken in whole, so that it is acknowledged.
    #[inline]
    pub fn accept(
        &mut self,
        shared: &mut Shared<B>,
        io: &mut impl Io,
        route: &Route,
        (sequence, len): (Sequence, usize),
        congested: bool,
    ) -> Result<(), Nonsense> {
        let route = if route.link() == Link::Shm { &Route::Shm(self.id) } else { route };
        if !self.is_open() {
            if self.has_timed_out() {
                self.send_once(shared, io, route, (None, 0), Frame::put_reset);
            }
            return Ok(());
        }
        let (id, now) = (usize::from(sequence.path), io.now());
        if self.tallies.get(id).is_none_or(Option::is_none) {
            self.add_tally(shared, io, id, route)?;
        }
        let tally = self.tallies[id].as_mut().ok_or(Nonsense)?;
        let last = std::mem::take(&mut self.inbound.completed) && self.inbound.had_body && self.inbound.matched == 0;
        let rides = sequence.urgent && last && self.replies.asked(now);
        tally.record(route, Sequence { urgent: sequence.urgent && !rides, ..sequence }, congested);
        tally.bytes += len as u64;
        if tally.owed == Owed::Now {
            self.mark_dirty(shared);
        }
        if !std::mem::replace(&mut self.owing, true) {
            shared.owing.push(self.peer);
        }
        self.ack_at = now + if rides { PROMPT } else { ACK_DELAY };
        shared.timers.arm(self.peer, self.ack_at);
        if std::mem::take(&mut self.inbound.had_body) {
            shared.crowd.note(&mut self.inbound.counted, now);
        }
        Ok(())
    }

    #[cold]
    fn add_tally(
        &mut self,
        shared: &mut Shared<B>,
        io: &mut impl Io,
        id: usize,
        route: &Route,
    ) -> Result<(), Nonsense> {
        if id >= PATHS_MAX {
            return Err(Nonsense);
        }
        self.tallies.resize_with(self.tallies.len().max(id + 1), || None);
        self.tallies[id] = Some(Tally::new(*route, shared.config.first_number.into()));
        self.try_way_back(shared, io, route);
        Ok(())
    }

    /// Whether nothing waits for `ack`. One that rides on a message can then be read after the reply
    /// to that message has left, or else when the path's probe would be due.
    #[inline]
    fn is_routine(&self, ack: &Ack) -> bool {
        let sound = self.paths.get(usize::from(ack.path)).is_some_and(|path| path.up && path.unanswered == 0);
        sound && !self.is_closing() && self.outbound.awaits_nothing()
    }

    #[inline]
    pub(super) fn read_late_ack(&mut self, shared: &mut Shared<B>) {
        if let Some((ack, at)) = self.late_ack.take() {
            // Its path was found when it came.
            let _ = self.on_ack(shared, ack, Gaps::NONE, at);
        }
    }

    #[inline(never)]
    fn on_ack(&mut self, shared: &mut Shared<B>, ack: Ack, gaps: Gaps<'_>, now: Time) -> Result<(), Nonsense> {
        let index = usize::from(ack.path);
        let path = self.paths.get_mut(index).ok_or(Nonsense)?;
        let (outbound, progressed) = (&mut self.outbound, &mut self.liveness.progressed);
        let resends = path.totals.resends;
        let news = path.acknowledge(ack, gaps, now, |sent, fate| match fate {
            Fate::Acked => {
                *progressed = true;
                outbound.delivered(shared, sent.bundle, sent.piece);
            }
            Fate::Lost => outbound.resend(shared, sent.bundle, sent.piece),
        });
        if path.totals.resends != resends {
            path.tell_of_losses(&mut shared.journal, self.id);
        }
        if news {
            if path.link() != Link::Shm {
                self.windows[window_index(path.link())] = usize::from(ack.window) << 10;
            }
            self.on_answer(shared, index, now);
        }
        if self.outbound.is_busy() || self.is_closing() {
            self.mark_dirty(shared);
        } else {
            shared.timers.arm(self.peer, self.probe_at(index));
        }
        Ok(())
    }

    /// Whether the peer can be answered yet.
    #[inline]
    pub fn has_met(&self) -> bool {
        !matches!(self.phase, Phase::Connecting { .. })
    }
}
