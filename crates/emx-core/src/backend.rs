//! What is behind an endpoint's lock: the driver itself, or the queues to a packet core that has it.

use std::io;
use std::time::Duration;

use emx_link::wait::Ready;
use emx_proto::Time;
use emx_proto::tuning::tuning;

use crate::alarm::Alarm;
use crate::driver::Driver;
use crate::packet_core::{Client, Worker};
use crate::{Error, Settings};

/// The calls that waiting is built on, which mean what [`Driver`]'s do.
#[expect(clippy::large_enum_variant, reason = "there is one for each endpoint, and a box would cost every call a load")]
#[repr(u8)]
pub(crate) enum Backend {
    Own(Driver),
    Core(Box<Client>),
}

impl Backend {
    pub fn new(driver: Driver, settings: &Settings) -> io::Result<Self> {
        let Some(processor) = settings.packet_core() else { return Ok(Self::Own(driver)) };
        Ok(Self::Core(Box::new(Client::open(driver, processor, settings.wait)?)))
    }

    /// Runs `call` wherever the driver is, after all that has been posted.
    pub fn with<T: Send>(&mut self, call: impl FnOnce(&mut Driver) -> T + Send) -> T {
        match self {
            Self::Own(driver) => {
                driver.output.time_passes();
                call(driver)
            }
            Self::Core(client) => client.ask(|worker| call(&mut worker.driver)),
        }
    }

    /// One round. `awake`: whether nobody sleeps on the links, so that peers need not ring.
    #[inline]
    pub fn progress(&mut self, awake: bool) -> Option<Duration> {
        match self {
            Self::Own(driver) => {
                if awake {
                    driver.awake();
                }
                driver.progress()
            }
            Self::Core(client) => client.progress(),
        }
    }

    #[inline]
    pub fn events(&self) -> u64 {
        match self {
            Self::Own(driver) => driver.engine.events(),
            Self::Core(client) => client.events(),
        }
    }

    #[inline]
    pub fn expect_answers(&mut self, caller_answers: bool) {
        if let Self::Own(driver) = self {
            driver.caller_answers = caller_answers;
        }
    }

    /// How long ago the last round was. A packet core makes its own.
    pub fn unpolled_for(&mut self) -> Option<Duration> {
        if let Self::Own(driver) = self { Some(driver.unpolled_for()) } else { None }
    }

    /// What links have carried. A resend, an access that was served and, with `events`, any event count as `standby_worth`
    /// bytes, since somebody waits for them.
    pub fn moved(&self, events: bool) -> Moved {
        let (counters, unexpected) = match self {
            Self::Own(Driver { engine, .. }) => (engine.counters(), engine.unexpected_bytes() as u64),
            Self::Core(_) => Default::default(),
        };
        let awaited = counters.resends + counters.accesses_served + if events { self.events() } else { 0 };
        let bytes = counters.link_bytes().wrapping_add(awaited.wrapping_mul(tuning().standby_worth));
        Moved {
            bytes,
            from_datagrams: counters.udp_bytes_received,
            from_streams: counters.tcp_bytes_received,
            unexpected,
        }
    }

    /// As [`emx_proto::Engine::held_since`]. A packet core holds nothing past its own next round.
    #[inline]
    pub fn held_since(&self) -> Option<Time> {
        if let Self::Own(driver) = self { driver.engine.held_since() } else { None }
    }

    #[inline]
    pub fn flush(&mut self) {
        if let Self::Own(Driver { engine, output, .. }) = self {
            output.time_passes();
            engine.flush(output);
        }
    }

    pub fn prepare_sleep(&mut self) -> Option<Alarm> {
        match self {
            Self::Own(driver) => driver.prepare_sleep(),
            Self::Core(client) => client.prepare_sleep(),
        }
    }

    pub fn deadline(&self) -> Time {
        match self {
            Self::Own(driver) => driver.deadline(),
            Self::Core(client) => client.deadline(),
        }
    }

    pub fn after_sleep(&mut self, ready: Option<Ready>) {
        if let Self::Own(driver) = self {
            driver.after_sleep(ready);
        }
    }

    /// Makes progress, and tells whether all that was reported sent has been delivered.
    pub fn deliver(&mut self) -> bool {
        self.progress(false);
        let parked = if let Self::Core(client) = self { client.call(Worker::has_parked) } else { false };
        self.with(|driver| {
            driver.engine.flush_acks(&mut driver.output);
            !parked && !driver.engine.has_undelivered()
        })
    }

    /// Begins to close. `linger` bounds what a packet core does before the engine's own close.
    pub fn close(&mut self, linger: Duration) {
        match self {
            Self::Own(driver) => driver.engine.close(&mut driver.output),
            Self::Core(client) => client.call(|worker| worker.close(linger)),
        }
    }

    /// As [`emx_proto::Engine::closed`]. A packet core is done with the endpoint by then.
    pub fn closed(&mut self) -> Option<Result<(), Error>> {
        match self {
            Self::Own(driver) => driver.engine.closed(),
            Self::Core(client) => client.call(|worker| worker.closed()).inspect(|_| client.recall()),
        }
    }
}

/// Running counts, by which the standby thread judges its work.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Moved {
    bytes: u64,
    /// Those of them that were read from the UDP socket, and from streams.
    from_datagrams: u64,
    from_streams: u64,
    /// See [`emx_proto::Engine::unexpected_bytes`].
    unexpected: u64,
}

impl Moved {
    /// The bytes since `before`, but for those that the kernel would have kept until the application is back. A stream also
    /// keeps what has no receive, which then saves a copy.
    pub fn useful_since(self, before: Self) -> u64 {
        let stream_keeps = tuning().kept_by_streams + self.unexpected.saturating_sub(before.unexpected);
        let kept = (self.from_datagrams - before.from_datagrams).min(tuning().kept_of_datagrams)
            + (self.from_streams - before.from_streams).min(stream_keeps);
        self.bytes.wrapping_sub(before.bytes).saturating_sub(kept)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reading_what_the_kernel_would_have_kept_is_of_no_use() {
        let useful_kib = |[sent, from_datagrams, from_streams, unexpected]: [u64; 4]| {
            let [bytes, from_datagrams, from_streams, unexpected] =
                [sent + from_datagrams + from_streams, from_datagrams, from_streams, unexpected].map(|kib| kib << 10);
            Moved { bytes, from_datagrams, from_streams, unexpected }.useful_since(Moved::default()) >> 10
        };
        assert_eq!([[0, 64, 0, 0], [0, 0, 400, 0], [0, 0, 3000, 4096]].map(useful_kib), [0; 3]);
        assert_eq!([[40, 0, 0, 0], [0, 296, 0, 512], [0, 0, 3024, 0]].map(useful_kib), [40, 200, 2000]);
    }
}
