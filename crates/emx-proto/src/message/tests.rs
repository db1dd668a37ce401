//! Two channels with no transport between them: the test moves their bundles and chunks, in any order, and loses some.

use std::ops::Range;

use emx_wire::{Frame, Frames, Label, Place};

use super::*;
use crate::memory::reader;
use crate::seam::{Body, Cargo, Chunk, Incoming, Outgoing, TransportCaps};
use crate::{Buffer, Context, Host, Outcome, PeerId, Selector, SendMode, Time};

const CAPS: TransportCaps = TransportCaps { single_copy: false, aggregates: true, streams: false };

impl Buffer for Vec<u8> {
    fn size(&self) -> usize {
        self.len()
    }

    fn span(&self, offset: usize) -> &[u8] {
        &self[offset..]
    }

    fn span_mut(&mut self, offset: usize) -> &mut [u8] {
        &mut self[offset..]
    }

    fn nothing() -> Self {
        Vec::new()
    }

    fn part(&self, range: Range<usize>) -> Self {
        self[range].to_vec()
    }
}

struct Still;

impl Host for Still {
    fn now(&mut self) -> Time {
        Time(0)
    }
}

struct End {
    store: Store<Vec<u8>>,
    channel: Channel<Vec<u8>>,
    /// With the bytes of each chunk.
    in_flight: Vec<(Cargo, Vec<u8>)>,
}

impl End {
    fn new(size: usize) -> Self {
        let mut store = Store::new(size, u32::MAX - 10);
        let mut channel = Channel::new(&mut store, PeerId(0));
        channel.open(&mut store, &mut Still);
        Self { store, channel, in_flight: Vec::new() }
    }

    /// Launches a bundle and a chunk, and then delivers or loses one of all that are in flight.
    fn step(&mut self, other: &mut Self, rng: &mut fastrand::Rng) {
        self.channel.admit(&mut self.store, &mut Still, CAPS);
        let mut out = self.channel.sending(&mut self.store);
        let chunk = out.next_chunk().map(|chunk| Chunk { len: chunk.len.min(rng.usize(1..50_000)), ..chunk });
        let mut bytes = vec![0; chunk.map_or(0, |chunk| chunk.len)];
        chunk.inspect(|chunk| out.body(chunk.number).read(chunk.offset, &mut bytes));
        let bundle = out.on_sent(true, bytes.len());
        self.in_flight.extend((bundle.is_some() || chunk.is_some()).then_some((Cargo { bundle, chunk }, bytes)));
        if self.in_flight.is_empty() || rng.bool() {
            return;
        }
        let (cargo, bytes) = self.in_flight.swap_remove(rng.usize(..self.in_flight.len()));
        // What is taken for lost may have arrived.
        let [arrives, acked] = [[true, true], [true, true], [true, false], [false, false]][rng.usize(..4)];
        let mut frames = Frames::new(cargo.bundle.as_ref().filter(|_| arrives).map_or(&[], |bundle| bundle.bytes()));
        let End { store, channel, .. } = other;
        while let Some(frame) = frames.read() {
            match frame {
                Frame::Inline(number, label, payload) => channel
                    .receiving(store, &mut Still)
                    .on_inline(number, label, payload.len(), reader(payload))
                    .unwrap(),
                frame => channel.on_frame(store, &mut Still, CAPS, frame).unwrap(),
            }
        }
        if let Some(Chunk { number, offset, .. }) = cargo.chunk.filter(|_| arrives) {
            channel.receiving(store, &mut Still).on_body(Place { number, offset: offset as u64 }, &bytes).unwrap();
        }
        if acked { out.on_delivered(cargo) } else { out.on_lost(cargo) }
    }
}

#[test]
fn messages_match_in_order_and_arrive_whole_however_their_parts_travel() {
    for seed in 0..30 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let size = [0, 100_000, 64 << 20][seed as usize % 3];
        let (mut sender, mut receiver) = (End::new(size), End::new(size));
        let lens: Vec<usize> = (0..30).map(|_| rng.usize(..400_000) >> rng.u32(..16)).collect();
        let message = |nth: usize| (0..lens[nth]).map(|at| (at / 7 + nth) as u8).collect::<Vec<u8>>();
        for (nth, &len) in lens.iter().enumerate() {
            let (context, number) = (Context(nth as u64, 0), sender.channel.tx.next());
            let send = Send { label: Label::default(), buffer: message(nth), mode: SendMode::Standard, context };
            let _ = sender.channel.tx.push(&mut sender.store, &mut Still, CAPS, send).unwrap();
            sender.channel.tx.detach(&mut sender.store, number);
            let receive = Receive { buffer: vec![0; len], context };
            receiver
                .channel
                .receiving(&mut receiver.store, &mut Still)
                .receive(Selector { source: Some(PeerId(0)), ..Selector::default() }, receive);
            receiver.step(&mut sender, &mut rng);
            sender.step(&mut receiver, &mut rng);
        }
        for _ in 0..3000 {
            sender.step(&mut receiver, &mut rng);
            receiver.step(&mut sender, &mut rng);
        }
        assert_eq!(receiver.store.completions.len(), lens.len(), "seed {seed}");
        while let Some(done) = receiver.store.completions.pop() {
            assert!(matches!(done.outcome, Outcome::Received(_)) && done.buffer == message(done.context.0 as usize));
        }
        assert!(!sender.channel.is_awaited() && !receiver.channel.is_awaited(), "seed {seed}");
        assert_eq!((sender.store.copies.held, receiver.store.pool.held), (0, 0));
    }
}
