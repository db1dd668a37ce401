//! What matching costs as its queues grow: `cargo run --release -p emx-sim --example matching`.
//!
//! Each step matches one entry and posts it again. `queue` times the matcher alone, and `engine` goes
//! through an engine's sends to itself. In random order, a long queue's entry is seldom in the
//! cache, so that table shows the memory's latency too.

use std::hint::black_box;
use std::time::Instant;

use emx_proto::matching::{Receives, Unexpected};
use emx_proto::{
    Buffer, Candidate, Config, Context, Engine, Envelope, Host, Io, Link, PeerId, Refusal, Selector, SendMode, Time,
    Transmit,
};
use emx_wire::{Address, EndpointId, HostId, Label, Port, Secret};

const SIZES: [u32; 4] = [1, 10, 1000, 100_000];
const STEPS: u32 = 100_000;

/// Gives the selector and the envelope of entry `n`.
type Pattern = fn(u32) -> (Selector, Envelope);

fn pair(named: bool, source: u32, tag: u32, ignore: u64) -> (Selector, Envelope) {
    let (source, tag) = (PeerId(source), u64::from(tag));
    let envelope = Envelope { source, label: Label { tag, ..Label::default() }, len: 0, order: Default::default() };
    (Selector { source: named.then_some(source), tag, ignore, ..Selector::default() }, envelope)
}

/// How many entries wait, and which of them each step matches.
#[derive(Clone, Copy)]
struct Load {
    size: u32,
    random: bool,
}

/// The least of several runs, in nanoseconds a step.
fn time(Load { size, random }: Load, mut step: impl FnMut(u32)) -> f64 {
    let mut rng = fastrand::Rng::with_seed(0);
    let order: Vec<_> = (0..STEPS).map(|_| if random { rng.u32(..size) } else { size - 1 }).collect();
    let run = |_| {
        let start = Instant::now();
        order.iter().for_each(|&n| step(n));
        start.elapsed().as_secs_f64() * 1e9 / f64::from(STEPS)
    };
    (0..5).map(run).fold(f64::MAX, f64::min)
}

fn posted(load: Load, pattern: Pattern) -> f64 {
    let mut queue = Receives::default();
    for n in 0..load.size {
        queue.push(pattern(n).0, [u64::from(n); 4]);
    }
    time(load, |n| {
        let (selector, receive) = queue.take(black_box(&pattern(n).1)).expect("it was posted");
        queue.push(selector, receive);
    })
}

fn unexpected(load: Load, pattern: Pattern) -> f64 {
    let mut queue = Unexpected::default();
    for n in 0..load.size {
        queue.push(pattern(n).1, [u64::from(n); 4]);
    }
    time(load, |n| {
        let (envelope, message) = queue.take(black_box(&pattern(n).0)).expect("it was sent");
        queue.push(envelope, message);
    })
}

struct Word([u8; 8]);

impl Buffer for Word {
    fn size(&self) -> usize {
        self.0.len()
    }

    fn span(&self, offset: usize) -> &[u8] {
        &self.0[offset..]
    }

    fn span_mut(&mut self, offset: usize) -> &mut [u8] {
        &mut self.0[offset..]
    }

    fn nothing() -> Self {
        unreachable!("no message is discarded")
    }

    fn part(&self, _: std::ops::Range<usize>) -> Self {
        unreachable!("no window is opened")
    }
}

struct NoLinks;

impl Host for NoLinks {
    fn now(&mut self) -> Time {
        Time(1)
    }
}

impl Io for NoLinks {
    fn random(&mut self, _: &mut [u8]) -> bool {
        false
    }

    fn transmit(&mut self, _: Transmit<'_>) -> Result<(), Refusal> {
        Err(Refusal::Unreachable)
    }

    fn ports(&mut self) -> Vec<Port> {
        Vec::new()
    }

    fn candidates(&mut self, _: &Address, _: &[Port]) -> Vec<Candidate> {
        Vec::new()
    }

    fn capacity(&self, _: Link) -> usize {
        0
    }
}

fn through_engine(load: Load, pattern: Pattern, sends_wait: bool) -> f64 {
    let address = Address::new(EndpointId(1), Secret([0; 12]), HostId(1), 0, &[]);
    let mut engine = Engine::new(address, Config::default());
    let own = engine.add_peer(&address).expect("its own address is allowed");
    let mut post = |n, send| {
        let (selector, envelope) = pattern(n);
        if send {
            let posted =
                engine.send(&mut NoLinks, own, envelope.label, Word([0; 8]), SendMode::Standard, Context(0, 0));
            let _ = posted.expect("a send to self is accepted");
        } else {
            let selector = Selector { source: selector.source.and(Some(own)), ..selector };
            engine.receive(&mut NoLinks, selector, Word([0; 8]), Context(0, 0));
        }
        std::iter::from_fn(|| engine.next_completion()).count()
    };
    for n in 0..load.size {
        post(n, sends_wait);
    }
    time(load, |n| assert!(post(n, !sends_wait) + post(n, sends_wait) > 0))
}

fn row(name: &str, random: bool, measure: impl Fn(Load) -> f64) {
    let times = SIZES.map(|size| measure(Load { size, random }));
    let cells: String = times.iter().map(|time| format!("{time:>9.1}")).collect();
    println!("{name:<38}{cells}{:>9.2}", times[3] / times[1]);
}

fn main() {
    let tags: Pattern = |n| pair(true, 0, n, 0);
    let patterns: [(&str, Pattern); 5] = [
        ("tags", tags),
        ("tags, any source", |n| pair(false, 0, n, 0)),
        ("tags, a bit ignored", |n| pair(true, 0, n, 1 << 62)),
        ("sources, one tag", |n| pair(true, n, 7, 0)),
        ("one source, one tag", |_| pair(true, 0, 7, 0)),
    ];
    let sizes: String = SIZES.iter().map(|size| format!("{size:>9}")).collect();
    for (order, random) in [("ns a step, the newest entry", false), ("ns a step, in random order", true)] {
        println!("\n{order:<38}{sizes}{:>9}", "growth");
        for (name, pattern) in patterns {
            row(&format!("queue, posted, {name}"), random, |load| posted(load, pattern));
            row(&format!("queue, unexpected, {name}"), random, |load| unexpected(load, pattern));
        }
        row("engine, posted, tags", random, |load| through_engine(load, tags, false));
        row("engine, unexpected, tags", random, |load| through_engine(load, tags, true));
    }
}
