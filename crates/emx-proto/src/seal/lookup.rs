//! Encrypts the packets of a lookup, each under a key of its own.

use emx_wire::lookup::Lookup;
use ring::aead::{Aad, Nonce};

use super::Key;

/// Random bytes that make one packet's key.
pub type Salt = [u8; 16];

/// No key seals two packets.
fn nonce() -> Nonce {
    Nonce::assume_unique_for_key([0; 12])
}

impl Key {
    /// The contents of the sealed form of `packet`.
    pub fn seal_lookup(&self, ticket: u64, packet: &Lookup, salt: Salt) -> Option<Vec<u8>> {
        let mut bytes = packet.write(ticket);
        self.for_lookup(&salt)?.seal_in_place_append_tag(nonce(), Aad::empty(), &mut bytes).ok()?;
        Some([&salt[..], &bytes].concat())
    }

    /// The packet within, if it is authentic and was made for `ticket`.
    pub fn open_lookup(&self, ticket: u64, mut sealed: Vec<u8>) -> Option<Lookup> {
        let (salt, bytes) = sealed.split_first_chunk_mut()?;
        let (inner, packet) = Lookup::parse(self.for_lookup(salt)?.open_in_place(nonce(), Aad::empty(), bytes).ok()?)?;
        (inner == ticket).then_some(packet)
    }
}
