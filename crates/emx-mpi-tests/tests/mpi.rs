//! Stock MPIs over emx, started by `emx run`: on this host, and as root between two namespaces.

use emx_mpi_tests::{Hosts, Kind, LAUNCHER_SEGMENTS, Mpi, Ran, bounded, built, tests_on};

macro_rules! on_all_mpis {
    ($($test:ident)+) => {
        tests_on!(mpich, Mpich: $($test)+);
        tests_on!(open_mpi, OpenMpi: $($test)+);
        tests_on!(debian_open_mpi, DebianOpenMpi: $($test)+);
    };
}

on_all_mpis! {
    one_host_collectives
    two_hosts_point_to_point_and_collectives
    two_hosts_floods_and_an_early_finish
    two_hosts_ranks_finish_with_loose_ends
    two_hosts_mixed_sizes_with_loss
    two_hosts_one_sided_calls_never_use_tcp
    two_hosts_threads_datatypes_and_buffering
    two_hosts_a_library_that_uses_mpi_is_unloaded
}

macro_rules! on_version_5 {
    ($($test:ident)+) => {
        tests_on!(mpich_5, Mpich: $($test)+);
        tests_on!(open_mpi_5, OpenMpi: $($test)+);
    };
}

on_version_5! {
    one_host_point_to_point
    one_host_floods
    one_host_threads_and_an_early_finish
    one_host_bad_setting
    one_host_example
    one_host_with_a_key
    two_hosts_mixed_sizes
    two_hosts_a_session
    two_hosts_a_stopped_rank_is_waited_for
    two_hosts_unreachable_peer
}

tests_on!(mpich_alone, Mpich: two_hosts_spawn_and_connect two_hosts_provider_missing_on_one);
tests_on!(debian_open_mpi_alone, DebianOpenMpi: two_hosts_spawn_and_connect);
// Open MPI 5.0.11's launcher corrupts its own heap when a spawn or a connect spans hosts, also over TCP.
tests_on!(open_mpi_alone, OpenMpi: one_host_spawn_and_connect);

fn one_host_point_to_point(mpi: &Mpi) -> Option<()> {
    let ran = mpi.job(2, "point_to_point").passes(None);
    ran.check(ran.total("shm_bytes_received") > ran.total("udp_bytes_received"), "shared memory carries it");
    mpi.job(4, "point_to_point").passes(None);
    let ran = mpi.job(2, "point_to_point").with("EMX_LINKS", "udp").passes(None);
    ran.check(ran.total("shm_bytes_received") == 0, "EMX_LINKS is obeyed");
    Some(())
}

fn one_host_collectives(mpi: &Mpi) -> Option<()> {
    mpi.job(2, "collectives").passes(None);
    mpi.job(4, "collectives").passes(None);
    Some(())
}

fn floods(mpi: &Mpi, hosts: Option<&Hosts>) {
    mpi.job(2, "flood 100000 8").passes(hosts);
    // Far more than both ends together may hold.
    mpi.job(2, "flood 2000 8000").with("EMX_UNEXPECTED_MAX", "1048576").passes(hosts);
}

fn one_host_floods(mpi: &Mpi) -> Option<()> {
    floods(mpi, None);
    Some(())
}

fn one_host_threads_and_an_early_finish(mpi: &Mpi) -> Option<()> {
    mpi.job(2, "threads").passes(None);
    mpi.job(2, "early_finish").passes(None);
    Some(())
}

/// It is set where `emx run` cannot see it, so the rank must speak.
fn one_host_bad_setting(mpi: &Mpi) -> Option<()> {
    let ran = mpi.job(2, "collectives").after(&["env", "EMX_LINKS=pigeon"]).run(None);
    ran.check(!ran.succeeded, "the job fails");
    ran.check_told(&["EMX_LINKS", "pigeon", "udp"]);
    Some(())
}

fn one_host_with_a_key(mpi: &Mpi) -> Option<()> {
    let file: &str = format!("{}/key-{}-{:?}", env!("CARGO_TARGET_TMPDIR"), std::process::id(), mpi.kind).leak();
    let ran = Ran::new(bounded(&built().emx).arg("keygen").arg(file));
    ran.check(ran.succeeded, "a key is made");
    let job = || mpi.job(2, "point_to_point").with("EMX_LINKS", "udp").with("EMX_KEY_FILE", file);
    job().passes(None);

    let second_lacks_it = r#"[ "${PMI_RANK:-$PMIX_RANK}" = 0 ] || export EMX_KEY_FILE=none; exec "$0""#;
    let ran = job().after(&["sh", "-c", second_lacks_it]).run(None);
    std::fs::remove_file(file).expect("it was made");
    ran.check(!ran.succeeded, "the job fails");
    ran.check_told(&["key, and this endpoint has", "EMX_KEY_FILE"]);
    Some(())
}

fn one_host_example(mpi: &Mpi) -> Option<()> {
    let program = mpi.compile("examples/mpi/pingpong.c");
    let ran = mpi.job_of(2, vec![program.clone().into(), "-t".into(), "0.01".into()]).run(None);
    let rows = ran.stdout.lines().filter(|line| line.split_whitespace().all(|word| word.parse::<f64>().is_ok()));
    ran.check(ran.succeeded && rows.count() >= 8 && ran.total("bytes_received") > 4 << 20, "it prints its table");

    // With no launcher it is a job of one rank, which is too few.
    let mut direct = bounded(&built().emx);
    let ran = Ran::new(direct.arg("run").arg(program).env("EMX_INTERFACES", "lo").env("EMX_STATS", "1"));
    ran.check(ran.stderr.contains("two ranks") && ran.stats().count() > 0, "started directly, it opens an endpoint");
    Some(())
}

fn two_hosts_point_to_point_and_collectives(mpi: &Mpi) -> Option<()> {
    let hosts = Hosts::new(&[])?;
    for ranks in [2, 4] {
        mpi.job(ranks, "point_to_point").passes(Some(&hosts));
        mpi.job(ranks, "collectives").passes(Some(&hosts));
    }
    Some(())
}

fn two_hosts_floods_and_an_early_finish(mpi: &Mpi) -> Option<()> {
    let hosts = Hosts::new(&[])?;
    floods(mpi, Some(&hosts));
    mpi.job(2, "early_finish").passes(Some(&hosts));
    Some(())
}

fn two_hosts_ranks_finish_with_loose_ends(mpi: &Mpi) -> Option<()> {
    let hosts = Hosts::new(&[])?;
    for case in ["receives", "send", "unreceived", "last", "overtaken"] {
        mpi.job(2, &format!("loose_ends {case}")).passes(Some(&hosts));
    }
    Some(())
}

/// The bytes that came by emx's network links.
fn carried(ran: &Ran) -> u64 {
    ["udp", "tcp", "raw"].iter().map(|link| ran.total(&format!("{link}_bytes_received"))).sum()
}

/// Every byte is right, and emx, the interfaces and TCP agree on who carried it.
fn mixed_sizes(mpi: &Mpi, hosts: &Hosts, udp_only: bool) -> Ran {
    let (bytes_before, segments_before) = (hosts.bytes_crossed(), hosts.tcp_segments());
    let job = mpi.job(2, "mixed_sizes 600");
    let ran = if udp_only { job.with("EMX_LINKS", "udp") } else { job }.passes(Some(hosts));
    let (crossed, segments) = (hosts.bytes_crossed() - bytes_before, hosts.tcp_segments() - segments_before);

    let checked: u64 = ran.stdout.lines().filter_map(|line| line.strip_prefix("received ")?.parse::<u64>().ok()).sum();
    let carried = carried(&ran);
    ran.check(checked > 20 << 20 && ran.total("bytes_received") >= checked, "emx delivered all that was checked");
    ran.check(carried >= checked && ran.total("shm_bytes_received") == 0, "it came by the network links");
    ran.check(crossed >= carried, &format!("the interfaces saw it, with {crossed} bytes"));
    ran.check_no_other_tcp(segments);
    ran.check(
        !udp_only || ran.total("raw_bytes_sent") + ran.total("tcp_bytes_sent") == 0,
        "EMX_LINKS reaches both hosts",
    );
    ran
}

fn two_hosts_mixed_sizes(mpi: &Mpi) -> Option<()> {
    let hosts = Hosts::new(&[])?;
    mixed_sizes(mpi, &hosts, true);
    mixed_sizes(mpi, &hosts, false);
    // A job starts on UDP while the rings come up, so it takes a slow one to show raw frames.
    let program = mpi.compile("examples/mpi/pingpong.c");
    let ran = mpi.job_of(2, vec![program.into(), "-t".into(), "1".into(), "8".into()]).run(Some(&hosts));
    ran.check(ran.succeeded && ran.total("raw_bytes_received") > 0, "small messages go in raw frames");
    Some(())
}

fn two_hosts_mixed_sizes_with_loss(mpi: &Mpi) -> Option<()> {
    let hosts = Hosts::new(&["--loss", "5"])?;
    for udp_only in [true, false] {
        let ran = mixed_sizes(mpi, &hosts, udp_only);
        ran.check(ran.total("resends") > 100, "frames were lost");
    }
    mpi.job(4, "point_to_point").passes(Some(&hosts));
    Some(())
}

/// Open MPI 4 builds them from messages, so they need the target's help. The others use remote memory.
fn two_hosts_one_sided_calls_never_use_tcp(mpi: &Mpi) -> Option<()> {
    let is_native = mpi.kind != Kind::DebianOpenMpi;
    for (ranks, loss) in [(2, "2"), (4, "0")] {
        let hosts = Hosts::new(&["--loss", loss, "--no-offloads"])?;
        let job = mpi.job(ranks, if is_native { "one_sided busy" } else { "one_sided" });
        let ran = job.passes(Some(&hosts));
        let moved: u64 = ran.stdout.lines().filter_map(|line| line.strip_prefix("moved ")?.parse::<u64>().ok()).sum();
        ran.check(moved > 10 << 20 && carried(&ran) >= moved, "emx's network links carried every put and get");
        let (made, served) = (ran.total("accesses_made"), ran.total("accesses_served"));
        ran.check(!is_native || made.min(served) >= 20 * ranks as u64, "they were accesses to remote memory");
        ran.check_no_other_tcp(hosts.tcp_segments());
    }
    Some(())
}

fn two_hosts_threads_datatypes_and_buffering(mpi: &Mpi) -> Option<()> {
    let hosts = Hosts::new(&[])?;
    for job in [
        mpi.job(2, "threads"),
        mpi.job(4, "datatypes").with("EMX_UNEXPECTED_MAX", "1048576"),
        // Open MPI's TCP buffers no more. MPICH's does, and has a test of its own.
        mpi.job(2, "buffering 65000"),
    ] {
        let before = hosts.tcp_segments();
        job.passes(Some(&hosts)).check_no_other_tcp(hosts.tcp_segments() - before);
    }
    Some(())
}

fn two_hosts_a_library_that_uses_mpi_is_unloaded(mpi: &Mpi) -> Option<()> {
    let (hosts, source) = (Hosts::new(&[])?, "crates/emx-mpi-tests/c/mpi/plugin.c");
    let loader = mpi.compile_with(source, &[]);
    let library = mpi.compile_with(source, &["-DPLUGIN", "-shared", "-fPIC"]);
    mpi.job_of(2, vec![loader.into(), library.into()]).passes(Some(&hosts));
    Some(())
}

fn two_hosts_a_session(mpi: &Mpi) -> Option<()> {
    mpi.job(2, "sessions").passes(Some(&Hosts::new(&[])?));
    Some(())
}

fn two_hosts_a_stopped_rank_is_waited_for(mpi: &Mpi) -> Option<()> {
    let hosts = Hosts::new(&[])?;
    mpi.job(2, "stopped 2").passes(Some(&hosts));
    let ran = mpi.job(2, "stopped 20").with("EMX_PEER_TIMEOUT", "1").run(Some(&hosts));
    ran.check(!ran.succeeded, "with a timeout, the job fails");
    ran.check_told(&["198.18.0.2"]);
    Some(())
}

fn spawn_and_connect(mpi: &Mpi, hosts: Option<&Hosts>) {
    let mut job = mpi.job(2, "spawn");
    job.children = 1;
    let ran = job.passes(hosts);
    ran.check(ran.total("bytes_received") >= 6 * 300_007, "emx carried the data, the child's too");
}

fn one_host_spawn_and_connect(mpi: &Mpi) -> Option<()> {
    spawn_and_connect(mpi, None);
    Some(())
}

fn two_hosts_spawn_and_connect(mpi: &Mpi) -> Option<()> {
    spawn_and_connect(mpi, Some(&Hosts::new(&[])?));
    Some(())
}

fn two_hosts_unreachable_peer(mpi: &Mpi) -> Option<()> {
    let hosts = Hosts::new(&[])?;
    hosts.on_both(
        "PATH=$PATH:/usr/sbin:/sbin; nft 'add table inet wall;
        add chain inet wall in { type filter hook input priority 0; }; add rule inet wall in meta l4proto udp drop'",
    );
    let ran = mpi.job(2, "collectives").with("EMX_LINKS", "udp").with("EMX_PEER_TIMEOUT", "1").run(Some(&hosts));
    ran.check(!ran.succeeded, "the job fails");
    ran.check_told(&["198.18.0."]);
    Some(())
}

fn two_hosts_provider_missing_on_one(mpi: &Mpi) -> Option<()> {
    let hosts = Hosts::new(&[])?;
    // Each host has a /dev/shm of its own, so emx is put where only the first can see it.
    let install = r#"cp "$0" "$(dirname "$0")/libemx_fi.so" /dev/shm && exec /dev/shm/emx "$@""#;
    let ran = mpi.job(2, "mixed_sizes 600").through(&["sh", "-c", install]).run(Some(&hosts));
    ran.check(!ran.succeeded && !ran.stdout.contains("received"), "the job fails");
    ran.check_told(&["host-b has no /dev/shm/libemx_fi.so"]);
    assert!(hosts.tcp_segments() < LAUNCHER_SEGMENTS);
    Some(())
}

#[test]
#[ignore = "bench/guest runs it"]
fn guest_two_nics() {
    let Some((mpi, hosts)) = Mpi::find(Kind::Mpich).zip(Hosts::new(&[])) else { return };
    let ran = mpi.job(2, "mixed_sizes 40").passes(Some(&hosts));
    ran.check(
        hosts.bytes_crossed() >= carried(&ran) && carried(&ran) >= ran.total("bytes_received"),
        "the NICs saw it",
    );
    ran.check(ran.total("dropped_corrupt") == 0, "nothing is damaged");
}

/// All collectives, through a switch whose ports delay, reorder and lose frames.
fn eight_hosts(kind: Kind) -> Option<()> {
    let (mpi, netem) = (Mpi::find(kind)?, "delay 200us 50us loss 0.5%");
    let hosts = Hosts::new(&["--switch", "8", "--no-offloads", "--netem", netem])?;
    let ran = mpi.job(8, "collectives").passes(Some(&hosts));
    let [resends, resent] = ["resends", "bytes_resent"].map(|name| ran.total(name));
    println!("{resends} resends, with {resent} of {} bytes", carried(&ran));
    ran.check(ran.total("shm_bytes_received") == 0 && resends > 0, "frames crossed the switch, and were lost");
    ran.check(resent < carried(&ran) / 5, "little is sent twice");
    Some(())
}

#[test]
#[ignore = "bench/guest runs it"]
fn guest_eight_hosts_under_mpich() {
    eight_hosts(Kind::Mpich);
}

#[test]
#[ignore = "bench/guest runs it"]
fn guest_eight_hosts_under_open_mpi() {
    eight_hosts(Kind::DebianOpenMpi);
}

#[test]
#[ignore = "bench/guest runs it"]
fn guest_driver_takes_the_doctors_advice() {
    let Some(hosts) = Hosts::new(&[]) else { return };
    let advice = || {
        let ran = Ran::new(hosts.on("a").arg(&built().emx).arg("doctor").env("PATH", "/usr/sbin:/usr/bin"));
        ran.check(ran.succeeded, "there is no problem");
        let commands = ran.stdout.lines().filter_map(|line| line.trim().strip_prefix("sudo ethtool "));
        commands.map(|command| format!("ethtool {command}\n")).collect::<String>()
    };
    hosts.on_both("ethtool -K eth0 gro off");
    let before = advice();
    assert!(before.contains("rx-gro on"), "{before}");
    hosts.on_both(&before);
    assert_eq!(advice(), "");
}
