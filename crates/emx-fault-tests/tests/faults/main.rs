//! The faults of docs/faults.md, between two network namespaces. They need root.
//!
//! A test is a script. It breaks the network, and gives orders to ranks: processes on the two
//! hosts, each with an endpoint of the public API. Bounds are generous, so that a loaded machine
//! meets them; `--nocapture` shows what was measured.

mod addresses;
mod admission;
mod confinement;
mod filters;
mod flows;
mod guest;
mod limits;
mod names;
mod network;
mod peers;
mod processes;
mod rank;
mod streams;

/// The faults in which a packet core has a part: peers that die, links that die, and processes that end.
#[test]
fn the_same_holds_with_a_packet_core() {
    let links = ["filters::a_link_that_dies", "addresses::a_link_that_comes_up", "names::hosts_with_no_ip_address"];
    emx_testkit::rerun_with_packet_core(&[&["peers::", "processes::"][..], &links].concat());
}
