//! Two engines play ping-pong with no kernel and no real clock, so that callgrind counts the same every time.
//!
//! ```sh
//! cargo build --release -p emx-proto --example instructions
//! valgrind --tool=callgrind --toggle-collect='*measured*' --callgrind-out-file=/dev/null \
//!     target/release/examples/instructions udp    # or shm, or idle
//! ```
//!
//! "Collected" is for 100,000 messages of 8 bytes, each sent, received and followed by a poll, or for as many
//! empty polls.

use emx_proto::{
    Arrival, Buffer, Candidate, Config, Context, Engine, Host, Io, Link, PeerId, Refusal, Route, Selector,
};
use emx_proto::{SendMode, Source, Time, Transmit};
use emx_wire::{Address, EndpointId, HostId, Label, Port, Secret};

const MESSAGES: usize = 100_000;
/// About what a message takes between hosts, and too long for two to share a packet.
const STEP_NS: u64 = 3000;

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
        unreachable!("only remote memory needs it")
    }

    fn part(&self, _: std::ops::Range<usize>) -> Self {
        unreachable!("only remote memory needs it")
    }
}

/// One route, with the packets that were put on it and where each ends.
struct Wire {
    route: Route,
    now: Time,
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Host for Wire {
    fn now(&mut self) -> Time {
        self.now
    }
}

impl Io for Wire {
    fn random(&mut self, bytes: &mut [u8]) -> bool {
        fastrand::fill(bytes);
        true
    }

    fn transmit(&mut self, transmit: Transmit<'_>) -> Result<(), Refusal> {
        self.bytes.extend_from_slice(transmit.head);
        self.bytes.extend_from_slice(transmit.tail);
        self.ends.push(self.bytes.len());
        Ok(())
    }

    fn ports(&mut self) -> Vec<Port> {
        Vec::new()
    }

    fn candidates(&mut self, _: &Address, _: &[Port]) -> Vec<Candidate> {
        vec![Candidate { route: self.route, max_packet: 1472, rail: 0 }]
    }

    fn capacity(&self, _: Link) -> usize {
        1 << 20
    }
}

struct End {
    engine: Engine<Word>,
    wire: Wire,
}

impl End {
    fn new(own: u8, other: u8, link: &str) -> Self {
        let address = |id: u8| Address::new(EndpointId(id.into()), Secret([id; 12]), HostId(0), id.into(), &[]);
        let route = match link {
            "shm" => Route::Shm(EndpointId(other.into())),
            _ => Route::Udp(([127, 0, 0, 1], other.into()).into(), Source::ANY),
        };
        let mut engine = Engine::new(address(own), Config { seed: [own.into(); 2], ..Config::default() });
        assert_eq!(engine.add_peer(&address(other)), Ok(PeerId(0)));
        Self { engine, wire: Wire { route, now: Time(0), bytes: Vec::new(), ends: Vec::new() } }
    }

    fn poll(&mut self) {
        self.wire.now.0 += STEP_NS;
        self.engine.poll(&mut self.wire);
        while self.engine.next_completion().is_some() {}
    }

    fn tell(&mut self, other: &mut Self) {
        let (from, context) = (Selector { source: Some(PeerId(0)), ..Selector::default() }, Context::default());
        other.engine.receive(&mut other.wire, from, Word([0; 8]), context);
        let sent =
            self.engine.send(&mut self.wire, PeerId(0), Label::default(), Word([1; 8]), SendMode::Standard, context);
        assert!(sent.is_ok());
        let (route, mut start) = (other.wire.route, 0);
        for end in self.wire.ends.drain(..) {
            let bytes = &self.wire.bytes[std::mem::replace(&mut start, end)..end];
            other
                .engine
                .handle(&mut other.wire, Arrival { route: &route, bytes, segment: bytes.len(), congested: false });
        }
        self.wire.bytes.clear();
        other.poll();
    }
}

fn play(a: &mut End, b: &mut End, messages: usize) {
    for _ in 0..messages / 2 {
        a.tell(b);
        b.tell(a);
    }
}

#[inline(never)]
fn measured(a: &mut End, b: &mut End, idle: bool) {
    if idle { (0..MESSAGES).for_each(|_| a.poll()) } else { play(a, b, MESSAGES) }
}

fn main() {
    let what = std::env::args().nth(1).unwrap_or_default();
    assert!(["udp", "shm", "idle"].contains(&&*what), "say udp, shm or idle");
    let (mut a, mut b) = (End::new(1, 2, &what), End::new(2, 1, &what));
    play(&mut a, &mut b, 1000);
    measured(&mut a, &mut b, what == "idle");
    println!("{} messages by {:?}", 2 * b.engine.counters().messages_received - 1000, a.engine.link_to(PeerId(0)));
}
