//! What a sender writes on a message for the receiver to match.

/// Messages match only receives of their own space.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Space {
    /// Ordinary messages.
    #[default]
    Tagged,
    /// The bodies of long puts and gets, which only the engine sends and receives.
    Remote,
    /// libfabric's messages without a tag.
    Untagged,
    /// Active messages and their replies.
    Active,
}

impl Space {
    /// Every one, in the order of their numbers.
    pub const ALL: [Self; 4] = [Self::Tagged, Self::Remote, Self::Untagged, Self::Active];

    /// The space whose number is in the lowest two bits.
    #[inline(always)]
    pub(crate) fn numbered(bits: u8) -> Self {
        match bits & 3 {
            0 => Self::Tagged,
            1 => Self::Remote,
            2 => Self::Untagged,
            _ => Self::Active,
        }
    }
}

/// The part of an envelope that the sender chooses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Label {
    /// Where the message matches.
    pub space: Space,
    /// What receives select by.
    pub tag: u64,
    /// A word that is delivered with the message and plays no part in matching.
    pub data: Option<u64>,
}
