//! Raw frames for ordinary users, between two network namespaces of each test's own.

mod guards;
mod hosts;
mod service;
