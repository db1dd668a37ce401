//! Internal to emx, with no stable API: Linux's sockets, rings and shared memory.
//!
//! This crate moves packets of bytes and knows nothing of what they mean. Each link opens as a
//! receiving and a sending half, so that a packet can be answered while it is still held. Sending
//! and receiving never block and allocate nothing, and every descriptor is close-on-exec.

pub mod device;
pub mod imports;
pub mod interfaces;
pub mod local;
pub mod mailbox;
pub mod raw;
pub mod shm;
mod sockaddr;
pub mod sys;
pub mod tcp;
pub mod udp;
pub mod unix;
pub mod wait;
