//! The emx command.

fn main() {}
