//! Random applications on random clusters, in bad weather.

mod cluster;
mod ending;
mod remote;
mod weather;

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use emx_proto::{EAGER_MAX, Outcome, SendMode, Time};
use emx_wire::{Label, Space};
use fastrand::Rng;

use self::cluster::PEER_TIMEOUT;
use crate::checker::Kind;
use crate::{Filter, Layout, Message, Op, Sabotage, World, chance, ms, pick, up_to, us};

/// How long anything may take once the outages are over.
const PATIENCE: Duration = Duration::from_secs(4 * PEER_TIMEOUT.as_secs());

/// Stands for the protocol bit that an MPI ignores in every receive.
const FLAG: u64 = 1 << 62;

/// How to run a seed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Whether to print the cluster, and every call, packet and completion.
    pub trace: bool,
    /// A fault that the checker should find.
    pub sabotage: Option<Sabotage>,
}

/// What a run that passed did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    /// Messages received.
    pub messages: u64,
    /// Packets sent.
    pub packets: u64,
    /// Virtual time.
    pub elapsed: Duration,
    /// A hash of all packets. A change that only restructures the engine keeps it.
    pub digest: u64,
}

/// A breach of the contract, or a panic in the engine.
#[derive(Debug)]
pub struct Failure {
    /// The seed that shows it.
    pub seed: u64,
    /// What went wrong.
    pub cause: String,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seed, cause } = self;
        write!(f, "seed {seed} failed: {cause}\n  rerun it: cargo run -p emx-sim -- --from {seed} --seeds 1 --trace")
    }
}

/// Runs the cluster and the workload that `seed` stands for.
pub fn run(seed: u64, options: Options) -> Result<Summary, Failure> {
    catch_unwind(AssertUnwindSafe(|| Workload::new(seed, options).run())).map_err(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Failure { seed, cause: text.unwrap_or("a panic").to_owned() }
    })
}

struct Workload {
    world: World,
    rng: Rng,
    endpoints: usize,
    /// Whether it uses remote memory too, as one seed in four does.
    remote: bool,
    /// The most that passes between two steps.
    pace: Duration,
    /// Bytes left for messages above the eager size, so that every run is short.
    budget: usize,
    /// Claims that have no buffer yet, with their messages' lengths.
    claims: Vec<(Op, usize)>,
    /// Rails that are down, and when each returns.
    outages: Vec<(usize, Time)>,
}

impl Workload {
    fn new(seed: u64, options: Options) -> Self {
        let mut rng = Rng::with_seed(seed);
        let setup = cluster::setup(&mut rng);
        let endpoints = setup.hosts * setup.per_host;
        let mut world = World::new(seed, setup);
        world.network.sabotage = options.sabotage;
        if options.trace {
            world.trace();
            println!("{:#?}", world.network.setup);
        }
        let pace = pick(&mut rng, &[us(1), us(20), us(20), us(500), ms(20)]);
        let budget = pick(&mut rng, &[0, 1 << 20, 1 << 20, 8 << 20]);
        Self { world, rng, endpoints, remote: seed % 4 == 3, pace, budget, claims: Vec::new(), outages: Vec::new() }
    }

    fn run(mut self) -> Summary {
        let start = self.world.now();
        let steps = pick(&mut self.rng, &[5, 30, 100, 100, 300, 300, 1000]);
        let [cancels, weather, ends] = [0.5, 0.5, 0.3].map(|share| chance(&mut self.rng, share));
        let receives = pick(&mut self.rng, &[0.1, 0.6, 0.6, 1.0]);
        let warm = self.rng.bool().then(|| self.connect());
        for _ in 0..steps {
            let at = self.rng.usize(..self.endpoints);
            match self.rng.u8(..100) {
                _ if !self.world.awake(at) => {}
                0..25 if self.remote => self.use_windows(at),
                0..45 => self.exchange(at, receives),
                45..48 => self.burst(at),
                48..70 => self.receive_late(at),
                70..85 => self.probe(at),
                85..93 if cancels => self.cancel(at),
                93..99 if weather => self.weather(at),
                99 if ends && self.rng.bool() => self.world.kill(at),
                99 if ends => self.close(at),
                _ => {}
            }
            if self.rng.bool() {
                let gap = up_to(&mut self.rng, self.pace);
                self.world.run_for(gap);
                self.mend();
            }
        }
        if ends && self.world.awake(0) {
            self.close(0);
        }
        self.drain();
        self.drain_windows();
        // A packet that overtakes the handshake is dropped, and a send that is cancelled or closed
        // spoils the bytes that it had lent.
        if self.world.network.mishaps == 0
            && !cancels
            && !ends
            && let Some(before) = warm
        {
            assert_eq!(self.resends(), before, "resends though nothing was lost");
        }
        self.close_all();
        let received = |op: &Op| matches!(self.world.outcome(*op), Some(Outcome::Received(_)));
        Summary {
            messages: self.world.checker.ops().filter(received).count() as u64,
            packets: (0..self.endpoints).map(|at| self.world.traffic(at).packets).sum(),
            elapsed: self.world.now() - start,
            digest: (0..self.endpoints).fold(0, |all, at| all ^ self.world.traffic(at).digest),
        }
    }

    fn resends(&self) -> u64 {
        (0..self.endpoints).map(|at| self.world.counters(at).resends).sum()
    }

    /// Lets all endpoints meet. Returns how many resends that took.
    fn connect(&mut self) -> u64 {
        for from in 0..self.endpoints {
            for to in 0..from {
                let message = Message { mode: SendMode::Sync, ..Message::new(0, 0) };
                let ops = [self.world.receive(to, Filter::exact(from, 0), 0), self.world.send(from, to, message)];
                self.world.wait(PATIENCE, &ops);
            }
        }
        self.world.run_for(ms(100));
        self.resends()
    }

    fn len(&mut self) -> usize {
        let rng = &mut self.rng;
        let len = match rng.u8(..10) {
            0 => pick(rng, &[0, 0, 1, 8]),
            1..4 => rng.usize(..300),
            // Around each size of packet, batch and piece, less any length of header.
            4..7 => pick(rng, &[1252, 1472, 1500, 4096, 8192, 8972, 16_384, EAGER_MAX, 65_507]) + 20 - rng.usize(..120),
            7 => pick(rng, &[EAGER_MAX, 1 << 16, 1 << 18, 1 << 20]) + 1 - rng.usize(..3),
            _ => {
                let most = 1 << rng.u32(10..23);
                rng.usize(..most)
            }
        };
        if len <= 2 * EAGER_MAX {
            return len;
        }
        let len = len.min(self.budget);
        self.budget -= len;
        len
    }

    fn layout(&mut self) -> Layout {
        if chance(&mut self.rng, 0.7) { Layout::Plain } else { Layout::Pieces(pick(&mut self.rng, &[2, 4, 40])) }
    }

    fn message(&mut self, len: usize) -> Message {
        let rng = &mut self.rng;
        let space = if chance(rng, 0.1) { Space::Untagged } else { Space::Tagged };
        let tag = if chance(rng, 0.1) { rng.u64(..) } else { rng.u64(..4) | pick(rng, &[0, 0, FLAG]) };
        let data = chance(rng, 0.3).then(|| rng.u64(..));
        let quickest = if len <= EAGER_MAX { SendMode::Inject } else { SendMode::Standard };
        let acknowledged = pick(rng, &[SendMode::Delivered, SendMode::Placed]);
        let mode = pick(rng, &[quickest, SendMode::Standard, SendMode::Standard, acknowledged, SendMode::Sync]);
        Message { label: Label { space, tag, data }, len, mode, layout: self.layout() }
    }

    /// A filter that selects this message, and perhaps others.
    fn filter(&mut self, source: usize, label: Label) -> Filter {
        let ignore = pick(&mut self.rng, &[0, 0, FLAG, FLAG, FLAG | 1, u64::MAX]);
        let tag = label.tag ^ (self.rng.u64(..) & ignore);
        Filter { source: chance(&mut self.rng, 0.7).then_some(source), space: label.space, tag, ignore }
    }

    /// The size of a buffer for a message of `len` bytes.
    fn room(&mut self, len: usize) -> usize {
        match self.rng.u8(..12) {
            0 => self.rng.usize(..=len),
            1 => pick(&mut self.rng, &[0, 1, len.saturating_sub(1)]),
            2..6 => len + pick(&mut self.rng, &[1, 100, 70_000]),
            _ => len,
        }
    }

    fn receive(&mut self, at: usize, source: usize, message: Message) -> Op {
        let (filter, room, layout) = (self.filter(source, message.label), self.room(message.len), self.layout());
        self.world.receive_into(at, filter, room, layout)
    }

    fn destination(&mut self, from: usize) -> usize {
        if chance(&mut self.rng, 0.05) { from } else { (from + self.rng.usize(1..self.endpoints)) % self.endpoints }
    }

    /// A send, with its receive posted first as often as `receives` says.
    fn exchange(&mut self, from: usize, receives: f64) {
        let (to, len) = (self.destination(from), self.len());
        let message = self.message(len);
        if self.world.awake(to) && chance(&mut self.rng, receives) {
            self.receive(to, from, message);
        }
        self.world.send(from, to, message);
    }

    fn burst(&mut self, from: usize) {
        let (to, most) = (self.destination(from), pick(&mut self.rng, &[9, 100, 2000]));
        for _ in 0..self.rng.usize(..100) {
            let len = self.rng.usize(..most);
            let message = self.message(len);
            self.world.send(from, to, message);
        }
    }

    /// Some send to `at` that no receive is known to have taken.
    fn untaken(&mut self, at: usize) -> Option<(usize, Message)> {
        let records = self.world.checker.records.iter().filter(|record| record.partner.is_none());
        let sends: Vec<_> = records
            .filter_map(|record| match record.kind {
                Kind::Send { to, message } if to == at => Some((record.endpoint, message)),
                _ => None,
            })
            .collect();
        self.rng.choice(sends)
    }

    fn receive_late(&mut self, at: usize) {
        if !self.receive_claimed(at)
            && let Some((source, message)) = self.untaken(at)
        {
            self.receive(at, source, message);
        }
    }

    /// Says whether `at` had a claim.
    fn receive_claimed(&mut self, at: usize) -> bool {
        let Some(index) = self.claims.iter().position(|&(op, _)| self.world.checker[op].endpoint == at) else {
            return false;
        };
        let (op, len) = self.claims.swap_remove(index);
        let (room, layout) = (self.room(len), self.layout());
        self.world.receive_claimed(op, room, layout);
        true
    }

    fn probe(&mut self, at: usize) {
        let Some((source, message)) = self.untaken(at) else { return };
        let filter = self.filter(source, message.label);
        let probed = self.world.probe(at, filter);
        if self.rng.bool() {
            let claimed = self.world.claim(at, filter);
            assert_eq!(claimed.map(|(_, envelope)| envelope), probed, "a claim differs from the probe before it");
            self.claims.extend(claimed.map(|(op, envelope)| (op, envelope.len as usize)));
        }
    }

    fn cancel(&mut self, at: usize) {
        let (checker, any) = (&self.world.checker, chance(&mut self.rng, 0.2));
        let ops: Vec<_> =
            checker.ops().filter(|&op| checker[op].endpoint == at && (any || checker.pending(op))).collect();
        if let Some(op) = self.rng.choice(ops).filter(|&op| !checker[op].cancelled) {
            self.world.cancel(op);
        }
    }

    fn close(&mut self, at: usize) {
        while self.receive_claimed(at) {}
        self.world.close(at);
    }
}
