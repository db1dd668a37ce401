//! The Noise handshake, and the proofs that keep those who lack an address away from it.

use emx_wire::{Address, Keyed, Tag};
use ring::hmac;
use snow::HandshakeState;
use snow::params::{CipherChoice, DHChoice, HashChoice};
use snow::resolvers::{CryptoResolver, DefaultResolver, RingResolver};
use snow::types::{Cipher, Dh, Hash, Random};
use subtle::ConstantTimeEq;

use super::{Ciphers, Key};

const WITH_KEY: &str = "Noise_NNpsk0_25519_AESGCM_SHA256";
const WITHOUT_KEY: &str = "Noise_NN_25519_AESGCM_SHA256";
/// The most that a message adds to its payload: an ephemeral key and a tag.
pub(crate) const OVERHEAD: usize = 32 + 16;

/// The private key of one handshake. It is random, and follows from nothing that is kept.
pub(crate) type Ephemeral = [u8; 32];

/// Gives snow its algorithms, and the one private key that it asks for.
#[derive(Clone)]
struct Resolver(Option<Ephemeral>);

impl Random for Resolver {
    fn try_fill_bytes(&mut self, out: &mut [u8]) -> Result<(), snow::Error> {
        out.copy_from_slice(&self.0.take().filter(|bytes| bytes.len() == out.len()).ok_or(snow::Error::Rng)?);
        Ok(())
    }
}

impl CryptoResolver for Resolver {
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
    pub(crate) fn new(key: &Key, ephemeral: Ephemeral, greeted: &Address, greets: bool) -> Option<Self> {
        Self::build(Self::builder(WITH_KEY, ephemeral)?.psk(0, &key.psk(greeted)?).ok()?, greets)
    }

    /// Hides a payload from onlookers, and authenticates neither end.
    pub(crate) fn without_key(ephemeral: Ephemeral, begins: bool) -> Option<Self> {
        Self::build(Self::builder(WITHOUT_KEY, ephemeral)?, begins)
    }

    fn builder<'a>(protocol: &str, ephemeral: Ephemeral) -> Option<snow::Builder<'a>> {
        let builder = snow::Builder::with_resolver(protocol.parse().ok()?, Box::new(Resolver(Some(ephemeral))));
        builder.prologue(&[b'e', b'm', b'x', emx_wire::VERSION]).ok()
    }

    fn build(builder: snow::Builder<'_>, begins: bool) -> Option<Self> {
        let state = if begins { builder.build_initiator() } else { builder.build_responder() };
        Some(Self(Box::new(state.ok()?)))
    }

    pub(crate) fn write(&mut self, payload: &[u8]) -> Option<Vec<u8>> {
        let mut message = vec![0; payload.len() + OVERHEAD];
        let len = self.0.write_message(payload, &mut message).ok()?;
        message.truncate(len);
        Some(message)
    }

    /// After `None`, the real message can still be read.
    pub(crate) fn read(&mut self, message: &[u8]) -> Option<Vec<u8>> {
        let mut payload = vec![0; message.len()];
        let len = self.0.read_message(message, &mut payload).ok()?;
        payload.truncate(len);
        Some(payload)
    }

    /// The keys, once both messages have passed.
    pub(crate) fn split(&mut self, first: u32) -> Option<Box<Ciphers>> {
        let (forth, back) = self.0.is_handshake_finished().then(|| self.0.dangerously_get_raw_split())?;
        let (sending, receiving) = if self.0.is_initiator() { (forth, back) } else { (back, forth) };
        Some(Box::new(Ciphers::new(&sending, &receiving, first)))
    }
}

/// Shows knowledge of the secret of `greeted`, and does not give it away.
pub(crate) fn prove(greeted: &Address, packet: &Keyed<'_>) -> Tag {
    let mac = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &greeted.secret().0), &packet.proven());
    std::array::from_fn(|at| mac.as_ref()[at])
}

pub(crate) fn is_proven(greeted: &Address, packet: &Keyed<'_>) -> bool {
    prove(greeted, packet).ct_eq(packet.proof).into()
}

pub(crate) fn is_same_secret(a: &Address, b: &Address) -> bool {
    a.secret().0.ct_eq(&b.secret().0).into()
}
