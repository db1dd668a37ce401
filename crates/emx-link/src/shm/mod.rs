//! Packets through shared memory, between one user's endpoints in one network namespace.
//!
//! Each endpoint has one inbound queue that all its peers write to. The queue is a sealed memfd,
//! made when the first peer asks for it: it needs no /dev/shm, cannot raise SIGBUS, and vanishes
//! with its last user. Unix sockets named after the endpoint hand it over and are its doorbell.
//! A peer costs a mapping, and no descriptor.
//!
//! The link never loses, alters or reorders a writer's packets. An endpoint belongs to the process
//! that opened it: a forked child must not use it.
//!
//! ```
//! use emx_link::shm::{self, SendError};
//!
//! let [a, b] = [0, 1].map(|n| u64::from(std::process::id()) << 32 | n);
//! let (mut a_inbox, mut a_outbox) = shm::open(a)?;
//! let (mut b_inbox, mut b_outbox) = shm::open(b)?;
//! while a_outbox.send(b, b"hello", b"") == Err(SendError::Attaching) {
//!     b_inbox.serve(&mut b_outbox);
//!     a_inbox.serve(&mut a_outbox);
//! }
//! let slot = b_inbox.next().unwrap();
//! let mut packet = [0; 5];
//! slot.copy_to(0, &mut packet);
//! assert_eq!((slot.peer(), &packet), (a, b"hello"));
//! # std::io::Result::Ok(())
//! ```

mod copy;
mod inbox;
mod one_copy;
mod outbox;
mod queue;
mod socket;

use std::io;
use std::sync::Arc;

pub use self::inbox::{Inbox, Sleep, Slot};
pub use self::outbox::{Outbox, SendError};
pub use self::queue::INLINE;
use self::socket::Socket;
use crate::sys::context;

/// The largest packet.
pub const MAX_PACKET: usize = 32 * 1024 + 64;

/// Opens the link for the endpoint `id`, which no other endpoint may ever have had.
pub fn open(id: u64) -> io::Result<(Inbox, Outbox)> {
    let socket = Arc::new(Socket::bind(id).map_err(context("cannot open the socket for shared memory"))?);
    Ok((Inbox::new(socket.clone()), Outbox::new(socket)?))
}
