//! What is particular to the BTL: Open MPI's own parameters, hosts without emx, and fault tolerance.

use emx_mpi_tests::{Hosts, LAUNCHER_SEGMENTS, Mpi, Ran, bounded, built, tests_on};

macro_rules! on_both_series {
    ($($test:ident)+) => {
        tests_on!(series_5, OpenMpi: $($test)+);
        tests_on!(series_4, DebianOpenMpi: $($test)+);
    };
}

on_both_series! {
    a_choice_of_another_network_is_overridden_aloud
    the_parameters_of_a_job_over_tcp_hold
    within_a_host_only_a_stream_of_large_messages_takes_emx
    large_messages_keep_their_connection
    overlapping_idups_take_turns
    a_round_of_progress_yields_and_polls_no_more_than_it_must
    a_host_without_emx_is_reached_by_tcp_unless_there_is_a_key
}

tests_on!(fault_tolerance, OpenMpi: a_revoked_communicator_ends_a_receive the_others_go_on_without_a_killed_rank);

/// ob1 ends a send on the receiver's word, which may come before the ack of its lent pages.
fn large_messages_keep_their_connection(mpi: &Mpi) -> Option<()> {
    let program = vec![mpi.compile("examples/mpi/pingpong.c").into(), "-t".into(), "0.5".into(), "1048576".into()];
    let ran = mpi.job_of(2, program).run(Some(&Hosts::new(&[])?));
    ran.check(ran.succeeded && ran.total("tcp_bytes_received") > ran.total("udp_bytes_received"), "TCP carries most");
    Some(())
}

fn overlapping_idups_take_turns(mpi: &Mpi) -> Option<()> {
    mpi.job(4, "idup").passes(Some(&Hosts::new(&[])?));
    Some(())
}

fn a_round_of_progress_yields_and_polls_no_more_than_it_must(mpi: &Mpi) -> Option<()> {
    let job = mpi.job(4, "rounds").with("EMX_WAIT", "sleep").with("OMPI_MCA_mpi_yield_when_idle", "1");
    job.passes(Some(&Hosts::new(&[])?));
    Some(())
}

fn a_choice_of_another_network_is_overridden_aloud(mpi: &Mpi) -> Option<()> {
    let hosts = Hosts::new(&[])?;
    let job = || mpi.job(2, "mixed_sizes 100").with("EMX_LINKS", "udp");
    job().after(&["--mca", "btl", "tcp,self"]).telling(&["using btl", "not \"tcp,self\""]).passes(Some(&hosts));
    // Only the rank can see this one.
    let hidden = ["sh", "-c", r#"OMPI_MCA_pml=cm exec "$0" "$@""#];
    job().after(&hidden).telling(&["using pml \"ob1\", not \"cm\""]).passes(Some(&hosts));
    assert!(hosts.tcp_segments() < LAUNCHER_SEGMENTS);
    Some(())
}

fn the_parameters_of_a_job_over_tcp_hold(mpi: &Mpi) -> Option<()> {
    let hosts = Hosts::new(&["--rails", "2"])?;
    let on_first = || -> u64 {
        let counts = hosts.on_both("cat /sys/class/net/eth0/statistics/rx_bytes");
        counts.iter().map(|count| count.trim().parse::<u64>().unwrap()).sum()
    };
    for (name, value) in [("btl_tcp_if_include", "198.18.1.0/24"), ("btl_tcp_if_exclude", "lo,eth0")] {
        let before = on_first();
        let ran = mpi.job(2, "mixed_sizes 300").after(&["--mca", name, value]).passes(Some(&hosts));
        ran.check(ran.total("bytes_received") > 5 << 20 && on_first() - before < 1 << 19, "eth0 is left alone");
    }
    // Each address is then fetched when it is needed.
    let on_demand = ["--mca", "pmix_base_async_modex", "1", "--mca", "pmix_base_collect_data", "0"];
    mpi.job(4, "collectives").after(&on_demand).passes(Some(&hosts));
    let limit = ["--mca", "btl_tcp_eager_limit", "400000"];
    mpi.job(2, "buffering 390000").after(&limit).passes(Some(&hosts));
    Some(())
}

fn within_a_host_only_a_stream_of_large_messages_takes_emx(mpi: &Mpi) -> Option<()> {
    // A rank that yields its core takes it for shared, and leaves even a stream to Open MPI.
    let job = |command| {
        let alone = mpi.job(2, command).with("EMX_WAIT", "spin").with("OMPI_MCA_mpi_yield_when_idle", "0");
        alone.with("OMPI_MCA_btl", "self,vader")
    };
    let ran = job("flood 1000 8").run(None);
    ran.check_passed(2);
    ran.check(ran.total("messages_received") < 10, "Open MPI's shared memory carries small messages");
    job("point_to_point").run(None).check_passed(2);
    job("mixed_sizes 200").run(None).check_passed(2);
    let ran = job("exchange 40 1000000").run(None);
    ran.check_passed(2);
    ran.check(ran.total("shm_bytes_received") < 1_000_000, "it carries an exchange of large ones");
    let ran = job("flood 40 1000000").passes(None);
    ran.check(ran.total("shm_bytes_received") > 30_000_000, "emx's carries a stream of them");
    Some(())
}

fn a_host_without_emx_is_reached_by_tcp_unless_there_is_a_key(mpi: &Mpi) -> Option<()> {
    let hosts = Hosts::new(&[])?;
    // Each host has a /dev/shm of its own, so emx is put where only the first can see it.
    let install = r#"cp -a "$0" "${0%/*}/libemx_fi.so" "${0%/*}/emx-openmpi" /dev/shm && exec /dev/shm/emx "$@""#;
    let job = |program| mpi.job(4, program).through(&["sh", "-c", install]);
    let ran = job("datatypes").run(Some(&hosts));
    ran.check_passed(4);
    ran.check_told(&["cannot be reached by emx, so TCP will serve"]);

    let key = format!("{}/key-{}-{:?}", env!("CARGO_TARGET_TMPDIR"), std::process::id(), mpi.kind);
    assert!(Ran::new(bounded(&built().emx).args(["keygen", &key])).succeeded);
    let ran = job("collectives").with("EMX_KEY_FILE", &key).run(Some(&hosts));
    std::fs::remove_file(key).unwrap();
    ran.check(!ran.succeeded && !ran.stdout.contains(" passed"), "with a key, the job fails");
    Some(())
}

fn a_revoked_communicator_ends_a_receive(mpi: &Mpi) -> Option<()> {
    let ran = mpi.job(2, "revoke").after(&["--with-ft", "ulfm"]).passes(Some(&Hosts::new(&[])?));
    ran.check(ran.total("bytes_received") >= 300_007, "emx carried the data");
    Some(())
}

fn the_others_go_on_without_a_killed_rank(mpi: &Mpi) -> Option<()> {
    let ran = mpi.job(4, "killed").after(&["--with-ft", "ulfm"]).run(Some(&Hosts::new(&[])?));
    ran.check(ran.stdout.matches(" passed").count() == 3, "the other ranks pass");
    ran.check_used_emx(3);
    Some(())
}
