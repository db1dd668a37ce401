//! Encrypts one packet under a key of its own, made from a shared secret and a random salt.

use ring::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce};
use ring::hkdf;

/// Random bytes that make one packet's key.
pub type Salt = [u8; 16];

fn key(secret: &[u8], purpose: &str, salt: &Salt) -> Option<LessSafeKey> {
    let both = hkdf::Salt::new(hkdf::HKDF_SHA256, salt).extract(secret);
    Some(LessSafeKey::new(both.expand(&[purpose.as_bytes()], &AES_256_GCM).ok()?.into()))
}

/// No key encrypts two packets.
fn nonce() -> Nonce {
    Nonce::assume_unique_for_key([0; 12])
}

/// The salt, the encrypted `bytes` and their tag.
pub(crate) fn encrypt(secret: &[u8], purpose: &str, salt: Salt, mut bytes: Vec<u8>) -> Option<Vec<u8>> {
    key(secret, purpose, &salt)?.seal_in_place_append_tag(nonce(), Aad::empty(), &mut bytes).ok()?;
    Some([&salt[..], &bytes].concat())
}

/// What [`encrypt`] was given, if `boxed` is authentic.
pub(crate) fn decrypt(secret: &[u8], purpose: &str, boxed: &[u8]) -> Option<Vec<u8>> {
    let (salt, bytes) = boxed.split_first_chunk()?;
    Some(key(secret, purpose, salt)?.open_in_place(nonce(), Aad::empty(), &mut bytes.to_vec()).ok()?.to_vec())
}
