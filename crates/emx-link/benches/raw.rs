//! Raw frames between two pinned threads, as more endpoints share the host; and what opening costs.
//!
//! `cargo bench -p emx-link --bench raw` needs root and two idle cores. It uses the loopback
//! interface of a network namespace of its own.

mod common;

use std::process::Command;
use std::time::Instant;
use std::{env, thread};

use common::{median, pin};
use emx_link::raw::{self, Receiver, Sender};
use emx_link::{interfaces, shm};

/// Half a round trip, in nanoseconds, for the endpoint at `port`, which is 0 or 1.
fn ping_pong(port: u32, (receiver, sender): &mut (Receiver, Sender)) -> f64 {
    pin(port as usize);
    let round = || {
        while port == 1 && receiver.next().is_none() {}
        sender.send(1, [0; 6], 1 - port, &[0; 40], &[0; 8]).unwrap();
        while port == 0 && receiver.next().is_none() {}
    };
    median(5000, round) / 2.0
}

fn main() {
    if !env::args().any(|argument| argument == "--bench") {
        return;
    }
    println!("interfaces::list: {:.0} µs", median(10, || drop(interfaces::list().unwrap())) / 1e3);
    println!("interfaces::host_id: {:.0} µs", median(10, || _ = interfaces::host_id()) / 1e3);
    println!("raw::permitted: {:.1} µs", median(10, || drop(raw::permitted())) / 1e3);
    println!("shm::open and close: {:.0} µs", median(10, || drop(shm::open(std::process::id().into()).unwrap())) / 1e3);

    // SAFETY: neither call takes a pointer. The alarm ends the spinning if a frame is lost.
    let isolated = unsafe {
        libc::alarm(60);
        libc::unshare(libc::CLONE_NEWNET) == 0
    };
    assert!(isolated, "making a network namespace needs root");
    assert!(Command::new("ip").args(["link", "set", "lo", "up"]).status().expect("iproute2 is needed").success());
    let start = Instant::now();
    let mut ends = vec![raw::open(0).unwrap()];
    println!("raw::open: {:.0?}", start.elapsed());
    for count in [2, 4, raw::MAX_ENDPOINTS] {
        ends.extend((ends.len()..count).map(|port| raw::open(port as u32).unwrap()));
        let [a, b, ..] = &mut ends[..] else { unreachable!() };
        let time = thread::scope(|scope| {
            scope.spawn(|| ping_pong(1, b));
            scope.spawn(|| ping_pong(0, a)).join().unwrap()
        });
        println!("{count} endpoints: {:.2} µs half round trip", time / 1e3);
    }
    let start = Instant::now();
    ends.pop();
    println!("closing one: {:.0?}", start.elapsed());
}
