//! What the standby thread's ticks add to the latency of a busy endpoint.
//!
//! `cargo bench -p emx --bench standby` needs root and two idle cores. Each end is confined to one core, with its
//! standby thread. Short spells of 8-byte ping-pong take turns: as usual, and with both standby threads stopped by
//! `ptrace`. A tick delays few round trips, so each spell gives its mean, and not its median.

use std::io::{self, Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{env, fs, ptr, thread};

use emx::{Endpoint, Link, Peer, Wait};
use emx_testkit::bench::{self, Table, percentile};
use emx_testkit::{Namespace, pin};

const PAIRS: usize = 101;
const SPELL: Duration = Duration::from_millis(20);
/// Long enough for a standby thread that had taken over to be back at its ticks.
const SETTLE: Duration = Duration::from_millis(4);
const BALL: u64 = 1;
const LAST: u64 = 2;

/// Runs in a child, since no thread may trace its own process. The threads go on when its input ends.
fn hold(threads: impl Iterator<Item = libc::pid_t>) {
    for thread in threads {
        let trace = |request| {
            // SAFETY: none of the requests made here takes a pointer.
            let status = unsafe { libc::ptrace(request, thread, ptr::null_mut::<u8>(), ptr::null_mut::<u8>()) };
            assert_eq!(status, 0, "ptrace: {}", io::Error::last_os_error());
        };
        trace(libc::PTRACE_SEIZE);
        loop {
            trace(libc::PTRACE_INTERRUPT);
            // SAFETY: the status may be null.
            unsafe { libc::waitpid(thread, ptr::null_mut(), libc::__WALL) };
            // Anywhere but in its sleep, it may have the endpoint's lock.
            let call = fs::read_to_string(format!("/proc/{thread}/syscall")).unwrap();
            if call.starts_with(&format!("{} ", libc::SYS_ppoll)) {
                break;
            }
            trace(libc::PTRACE_CONT);
            thread::sleep(Duration::from_micros(100));
        }
    }
    io::stdout().write_all(b"\n").unwrap();
    _ = io::stdin().read(&mut [0]);
}

fn stop_standby_threads() -> Child {
    let threads = fs::read_dir("/proc/self/task").unwrap().map(Result::unwrap);
    let standing_by = |thread: &fs::DirEntry| fs::read(thread.path().join("comm")).is_ok_and(|c| c == b"emx-standby\n");
    let ids: Vec<_> = threads.filter(standing_by).map(|thread| thread.file_name()).collect();
    assert_eq!(ids.len(), 2);
    let mut command = Command::new(env::current_exe().unwrap());
    let mut child = command.arg("hold").args(ids).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdout.take().unwrap().read_exact(&mut [0]).expect("the threads are stopped");
    child
}

/// The mean half round trip, in µs.
fn spell(endpoint: &Endpoint, peer: Peer, span: Duration) -> f64 {
    let (start, mut trips, mut ball) = (Instant::now(), 0, [0; 8]);
    while start.elapsed() < span {
        for _ in 0..32 {
            endpoint.send(peer, BALL, &ball).unwrap();
            endpoint.receive((peer, BALL), &mut ball).unwrap();
            trips += 1;
        }
    }
    start.elapsed().as_secs_f64() * 1e6 / f64::from(2 * trips)
}

fn lead(endpoint: &Endpoint, peer: Peer, link: Link, table: &Table) {
    spell(endpoint, peer, Duration::from_millis(200));
    assert_eq!(endpoint.link_to(peer).unwrap(), Some(link));
    let measure = || [SETTLE, SPELL].map(|span| spell(endpoint, peer, span))[1];
    let pair = |_| {
        let (with, mut holder) = (measure(), stop_standby_threads());
        let without = measure();
        holder.wait().unwrap();
        [with, without, 100.0 * (with / without - 1.0)]
    };
    let pairs: Vec<[f64; 3]> = (0..PAIRS).map(pair).collect();
    endpoint.send(peer, LAST, "").unwrap();
    let at = |(column, percent): (usize, _)| percentile(pairs.iter().map(|pair| pair[column]), percent);
    table.row(&link.to_string(), &[(0, 50), (1, 50), (2, 50), (2, 25), (2, 75)].map(at));
}

fn echo(endpoint: &Endpoint, peer: Peer) {
    let mut ball = [0; 8];
    while endpoint.receive(peer, &mut ball).unwrap().tag() != LAST {
        endpoint.send(peer, BALL, &ball).unwrap();
    }
}

fn main() {
    if env::args().nth(1).is_some_and(|word| word == "hold") {
        return hold(env::args().skip(2).map(|id| id.parse().unwrap()));
    }
    let Some(_) = bench::words() else { return };
    let [first, second] = Namespace::pair().expect("network namespaces need root");
    first.enter();
    let table = Table::new("Half a round trip", &["with ticks, µs", "without, µs", "cost, %", "p25, %", "p75, %"]);
    for link in [Link::Raw, Link::Udp, Link::Shm] {
        let ((tell_first, first_hears), (tell_second, second_hears)) = (mpsc::channel(), mpsc::channel());
        let open = |nth, tell: mpsc::Sender<_>, hear: mpsc::Receiver<_>| {
            pin(nth);
            let endpoint = Endpoint::builder().links([Link::Udp, link]).wait(Wait::Spin).open().unwrap();
            tell.send(endpoint.address()).unwrap();
            let peer = endpoint.add_peer(&hear.recv().unwrap()).unwrap();
            (endpoint, peer)
        };
        thread::scope(|threads| {
            threads.spawn(|| {
                if link != Link::Shm {
                    second.enter();
                }
                let (endpoint, peer) = open(1, tell_first, second_hears);
                echo(&endpoint, peer);
            });
            threads.spawn(|| {
                let (endpoint, peer) = open(0, tell_second, first_hears);
                lead(&endpoint, peer, link, &table);
            });
        });
    }
}
