//! The two ways to carry messages that are compared.

mod emx;
mod tcp;

use anyhow::Result;

pub use self::emx::{Emx, open_endpoint};
pub use self::tcp::Tcp;
use super::report::Link;
use super::trial::Trial;

pub trait Channel {
    /// Returns when `bytes` may be reused.
    fn send(&mut self, bytes: &[u8]) -> Result<()>;

    /// The message has the length of `into`.
    fn receive(&mut self, into: &mut [u8]) -> Result<()>;

    /// Sends the trial's messages as fast as it can. `buffer` has their size.
    fn send_stream(&mut self, trial: &Trial, buffer: &mut [u8]) -> Result<()>;

    /// How many messages of a stream it receives at a time.
    fn depth(&self, size: usize) -> usize;

    /// `room` is for [`Channel::depth`] messages.
    fn receive_stream(&mut self, trial: &Trial, room: &mut [u8]) -> Result<()>;

    /// For emx, the link that a small message would take now.
    fn link(&self) -> Option<Link> {
        None
    }

    /// For emx, the bytes so far from each of [`Link::ALL`].
    fn received(&self) -> Option<[u64; Link::ALL.len()]> {
        None
    }
}
