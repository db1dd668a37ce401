//! Small versions of the clusters of docs/performance.md.

use emx_sim::cluster::{Cluster, Figures, Program, Spec, cases};
use emx_sim::{GBIT, us};

use super::*;

/// The figures of a second run, between ranks that have met.
fn again(spec: Spec, program: &Program) -> Figures {
    let mut cluster = Cluster::new(spec);
    println!("first: {}", cluster.run(program));
    let figures = cluster.run(program);
    println!("again: {figures}");
    figures
}

#[test]
fn senders_take_turns_and_fill_the_link_of_an_ordinary_socket() {
    let spec = Spec::new(96, 1);
    let figures = again(spec, &Program::incast(&spec, MIB));
    assert!(figures.share() > 0.9 && figures.resent < 0.01);
}

#[test]
fn no_sender_is_left_waiting_when_the_word_of_its_turn_is_lost() {
    let spec = Spec { loss: 0.03, ..Spec::new(64, 1) };
    assert!(again(spec, &Program::incast(&spec, 64 * KIB)).took < ms(40));
}

#[test]
fn an_all_to_all_takes_most_of_the_links_and_resends_little() {
    let spec = Spec { rate: 10 * GBIT, per_leaf: 4, ..Spec::new(8, 8) };
    let figures = again(spec, &Program::all_to_all(&spec, 64 * KIB));
    assert!(figures.share() > 0.78 && figures.resent < 0.01);
}

#[test]
fn a_stream_fills_a_path_that_holds_six_times_what_the_socket_does() {
    let spec = cases::long_fat_pipe();
    let figures = again(spec, &cases::stream(&spec, 256));
    assert!(figures.share() > 0.85 && figures.socket_drops == 0);
}

#[test]
fn a_slow_reader_is_not_overrun_at_any_charge_for_a_frame() {
    for charge in [2048, 4096] {
        let spec = Spec { charge, per_kib_read: us(1), ..cases::pair(25, us(30)) };
        assert_eq!(again(spec, &cases::stream(&spec, 16)).socket_drops, 0);
    }
}

#[test]
fn bulk_delays_a_small_message_by_little_more_than_the_queues() {
    let spec = Spec::new(4, 2);
    let idle = again(spec, &cases::pings(&spec, 1)).p99.unwrap();
    let busy = again(spec, &cases::pings_among_bulk(&spec, 1));
    assert!(busy.share() > 0.75 && busy.p99.unwrap() < 3 * idle + busy.queue);
}

#[test]
fn the_ranks_of_full_hosts_do_not_overflow_a_shallow_switch_together() {
    let spec = Spec { buffer: 2 * MIB, ..Spec::new(9, 16) };
    let figures = again(spec, &Program::halo(&spec, [3, 3, 16], 64 * KIB));
    assert!(figures.share() > 0.7 && figures.resent < 0.01);
}

#[test]
fn a_halo_and_an_allreduce_lose_nothing() {
    let spec = Spec::new(32, 2);
    let halo = again(spec, &Program::halo(&spec, [4, 4, 4], 16 * KIB));
    let allreduce = again(spec, &Program::allreduce(&spec, 8));
    assert!(halo.resent == 0.0 && allreduce.resent == 0.0 && allreduce.took < us(5 * 40));
}
