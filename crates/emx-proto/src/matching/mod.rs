//! Pairs messages with receives: the oldest receive takes a message, and a receive takes the
//! oldest message.
//!
//! Each space has a list in order of arrival, and most searches end at its first entry. Hash
//! indexes cover only the entries that some search has had to pass, so a queue that is short, or
//! is drained in order, never pays for them. Both MPIs ignore a protocol bit or two in every
//! receive, so there is an index for each mask in use rather than one for exact tags.

mod cursor;
mod index;
mod key;
mod list;
mod receives;
#[cfg(test)]
mod tests;
mod unexpected;

pub use cursor::Cursor;
pub use receives::Receives;
pub use unexpected::Unexpected;

/// Up to this length, walking a list is quicker than hashing.
const FEW: usize = 6;
