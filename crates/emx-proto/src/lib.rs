//! Internal to emx, with no stable API: the protocol, with no I/O.
//!
//! An [`Engine`] is one endpoint. It is given operations and arriving packets, and gives back
//! completions and a deadline. Time and links reach it only through [`Io`], and memory only
//! through [`Buffer`], so the same code runs on sockets and in the simulator.
//!
//! From the top down: `engine` has the calls and the table of peers; a `session` is all that is
//! kept for one peer; a `path` is one way to it. [`matching`] pairs messages with receives,
//! `remote` has the windows, and `seal` encrypts where there is a [`Key`].
#![forbid(unsafe_code)]

mod coalesce;
mod counters;
mod credit;
mod engine;
mod io;
mod journal;
mod listener;
pub mod matching;
mod memory;
mod path;
mod ranges;
mod remote;
mod report;
mod seal;
mod session;
mod shared;
mod timers;
mod types;

pub use counters::Counters;
pub use engine::{Arrival, Claim, Config, Engine};
pub use io::{Candidate, Io, Link, Refusal, Route, Source, Transmit};
pub use journal::{Journal, LogLevel};
pub use listener::{Admission, Listener, Surroundings, is_name_of};
pub use matching::{Cursor, ReceiveId};
pub use memory::update;
pub use remote::{Access, Operands, Rights, Verb};
pub use report::Report;
pub use seal::{Key, Salt, Seeker};
pub use types::{
    Buffer, Completion, Context, Envelope, Error, Failure, Order, Outcome, PeerId, Posted, Selector, SendMode, Time,
};

/// The largest message that is copied, so that its send completes without the receiver.
pub const EAGER_MAX: usize = 32 << 10;

/// How long a patient endpoint waits for a silent peer. Linux's TCP resends for about as long (`tcp_retries2`).
pub const PATIENT_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(15 * 60);

/// A train's header is never longer than this.
pub const PEEK: usize = 256;
