//! Named cases, each of which pins one promise. Times are virtual, so they hold on any machine.
//! `--nocapture` shows the figures.

mod cluster;
mod cores;
mod damage;
mod flows;
mod handshake;
mod mesh;
mod paths;
mod peers;
mod recovery;
mod scale;
mod sealed;
mod speed;
mod stalls;
mod strangers;
mod streams;

use std::time::Duration;

use emx_proto::{Error, Outcome};
use emx_sim::{Filter, Message, Op, Setup, World, ms};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// Longer than any case may take.
const LONG: Duration = Duration::from_secs(100);

/// A world whose endpoint 0 has exchanged messages with every other, and has gone quiet.
fn connected(seed: u64, setup: Setup) -> World {
    let endpoints = setup.hosts * setup.per_host;
    let mut world = World::new(seed, setup);
    for _ in 0..20 {
        for peer in 1..endpoints {
            deliver(&mut world, 0, peer, 8);
            deliver(&mut world, peer, 0, 8);
        }
    }
    world.run_for(ms(20));
    world
}

/// Posts a receive and then its send, and returns them in that order.
fn start(world: &mut World, from: usize, to: usize, len: usize) -> [Op; 2] {
    [world.receive(to, Filter::exact(from, 0), len), world.send(from, to, Message::new(0, len))]
}

/// How long one message takes to be received.
fn deliver(world: &mut World, from: usize, to: usize, len: usize) -> Duration {
    let [receive, _] = start(world, from, to, len);
    let took = world.wait(LONG, &[receive]);
    assert!(matches!(world.outcome(receive), Some(Outcome::Received(_))), "{:?}", world.outcome(receive));
    took
}

/// Sends `count` messages from 0 to 1, eight at a time. Returns how long it took.
fn stream(world: &mut World, len: usize, count: usize) -> Duration {
    let (began, mut receives) = (world.now(), Vec::new());
    for number in 0..count {
        world.wait(LONG, &receives[number.saturating_sub(8)..number.saturating_sub(7)]);
        receives.push(start(world, 0, 1, len)[0]);
    }
    world.wait(LONG, &receives);
    world.now() - began
}

/// The share of `rate` that `bytes` of payload in `took` make up.
fn share(bytes: usize, took: Duration, rate: u64) -> f64 {
    bytes as f64 * 8.0 / took.as_secs_f64() / rate as f64
}

fn error(world: &World, op: Op) -> Error {
    match world.outcome(op) {
        Some(Outcome::Failed(error)) => error.clone(),
        other => panic!("{op:?} should have failed, and is {other:?}"),
    }
}

/// Lets the last sends complete, and runs the final checks.
fn finish(mut world: World) {
    world.run_for(ms(2000));
    world.finish();
}
