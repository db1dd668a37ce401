//! The table of peers. One that has never been talked to is only its address.
//!
//! A peer's place is the low bits of its id. Ids count up, passing over the places that are taken, so the id of a
//! peer that was forgotten names nobody, and the table is as large as its peers need, however many have come and gone.

use emx_wire::{Address, EndpointId, Token};
use rustc_hash::FxHashMap;
use siphasher::sip::SipHasher13;

use crate::session::Session;
use crate::shared::Shared;
use crate::timers::Timers;
use crate::{Buffer, Error, Io, PeerId};

/// A token's low bits are those of the peer's id under a secret mask, so that a stranger has all 64 to guess.
const INDEX_BITS: u32 = 24;
const PLACES_MIN: usize = 8;
/// The id of an empty place.
const NOBODY: PeerId = PeerId(u32::MAX);

struct Peer<B> {
    id: PeerId,
    session: Option<Box<Session<B>>>,
    address: Option<Address>,
}

pub(super) struct Peers<B> {
    /// Its length is a power of two.
    table: Vec<Peer<B>>,
    count: usize,
    /// The next id to try. It passes 32 bits where ids have begun again.
    next: u64,
    /// The table may shrink once the count has fallen to this.
    shrink_at: usize,
    /// The newest peer for each endpoint.
    by_id: FxHashMap<EndpointId, PeerId>,
    key: SipHasher13,
    mask: u64,
}

impl<B> Peer<B> {
    const EMPTY: Self = Self { id: NOBODY, session: None, address: None };
}

impl<B: Buffer> Peers<B> {
    pub fn new(seed: [u64; 2]) -> Self {
        let key = SipHasher13::new_with_keys(seed[0], seed[1]);
        let (table, by_id) = (vec![Peer::EMPTY], FxHashMap::default());
        Self { table, count: 0, next: 0, shrink_at: 0, by_id, key, mask: key.hash(&[]) }
    }

    /// A new peer, which stands for its endpoint from now on.
    pub fn add(&mut self, timers: &mut Timers, address: &Address) -> Result<PeerId, Error> {
        // An eighth stays free, so that the next free place is near.
        if self.count >= self.table.len() / 8 * 7 {
            if self.table.len() >> INDEX_BITS != 0 {
                return Err(Error::Invalid("an endpoint has at most 14,680,064 peers"));
            }
            self.resize(timers, PLACES_MIN.max(2 * self.table.len()));
        }
        loop {
            let id = PeerId(self.next as u32);
            let place = self.place(id);
            self.next += 1;
            if id != NOBODY && self.table[place].id == NOBODY {
                self.table[place] = Peer { id, session: None, address: Some(*address) };
                self.by_id.insert(address.id(), id);
                self.count += 1;
                return Ok(id);
            }
        }
    }

    /// No timer may be armed for `peer`. Returns whether it is time to give spare memory back.
    pub fn remove(&mut self, timers: &mut Timers, peer: PeerId) -> bool {
        self.retire(peer);
        let Some(place) = self.get_mut(peer).filter(|place| place.address.is_some()) else { return false };
        *place = Peer::EMPTY;
        self.count -= 1;
        if self.count > self.shrink_at {
            return false;
        }
        // Ids that differ in their places now may not in a smaller table.
        let (mut len, mut ids) = (self.table.len(), self.table.iter().map(|peer| peer.id).collect::<Vec<_>>());
        while len > PLACES_MIN.max(4 * self.count) {
            let (low, high) = ids[..len].split_at_mut(len / 2);
            if low.iter().zip(&*high).any(|(&low, &high)| low != NOBODY && high != NOBODY) {
                break;
            }
            low.iter_mut().zip(high).for_each(|(low, high)| *low = (*low).min(*high));
            len /= 2;
        }
        self.resize(timers, len);
        self.by_id.shrink_to(2 * self.count);
        true
    }

    /// `peer` no longer stands for its endpoint.
    pub fn retire(&mut self, peer: PeerId) {
        if let Some(id) = self.address(peer).map(Address::id).filter(|&id| self.find(id) == Some(peer)) {
            self.by_id.remove(&id);
        }
    }

    fn resize(&mut self, timers: &mut Timers, len: usize) {
        let old = std::mem::replace(&mut self.table, (0..len).map(|_| Peer::EMPTY).collect());
        for peer in old.into_iter().filter(|peer| peer.id != NOBODY) {
            let place = self.place(peer.id);
            self.table[place] = peer;
        }
        self.shrink_at = self.count / 2;
        timers.resize(len);
    }

    #[inline(always)]
    fn place(&self, peer: PeerId) -> usize {
        peer.0 as usize & (self.table.len() - 1)
    }

    fn get(&self, id: PeerId) -> Option<&Peer<B>> {
        self.table.get(self.place(id)).filter(|peer| peer.id == id)
    }

    #[inline(always)]
    fn get_mut(&mut self, id: PeerId) -> Option<&mut Peer<B>> {
        let place = self.place(id);
        self.table.get_mut(place).filter(|peer| peer.id == id)
    }

    pub fn find(&self, id: EndpointId) -> Option<PeerId> {
        self.by_id.get(&id).copied()
    }

    pub fn address(&self, peer: PeerId) -> Option<&Address> {
        self.get(peer)?.address.as_ref()
    }

    pub fn session(&self, peer: PeerId) -> Option<&Session<B>> {
        self.get(peer)?.session.as_deref()
    }

    #[inline]
    pub fn session_mut(&mut self, peer: PeerId) -> Option<&mut Session<B>> {
        self.get_mut(peer)?.session.as_deref_mut()
    }

    /// That of the newest peer for an endpoint.
    pub fn session_of(&mut self, id: EndpointId) -> Option<&mut Session<B>> {
        self.session_mut(self.find(id)?)
    }

    pub fn sessions(&mut self) -> impl Iterator<Item = &mut Session<B>> {
        self.table.iter_mut().filter_map(|peer| peer.session.as_deref_mut())
    }

    /// The session that a packet with `token` belongs to, and its peer's address.
    #[inline]
    pub fn by_token(&mut self, token: Token) -> Option<(&mut Session<B>, &Address)> {
        let place = self.place(PeerId((token.0 ^ self.mask) as u32));
        let peer = self.table.get_mut(place)?;
        Some((
            peer.session.as_deref_mut().filter(|session| session.transport().framer.token == token)?,
            peer.address.as_ref()?,
        ))
    }

    /// The session with `peer`. One that is new here is handed to `begin` first.
    #[inline]
    pub fn ensure(
        &mut self,
        shared: &mut Shared<B>,
        id: PeerId,
        begin: impl FnOnce(&mut Session<B>, &mut Shared<B>, &Address),
    ) -> Result<&mut Session<B>, Error> {
        let place = self.place(id);
        match self.table.get_mut(place).filter(|peer| peer.id == id) {
            Some(Peer { session, address: Some(address), .. }) => {
                Ok(session.get_or_insert_with(|| Self::begin((&self.key, self.mask), shared, id, address, begin)))
            }
            _ if u64::from(id.0) < self.next => Err(forgotten()),
            _ => Err(Error::Invalid("the peer is not one of this endpoint's")),
        }
    }

    #[cold]
    fn begin(
        (key, mask): (&SipHasher13, u64),
        shared: &mut Shared<B>,
        id: PeerId,
        address: &Address,
        begin: impl FnOnce(&mut Session<B>, &mut Shared<B>, &Address),
    ) -> Box<Session<B>> {
        let token = Token(key.hash(address.as_bytes()) << INDEX_BITS ^ u64::from(id.0) ^ mask);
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
        let session = self.ensure(shared, peer, |session, shared, address| session.connect(shared, io, address))?;
        if session.health().is_closing() { Err(forgotten()) } else { Ok(session) }
    }
}

#[cold]
fn forgotten() -> Error {
    Error::PeerClosed("the peer has been removed, or has gone and been forgotten; add it or connect to it again".into())
}

#[cfg(test)]
mod tests {
    use emx_wire::{HostId, Secret};

    use super::*;

    #[test]
    fn an_idle_peer_is_little_more_than_its_address() {
        assert_eq!(size_of::<Peer<()>>(), 64);
    }

    #[test]
    fn ids_are_never_used_again_and_the_table_follows_the_count() {
        let mut rng = fastrand::Rng::with_seed(7);
        let (mut peers, mut timers) = (Peers::<Vec<u8>>::new([1, 2]), Timers::default());
        let (mut present, mut gone) = (Vec::new(), Vec::new());
        for (step, wanted) in [300, 10, 1000, 999, 1].into_iter().flat_map(|wanted| [wanted; 2000]).enumerate() {
            if present.len() < wanted {
                let address = Address::new(EndpointId(step as u64), Secret([1; 12]), HostId(1), 1, &[]);
                present.push((peers.add(&mut timers, &address).unwrap(), address));
            } else {
                let (peer, address) = present.swap_remove(rng.usize(..present.len()));
                assert_eq!((peers.address(peer), peers.find(address.id())), (Some(&address), Some(peer)));
                peers.remove(&mut timers, peer);
                gone.push((peer, address));
            }
        }
        assert!(
            gone.iter().all(|(peer, address)| peers.address(*peer).is_none() && peers.find(address.id()).is_none())
        );
        assert_eq!(peers.table.len(), PLACES_MIN);
    }
}
