//! One short measurement, and the part that each end plays in it.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::MAX_SIZE;
use super::channel::Channel;
use super::payload::Payload;
use super::report::Link;
use super::waiting::Waiting;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    PingPong,
    /// A ping-pong in which the leader stays away for `pause` after each send, so that the reply is waiting for it.
    Overheads {
        pause: Duration,
    },
    /// Messages one way, and one answer when all have arrived.
    Stream,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Trial {
    pub kind: Kind,
    pub size: usize,
    pub count: u64,
    pub payload: Payload,
    /// Whether TCP may hold small writes back to merge them.
    pub nagle: bool,
}

/// What a trial cost the follower.
#[derive(Debug, Serialize, Deserialize)]
pub struct Usage {
    pub cpu: Duration,
    /// For emx, the bytes from each of [`Link::ALL`].
    pub received: Option<[u64; Link::ALL.len()]>,
}

/// What the leader timed.
#[derive(Default)]
pub struct Times {
    pub total: Duration,
    /// Filled by [`Kind::PingPong`].
    pub round_trips: Vec<Duration>,
    /// The time in each call, filled by [`Kind::Overheads`].
    pub sends: Vec<Duration>,
    pub receives: Vec<Duration>,
}

/// One end's memory for messages. It is kept, so that no trial pays for page faults.
#[derive(Default)]
pub struct Buffers(Vec<u8>);

impl Buffers {
    /// Aligned to a page, as a benchmark's buffers usually are.
    fn take(&mut self, len: usize) -> &mut [u8] {
        const PAGE: usize = 4096;
        if self.0.len() < len + PAGE {
            self.0.resize(len + PAGE, 0x5a);
        }
        let start = self.0.as_ptr().addr().wrapping_neg() % PAGE;
        &mut self.0[start..][..len]
    }
}

impl Trial {
    pub fn lead(&self, channel: &mut dyn Channel, room: &mut Buffers, waiting: Waiting) -> Result<Times> {
        let (ping, pong) = room.take(2 * self.size).split_at_mut(self.size);
        let mut times = Times::default();
        if self.kind == Kind::PingPong {
            times.round_trips.reserve(self.count as usize);
        }
        // The clock starts when the follower is known to be in place.
        channel.send(&[0])?;
        channel.receive(&mut [0])?;
        let start = Instant::now();
        match self.kind {
            Kind::PingPong => self.ping(channel, ping, pong, &mut times.round_trips)?,
            Kind::Overheads { pause } => {
                for message in 0..self.count {
                    self.payload.fill(message, ping);
                    times.sends.push(timed(|| channel.send(ping))?);
                    let sent = Instant::now();
                    while sent.elapsed() < pause {
                        waiting.relax();
                    }
                    times.receives.push(timed(|| channel.receive(pong))?);
                    self.payload.reply().check(message, pong)?;
                }
            }
            Kind::Stream => {
                channel.send_stream(self, ping)?;
                channel.receive(&mut [0])?;
            }
        }
        times.total = start.elapsed();
        Ok(times)
    }

    /// The clock is read just after each send, while the message is on its way, so reading it adds nothing.
    /// That makes `count` pings give `count - 1` times.
    fn ping(
        &self,
        channel: &mut dyn Channel,
        ping: &mut [u8],
        pong: &mut [u8],
        times: &mut Vec<Duration>,
    ) -> Result<()> {
        let mut last = None;
        for message in 0..self.count {
            self.payload.fill(message, ping);
            channel.send(ping)?;
            let now = Instant::now();
            times.extend(last.replace(now).map(|last| now - last));
            channel.receive(pong)?;
            self.payload.reply().check(message, pong)?;
        }
        Ok(())
    }

    pub fn follow(&self, channel: &mut dyn Channel, room: &mut Buffers) -> Result<()> {
        ensure!((1..=MAX_SIZE).contains(&self.size), "{} is not a size that can be measured", self.size);
        let depth = if self.kind == Kind::Stream { channel.depth(self.size) } else { 2 };
        let room = room.take(depth * self.size);
        channel.receive(&mut [0])?;
        channel.send(&[0])?;
        if self.kind == Kind::Stream {
            channel.receive_stream(self, room)?;
            return channel.send(&[0]);
        }
        let (ping, pong) = room.split_at_mut(self.size);
        (0..self.count).try_for_each(|message| {
            channel.receive(ping)?;
            self.payload.check(message, ping)?;
            self.payload.reply().fill(message, pong);
            channel.send(pong)
        })
    }
}

/// The time in `call`, less that of reading the clock.
fn timed(call: impl FnOnce() -> Result<()>) -> Result<Duration> {
    let (before, start) = (Instant::now(), Instant::now());
    call()?;
    Ok(start.elapsed().saturating_sub(start - before))
}
