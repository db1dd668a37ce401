//! The endpoint's lock, and every way to wait for the endpoint.
//!
//! Imports point down this table.
//!
//! | Modules | Job |
//! |---|---|
//! | `standby` | The thread that makes progress while the application is away |
//! | `blocking`, `tasks`, `event_loop` | How a thread, a future and a caller's own event loop wait |
//! | `lock` | The lock, whose holder wakes sleepers before it lets go |
//! | `waiters`, `spin` | Who must be woken, and when to stop spinning. They do no I/O |
//! | `descriptor`, `hold`, `hook` | What an event loop sleeps on, and two timers of the standby thread |

mod blocking;
mod descriptor;
mod event_loop;
mod hold;
mod hook;
mod lock;
mod spin;
pub(crate) mod standby;
mod tasks;
#[cfg(test)]
mod tests;
mod waiters;

pub(crate) use blocking::wait_any;
pub use lock::Guard;
pub(crate) use lock::Shared;
pub use spin::Spin;
