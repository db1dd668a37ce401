//! Reads the links into the engine.

use emx_link::{raw, shm, udp};
use emx_proto::{Arrival, Engine, PEEK, Route};
use emx_wire::{Brief, EndpointId, Mac};

use crate::Memory;
use crate::output::Output;

/// The most reads of one link in one round, so that the others and the caller get their turn.
const BUDGET: usize = 32;
/// From this size on, a second call to read a datagram in place costs less than a copy.
const IN_PLACE_MIN: usize = 40 << 10;
/// A way of reading is kept for so many datagrams that don't suit it, such as the acks in a transfer.
const INERTIA: u8 = 4;
/// A datagram between these sizes is most likely one packet of a batch that was split on its way.
const LONE_PACKET: std::ops::Range<usize> = 1200..9001;

/// The shared-memory queue, and room to copy its packets to before they are checked.
pub(crate) struct ShmInput {
    pub inbox: shm::Inbox,
    staging: Box<[u8]>,
}

impl ShmInput {
    pub fn new(inbox: shm::Inbox) -> Self {
        Self { inbox, staging: vec![0; shm::MAX_PACKET].into() }
    }

    /// Whether a packet is there, or comes within so many looks.
    #[inline]
    pub fn look(&self, looks: u32) -> bool {
        (0..looks).any(|_| self.inbox.has_packet())
    }

    #[inline(always)]
    pub fn read(&mut self, engine: &mut Engine<Memory>, output: &mut Output) {
        for _ in 0..BUDGET {
            let Some(slot) = self.inbox.next() else { return };
            let mut head = [0; Brief::HEAD];
            if slot.len() >= Brief::HEAD
                && slot.copy_to(0, &mut head) == Brief::HEAD
                && let Some(brief) = Brief::parse(&head)
            {
                let read = |offset, out: &mut [u8]| _ = slot.copy_to(Brief::HEAD + offset, out);
                engine.handle_brief(output, brief, slot.len() - Brief::HEAD, read);
            } else {
                read_slot(slot, &mut self.staging, engine, output);
            }
        }
    }
}

#[inline(never)]
fn read_slot(slot: shm::Slot<'_>, staging: &mut [u8], engine: &mut Engine<Memory>, output: &mut Output) {
    let (route, len) = (&Route::Shm(EndpointId(slot.peer())), slot.len());
    if len > 4 * PEEK {
        slot.copy_to(0, &mut staging[..PEEK]);
        let start = Arrival { route, bytes: &staging[..PEEK], segment: len, congested: false };
        if engine.handle_in_place(output, start, len, |skip, place| slot.copy_to(skip, place) == place.len()) {
            return;
        }
    }
    slot.copy_to(0, staging);
    drop(slot);
    engine.handle(output, Arrival { route, bytes: &staging[..len], segment: len, congested: false });
}

/// Returns whether there was anything.
#[inline]
pub(crate) fn read_raw(ring: &mut raw::Receiver, engine: &mut Engine<Memory>, output: &mut Output) -> bool {
    for round in 0..BUDGET {
        let Some(frame) = ring.next() else { return round > 0 };
        let route = &Route::Raw { interface: frame.interface, mac: Mac(frame.mac), port: frame.port };
        engine.handle(output, Arrival { route, bytes: frame.bytes(), segment: frame.bytes().len(), congested: false });
    }
    true
}

/// The UDP link, and what its traffic has lately been like.
pub(crate) struct UdpInput {
    pub socket: udp::Receiver,
    traffic: Traffic,
}

#[derive(Default)]
struct Traffic {
    /// Above zero while datagrams are large enough to be read in place.
    large: u8,
    /// Above zero while small ones come in crowds.
    crowded: u8,
}

impl UdpInput {
    pub fn new(socket: udp::Receiver) -> Self {
        Self { socket, traffic: Traffic::default() }
    }

    /// Returns whether there was anything. `thorough`: as for [`udp::Receiver::take_turn`].
    pub fn read(&mut self, thorough: bool, engine: &mut Engine<Memory>, output: &mut Output) -> bool {
        self.socket.take_turn(thorough, |socket| self.traffic.read(socket, engine, output))
    }
}

/// How much may be in flight towards the socket. The kernel frees its buffer in quarters, and
/// charges a lone packet half as much again as its length.
pub(crate) fn capacity(socket: &udp::Receiver, batched: bool) -> usize {
    socket.buffer() / 100 * if batched { 70 } else { 45 }
}

impl Traffic {
    /// Returns whether there was anything. It stops once a caller has something to see, since
    /// finding the socket empty would cost that caller a system call.
    fn read(&mut self, socket: &mut udp::Receiver, engine: &mut Engine<Memory>, output: &mut Output) -> bool {
        let events = engine.events();
        for round in 0..BUDGET {
            let read = match (self.large, self.crowded) {
                (0, 0) => Self::read_one(socket, engine, output),
                (0, _) => self.read_many(socket, engine, output),
                _ => Self::read_in_place(socket, engine, output),
            };
            let Some(len) = read else { return round > 0 };
            if len >= IN_PLACE_MIN {
                (self.large, output.udp_capacity) = (INERTIA, capacity(socket, true));
            } else if self.large > 0 {
                self.large -= 1;
            } else if round > 0 && LONE_PACKET.contains(&len) {
                (self.crowded, output.udp_capacity) = (INERTIA, capacity(socket, false));
            }
            if engine.events() != events {
                break;
            }
            // Acks and pulls must not wait for a stream to pause.
            engine.flush(output);
        }
        true
    }

    /// Each way of reading returns the length of the longest datagram read.
    #[inline]
    fn read_one(socket: &mut udp::Receiver, engine: &mut Engine<Memory>, output: &mut Output) -> Option<usize> {
        Some(hand_over(socket.read()?, engine, output))
    }

    fn read_many(
        &mut self,
        socket: &mut udp::Receiver,
        engine: &mut Engine<Memory>,
        output: &mut Output,
    ) -> Option<usize> {
        let count = socket.read_many();
        let longest = (0..count).map(|at| hand_over(socket.nth(at), engine, output)).max()?;
        self.crowded = if count > 1 { INERTIA } else { self.crowded - 1 };
        Some(longest)
    }

    fn read_in_place(socket: &mut udp::Receiver, engine: &mut Engine<Memory>, output: &mut Output) -> Option<usize> {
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
            && let Some(datagram) = socket.read()
            && !used
        {
            hand_over(udp::Datagram { segment, congested, ..datagram }, engine, output);
        }
        Some(len)
    }
}

#[inline]
fn hand_over(datagram: udp::Datagram<'_>, engine: &mut Engine<Memory>, output: &mut Output) -> usize {
    let (route, udp::Datagram { bytes, segment, congested, .. }) = (&output.route_of(&datagram), datagram);
    output.time_passes();
    engine.handle(output, Arrival { route, bytes, segment, congested });
    bytes.len()
}
