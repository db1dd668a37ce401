//! The switches: store and forward, with shared buffers, ECN, and ECMP by a hash of the flow.

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use emx_proto::Time;

use super::Spec;
use super::agenda::{Agenda, Event};

/// The UDP payload of a full frame.
pub(super) const PACKET: usize = 1472;
/// IPv4, UDP, and Ethernet's preamble, header, check and gap.
pub(super) const HEADERS: usize = 66;

/// How long routing takes to go round a spine that has died in silence, with a quick BFD.
const REROUTE: Duration = Duration::from_millis(50);

pub(super) struct Frame {
    /// Ranks.
    pub from: u16,
    pub to: u16,
    /// Which of its sender's ports it left from.
    pub flow: u8,
    /// The transmit that it was cut from, and its place there.
    pub batch: Rc<Vec<u8>>,
    pub start: u16,
    pub len: u16,
    pub marked: bool,
    /// When it may leave the queue that it is in.
    pub at: Time,
}

impl Frame {
    pub fn bytes(&self) -> &[u8] {
        &self.batch[self.start.into()..][..self.len.into()]
    }

    #[inline]
    pub fn size(&self) -> usize {
        usize::from(self.len) + HEADERS
    }

    /// When it has been sent at `rate`, from `start` on.
    #[inline]
    pub fn sent_by(&self, start: Time, rate: u64) -> Time {
        Time(start.0 + (self.size() as u64 * 8_000_000_000 + rate / 2) / rate)
    }

    fn hash(&self) -> usize {
        let tuple = u64::from(self.flow) << 32 | u64::from(self.from) << 16 | u64::from(self.to);
        fastrand::Rng::with_seed(tuple).u32(..) as usize
    }
}

struct Port {
    switch: usize,
    /// The switch at its far end, unless that is a host.
    next: Option<usize>,
    rate: u64,
    queue: VecDeque<Frame>,
    bytes: usize,
}

/// Leaves are numbered before spines. The ports to hosts come first, then those up to spines, then those down from them.
pub(super) struct Fabric {
    spec: Spec,
    leaves: usize,
    ports: Vec<Port>,
    /// By switch.
    held: Vec<usize>,
    /// When the first spine begins to swallow all.
    spine_dies_at: Time,
    pub drops: u64,
    /// The longest that a frame has had to wait at one port.
    pub longest_wait: Duration,
}

impl Fabric {
    pub fn new(spec: Spec) -> Self {
        let leaves = spec.leaves();
        let port = |switch, next, rate| Port { switch, next, rate, queue: VecDeque::new(), bytes: 0 };
        let pairs = || (0..leaves).flat_map(|leaf| (leaves..leaves + spec.spines).map(move |spine| (leaf, spine)));
        let ports = (0..spec.hosts)
            .map(|host| port(host / spec.per_leaf, None, spec.rate))
            .chain(pairs().map(|(leaf, spine)| port(leaf, Some(spine), spec.uplink)))
            .chain(pairs().map(|(leaf, spine)| port(spine, Some(leaf), spec.uplink)))
            .collect();
        let held = vec![0; leaves + spec.spines];
        let spine_dies_at = spec.spine_dies.map_or(Time::NEVER, |after| Time(0) + after);
        Self { spec, leaves, ports, held, spine_dies_at, drops: 0, longest_wait: Duration::ZERO }
    }

    /// `frame` has come to `switch`.
    #[inline]
    pub fn forward(&mut self, agenda: &mut Agenda, switch: usize, mut frame: Frame) {
        let (Spec { hosts, spines, .. }, host) = (self.spec, self.spec.host(frame.to.into()));
        let leaf = self.ports[host].switch;
        let index = match switch.checked_sub(self.leaves) {
            None if switch == leaf => host,
            None if agenda.now - self.spine_dies_at > REROUTE => {
                hosts + switch * spines + 1 + frame.hash() % (spines - 1)
            }
            None => hosts + switch * spines + frame.hash() % spines,
            Some(0) if agenda.now >= self.spine_dies_at => return,
            Some(spine) => hosts + (self.leaves + leaf) * spines + spine,
        };
        let port = &mut self.ports[index];
        if port.bytes + frame.size() > self.spec.buffer.saturating_sub(self.held[switch]) {
            return self.drops += 1;
        }
        frame.marked |= self.spec.mark_above.is_some_and(|most| port.bytes > most);
        port.bytes += frame.size();
        self.held[switch] += frame.size();
        let start = port.queue.back().map_or(agenda.now, |last| last.at);
        if start.0 - agenda.now.0 > self.longest_wait.subsec_nanos().into() {
            self.longest_wait = start - agenda.now;
        }
        frame.at = frame.sent_by(start, port.rate);
        if port.queue.is_empty() {
            agenda.add(frame.at, Event::Port, index);
        }
        port.queue.push_back(frame);
    }

    /// Port `index` has sent a frame. Returns it if it has reached its host.
    #[inline]
    pub fn on_sent(&mut self, agenda: &mut Agenda, index: usize) -> Option<Frame> {
        let port = &mut self.ports[index];
        let frame = port.queue.pop_front()?;
        port.bytes -= frame.size();
        self.held[port.switch] -= frame.size();
        if let Some(next) = port.queue.front() {
            agenda.add(next.at, Event::Port, index);
        }
        let Some(switch) = port.next else { return Some(frame) };
        self.forward(agenda, switch, frame);
        None
    }
}
