//! Shared memory between two pinned processes, beside the bare cost of moving a cache line.
//!
//! `cargo bench -p emx-link --bench shm [-- small|bulk]` needs two idle cores.

use std::hint::{black_box, spin_loop};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;
use std::{process, ptr};

use emx_link::shm::{self, Inbox, MAX_PACKET, Outbox, SendError};
use emx_link::wait::Clock;
use emx_testkit::bench::{self, Table, time};
use emx_testkit::pin;

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

/// One of the two processes, which run the same code.
struct Side {
    first: bool,
    peer: u64,
    inbox: Inbox,
    outbox: Outbox,
}

/// How a body gets across.
#[derive(Clone, Copy)]
enum Way {
    Packets(usize),
    OneCopy,
}

impl Side {
    fn send(&mut self, bytes: &[u8]) {
        while let Err(error) = self.outbox.send(self.peer, bytes, &[]) {
            assert_eq!(error, SendError::Full);
            spin_loop();
        }
    }

    fn receive(&mut self, into: &mut [u8]) -> usize {
        loop {
            if let Some(slot) = self.inbox.next() {
                return slot.copy_to(0, into);
            }
        }
    }

    fn send_body(&mut self, way: Way, body: &[u8]) {
        match way {
            Way::Packets(len) => body.chunks(len).for_each(|packet| self.send(packet)),
            Way::OneCopy => {
                let (at, pass_at, pass) = self.outbox.offer(body);
                self.send([at, pass_at, pass].map(u64::to_ne_bytes).as_flattened());
            }
        }
    }

    fn receive_body(&mut self, way: Way, body: &mut [u8]) {
        match way {
            Way::Packets(len) => body.chunks_mut(len).for_each(|packet| _ = self.receive(packet)),
            Way::OneCopy => {
                let mut offer = [[0; 8]; 3];
                self.receive(offer.as_flattened_mut());
                let [at, pass_at, pass] = offer.map(u64::from_ne_bytes);
                assert!(self.outbox.fetch(self.peer, at, pass_at, pass, body), "process_vm_readv is forbidden");
            }
        }
    }

    /// Half a round trip, in nanoseconds. Each side sends back the buffer that it received into.
    fn ping_pong(&mut self, way: Way, len: usize) -> f64 {
        let mut body = vec![1; len];
        let round = || {
            if !self.first {
                self.receive_body(way, &mut body);
            }
            self.send_body(way, &body);
            if self.first {
                self.receive_body(way, &mut body);
            }
        };
        let trip = time((16 * MIB / len).min(10_000), round) / 2.0;
        self.meet();
        trip
    }

    /// Nanoseconds a body, when `burst` go one way between answers, through `buffers` buffers.
    fn stream(&mut self, way: Way, len: usize, buffers: usize, burst: usize) -> f64 {
        let mut bodies = vec![vec![1; len]; buffers];
        let round = || {
            for index in (0..buffers).cycle().take(burst) {
                if self.first {
                    self.send_body(way, &bodies[index])
                } else {
                    self.receive_body(way, &mut bodies[index])
                }
            }
            self.meet();
        };
        time(4, round) / burst as f64
    }

    fn meet(&mut self) {
        self.send(&[]);
        self.receive(&mut []);
    }
}

/// Half a round trip when each side only stores to one line and polls another. The lines change at
/// each trip, as in a queue, since some are further from the cores than others.
fn floor(first: bool, words: &[AtomicU64]) -> f64 {
    let (ping, pong) = words.split_at(words.len() / 2);
    let (mine, theirs) = if first { (ping, pong) } else { (pong, ping) };
    let mut count = 0;
    let round = || {
        count += 1;
        let at = count as usize * 8 % (FLOOR_WORDS / 2);
        while !first && theirs[at].load(Ordering::Acquire) != count {}
        mine[at].store(count, Ordering::Release);
        while first && theirs[at].load(Ordering::Acquire) != count {}
    };
    time(10_000, round) / 2.0
}

const FLOOR_WORDS: usize = 16 * KIB;

fn small(side: &mut Side, words: &[AtomicU64]) {
    let mut clock = Clock::new();
    let calls = Table::new("Bare", &["ns"]);
    calls.row("emx's clock", &[time(100_000, || _ = black_box(clock.now()))]);
    calls.row("the kernel's clock", &[time(100_000, || _ = black_box(Instant::now()))]);
    calls.row("a cache line, half a round trip", &[floor(side.first, words)]);
    let packets = Table::new("A packet", &["half a round trip, ns", "million a second"]);
    for len in [20, 52, 56, 64, 128, 256, KIB, 4 * KIB] {
        let way = Way::Packets(MAX_PACKET);
        packets.row(&format!("{len} B"), &[side.ping_pong(way, len), 1e3 / side.stream(way, len, 1, 20_000)]);
    }
}

fn bulk(side: &mut Side) {
    let ways = [4, 8, 16, 32].map(|kib| Way::Packets(kib * KIB)).into_iter().chain([Way::OneCopy]);
    let table = Table::new("A body, in packets of", &["4 KiB", "8 KiB", "16 KiB", "32 KiB", "one copy"]);
    for kib in [16, 32, 64, 128, 256, 1024, 4096] {
        let row: Vec<f64> = ways.clone().map(|way| side.ping_pong(way, kib * KIB) / 1e3).collect();
        table.row(&format!("{kib} KiB ping-pong, µs"), &row);
    }
    let row: Vec<f64> = ways.map(|way| MIB as f64 / side.stream(way, MIB, 8, 32)).collect();
    table.row("8 × 1 MiB stream, GB/s", &row);
}

fn main() {
    let Some(parts) = bench::words() else { return };
    let ids = [0, 1].map(|n| u64::from(process::id()) << 32 | n);
    // SAFETY: the mapping is new, zeroed and never unmapped. There is one thread, so forking is safe.
    let (words, first) = unsafe {
        let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_ANONYMOUS);
        let words = libc::mmap(ptr::null_mut(), FLOOR_WORDS * 8, access, flags, -1, 0);
        assert_ne!(words, libc::MAP_FAILED);
        // Neither process may spin on for ever if the other fails.
        let first = libc::fork() != 0;
        libc::alarm(60);
        // Only the first prints.
        if !first {
            libc::dup2(libc::open(c"/dev/null".as_ptr(), libc::O_WRONLY), libc::STDOUT_FILENO);
        }
        (std::slice::from_raw_parts(words.cast::<AtomicU64>(), FLOOR_WORDS), first)
    };
    pin(first.into());
    let (inbox, outbox) = shm::open(ids[usize::from(first)]).unwrap();
    let mut side = Side { first, peer: ids[usize::from(!first)], inbox, outbox };
    while let Err(error) = side.outbox.send(side.peer, &[], &[]) {
        if error == SendError::Gone {
            side.outbox.forget(side.peer);
        }
        side.inbox.serve(&mut side.outbox);
    }
    while side.inbox.next().is_none() {
        side.inbox.serve(&mut side.outbox);
    }
    let asked = |part| parts.iter().any(|word| word == part);
    if !asked("bulk") {
        small(&mut side, words);
    }
    if !asked("small") {
        bulk(&mut side);
    }
}
