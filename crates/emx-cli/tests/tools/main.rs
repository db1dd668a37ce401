//! `emx info`, `stat`, `doctor` and `generate`, `EMX_LOG` and the dissector, run as a user would.

mod actor;
mod dissector;
mod doctor;
mod info;
mod log;
mod manual;
mod stat;

use std::process::{Command, Output};
use std::time::{Duration, Instant};

use emx_testkit::{AS_NOBODY, Hosts, bounded};
use serde_json::Value;

const EMX: &str = env!("CARGO_BIN_EXE_emx");

/// A command on this machine, still to be given its settings and its program. It keeps to loopback.
fn here() -> Command {
    let mut command = bounded("env");
    command.args(["EMX_INTERFACES=lo", "EMX_LINKS=udp,shm"]);
    command
}

/// The same on one of two hosts.
fn on(hosts: &Hosts, host: &str) -> Command {
    let mut command = hosts.on(host);
    command.arg("env");
    command
}

/// The exit status, and all that was printed.
fn emx(command: &mut Command, arguments: &str) -> (i32, String) {
    let Output { status, stdout, stderr } = command.arg(EMX).args(arguments.split_whitespace()).output().unwrap();
    (status.code().unwrap(), String::from_utf8([stdout, stderr].concat()).unwrap())
}

#[track_caller]
fn json(command: &mut Command, arguments: &str, status: i32) -> Value {
    let (code, text) = emx(command, &format!("{arguments} --json"));
    assert_eq!(code, status, "{text}");
    serde_json::from_str(text.lines().next().unwrap()).unwrap()
}

/// The first item of `list` whose `field` is `value`.
#[track_caller]
fn find<'a>(list: &'a Value, field: &str, value: impl Into<Value>) -> &'a Value {
    let value = value.into();
    list.as_array().unwrap().iter().find(|item| item[field] == value).unwrap_or_else(|| panic!("no {value} in {list}"))
}

/// Takes `look` until it `fits`.
#[track_caller]
fn eventually<T: std::fmt::Display>(mut look: impl FnMut() -> T, fits: impl Fn(&T) -> bool) -> T {
    let start = Instant::now();
    loop {
        match look() {
            seen if fits(&seen) => return seen,
            seen => assert!(start.elapsed() < Duration::from_secs(30), "it stays {seen}"),
        }
        std::thread::sleep(Duration::from_millis(20));
    }
}
