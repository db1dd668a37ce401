//! Fast, reliable message passing over ordinary Ethernet.
//!
//! An [`Endpoint`] sends tagged messages to its peers. Each arrives once and whole, and those from one sender are
//! matched in the order sent. emx picks the [`Link`] by itself: shared memory inside a host, and UDP or raw
//! Ethernet frames between hosts.
//!
//! ```
//! use emx::Endpoint;
//!
//! # let open = || Endpoint::builder().interfaces("lo").open();
//! # /*
//! let (client, server) = (Endpoint::open()?, Endpoint::open()?);
//! # */ let (client, server) = (open()?, open()?);
//! // Between processes, pass the address as text or bytes, and as privately as a password.
//! let peer = client.add_peer(&server.address())?;
//!
//! let mut buffer = [0; 64];
//! client.send(peer, 1, "ping")?;
//! let ping = server.receive(1, &mut buffer)?;
//!
//! server.send(ping.peer(), 2, "pong")?;
//! let pong = client.receive((peer, 2), &mut buffer)?;
//! assert_eq!(&buffer[..pong.len()], b"pong");
//!
//! client.close()?;
//! # Ok::<(), emx::Error>(())
//! ```
//!
//! # Three forms of call
//!
//! | Form | Calls | The buffer |
//! |---|---|---|
//! | Blocking | [`Endpoint::send`], [`Endpoint::receive`] | is borrowed for the call |
//! | Owned | [`Endpoint::post_send`], [`Endpoint::post_receive`] | is held by the endpoint, and [`Request::wait`] gives it back |
//! | Scoped | [`Scope::post_send`], [`Scope::post_receive`] | is borrowed until [`Endpoint::scope`] returns |
//!
//! All three are safe whatever is dropped, forgotten or unwound. Each takes a buffer in one piece or several: see
//! [`SendBuffer`] and [`ReceiveBuffer`]. In the steady state, a small message in one piece allocates nothing.
//!
//! A blocking send is on the link when it returns. Posted sends that come back to back share packets, which is several
//! times faster for a stream of small messages. [`Endpoint::flush`] waits until the peers have all that was sent.
//!
//! A [`Selector`] says which messages a receive takes. [`Endpoint::probe`] and [`Endpoint::claim`] look before
//! receiving, and [`Endpoint::within`] puts a time limit on blocking calls.
//!
//! # Async
//!
//! A [`Request`] is a future, and so is a [`Call`]. They are `Send` and need no particular runtime, and dropping one
//! loses no message. [`Endpoint::descriptor`] serves a program that has an event loop of its own.
//!
//! ```
//! async fn echo(endpoint: &emx::Endpoint) -> emx::Result<()> {
//!     loop {
//!         let (result, mut buffer) = endpoint.post_receive(1, vec![0; 1024]).await;
//!         let envelope = result?;
//!         buffer.truncate(envelope.len());
//!         endpoint.post_send(envelope.peer(), 2, buffer).await.0?;
//!     }
//! }
//! ```
//!
//! # Active messages
//!
//! [`Endpoint::register`] names a handler, which runs when a message for it arrives. [`Endpoint::call`] sends one and
//! waits for the reply, with a deadline. A peer's messages run in the order sent, and what they can make a server hold is
//! bounded: see [`Endpoint::limit_requests`].
//!
//! # Remote memory
//!
//! A [`Window`] opens bytes to peers, who put, get and apply atomics through a [`Remote`] while its owner does
//! anything else.
//!
//! # Names
//!
//! A server can [listen](Builder::listen) under a number and a service id. Its user's clients then
//! [`connect`](Endpoint::connect) to it by its host's name, and no address needs to be handed round.
//!
//! # Threads and progress
//!
//! Any number of threads may use an endpoint at once. They share its one lock, so threads that are all busy with
//! messages are faster with an endpoint each. A thread that waits does the endpoint's work. When none does, a
//! standby thread takes over, so that transfers go on while the program computes.
//!
//! # Lost peers
//!
//! When a peer closes, or stays silent for [`Builder::peer_timeout`], the sends to it fail, and so do the receives
//! and probes that name it. A receive from any peer goes on waiting.
//!
//! # Settings
//!
//! [`Endpoint::open`] reads the `EMX_*` environment variables, which `emx --help` lists. [`Builder`] overrides them.

mod active;
mod address;
mod blocking;
mod buffer;
mod builder;
mod counters;
mod descriptor;
mod endpoint;
mod error;
mod flush;
mod message;
mod names;
mod operation;
mod probe;
mod remote;
mod request;
mod returned;
mod scope;
mod table;
mod tasks;
mod window;

pub use active::{Call, Message, Responder};
pub use address::Address;
pub use blocking::Within;
pub use buffer::{ReceiveBuffer, SendBuffer};
pub use builder::{Builder, Link, LogLevel, Wait};
pub use counters::Counters;
pub use descriptor::Descriptor;
pub use endpoint::Endpoint;
pub use error::{Error, ErrorKind, Result};
pub use message::{Envelope, Peer, Selector};
pub use names::Name;
pub use probe::Claim;
pub use remote::{Atomic, Number, Remote};
pub use request::Request;
pub use scope::Scope;
pub use window::Window;

#[cfg(doctest)]
#[doc = include_str!("../tests/compile_fail.md")]
struct CompileFail;
