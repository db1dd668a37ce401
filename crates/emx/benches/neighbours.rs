//! A small exchange with one neighbour and with 26, beside bare UDP sockets that do the same.
//!
//! `cargo bench -p emx --bench neighbours` needs two idle cores, and root for two network namespaces. One thread is the rank.
//! The other stands for all its neighbours, with an endpoint for each, so the rank meets them one after another.

use std::io::ErrorKind;
use std::net::UdpSocket;
use std::thread;
use std::time::Instant;

use emx::{Endpoint, Link, Peer, Wait};
use emx_testkit::bench::{self, Table, median};
use emx_testkit::{Namespace, pin};

const ROUNDS: usize = 101;
const EXCHANGES: usize = 520;

/// One end's endpoints and sockets.
struct Host(Vec<(Endpoint, UdpSocket)>);

impl Host {
    fn new(namespace: &Namespace, address: &str, count: usize) -> Self {
        namespace.enter();
        let open = |_| {
            let socket = UdpSocket::bind((address, 0)).unwrap();
            socket.set_nonblocking(true).unwrap();
            (Endpoint::builder().links([Link::Udp]).wait(Wait::Spin).open().unwrap(), socket)
        };
        Self((0..count).map(open).collect())
    }

    /// The microseconds of an exchange in each round, by emx and by bare sockets.
    fn run(&self, other: &Self, len: usize) -> Vec<[f64; 2]> {
        let pairs = self.0.iter().flat_map(|own| other.0.iter().map(move |other| (own, other)));
        let pairs: Vec<(&Endpoint, Peer, &UdpSocket, _)> = pairs
            .map(|(own, other)| {
                (&own.0, own.0.add_peer(&other.0.address()).unwrap(), &own.1, other.1.local_addr().unwrap())
            })
            .collect();
        let (out, mut back) = (vec![7; len], vec![0; len]);
        let mut time = |by_emx: bool| {
            let start = Instant::now();
            for &(endpoint, peer, socket, to) in pairs.iter().cycle().take(EXCHANGES) {
                if by_emx {
                    endpoint.send(peer, 0, &out[..]).unwrap();
                    endpoint.receive((peer, 0), &mut back[..]).unwrap();
                } else {
                    socket.send_to(&out, to).unwrap();
                    while socket.recv(&mut back).is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {}
                }
            }
            assert_eq!(back, out);
            start.elapsed().as_secs_f64() * 1e6 / EXCHANGES as f64
        };
        (0..ROUNDS).map(|_| [true, false].map(&mut time)).collect()
    }
}

fn main() {
    let Some(_) = bench::words() else { return };
    let hosts = Namespace::pair().expect("network namespaces need root");
    let table = Table::new("An exchange", &["emx, µs", "bare UDP, µs", "ratio"]);
    for (neighbours, len) in [(1, 8), (26, 8), (1, 1024), (26, 1024)] {
        let [rank, others] =
            [(0, 1), (1, neighbours)].map(|(nth, count)| Host::new(&hosts[nth], Namespace::ADDRESSES[nth], count));
        let rounds = thread::scope(|threads| {
            let start = |nth: usize, own, other| {
                threads.spawn(move || {
                    pin(nth);
                    Host::run(own, other, len)
                })
            };
            start(1, &others, &rank);
            start(0, &rank, &others).join().unwrap()
        });
        let [emx, bare] = [0, 1].map(|way| median(rounds.iter().map(|round| round[way])));
        let ratio = median(rounds.iter().map(|[emx, bare]| emx / bare));
        table.row(&format!("{len} B, with {neighbours} in turn"), &[emx, bare, ratio]);
    }
}
