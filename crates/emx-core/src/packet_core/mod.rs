//! The dedicated packet core: a pinned thread that owns the driver, behind lock-free queues.
//!
//! The application's side is a [`Front`], kept under the endpoint's lock, which the packet core
//! never takes. The other side is a [`Station`]. The packet core never waits for the application,
//! and never sleeps, so nothing has to wake it.

mod front;
mod queues;
mod station;
mod thread;
mod tickets;

pub(crate) use front::Front;
pub(crate) use station::Station;
pub(crate) use tickets::Ticket;
