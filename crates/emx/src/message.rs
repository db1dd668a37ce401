//! Who a message is from, and which receive takes it.

use std::num::NonZeroU32;
use std::sync::atomic::{AtomicU32, Ordering};

use emx_core::{PeerId, Space};

use crate::{Error, Result};

/// Tells apart this process's endpoints, to catch mistakes. It comes round after 2³² opens, and nothing unsafe
/// rests on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Serial(NonZeroU32);

impl Serial {
    pub fn next() -> Self {
        static OPENED: AtomicU32 = AtomicU32::new(0);
        Self(NonZeroU32::MIN.saturating_add(OPENED.fetch_add(1, Ordering::Relaxed)))
    }
}

/// One endpoint's name for another, from [`Endpoint::add_peer`](crate::Endpoint::add_peer) or [`Envelope::peer`].
///
/// Both give equal values for the same address. Using it with any other endpoint is an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Peer {
    pub(crate) endpoint: Serial,
    pub(crate) id: PeerId,
}

impl Peer {
    #[inline]
    pub(crate) fn id_at(self, endpoint: Serial) -> Result<PeerId> {
        if self.endpoint == endpoint {
            Ok(self.id)
        } else {
            Err(Error::invalid("the peer belongs to another endpoint; add its address to this one"))
        }
    }
}

/// All that is known of a message apart from its bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope {
    pub(crate) peer: Peer,
    pub(crate) tag: u64,
    pub(crate) len: usize,
}

impl Envelope {
    #[inline]
    pub(crate) fn received(endpoint: Serial, envelope: emx_core::Envelope) -> Self {
        let len = usize::try_from(envelope.len).unwrap_or(usize::MAX);
        Self { peer: Peer { endpoint, id: envelope.source }, tag: envelope.label.tag, len }
    }

    /// The other end: who sent a message that was received, or where one was sent.
    #[inline]
    pub fn peer(&self) -> Peer {
        self.peer
    }

    /// The tag that the sender gave it.
    #[inline]
    pub fn tag(&self) -> u64 {
        self.tag
    }

    /// Its length in bytes, as sent.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no bytes.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }
}

/// Which messages a receive or a probe takes.
///
/// A message goes to the oldest receive that selects it, and a receive takes the oldest message that it selects.
/// The common selectors have a short form:
///
/// | Short | Long | Takes |
/// |---|---|---|
/// | `7` | `Selector::tag(7)` | tag 7, from any peer |
/// | `peer` | `Selector::any().sent_by(peer)` | any tag, from that peer |
/// | `(peer, 7)` | `Selector::tag(7).sent_by(peer)` | tag 7, from that peer |
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Selector {
    source: Option<Peer>,
    tag: u64,
    mask: u64,
}

impl Selector {
    /// Every message.
    #[inline]
    pub const fn any() -> Self {
        Self::masked(0, 0)
    }

    /// The messages with this tag. Matching costs the same however many receives or messages wait.
    #[inline]
    pub const fn tag(tag: u64) -> Self {
        Self::masked(tag, u64::MAX)
    }

    /// The messages whose tag equals `tag` in the bits that are set in `mask`.
    ///
    /// ```
    /// # let endpoint = emx::Endpoint::builder().interfaces("lo").open()?;
    /// # let peer = endpoint.add_peer(&endpoint.address())?;
    /// endpoint.send(peer, 0x1234, "")?;
    /// let envelope = endpoint.receive(emx::Selector::masked(0x1200, 0xff00), &mut [0; 8])?;
    /// assert_eq!(envelope.tag(), 0x1234);
    /// # Ok::<(), emx::Error>(())
    /// ```
    #[inline]
    pub const fn masked(tag: u64, mask: u64) -> Self {
        Self { source: None, tag: tag & mask, mask }
    }

    /// Only those from `peer`. Waiting for them fails if that peer is lost.
    #[inline]
    #[must_use]
    pub const fn sent_by(self, peer: Peer) -> Self {
        Self { source: Some(peer), ..self }
    }

    #[inline]
    pub(crate) fn at(self, endpoint: Serial) -> Result<emx_core::Selector> {
        let source = self.source.map(|peer| peer.id_at(endpoint)).transpose()?;
        Ok(emx_core::Selector { source, space: Space::Tagged, tag: self.tag, ignore: !self.mask })
    }
}

impl From<u64> for Selector {
    #[inline]
    fn from(tag: u64) -> Self {
        Self::tag(tag)
    }
}

impl From<Peer> for Selector {
    #[inline]
    fn from(peer: Peer) -> Self {
        Self::any().sent_by(peer)
    }
}

impl From<(Peer, u64)> for Selector {
    #[inline]
    fn from((peer, tag): (Peer, u64)) -> Self {
        Self::tag(tag).sent_by(peer)
    }
}
