//! An endpoint as the packet core sees it: commands in, notices out, and the driver between them.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::fence;
use std::time::Duration;

use emx_proto::tuning::tuning;
use emx_proto::{Host, Time};

use super::queues::{Command, INLINE_MAX, Notice, PAYLOAD_BYTES, Status, WorkerEnds};
use crate::driver::Driver;
use crate::{Completion, Context, EAGER_MAX, Error, Label, Memory, Outcome, PeerId, Posted, SendMode};

/// The context of a message that is *parked*: reported sent, refused as an inject, and sent from a copy.
/// No layer above makes one like it.
const PARKED: Context = Context(u64::MAX, u64::from_be_bytes(*b"\xffparked\xff"));
/// What keeping a parked message costs, besides its bytes.
const PARKED_OVERHEAD: usize = 128;
/// With so much parked, no peer is ready. One peer that stalls parks only what was in the queues.
const PARKED_MAX: usize = 16 * PAYLOAD_BYTES;
/// Further completions stay in the engine, which limits those that peers can cause.
const OVERFLOW_MAX: usize = 1 << 14;

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Open,
    /// The engine is closed once nothing is parked, or at this time.
    Draining(Time),
    Closed,
}

pub(crate) struct Worker {
    pub driver: Driver,
    /// Whether the endpoint has sent to itself since its client last asked.
    pub(super) has_looped_back: bool,
    ends: WorkerEnds,
    /// Notices that their queue had no room for.
    overflow: VecDeque<Notice>,
    /// Counts the notices queued, and the closing.
    own_events: u64,
    /// The engine's events and ours, and its generation of the peers, as last published.
    events: u64,
    peers_generation: u64,
    /// The bytes and overhead of the parked messages.
    parked: usize,
    /// Why one that was reported sent never got to the engine, or failed there.
    undelivered: Option<Error>,
    phase: Phase,
    scratch: Box<[u8]>,
    /// When the last command came.
    served_at: Time,
}

impl Worker {
    pub(super) fn new(driver: Driver, ends: WorkerEnds) -> Self {
        Self {
            driver,
            has_looped_back: false,
            ends,
            overflow: VecDeque::new(),
            own_events: 0,
            events: 0,
            peers_generation: 0,
            parked: 0,
            undelivered: None,
            phase: Phase::Open,
            scratch: vec![0; EAGER_MAX].into(),
            served_at: Time(0),
        }
    }

    pub(super) fn has(&self, status: &Arc<Status>) -> bool {
        Arc::ptr_eq(&self.ends.status, status)
    }

    /// Returns how long there has been nothing to do, or `None` if there just was something.
    #[inline]
    pub(super) fn round(&mut self) -> Option<Duration> {
        let served = self.serve();
        let idle = self.driver.progress();
        self.publish();
        if let Phase::Draining(until) = self.phase {
            self.close_if_drained(until);
        }
        if served {
            self.served_at = self.driver.output.now();
            return None;
        }
        idle.map(|idle| idle.min(self.driver.output.now() - self.served_at))
    }

    /// Runs the commands that are queued. Returns whether there were any.
    #[inline]
    pub(super) fn serve(&mut self) -> bool {
        let mut served = 0;
        while served < tuning().core_commands
            && let Ok(command) = self.ends.commands.pop()
        {
            self.driver.output.time_passes();
            self.execute(command);
            served += 1;
        }
        if served > 0 {
            self.publish();
        }
        served > 0
    }

    #[inline]
    fn execute(&mut self, command: Command) {
        let Driver { engine, output, .. } = &mut self.driver;
        match command {
            Command::Copied { peer, label, len, mut inline } => {
                self.send_copied(peer, label, len as usize, &mut inline)
            }
            Command::Lent { peer, label, memory, mode, context, asks } => {
                let buffer = memory.alias();
                let posted = engine.send(output, peer, label, memory, mode, context);
                self.has_looped_back |= engine.is_self(peer);
                if asks && posted == Ok(Posted::Done) && self.is_ready(peer) {
                    self.notify(Notice::Ready(peer, self.ends.status.epoch.0.load(Relaxed)));
                }
                self.end_unless_pending(posted, context, buffer);
            }
            Command::Access { peer, access, memory, context } => {
                let buffer = memory.alias();
                let posted = engine.access(output, peer, &access, memory, context);
                self.end_unless_pending(posted.map(|()| Posted::Pending), context, buffer);
            }
            Command::Receive { selector, memory, context } => engine.receive(output, selector, memory, context),
            Command::Claimed { claim, memory, context } => engine.receive_claimed(output, claim, memory, context),
            Command::Call(call) => {
                // SAFETY: its owner waits until the count below has moved on.
                unsafe { (*call.0)(self) };
                self.publish();
                let answered = &self.ends.status.answered.0;
                answered.store(answered.load(Relaxed) + 1, Release);
            }
        }
    }

    /// The caller was told that a completion follows, whatever the engine says now.
    fn end_unless_pending(&mut self, posted: Result<Posted, Error>, context: Context, buffer: Memory) {
        let outcome = match posted {
            Ok(Posted::Pending) => return,
            Ok(Posted::Done) => Outcome::Sent,
            Err(error) => Outcome::Failed(error),
        };
        self.collect();
        self.notify(Notice::Ended(Completion { context, buffer, outcome }));
    }

    #[inline]
    fn send_copied(&mut self, peer: PeerId, label: Label, len: usize, inline: &mut [u8; INLINE_MAX]) {
        let bytes = inline.get_mut(..len).unwrap_or_else(|| {
            let bytes = &mut self.scratch[..len];
            self.ends.payload.pop_entire_slice(bytes).expect("the bytes are queued before their command");
            bytes
        });
        // SAFETY: an inject ends within the call.
        let memory = unsafe { Memory::new(bytes.as_mut_ptr(), len) };
        match self.driver.engine.send(&mut self.driver.output, peer, label, memory, SendMode::Inject, PARKED) {
            Ok(_) => {}
            Err(Error::Busy) => {
                let copy = Box::from(&*bytes);
                self.park(peer, label, copy);
            }
            Err(error) => _ = self.undelivered.get_or_insert(error),
        }
    }

    /// The queue cannot wait for one peer. Its sender is made to ask again before it reports any more sent.
    #[cold]
    fn park(&mut self, peer: PeerId, label: Label, copy: Box<[u8]>) {
        self.new_epoch();
        self.parked += copy.len() + PARKED_OVERHEAD;
        let (len, start) = (copy.len(), Box::into_raw(copy).cast());
        // SAFETY: the copy is freed by `unpark`, once the send has ended.
        let memory = unsafe { Memory::new(start, len) };
        let copy = memory.alias();
        match self.driver.engine.send(&mut self.driver.output, peer, label, memory, SendMode::Standard, PARKED) {
            Ok(Posted::Pending) => {}
            Ok(Posted::Done) => self.unpark(&copy, Outcome::Sent),
            Err(error) => self.unpark(&copy, Outcome::Failed(error)),
        }
    }

    fn unpark(&mut self, copy: &Memory, outcome: Outcome) {
        self.parked -= copy.size() + PARKED_OVERHEAD;
        // SAFETY: `park` leaked this box, and a send ends once.
        drop(unsafe { Box::from_raw(std::ptr::slice_from_raw_parts_mut(copy.start(), copy.size())) });
        if let Outcome::Failed(error) = outcome {
            self.undelivered.get_or_insert(match error {
                Error::Closed => Error::Unreachable(
                    "a peer had no room for messages that were reported sent, until the close gave up on it \
                     (EMX_PEER_TIMEOUT)"
                        .into(),
                ),
                error => error,
            });
        }
    }

    /// Whether, now that the engine has taken a send to `peer` at once, it may be trusted to take the next.
    /// A send to the endpoint itself never is: a probe must find it.
    pub(super) fn is_ready(&self, peer: PeerId) -> bool {
        self.phase == Phase::Open && self.parked < PARKED_MAX && self.driver.engine.link_to(peer).is_some()
    }

    fn new_epoch(&self) {
        self.ends.status.epoch.0.fetch_add(1, Release);
    }

    #[inline]
    fn notify(&mut self, notice: Notice) {
        if self.overflow.is_empty() && !self.ends.notices.is_full() {
            // The caller may act on a notice at once, and must then find all that came before it.
            self.publish_state();
            _ = self.ends.notices.push(notice);
        } else {
            self.overflow.push_back(notice);
        }
        self.own_events += 1;
    }

    #[inline]
    fn collect(&mut self) {
        self.collect_up_to(if self.phase == Phase::Open { OVERFLOW_MAX } else { usize::MAX });
    }

    #[inline]
    fn collect_up_to(&mut self, overflow: usize) {
        while self.overflow.len() < overflow
            && let Some(completion) = self.driver.engine.next_completion()
        {
            if completion.context == PARKED {
                self.unpark(&completion.buffer, completion.outcome);
            } else {
                self.notify(Notice::Ended(completion));
            }
        }
    }

    /// Writes only what has changed, since a write takes the line from a reader.
    #[inline]
    fn publish_state(&mut self) {
        let (engine, traffic) = (&self.driver.engine, &self.ends.status.traffic.0);
        for (published, generation) in traffic.generations.iter().zip(engine.unexpected_generations()) {
            if published.load(Relaxed) != generation {
                published.store(generation, Release);
            }
        }
        if std::mem::replace(&mut self.peers_generation, engine.peers_generation()) != self.peers_generation {
            self.new_epoch();
        }
    }

    /// Tells the application all that has happened, and wakes it if it sleeps.
    #[inline]
    pub(super) fn publish(&mut self) {
        self.publish_state();
        if !self.overflow.is_empty() {
            self.refill();
        }
        self.collect();
        let events = self.driver.engine.events() + self.own_events;
        if std::mem::replace(&mut self.events, events) == events {
            return;
        }
        let status = &*self.ends.status;
        status.traffic.0.overflowing.store(!self.overflow.is_empty(), Release);
        status.traffic.0.events.store(events, Release);
        // With the fence in `Client::prepare_sleep`: either it sees the events, or this sees it asleep.
        fence(SeqCst);
        if status.asleep.0.load(Relaxed) && status.asleep.0.swap(false, SeqCst) {
            status.bell.wake();
        }
    }

    #[cold]
    fn refill(&mut self) {
        let room = self.ends.notices.slots().min(self.overflow.len());
        self.overflow.drain(..room).for_each(|notice| _ = self.ends.notices.push(notice));
        self.own_events += room as u64;
        if self.overflow.is_empty() {
            self.overflow = VecDeque::new();
        }
    }

    /// Closing the engine would cancel what is parked, so that goes first, for `linger` at most.
    pub fn close(&mut self, linger: Duration) {
        if self.phase == Phase::Open {
            let until = self.driver.output.now() + linger;
            self.phase = Phase::Draining(until);
            self.new_epoch();
            self.close_if_drained(until);
        }
    }

    #[cold]
    fn close_if_drained(&mut self, until: Time) {
        if self.parked == 0 || self.driver.output.now() >= until {
            self.close_now();
        }
    }

    fn close_now(&mut self) {
        self.phase = Phase::Closed;
        self.driver.engine.close(&mut self.driver.output);
        self.new_epoch();
        self.publish();
    }

    /// As [`emx_proto::Engine::closed`].
    pub fn closed(&self) -> Option<Result<(), Error>> {
        Some(self.driver.engine.closed()?.and(self.undelivered.clone().map_or(Ok(()), Err)))
    }

    pub fn has_parked(&mut self) -> bool {
        self.collect_up_to(usize::MAX);
        self.parked > 0
    }

    /// For a forked child's copy: fails all operations, without a word to any peer.
    pub(super) fn disown(&mut self) {
        let output = &mut self.driver.output;
        // Dropping them would act on what the parent still uses.
        std::mem::forget((output.udp.take(), output.tcp.take(), output.raw.take(), output.shm.take()));
        self.close_now();
    }
}
