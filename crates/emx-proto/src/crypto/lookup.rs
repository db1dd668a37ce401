//! The cryptography of a lookup. A key seals whole packets, and the address within an answer is encrypted besides
//! under ephemeral keys, so that it is hidden where the two ends share no key, and from whoever steals one later.

use emx_wire::Address;
use emx_wire::lookup::{Grant, Lookup, PublicKey};

use super::noise::{Ephemeral, Noise};
use super::{Key, Salt, cipher_box};

const PURPOSE: &str = "emx lookup";

impl Key {
    /// The contents of the sealed form of `packet`.
    pub fn seal_lookup(&self, ticket: u64, packet: &Lookup, salt: Salt) -> Option<Vec<u8>> {
        cipher_box::encrypt(self.bytes(), PURPOSE, salt, packet.write(ticket))
    }

    /// The packet within, if it is authentic and was made for `ticket`.
    pub fn open_lookup(&self, ticket: u64, sealed: &[u8]) -> Option<Lookup> {
        let (inner, packet) = Lookup::parse(&cipher_box::decrypt(self.bytes(), PURPOSE, sealed)?)?;
        (inner == ticket).then_some(packet)
    }
}

/// A seeker's half of the key exchange for one address.
pub struct Seeker {
    noise: Noise,
    /// What its seeks carry.
    pub public_key: PublicKey,
}

impl Seeker {
    /// `ephemeral` must be fresh and unpredictable.
    pub fn new(ephemeral: Ephemeral) -> Option<Self> {
        let mut noise = Noise::without_key(ephemeral, true)?;
        Some(Self { public_key: noise.write(&[])?.try_into().ok()?, noise })
    }

    /// The address in the first grant that was made for this seeker.
    pub fn open(&mut self, grant: &Grant) -> Option<Address> {
        Address::from_bytes(&self.noise.read(grant)?).ok()
    }
}

/// Encrypts `address` for the seeker with `public_key`.
pub(crate) fn grant(address: &Address, public_key: &PublicKey, ephemeral: Ephemeral) -> Option<Grant> {
    let mut noise = Noise::without_key(ephemeral, false)?;
    noise.read(public_key)?;
    noise.write(address.as_bytes())?.try_into().ok()
}
