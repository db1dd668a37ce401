//! Reads the TCP connections.

use std::time::Duration;

use emx_link::tcp::{Ended, Event, Key};
use emx_proto::tuning::tuning;
use emx_proto::{Arrival, Route, Source};
use emx_wire::EndpointId;

use super::{BUDGET, Engine, Input};
use crate::alarm::Alarm;
use crate::output::Output;

/// Room for an eager message and its header, which then take one call.
const STAGING: usize = emx_proto::EAGER_MAX + 1024;
/// While trains are longer than that, a call takes only a header, so that their bytes can be read in place.
const HEADERS: usize = 1024;
/// A connection that has had everything so many times in a row is read by itself, which saves asking the kernel which is ready.
const STEADY: u32 = 8;

pub(crate) struct TcpInput {
    staging: Box<[u8]>,
    /// For how many more trains to take only headers.
    long: u8,
    events: Vec<Event>,
    /// The connection that last had something, and how many times in a row.
    last: Option<(Key, u32)>,
}

impl TcpInput {
    pub fn new() -> Self {
        Self { staging: vec![0; STAGING].into(), long: 0, events: Vec::new(), last: None }
    }

    /// Returns whether the connection had anything.
    fn drain(&mut self, key: Key, engine: &mut Engine, output: &mut Output) -> bool {
        let (route, events, mut found) = (&Route::Tcp(key.0, Source(key.1)), engine.events(), false);
        for _ in 0..BUDGET {
            let Some(socket) = output.tcp.as_mut().and_then(|tcp| tcp.reader(&key)) else { break };
            let (staging, mut room, mut read) =
                (&mut self.staging[..if self.long > 0 { HEADERS } else { STAGING }], 0, Ok(0));
            output.time_passes();
            let in_place = engine.read_in_place(output, route, |place| {
                (room, read) = (place.len(), socket.read(place, staging));
                read.as_ref().map_or(0, |&len| len.min(room))
            });
            if !in_place {
                read = socket.read(&mut [], staging);
            }
            let len = match read {
                Ok(0) => break,
                Ok(len) => len,
                Err(error) => {
                    output.tcp.iter_mut().for_each(|tcp| tcp.disconnect(&key, Some(&error)));
                    break;
                }
            };
            let (bytes, is_empty) = (&staging[..len.saturating_sub(room)], len < room + staging.len());
            output.time_passes();
            engine.handle(output, Arrival { route, bytes, segment: bytes.len(), congested: false });
            found = true;
            self.long = if room > STAGING {
                tuning().read_inertia
            } else {
                self.long.saturating_sub(u8::from(in_place && len >= room))
            };
            if is_empty || engine.events() != events {
                break;
            }
            // Acks and pulls must not wait for a stream to pause.
            engine.flush(output);
        }
        if found {
            self.last = Some((key, self.last.filter(|last| last.0 == key).map_or(1, |last| last.1.saturating_add(1))));
        }
        found
    }
}

impl Input for TcpInput {
    fn read(&mut self, engine: &mut Engine, output: &mut Output, thorough: bool) -> bool {
        let Some(streams) = &mut output.tcp else { return false };
        let mut events = std::mem::take(&mut self.events);
        // A read that finds nothing still takes the socket's lock, and so slows down the bytes of a long train as they come.
        let asks_kernel = thorough || self.long > 0 || streams.any_full();
        match self.last.filter(|&(_, streak)| streak >= STEADY && !asks_kernel) {
            Some((key, _)) => events.push(Event::Readable(key)),
            None => streams.look(&mut events),
        }
        let mut found = false;
        for event in events.drain(..) {
            match event {
                Event::Readable(key) => found |= self.drain(key, engine, output),
                Event::Writable(peer) => engine.on_writable(EndpointId(peer)),
            }
        }
        self.events = events;
        while let Some(Ended { key, owner, refused }) = output.tcp.as_mut().and_then(|tcp| tcp.take_ended()) {
            self.last.take_if(|last| last.0 == key);
            engine.on_disconnect(output, &Route::Tcp(key.0, Source(key.1)), owner.map(EndpointId), refused);
        }
        output.activity.has_streams = output.tcp.as_ref().is_some_and(|tcp| tcp.any());
        output.activity.streams |= found || output.tcp.as_ref().is_some_and(|tcp| tcp.any_full());
        found
    }

    fn maintain(&mut self, _: &mut Engine, output: &mut Output) -> bool {
        output.tcp.iter_mut().for_each(|tcp| tcp.sweep());
        false
    }

    fn prepare_sleep(&mut self, output: &Output) -> Option<Duration> {
        output.tcp.as_ref()?.any_ended().then_some(Duration::ZERO)
    }

    fn watch(&self, output: &Output, alarm: &mut Alarm, key: usize) {
        alarm.watch(key, &output.tcp);
    }
}
