//! Internal to emx, with no stable API: packets and addresses.
//!
//! Everything that crosses between endpoints is parsed here, once, into plain values.
//! `docs/wire-protocol.md` gives the layouts.
#![forbid(unsafe_code)]

mod address;
mod cursor;
mod label;

pub use address::{Address, AddressError, EndpointId, HostId, Locator, Mac, Secret};
pub use label::{Label, Space};

/// The version of the wire format, addresses included.
pub const VERSION: u8 = 1;

/// The first byte of every address and packet, in every version.
const fn marker(version: u8) -> u8 {
    0xe0 | version
}

/// The version that a first byte announces, where it is emx's at all.
fn version_of(marker: u8) -> Option<u8> {
    (marker & 0xf0 == 0xe0).then_some(marker & 0x0f)
}

fn crc32c(bytes: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(bytes)
}

/// One address of one of an endpoint's interfaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Port {
    /// The same for all the ports of one interface.
    pub rail: u8,
    /// The interface's MTU.
    pub mtu: u16,
    /// The address.
    pub locator: Locator,
}

/// Where a peer on the same host may read a body by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Offer {
    /// The body's address in the sender.
    pub at: u64,
    /// The address of the sender's pass.
    pub pass_at: u64,
    /// The value that the pass has for as long as the offer stands.
    pub pass: u64,
}
