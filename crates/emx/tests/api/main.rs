//! The public API, on each link.

mod active;
mod damage;
mod dropping;
mod ending;
mod forgetting;
mod futures;
mod keys;
mod matching;
mod names;
mod remote;
mod requests;
#[path = "../support/mod.rs"]
mod support;
mod traffic;

/// A packet core does the same on every link, so one link is enough. Its queue is not the link, and only a flush waits
/// for that. A forked child has no packet core.
#[test]
fn the_same_holds_with_a_packet_core() {
    let skipped = ["::raw", "::shm", "blocking_sends_outlive", "a_forked_child", "with_a_packet_core"];
    emx_testkit::rerun_with_packet_core(skipped.map(|filter| ["--skip", filter]).as_flattened());
}
