//! The cryptography: of every handshake and lookup, and of all that an endpoint with a key puts on the network.
//!
//! Sessions write the same packets with a key as without. Their hello and welcome are encrypted under the greeted
//! address's secret (`cipher_box`), or with a key become the payloads of a Noise handshake. With a key, the packets
//! after those are encrypted where they lie, just before they leave (`ciphers`). `docs/wire-protocol.md` gives the
//! formats.

pub(crate) mod cipher_box;
mod ciphers;
mod floors;
mod key;
mod lookup;
pub(crate) mod noise;
mod replay;

pub use self::cipher_box::Salt;
pub(crate) use self::ciphers::{Ciphers, TrainSeal};
pub(crate) use self::floors::Floors;
pub use self::key::Key;
pub use self::lookup::Seeker;
pub(crate) use self::lookup::grant;
pub(crate) use self::noise::{Noise, is_proven, is_same_secret};
