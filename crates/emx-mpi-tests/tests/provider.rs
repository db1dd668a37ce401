//! The provider through real libfabric: the cases in c/provider, on libfabric 1 and 2.

use std::path::PathBuf;
use std::process::Command;

use emx_mpi_tests::{Hosts, Kind, Mpi, Ran, bounded, built, compile, outer_cores, repository, skip};

/// `ECONNREFUSED`
const REFUSED: i32 = 111;

/// What emx must say on stderr in the cases where something goes wrong.
const TOLD: &[(&str, &[&str])] = &[
    ("a_setting_has_a_second_name_as_a_parameter", &["FI_EMX_WAIT", "forever"]),
    ("a_service_that_nobody_listens_on_fails_its_insertion", &["127.0.0.1"]),
    ("a_bad_setting_fails_the_endpoint", &["EMX_WAIT", "forever", "spin"]),
    ("a_damaged_address_is_refused_and_the_others_go_in", &["address", "damaged"]),
    ("an_inject_that_is_lost_leaves_an_error_entry", &["before all its messages were delivered"]),
    ("an_unreachable_peer_fails_sends_and_probes_with_a_reason", &["127.0.0.1"]),
];

fn conformance_program() -> Option<PathBuf> {
    let probe = "echo '#include <rdma/fabric.h>' | cc -E - >/dev/null";
    if !Ran::new(bounded("sh").args(["-c", probe])).succeeded {
        return skip("there is no C compiler, or no libfabric headers (Debian: libfabric-dev)");
    }
    let source = |name| repository(&format!("crates/emx-mpi-tests/c/provider/{name}.c"));
    let sources =
        ["atomics", "descriptors", "harness", "names", "objects", "queues", "rma", "tagged", "threads", "untagged"]
            .map(source);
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
fn conforms_with_a_packet_core() {
    let [_, last] = outer_cores();
    conforms(&[("EMX_PROGRESS", format!("core:{last}").into())], "passed");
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

/// `None` where the test must be skipped.
fn tools(names: &[&str]) -> Option<()> {
    let found = names.iter().all(|tool| Ran::new(bounded("which").arg(tool)).succeeded);
    if found { Some(()) } else { skip(&format!("it needs {names:?} (Debian: strace, libfabric-bin)")) }
}

#[test]
fn fi_info_describes_every_setting() {
    let Some(()) = tools(&["fi_info"]) else { return };
    let ran = Ran::new(with_provider("fi_info").arg("-e"));
    let help = Ran::new(bounded(&built().emx).arg("--help")).stdout;
    let names: Vec<&str> = help
        .lines()
        .filter_map(|line| line.split_whitespace().next().filter(|word| word.starts_with("EMX_")))
        .collect();
    assert!(names.contains(&"EMX_LINKS"), "{help}");
    for name in names.into_iter().chain(["EMX_EARLY_SENDS"]) {
        ran.check(ran.stdout.contains(&format!("# FI_{name}: String\n# emx: ")), name);
    }
}

#[test]
fn libfabrics_log_has_refusals_endpoints_and_errors() {
    let (Some(()), Some(program)) = (tools(&["fi_info"]), conformance_program()) else { return };
    let logs = |ran: &Ran, level: &str, text: &str| {
        let ours = |line: &&str| line.starts_with("libfabric:") && line.contains(":emx:") && line.contains(level);
        ran.check(ran.stderr.lines().filter(ours).any(|line| line.contains(text)), text);
    };
    let ran = Ran::new(with_provider("fi_info").args(["-t", "FI_EP_MSG"]).env("FI_LOG_LEVEL", "info"));
    logs(&ran, "<info>", "another type of endpoint than FI_EP_RDM");
    let ran = Ran::new(with_provider(program).arg("a_bad_setting_fails_the_endpoint").env("FI_LOG_LEVEL", "info"));
    logs(&ran, "<info>", "opened an endpoint");
    logs(&ran, "<warn>", "EMX_WAIT");
    logs(&ran, "<info>", "closed endpoint");
}

#[test]
fn fi_pingpong_checks_its_data_between_two_hosts() {
    let Some(hosts) = tools(&["fi_pingpong"]).and_then(|()| Hosts::new(&[])) else { return };
    let pingpong = |host: &str, script: &str| {
        let mut command = hosts.on(host);
        command.env("FI_PROVIDER_PATH", &built().folder).env("EMX_STATS", "1");
        Ran::new(command.args(["sh", "-c", script, "sh", "fi_pingpong", "-p", "emx", "-e", "rdm", "-c", "-I", "5"]))
    };
    // The client does not wait for the server to listen, and its status is then the error's number.
    let client = format!("until \"$@\" 198.18.0.1; s=$?; [ $s != {REFUSED} ]; do sleep 0.1; done; exit $s");
    let ran = std::thread::scope(|scope| {
        let server = scope.spawn(|| pingpong("a", "exec \"$@\""));
        [pingpong("b", &client), server.join().unwrap()]
    });
    for ran in ran {
        ran.check(ran.succeeded && ran.stdout.lines().any(|line| line.starts_with("1m ")), "every size is done");
    }
    assert!(hosts.bytes_crossed() > 10 << 20);
}

#[test]
fn loading_and_asking_open_nothing() {
    let Some(()) = tools(&["strace", "fi_info"]) else { return };
    let ran = Ran::new(with_provider("strace").args(["-f", "-e", "trace=%network,%process,%file", "fi_info"]));
    ran.check(ran.succeeded && ran.stdout.contains("provider: emx"), "fi_info lists the provider");
    // libfabric loads us after its own providers, which do open sockets.
    let since_loading = ran.stderr.split_once("libemx_fi.so").map(|(_, calls)| calls);
    let opens =
        |calls: &str| ["socket(AF_INET", "socket(AF_PACKET", "bind(", "clone"].iter().any(|call| calls.contains(call));
    ran.check(since_loading.is_some_and(|calls| !opens(calls)), "no socket or thread is made");
}
