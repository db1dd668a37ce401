//! What a network interface's driver and the kernel can do, as `ethtool` would show it. It only reads.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use crate::sys::{self, check};

// From linux/ethtool.h. None of these needs a privilege.
const GET_SETTINGS: u32 = 0x01;
const GET_DRIVER: u32 = 0x03;
const GET_COALESCING: u32 = 0x0e;
const GET_STRINGS: u32 = 0x1b;
const GET_FLOW_HASH: u32 = 0x29;
const GET_RECEIVE_QUEUES: u32 = 0x2d;
const GET_STRING_COUNT: u32 = 0x37;
const GET_FEATURES: u32 = 0x3a;
const FEATURE_STRINGS: u32 = 4;
const UDP_V4_FLOW: u32 = 2;
const HASH_SOURCE_PORT: u32 = 1 << 6;
/// The words of a name.
const STRING: usize = 8;
/// More than any of the structures of a fixed size has.
const WORDS: usize = 64;

/// How long a card holds back the interrupt for a frame that has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Coalescing {
    /// The delay.
    pub microseconds: u32,
    /// Whether the driver changes it with the load.
    pub adaptive: bool,
}

/// An interface of the calling thread's network namespace. `None` is what its driver does not tell.
#[derive(Debug)]
pub struct Device {
    socket: OwnedFd,
    name: String,
}

fn text(words: &[u32]) -> String {
    let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_ne_bytes()).take_while(|&byte| byte != 0).collect();
    String::from_utf8_lossy(&bytes).into_owned()
}

impl Device {
    /// The interface need not exist.
    pub fn named(name: &str) -> io::Result<Self> {
        let socket = sys::socket(libc::AF_INET, libc::SOCK_DGRAM, 0).map_err(sys::context("cannot open a socket"))?;
        Ok(Self { socket, name: name.into() })
    }

    /// Gives the kernel `start` and zeros, `words` in all, which is as many as it writes for that command.
    fn ask(&self, start: &[u32], words: usize) -> Option<Vec<u32>> {
        let mut data = start.to_vec();
        data.resize(words, 0);
        // SAFETY: the request is plain bits, its name ends in a zero, and `data` has room for the answer.
        unsafe {
            let mut request: libc::ifreq = std::mem::zeroed();
            request
                .ifr_name
                .iter_mut()
                .zip(self.name.bytes())
                .take(libc::IFNAMSIZ - 1)
                .for_each(|(to, byte)| *to = byte as _);
            request.ifr_ifru.ifru_data = data.as_mut_ptr().cast();
            check(libc::ioctl(self.socket.as_raw_fd(), libc::SIOCETHTOOL as _, &mut request)).ok()?;
        }
        Some(data)
    }

    /// Such as `mlx5_core`.
    pub fn driver(&self) -> Option<String> {
        Some(text(&self.ask(&[GET_DRIVER], WORDS)?[1..][..STRING]))
    }

    /// In megabits a second.
    pub fn speed(&self) -> Option<u32> {
        let settings = self.ask(&[GET_SETTINGS], WORDS)?;
        let half =
            |word: usize| u32::from(u16::from_ne_bytes(std::array::from_fn(|at| settings[word].to_ne_bytes()[at])));
        Some(half(7) << 16 | half(3)).filter(|speed| ![0, 0xffff, u32::MAX].contains(speed))
    }

    /// All that it has sent.
    pub fn bytes_sent(&self) -> Option<u64> {
        let table = std::fs::read_to_string("/proc/thread-self/net/dev").ok()?;
        let counts = table.lines().find_map(|line| line.trim_start().strip_prefix(&*self.name)?.strip_prefix(':'))?;
        counts.split_whitespace().nth(8)?.parse().ok()
    }

    /// For arriving frames.
    pub fn coalescing(&self) -> Option<Coalescing> {
        self.ask(&[GET_COALESCING], WORDS).map(|all| Coalescing { microseconds: all[1], adaptive: all[10] != 0 })
    }

    /// Whether the card looks at UDP's ports when it picks a receive queue (RSS). `None` where it has only one.
    pub fn hashes_udp_ports(&self) -> Option<bool> {
        // Each answer is a word of 64 bits, of which the upper half is zero.
        let ask = |start: &[u32]| self.ask(start, WORDS).map(|all| all[2] | all[3]);
        ask(&[GET_RECEIVE_QUEUES]).filter(|&queues| queues > 1)?;
        ask(&[GET_FLOW_HASH, UDP_V4_FLOW]).map(|fields| fields & HASH_SOURCE_PORT != 0)
    }

    /// Every offload that the kernel knows.
    pub fn features(&self) -> Option<Vec<Feature>> {
        let [low, high] =
            if cfg!(target_endian = "little") { [1 << FEATURE_STRINGS, 0] } else { [0, 1 << FEATURE_STRINGS] };
        // The kernel has one list of names for all interfaces, so its length does not change.
        let count = self.ask(&[GET_STRING_COUNT, 0, low, high], WORDS)?[4] as usize;
        let names =
            self.ask(&[GET_STRINGS, FEATURE_STRINGS, count as u32], 3 + count * STRING).filter(|_| count > 0)?;
        let blocks = count.div_ceil(32);
        let bits = self.ask(&[GET_FEATURES, blocks as u32], 2 + 4 * blocks)?;
        let bit = |nth: usize, field: usize| bits[2 + nth / 32 * 4 + field] >> (nth % 32) & 1 != 0;
        let feature = |(nth, name)| Feature { name: text(name), changeable: bit(nth, 0), on: bit(nth, 2) };
        Some(names[3..].chunks(STRING).enumerate().map(feature).collect())
    }
}

/// An offload.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Feature {
    /// As `ethtool -K` takes it.
    pub name: String,
    /// Whether it is in use.
    pub on: bool,
    /// Whether it can be turned on and off.
    pub changeable: bool,
}

/// Whether the kernel can send UDP in batches (GSO), and whether it can receive it so (GRO).
pub fn udp_batches() -> io::Result<(bool, bool)> {
    let socket = sys::socket(libc::AF_INET, libc::SOCK_DGRAM, 0).map_err(sys::context("cannot open a UDP socket"))?;
    // SAFETY: an integer holds no pointer.
    let knows = |option| unsafe { sys::set_option(socket.as_fd(), libc::SOL_UDP, option, &0) }.is_ok();
    Ok((knows(libc::UDP_SEGMENT), knows(libc::UDP_GRO)))
}
