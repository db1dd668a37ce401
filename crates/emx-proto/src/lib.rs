//! Internal to emx, with no stable API: the protocol, with no I/O.
#![forbid(unsafe_code)]

mod counters;
mod engine;
mod io;
pub mod matching;
mod types;

pub use counters::Counters;
pub use engine::{Arrival, Claim, Config, Engine, ReceiveId};
pub use io::{Candidate, Io, Link, Refusal, Route, Transmit};
pub use types::{Buffer, Completion, Context, Envelope, Error, Outcome, PeerId, Posted, Selector, SendMode, Time};

/// The largest message that is copied, so that its send completes without the receiver.
pub const EAGER_MAX: usize = 32 << 10;
