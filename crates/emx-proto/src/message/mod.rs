//! The message layer: matching, order, credit and remote memory. It knows no link, no packet and no path.
//!
//! A [`Store`] is what all peers share, and a [`Channel`] what one has. A send is given a protocol by `protocol`, and is
//! numbered and queued by `send_queue`. At the other end, `recv_queue` puts envelopes in order and matches them, and
//! `reassembly` puts bodies in their place.

mod aggregate;
mod channel;
mod coalesce;
mod completions;
mod credit;
mod frames;
mod late_copies;
mod loopback;
mod protocol;
mod ranges;
mod reassembly;
mod recv_queue;
mod requests;
mod rma;
mod send_queue;
mod store;
#[cfg(test)]
mod tests;
mod transfer;

pub(crate) use self::channel::Channel;
pub(crate) use self::coalesce::Run;
pub(crate) use self::loopback::Loopback;
pub(crate) use self::protocol::Send;
pub use self::rma::{Access, Operands, Rights, Verb};
pub(crate) use self::store::{Held, Receive, Store};
