//! End-to-end checks on what crosses a link.

use twox_hash::XxHash3_64;

use crate::{Sealed, Tag, Writer};

/// What ends a packet. The link decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Check {
    /// For shared memory, which alters nothing.
    None,
    /// For raw frames, which have no other end-to-end check.
    Crc32c,
    /// For UDP, on top of its weak checksum: half of XXH3, at twice the speed of a CRC.
    Xxh3,
    /// Only for writing: room for what [`Sealed::write`] puts there.
    Sealed,
}

impl Check {
    /// The bytes that it adds.
    #[inline]
    pub const fn size(self) -> usize {
        match self {
            Self::None => 0,
            Self::Crc32c | Self::Xxh3 => 4,
            Self::Sealed => Sealed::TRAILER,
        }
    }

    /// The room that a packet with this check leaves after a train frame, for the train's tag.
    #[inline]
    pub const fn train_tag(self) -> usize {
        if matches!(self, Self::Sealed) { size_of::<Tag>() } else { 0 }
    }

    /// Appends the check on what has been written.
    #[inline]
    pub(crate) fn put(self, out: &mut Writer<'_>) {
        match self.of(out.written()) {
            Some(check) => out.put(&check),
            None => _ = out.reserve(self.size()),
        }
    }

    #[inline]
    pub(crate) fn of(self, bytes: &[u8]) -> Option<[u8; 4]> {
        match self {
            Self::None | Self::Sealed => None,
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
