//! Raw frames without privileges, from a service of root's. Its clients' side is `emx_link::raw::gate`.
//!
//! Nothing set on a packet socket keeps its holder from sending any frame by any interface of its
//! network namespace. So the gate makes each socket in a *cell*: a namespace of its own, whose one
//! way out is a veth pair. On the host's end a program in the kernel, the *guard*, lets through only
//! emx's frames, and writes their source itself. On the host's interfaces another moves each of emx's
//! frames into the cell of its port. No frame passes through the gate's process.
//!
//! A cell has one interface for all of the host's. So inside it, the field of a frame that would
//! hold the cell's own port holds the index of the host's interface, in the host's byte order.
//!
//! `docs/gate.md` says what this rests on.

mod bpf;
mod cell;
mod programs;
mod requests;
mod server;
mod setup;

pub use server::{Gate, MAX_SOCKETS, MAX_SOCKETS_EACH, stop_signals};
