//! The endpoint.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use emx_core::{SendMode, say};

use crate::message::Serial;
use crate::operation::{self, Work};
use crate::table::Table;
use crate::{
    Address, Builder, Counters, Envelope, Error, Link, Peer, ReceiveBuffer, Request, Result, Selector, SendBuffer,
    Within,
};

/// One end of any number of conversations. See the [crate's documentation](crate) for a tour.
///
/// Dropping it closes it. Call [`close`](Self::close) to learn whether all that was sent was delivered. If the
/// process exits first, the exit waits for that delivery, for the peer timeout at most.
pub struct Endpoint {
    pub(crate) core: Arc<emx_core::Endpoint<Table>>,
    pub(crate) serial: Serial,
    /// Whether dropping this closes the endpoint, which a [share](Self::share) does not.
    owns: bool,
}

impl Endpoint {
    pub(crate) fn new(core: emx_core::Endpoint<Table>, serial: Serial) -> Self {
        core.set_standby_hook(operation::attend);
        let core = Arc::new(core);
        let mut guard = core.lock();
        guard.engine(|engine| engine.forget_ephemeral_peers());
        guard.engine(|engine| engine.report_cuts());
        guard.state().active.endpoint = Arc::downgrade(&core);
        drop(guard);
        Self { core, serial, owns: true }
    }

    /// The same endpoint, for what may outlive the program's own handle to it.
    pub(crate) fn share(&self) -> Self {
        Self::sharing(self.core.clone(), self.serial)
    }

    pub(crate) fn sharing(core: Arc<emx_core::Endpoint<Table>>, serial: Serial) -> Self {
        Self { core, serial, owns: false }
    }

    /// Opens an endpoint, as the `EMX_*` environment variables say.
    pub fn open() -> Result<Self> {
        Self::builder().open()
    }

    /// For settings other than the environment's.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// What peers need to reach this endpoint. Whoever has it may send to the endpoint, so treat it like a password.
    pub fn address(&self) -> Address {
        Address(*self.core.address())
    }

    /// Names the endpoint at `address`, which may be this one.
    ///
    /// Nothing is sent until the peer is first used. The other end need not add this one: it learns of it from
    /// [`Envelope::peer`].
    ///
    /// A peer that was added is kept until it is [removed](Self::remove_peer). Any other, which called or was
    /// [connected](Self::connect) to, is asked now and then whether it is still there. A second after it has gone, and
    /// once its messages have been received, it is forgotten, and costs nothing. Its [`Peer`] then gives
    /// [`ErrorKind::PeerClosed`](crate::ErrorKind::PeerClosed), and never names another.
    pub fn add_peer(&self, address: &Address) -> Result<Peer> {
        let id = self.core.lock().add_peer(&address.0).map_err(Error::core)?;
        Ok(Peer { endpoint: self.serial, id })
    }

    /// Closes towards one peer, and forgets it. Its address may then be added again, which makes a new peer.
    ///
    /// Operations with it that are pending fail with [`ErrorKind::Cancelled`](crate::ErrorKind::Cancelled), and its
    /// unreceived messages are dropped. Like [`close`](Self::close), it waits for a bounded time until the messages
    /// that were reported sent are delivered, and an error means that some were not.
    pub fn remove_peer(&self, peer: Peer) -> Result<()> {
        let result = self.core.remove_peer(peer.id_at(self.serial)?).map_err(Error::core);
        operation::reap(&mut self.core.lock());
        result
    }

    /// The address of a peer.
    pub fn peer_address(&self, peer: Peer) -> Result<Address> {
        let address = self.core.lock().peer_address(peer.id_at(self.serial)?);
        address.map(Address).ok_or_else(|| Error::invalid("the endpoint does not know this peer"))
    }

    /// Sends a message, and returns when it is on the link and the buffer may be reused.
    ///
    /// A small message is copied, so the call normally returns before the peer has it. A large one waits for a
    /// receive to match it: two endpoints that both send before they receive should use
    /// [`post_send`](Self::post_send) or a [`scope`](Self::scope). So should a stream of small messages, since only posted
    /// sends share packets.
    ///
    /// A packet that the network loses is sent again only while this process lives: see [`flush`](Self::flush). With a
    /// [packet core](Builder::packet_core), a small send returns once it is in that thread's queue.
    #[inline]
    pub fn send(&self, peer: Peer, tag: u64, buffer: impl SendBuffer) -> Result<()> {
        self.for_ever().send(peer, tag, buffer)
    }

    /// Sends a message, and returns when a receive has matched it and the buffer may be reused.
    #[inline]
    pub fn send_sync(&self, peer: Peer, tag: u64, buffer: impl SendBuffer) -> Result<()> {
        self.for_ever().send_sync(peer, tag, buffer)
    }

    /// Waits for a message that `selector` takes, and puts it at the start of the buffer.
    ///
    /// A message that does not fit fills the buffer, and gives an error with both lengths: see
    /// [`Error::truncation`].
    #[inline]
    pub fn receive(&self, selector: impl Into<Selector>, buffer: impl ReceiveBuffer) -> Result<Envelope> {
        self.for_ever().receive(selector, buffer)
    }

    /// Starts a [`send`](Self::send). The request gives the buffer back.
    ///
    /// ```
    /// # let endpoint = emx::Endpoint::builder().interfaces("lo").open()?;
    /// # let peer = endpoint.add_peer(&endpoint.address())?;
    /// let send = endpoint.post_send(peer, 1, vec![7; 1 << 20]);
    /// let receive = endpoint.post_receive(1, vec![0; 1 << 20]);
    ///
    /// let (result, sent) = send.wait();
    /// result?;
    /// let (result, received) = receive.wait();
    /// assert_eq!(received[..result?.len()], sent);
    /// # Ok::<(), emx::Error>(())
    /// ```
    #[inline]
    pub fn post_send<B: SendBuffer + 'static>(&self, peer: Peer, tag: u64, buffer: B) -> Request<'_, B> {
        Request::post(self, Work::Send(peer, tag, SendMode::Standard), buffer)
    }

    /// Starts a [`send_sync`](Self::send_sync). The request gives the buffer back.
    #[inline]
    pub fn post_send_sync<B: SendBuffer + 'static>(&self, peer: Peer, tag: u64, buffer: B) -> Request<'_, B> {
        Request::post(self, Work::Send(peer, tag, SendMode::Sync), buffer)
    }

    /// Starts a [`receive`](Self::receive). The request gives the buffer back.
    #[inline]
    pub fn post_receive<B: ReceiveBuffer + 'static>(&self, selector: impl Into<Selector>, buffer: B) -> Request<'_, B> {
        Request::post(self, Work::Receive(selector.into()), buffer)
    }

    /// Waits until one of the requests is done, and gives the index of the first that is.
    ///
    /// It is an error if there are none, or if one belongs to another endpoint.
    ///
    /// ```
    /// # let endpoint = emx::Endpoint::builder().interfaces("lo").open()?;
    /// # let peer = endpoint.add_peer(&endpoint.address())?;
    /// let mut requests: Vec<_> = (0..3).map(|tag| endpoint.post_receive(tag, vec![0; 8])).collect();
    /// endpoint.send(peer, 2, "third")?;
    ///
    /// let index = endpoint.wait_any(&requests)?;
    /// let (result, _buffer) = requests.swap_remove(index).wait();
    /// assert_eq!(result?.tag(), 2);
    /// # Ok::<(), emx::Error>(())
    /// ```
    pub fn wait_any<B: crate::buffer::Lend>(&self, requests: &[Request<'_, B>]) -> Result<usize> {
        self.for_ever().wait_any(requests)
    }

    /// The blocking calls, with a limit on their time that starts now.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # let endpoint = emx::Endpoint::builder().interfaces("lo").open()?;
    /// let error = endpoint.within(Duration::from_millis(10)).receive(1, &mut [0; 8]).unwrap_err();
    /// assert_eq!(error.kind(), emx::ErrorKind::TimedOut);
    /// # Ok::<(), emx::Error>(())
    /// ```
    #[inline]
    pub fn within(&self, limit: Duration) -> Within<'_> {
        Within::new(self, Some(limit))
    }

    #[inline]
    pub(crate) fn for_ever(&self) -> Within<'_> {
        Within::new(self, None)
    }

    /// Does one round of the endpoint's work, without sleeping.
    ///
    /// No program needs it to be correct. Small messages that are posted back to back share packets, and the last
    /// of them leave at the next call that waits, or within a millisecond. This sends them now.
    pub fn progress(&self) {
        let mut guard = self.core.lock();
        guard.progress();
        operation::reap(&mut guard);
    }

    /// The link that a small message to `peer` would take now.
    ///
    /// It is `None` until the peer has answered, and for the endpoint itself. A faster link may take over some
    /// tens of milliseconds after first contact.
    pub fn link_to(&self, peer: Peer) -> Result<Option<Link>> {
        Ok(self.core.lock().link_to(peer.id_at(self.serial)?).map(Link::from_core))
    }

    /// What the endpoint has done since it was opened.
    pub fn counters(&self) -> Counters {
        Counters(self.core.lock().counters())
    }

    /// Closes the endpoint, and waits until the messages that were reported sent are delivered. It finishes the sends
    /// whose requests were dropped, and replies, unless none of them moves for the peer timeout, which is 30 s if there
    /// is none. An error means that some message was not delivered.
    ///
    /// Operations that are still pending, in any thread, fail with [`ErrorKind::Closed`](crate::ErrorKind::Closed),
    /// and so do later ones. It may be called again.
    pub fn close(&self) -> Result<()> {
        self.shut().and_then(|dropped| dropped)
    }

    /// The outer error is for messages that were reported sent, and the inner for those that were dropped.
    fn shut(&self) -> Result<Result<()>> {
        let mut guard = self.core.lock();
        let was_closed = std::mem::replace(&mut guard.state().closed, true);
        guard.wake();
        let unhandled = guard.state().active.unhandled();
        drop(guard);
        if unhandled > 0 && !was_closed {
            say(&format!("the endpoint closes with {unhandled} notifications that no handler has run for"));
        }
        // In a forked child, the sends are the parent's.
        let left = if self.core.is_forked() { 0 } else { self.finish_dropped() };
        let result = self.core.close().map_err(Error::core);
        operation::reap(&mut self.core.lock());
        self.join_handlers();
        result.map(|()| self.report_dropped(left))
    }
}

/// Closing comes first, because the table holds buffers that the engine may still be using.
impl Drop for Endpoint {
    fn drop(&mut self) {
        // The engine names a peer that it has lost by itself.
        if self.owns
            && !self.core.is_forked()
            && let Ok(Err(error)) = self.shut()
        {
            say(&error.to_string());
        }
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Endpoint").field(self.core.address()).finish()
    }
}
