//! `emx ping` and `emx peers`.

use std::process::Command;

use emx_testkit::{AS_NOBODY, Background, Hosts, Ran};
use serde_json::{Value, json};

fn emx(line: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_emx"));
    command.args(line.split(' ')).env_clear().env("EMX_INTERFACES", "lo");
    command
}

/// The exit status, standard output and standard error.
fn run(line: &str) -> (i32, String, String) {
    let output = emx(line).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

fn run_json(line: &str) -> (i32, Value) {
    let (status, stdout, _) = run(&format!("{line} --json"));
    (status, serde_json::from_str(&stdout).unwrap())
}

#[test]
fn a_listener_is_listed_and_answers_until_it_ends() {
    let number = 62_000 + std::process::id() % 3000;
    let mut command = emx(&format!("ping --listen -e {number} -k 0x2a --json"));
    let (listener, line) = Background::start(&mut command);
    let name: Value = serde_json::from_str(&line).unwrap();
    assert_eq!(name["endpoint"], number);

    let ping = format!("ping 127.0.0.1:0 -e {number} -i 0 -c 3");
    let (status, report) = run_json(&format!("{ping} --key 42 --size 1M"));
    assert_eq!((status, &report["listener"], report["replies"].as_array().unwrap().len()), (0, &name, 3));
    assert!(run(&format!("{ping} --service-id 42")).1.contains("3 round trips"));
    let (status, report) = run_json(&ping);
    assert!(status == 1 && report["error"].as_str().unwrap().contains("service id"), "{report}");

    for peers in ["peers", "peers 127.0.0.1"] {
        let (status, report) = run_json(&format!("{peers} --timeout 1"));
        let listed = report["listeners"].as_array().unwrap().iter().find(|it| it["endpoint"] == number).unwrap();
        assert_eq!((status, &listed["nic_id"], &listed["ways"]), (0, &name["nic_id"], &json!(["this host"])));
    }
    drop(listener);
    let (status, _, stderr) = run(&format!("{ping} -k 42"));
    assert!(status == 1 && stderr.contains("nothing listens"), "{stderr}");
}

#[test]
fn any_listener_answers_a_ping_and_its_program_gets_no_message() {
    let server = emx::Endpoint::builder().interfaces("lo").listen(None, 1).open().unwrap();
    let ping = format!("ping localhost -e {} -k 1 -i 0", server.name().unwrap().number());
    assert_eq!(run(&ping).0, 0);
    assert_eq!(server.try_probe(emx::Selector::any()).unwrap(), None);
}

#[test]
fn a_listener_answers_only_its_own_user() {
    let Some(hosts) = Hosts::new(&[]) else { return };
    let program = env!("CARGO_BIN_EXE_emx");
    let _listener = Background::start(hosts.on("b").args([program, "ping", "--listen"]));
    let ran = |command: &mut Command, line: &str| Ran::new(command.arg(program).args(line.split(' ')));
    for host in ["a", "b"] {
        let ran = ran(&mut hosts.on(host), "ping host-b -c 1 --size 1M");
        ran.check(ran.succeeded, "its user is answered");
    }
    ran(hosts.on("b").args(AS_NOBODY), "ping host-b").check_told(&["is another user's"]);
    ran(hosts.on("a").env("HOME", hosts.home("other")), "ping host-b").check_told(&["copy ~/.emx/user-key"]);
    let listed = ran(hosts.on("a").env("HOME", hosts.home("other")), "peers --timeout 1");
    listed.check(listed.stdout.contains("another user") && !listed.stdout.contains("host-b"), "it tells no name");
}

#[test]
fn bad_arguments_are_refused() {
    let pings = ["ping", "ping --listen ::1", "ping ::1 -c 0", "ping ::1 -k 0x1ffffffff", "ping ::1 -s 17M"];
    for line in pings.into_iter().chain(["ping ::1 -i nan", "peers a..b", "peers --timeout inf"]) {
        assert_eq!(run(line).0, 2, "{line}");
    }
}
