//! Raw frames between two pinned threads, as more endpoints share the host; and what opening costs.
//!
//! `cargo bench -p emx-link --bench raw` needs root and two idle cores. It uses the loopback
//! interface of a network namespace of its own.

use std::thread;

use emx_link::raw::{self, Receiver, Sender};
use emx_link::{interfaces, shm};
use emx_testkit::bench::{self, Table, time};
use emx_testkit::{Namespace, pin};

/// Half a round trip, in nanoseconds, for the endpoint at `port`, which is 0 or 1.
fn ping_pong(port: u32, (receiver, sender): &mut (Receiver, Sender)) -> f64 {
    pin(port as usize);
    let round = || {
        while port == 1 && receiver.next().is_none() {}
        sender.send(1, [0; 6], 1 - port, &[0; 40], &[0; 8]).unwrap();
        while port == 0 && receiver.next().is_none() {}
    };
    time(5000, round) / 2.0
}

fn main() {
    let Some(_) = bench::words() else { return };
    // SAFETY: the call takes no pointers. The alarm ends the spinning if a frame is lost.
    unsafe { libc::alarm(60) };
    let calls = Table::new("A call", &["µs"]);
    calls.row("interfaces::list", &[time(10, || drop(interfaces::list().unwrap())) / 1e3]);
    calls.row("interfaces::host_id", &[time(10, || _ = interfaces::host_id()) / 1e3]);
    calls.row("raw::permitted", &[time(10, || drop(raw::permitted())) / 1e3]);
    calls.row("shm::open and close", &[time(10, || drop(shm::open(std::process::id().into()).unwrap())) / 1e3]);
    Namespace::new().expect("a network namespace needs root").enter();
    calls.row("raw::open and close", &[time(1, || drop(raw::open(0).unwrap())) / 1e3]);

    let (trips, mut ends) = (Table::new("Raw frames", &["half a round trip, µs"]), Vec::new());
    for count in [2, 4, raw::MAX_ENDPOINTS] {
        ends.extend((ends.len()..count).map(|port| raw::open(port as u32).unwrap()));
        let [a, b, ..] = &mut ends[..] else { unreachable!() };
        let trip = thread::scope(|scope| {
            scope.spawn(|| ping_pong(1, b));
            scope.spawn(|| ping_pong(0, a)).join().unwrap()
        });
        trips.row(&format!("{count} endpoints"), &[trip / 1e3]);
    }
}
