//! The dedicated packet core: a pinned thread that owns the driver, behind lock-free queues.
//!
//! The application's side is a [`Client`], kept under the endpoint's lock, which the packet core
//! never takes. The other side is a [`Worker`]. The packet core never waits for the application,
//! and never sleeps, so nothing has to wake it.

mod client;
mod queues;
mod thread;
mod worker;

pub(crate) use client::Client;
pub(crate) use worker::Worker;
