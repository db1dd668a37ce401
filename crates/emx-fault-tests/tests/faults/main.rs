//! The faults of docs/faults.md, between two network namespaces. They need root.
//!
//! A test is a script. It breaks the network, and gives orders to ranks: processes on the two
//! hosts, each with an endpoint of the public API. Bounds are generous, so that a loaded machine
//! meets them; `--nocapture` shows what was measured.

mod addresses;
mod admission;
mod confinement;
mod filters;
mod limits;
mod names;
mod network;
mod peers;
mod processes;
mod rank;
