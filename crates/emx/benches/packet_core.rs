//! What a dedicated packet core leaves to the application's thread, beside the default mode and TCP.
//!
//! `cargo bench -p emx --bench packet_core` needs two idle cores: the first for the application, and the second for
//! the packet core. The peer gets a third if there is one, and otherwise shares the second. As root, with iproute2,
//! it runs between two network namespaces of its own, joined by veth, and otherwise on loopback. Short runs of all
//! the contenders take turns, and the figures are medians of the runs' means.

use std::collections::VecDeque;
use std::hint::black_box;
use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use emx::{Address, Endpoint, Link, Peer};
use emx_testkit::bench::{self, Table, median};
use emx_testkit::{Namespace, pin};

const ROUNDS: usize = 15;
const SMALL: usize = 32;
const SMALL_SENDS: usize = 2048;
const BURST: usize = 64;
const LARGE: usize = 1 << 20;
const LARGE_SENDS: usize = 256;
const IN_FLIGHT: usize = 4;
/// Between two looks at a transfer, the application computes for about 100 µs.
const STEPS: u64 = 60_000;

/// One end of a contender.
enum End {
    Emx(Endpoint, Peer),
    Tcp(TcpStream),
}

impl End {
    fn emx(control: &mut TcpStream, interfaces: &str, core: Option<usize>) -> Self {
        let builder = Endpoint::builder().links([Link::Udp, Link::Raw]).interfaces(interfaces).packet_core(core);
        let endpoint = builder.open().unwrap();
        let mut address = endpoint.address().to_bytes();
        control.write_all(&address).and_then(|()| control.read_exact(&mut address)).unwrap();
        let peer = endpoint.add_peer(&Address::from_bytes(&address).unwrap()).unwrap();
        Self::Emx(endpoint, peer)
    }

    fn send(&mut self, bytes: &[u8]) {
        match self {
            Self::Emx(endpoint, peer) => endpoint.send(*peer, 0, bytes).unwrap(),
            Self::Tcp(stream) => stream.write_all(bytes).unwrap(),
        }
    }

    /// Only posted sends share packets.
    fn send_run(&mut self, bytes: &[u8], run: usize) {
        match self {
            Self::Emx(endpoint, peer) if run > 1 => {
                endpoint
                    .scope(|scope| (0..run).try_for_each(|_| scope.post_send(*peer, 0, bytes).wait().0.map(drop)))
                    .unwrap();
            }
            _ => (0..run).for_each(|_| self.send(bytes)),
        }
    }

    fn receive(&mut self, bytes: &mut [u8]) {
        match self {
            Self::Emx(endpoint, peer) => _ = endpoint.receive((*peer, 0), bytes).unwrap(),
            Self::Tcp(stream) => stream.read_exact(bytes).unwrap(),
        }
    }

    /// The time in a send, in ns, where `run` of them come back to back and are then answered. It includes a
    /// reading of the clock for each run.
    fn send_cost(&mut self, leads: bool, run: usize) -> f64 {
        let (mut spent, mut message) = (Duration::ZERO, [u8::from(leads); SMALL]);
        for _ in 0..SMALL_SENDS / run {
            if leads {
                let start = Instant::now();
                self.send_run(&message, run);
                spent += start.elapsed();
                self.receive(&mut message);
            } else {
                (0..run).for_each(|_| self.receive(&mut message));
                self.send(&message);
            }
            assert_eq!(message, [1; SMALL]);
        }
        spent.as_secs_f64() * 1e9 / SMALL_SENDS as f64
    }

    /// Moves [`LARGE_SENDS`] messages. It runs `meanwhile` whenever it would wait, or else blocks.
    fn transfer(&mut self, sends: bool, buffers: &mut Vec<Vec<u8>>, mut meanwhile: Option<&mut dyn FnMut()>) {
        match self {
            Self::Emx(endpoint, peer) => {
                let post = |buffer| match sends {
                    true => endpoint.post_send(*peer, 1, buffer),
                    false => endpoint.post_receive((*peer, 1), buffer),
                };
                let mut requests: VecDeque<_> = buffers.drain(..).map(post).collect();
                let mut unposted = requests.len()..LARGE_SENDS;
                while let Some(request) = requests.pop_front() {
                    while let Some(meanwhile) = meanwhile.as_mut().filter(|_| !request.is_done()) {
                        meanwhile();
                    }
                    let (result, buffer) = request.wait();
                    assert_eq!(result.unwrap().len(), LARGE);
                    match unposted.next() {
                        Some(_) => requests.push_back(post(buffer)),
                        None => buffers.push(buffer),
                    }
                }
            }
            Self::Tcp(stream) => {
                stream.set_nonblocking(meanwhile.is_some()).unwrap();
                let mut moved = 0;
                while moved < LARGE_SENDS * LARGE {
                    let rest = &mut buffers[moved / LARGE % IN_FLIGHT][moved % LARGE..];
                    match (if sends { stream.write(rest) } else { stream.read(rest) }, &mut meanwhile) {
                        (Err(error), Some(meanwhile)) if error.kind() == ErrorKind::WouldBlock => meanwhile(),
                        (result, _) => moved += result.unwrap(),
                    }
                }
                stream.set_nonblocking(false).unwrap();
            }
        }
    }

    /// The percentage of its idle speed at which the leader computes during a transfer, and the transfer's GB/s.
    fn overlap(&mut self, leads: bool, outward: bool) -> [f64; 2] {
        let sends = leads == outward;
        let mut buffers = vec![vec![1 + u8::from(sends); LARGE]; IN_FLIGHT];
        self.pass_word(!leads);
        let before = if leads { idle_speed() } else { 0.0 };
        self.pass_word(leads);
        let (start, mut chunks) = (Instant::now(), 0);
        let mut compute_and_count = || {
            compute();
            chunks += 1;
        };
        self.transfer(sends, &mut buffers, leads.then_some(&mut compute_and_count));
        let seconds = start.elapsed().as_secs_f64();
        self.pass_word(!leads);
        let idle = if leads { before.max(idle_speed()) } else { 0.0 };
        assert!(buffers.iter().flatten().all(|&byte| byte == 2));
        [100.0 * f64::from(chunks) / seconds / idle, (LARGE_SENDS * LARGE) as f64 / seconds / 1e9]
    }

    fn pass_word(&mut self, sends: bool) {
        if sends { self.send(&[0]) } else { self.receive(&mut [0]) }
    }
}

/// A chain of multiplications, whose speed depends on nothing but the time that it gets.
#[inline(never)]
fn compute() {
    black_box((0..black_box(STEPS)).fold(1u64, |x, step| (x ^ x >> 29).wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ step));
}

/// In calls of [`compute`] a second. The median call stands for all, so this is a core that nothing interrupts.
fn idle_speed() -> f64 {
    let once = |_| {
        let start = Instant::now();
        compute();
        start.elapsed().as_secs_f64()
    };
    1.0 / median((0..31).map(once))
}

const NAMES: [&str; 3] = ["TCP", "emx", "emx, packet core"];

/// For each round and contender: the costs of a lone send and of one in a burst, and the overlaps out and in.
fn run(leads: bool, mut connect: impl FnMut() -> TcpStream, interfaces: &str, core: usize) -> Vec<[[f64; 6]; 3]> {
    let mut control = connect();
    let mut measure = |contender| {
        // Each is opened for its turn, so that no thread of another is left to run.
        let mut end = match contender {
            0 => End::Tcp(Some(connect()).inspect(|stream| stream.set_nodelay(true).unwrap()).unwrap()),
            _ => End::emx(&mut control, interfaces, Some(core).filter(|_| leads && contender == 2)),
        };
        end.pass_word(leads);
        // The raw link takes this long to come up.
        thread::sleep(Duration::from_millis(150));
        end.send_cost(leads, BURST);
        let [lone, burst] = [1, BURST].map(|run| end.send_cost(leads, run));
        let [out, back] = [true, false].map(|outward| end.overlap(leads, outward));
        [lone, burst, out[0], out[1], back[0], back[1]]
    };
    (0..ROUNDS).map(|_| [0, 1, 2].map(&mut measure)).collect()
}

fn report(rounds: &[[[f64; 6]; 3]]) {
    let figure = |at: usize, column: usize| median(rounds.iter().map(|round| round[at][column]));
    let ratio = |at: usize, column: usize| median(rounds.iter().map(|round| round[at][column] / round[0][column]));
    let table = Table::new("The time in a send", &["alone, ns", "× TCP", "in bursts, ns", "× TCP"]);
    for (at, name) in NAMES.iter().enumerate() {
        table.row(name, &[figure(at, 0), ratio(at, 0), figure(at, 1), ratio(at, 1)]);
    }
    let table = Table::new("Left to compute beside bulk", &["sending, %", "GB/s", "receiving, %", "GB/s"]);
    for (at, name) in NAMES.iter().enumerate() {
        table.row(name, &[2, 3, 4, 5].map(|column| figure(at, column)));
    }
}

fn main() {
    let Some(_) = bench::words() else { return };
    let (cores, hosts) = (emx_testkit::cores(), Namespace::pair().ok());
    assert!(cores.len() >= 2, "two cores are needed");
    let (apart, peer_core) = (hosts.is_some(), cores.len().min(3) - 1);
    println!("{}", if apart { "between two namespaces, veth, MTU 1500" } else { "on loopback; run as root for veth" });
    println!("application on core {}, packet core {}, peer on core {}", cores[0], cores[1], cores[peer_core]);
    let (address, interfaces) = if apart { (Namespace::ADDRESSES[0], "*") } else { ("127.0.0.1", "lo") };
    hosts.iter().for_each(|[first, _]| first.enter());
    let listener = TcpListener::bind((address, 0)).unwrap();
    let place = listener.local_addr().unwrap();
    let rounds = thread::scope(|threads| {
        threads.spawn(|| {
            hosts.iter().for_each(|[_, second]| second.enter());
            pin(peer_core);
            run(false, || TcpStream::connect(place).unwrap(), interfaces, cores[1])
        });
        pin(0);
        run(true, || listener.accept().unwrap().0, interfaces, cores[1])
    });
    report(&rounds);
}
