//! The public API, on each link.

mod damage;
mod ending;
mod keys;
mod matching;
mod remote;
mod requests;
#[path = "../support/mod.rs"]
mod support;
mod traffic;
