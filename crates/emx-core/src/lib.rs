//! Internal to emx, with no stable API: the loop that joins the protocol to the links.
//!
//! An [`Endpoint`] is an engine and its links under one lock. Whoever holds the lock, as a
//! [`Guard`], makes progress: the application in its calls, or the standby thread while the
//! application is away. With a packet core, a pinned thread has the engine instead, and the lock
//! guards only the queues to it. The Rust API, the MX library and both MPI plug-ins are built on this.

mod alarm;
mod backend;
mod driver;
mod endpoint;
mod exit;
mod forks;
mod guard;
pub mod key_file;
mod links;
mod log;
mod memory;
pub mod names;
mod output;
mod packet_core;
mod panics;
pub mod record;
pub mod settings;
mod stat;
mod tally;
mod topology;
pub mod user_key;
mod wait;
mod yielding;

pub use emx_link::wait::spawn;
pub use emx_proto::{Access, Key, Operands, Rights, Verb, report};
pub use emx_proto::{
    Claim, Context, Counters, Cursor, EAGER_MAX, Envelope, Error, Link, Outcome, PeerId, Posted, Selector, SendMode,
};
pub use emx_wire::{Address, AddressError, AtomicOp, Datatype, Denial, Label, Space};
pub use endpoint::{Endpoint, OpenError};
pub use exit::ExitList;
pub use memory::Memory;
pub use output::say;
pub use settings::{SettingError, Settings};
pub use stat::THREAD as STAT_THREAD;
pub use topology::survey::offered_ips;
pub use wait::{Guard, Spin};

/// The most bytes that one atomic works on.
pub const ATOMIC_MAX: usize = emx_wire::Request::ATOMIC_MAX;

/// The end of an operation.
pub type Completion = emx_proto::Completion<Memory>;
