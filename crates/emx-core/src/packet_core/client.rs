//! An endpoint as the application sees it, where a packet core has its driver.
//!
//! Sends, receives and accesses are queued, and not waited for. Anything else is a *call*, which queues behind them and
//! is waited for. Answers about peers are cached until the epoch changes, and failed probes until a message comes.

use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, fence};
use std::time::Duration;

use emx_link::wait::Clock;
use emx_proto::poll::YieldTimer;
use emx_proto::tuning::tuning;
use emx_proto::{Buffer, Engine, Time};
use rustc_hash::FxHashMap;

use super::Worker;
use super::queues::{self, Call, ClientEnds, Command, INLINE_MAX, Notice, SPACES};
use super::thread::{self, Core};
use crate::alarm::Alarm;
use crate::driver::Driver;
use crate::forks::Process;
use crate::settings::Wait;
use crate::yielding::{Yield, should_yield};
use crate::{
    Access, Address, Claim, Completion, Context, EAGER_MAX, Envelope, Error, Label, Memory, PeerId, Posted, Selector,
    SendMode,
};

/// So many selectors that found nothing are remembered.
const MISSES_MAX: usize = 16;

/// What the packet core has said of a peer in this epoch.
#[derive(Default)]
struct PeerCache {
    ready: bool,
    watched: bool,
    address: Option<Box<Address>>,
}

pub(crate) struct Client {
    ends: ClientEnds,
    core: &'static Core,
    /// The worker, once the endpoint is closed or in a forked child. Commands then run in their call.
    recalled: Option<Box<Worker>>,
    process: Process,
    epoch: u64,
    peers: FxHashMap<PeerId, PeerCache>,
    /// Selectors that found nothing, each with its space's generation at the time.
    misses: Vec<(Selector, u64)>,
    /// The generations of the unexpected messages, at the last progress, completion or [`Client::ask`].
    generations: [u64; SPACES],
    /// Whether a send since the last search may have been to this endpoint itself.
    may_loop_back: bool,
    /// The peer that the last search named, if it found nothing.
    missed: Option<PeerId>,
    /// The peers whose loss has been held back once.
    loss_deferred: Vec<PeerId>,
    calls: u64,
    /// The packet core's events at the last progress, so that a waiter has looked at all that they count.
    events: u64,
    /// Counts the completions taken. They may be newer than those events, and must count as news too.
    taken: u64,
    clock: Clock,
    /// When the first round since the last event was.
    idle_since: Option<u64>,
    policy: Wait,
    oversubscribed: AtomicU32,
}

impl Client {
    /// Hands `driver` to the packet core on `processor`.
    pub fn open(driver: Driver, processor: usize, policy: Wait) -> io::Result<Self> {
        let ((ends, far_ends), process) = (queues::open()?, Process::current()?);
        Ok(Self {
            ends,
            core: thread::assign(processor, Box::new(Worker::new(driver, far_ends)))?,
            recalled: None,
            process,
            epoch: 0,
            peers: FxHashMap::default(),
            misses: Vec::new(),
            generations: [0; SPACES],
            may_loop_back: false,
            missed: None,
            loss_deferred: Vec::new(),
            calls: 0,
            events: 0,
            taken: 0,
            clock: Clock::new(),
            idle_since: None,
            policy,
            oversubscribed: AtomicU32::new(0),
        })
    }

    /// Takes the worker back from the packet core, once it is closed.
    pub fn recall(&mut self) {
        self.recalled = self.recalled.take().or_else(|| self.core.recall(&self.ends.status));
    }

    /// Empties the cache of peers if the epoch has changed, and takes the worker back after a fork.
    #[inline]
    fn refresh(&mut self) {
        if self.ends.status.epoch.0.load(Acquire) != self.epoch || !self.process.is_current() {
            self.forget();
        }
    }

    #[cold]
    fn forget(&mut self) {
        if !self.process.is_current() {
            self.process.catch_up();
            self.recall();
            if let Some(worker) = &mut self.recalled {
                worker.disown();
            }
            self.serve_recalled();
        }
        self.epoch = self.ends.status.epoch.0.load(Acquire);
        self.peers.shrink_to(2 * self.peers.len());
        self.peers.clear();
    }

    fn serve_recalled(&mut self) {
        while self.recalled.as_mut().is_some_and(|worker| worker.serve()) {}
    }

    /// Spins until the packet core has made `done` true, which it does without waiting for anybody.
    fn until(&mut self, mut done: impl FnMut(&mut Self) -> bool) {
        let (start, mut timer) = (self.clock.now(), YieldTimer::default());
        while !done(self) {
            self.refresh();
            if should_yield(
                &mut timer,
                self.policy,
                &self.oversubscribed,
                Duration::from_nanos(self.clock.now() - start),
            ) {
                drop(Yield(Some(&self.oversubscribed)));
            }
            std::hint::spin_loop();
        }
    }

    #[inline(always)]
    fn submit(&mut self, command: Command) {
        if self.ends.commands.is_full() {
            self.wait_for_room(0);
        }
        _ = self.ends.commands.push(command);
        if self.recalled.is_some() || !self.process.is_current() {
            self.refresh();
            self.serve_recalled();
        }
    }

    #[cold]
    fn wait_for_room(&mut self, bytes: usize) {
        self.until(|client| !client.ends.commands.is_full() && client.ends.payload.slots() >= bytes);
    }

    /// Runs `call` on the packet core, after all that is queued. All that it completes can then be read.
    pub fn call<T: Send>(&mut self, call: impl FnOnce(&mut Worker) -> T + Send) -> T {
        let (mut call, mut result) = (Some(call), None);
        self.round_trip(&mut |worker| result = call.take().map(|call| call(worker)));
        result.expect("the call has been answered")
    }

    /// As [`Client::call`], for one that may tell of messages, which searches must then see too.
    pub fn ask<T: Send>(&mut self, call: impl FnOnce(&mut Worker) -> T + Send) -> T {
        let answer = self.call(call);
        self.generations = self.latest_generations();
        answer
    }

    #[inline(never)]
    fn round_trip(&mut self, call: &mut (dyn FnMut(&mut Worker) + Send + '_)) {
        type Borrowing<'a> = *mut (dyn FnMut(&mut Worker) + Send + 'a);
        // SAFETY: only the lifetime changes, and this does not return before the answer. A panic on the packet core
        // aborts. One on this thread, while it runs the queue itself, poisons the lock, so the queue is never run again.
        let call = unsafe { std::mem::transmute::<Borrowing<'_>, Borrowing<'static>>(call) };
        self.submit(Command::Call(Call(call)));
        self.calls += 1;
        self.until(|client| client.ends.status.answered.0.load(Acquire) == client.calls);
    }

    /// As [`Client::call`], and notes in `peer`'s record what it found.
    fn call_and_cache<T: Send>(
        &mut self,
        peer: PeerId,
        call: impl FnOnce(&mut Worker) -> T + Send,
        note: impl FnOnce(&mut PeerCache, &T),
    ) -> T {
        let epoch = self.epoch;
        let answer = self.call(call);
        self.refresh();
        if self.epoch == epoch {
            note(self.peers.entry(peer).or_default(), &answer);
        }
        answer
    }

    /// A small message to a peer that is ready is copied, and is done. No other send is done at once
    /// but an inject, which has to ask.
    #[inline(never)]
    pub fn send(
        &mut self,
        peer: PeerId,
        label: Label,
        memory: Memory,
        mode: SendMode,
        context: Context,
    ) -> Result<Posted, Error> {
        self.refresh();
        let (len, ready) = (memory.size(), self.peers.get(&peer).is_some_and(|known| known.ready));
        self.may_loop_back |= !ready;
        match mode {
            SendMode::Standard if ready && len <= tuning().core_copy_max => self.send_copy(peer, label, &memory),
            SendMode::Inject if ready && len <= EAGER_MAX => self.send_copy(peer, label, &memory),
            SendMode::Inject => return self.inject(peer, label, memory, context),
            _ => {
                self.submit(Command::Lent { peer, label, memory, mode, context, asks: !ready });
                return Ok(Posted::Pending);
            }
        }
        Ok(Posted::Done)
    }

    #[inline(always)]
    fn send_copy(&mut self, peer: PeerId, label: Label, memory: &Memory) {
        let (len, mut offset, mut inline) = (memory.size(), 0, [0; INLINE_MAX]);
        if len > INLINE_MAX && self.ends.payload.cached_slots() < len && self.ends.payload.slots() < len {
            self.wait_for_room(len);
        }
        while offset < len {
            let span = memory.span(offset);
            if len <= INLINE_MAX {
                inline[offset..][..span.len()].copy_from_slice(span);
            } else {
                self.ends.payload.push_entire_slice(span).expect("there is room");
            }
            offset += span.len();
        }
        self.submit(Command::Copied { peer, label, len: len as u32, inline });
    }

    #[cold]
    fn inject(&mut self, peer: PeerId, label: Label, memory: Memory, context: Context) -> Result<Posted, Error> {
        let send = |worker: &mut Worker| {
            let Driver { engine, output, .. } = &mut worker.driver;
            worker.has_looped_back |= engine.is_self(peer);
            engine.send(output, peer, label, memory, SendMode::Inject, context).map(|_| worker.is_ready(peer))
        };
        self.call_and_cache(peer, send, |known, ready| known.ready = *ready == Ok(true)).map(|_| Posted::Done)
    }

    /// An inject has to ask. Any other refusal comes as the completion.
    #[inline(never)]
    pub fn access(&mut self, peer: PeerId, access: Access, memory: Memory, context: Context) -> Result<(), Error> {
        if access.inject {
            return self.call(move |Worker { driver, .. }| {
                driver.engine.access(&mut driver.output, peer, &access, memory, context)
            });
        }
        self.submit(Command::Access { peer, access, memory, context });
        Ok(())
    }

    #[inline(never)]
    pub fn receive(&mut self, selector: Selector, memory: Memory, context: Context) {
        self.submit(Command::Receive { selector, memory, context });
    }

    pub fn receive_claimed(&mut self, claim: Claim, memory: Memory, context: Context) {
        self.submit(Command::Claimed { claim, memory, context });
    }

    fn latest_generations(&self) -> [u64; SPACES] {
        self.ends.status.traffic.0.generations.each_ref().map(|generation| generation.load(Acquire))
    }

    /// Sees only the messages that had come by [`Client::generations`], so that several searches in a row agree, as they
    /// do where only progress lets messages in. One that has failed fails again until the generation moves, so a caller
    /// that polls costs the packet core nothing.
    #[inline]
    fn search<T: Send>(
        &mut self,
        selector: &Selector,
        look: impl FnOnce(&mut Engine<Memory>) -> Option<T> + Send,
    ) -> Option<T> {
        if std::mem::take(&mut self.may_loop_back) && self.call(|worker| std::mem::take(&mut worker.has_looped_back)) {
            self.generations = self.latest_generations();
        }
        let (space, miss) = (selector.space as usize, (*selector, self.generations[selector.space as usize]));
        self.missed = selector.source;
        if miss.1 == 0 || self.latest_generations()[space] == 0 || self.misses.contains(&miss) {
            return None;
        }
        let found = self.call(|worker| {
            let engine = &mut worker.driver.engine;
            if engine.has_waited(selector, miss.1) { look(engine) } else { None }
        });
        if found.is_some() {
            self.missed = None;
        } else if self.misses.len() < MISSES_MAX {
            self.misses.push(miss);
        } else {
            self.misses[self.calls as usize % MISSES_MAX] = miss;
        }
        found
    }

    #[inline(never)]
    pub fn probe(&mut self, selector: &Selector) -> Option<Envelope> {
        self.search(selector, |engine| engine.probe(selector))
    }

    #[inline(never)]
    pub fn claim(&mut self, selector: &Selector) -> Option<(Envelope, Claim)> {
        self.search(selector, |engine| engine.claim(selector))
    }

    /// What a peer sent comes before the news of its loss. So if something has come that the
    /// caller's probe could not see, it is given one more look.
    pub fn check_peer(&mut self, peer: PeerId) -> Result<(), Error> {
        self.refresh();
        if self.peers.get(&peer).is_some_and(|known| known.watched) {
            return Ok(());
        }
        let check = |worker: &mut Worker| worker.driver.engine.check_peer(&mut worker.driver.output, peer);
        let result = self.call_and_cache(peer, check, |known, result| known.watched = result.is_ok());
        if result.is_ok() {
            return result;
        }
        let latest = self.latest_generations();
        let stale = std::mem::replace(&mut self.generations, latest) != latest && self.missed == Some(peer);
        match self.loss_deferred.iter().position(|&loss_deferred| loss_deferred == peer) {
            Some(at) => _ = self.loss_deferred.swap_remove(at),
            None if stale => {
                self.loss_deferred.push(peer);
                // The next progress is news, so that a waiter does look.
                self.events = self.events.wrapping_sub(1);
                return Ok(());
            }
            None => {}
        }
        result
    }

    pub fn peer_address(&mut self, peer: PeerId) -> Option<Address> {
        self.refresh();
        let known = self.peers.get(&peer).and_then(|known| known.address.as_deref().copied());
        let ask = |worker: &mut Worker| worker.driver.engine.peer_address(peer).copied();
        known.or_else(|| self.call_and_cache(peer, ask, |known, address| known.address = address.map(Box::new)))
    }

    #[inline(never)]
    pub fn next_completion(&mut self) -> Option<Completion> {
        loop {
            // Read first: by the time that it is clear, the queue has the rest.
            let overflowing = self.ends.status.traffic.0.overflowing.load(Acquire);
            match self.ends.notices.pop() {
                Ok(Notice::Ended(completion)) => {
                    self.generations = self.latest_generations();
                    self.taken += 1;
                    return Some(completion);
                }
                Ok(Notice::Ready(peer, epoch)) => self.note_ready(peer, epoch),
                Err(_) if overflowing => self.call(|_| ()),
                Err(_) => return None,
            }
        }
    }

    #[cold]
    fn note_ready(&mut self, peer: PeerId, epoch: u64) {
        self.refresh();
        if self.epoch == epoch {
            self.peers.entry(peer).or_default().ready = true;
        }
    }

    #[inline]
    pub fn events(&self) -> u64 {
        self.events.wrapping_add(self.taken)
    }

    /// As [`Driver::progress`], though it only looks at what the packet core has done.
    #[inline(never)]
    pub fn progress(&mut self) -> Option<Duration> {
        self.refresh();
        let events = self.ends.status.traffic.0.events.load(Acquire);
        if std::mem::replace(&mut self.events, events) != events {
            self.generations = self.latest_generations();
            self.idle_since = None;
            return None;
        }
        let now = self.clock.now();
        Some(Duration::from_nanos(now - *self.idle_since.get_or_insert(now)))
    }

    /// As [`Driver::prepare_sleep`]. The bell is emptied only here, and stays so only if there is no
    /// news, so that one sleeper cannot take another's ring.
    pub fn prepare_sleep(&mut self) -> Option<Alarm> {
        self.refresh();
        if self.has_news() {
            return None;
        }
        if self.recalled.is_some() {
            // Events come only from calls, whose guards wake the sleepers. And a child's bell is its parent's.
            return Some(Alarm::never());
        }
        let status = &*self.ends.status;
        status.bell.drain();
        status.asleep.0.store(true, Relaxed);
        fence(SeqCst);
        if self.has_news() {
            status.bell.wake();
            return None;
        }
        let mut alarm = Alarm::never();
        alarm.watch(0, [&status.bell]);
        Some(alarm)
    }

    fn has_news(&self) -> bool {
        self.ends.status.traffic.0.events.load(Acquire) != self.events
    }

    /// As [`Driver::deadline`].
    pub fn deadline(&self) -> Time {
        if self.recalled.is_some() && self.has_news() { Time(0) } else { Time::NEVER }
    }
}

/// For an endpoint that failed to open.
impl Drop for Client {
    fn drop(&mut self) {
        self.recall();
    }
}
