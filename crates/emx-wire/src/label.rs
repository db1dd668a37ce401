//! What a sender writes on a message for the receiver to match.

/// Messages match only receives of their own space.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Space {
    /// Ordinary messages.
    #[default]
    Tagged,
    /// libfabric's messages without a tag.
    Untagged,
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
