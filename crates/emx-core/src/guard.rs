//! The calls that can be made while an endpoint's lock is held.

use std::time::Duration;

use emx_proto::Engine;

use crate::backend::Backend;
use crate::driver::Driver;
use crate::output::Output;
use crate::wait::Guard;
use crate::{
    Access, Address, Claim, Completion, Context, Counters, Envelope, Error, Label, Link, Memory, PeerId, Posted,
    Selector, SendMode, Space, Verb,
};

impl<S> Guard<'_, S> {
    /// The backend, for an operation that may read the clock.
    #[inline(always)]
    fn timed_backend(&mut self) -> &mut Backend {
        let backend = &mut self.locked().backend;
        if let Backend::Own(driver) = backend {
            driver.output.time_passes();
        }
        backend
    }

    /// The way to the engine for a call that is not on the hot path. `call` may run on another
    /// thread, after all that was posted before it, while this one waits.
    pub fn engine<T: Send>(&mut self, call: impl FnOnce(&mut Engine<Memory>) -> T + Send) -> T {
        self.with_driver(|driver| call(&mut driver.engine))
    }

    /// As [`Guard::engine`], for a call that sends or reads the clock.
    pub(crate) fn with_engine<T: Send>(
        &mut self,
        call: impl FnOnce(&mut Engine<Memory>, &mut Output) -> T + Send,
    ) -> T {
        self.with_driver(|driver| call(&mut driver.engine, &mut driver.output))
    }

    /// As [`Guard::with_engine`], with the links too.
    pub(crate) fn with_driver<T: Send>(&mut self, call: impl FnOnce(&mut Driver) -> T + Send) -> T {
        self.locked().backend.with(call)
    }

    /// Sends nothing. One address gives the same id until it is forgotten, also where the peer spoke first. The
    /// endpoint's own address is allowed.
    pub fn add_peer(&mut self, address: &Address) -> Result<PeerId, Error> {
        self.with_engine(|engine, _| engine.add_peer(address))
    }

    /// The address that `peer` was added with, or that it gave.
    pub fn peer_address(&mut self, peer: PeerId) -> Option<Address> {
        match &mut self.locked().backend {
            Backend::Own(driver) => driver.engine.peer_address(peer).copied(),
            Backend::Core(client) => client.peer_address(peer),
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
        let len = memory.size();
        let posted = match self.timed_backend() {
            Backend::Own(Driver { engine, output, .. }) => engine.send(output, peer, label, memory, mode, context),
            Backend::Core(client) => client.send(peer, label, memory, mode, context),
        };
        if let (Some(tally), Ok(_)) = (&mut self.locked().tally, &posted) {
            tally.on_post(peer, len, false);
        }
        posted
    }

    /// Says that another send or a round of progress follows the next send at once, so that it may wait to share a
    /// packet. A packet core sees that for itself.
    #[inline]
    pub fn expect_more(&mut self) {
        if let Backend::Own(driver) = &mut self.locked().backend {
            driver.engine.expect_more();
        }
    }

    /// Puts what is queued on the links, and reads nothing. A packet core does so by itself.
    #[inline]
    pub fn flush(&mut self) {
        self.locked().backend.flush();
    }

    /// Keeps the next send from waiting to share a packet.
    #[inline]
    pub fn expect_no_more(&mut self) {
        if let Backend::Own(driver) = &mut self.locked().backend {
            driver.engine.expect_no_more();
        }
    }

    /// As [`Engine::unsent`]. A packet core is never waited for.
    #[inline]
    pub fn unsent(&self, peer: PeerId) -> Option<u64> {
        if let Backend::Own(driver) = self.backend() { driver.engine.unsent(peer) } else { None }
    }

    /// Unless it is refused, exactly one completion follows, once the peer has carried the access out.
    #[inline]
    pub fn access(&mut self, peer: PeerId, access: Access, memory: Memory, context: Context) -> Result<(), Error> {
        let (len, fetches) = (memory.size(), !matches!(access.verb, Verb::Put { .. }));
        match self.timed_backend() {
            Backend::Own(Driver { engine, output, .. }) => engine.access(output, peer, &access, memory, context)?,
            Backend::Core(client) => client.access(peer, access, memory, context)?,
        }
        if let Some(tally) = &mut self.locked().tally {
            tally.on_post(peer, len, fetches);
        }
        Ok(())
    }

    /// Exactly one completion follows, errors included.
    #[inline(always)]
    pub fn receive(&mut self, selector: Selector, memory: Memory, context: Context) {
        match self.timed_backend() {
            Backend::Own(Driver { engine, output, .. }) => engine.receive(output, selector, memory, context),
            Backend::Core(client) => client.receive(selector, memory, context),
        }
    }

    /// `false` if no message waits in `space`. It costs one load.
    #[inline]
    pub fn may_have_unexpected(&self, space: Space) -> bool {
        match self.backend() {
            Backend::Own(driver) => driver.engine.unexpected_generations()[space as usize] != 0,
            Backend::Core(_) => true,
        }
    }

    /// The oldest unexpected message that `selector` selects. It makes no progress.
    #[inline]
    pub fn probe(&mut self, selector: &Selector) -> Option<Envelope> {
        match &mut self.locked().backend {
            Backend::Own(driver) => driver.engine.probe(selector),
            Backend::Core(client) => client.probe(selector),
        }
    }

    /// Stands for the unexpected messages that have come so far in `space`.
    #[inline]
    pub fn unexpected_generation(&self, space: Space) -> u64 {
        match self.backend() {
            Backend::Own(driver) => driver.engine.unexpected_generations()[space as usize],
            Backend::Core(_) => 0,
        }
    }

    /// As [`Guard::probe`], among the messages that had come by `generation`. A packet core's client needs none, since it
    /// sees only what had come by its last progress.
    #[inline]
    pub fn probe_as_of(&mut self, selector: &Selector, generation: u64) -> Option<Envelope> {
        match &mut self.locked().backend {
            Backend::Own(driver) => {
                driver.engine.has_waited(selector, generation).then(|| driver.engine.probe(selector))?
            }
            Backend::Core(client) => client.probe(selector),
        }
    }

    /// As [`Guard::probe`], and no other receive will match the message.
    #[inline]
    pub fn claim(&mut self, selector: &Selector) -> Option<(Envelope, Claim)> {
        match &mut self.locked().backend {
            Backend::Own(driver) => driver.engine.claim(selector),
            Backend::Core(client) => client.claim(selector),
        }
    }

    /// To discard a claimed message, give empty memory.
    pub fn receive_claimed(&mut self, claim: Claim, memory: Memory, context: Context) {
        match self.timed_backend() {
            Backend::Own(Driver { engine, output, .. }) => engine.receive_claimed(output, claim, memory, context),
            Backend::Core(client) => client.receive_claimed(claim, memory, context),
        }
    }

    /// As [`Engine::cancel_receive`].
    pub fn cancel_receive(&mut self, context: Context) -> bool {
        self.engine(|engine| engine.cancel_receive(context))
    }

    /// Whether a pending synchronous send is known to have been matched, so that it will end by itself.
    pub fn is_matched(&mut self, peer: PeerId, context: Context) -> bool {
        self.with_engine(|engine, _| engine.is_matched(peer, context))
    }

    /// Ends a pending send at once, with [`Error::Cancelled`]. The peer gets the message whole, not
    /// at all, or as [`Error::Withdrawn`].
    pub fn cancel_send(&mut self, peer: PeerId, context: Context) -> bool {
        self.with_engine(|engine, output| engine.cancel_send(output, peer, context))
    }

    /// Why a peer is lost, if it is. It is watched from now on, for callers that wait by probing.
    pub fn check_peer(&mut self, peer: PeerId) -> Result<(), Error> {
        match self.timed_backend() {
            Backend::Own(Driver { engine, output, .. }) => engine.check_peer(output, peer),
            Backend::Core(client) => client.check_peer(peer),
        }
    }

    /// The oldest completion not yet taken.
    #[inline(always)]
    pub fn next_completion(&mut self) -> Option<Completion> {
        match &mut self.locked().backend {
            Backend::Own(driver) => driver.engine.next_completion(),
            Backend::Core(client) => client.next_completion(),
        }
    }

    /// As [`Engine::limit_silence`].
    pub fn limit_silence(&mut self, peer: PeerId, timeout: Option<Duration>) {
        self.with_engine(|engine, output| engine.limit_silence(output, peer, timeout));
    }

    /// As [`Engine::abandon`].
    pub fn abandon(&mut self, peer: PeerId) {
        self.with_engine(|engine, output| engine.abandon(output, peer));
    }

    /// As [`Engine::release_peer`].
    pub fn release_peer(&mut self, address: &Address) {
        self.with_engine(|engine, output| engine.release_peer(output, address));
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
