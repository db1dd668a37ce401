//! Shows which costs stay flat as receives, messages, peers and endpoints multiply. Everything is on loopback.
//!
//! Run it with `cargo bench -p emx --bench scale`. Words after `--` pick sections: matching, peers, open, crowd, blocked.

#[path = "../tests/support/counting.rs"]
mod counting;

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use counting::HELD;
use emx::{Endpoint, Link, Peer, Result};
use emx_testkit::Namespace;
use emx_testkit::bench::{self, Table, cpu_time, median};

const FEW: usize = 10;
const MANY: usize = 100_000;
const TALKERS: usize = 256;
const CROWD: usize = 128;
const ALL: &[Link] = &[Link::Shm, Link::Raw, Link::Udp];

fn main() -> Result<()> {
    let Some(words) = bench::words() else { return Ok(()) };
    let wanted = |section: &str| words.is_empty() || words.iter().any(|word| word == section);
    raise_descriptor_limit();
    let mut links = ALL.to_vec();
    if let Err(why) = Namespace::new().map(|namespace| namespace.enter()) {
        println!("Left out: raw frames, which need root here: {why}");
        links.retain(|link| *link != Link::Raw);
    }
    type Section = fn(&[Link]) -> Result<()>;
    let sections: [(&str, Section); 5] =
        [("matching", matching), ("peers", peers), ("open", opening), ("crowd", crowd), ("blocked", blocked)];
    sections.into_iter().filter(|(name, _)| wanted(name)).try_for_each(|(_, section)| section(&links))
}

fn open(links: &[Link]) -> Result<Endpoint> {
    Endpoint::builder().links(links.iter().copied()).interfaces("lo").open()
}

/// As [`bench::time`], for a step that must succeed.
fn time(steps: usize, mut step: impl FnMut() -> Result<()>) -> f64 {
    bench::time(steps, || step().unwrap())
}

fn matching(_: &[Link]) -> Result<()> {
    let table = Table::new("A message with an exact tag, ns", &["10 waiting", "100,000", "ratio"]);
    for (route, to_itself) in [("shm", false), ("to itself", true)] {
        for (queue, unexpected) in [("receives", false), ("messages", true)] {
            for (order, random) in [("in order", false), ("at random", true)] {
                let [few, many] = [FEW, MANY].map(|depth| match_cost(depth, to_itself, unexpected, random));
                let (few, many) = (few?, many?);
                table.row(&format!("{route}: {queue} taken {order}"), &[few, many, many / few]);
            }
        }
    }
    Ok(())
}

/// A send and its receive, while `depth` receives or messages wait. Each that is taken is replaced.
fn match_cost(depth: usize, to_itself: bool, unexpected: bool, random: bool) -> Result<f64> {
    let (receiver, other) = (open(&[Link::Shm])?, open(&[Link::Shm])?);
    let sender = if to_itself { &receiver } else { &other };
    let peer = sender.add_peer(&receiver.address())?;
    let send = |tag: u64| sender.send(peer, tag, &tag.to_le_bytes()).inspect(|()| sender.progress());
    let mut rng = fastrand::Rng::with_seed(1);
    let mut turn = (0..depth).cycle();
    let mut pick = || if random { rng.usize(..depth) } else { turn.next().unwrap_or(0) };
    if unexpected {
        (0..depth as u64).try_for_each(send)?;
        receiver.probe(depth as u64 - 1)?;
        return Ok(time(MANY, || {
            let tag = pick() as u64;
            receiver.receive(tag, &mut [0; 8])?;
            send(tag).inspect(|()| receiver.progress())
        }));
    }
    let mut receives: Vec<_> = (0..depth as u64).map(|tag| Some(receiver.post_receive(tag, vec![0; 8]))).collect();
    Ok(time(MANY, || {
        let tag = pick();
        send(tag as u64)?;
        let (result, buffer) = receives[tag].take().expect("it was replaced").wait();
        receives[tag] = Some(receiver.post_receive(tag as u64, buffer));
        result.map(drop)
    }))
}

/// Passes a message from `a` to `b`, and gives each one's name for the other.
fn greet(a: &Endpoint, b: &Endpoint) -> Result<(Peer, Peer)> {
    let (to_b, receive) = (a.add_peer(&b.address())?, b.post_receive(0, vec![0; 8]));
    a.send_sync(to_b, 0, "greeting")?;
    Ok((to_b, receive.wait().0?.peer()))
}

fn peers(_: &[Link]) -> Result<()> {
    let table = Table::new("One endpoint's peers", &["1 peer", "100,000 idle", "256 talked"]);
    let mut idle_bytes = 0.0;
    for link in [Link::Shm, Link::Udp] {
        // The others are open from the start, so that only the hub's descriptors can change.
        let others = (0..TALKERS / 2).map(|_| Ok([open(&[link])?, open(&[link])?])).collect::<Result<Vec<_>>>()?;
        others.iter().try_for_each(|[a, b]| greet(a, b).map(drop))?;
        let others = others.as_flattened();
        let base = settled_descriptors();
        let hub = open(&[link])?;
        let measure = || (settled_descriptors() - base, bench::time(20_000, || hub.progress()));
        greet(&hub, &others[0])?;
        let one = measure();

        let (model, before) = (emx_wire::Address::from_bytes(&others[0].address().to_bytes()), HELD.load(Relaxed));
        let model = model.expect("it is an endpoint's address");
        for id in 0..MANY as u64 {
            // They are never used, so nothing is sent to them.
            let address =
                emx_wire::Address::new(emx_wire::EndpointId(id + 1), model.secret(), model.host(), model.port(), &[]);
            hub.add_peer(&emx::Address::from_bytes(address.as_bytes())?)?;
        }
        idle_bytes = (HELD.load(Relaxed) - before) as f64 / MANY as f64;
        let idle = measure();

        others.iter().try_for_each(|other| greet(&hub, other).map(drop))?;
        let talked = measure();
        table.row(&format!("{link}: descriptors"), &[one.0, idle.0, talked.0]);
        table.row(&format!("{link}: an empty poll, ns"), &[one.1, idle.1, talked.1]);
    }
    table.row("bytes allocated for each idle peer", &[f64::NAN, idle_bytes, f64::NAN]);
    Ok(())
}

fn opening(links: &[Link]) -> Result<()> {
    let table = Table::new("An endpoint with every link, ms", &["median", "longest"]);
    let (mut opens, mut closes) = (Vec::new(), Vec::new());
    for _ in 0..15 {
        let start = Instant::now();
        let endpoint = open(links)?;
        opens.push(start.elapsed().as_secs_f64() * 1e3);
        std::thread::sleep(Duration::from_millis(60));
        let start = Instant::now();
        drop(endpoint);
        closes.push(start.elapsed().as_secs_f64() * 1e3);
    }
    for (name, times) in [("open", opens), ("close", closes)] {
        let longest = times.iter().copied().fold(0.0, f64::max);
        table.row(name, &[median(times), longest]);
    }
    Ok(())
}

fn crowd(links: &[Link]) -> Result<()> {
    let table = Table::new("Endpoints on one host", &["2: µs", "128: µs", "KiB each"]);
    for &link in links {
        let (a, b) = (open(&[link])?, open(&[link])?);
        let peers = greet(&a, &b)?;
        let (alone, before) = (latency(&a, &b, peers)?, resident_kib());
        // Only some endpoints on a host get the raw link. The others go on with UDP, as they would in a job.
        let theirs = if link == Link::Raw { &[Link::Raw, Link::Udp][..] } else { &[link] };
        let others = (2..CROWD).map(|_| open(theirs)).collect::<Result<Vec<_>>>()?;
        std::thread::sleep(Duration::from_millis(500));
        others.iter().zip(others.iter().cycle().skip(1)).try_for_each(|(one, next)| greet(one, next).map(drop))?;
        let each = (resident_kib() - before) / others.len() as f64;
        table.row(&format!("{link}: 8 B latency, and resident memory"), &[alone, latency(&a, &b, peers)?, each]);
    }
    Ok(())
}

/// Half a round trip in microseconds, between two threads.
fn latency(a: &Endpoint, b: &Endpoint, (to_b, to_a): (Peer, Peer)) -> Result<f64> {
    std::thread::scope(|threads| {
        threads.spawn(|| {
            let mut ball = [0; 8];
            while b.receive(to_a, &mut ball).is_ok_and(|envelope| envelope.tag() == 1) {
                _ = b.send(to_a, 1, &ball);
            }
        });
        let round_trip = time(4000, || a.send(to_b, 1, &[0; 8]).and_then(|()| a.receive(to_b, &mut [0; 8])).map(drop));
        a.send(to_b, 2, "")?;
        Ok(round_trip / 2e3)
    })
}

fn blocked(links: &[Link]) -> Result<()> {
    const SPAN: Duration = Duration::from_secs(1);
    let table = Table::new("A blocked receive, % of a core", &["any source", "one source"]);
    let (a, b) = (open(links)?, open(links)?);
    let (peer, _) = greet(&a, &b)?;
    std::thread::sleep(Duration::from_millis(200));
    let shares = [emx::Selector::any(), peer.into()].map(|selector| {
        let before = cpu_time();
        assert!(
            a.within(SPAN).receive(selector, &mut [0; 8]).is_err_and(|error| error.kind() == emx::ErrorKind::TimedOut)
        );
        100.0 * (cpu_time() - before).div_duration_f64(SPAN)
    });
    table.row("all threads of both endpoints", &shares);
    Ok(())
}

/// After a pause, in which handshakes end.
fn settled_descriptors() -> f64 {
    std::thread::sleep(Duration::from_millis(100));
    std::fs::read_dir("/proc/self/fd").map_or(f64::NAN, |entries| entries.count() as f64)
}

/// The proportional size, which counts a page once however many endpoints map it.
fn resident_kib() -> f64 {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call takes no pointers.
    unsafe {
        // Otherwise memory that an earlier section freed would be used again unseen.
        libc::malloc_trim(0);
    }
    let text = std::fs::read_to_string("/proc/self/smaps_rollup").unwrap_or_default();
    text.split_whitespace()
        .skip_while(|word| *word != "Pss:")
        .nth(1)
        .and_then(|kib| kib.parse().ok())
        .unwrap_or(f64::NAN)
}

/// Hundreds of endpoints in one process need more than the usual 1024.
fn raise_descriptor_limit() {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: `limit` is readable and writable.
    unsafe {
        if libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) == 0 {
            limit.rlim_cur = limit.rlim_max;
            libc::setrlimit(libc::RLIMIT_NOFILE, &limit);
        }
    }
}
