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

#[test]
fn the_same_holds_with_a_packet_core() {
    let other_links = ["::raw", "::shm"];
    // A packet core's queue is not the link, and a forked child has no packet core.
    let differ = ["blocking_sends_outlive", "a_forked_child"];
    let slow = ["many_clients_that_come", "a_handler_that_never_comes", "an_unknown_handler", "an_idle_caller"];
    let skipped = [&other_links[..], &differ, &slow].concat();
    emx_testkit::rerun_with_packet_core(&skipped.iter().flat_map(|filter| ["--skip", filter]).collect::<Vec<_>>());
}
