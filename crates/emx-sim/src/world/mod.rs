//! Engines on a network, run in virtual time.

mod calls;
mod cores;
mod remote;
mod tap;

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::time::Duration;

use emx_proto::poll::{Activity, PollPolicy};
use emx_proto::{Arrival, Claim, Config, Context, Counters, Engine, Error, Link, Outcome, PEEK, PeerId, Time};
use fastrand::Rng;

pub use self::calls::{Filter, Message};
pub use self::cores::{SWITCH, TIME_SLICE};
pub use self::remote::{Deed, WINDOW};
use crate::checker::{Checker, Life};
use crate::memory::Memory;
use crate::network::streams::Event;
use crate::network::{Links, Network, Report};
use crate::{Op, Rail, Setup, Traffic, chance};

/// The least time from an endpoint's last turn or call to its next turn.
const TURN: Duration = Duration::from_nanos(300);

/// An engine that asks for this many turns in a row and does nothing in them is spinning.
const MAX_IDLE_TURNS: u32 = 10_000;

struct Endpoint {
    engine: Engine<Memory>,
    /// When its next turn is.
    turn: Time,
    /// It has no turn before this.
    busy_until: Time,
    paused_until: Time,
    idle_turns: u32,
    policy: PollPolicy,
    poller: Option<cores::Poller>,
    /// Its counts of bytes on UDP and on TCP at its last turn.
    moved: [u64; 2],
    closed: Option<Result<(), Error>>,
}

/// A simulated cluster. Every method panics on a breach of the engine's contract.
pub struct World {
    pub(crate) network: Network,
    pub(crate) checker: Checker,
    seed: u64,
    endpoints: Vec<Endpoint>,
    cores: Vec<cores::Core>,
    /// An entry counts only while it agrees with its endpoint's `turn`.
    turns: BinaryHeap<Reverse<(Time, usize)>>,
    claims: HashMap<usize, Claim>,
    accesses: remote::Accesses,
    last_send: Op,
    scratch: Vec<u8>,
}

impl World {
    /// Opens the endpoints. The same seed and calls give the same run.
    pub fn new(seed: u64, setup: Setup) -> Self {
        let mut rng = Rng::with_seed(seed);
        let network = Network::new(setup, rng.fork());
        let open = |endpoint| {
            let config = Config { seed: [rng.u64(..), rng.u64(..)], ..network.setup.config.clone() };
            let engine = Engine::new(*network.addresses.of(endpoint), config);
            Endpoint {
                engine,
                turn: Time::NEVER,
                busy_until: Time(0),
                paused_until: Time(0),
                idle_turns: 0,
                policy: PollPolicy::default(),
                poller: None,
                moved: [0; 2],
                closed: None,
            }
        };
        let endpoints: Vec<_> = (0..network.stations.len()).map(open).collect();
        Self {
            checker: Checker::new(endpoints.len()),
            network,
            seed,
            endpoints,
            cores: Vec::new(),
            turns: BinaryHeap::new(),
            claims: HashMap::new(),
            accesses: remote::Accesses::default(),
            last_send: Op(0),
            scratch: Vec::new(),
        }
    }

    /// Prints every call, packet and completion from now on.
    pub fn trace(&mut self) {
        self.network.trace = true;
    }

    /// The virtual time.
    pub fn now(&self) -> Time {
        self.network.now
    }

    /// A rail, to break or mend.
    pub fn rail(&mut self, number: usize) -> &mut Rail {
        &mut self.network.setup.rails[number]
    }

    /// What an endpoint's engine has counted.
    pub fn counters(&self, endpoint: usize) -> Counters {
        self.endpoints[endpoint].engine.counters()
    }

    /// What the network has counted of an endpoint's packets.
    pub fn traffic(&mut self, endpoint: usize) -> &mut Traffic {
        &mut self.network.stations[endpoint].traffic
    }

    /// What an endpoint has told its user.
    pub fn warnings(&self, endpoint: usize) -> &[String] {
        &self.network.stations[endpoint].warnings
    }

    /// How an operation ended, if it has.
    pub fn outcome(&self, op: Op) -> Option<&Outcome> {
        self.checker[op].outcome.as_ref()
    }

    /// How an endpoint's close ended, if it has.
    pub fn closed(&self, endpoint: usize) -> Option<&Result<(), Error>> {
        self.endpoints[endpoint].closed.as_ref()
    }

    /// Makes an endpoint's next `count` transmits on the network vanish.
    pub fn lose_next(&mut self, endpoint: usize, count: usize) {
        self.network.stations[endpoint].lose_next = count;
    }

    /// Lets operations fail although their peer lives, for a run that cuts peers off.
    pub fn expect_partition(&mut self) {
        self.checker.partitioned = true;
    }

    /// Makes an endpoint seem to the others, and them to it, to speak the next wire version.
    pub fn make_foreign(&mut self, endpoint: usize) {
        self.network.stations[endpoint].foreign = true;
        self.expect_partition();
    }

    /// Stops an endpoint for a while, standby thread and all.
    pub fn pause(&mut self, endpoint: usize, span: Duration) {
        self.network.log(|| format!("{endpoint} pauses for {span:?}"));
        self.suspend(endpoint, self.now() + span);
    }

    fn suspend(&mut self, endpoint: usize, until: Time) {
        self.endpoints[endpoint].paused_until = until;
        self.endpoints[endpoint].turn = Time::NEVER;
        self.rouse(endpoint, self.now());
    }

    /// Stops an endpoint for good, with no word to its peers.
    pub fn kill(&mut self, endpoint: usize) {
        self.network.log(|| format!("{endpoint} is killed"));
        self.checker.lives[endpoint] = Life::Lost;
        self.remove(endpoint);
    }

    /// Kills an endpoint whose host lives on, and so says that it is gone.
    pub fn crash(&mut self, endpoint: usize) {
        self.kill(endpoint);
        self.network.stations[endpoint].crashed = true;
    }

    /// Kills an endpoint, and gives `heir` the packets that come for it, as after a restart on its port.
    pub fn replace(&mut self, endpoint: usize, heir: usize) {
        self.kill(endpoint);
        self.network.stations[endpoint].heir = Some(heir);
    }

    /// Starts an endless TCP flow to an endpoint's host, on the first rail.
    pub fn start_tcp(&mut self, to: usize) {
        self.network.start_rival(to);
    }

    /// How many connections the endpoints have made.
    pub fn connections(&self) -> u16 {
        self.network.streams.made
    }

    /// The payload that the TCP flow has delivered.
    pub fn tcp_bytes(&self) -> u64 {
        self.network.rival.as_ref().map_or(0, |rival| rival.delivered)
    }

    pub(crate) fn has_peers(&self, endpoint: usize) -> bool {
        self.endpoints[endpoint].engine.peer_address(PeerId(0)).is_some()
    }

    fn remove(&mut self, endpoint: usize) {
        self.network.stations[endpoint].gone = true;
        self.network.close_streams(endpoint, None);
        self.rouse_receivers();
        self.endpoints[endpoint].turn = Time::NEVER;
    }

    /// Whether an endpoint is open and not paused, and so can be called.
    pub fn awake(&self, endpoint: usize) -> bool {
        self.checker.lives[endpoint] == Life::Open && self.endpoints[endpoint].paused_until <= self.now()
    }

    /// Lets `span` pass.
    pub fn run_for(&mut self, span: Duration) {
        self.run_until(span, |_| false);
    }

    /// Runs until `done`, or for `limit` at most. Says whether it was done.
    pub fn run_until(&mut self, limit: Duration, mut done: impl FnMut(&mut Self) -> bool) -> bool {
        let end = self.now() + limit;
        while !done(self) {
            let turn = self.turns.peek().map_or(Time::NEVER, |turn| turn.0.0);
            let event = self.network.next_event();
            self.network.now = turn.min(event).min(end);
            if turn.min(event) > end {
                return false;
            } else if event <= turn {
                self.network.step();
                self.rouse_receivers();
            } else if let Some(Reverse((_, endpoint))) = self.turns.pop()
                && self.endpoints[endpoint].turn == turn
            {
                self.take_turn(endpoint);
            }
        }
        true
    }

    /// Runs until all of `ops` have ended, which must be within `limit`. Returns how long it took.
    pub fn wait(&mut self, limit: Duration, mut ops: &[Op]) -> Duration {
        let start = self.now();
        self.run_until(limit, |world| {
            while ops.first().is_some_and(|&op| !world.checker.pending(op)) {
                ops = &ops[1..];
            }
            ops.is_empty()
        });
        if let Some(&op) = ops.first() {
            panic!("hung for {limit:?}: {}", self.checker.describe(op));
        }
        self.now() - start
    }

    /// Checks the order of matching, that every operation has ended and that no message is left.
    pub fn finish(&self) {
        self.checker.finish();
    }

    fn rouse(&mut self, number: usize, at: Time) {
        let endpoint = &mut self.endpoints[number];
        let at = at.max(self.network.now).max(endpoint.busy_until).max(endpoint.paused_until);
        if at < endpoint.turn && !self.network.stations[number].gone {
            endpoint.turn = at;
            self.turns.push(Reverse((at, number)));
        }
    }

    fn rouse_receivers(&mut self) {
        while let Some((endpoint, at)) = self.network.roused.pop() {
            self.rouse(endpoint, at);
        }
    }

    /// One pass of an endpoint's progress loop.
    fn take_turn(&mut self, number: usize) {
        let Self { network, endpoints, scratch, .. } = self;
        let endpoint = &mut endpoints[number];
        let transmits = network.stations[number].traffic.transmits;
        let counters = endpoint.engine.counters();
        let moved = [
            counters.udp_bytes_sent + counters.udp_bytes_received,
            counters.tcp_bytes_sent + counters.tcp_bytes_received,
        ];
        let (datagrams, streams) =
            (moved[0] != endpoint.moved[0], moved[1] != std::mem::replace(&mut endpoint.moved, moved)[1]);
        let plan = endpoint
            .policy
            .plan(network.now, Activity { has_remote: network.setup.hosts > 1, has_streams: true, datagrams, streams });
        let (mut read, all) = (0, !network.setup.polls);
        for _ in 0..network.setup.reads * usize::from(all || plan.streams) {
            let Some(event) = network.read_stream(number, scratch) else { break };
            read += scratch.len().max(1);
            Self::give(&mut endpoint.engine, Links { network, endpoint: number }, event, scratch);
        }
        for _ in 0..network.setup.reads {
            let inbox = &mut network.stations[number].inbox;
            let Some(input) = inbox.read(&mut network.rng, all || plan.datagrams, network.setup.merging, scratch)
            else {
                break;
            };
            read += scratch.len().max(1);
            let len = scratch.len();
            network.log(|| format!("  {number}< {} {len}/{}", input.route, input.segment));
            let peeks =
                input.route.link() == Link::Udp && len > PEEK && chance(&mut network.rng, network.setup.in_place);
            let arrival =
                Arrival { route: &input.route, bytes: scratch, segment: input.segment, congested: input.congested };
            let links = &mut Links { network, endpoint: number };
            let fill = |skip: usize, into: &mut [u8]| {
                assert!(skip + into.len() <= len, "a read in place of {} bytes at {skip} of {len}", into.len());
                into.copy_from_slice(&scratch[skip..][..into.len()]);
                true
            };
            let start = Arrival { bytes: &scratch[..len.min(PEEK)], ..arrival };
            if !(peeks && endpoint.engine.handle_in_place(links, start, len, fill)) {
                endpoint.engine.handle(links, arrival);
            }
        }
        if network.stations[number].inbox.held(Link::Shm) == 0 {
            for report in std::mem::take(&mut network.stations[number].reports) {
                let links = &mut Links { network, endpoint: number };
                match report {
                    Report::Departure(peer) => endpoint.engine.on_departure(links, peer),
                    Report::Unreachable(route, quote) => endpoint.engine.on_unreachable(links, &route, quote),
                }
            }
        }
        if read > 0 {
            endpoint.policy.on_input();
        }
        if network.setup.copies_unmatched {
            endpoint.engine.copy_unmatched_sends();
        }
        let sleeps = network.setup.sleeps;
        let links = &mut Links { network, endpoint: number };
        endpoint.engine.poll(links);
        if sleeps {
            endpoint.engine.flush_acks(links);
        }

        let idle = read == 0 && network.stations[number].traffic.transmits == transmits;
        endpoint.idle_turns =
            if idle && endpoint.engine.deadline() <= network.now { endpoint.idle_turns + 1 } else { 0 };
        assert!(endpoint.idle_turns < MAX_IDLE_TURNS, "endpoint {number} spins: its deadline stays in the past");
        endpoint.busy_until = network.now + TURN + network.setup.read_cost * (read >> 10) as u32;
        endpoint.turn = Time::NEVER;
        let idle = (read == 0).then(|| endpoint.policy.idle(network.now));
        if !network.stations[number].inbox.is_empty() {
            self.rouse(number, Time(0));
        }
        self.settle(number);
        self.share_core(number, idle);
    }

    /// Gives an engine what a connection has brought, in place where the dice say so.
    fn give(engine: &mut Engine<Memory>, mut links: Links<'_>, event: Event, mut bytes: &[u8]) {
        match event {
            Event::Bytes(route) => {
                links.network.log(|| format!("  {}< {route} {}", links.endpoint, bytes.len()));
                if chance(&mut links.network.rng, links.network.setup.in_place) {
                    engine
                        .read_in_place(&mut links, &route, |place| std::io::Read::read(&mut bytes, place).unwrap_or(0));
                }
                engine.handle(&mut links, Arrival { route: &route, bytes, segment: bytes.len(), congested: false });
            }
            Event::Writable(peer) => engine.on_writable(peer),
            Event::Ended(route, peer, refused) => engine.on_disconnect(&mut links, &route, peer, refused),
        }
    }

    /// Follows every use of an engine: takes its completions, and books its next turn.
    fn settle(&mut self, number: usize) {
        while let Some(completion) = self.endpoints[number].engine.next_completion() {
            self.endpoints[number].idle_turns = 0;
            let Some(completion) = self.check_access(number, completion) else { continue };
            let completions = match self.network.sabotage {
                Some(sabotage) => sabotage.completion(completion),
                None => vec![completion],
            };
            for completion in completions {
                let op = Op(completion.context.0 as usize);
                let known = op < self.checker.next_op() && self.checker[op].endpoint == number;
                assert!(known && completion.context == context(op), "an unknown {:?}", completion.context);
                self.network.log(|| format!("{number} completes {op:?}: {:?}", completion.outcome));
                let source = match completion.outcome {
                    Outcome::Received(envelope) if !self.checker.lied_to => {
                        Some(self.endpoint_of(number, envelope.source))
                    }
                    _ => None,
                };
                self.checker.complete(op, completion.outcome, source, Some(&completion.buffer));
            }
        }
        let setup = &self.network.setup;
        self.checker.check_syncs(|from, to| setup.shm.is_some() && from / setup.per_host == to / setup.per_host);
        if self.checker.lives[number] == Life::Closing
            && let Some(result) = self.endpoints[number].engine.closed()
        {
            self.end_close(number, result);
        }
        self.rouse(
            number,
            self.endpoints[number]
                .engine
                .deadline()
                .min(self.network.streams.next_event(number))
                .max(self.now() + TURN),
        );
        self.rouse_receivers();
    }

    fn end_close(&mut self, number: usize, result: Result<(), Error>) {
        self.network.log(|| format!("{number} has closed: {result:?}"));
        let checker = &mut self.checker;
        if let Some(op) = checker.ops().find(|&op| checker[op].endpoint == number && checker.pending(op)) {
            panic!("never completed, though its endpoint has closed: {}", checker.describe(op));
        }
        let peer_gone = checker.lives.iter().filter(|&&life| life != Life::Open).count() > 1;
        assert!(
            result.is_ok() || peer_gone || checker.partitioned || checker.lied_to,
            "{number}'s close failed without cause: {result:?}"
        );
        checker.lives[number] = if result.is_ok() { Life::Closed } else { Life::Lost };
        self.endpoints[number].closed = Some(result);
        self.remove(number);
    }

    fn endpoint_of(&self, at: usize, peer: PeerId) -> usize {
        let address = self.endpoints[at].engine.peer_address(peer);
        let endpoint = address.and_then(|address| self.network.addresses.endpoint(address.id()));
        endpoint.unwrap_or_else(|| panic!("{peer:?} of endpoint {at} has the address {address:?}"))
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the world of seed {} stopped at {:?}", self.seed, self.now() - Time(0));
        }
    }
}

fn context(op: Op) -> Context {
    Context(op.0 as u64, !(op.0 as u64) >> 1)
}
