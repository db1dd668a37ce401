//! The Open MPI plug-in: a byte transfer layer (BTL) under `pml/ob1`, for Open MPI 4.1 and 5.0.
//!
//! Matching, datatypes, collectives and fault tolerance stay Open MPI's own code, the same as over TCP.
//!
//! | Module | Job |
//! |---|---|
//! | `abi` | Open MPI's structs and constants |
//! | `host` | The Open MPI that loaded us: its symbols, lists, parameters, modex and requests |
//! | `btl` | Carrying fragments, large messages and one-sided calls |
//! | `idup` | Keeping Open MPI's `MPI_Comm_idup` from racing with itself |
//! | `selection` | Which of Open MPI's components a rank may use |
//! | `component` | What Open MPI loads and calls first |
//!
//! Open MPI is never called back while the endpoint's lock is held, since its callbacks send and make progress.
//! Every `unsafe extern "C"` function here asks of its caller what `btl.h` asks for the call of that name.

mod abi;
mod btl;
mod component;
mod host;
mod idup;
mod selection;

pub use component::replaces_btl_ofi;

/// Ends the rank, and with it the job.
fn fail(why: impl std::fmt::Display) -> ! {
    emx_core::say(&why.to_string());
    // Open MPI 5's launcher can hang if it kills a rank that is just connecting to it, so the others get time for that.
    std::thread::sleep(std::time::Duration::from_secs(1));
    std::process::exit(1)
}
