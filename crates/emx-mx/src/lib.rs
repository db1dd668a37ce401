//! `libmyriexpress`: the MX interface of `include/`, on emx's engine.
//!
//! | Module | Job |
//! |---|---|
//! | `abi`, `codes`, `fault` | MX's types and codes, and errors on their way to a handler |
//! | `library`, `boards`, `info` | the calls that need no endpoint |
//! | `endpoint` | opening, closing, polling and waiting |
//! | `peers`, `connect` | addresses, and getting them |
//! | `requests`, `post`, `completion`, `collect` | a request's life |
//! | `unexpected` | the handler for messages that match nothing |
//!
//! All of an endpoint's state lives under the engine's one lock, and no handler runs while that is
//! held. Every exported function asks of its caller what the headers ask. Pointers from C arrive as
//! types that nothing else can make, so the functions themselves are safe code.

mod abi;
mod boards;
mod codes;
mod collect;
mod completion;
mod connect;
mod endpoint;
mod fault;
mod info;
mod library;
mod peers;
mod post;
mod requests;
mod unexpected;
