//! The libfabric provider of emx.
