//! How a fragment of Open MPI's travels as a message of emx.
//!
//! | Bits of the tag | Hold |
//! |---|---|
//! | 0 to 7 | The BTL tag, which selects the receiver's callback |
//! | 8 | Whether the fragment is too long for a posted buffer |
//! | 9 to 31 | The fragment's sequence number among those to this peer |
//! | 32 to 63 | If the label has data: bytes 2 to 5 of a header, whose bytes 6 to 13 are that data |
//!
//! With ob1's match header in the label, the payload goes straight from the program's buffer.

use emx_core::{Label, Selector, Space};

/// The length of ob1's match header. Its first byte is the BTL tag, and its second has no flag set.
pub const HEADER_LEN: usize = 14;
/// Where the payload starts in a receive buffer. A header is written just before it.
pub const PAYLOAD_AT: usize = 16;
/// The most that a posted buffer takes.
pub const POSTED_MAX: usize = (128 << 10) - PAYLOAD_AT;

const OVERSIZE: u64 = 1 << 8;
const SEQUENCE_SHIFT: u32 = 9;
const SEQUENCE_MASK: u32 = (1 << 23) - 1;

pub const ANY_FRAGMENT: Selector = Selector { source: None, space: Space::Untagged, tag: 0, ignore: u64::MAX };
pub const FITTING_FRAGMENT: Selector = Selector { ignore: !OVERSIZE, ..ANY_FRAGMENT };

/// A fragment's place among those from one peer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Sequence(u32);

impl Sequence {
    pub fn next(self) -> Self {
        Self((self.0 + 1) & SEQUENCE_MASK)
    }
}

/// All of a fragment but its payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Heading {
    pub tag: u8,
    pub header: Option<[u8; HEADER_LEN]>,
}

impl Heading {
    pub fn bare(tag: u8) -> Self {
        Self { tag, header: None }
    }

    /// `None` unless the label can hold `header`.
    #[inline]
    pub fn with(tag: u8, header: &[u8]) -> Option<Self> {
        let header = <[u8; HEADER_LEN]>::try_from(header).ok().filter(|header| header[..2] == [tag, 0])?;
        Some(Self { tag, header: Some(header) })
    }

    #[inline]
    pub fn label(self, sequence: Sequence, len: usize) -> Label {
        let oversize = if len > POSTED_MAX { OVERSIZE } else { 0 };
        let mut tag = u64::from(self.tag) | oversize | u64::from(sequence.0) << SEQUENCE_SHIFT;
        let data = self.header.map(|[_, _, a, b, c, d, rest @ ..]| {
            tag |= u64::from(u32::from_le_bytes([a, b, c, d])) << 32;
            u64::from_le_bytes(rest)
        });
        Label { space: Space::Untagged, tag, data }
    }

    #[inline]
    pub fn read(label: &Label) -> (Self, Sequence) {
        let tag = label.tag as u8;
        let header = label.data.map(|data| {
            let mut header = [0; HEADER_LEN];
            header[0] = tag;
            header[2..6].copy_from_slice(&label.tag.to_le_bytes()[4..]);
            header[6..].copy_from_slice(&data.to_le_bytes());
            header
        });
        (Self { tag, header }, Sequence(label.tag as u32 >> SEQUENCE_SHIFT))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_gives_back_its_heading_and_sequence() {
        let header = [0x41, 0, 255, 2, 3, 254, 5, 6, 7, 8, 9, 10, 11, 253];
        for heading in [Heading::bare(0xff), Heading::with(0x41, &header).unwrap()] {
            for sequence in [Sequence(0), Sequence(SEQUENCE_MASK)] {
                assert_eq!(Heading::read(&heading.label(sequence, usize::MAX)), (heading, sequence));
            }
        }
        assert_eq!(Sequence(SEQUENCE_MASK).next(), Sequence(0));
    }

    #[test]
    fn a_header_that_the_label_would_change_stays_in_the_payload() {
        assert_eq!(Heading::with(0x41, &[0x41; HEADER_LEN]), None);
        assert_eq!(Heading::with(0x41, &[0; HEADER_LEN]), None);
        assert_eq!(Heading::with(0, &[0; HEADER_LEN + 2]), None);
    }

    #[test]
    fn only_a_fragment_that_fits_matches_a_posted_buffer() {
        let matches = |len| Heading::bare(1).label(Sequence(9), len).tag & !FITTING_FRAGMENT.ignore == 0;
        assert!(matches(POSTED_MAX) && !matches(POSTED_MAX + 1));
    }
}
