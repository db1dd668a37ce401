//! Internal to emx, with no stable API: packets and addresses.
//!
//! Everything that crosses between endpoints is parsed here, once, into plain values. A
//! [`Packet`] is a handshake or a run of [`Frame`]s, and ends in a [`Check`].
//! `docs/wire-protocol.md` gives the layouts.
#![forbid(unsafe_code)]

mod address;
mod brief;
mod check;
mod cursor;
mod frame;
mod handshake;
mod label;
pub mod lookup;
mod packet;
mod remote;
mod sealed;

pub use address::{Address, AddressError, EndpointId, HostId, Locator, Mac, Secret};
pub use brief::Brief;
pub use check::{Check, train_hash};
pub use cursor::Writer;
pub use frame::{Ack, Announce, Credit, Frame, Frames, Gap, Gaps, MessageNumber, Offer, Place};
pub use handshake::{Challenge, Greeting, Handshake, Port, Ports};
pub use label::{Label, Space};
pub use packet::{Damage, Packet, Quote, Sequence, Token, begin, finish, refusal};
pub use remote::{Action, AtomicOp, Datatype, Denial, Reply, Request};
pub use sealed::{Keyed, Mismatch, Sealed, Serial, Step, Tag};

/// The version of the wire format, addresses included.
pub const VERSION: u8 = 2;

/// The first byte of every address and packet, in every version.
const fn marker(version: u8) -> u8 {
    0xe0 | version
}

/// The version that a first byte announces, where it is emx's at all.
fn version_of(marker: u8) -> Option<u8> {
    (marker & 0xf0 == 0xe0).then_some(marker & 0x0f)
}

/// The number nearest to `near` whose low bits are `low`.
#[inline]
pub fn widen(low: u32, near: u64) -> u64 {
    near.wrapping_add_signed(i64::from(low.wrapping_sub(near as u32) as i32))
}
