//! `libmyriexpress`: the MX interface of `include/`, on emx's engine.

mod codes;
