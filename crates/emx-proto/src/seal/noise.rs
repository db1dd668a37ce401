//! The Noise handshake, and the proofs that keep those who lack an address away from it.

use emx_wire::{Address, Keyed, Tag};
use ring::{hkdf, hmac};
use snow::HandshakeState;
use snow::params::{CipherChoice, DHChoice, HashChoice};
use snow::resolvers::{CryptoResolver, DefaultResolver, RingResolver};
use snow::types::{Cipher, Dh, Hash, Random};

use super::{Ciphers, Key};

const PROTOCOL: &str = "Noise_NNpsk0_25519_AESGCM_SHA256";
/// What either message adds to its payload: an ephemeral key and a tag.
pub(super) const OVERHEAD: usize = 32 + 16;

/// Gives each handshake its own randomness from the engine's seed, since the engine does no I/O.
pub(super) struct Entropy {
    seed: hkdf::Prk,
    drawn: u64,
}

impl Entropy {
    pub fn new(seed: [u64; 2]) -> Self {
        let salt = hkdf::Salt::new(hkdf::HKDF_SHA256, b"emx ephemeral");
        Self { seed: salt.extract(seed.map(u64::to_le_bytes).as_flattened()), drawn: 0 }
    }

    fn draw(&mut self) -> Option<Ephemeral> {
        self.drawn += 1;
        let mut bytes = [0; 32];
        self.seed.expand(&[&self.drawn.to_le_bytes()], hkdf::HKDF_SHA256).ok()?.fill(&mut bytes).ok()?;
        Some(Ephemeral(Some(bytes)))
    }
}

/// The one private key that a handshake asks for.
#[derive(Clone)]
struct Ephemeral(Option<[u8; 32]>);

impl Random for Ephemeral {
    fn try_fill_bytes(&mut self, out: &mut [u8]) -> Result<(), snow::Error> {
        out.copy_from_slice(&self.0.take().filter(|bytes| bytes.len() == out.len()).ok_or(snow::Error::Rng)?);
        Ok(())
    }
}

impl CryptoResolver for Ephemeral {
    fn resolve_rng(&self) -> Option<Box<dyn Random>> {
        Some(Box::new(self.clone()))
    }

    fn resolve_dh(&self, choice: &DHChoice) -> Option<Box<dyn Dh>> {
        DefaultResolver.resolve_dh(choice)
    }

    fn resolve_hash(&self, choice: &HashChoice) -> Option<Box<dyn Hash>> {
        RingResolver.resolve_hash(choice)
    }

    fn resolve_cipher(&self, choice: &CipherChoice) -> Option<Box<dyn Cipher>> {
        RingResolver.resolve_cipher(choice)
    }
}

/// One end of a handshake.
pub(crate) struct Noise(Box<HandshakeState>);

impl Noise {
    /// `greeted` is the address that the hello goes to.
    pub(super) fn new(key: &Key, entropy: &mut Entropy, greeted: &Address, greets: bool) -> Option<Self> {
        let psk = key.psk(greeted)?;
        let builder = snow::Builder::with_resolver(PROTOCOL.parse().ok()?, Box::new(entropy.draw()?));
        let builder = builder.prologue(&[b'e', b'm', b'x', emx_wire::VERSION]).ok()?.psk(0, &psk).ok()?;
        let state = if greets { builder.build_initiator() } else { builder.build_responder() };
        Some(Self(Box::new(state.ok()?)))
    }

    pub(super) fn write(&mut self, payload: &[u8]) -> Option<Vec<u8>> {
        let mut message = vec![0; payload.len() + OVERHEAD];
        let len = self.0.write_message(payload, &mut message).ok()?;
        (len == message.len()).then_some(message)
    }

    /// After `None`, the real message can still be read.
    pub(super) fn read(&mut self, message: &[u8]) -> Option<Vec<u8>> {
        let mut payload = vec![0; message.len()];
        let len = self.0.read_message(message, &mut payload).ok()?;
        payload.truncate(len);
        Some(payload)
    }

    /// The keys, once both messages have passed.
    pub(super) fn split(&mut self, first: u32) -> Option<Box<Ciphers>> {
        let (forth, back) = self.0.is_handshake_finished().then(|| self.0.dangerously_get_raw_split())?;
        let (sending, receiving) = if self.0.is_initiator() { (forth, back) } else { (back, forth) };
        Some(Box::new(Ciphers::new(&sending, &receiving, first)))
    }
}

/// Shows knowledge of the secret of `greeted`, and does not give it away.
pub(super) fn prove(greeted: &Address, packet: &Keyed<'_>) -> Tag {
    let mac = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &greeted.secret().0), &packet.proven());
    std::array::from_fn(|at| mac.as_ref()[at])
}

pub(crate) fn is_proven(greeted: &Address, packet: &Keyed<'_>) -> bool {
    subtle::ConstantTimeEq::ct_eq(&prove(greeted, packet)[..], packet.proof).into()
}
