//! A whole message for shared memory, in a fixed layout that costs next to nothing to write or read.

use crate::{Label, MessageNumber, Space, Token, VERSION, marker};

/// Its place among the kinds of packet.
const BRIEF: u8 = 14;
const SPACE_SHIFT: u32 = 16;
const HAS_DATA: u64 = 1 << 18;

/// The head of such a packet. It has no length and no check: the link keeps the one and needs not the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Brief {
    /// From the receiver's greeting.
    pub token: Token,
    /// The low bits of the message's number.
    pub number: u32,
    /// What it matches by.
    pub label: Label,
}

impl Brief {
    /// The length of what goes before the payload.
    pub const HEAD: usize = 32;
    const START: u16 = u16::from_le_bytes([marker(VERSION), BRIEF]);

    /// What goes before the payload.
    #[inline(always)]
    pub fn head(token: Token, number: MessageNumber, label: &Label) -> [[u8; 8]; 4] {
        let space = (label.space as u64) << SPACE_SHIFT;
        let first = u64::from(Self::START) | space | label.data.map_or(0, |_| HAS_DATA) | number.0 << 32;
        [first, token.0, label.tag, label.data.unwrap_or(0)].map(u64::to_le_bytes)
    }

    /// `None`: the packet is of another kind.
    #[inline(always)]
    pub fn parse(head: &[u8; Self::HEAD]) -> Option<Self> {
        let (words, _) = head.as_chunks::<8>();
        let [first, token, tag, data] = [0, 1, 2, 3].map(|at| u64::from_le_bytes(words[at]));
        let space = Space::numbered((first >> SPACE_SHIFT) as u8);
        let label = Label { space, tag, data: (first & HAS_DATA != 0).then_some(data) };
        (first as u16 == Self::START).then_some(Self { token: Token(token), number: (first >> 32) as u32, label })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_read_as_written() {
        for (space, data) in [(Space::Tagged, None), (Space::Untagged, Some(0)), (Space::Active, Some(u64::MAX))] {
            let label = Label { space, tag: u64::MAX - 1, data };
            let mut head = Brief::head(Token(7), MessageNumber(5 << 32 | 9), &label);
            let head: &mut [u8; 32] = head.as_flattened_mut().try_into().unwrap();
            assert_eq!(Brief::parse(head), Some(Brief { token: Token(7), number: 9, label }));
            head[1] = 3;
            assert_eq!(Brief::parse(head), None);
        }
    }
}
