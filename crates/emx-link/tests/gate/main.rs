//! Raw frames for ordinary users, between two network namespaces of each test's own.

#[path = "../common/mod.rs"]
mod common;
mod guards;
mod hosts;
mod service;
