//! What a key costs: latency beside no key, and bulk beside TLS over TCP with the same cipher.
//!
//! `cargo bench -p emx --bench sealed` needs two idle cores. As root, with iproute2, it runs between two network
//! namespaces of its own, joined by veth, and otherwise on loopback. Short runs of all the contenders take turns, so
//! that a machine whose speed drifts treats them alike, and the figures are medians.

mod tls;

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use emx::{Address, Endpoint, Link, Peer, Wait};
use emx_testkit::bench::{self, Table, median};
use emx_testkit::{Namespace, pin};

const ROUNDS: usize = 61;
const PINGS: usize = 500;
const MESSAGE: usize = 1 << 20;
const MESSAGES: usize = 16;
const IN_FLIGHT: usize = 4;

/// One end of a contender. The end that `leads` sends first.
enum Contender {
    Emx(Endpoint, Peer),
    Tls(Box<dyn tls::Stream>),
}

impl Contender {
    fn emx(control: &mut TcpStream, links: &[Link], interfaces: &str, key: Option<&Path>) -> Self {
        let builder = Endpoint::builder().links(links.iter().copied()).interfaces(interfaces).wait(Wait::Spin);
        let endpoint = key.into_iter().fold(builder, |builder, key| builder.key_file(key)).open().unwrap();
        let mut address = endpoint.address().to_bytes();
        control.write_all(&address).and_then(|()| control.read_exact(&mut address)).unwrap();
        let peer = endpoint.add_peer(&Address::from_bytes(&address).unwrap()).unwrap();
        Self::Emx(endpoint, peer)
    }

    fn pass(&mut self, sends: bool, bytes: &mut [u8]) {
        match self {
            Self::Emx(endpoint, peer) if sends => endpoint.send(*peer, 0, &*bytes).unwrap(),
            Self::Emx(endpoint, peer) => _ = endpoint.receive((*peer, 0), bytes).unwrap(),
            Self::Tls(stream) if sends => stream.write_all(bytes).and_then(|()| stream.flush()).unwrap(),
            Self::Tls(stream) => stream.read_exact(bytes).unwrap(),
        }
    }

    /// Half a round trip of 8 bytes, in µs.
    fn latency(&mut self, leads: bool, pings: usize) -> f64 {
        let start = Instant::now();
        for _ in 0..pings {
            self.pass(leads, &mut [0; 8]);
            self.pass(!leads, &mut [0; 8]);
        }
        start.elapsed().as_secs_f64() * 1e6 / (2 * pings) as f64
    }

    /// One way, in GB/s.
    fn bulk(&mut self, leads: bool, buffers: &mut [Vec<u8>]) -> f64 {
        let start = Instant::now();
        for _ in 0..MESSAGES / IN_FLIGHT {
            let Self::Emx(endpoint, peer) = self else {
                buffers.iter_mut().for_each(|buffer| self.pass(leads, buffer));
                continue;
            };
            let posted = endpoint.scope(|scope| {
                for buffer in &mut *buffers {
                    match leads {
                        true => drop(scope.post_send(*peer, 1, &buffer[..])),
                        false => drop(scope.post_receive((*peer, 1), &mut buffer[..])),
                    }
                }
                Ok(())
            });
            posted.unwrap();
        }
        self.pass(!leads, &mut [0]);
        (MESSAGES * MESSAGE) as f64 / start.elapsed().as_secs_f64() / 1e9
    }
}

/// The name of each contender, and its latencies and bandwidths round by round.
type Figures = Vec<(&'static str, [Vec<f64>; 2])>;

fn run(leads: bool, mut connect: impl FnMut() -> TcpStream, apart: bool, key: &Path, tls: &tls::Identity) -> Figures {
    let (mut control, interfaces) = (connect(), if apart { "*" } else { "lo" });
    let mut contenders = vec![("TLS over TCP", Contender::Tls(tls.stream(connect(), leads)))];
    let (udp, both) = (&[Link::Udp][..], &[Link::Udp, Link::Raw][..]);
    let kinds =
        [("udp", udp, None), ("udp, key", udp, Some(key)), ("udp+raw", both, None), ("udp+raw, key", both, Some(key))];
    for &(name, links, key) in &kinds[..if apart { 4 } else { 2 }] {
        contenders.push((name, Contender::emx(&mut control, links, interfaces, key)));
    }
    pin(leads.into());
    let mut buffers = vec![vec![u8::from(leads); MESSAGE]; IN_FLIGHT];
    let mut figures: Figures = contenders.iter().map(|(name, _)| (*name, Default::default())).collect();
    for (_, contender) in &mut contenders {
        contender.latency(leads, 1);
        // The raw link takes this long to come up.
        thread::sleep(Duration::from_millis(200));
        contender.bulk(leads, &mut buffers);
    }
    for _ in 0..ROUNDS {
        for ((_, contender), (_, [latencies, bandwidths])) in contenders.iter_mut().zip(&mut figures) {
            contender.latency(leads, PINGS / 4);
            latencies.push(contender.latency(leads, PINGS));
            bandwidths.push(contender.bulk(leads, &mut buffers));
        }
    }
    assert!(buffers.iter().flatten().all(|&byte| byte == 1));
    for (name, contender) in &contenders {
        if let Contender::Emx(endpoint, _) = contender {
            let raw_bytes = endpoint.counters().sent_on(Link::Raw) as usize;
            assert_eq!(raw_bytes > ROUNDS * PINGS * 8, name.contains("raw"), "the pings of {name} took another link");
        }
    }
    figures
}

fn report(figures: &Figures) {
    let table = Table::new("With and without a key", &["8 B, µs", "key adds, µs", "1 MiB, GB/s", "× TLS"]);
    for (at, (name, [latencies, bandwidths])) in figures.iter().enumerate() {
        let added = || median(latencies.iter().zip(&figures[at - 1].1[0]).map(|(with, without)| with - without));
        let added = if name.ends_with("key") { added() } else { f64::NAN };
        let ratio = median(bandwidths.iter().zip(&figures[0].1[1]).map(|(own, tls)| own / tls));
        table.row(name, &[median(latencies.clone()), added, median(bandwidths.clone()), ratio]);
    }
}

fn main() {
    let Some(_) = bench::words() else { return };
    assert!(env::var_os("EMX_KEY_FILE").is_none(), "unset EMX_KEY_FILE, or the plain runs would use it");
    let key = &Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("bench-key-{}", std::process::id()));
    emx_core::key_file::create(key).unwrap();
    let (tls, hosts) = (&tls::Identity::new(), Namespace::pair().ok());
    let apart = hosts.is_some();
    hosts.iter().for_each(|[first, _]| first.enter());
    println!("{}", if apart { "between two namespaces, veth, MTU 1500" } else { "on loopback; run as root for veth" });
    let listener = TcpListener::bind((if apart { Namespace::ADDRESSES[0] } else { "127.0.0.1" }, 0)).unwrap();
    let place = listener.local_addr().unwrap();
    let figures = thread::scope(|threads| {
        threads.spawn(|| {
            hosts.iter().for_each(|[_, second]| second.enter());
            run(false, || TcpStream::connect(place).unwrap(), apart, key, tls)
        });
        run(true, || listener.accept().unwrap().0, apart, key, tls)
    });
    fs::remove_file(key).unwrap();
    report(&figures);
}
