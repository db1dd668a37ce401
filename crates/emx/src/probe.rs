//! Looking at a message before receiving it.

use std::fmt;
use std::time::Duration;

use crate::operation::{self, Guard, Work};
use crate::{Endpoint, Envelope, Error, ErrorKind, ReceiveBuffer, Request, Result, Selector, Within, returned};

/// A message that is set aside, so that no other receive can take it. Dropping the claim discards the message.
#[must_use = "dropping a claim discards its message"]
pub struct Claim<'a> {
    endpoint: &'a Endpoint,
    envelope: Envelope,
    /// There until the claim is used.
    claim: Option<Work>,
}

impl Endpoint {
    /// Waits for a message that `selector` takes, and leaves it for a receive.
    ///
    /// Another thread may receive it first. [`claim`](Self::claim) rules that out.
    pub fn probe(&self, selector: impl Into<Selector>) -> Result<Envelope> {
        self.for_ever().probe(selector)
    }

    /// As [`probe`](Self::probe), but does not wait.
    pub fn try_probe(&self, selector: impl Into<Selector>) -> Result<Option<Envelope>> {
        unless_timed_out(self.within(Duration::ZERO).probe(selector))
    }

    /// Waits for a message that `selector` takes, and sets it aside.
    ///
    /// This is the way to receive a message of unknown length.
    ///
    /// ```
    /// # let endpoint = emx::Endpoint::builder().interfaces("lo").open()?;
    /// # endpoint.send(endpoint.add_peer(&endpoint.address())?, 1, "of any length")?;
    /// let claim = endpoint.claim(emx::Selector::any())?;
    /// let mut message = vec![0; claim.envelope().len()];
    /// claim.receive(&mut message)?;
    /// assert_eq!(message, b"of any length");
    /// # Ok::<(), emx::Error>(())
    /// ```
    pub fn claim(&self, selector: impl Into<Selector>) -> Result<Claim<'_>> {
        self.for_ever().claim(selector)
    }

    /// As [`claim`](Self::claim), as a future. It takes nothing before it ends.
    pub async fn claim_async(&self, selector: impl Into<Selector>) -> Result<Claim<'_>> {
        let selector = selector.into().at(self.serial)?;
        self.eventually(|guard| find(guard, &selector, claim)).await.map(|found| Claim::new(self, found))
    }

    /// As [`claim`](Self::claim), but does not wait.
    pub fn try_claim(&self, selector: impl Into<Selector>) -> Result<Option<Claim<'_>>> {
        unless_timed_out(self.within(Duration::ZERO).claim(selector))
    }
}

fn unless_timed_out<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::TimedOut => Ok(None),
        result => result.map(Some),
    }
}

impl<'a> Within<'a> {
    /// As [`Endpoint::probe`].
    pub fn probe(&self, selector: impl Into<Selector>) -> Result<Envelope> {
        let envelope = self.find(selector.into(), probe)?;
        Ok(Envelope::received(self.endpoint.serial, envelope))
    }

    /// As [`Endpoint::claim`].
    pub fn claim(&self, selector: impl Into<Selector>) -> Result<Claim<'a>> {
        self.find(selector.into(), claim).map(|found| Claim::new(self.endpoint, found))
    }

    fn find<T>(&self, selector: Selector, look: Look<T>) -> Result<T> {
        let selector = selector.at(self.endpoint.serial)?;
        self.wait(|guard| find(guard, &selector, look)).ok_or_else(Error::timed_out)?
    }
}

type Look<T> = fn(&mut Guard<'_>, &emx_core::Selector) -> Option<T>;

fn find<T>(guard: &mut Guard<'_>, selector: &emx_core::Selector, look: Look<T>) -> Option<Result<T>> {
    if operation::reap(guard).closed {
        return Some(Err(Error::core(emx_core::Error::Closed)));
    }
    // What a peer sent before it was lost comes before the news of its loss.
    look(guard, selector).map(Ok).or_else(|| guard.check_peer(selector.source?).err().map(Error::core).map(Err))
}

fn probe(guard: &mut Guard<'_>, selector: &emx_core::Selector) -> Option<emx_core::Envelope> {
    let returned = returned::find(guard, selector).map(|message| guard.state().returned.envelope(message));
    returned.or_else(|| guard.probe(selector))
}

fn claim(guard: &mut Guard<'_>, selector: &emx_core::Selector) -> Option<(emx_core::Envelope, Work)> {
    let Some(message) = returned::find(guard, selector) else {
        return guard.claim(selector).map(|(envelope, claim)| (envelope, Work::Claimed(claim)));
    };
    let returned = &mut guard.state().returned;
    returned.set_aside(message);
    Some((returned.envelope(message), Work::Reclaimed(message)))
}

impl<'a> Claim<'a> {
    fn new(endpoint: &'a Endpoint, (envelope, claim): (emx_core::Envelope, Work)) -> Self {
        Self { endpoint, envelope: Envelope::received(endpoint.serial, envelope), claim: Some(claim) }
    }

    /// The message's sender, tag and length.
    pub fn envelope(&self) -> Envelope {
        self.envelope
    }

    /// As [`Endpoint::receive`], for this message.
    pub fn receive(self, buffer: impl ReceiveBuffer) -> Result<Envelope> {
        self.endpoint.for_ever().run(self.into_work(), buffer)
    }

    /// As [`Endpoint::post_receive`], for this message.
    pub fn post_receive<B: ReceiveBuffer + 'static>(self, buffer: B) -> Request<'a, B> {
        Request::post(self.endpoint, self.into_work(), buffer)
    }

    pub(crate) fn into_work(mut self) -> Work {
        self.claim.take().expect("using a claim consumes it")
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        if let Some(claim) = self.claim.take() {
            operation::discard(&mut self.endpoint.core.lock(), claim);
        }
    }
}

impl fmt::Debug for Claim<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Claim").field(&self.envelope).finish()
    }
}
