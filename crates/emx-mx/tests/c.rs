//! Builds the C programs in `c/` against the libraries, and runs them.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use emx_mpi_tests::{built, compile};
use emx_testkit::{AS_NOBODY, Hosts, Ran, bounded, last_core, repository, skip};

const CASE_FILES: [&str; 5] = ["library.c", "messages.c", "peers.c", "requests.c", "unexpected.c"];

fn here(path: &str) -> PathBuf {
    repository("crates/emx-mx").join(path)
}

fn read(path: &str) -> String {
    std::fs::read_to_string(here(path)).expect("the file is in the repository")
}

fn output(command: &mut Command) -> String {
    let ran = Ran::new(command);
    ran.check(ran.succeeded, "it succeeds");
    ran.stdout
}

/// `libopen-mx.so.0`, as it is installed.
fn shared() -> &'static Path {
    static SHARED: OnceLock<PathBuf> = OnceLock::new();
    SHARED.get_or_init(|| {
        let library = built().folder.join("libopen-mx.so.0");
        let new = library.with_extension(std::process::id().to_string());
        output(bounded(here("link-shared")).arg(built().folder.join("libmyriexpress.a")).arg(&new));
        std::fs::rename(new, &library).expect("the target folder is writable");
        library
    })
}

fn build(name: &str, files: &[&str], libraries: &[OsString]) -> PathBuf {
    let sources: Vec<_> = files.iter().map(|file| here("tests/c").join(file)).collect();
    let rpath = format!("-Wl,-rpath,{}", built().folder.display());
    let flags = ["-O0".into(), "-g".into(), "-I".into(), here("include").into(), rpath.into()];
    compile(name, &sources, &[&flags, libraries].concat())
}

fn cases() -> PathBuf {
    build("mx-cases", &[&CASE_FILES[..], &["main.c"]].concat(), &[shared().into()])
}

/// Linked as NetPIPE's makefile does it, with no other library named.
fn static_echo() -> PathBuf {
    build(
        "mx-echo-static",
        &["echo.c"],
        &["-L".into(), (&built().folder).into(), "-lmyriexpress".into(), "-static".into()],
    )
}

fn on_loopback(program: impl AsRef<Path>, links: &str) -> Command {
    let mut command = bounded(program.as_ref());
    command.env("EMX_INTERFACES", "lo").env("EMX_LINKS", links);
    command
}

fn all_pass(command: &mut Command) {
    let count: usize = CASE_FILES.iter().map(|file| read(&format!("tests/c/{file}")).matches("\nCASE(").count()).sum();
    let ran = Ran::new(command);
    ran.check(ran.succeeded && ran.stdout.lines().count() == count, "every case passes");
}

fn under_valgrind(links: &str) -> Option<()> {
    if !Ran::new(bounded("valgrind").arg("--version")).succeeded {
        return skip("valgrind is not installed");
    }
    let options = ["--quiet", "--error-exitcode=3", "--fair-sched=yes", "--leak-check=full"];
    all_pass(on_loopback("valgrind", links).args(options).arg(cases()));
    Some(())
}

#[test]
fn the_cases_pass_over_shared_memory() {
    all_pass(&mut on_loopback(cases(), "shm,udp"));
}

#[test]
fn the_cases_pass_over_udp() {
    all_pass(&mut on_loopback(cases(), "udp"));
}

#[test]
fn the_cases_pass_with_a_packet_core() {
    let _alone = emx_testkit::alone();
    all_pass(on_loopback(cases(), "shm,udp").env("EMX_PROGRESS", last_core()));
}

#[test]
fn valgrind_finds_nothing_over_shared_memory() {
    under_valgrind("shm,udp");
}

#[test]
fn valgrind_finds_nothing_over_udp() {
    under_valgrind("udp");
}

/// The functions that the headers declare.
fn declared() -> Vec<String> {
    let headers = read("include/myriexpress.h") + &read("include/mx_extensions.h");
    let prototypes =
        headers.lines().filter(|line| line.starts_with(char::is_alphabetic) && !line.starts_with("typedef"));
    prototypes.filter_map(|line| Some(line.split_once('(')?.0.rsplit([' ', '*']).next()?.to_owned())).collect()
}

#[test]
fn the_cases_use_all_45_calls() {
    let sources: String = CASE_FILES.iter().chain(&["main.c"]).map(|file| read(&format!("tests/c/{file}"))).collect();
    assert_eq!(declared().len(), 45);
    for call in declared() {
        assert!(sources.contains(&format!("{call}(")), "no case calls {call}");
    }
}

#[test]
fn the_shared_library_has_open_mxs_soname_and_versions_and_exports_nothing_else() {
    assert!(output(bounded("readelf").arg("-d").arg(shared())).contains("soname: [libopen-mx.so.0]"));
    let table = output(bounded("objdump").arg("-T").arg(shared()));
    let defined = table.lines().filter(|line| line.contains(" g ") && !line.contains("*UND*"));
    let exports: Vec<_> = defined.map(|line| line.split_whitespace().rev().take(2).collect::<Vec<_>>()).collect();
    for name in declared().iter().map(String::as_str).chain(["MX_ERRORS_ARE_FATAL", "MX_ERRORS_RETURN", "MX_0.0"]) {
        let version = match name {
            "MX_0.0" => name,
            "mx_open_endpoint" | "mx_decompose_endpoint_addr" => "MX_0.9",
            "mx_get_info" | "mx_test" | "mx_wait" | "mx_iprobe" => "MX_0.91",
            "mx__init_api" => "MX_0.92",
            _ => "Base",
        };
        assert!(exports.contains(&vec![name, version]), "no {name} of version {version} in\n{table}");
    }
    assert!(exports.iter().all(|export| export[0].to_lowercase().starts_with("mx_")), "{table}");
}

#[test]
fn the_headers_are_strict_c89_and_give_each_code_its_number() {
    let flags = ["-std=c89", "-pedantic", "-Wall", "-Wextra", "-Werror", "-fsyntax-only"];
    output(bounded("cc").args(flags).arg(here("include/mx_extensions.h")));
    let (header, codes) = (read("include/myriexpress.h").replace(',', ""), read("src/codes.rs"));
    let (returns, statuses) = codes.split_once("mx_status_code_t").expect("there are two sets");
    for (prefix, set, count) in [("MX_", returns, 44), ("MX_STATUS_", statuses, 17)] {
        let rows: Vec<_> = set.lines().filter_map(|line| line.split_once(" c\"")?.0.trim().split_once(' ')).collect();
        let rows = rows.iter().filter(|(number, _)| number.parse::<u32>().is_ok());
        let in_header = |(number, name): &&(&str, &str)| header.contains(&format!(" {prefix}{name} = {number}\n"));
        assert_eq!(rows.filter(in_header).count(), count);
    }
}

#[test]
fn a_failed_request_is_fatal_unless_the_environment_says_otherwise() {
    let from_the_build =
        build("mx-echo", &["echo.c"], &["-L".into(), (&built().folder).into(), "-lmyriexpress".into()]);
    for program in [from_the_build, static_echo()] {
        let ran = Ran::new(on_loopback(&program, "udp").arg("truncate"));
        ran.check(!ran.succeeded && ran.stdout.is_empty(), "it exits at the error");
        ran.check_told(&["2 bytes", "truncated to 1"]);
        for setting in ["OMX_FATAL_ERRORS", "MX_ERRORS_ARE_FATAL"] {
            assert!(output(on_loopback(&program, "udp").env(setting, "0").arg("truncate")).contains("longer"));
        }
    }
}

#[test]
fn a_static_program_finds_its_peer_by_name_with_and_without_ip() {
    let program = static_echo();
    let Some(hosts) = Hosts::new(&[]) else { return };
    for set_up in ["true", "ip address flush dev eth0"] {
        hosts.on_both(set_up);
        std::thread::scope(|scope| {
            let server = scope.spawn(|| output(hosts.on("a").arg(&program).arg("serve")));
            assert_eq!(output(hosts.on("b").arg(&program).args(["call", "host-a:0"])), "echoed by host-a:0\n");
            assert_eq!(server.join().expect("the server succeeds"), "called by host-b:0\n");
        });
    }
}

#[test]
fn an_endpoint_admits_only_its_own_user() {
    let program = static_echo();
    let Some(hosts) = Hosts::new(&[]) else { return };
    let call = |command: &mut Command| Ran::new(command.arg(&program).args(["call", "host-a:0"]));
    std::thread::scope(|scope| {
        let server = scope.spawn(|| output(hosts.on("a").arg(&program).arg("serve")));
        // A host's name is awaited until the timeout, since a listener of the caller's own user may yet start.
        let elsewhere = || call(hosts.on("b").env("HOME", hosts.home("other")).env("EMX_PEER_TIMEOUT", "0.5"));
        emx_testkit::eventually("another key is refused", || elsewhere().stderr.contains("copy ~/.emx/user-key"));
        call(hosts.on("a").args(AS_NOBODY)).check_told(&["is another user's"]);
        assert_eq!(call(&mut hosts.on("b")).stdout, "echoed by host-a:0\n");
        assert_eq!(server.join().expect("the server succeeds"), "called by host-b:0\n");
    });
}
