//! `emx perf`, run as a user would, on loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, ChildStderr, Command, Output, Stdio};
use std::time::{Duration, Instant};

use emx_testkit::{AS_NOBODY, Hosts, Namespace};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

const EMX: &str = env!("CARGO_BIN_EXE_emx");
const QUICK: &str = "--seconds 0.5 --sizes 8,100K";

/// `emx perf`, started through the words of `wrapper`.
fn wrapped(wrapper: &[&str], args: &str) -> Command {
    let mut words = wrapper.iter().copied().chain([EMX, "perf"]).chain(args.split_whitespace());
    let mut command = Command::new(words.next().unwrap());
    command.args(words).env("EMX_LINKS", "shm,udp").stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

fn perf(args: &str) -> Command {
    wrapped(&[], args)
}

fn success(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    assert!(status.success(), "{}", String::from_utf8_lossy(&stderr));
    String::from_utf8(stdout).unwrap()
}

fn failure(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    assert!(matches!(status.code(), Some(1 | 2)) && stdout.is_empty(), "{status}");
    String::from_utf8(stderr).unwrap()
}

fn report(command: &mut Command) -> Value {
    serde_json::from_str(&success(command.arg("--json"))).unwrap()
}

/// One field of each item of a list, joined by spaces.
fn each(list: &Value, field: &str) -> String {
    let values: Vec<String> = list.as_array().unwrap().iter().map(|item| item[field].to_string()).collect();
    values.join(" ").replace('"', "")
}

/// Ends the process when dropped, so that a failed test leaves none.
struct Running(Child, BufReader<ChildStderr>);

impl Running {
    fn start(command: &mut Command) -> Self {
        let mut child = command.spawn().unwrap();
        let stderr = BufReader::new(child.stderr.take().unwrap());
        Self(child, stderr)
    }

    fn listener() -> (Self, u16) {
        let mut listener = Self::start(&mut perf("--listen 127.0.0.1 --port 0"));
        let port = listener.line_with("listening on").split([':', ';']).nth(2).unwrap().parse().unwrap();
        (listener, port)
    }

    fn line_with(&mut self, text: &str) -> String {
        self.1.by_ref().lines().map(Result::unwrap).find(|line| line.contains(text)).expect(text)
    }

    /// Its exit code and the rest of its standard error, which must come soon.
    fn end(mut self) -> (Option<i32>, String) {
        let (start, mut text) = (Instant::now(), String::new());
        while self.0.try_wait().unwrap().is_none() {
            assert!(start.elapsed() < Duration::from_secs(30), "it hangs");
            std::thread::sleep(Duration::from_millis(10));
        }
        self.1.read_to_string(&mut text).unwrap();
        (self.0.wait().unwrap().code(), text)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

#[test]
fn on_one_host_each_link_is_measured_and_labelled() {
    let report = report(perf(QUICK).arg("--verify"));
    assert_eq!(each(&report["series"], "name"), "shm udp tcp");
    assert_eq!(each(&report["floors"], "link"), "shm udp");
    assert_eq!(report["left_out"], serde_json::json!([{"name": "raw", "why": "EMX_LINKS excludes it"}]));
    assert_eq!((&report["host"], &report["verified"]), (&Value::Null, &true.into()));
    for (series, link) in report["series"].as_array().unwrap().iter().zip(["shm", "udp", "null"]) {
        let number = |value: &Value| value.as_f64().unwrap();
        assert_eq!(each(&series["points"], "size"), "8 102400");
        assert_eq!(each(&series["points"], "latency_link"), format!("{link} {link}"));
        assert_eq!(each(&series["points"], "stream_link"), format!("{link} {link}"));
        for point in series["points"].as_array().unwrap() {
            assert!(0.0 < number(&point["latency_p50_us"]));
            assert!(number(&point["latency_p50_us"]) <= number(&point["latency_p99_us"]));
            let bytes_per_s = number(&point["messages_per_s"]) * number(&point["size"]);
            assert!((number(&point["bandwidth_mb_per_s"]) * 1e6 / bytes_per_s - 1.0).abs() < 1e-9);
        }
        assert!(number(&series["cpu_s_per_gb"]) > 0.0);
        for name in ["latency_us", "send_overhead_us", "receive_overhead_us", "gap_us", "gap_per_byte_ns"] {
            assert!(number(&series["loggp"][name]) >= 0.0, "{name}");
        }
    }
}

#[test]
fn it_prints_tables_and_draws_curves() {
    let path = format!("{}/perf-{}.svg", env!("CARGO_TARGET_TMPDIR"), std::process::id());
    let text = success(perf(QUICK).args(["--wait", "sleep", "--svg", &path]));
    for part in ["sleeping", "Latency", "Bandwidth", "Message rate", "udp : TCP", "100 KiB", "LogGP", "bare UDP"] {
        assert!(text.contains(part), "{part} is not in {text}");
    }
    let svg = std::fs::read_to_string(&path).unwrap();
    std::fs::remove_file(path).unwrap();
    assert!(svg.starts_with("<svg") && svg.ends_with("</svg>\n") && svg.contains("emx udp"));
}

#[test]
fn a_picture_that_cannot_be_written_is_refused_before_anything_is_measured() {
    for path in ["/no/such/folder/perf.svg", env!("CARGO_TARGET_TMPDIR")] {
        let told = failure(perf(QUICK).args(["--svg", path]));
        assert!(told.starts_with(&format!("emx: cannot write {path}")), "{told}");
    }
}

#[test]
fn without_privilege_large_messages_are_counted_on_tcp() {
    let report = report(perf("--seconds 1 --sizes 8,4M --verify").env("EMX_LINKS", "udp,tcp"));
    assert_eq!(each(&report["series"], "name"), "udp tcp");
    assert_eq!(each(&report["series"][0]["points"], "stream_link"), "udp tcp");
}

#[test]
fn it_works_on_one_core() {
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    let mut one = rustix::thread::CpuSet::new();
    one.set((0..).find(|cpu| allowed.is_set(*cpu)).unwrap());
    let run = std::thread::spawn(move || {
        rustix::thread::sched_setaffinity(None, &one).unwrap();
        report(&mut perf(QUICK))
    });
    let report = run.join().unwrap();
    assert_eq!((each(&report["series"], "name").as_str(), &report["shared_core"]), ("shm udp tcp", &true.into()));
}

#[test]
fn raw_frames_are_measured_where_they_are_permitted() {
    let Some(namespace) = Namespace::or_skip() else { return };
    namespace.enter();
    let permitted = report(perf(QUICK).env("EMX_LINKS", "raw"));
    assert_eq!(each(&permitted["series"], "name"), "raw tcp");
    assert_eq!(each(&permitted["floors"], "link"), "raw");

    let unprivileged = ["setpriv", "--bounding-set", "-net_raw"];
    let refused = report(wrapped(&unprivileged, QUICK).env("EMX_LINKS", ""));
    assert_eq!(each(&refused["series"], "name"), "shm udp tcp");
    assert_eq!(each(&refused["left_out"], "why"), "it needs CAP_NET_RAW or emx raw-gate");
}

#[test]
fn a_listener_passes_over_strangers_and_serves_one_run() {
    let (mut listener, port) = Running::listener();
    let mut stranger = TcpStream::connect(("127.0.0.1", port)).unwrap();
    stranger.write_all(b"GET / HTTP/1.0\r\n").unwrap();
    listener.line_with("another protocol");
    for (line, told) in
        [("emx-perf 99.0\x1b[2J\n", "runs emx 99.0\\u{1b}[2J, and"), ("emx-data 0\n", "not part of this run")]
    {
        TcpStream::connect(("127.0.0.1", port)).unwrap().write_all(line.as_bytes()).unwrap();
        listener.line_with(told);
    }
    // Heard in turn, these would hold the leader up for minutes.
    let _silent: Vec<_> = (0..100).map(|_| TcpStream::connect(("127.0.0.1", port)).unwrap()).collect();

    let report = report(&mut perf(&format!("127.0.0.1 --port {port} --verify {QUICK}")));
    assert_eq!(each(&report["series"], "name"), "emx udp tcp");
    assert_eq!(each(&report["series"][0]["points"], "latency_link"), "shm shm");
    assert_eq!(listener.end().0, Some(0));
}

#[test]
fn a_missing_listener_is_an_error() {
    // The port of a connection's client end is ours, and nothing listens on it.
    let holder = TcpListener::bind("127.0.0.1:0").unwrap();
    let connection = TcpStream::connect(holder.local_addr().unwrap()).unwrap();
    let port = connection.local_addr().unwrap().port();
    let error = failure(&mut perf(&format!("127.0.0.1 --port {port} --timeout 0.3")));
    assert!(error.contains(&format!("cannot reach 127.0.0.1 on TCP port {port}")), "{error}");
}

#[test]
fn another_version_or_service_is_an_error() {
    for (greeting, expected) in [
        ("emx-perf 99.0.0\n", "runs emx 99.0.0, and this is emx"),
        ("220 ready\r\n", "is not `emx perf`"),
        ("", "does not answer"),
    ] {
        let mock = TcpListener::bind("127.0.0.1:0").unwrap();
        let timeout = if greeting.is_empty() { "0.3" } else { "20" };
        let port = mock.local_addr().unwrap().port();
        let leader = Running::start(&mut perf(&format!("127.0.0.1 --port {port} --timeout {timeout}")));
        let mut connection = mock.accept().unwrap().0;
        connection.write_all(greeting.as_bytes()).unwrap();
        let (code, error) = leader.end();
        assert!(code == Some(1) && error.contains(expected), "{error}");
    }
}

#[test]
fn the_other_ends_text_is_escaped() {
    for answer in [r#"{"Err":"\u001b[2J\nemx: forged"}"#, r#"{"\u001b[2J\nemx: forged":0}"#] {
        let mock = TcpListener::bind("127.0.0.1:0").unwrap();
        let leader = Running::start(&mut perf(&format!("127.0.0.1 --port {}", mock.local_addr().unwrap().port())));
        let mut connection = BufReader::new(mock.accept().unwrap().0);
        let mut greeting = String::new();
        connection.read_line(&mut greeting).unwrap();
        writeln!(connection.get_mut(), "{greeting}{answer}").unwrap();
        let (code, error) = leader.end();
        assert!(code == Some(1) && error.contains(r"\u{1b}[2J\nemx: forged"), "{error}");
    }
}

#[test]
fn a_listener_admits_only_its_user_by_uid_or_by_key() {
    let Some(hosts) = Hosts::new(&[]) else { return };
    // Each command has a /dev/shm of its own, and so a home with a new key unless it is given one.
    let on = |host: &str, key: Option<&str>, wrapper: &str, args: &str| {
        let key = key.map(|key| format!("umask 077; mkdir ~/.emx; echo {key} >~/.emx/user-key;")).unwrap_or_default();
        let mut command = hosts.on(host);
        command.args(["sh", "-ec", &format!("export HOME=/dev/shm; {key} exec {wrapper} \"$0\" perf {args}"), EMX]);
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    };
    let key = format!("emx-key:{}", "5e".repeat(32));
    let mut listener = Running::start(&mut on("b", Some(&key), "", "--listen"));
    listener.line_with("listening on");

    let error = failure(&mut on("b", None, &AS_NOBODY.join(" "), "127.0.0.1"));
    assert!(error.contains("uid 65534") && error.contains("same user"), "{error}");
    listener.line_with("same user");
    let error = failure(&mut on("a", None, "", "host-b"));
    assert!(error.contains("copy ~/.emx/user-key"), "{error}");
    listener.line_with("different keys");

    let text = success(&mut on("a", Some(&key), "", "host-b --seconds 0.1 --sizes 8 --wait sleep --json"));
    assert_eq!(text.lines().count(), 1);
    assert_eq!(listener.end().0, Some(0));
}

#[test]
fn either_end_reports_that_the_other_died_or_stopped() {
    for (victim, signal) in [(0, Signal::KILL), (1, Signal::KILL), (0, Signal::STOP), (1, Signal::STOP)] {
        let (listener, port) = Running::listener();
        let mut leader = Running::start(&mut perf(&format!("127.0.0.1 --port {port} --timeout 2 --wait sleep")));
        leader.line_with("8 B");
        std::thread::sleep(Duration::from_millis(50));
        let mut ends = vec![listener, leader];
        let victim = ends.remove(victim);
        kill_process(Pid::from_child(&victim.0), signal).unwrap();
        let (code, error) = ends.remove(0).end();
        let last = error.lines().last().unwrap_or_default();
        assert!(code == Some(1) && last.starts_with("emx: ") && last.contains("other end"), "{error}");
    }
}

#[test]
fn bad_arguments_and_settings_are_named() {
    for args in
        ["--sizes 0", "--sizes 8,2G", "--seconds nan", "--timeout 0", "--wait never", "--listen 127.0.0.1 --json"]
    {
        assert!(failure(&mut perf(args)).contains(args.split(' ').next().unwrap()), "{args}");
    }
    assert!(failure(perf("").env("EMX_LINKS", "tcp")).contains("EMX_LINKS=\"tcp\""));
}

#[test]
fn the_help_lists_every_setting() {
    let help = success(Command::new(EMX).arg("--help"));
    assert!(emx_core::settings::names().all(|name| help.contains(name)), "{help}");
}

#[test]
fn each_endpoint_prints_its_counters_when_asked() {
    let output = perf(QUICK).env("EMX_LINKS", "udp").env("EMX_STATS", "on").output().unwrap();
    let text = String::from_utf8(output.stderr).unwrap();
    let lines: Vec<&str> = text.lines().filter_map(|line| line.strip_prefix("emx: stats ")).collect();
    // Each end has one endpoint that polls, and then one that sleeps.
    assert_eq!(lines.len(), 4, "{text}");
    for line in lines {
        let value = |name: &str| line.split(' ').find_map(|pair| pair.strip_prefix(name)?.parse::<u64>().ok()).unwrap();
        assert!(value("udp_bytes_sent=") > 0 && value("shm_bytes_sent=") == 0, "{line}");
    }
}
