//! The table of peers. One that has never been talked to is only its address.

use emx_wire::{Address, EndpointId, Token};
use rustc_hash::FxHashMap;
use siphasher::sip::SipHasher13;

use crate::session::Session;
use crate::shared::Shared;
use crate::{Buffer, Error, Io, PeerId};

/// A token's low bits are the peer's id under a secret mask, so that a stranger has all 64 to guess.
const INDEX_BITS: u32 = 24;

struct Peer<B> {
    session: Option<Box<Session<B>>>,
    address: Address,
}

pub(super) struct Peers<B> {
    table: Vec<Peer<B>>,
    by_id: FxHashMap<EndpointId, PeerId>,
    key: SipHasher13,
    mask: u64,
}

impl<B: Buffer> Peers<B> {
    pub fn new(seed: [u64; 2]) -> Self {
        let key = SipHasher13::new_with_keys(seed[0], seed[1]);
        Self { table: Vec::new(), by_id: FxHashMap::default(), key, mask: key.hash(&[]) }
    }

    pub fn add(&mut self, address: &Address) -> Result<PeerId, Error> {
        if let Some(peer) = self.find(address.id()) {
            return Ok(peer);
        }
        if self.table.len() >> INDEX_BITS != 0 {
            return Err(Error::Invalid("an endpoint has at most 16,777,216 peers"));
        }
        let peer = PeerId(self.table.len() as u32);
        self.table.push(Peer { session: None, address: *address });
        self.by_id.insert(address.id(), peer);
        Ok(peer)
    }

    pub fn find(&self, id: EndpointId) -> Option<PeerId> {
        self.by_id.get(&id).copied()
    }

    pub fn address(&self, peer: PeerId) -> Option<&Address> {
        self.table.get(peer.0 as usize).map(|peer| &peer.address)
    }

    pub fn session(&self, peer: PeerId) -> Option<&Session<B>> {
        self.table.get(peer.0 as usize)?.session.as_deref()
    }

    #[inline]
    pub fn session_mut(&mut self, peer: PeerId) -> Option<&mut Session<B>> {
        self.table.get_mut(peer.0 as usize)?.session.as_deref_mut()
    }

    pub fn sessions(&mut self) -> impl Iterator<Item = &mut Session<B>> {
        self.table.iter_mut().filter_map(|peer| peer.session.as_deref_mut())
    }

    /// The session that a packet with `token` belongs to, and its peer's address.
    #[inline]
    pub fn by_token(&mut self, token: Token) -> Option<(&mut Session<B>, &Address)> {
        let peer = self.table.get_mut(((token.0 ^ self.mask) & ((1 << INDEX_BITS) - 1)) as usize)?;
        Some((peer.session.as_deref_mut().filter(|session| session.token == token)?, &peer.address))
    }

    /// The session with `peer`. One that is new here is handed to `begin` first.
    #[inline]
    pub fn ensure(
        &mut self,
        shared: &mut Shared<B>,
        id: PeerId,
        begin: impl FnOnce(&mut Session<B>, &mut Shared<B>, &Address),
    ) -> Result<&mut Session<B>, Error> {
        let Some(peer) = self.table.get_mut(id.0 as usize) else {
            return Err(Error::Invalid("the peer is not one of this endpoint's"));
        };
        Ok(peer.session.get_or_insert_with(|| Self::begin((&self.key, self.mask), shared, id, &peer.address, begin)))
    }

    #[cold]
    fn begin(
        (key, mask): (&SipHasher13, u64),
        shared: &mut Shared<B>,
        id: PeerId,
        address: &Address,
        begin: impl FnOnce(&mut Session<B>, &mut Shared<B>, &Address),
    ) -> Box<Session<B>> {
        let token = Token((key.hash(address.as_bytes()) << INDEX_BITS | u64::from(id.0)) ^ mask);
        let mut session = Box::new(Session::new(shared, id, address.id(), token));
        begin(&mut session, shared, address);
        session
    }

    /// The session with `peer`, whose handshake begins at this first use.
    #[inline]
    pub fn connected(
        &mut self,
        shared: &mut Shared<B>,
        io: &mut impl Io,
        peer: PeerId,
    ) -> Result<&mut Session<B>, Error> {
        self.ensure(shared, peer, |session, shared, address| session.connect(shared, io, address))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_idle_peer_is_its_address_and_a_pointer() {
        assert_eq!(size_of::<super::Peer<()>>(), 72);
    }
}
