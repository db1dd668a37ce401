//! Internal to emx, with no stable API: a seeded network and clock.
//!
//! A [`World`] runs real engines in virtual time on a network described by a [`Setup`], and checks
//! every call and completion against a naive model. [`workload`] drives one at random.
//! A [`cluster`] measures thousands of ranks instead. `docs/simulator.md` says how to run both.
#![forbid(unsafe_code)]

mod checker;
pub mod cluster;
pub mod fuzz;
mod memory;
mod network;
mod sabotage;
mod setup;
pub mod workload;
mod world;

pub use checker::Op;
pub use memory::Layout;
pub use network::{Tapped, Traffic};
pub use sabotage::Sabotage;
pub use setup::{Batches, Faults, GBIT, Merging, Rail, Setup, Shm};
pub use world::{Deed, Filter, Message, SWITCH, TIME_SLICE, WINDOW, World};

use std::time::Duration;

/// Microseconds.
pub const fn us(count: u64) -> Duration {
    Duration::from_micros(count)
}

/// Milliseconds.
pub const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// True with probability `share`.
fn chance(rng: &mut fastrand::Rng, share: f64) -> bool {
    share > 0.0 && rng.f64() < share
}

fn pick<T: Copy>(rng: &mut fastrand::Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// A span from zero to `most`.
fn up_to(rng: &mut fastrand::Rng, most: Duration) -> Duration {
    if most.is_zero() { most } else { Duration::from_nanos(rng.u64(..=most.as_nanos() as u64)) }
}
