//! Internal to emx, with no stable API: a seeded network and clock.
