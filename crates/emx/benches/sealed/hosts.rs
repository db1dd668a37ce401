//! Two network namespaces, back to back, which end with the process.

use std::fs::File;
use std::mem;
use std::os::fd::AsRawFd;
use std::process::{self, Command};
use std::thread;
use std::time::Duration;

pub const FIRST: &str = "198.18.0.1";

fn fresh() -> Option<File> {
    // SAFETY: the call takes no pointers, and affects only this thread.
    (unsafe { libc::unshare(libc::CLONE_NEWNET) } == 0).then(|| File::open("/proc/thread-self/ns/net").unwrap())
}

fn ip(arguments: &str) {
    assert!(Command::new("ip").args(arguments.split(' ')).status().expect("iproute2 is needed").success());
}

/// Moves this thread to the first host, and returns the second. `None` without root.
pub fn make() -> Option<File> {
    let (second, first) = (fresh()?, fresh()?);
    ip(&format!("link add eth0 type veth peer name eth0 netns /proc/{}/fd/{}", process::id(), second.as_raw_fd()));
    for (host, address) in [(&second, "198.18.0.2"), (&first, FIRST)] {
        enter(host);
        ip(&format!("address add {address}/24 dev eth0"));
        ip("link set lo up");
        ip("link set eth0 up");
    }
    // The kernel tells of a carrier up to a second late.
    thread::sleep(Duration::from_millis(1100));
    Some(second)
}

pub fn enter(host: &File) {
    // SAFETY: the call takes no pointers, and affects only this thread.
    assert_eq!(unsafe { libc::setns(host.as_raw_fd(), libc::CLONE_NEWNET) }, 0);
}

/// The cores that this thread may use.
pub fn cores() -> Vec<usize> {
    // SAFETY: a CPU set is plain bits, and is valid for the size given.
    unsafe {
        let mut set = mem::zeroed();
        libc::sched_getaffinity(0, size_of_val(&set), &mut set);
        (0..libc::CPU_SETSIZE as usize).filter(|&core| libc::CPU_ISSET(core, &set)).collect()
    }
}

/// Pins this thread to the `nth` of them.
pub fn pin(nth: usize) {
    let core = *cores().get(nth).expect("two cores are needed");
    // SAFETY: a CPU set is plain bits, and is valid for the size given.
    unsafe {
        let mut set = mem::zeroed();
        libc::CPU_SET(core, &mut set);
        libc::sched_setaffinity(0, size_of_val(&set), &set);
    }
}
