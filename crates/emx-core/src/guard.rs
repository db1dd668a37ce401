//! The calls that can be made while an endpoint's lock is held.

use std::ops::{Deref, DerefMut};
use std::sync::MutexGuard;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use emx_proto::Engine;

use crate::backend::Backend;
use crate::courtesy::Yield;
use crate::driver::Driver;
use crate::endpoint::{Hub, Locked};
use crate::output::Output;
use crate::packet_core::Ticket;
use crate::{
    Access, Address, Claim, Completion, Context, Counters, Envelope, Error, Label, Link, Memory, PeerId, Posted,
    Selector, SendMode, Space,
};

/// Names a posted receive, until it has matched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReceiveId(Receive);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Receive {
    Posted(emx_proto::ReceiveId),
    Queued(Ticket),
}

/// An endpoint's lock.
///
/// Behind a packet core, an operation is queued: it ends a little later than it would have, and most
/// refusals come as its completion. All calls keep their order.
pub struct Guard<'a, S> {
    hub: &'a Hub<S>,
    locked: Rousing<'a, S>,
    /// Declared after the lock, so that the core is given up only once the lock is.
    yielding: Yield<'a>,
}

impl<'a, S> Guard<'a, S> {
    #[inline]
    pub(crate) fn new(hub: &'a Hub<S>) -> Self {
        Self { hub, locked: Rousing { hub, locked: Some(hub.lock()) }, yielding: Yield(None) }
    }

    #[inline]
    pub(crate) fn hub(&self) -> &'a Hub<S> {
        self.hub
    }

    #[inline]
    pub(crate) fn locked(&mut self) -> &mut Locked<S> {
        &mut self.locked
    }

    /// Hands the bare lock to `sleep`, which may let go of it without waking anybody or yielding.
    pub(crate) fn unlocked(
        mut self,
        sleep: impl FnOnce(MutexGuard<'a, Locked<S>>) -> MutexGuard<'a, Locked<S>>,
    ) -> Self {
        self.yielding.0 = None;
        self.locked.locked = self.locked.locked.take().map(sleep);
        self
    }

    /// The backend, for an operation that may read the clock.
    #[inline(always)]
    fn backend(&mut self) -> &mut Backend {
        let backend = &mut self.locked.driver;
        if let Backend::Own(driver) = backend {
            driver.output.time_passes();
        }
        backend
    }

    /// The way to the engine for a call that is not on the hot path. `call` may run on another
    /// thread, after all that was posted before it, while this one waits.
    pub(crate) fn with_engine<T: Send>(
        &mut self,
        call: impl FnOnce(&mut Engine<Memory>, &mut Output) -> T + Send,
    ) -> T {
        self.with_driver(|driver| call(&mut driver.engine, &mut driver.output))
    }

    /// As [`Guard::with_engine`], with the links too.
    pub(crate) fn with_driver<T: Send>(&mut self, call: impl FnOnce(&mut Driver) -> T + Send) -> T {
        self.locked.driver.with(call)
    }

    /// Changes whenever something happens that a caller may be waiting for.
    #[inline]
    pub fn events(&self) -> u64 {
        self.locked.driver.events()
    }

    /// The state of the layer above.
    #[inline]
    pub fn state(&mut self) -> &mut S {
        &mut self.locked.state
    }

    /// Sends nothing. One address gives the same id until it is forgotten, also where the peer spoke first. The
    /// endpoint's own address is allowed.
    pub fn add_peer(&mut self, address: &Address) -> Result<PeerId, Error> {
        self.with_engine(|engine, _| engine.add_peer(address))
    }

    /// The address that `peer` was added with, or that it gave.
    pub fn peer_address(&mut self, peer: PeerId) -> Option<Address> {
        match &mut self.locked.driver {
            Backend::Own(driver) => driver.engine.peer_address(peer).copied(),
            Backend::Core(front) => front.peer_address(peer),
        }
    }

    /// [`SendMode::Inject`] is [`Error::Busy`] until the handshake is done, and while buffers are full.
    #[inline(always)]
    pub fn send(
        &mut self,
        peer: PeerId,
        label: Label,
        memory: Memory,
        mode: SendMode,
        context: Context,
    ) -> Result<Posted, Error> {
        match self.backend() {
            Backend::Own(Driver { engine, output, .. }) => engine.send(output, peer, label, memory, mode, context),
            Backend::Core(front) => front.send(peer, label, memory, mode, context),
        }
    }

    /// Keeps the next send from waiting to share a packet.
    #[inline]
    pub fn expect_no_more(&mut self) {
        if let Backend::Own(driver) = &mut self.locked.driver {
            driver.engine.expect_no_more();
        }
    }

    /// A mark after the sends to `peer` so far, unless nothing waits for a link. A packet core is never waited for.
    #[inline]
    pub fn unsent(&self, peer: PeerId) -> Option<u64> {
        if let Backend::Own(driver) = &self.locked.driver { driver.engine.unsent(peer) } else { None }
    }

    /// A mark for each peer that may lack something that was reported sent.
    pub fn undelivered(&mut self) -> Vec<(PeerId, u64)> {
        self.with_engine(|engine, _| engine.undelivered())
    }

    /// Whether what was reported sent before `mark` is on a link, or lost with `peer`. If not, an event follows.
    pub fn is_on_link(&mut self, peer: PeerId, mark: u64) -> bool {
        self.with_engine(|engine, _| engine.is_on_link(peer, mark))
    }

    /// As [`Guard::is_on_link`], for whether the peer has it.
    pub fn is_delivered(&mut self, peer: PeerId, mark: u64) -> bool {
        self.with_engine(|engine, _| engine.is_delivered(peer, mark))
    }

    /// Why something that was reported sent has been lost. A close then no longer reports it.
    pub fn take_loss(&mut self) -> Option<Error> {
        self.with_engine(|engine, _| engine.take_loss())
    }

    /// Unless it is refused, exactly one completion follows, once the peer has carried the access out.
    #[inline]
    pub fn access(&mut self, peer: PeerId, access: Access, memory: Memory, context: Context) -> Result<(), Error> {
        match self.backend() {
            Backend::Own(Driver { engine, output, .. }) => engine.access(output, peer, &access, memory, context),
            Backend::Core(front) => front.access(peer, access, memory, context),
        }
    }

    /// Exactly one completion follows, errors included. `None`: it has matched or failed already.
    #[inline(always)]
    pub fn receive(&mut self, selector: Selector, memory: Memory, context: Context) -> Option<ReceiveId> {
        Some(ReceiveId(match self.backend() {
            Backend::Own(Driver { engine, output, .. }) => {
                Receive::Posted(engine.receive(output, selector, memory, context)?)
            }
            Backend::Core(front) => Receive::Queued(front.receive(selector, memory, context)),
        }))
    }

    /// `false` if no message waits in `space`. It costs one load.
    #[inline]
    pub fn may_have_unexpected(&self, space: Space) -> bool {
        match &self.locked.driver {
            Backend::Own(driver) => driver.engine.unexpected_marks()[space as usize] != 0,
            Backend::Core(_) => true,
        }
    }

    /// The oldest unexpected message that `selector` selects. It makes no progress.
    #[inline]
    pub fn probe(&mut self, selector: &Selector) -> Option<Envelope> {
        match &mut self.locked.driver {
            Backend::Own(driver) => driver.engine.probe(selector),
            Backend::Core(front) => front.probe(selector),
        }
    }

    /// As [`Guard::probe`], and no other receive will match the message.
    #[inline]
    pub fn claim(&mut self, selector: &Selector) -> Option<(Envelope, Claim)> {
        match &mut self.locked.driver {
            Backend::Own(driver) => driver.engine.claim(selector),
            Backend::Core(front) => front.claim(selector),
        }
    }

    /// To discard a claimed message, give empty memory.
    pub fn receive_claimed(&mut self, claim: Claim, memory: Memory, context: Context) {
        match self.backend() {
            Backend::Own(Driver { engine, output, .. }) => engine.receive_claimed(output, claim, memory, context),
            Backend::Core(front) => front.receive_claimed(claim, memory, context),
        }
    }

    /// `true`: its completion, [`Error::Cancelled`], is queued. `false`: it has matched, and
    /// completes as usual.
    pub fn cancel_receive(&mut self, id: ReceiveId) -> bool {
        match (id.0, &mut self.locked.driver) {
            (Receive::Posted(id), backend) => backend.with(|driver| driver.engine.cancel_receive(id)),
            (Receive::Queued(ticket), Backend::Core(front)) => front.cancel_receive(ticket),
            (Receive::Queued(_), Backend::Own(_)) => false,
        }
    }

    /// The message that a receive has matched, while its body is arriving. It visits all peers.
    pub fn arriving_for(&mut self, context: Context) -> Option<Envelope> {
        self.with_engine(|engine, _| engine.arriving_for(context))
    }

    /// The unmatched receives whose context `wanted` picks, oldest first. It visits them all.
    pub fn find_receives(&mut self, wanted: impl FnMut(Context) -> bool + Send) -> Vec<ReceiveId> {
        let found = self.with_engine(|engine, _| engine.find_receives(wanted));
        found.into_iter().map(|id| ReceiveId(Receive::Posted(id))).collect()
    }

    /// Ends a pending send at once, with [`Error::Cancelled`]. The peer gets the message whole, not
    /// at all, or as [`Error::Withdrawn`].
    pub fn cancel_send(&mut self, peer: PeerId, context: Context) -> bool {
        self.with_engine(|engine, output| engine.cancel_send(output, peer, context))
    }

    /// Why a peer is lost, if it is. It is watched from now on, for callers that wait by probing.
    pub fn check_peer(&mut self, peer: PeerId) -> Result<(), Error> {
        match self.backend() {
            Backend::Own(Driver { engine, output, .. }) => engine.check_peer(output, peer),
            Backend::Core(front) => front.check_peer(peer),
        }
    }

    /// One round of input, output and timers. It never sleeps, but where nothing comes and the
    /// core may be shared, the guard yields the core when it is dropped.
    #[inline]
    pub fn progress(&mut self) {
        self.round();
    }

    /// As [`Guard::progress`]. Returns how long nothing has come for, or `None` if something just has.
    #[inline(always)]
    pub(crate) fn round(&mut self) -> Option<Duration> {
        // Only the holder of the lock writes it.
        self.hub.beat.store(self.hub.beat.load(Relaxed) + 1, Relaxed);
        let Locked { driver, sleepers, .. } = &mut *self.locked;
        let idle = driver.poll(sleepers.leader.is_none() && !sleepers.armed);
        let Hub { policy, crowded, .. } = self.hub;
        self.yielding.0 = idle.filter(|&idle| sleepers.courtesy.should_yield(*policy, crowded, idle)).map(|_| crowded);
        idle
    }

    #[inline]
    pub(crate) fn will_yield(&self) -> bool {
        self.yielding.0.is_some()
    }

    /// Takes back the last round's wish to yield.
    #[inline]
    pub(crate) fn keep_core(&mut self) {
        self.yielding.0 = None;
    }

    /// The oldest completion not yet taken.
    #[inline(always)]
    pub fn next_completion(&mut self) -> Option<Completion> {
        match &mut self.locked.driver {
            Backend::Own(driver) => driver.engine.next_completion(),
            Backend::Core(front) => front.next_completion(),
        }
    }

    /// Makes waiting threads look again, after a change to the state.
    #[inline]
    pub fn wake(&mut self) {
        self.locked.sleepers.stirred = true;
    }

    /// Totals so far.
    pub fn counters(&mut self) -> Counters {
        self.with_engine(|engine, _| engine.counters())
    }

    /// The link that a small message to `peer` would take now.
    pub fn link_to(&mut self, peer: PeerId) -> Option<Link> {
        self.with_engine(|engine, _| engine.link_to(peer))
    }
}

/// The lock, which wakes sleepers that need it before it is let go.
struct Rousing<'a, S> {
    hub: &'a Hub<S>,
    /// `None` only within [`Guard::unlocked`] and the drop.
    locked: Option<MutexGuard<'a, Locked<S>>>,
}

impl<S> Deref for Rousing<'_, S> {
    type Target = Locked<S>;

    #[inline]
    fn deref(&self) -> &Locked<S> {
        // SAFETY: nothing can reach the guard while the lock is out of it.
        unsafe { self.locked.as_ref().unwrap_unchecked() }
    }
}

impl<S> DerefMut for Rousing<'_, S> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Locked<S> {
        // SAFETY: as above.
        unsafe { self.locked.as_mut().unwrap_unchecked() }
    }
}

impl<S> Drop for Rousing<'_, S> {
    #[inline]
    fn drop(&mut self) {
        if let Some(locked) = &mut self.locked {
            self.hub.hold.cover(&mut locked.driver);
        }
        if let Some(locked) = self.locked.take_if(|locked| locked.sleepers.any()) {
            self.hub.rouse_and_unlock(locked);
        }
    }
}
