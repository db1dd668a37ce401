//! Two hosts back to back, each a network namespace with no name, and sockets to watch them with.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{fs, io, mem, process, ptr};

use emx_gate::Gate;
pub use emx_link::sys::check;
use emx_link::{interfaces, wait};
pub use emx_testkit::eventually;
use emx_testkit::{LONG, Namespace, become_user, skip};

pub const ROOT: u32 = 0;
pub const ALICE: u32 = 54321;
pub const BOB: u32 = 54322;
/// Alice and Bob are in it, and Eve is not.
pub const GROUP: u32 = 54320;
pub const EVE: u32 = 54323;
pub const BROADCAST: [u8; 6] = [0xff; 6];

pub struct Host {
    namespace: Arc<Namespace>,
    /// The index and the address of its `eth0`.
    pub eth: u32,
    pub mac: [u8; 6],
}

/// `None` where the test must be skipped.
pub fn two_hosts() -> Option<[Host; 2]> {
    let make = |number: u8| {
        let namespace = Arc::new(Namespace::or_skip()?);
        // So that nothing is sent but what a test sends.
        let _ = namespace.run(|| fs::write("/proc/sys/net/ipv6/conf/default/disable_ipv6", "1"));
        Some(Host { namespace, eth: 10 + u32::from(number), mac: [2, 0, 0, 0, 0, number] })
    };
    let (a, b) = (make(1)?, make(2)?);
    if let Err(why) = a.namespace.run(|| Gate::open(GROUP, Vec::new())) {
        return skip(&format!("the gate needs root, and Linux 5.10 with eBPF: {why}"));
    }
    let end = |host: &Host| format!("name eth0 index {} address 02:00:00:00:00:0{}", host.eth, host.mac[5]);
    a.ip(&format!("link add {} type veth peer {} netns {}", end(&a), end(&b), b.namespace.path()));
    let hosts = [a, b];
    hosts.iter().for_each(|host| host.ip("link set eth0 up"));
    let is_running = || interfaces::list().unwrap().iter().any(|each| each.name == "eth0" && each.running);
    hosts.iter().for_each(|host| _ = host.run(ROOT, || eventually("eth0 has a carrier", is_running)));
    Some(hosts)
}

impl Host {
    /// Runs `body` on this host as `user`, on a thread of its own.
    pub fn run<T: Send>(&self, user: u32, body: impl FnOnce() -> T + Send) -> T {
        self.namespace.run(|| {
            become_user(user, if user == EVE { user } else { GROUP }).unwrap();
            body()
        })
    }

    /// Where its gate's socket is.
    pub fn gate_socket(&self) -> String {
        format!("/run/emx/net-{}/gate2", self.namespace.inode())
    }

    pub fn tc(&self, arguments: &str) -> String {
        let output = self.run(ROOT, || process::Command::new("tc").args(arguments.split(' ')).output().unwrap());
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn ip(&self, arguments: &str) {
        self.namespace.ip(arguments);
    }

    pub fn gate(&self, only: &[&str]) -> Running {
        let mut gate = self.run(ROOT, || Gate::open(GROUP, only.iter().map(|&name| name.into()).collect()).unwrap());
        let (stop, namespace) = (Arc::new(wait::Waker::new().unwrap()), self.namespace.clone());
        let stopped = stop.clone();
        let serve = move || {
            namespace.enter();
            gate.serve(stopped.as_fd(), |_| {});
            gate
        };
        Running { stop, thread: Some(thread::spawn(serve)) }
    }

    /// Root's socket for whole frames of a protocol, on one interface or with 0 on all.
    pub fn tap(&self, protocol: u16, interface: u32) -> OwnedFd {
        self.run(ROOT, || {
            // SAFETY: the call takes no pointers.
            let fd = check(unsafe { libc::socket(libc::AF_PACKET, libc::SOCK_RAW | libc::SOCK_CLOEXEC, 0) }).unwrap();
            // SAFETY: the descriptor is new.
            let fd = unsafe { OwnedFd::from_raw_fd(fd) };
            bind(&fd, protocol, interface).unwrap();
            fd
        })
    }

    /// The indexes of the gate's interfaces.
    pub fn cells(&self) -> Vec<u32> {
        let list = self.run(ROOT, || process::Command::new("ip").args(["-o", "link"]).output().unwrap().stdout);
        let index = |line: &str| line.split_once(": emxraw").map(|(index, _)| index.parse().unwrap());
        String::from_utf8(list).unwrap().lines().filter_map(index).collect()
    }
}

/// A gate at work. Dropping this stops it.
pub struct Running {
    stop: Arc<wait::Waker>,
    thread: Option<JoinHandle<Gate>>,
}

impl Running {
    /// Stops it, and leaves all that it has set up for as long as the result lives.
    pub fn freeze(mut self) -> Gate {
        self.stop.wake();
        self.thread.take().unwrap().join().unwrap()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.stop.wake();
        self.thread.take().map(JoinHandle::join);
    }
}

fn address(protocol: u16, interface: u32, mac: [u8; 6]) -> libc::sockaddr_ll {
    // SAFETY: an address is plain numbers.
    let mut address: libc::sockaddr_ll = unsafe { mem::zeroed() };
    (address.sll_family, address.sll_protocol) = (libc::AF_PACKET as u16, protocol.to_be());
    (address.sll_ifindex, address.sll_halen) = (interface as i32, 6);
    address.sll_addr[..6].copy_from_slice(&mac);
    address
}

pub fn bind(socket: impl AsFd, protocol: u16, interface: u32) -> io::Result<()> {
    let (fd, to) = (socket.as_fd().as_raw_fd(), address(protocol, interface, [0; 6]));
    // SAFETY: the address is readable for the length given.
    check(unsafe { libc::bind(fd, ptr::from_ref(&to).cast(), size_of_val(&to) as _) }).map(drop)
}

pub fn send_to(socket: impl AsFd, protocol: u16, interface: u32, mac: [u8; 6], bytes: &[u8]) -> io::Result<()> {
    let (fd, to) = (socket.as_fd().as_raw_fd(), address(protocol, interface, mac));
    let (to, to_len) = (ptr::from_ref(&to).cast(), size_of_val(&to) as _);
    // SAFETY: the bytes and the address are readable for the lengths given.
    check(unsafe { libc::sendto(fd, bytes.as_ptr().cast(), bytes.len(), libc::MSG_DONTWAIT, to, to_len) }).map(drop)
}

/// `value` must hold no pointer.
pub fn set_option<T>(socket: impl AsFd, level: i32, name: i32, value: T) -> io::Result<()> {
    let fd = socket.as_fd().as_raw_fd();
    // SAFETY: the value is readable for the length given.
    check(unsafe { libc::setsockopt(fd, level, name, (&raw const value).cast(), size_of::<T>() as _) }).map(drop)
}

pub fn is_quiet(socket: impl AsFd) -> bool {
    !wait::sleep(&[socket.as_fd()], Some(Duration::ZERO)).any()
}

#[track_caller]
pub fn await_input(socket: BorrowedFd<'_>) {
    assert!(wait::sleep(&[socket], Some(LONG)).any(), "no frame came");
}

#[track_caller]
pub fn next_frame(socket: impl AsFd) -> Vec<u8> {
    await_input(socket.as_fd());
    let mut frame = vec![0; 2000];
    // SAFETY: the buffer is writable for the length given.
    let len = unsafe { libc::recv(socket.as_fd().as_raw_fd(), frame.as_mut_ptr().cast(), frame.len(), 0) };
    frame.truncate(check(len).unwrap() as usize);
    frame
}
