//! Internal to emx, with no stable API: the protocol, with no I/O.
//!
//! An [`Engine`] is one endpoint. It is given operations and arriving packets, and gives back completions and a
//! deadline. Time and links reach it only through [`Io`], and memory only through [`Buffer`], so the same code runs on
//! sockets and in the simulator.
//!
//! Imports point down this table.
//!
//! | Modules | Job |
//! |---|---|
//! | `engine` | The calls, the table of peers, and finding each packet's session |
//! | `session`, `shared` | All that is kept for one peer, and for all. A session routes events between its parts |
//! | `handshake`, `greeter`, `health` | Beginning a session, and noticing that its peer is gone |
//! | `message`, [`matching`] | Matching, order, credit and remote memory. They know no link |
//! | `transport`, `crypto` | Packets, paths, acks, recovery, MTU and congestion. They know no message |
//! | `seam` | What those two layers give each other |
//! | `link`, [`poll`], [`tuning`], [`report`], the rest | What all share |
#![forbid(unsafe_code)]

mod counters;
mod crypto;
mod engine;
mod greeter;
mod handshake;
mod health;
mod link;
mod listener;
pub mod matching;
mod memory;
mod message;
pub mod poll;
pub mod report;
mod seam;
mod session;
mod shared;
mod stats;
mod timers;
mod transport;
mod trouble;
pub mod tuning;
mod types;

pub use counters::Counters;
pub use crypto::{Key, Salt, Seeker};
pub use engine::{Claim, Engine};
pub use link::{Arrival, Candidate, Host, Io, Link, LinkCaps, Refusal, Route, Source, Transmit};
pub use listener::{Admission, Listener, ReplyContext, is_name_of};
pub use matching::Cursor;
pub use memory::{scatter, update};
pub use message::{Access, Operands, Rights, Verb};
pub use shared::Config;
pub use stats::{Journal, LogLevel};
pub use types::{
    Buffer, Completion, Context, Envelope, Error, Failure, Order, Outcome, PeerId, Posted, Selector, SendMode, Time,
};

/// The largest message that is copied, so that its send completes without the receiver.
pub const EAGER_MAX: usize = 32 << 10;

/// How long a patient endpoint waits for a silent peer. Linux's TCP resends for about as long (`tcp_retries2`).
pub const PATIENT_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(15 * 60);

/// A train's header is never longer than this.
pub const PEEK: usize = 256;
