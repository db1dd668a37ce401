//! A leaf-and-spine cluster, frame by frame, with datagrams as its only link.
//!
//! Where a [`crate::World`] checks every byte, this measures time, and is cheap enough for thousands of ranks.

mod agenda;
pub mod cases;
mod fabric;
mod job;
mod kernel;
mod program;
mod socket;
mod spec;

use std::collections::VecDeque;
use std::fmt;
use std::time::Duration;

use emx_proto::{Arrival, Config, Engine, Time};
use emx_wire::Address;
use fastrand::Rng;

use self::agenda::{Agenda, Event};
use self::fabric::Fabric;
use self::job::{Hollow, Job};
use self::kernel::Kernel;
pub use self::program::Program;
pub use self::spec::Spec;
use crate::chance;

/// A round of a rank's progress loop, beside its system calls.
const TURN: Duration = Duration::from_nanos(200);
/// A rank runs its timers once its socket is empty, or after so many reads.
const READS_MAX: u32 = 32;
/// A program that takes longer has hung.
const LIMIT: Duration = Duration::from_secs(20);

/// What a run has shown.
#[derive(Clone, Debug)]
pub struct Figures {
    /// Until the last rank was done.
    pub took: Duration,
    /// What the busiest link needs for the messages, in full UDP frames.
    pub ideal: Duration,
    /// The bytes of messages.
    pub bytes: usize,
    /// The bytes that were sent again, as a share of those.
    pub resent: f64,
    /// Frames dropped by switches.
    pub switch_drops: u64,
    /// Frames dropped by sockets.
    pub socket_drops: u64,
    /// System calls that moved bytes.
    pub calls: u64,
    /// Probes sent.
    pub probes: u64,
    /// The longest that a frame waited at a switch port.
    pub queue: Duration,
    /// The longest that a rank waited for one step.
    pub longest_step: Duration,
    /// The 99th percentile of the time from a send of up to 64 bytes to its receive.
    pub p99: Option<Duration>,
}

impl Figures {
    /// The share of the bottleneck's rate that was reached.
    pub fn share(&self) -> f64 {
        self.ideal.div_duration_f64(self.took)
    }
}

impl fmt::Display for Figures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { took, switch_drops, socket_drops, probes, queue, longest_step, .. } = self;
        write!(f, "{took:.1?}, {:.1}% of the rate, {:.2}% resent, ", 100.0 * self.share(), 100.0 * self.resent)?;
        write!(
            f,
            "{switch_drops}+{socket_drops} drops, {probes} probes, queue {queue:.0?}, step {longest_step:.1?}, {} B a call",
            self.bytes as u64 / self.calls
        )?;
        self.p99.map_or(Ok(()), |p99| write!(f, ", p99 {p99:.1?}"))
    }
}

struct Rank {
    engine: Engine<Hollow>,
    kernel: Kernel,
    /// An event for a turn counts only while it agrees with this.
    turn: Time,
    reads: u32,
    /// Whether the interface knows of its transmit queue, or will by a doorbell.
    rung: bool,
}

/// Ranks on a network. Sessions and windows last from one run to the next.
pub struct Cluster {
    spec: Spec,
    agenda: Agenda,
    fabric: Fabric,
    addresses: Vec<Address>,
    ranks: Vec<Rank>,
    /// By host, the ranks whose frames the interface sends in turn. The first one's is being sent.
    interfaces: Vec<VecDeque<usize>>,
    job: Job,
    rng: Rng,
    datagram: Vec<u8>,
}

impl Cluster {
    /// No rank knows another yet.
    pub fn new(spec: Spec) -> Self {
        assert!(spec.ranks() <= u16::MAX.into());
        let mut rng = Rng::with_seed(0);
        let addresses: Vec<_> = (0..spec.ranks()).map(|rank| kernel::address(&spec, rank)).collect();
        let open = |(rank, &address)| Rank {
            engine: Engine::new(address, Config { seed: [rng.u64(..), rng.u64(..)], ..Config::default() }),
            kernel: Kernel::new(spec, rank, rng.fork()),
            turn: Time::NEVER,
            reads: 0,
            rung: false,
        };
        Self {
            spec,
            agenda: Agenda::default(),
            fabric: Fabric::new(spec),
            ranks: addresses.iter().enumerate().map(open).collect(),
            addresses,
            interfaces: vec![VecDeque::new(); spec.hosts],
            job: Job::default(),
            rng,
            datagram: Vec::new(),
        }
    }

    /// Gives `rank` the address of every other, as MPI does.
    pub fn introduce_all_to(&mut self, rank: usize) {
        self.addresses.iter().for_each(|address| drop(self.ranks[rank].engine.add_peer(address)));
    }

    /// Ends the cluster but for one rank's engine, so that what that holds can be measured.
    pub fn into_engine(mut self, rank: usize) -> impl Sized {
        self.ranks.swap_remove(rank).engine
    }

    /// Starts all ranks at once, a millisecond after the last run, and runs them to the end.
    pub fn run(&mut self, program: &Program) -> Figures {
        let began = self.agenda.now + Duration::from_millis(1);
        while self.step(began) {}
        self.agenda.now = began;
        self.job = Job::start(program, &mut self.agenda);
        self.fabric.longest_wait = Duration::ZERO;
        let before = self.totals();
        while self.job.left > 0 {
            assert!(self.step(began + LIMIT), "{} tasks hang", self.job.left);
        }
        let ((bytes, ideal), after) = (program.load(&self.spec), self.totals());
        let [resent, switch_drops, socket_drops, calls, probes] = std::array::from_fn(|at| after[at] - before[at]);
        self.job.latencies.sort();
        Figures {
            took: self.job.ended - began,
            ideal,
            bytes,
            resent: resent as f64 / bytes as f64,
            switch_drops,
            socket_drops,
            calls,
            probes,
            queue: self.fabric.longest_wait,
            longest_step: self.job.longest_step,
            p99: self.job.latencies.get(self.job.latencies.len() * 99 / 100).copied(),
        }
    }

    fn totals(&self) -> [u64; 5] {
        let sum = |count: fn(&Rank) -> u64| self.ranks.iter().map(count).sum();
        let resent = sum(|rank| rank.engine.counters().bytes_resent);
        [
            resent,
            self.fabric.drops,
            sum(|rank| rank.kernel.socket.drops),
            sum(|rank| rank.kernel.calls),
            sum(|rank| rank.engine.counters().probes),
        ]
    }

    /// Runs the next event, if that is by `end`.
    fn step(&mut self, end: Time) -> bool {
        let Some((event, index)) = self.agenda.next(end) else { return false };
        let now = self.agenda.now;
        match event {
            Event::Port => self.on_port(index),
            Event::Interface => self.on_interface(index),
            Event::Doorbell => {
                let host = self.spec.host(index);
                self.interfaces[host].push_back(index);
                if self.interfaces[host].len() == 1 {
                    self.send_next(host);
                }
            }
            Event::Poll => {
                if let Some(at) = self.ranks[index].kernel.socket.poll(&self.spec, now) {
                    self.agenda.add(at, Event::Poll, index);
                }
                self.rouse(index, now);
            }
            Event::Turn if self.ranks[index].turn == now => self.take_turn(index),
            Event::Turn => {}
            Event::Round => self.settle(self.job.rank(index), Some(index)),
        }
        true
    }

    fn on_port(&mut self, port: usize) {
        let Some(mut frame) = self.fabric.on_sent(&mut self.agenda, port) else { return };
        let rank = usize::from(frame.to);
        frame.at = self.agenda.now + self.spec.delay;
        if !chance(&mut self.rng, self.spec.loss)
            && let Some(at) = self.ranks[rank].kernel.socket.on_frame(&self.spec, frame)
        {
            self.agenda.add(at, Event::Poll, rank);
        }
    }

    fn send_next(&mut self, host: usize) {
        if let Some(frame) = self.interfaces[host].front().and_then(|&rank| self.ranks[rank].kernel.head()) {
            self.agenda.add(frame.sent_by(self.agenda.now, self.spec.rate), Event::Interface, host);
        }
    }

    fn on_interface(&mut self, host: usize) {
        let Some(number) = self.interfaces[host].pop_front() else { return };
        let (rank, now) = (&mut self.ranks[number], self.agenda.now);
        let Some((frame, was_awaited)) = rank.kernel.pop() else { return };
        self.fabric.forward(&mut self.agenda, host / self.spec.per_leaf, frame);
        match rank.kernel.head() {
            Some(next) if next.at <= now => self.interfaces[host].push_back(number),
            Some(next) => self.agenda.add(next.at, Event::Doorbell, number),
            None => rank.rung = false,
        }
        self.send_next(host);
        if was_awaited {
            self.rouse(number, now);
        }
    }

    fn rouse(&mut self, number: usize, at: Time) {
        let rank = &mut self.ranks[number];
        let at = at.max(self.agenda.now).max(rank.kernel.clock);
        if at < rank.turn {
            rank.turn = at;
            self.agenda.add(at, Event::Turn, number);
        }
    }

    /// Reads one datagram, and does what follows from it.
    fn take_turn(&mut self, number: usize) {
        let Rank { engine, kernel, turn, reads, .. } = &mut self.ranks[number];
        *turn = Time::NEVER;
        kernel.clock = kernel.clock.max(self.agenda.now) + TURN;
        if let Some(first) = kernel.socket.read(&self.spec, &mut self.datagram) {
            kernel.call(self.datagram.len());
            kernel.clock = kernel.clock + self.spec.per_kib_read * (self.datagram.len() >> 10) as u32;
            let (route, segment) = (&kernel::route(&self.spec, &first), first.len.into());
            engine.handle(kernel, Arrival { route, bytes: &self.datagram, segment, congested: first.marked });
        }
        *reads = if kernel.socket.is_empty() { 0 } else { (*reads + 1) % READS_MAX };
        if *reads == 0 {
            engine.poll(kernel)
        } else {
            engine.flush(kernel)
        }
        self.settle(number, None);
    }

    /// Lets a rank's tasks go on, from `due`, and books its next turn.
    fn settle(&mut self, number: usize, mut due: Option<usize>) {
        let Rank { engine, kernel, rung, .. } = &mut self.ranks[number];
        kernel.clock = kernel.clock.max(self.agenda.now);
        while let Some(task) = due.take().or_else(|| self.job.next_ready(engine, kernel.clock)) {
            self.job.advance(task, (engine, kernel), &self.addresses, &mut self.agenda);
        }
        if let Some(frame) = kernel.head().filter(|_| !*rung) {
            *rung = true;
            self.agenda.add(frame.at, Event::Doorbell, number);
        }
        let next = if kernel.socket.is_empty() { engine.deadline() } else { Time(0) };
        self.rouse(number, next);
    }
}
