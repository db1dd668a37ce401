//! End-to-end checks on what crosses a link.

use twox_hash::XxHash3_64;

/// What ends a packet. The link decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Check {
    /// For shared memory, which alters nothing.
    None,
    /// For raw frames, which have no other end-to-end check.
    Crc32c,
    /// For UDP, on top of its weak checksum: half of XXH3, at twice the speed of a CRC.
    Xxh3,
}

impl Check {
    /// The bytes that it adds.
    #[inline]
    pub const fn size(self) -> usize {
        if matches!(self, Self::None) { 0 } else { 4 }
    }

    #[inline]
    pub(crate) fn of(self, bytes: &[u8]) -> Option<[u8; 4]> {
        match self {
            Self::None => None,
            Self::Crc32c => Some(crc_fast::crc32_iscsi(bytes).to_le_bytes()),
            Self::Xxh3 => Some((XxHash3_64::oneshot(bytes) as u32).to_le_bytes()),
        }
    }
}

/// The check over a train's payload. It is all that tells a whole train from one with a packet
/// missing or out of place, so it has 64 bits.
pub fn train_hash(payload: &[u8]) -> u64 {
    XxHash3_64::oneshot(payload)
}
