//! Network namespaces with no name, which threads enter and which end with the process. They need root.

use std::fs::File;
use std::net::UdpSocket;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::process::{self, Command};
use std::time::Duration;
use std::{io, thread};

use crate::skip;

/// It starts with only loopback, which is up. /sys stays as it was.
pub struct Namespace(File);

fn check(status: impl Into<i64>) -> io::Result<()> {
    if status.into() == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

impl Namespace {
    /// The addresses of `eth0` in the two namespaces of [`Namespace::pair`].
    pub const ADDRESSES: [&str; 2] = ["198.18.0.1", "198.18.0.2"];

    /// Fails without root.
    pub fn new() -> io::Result<Self> {
        let make = || {
            // SAFETY: the call takes no pointers, and affects only this thread.
            check(unsafe { libc::unshare(libc::CLONE_NEWNET) })?;
            let socket = UdpSocket::bind("0.0.0.0:0")?;
            // SAFETY: the request is plain bits, and outlives the call.
            check(unsafe {
                let mut request: libc::ifreq = std::mem::zeroed();
                request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
                request.ifr_ifru.ifru_flags = libc::IFF_UP as _;
                libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request)
            })?;
            File::open("/proc/thread-self/ns/net").map(Self)
        };
        thread::spawn(make).join().expect("it does not panic")
    }

    /// `None` where the test must be skipped.
    pub fn or_skip() -> Option<Self> {
        Self::new().map_or_else(|why| skip(&format!("a network namespace needs root: {why}")), Some)
    }

    /// Two that a veth pair joins, with the [`ADDRESSES`](Self::ADDRESSES).
    pub fn pair() -> io::Result<[Self; 2]> {
        let pair = [Self::new()?, Self::new()?];
        pair[0].ip(&format!("link add eth0 type veth peer name eth0 netns {}", pair[1].path()));
        for (namespace, address) in pair.iter().zip(Self::ADDRESSES) {
            namespace.ip(&format!("address add {address}/24 dev eth0"));
            namespace.ip("link set eth0 up");
        }
        // The kernel tells of a carrier up to a second late.
        thread::sleep(Duration::from_millis(1100));
        Ok(pair)
    }

    /// Moves this thread here, and with it the threads and processes that it starts later.
    pub fn enter(&self) {
        // SAFETY: the call takes no pointers, and affects only this thread.
        check(unsafe { libc::setns(self.0.as_raw_fd(), libc::CLONE_NEWNET) }).expect("root may enter a namespace");
    }

    /// Runs `body` here, on a thread with this one's name.
    pub fn run<T: Send>(&self, body: impl FnOnce() -> T + Send) -> T {
        let builder = thread::Builder::new().name(thread::current().name().unwrap_or_default().into());
        let run = || {
            self.enter();
            body()
        };
        let ended = thread::scope(|scope| builder.spawn_scoped(scope, run).expect("a thread starts").join());
        ended.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    /// Runs [`ip`] here.
    pub fn ip(&self, arguments: &str) {
        self.run(|| ip(arguments));
    }

    /// What names it to `ip`.
    pub fn path(&self) -> String {
        format!("/proc/{}/fd/{}", process::id(), self.0.as_raw_fd())
    }

    /// The kernel's number for it.
    pub fn inode(&self) -> u64 {
        self.0.metadata().expect("the descriptor is open").ino()
    }
}

/// Runs `body` in a new namespace, or skips the test.
pub fn in_namespace(body: impl FnOnce() + Send) {
    if let Some(namespace) = Namespace::or_skip() {
        namespace.run(body);
    }
}

/// Runs iproute2's `ip` in this thread's namespace.
#[track_caller]
pub fn ip(arguments: &str) {
    let status = Command::new("ip").args(arguments.split(' ')).status().expect("iproute2 is needed");
    assert!(status.success(), "ip {arguments}");
}

/// Makes this thread, and no other, that of `user`, who is also in `group`. It fails without root.
pub fn become_user(user: u32, group: u32) -> io::Result<()> {
    // SAFETY: the list of groups has the length given. The C library's functions would change every thread.
    unsafe {
        check(libc::syscall(libc::SYS_setgroups, 1usize, &group))?;
        check(libc::syscall(libc::SYS_setresgid, user, user, user))?;
        check(libc::syscall(libc::SYS_setresuid, user, user, user))
    }
}
