//! The calls that can be made while an endpoint's lock is held.

use std::ops::{Deref, DerefMut};
use std::sync::MutexGuard;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use emx_proto::Engine;

use crate::driver::Driver;
use crate::endpoint::{Hub, Locked};
use crate::output::Output;
use crate::sleep::Yield;
use crate::{
    Access, Address, Claim, Completion, Context, Counters, Envelope, Error, Label, Link, Memory, PeerId, Posted,
    ReceiveId, Selector, SendMode,
};

/// An endpoint's lock.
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

    #[inline]
    fn engine(&mut self) -> (&mut Engine<Memory>, &mut Output) {
        let driver = &mut self.locked.driver;
        driver.output.time_passes();
        (&mut driver.engine, &mut driver.output)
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
        let driver = &mut self.locked.driver;
        driver.output.time_passes();
        call(driver)
    }

    /// Changes whenever something happens that a caller may be waiting for.
    #[inline]
    pub fn events(&self) -> u64 {
        self.locked.driver.engine.events()
    }

    /// The state of the layer above.
    #[inline]
    pub fn state(&mut self) -> &mut S {
        &mut self.locked.state
    }

    /// Sends nothing. One address always gives the same id, also where the peer spoke first. The
    /// endpoint's own address is allowed.
    pub fn add_peer(&mut self, address: &Address) -> Result<PeerId, Error> {
        self.with_engine(|engine, _| engine.add_peer(address))
    }

    /// The address that `peer` was added with, or that it gave.
    pub fn peer_address(&self, peer: PeerId) -> Option<Address> {
        self.locked.driver.engine.peer_address(peer).copied()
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
        let (engine, output) = self.engine();
        engine.send(output, peer, label, memory, mode, context)
    }

    /// Unless it is refused, exactly one completion follows, once the peer has carried the access out.
    #[inline]
    pub fn access(&mut self, peer: PeerId, access: Access, memory: Memory, context: Context) -> Result<(), Error> {
        let (engine, output) = self.engine();
        engine.access(output, peer, &access, memory, context)
    }

    /// Exactly one completion follows, errors included. `None`: it has matched or failed already.
    #[inline]
    pub fn receive(&mut self, selector: Selector, memory: Memory, context: Context) -> Option<ReceiveId> {
        let (engine, output) = self.engine();
        engine.receive(output, selector, memory, context)
    }

    /// The oldest unexpected message that `selector` selects. It makes no progress.
    #[inline]
    pub fn probe(&mut self, selector: &Selector) -> Option<Envelope> {
        self.locked.driver.engine.probe(selector)
    }

    /// As [`Guard::probe`], and no other receive will match the message.
    #[inline]
    pub fn claim(&mut self, selector: &Selector) -> Option<(Envelope, Claim)> {
        self.locked.driver.engine.claim(selector)
    }

    /// To discard a claimed message, give empty memory.
    pub fn receive_claimed(&mut self, claim: Claim, memory: Memory, context: Context) {
        let (engine, output) = self.engine();
        engine.receive_claimed(output, claim, memory, context);
    }

    /// `true`: its completion, [`Error::Cancelled`], is queued. `false`: it has matched, and
    /// completes as usual.
    pub fn cancel_receive(&mut self, id: ReceiveId) -> bool {
        self.locked.driver.engine.cancel_receive(id)
    }

    /// The message that a receive has matched, while its body is arriving. It visits all peers.
    pub fn arriving_for(&mut self, context: Context) -> Option<Envelope> {
        self.with_engine(|engine, _| engine.arriving_for(context))
    }

    /// The unmatched receives whose context `wanted` picks, oldest first. It visits them all.
    pub fn find_receives(&self, wanted: impl FnMut(Context) -> bool) -> Vec<ReceiveId> {
        self.locked.driver.engine.find_receives(wanted)
    }

    /// Ends a pending send at once, with [`Error::Cancelled`]. The peer gets the message whole, not
    /// at all, or as [`Error::Withdrawn`].
    pub fn cancel_send(&mut self, peer: PeerId, context: Context) -> bool {
        let (engine, output) = self.engine();
        engine.cancel_send(output, peer, context)
    }

    /// Why a peer is lost, if it is. It is watched from now on, for callers that wait by probing.
    pub fn check_peer(&mut self, peer: PeerId) -> Result<(), Error> {
        let (engine, output) = self.engine();
        engine.check_peer(output, peer)
    }

    /// One round of input, output and timers. It never sleeps, but where nothing comes and the
    /// core may be shared, the guard yields the core when it is dropped.
    #[inline]
    pub fn progress(&mut self) {
        self.round();
    }

    /// As [`Guard::progress`]. Returns how long nothing has come for, or `None` if something just has.
    #[inline]
    pub(crate) fn round(&mut self) -> Option<Duration> {
        // Only the holder of the lock writes it.
        self.hub.beat.store(self.hub.beat.load(Relaxed) + 1, Relaxed);
        let Locked { driver, sleepers, .. } = &mut *self.locked;
        if sleepers.leader.is_none() && !sleepers.armed {
            driver.awake();
        }
        let idle = driver.progress();
        self.yielding.0 = idle.filter(|&idle| sleepers.should_yield(self.hub, idle)).map(|_| &self.hub.crowded);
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
    #[inline]
    pub fn next_completion(&mut self) -> Option<Completion> {
        self.locked.driver.engine.next_completion()
    }

    /// Makes waiting threads look again, after a change to the state.
    #[inline]
    pub fn wake(&mut self) {
        self.locked.sleepers.stirred = true;
    }

    /// Totals so far.
    pub fn counters(&self) -> Counters {
        *self.locked.driver.engine.counters()
    }

    /// The link that a small message to `peer` would take now.
    pub fn link_to(&self, peer: PeerId) -> Option<Link> {
        self.locked.driver.engine.link_to(peer)
    }
}

/// The lock, which wakes sleepers that need it before it is let go.
struct Rousing<'a, S> {
    hub: &'a Hub<S>,
    /// `None` only within [`Guard::unlocked`].
    locked: Option<MutexGuard<'a, Locked<S>>>,
}

impl<S> Deref for Rousing<'_, S> {
    type Target = Locked<S>;

    #[inline]
    fn deref(&self) -> &Locked<S> {
        self.locked.as_ref().expect("the lock is held")
    }
}

impl<S> DerefMut for Rousing<'_, S> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Locked<S> {
        self.locked.as_mut().expect("the lock is held")
    }
}

impl<S> Drop for Rousing<'_, S> {
    #[inline]
    fn drop(&mut self) {
        if let Some(locked) = self.locked.take_if(|locked| locked.sleepers.any()) {
            self.hub.rouse_and_unlock(locked);
        }
    }
}
