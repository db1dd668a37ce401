//! Reads the UDP socket.

use emx_link::udp;
use emx_proto::poll::{ReadMode, ReadPolicy};
use emx_proto::{Arrival, Link, PEEK};

use super::{BUDGET, Engine, Input};
use crate::alarm::Alarm;
use crate::output::Output;

pub(crate) struct UdpInput {
    pub socket: udp::Receiver,
    policy: ReadPolicy,
}

impl UdpInput {
    pub fn new(mut socket: udp::Receiver, output: &mut Output) -> Self {
        output.capacities[Link::Udp as usize] = capacity(&socket, false);
        if output.topology.sources.matter {
            socket.ask_destinations();
        }
        Self { socket, policy: ReadPolicy::default() }
    }
}

/// How much may be in flight towards the socket. The kernel frees its buffer in quarters, and charges a lone packet half as
/// much again as its length.
fn capacity(socket: &udp::Receiver, merged: bool) -> usize {
    socket.buffer() / 100 * if merged { 70 } else { 45 }
}

impl Input for UdpInput {
    #[inline]
    fn read(&mut self, engine: &mut Engine, output: &mut Output, thorough: bool) -> bool {
        let found = self.socket.take_turn(thorough, |socket| drain(socket, &mut self.policy, engine, output));
        output.activity.datagrams |= found;
        found
    }

    fn maintain(&mut self, _: &mut Engine, output: &mut Output) -> bool {
        if output.topology.sources.matter {
            self.socket.ask_destinations();
        }
        output.udp.as_mut().is_some_and(|sender| udp::steer(&mut self.socket, sender))
    }

    fn watch(&self, _: &Output, alarm: &mut Alarm, key: usize) {
        alarm.watch(key, self.socket.fds());
    }
}

/// It stops once a caller has something to see, since finding the socket empty would cost that caller a system call.
#[inline]
fn drain(socket: &mut udp::Receiver, policy: &mut ReadPolicy, engine: &mut Engine, output: &mut Output) -> bool {
    let events = engine.events();
    for round in 0..BUDGET {
        let mut count = 1;
        let read = match policy.mode() {
            ReadMode::Bare => socket.read(false).map(|datagram| hand_over(datagram, engine, output)),
            ReadMode::Marked => socket.read(true).map(|datagram| hand_over(datagram, engine, output)),
            ReadMode::Many => {
                count = socket.read_many();
                (0..count).map(|at| hand_over(socket.nth(at), engine, output)).reduce(|a, b| (a.0.max(b.0), a.1 | b.1))
            }
            ReadMode::InPlace => read_in_place(socket, engine, output),
        };
        let Some((len, congested)) = read else { return round > 0 };
        if let Some(merged) = policy.on_read(len, count, congested, round > 0) {
            output.capacities[Link::Udp as usize] = capacity(socket, merged);
        }
        if engine.events() != events {
            break;
        }
        // Acks and pulls must not wait for a stream of packets to pause.
        engine.flush(output);
    }
    true
}

#[inline(never)]
fn read_in_place(socket: &mut udp::Receiver, engine: &mut Engine, output: &mut Output) -> Option<(usize, bool)> {
    let mut start = [0; PEEK];
    let (peeked, len) = socket.peek(&mut start)?;
    let udp::Datagram { bytes, segment, congested, .. } = peeked;
    let (start, mut taken) = (Arrival { route: &output.route_of(&peeked), bytes, segment, congested }, false);
    output.time_passes();
    let used = engine.handle_in_place(output, start, len, |skip, place| {
        taken = true;
        socket.read_into(skip, place)
    });
    if !taken
        && let Some(datagram) = socket.read(false)
        && !used
    {
        hand_over(udp::Datagram { segment, congested, ..datagram }, engine, output);
    }
    Some((len, congested))
}

/// Returns its length, and whether it was marked.
fn hand_over(datagram: udp::Datagram<'_>, engine: &mut Engine, output: &mut Output) -> (usize, bool) {
    let (route, udp::Datagram { bytes, segment, congested, .. }) = (&output.route_of(&datagram), datagram);
    output.time_passes();
    engine.handle(output, Arrival { route, bytes, segment, congested });
    (bytes.len(), congested)
}
