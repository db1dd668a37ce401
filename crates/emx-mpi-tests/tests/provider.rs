//! The provider through real libfabric: the cases in c/provider, on libfabric 1 and 2.

use std::path::PathBuf;
use std::process::Command;

use emx_mpi_tests::{Kind, Mpi, Ran, bounded, built, compile, repository, skip};

/// What emx must say on stderr in the cases where something goes wrong.
const TOLD: [(&str, &[&str]); 3] = [
    ("a_bad_setting_fails_the_endpoint", &["EMX_WAIT", "forever", "spin"]),
    ("a_damaged_address_is_refused_and_the_others_go_in", &["address", "damaged"]),
    ("an_unreachable_peer_fails_sends_and_probes_with_a_reason", &["127.0.0.1"]),
];

fn conformance_program() -> Option<PathBuf> {
    let probe = "echo '#include <rdma/fabric.h>' | cc -E - >/dev/null";
    if !Ran::new(bounded("sh").args(["-c", probe])).succeeded {
        return skip("there is no C compiler, or no libfabric headers (Debian: libfabric-dev)");
    }
    let source = |name| repository(&format!("crates/emx-mpi-tests/c/provider/{name}.c"));
    let sources = ["harness", "objects", "queues", "tagged", "untagged"].map(source);
    Some(compile("conformance", &sources, &["-lfabric".into()]))
}

fn with_provider(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = bounded(program);
    command.env("FI_PROVIDER_PATH", &built().folder).env("FI_PROVIDER", "emx").env("EMX_INTERFACES", "lo");
    command
}

/// Each case has a process of its own.
fn conforms(environment: &[(&str, PathBuf)], passed: &str) {
    let Some(program) = conformance_program() else { return };
    let cases = Ran::new(&mut bounded(&program)).stdout;
    assert!(TOLD.iter().all(|(name, _)| cases.lines().any(|case| case == *name)), "{cases}");
    for case in cases.lines() {
        let ran = Ran::new(with_provider(&program).arg(case).envs(environment.iter().cloned()));
        ran.check(ran.succeeded && ran.stdout.starts_with(passed), passed);
        TOLD.iter().filter(|(name, _)| *name == case).for_each(|(_, words)| ran.check_told(words));
    }
}

#[test]
fn conforms_on_the_systems_libfabric() {
    conforms(&[], "passed");
}

#[test]
fn conforms_on_libfabric_2_over_udp() {
    let Some(mpi) = Mpi::find(Kind::Mpich) else { return };
    let library = mpi.prefix.join("lib/libfabric.so.1");
    if !library.exists() {
        skip::<()>("MPICH's prefix has no libfabric of its own");
        return;
    }
    conforms(&[("LD_PRELOAD", library), ("EMX_LINKS", "udp".into())], "passed on libfabric 2.");
}

#[test]
fn loading_and_asking_open_nothing() {
    if !["strace", "fi_info"].iter().all(|tool| Ran::new(bounded("which").arg(tool)).succeeded) {
        skip::<()>("it needs strace and fi_info (Debian: strace, libfabric-bin)");
        return;
    }
    let ran = Ran::new(with_provider("strace").args(["-f", "-e", "trace=%network,%process,%file", "fi_info"]));
    ran.check(ran.succeeded && ran.stdout.contains("provider: emx"), "fi_info lists the provider");
    // libfabric loads us after its own providers, which do open sockets.
    let since_loading = ran.stderr.split_once("libemx_fi.so").map(|(_, calls)| calls);
    let opens =
        |calls: &str| ["socket(AF_INET", "socket(AF_PACKET", "bind(", "clone"].iter().any(|call| calls.contains(call));
    ran.check(since_loading.is_some_and(|calls| !opens(calls)), "no socket or thread is made");
}
