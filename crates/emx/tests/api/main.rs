//! The public API, on each link.

mod active;
mod damage;
mod dropping;
mod ending;
mod forgetting;
mod futures;
mod keys;
mod matching;
mod names;
mod remote;
mod requests;
#[path = "../support/mod.rs"]
mod support;
mod traffic;
