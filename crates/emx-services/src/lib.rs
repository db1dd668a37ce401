//! The examples, tests and benchmark of emx that need tokio, which the `emx` crate itself does without.
