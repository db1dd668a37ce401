//! A panic in emx ends the process. Going on could touch memory that unwinding has freed, or leave calls waiting for ever.

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::output::say;

pub(crate) fn abort(what: &str) -> ! {
    say(&format!("{what} has panicked, which is a bug in emx; aborting"));
    std::process::abort()
}

/// Runs the body of a thread that the endpoint cannot do without.
pub(crate) fn abort_on_panic(thread: &str, body: impl FnOnce()) {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|_| abort(thread));
}
