//! The end that gives the orders: it opens channels and runs trials on them.

use std::collections::HashMap;
use std::io::Write;
use std::net::TcpStream;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};

use super::Args;
use super::channel::{Channel, Emx, Tcp, open_endpoint};
use super::control::{Control, DATA, Order};
use super::cpu::{self, Placement};
use super::floor::{self, Bare};
use super::follower::GRACE;
use super::payload::Payload;
use super::report::Link;
use super::trial::{Buffers, Kind, Times, Trial, Usage};
use super::waiting::{Wait, Waiting};

/// How long raw frames or shared memory are given to reach the other end, when they are the only link.
const OPTIONAL_LINK: Duration = Duration::from_secs(2);
/// How long they are given to take over from UDP.
const SETTLING: Duration = Duration::from_millis(400);

/// Names an open channel.
#[derive(Clone, Copy)]
pub struct ChannelId(usize);

/// The two ends' view of a trial.
pub struct Outcome {
    pub times: Times,
    /// Of both ends.
    pub cpu: Duration,
    /// For emx, the link that carried the most bytes.
    pub link: Option<Link>,
}

pub struct Leader {
    control: Control,
    pub waiting: Waiting,
    other: Placement,
    /// Each with the link that it may use, if it is held to one.
    channels: HashMap<usize, (Box<dyn Channel>, Option<Link>)>,
    opened: usize,
    room: Buffers,
    /// The last trial's, when verifying.
    seed: Option<u64>,
}

impl Leader {
    pub fn start(mut control: Control, args: &Args) -> Result<Self> {
        let (place, timeout) = (Placement::take(None), args.timeout);
        let other: Placement = control.ask(&Order::Start { leader: place.clone(), timeout })??;
        control.set_timeout(timeout + GRACE)?;
        let waiting = Waiting { wait: args.wait, shared_core: place.shares_cpu_with(&other), timeout };
        Ok(Self {
            control,
            waiting,
            other,
            channels: HashMap::new(),
            opened: 0,
            room: Buffers::default(),
            seed: args.verify.then_some(0),
        })
    }

    /// The inner error says why the link cannot be used. The run can go on without it.
    pub fn open_emx(&mut self, link: Option<Link>, wait: Wait) -> Result<Result<ChannelId>> {
        let endpoint = match open_endpoint(link, Waiting { wait, ..self.waiting }, &self.control) {
            Ok(endpoint) => endpoint,
            Err(why) => return Ok(Err(why)),
        };
        // Where UDP is tried, emx's own timeout comes first, because its error names the addresses.
        let optional = matches!(link, Some(Link::Raw | Link::Shm));
        let limit = if optional { OPTIONAL_LINK.min(self.waiting.timeout) } else { self.waiting.timeout + GRACE / 2 };
        let id = self.next_id();
        let address: String = match self.control.ask(&Order::OpenEmx { id, link, wait, limit })? {
            Ok(address) => address,
            Err(why) => return Ok(Err(why)),
        };
        let peer = endpoint.add_peer(&address.parse()?)?;
        let greeted = endpoint.within(limit).send_sync(peer, 0, "").map_err(|error| match error.kind() {
            emx::ErrorKind::TimedOut => anyhow!("it did not reach the other end in {limit:?}"),
            _ => error.into(),
        });
        if let Err(why) = greeted.and(self.control.answer::<()>()?) {
            return Ok(Err(why));
        }
        self.channels.insert(id, (Box::new(Emx { endpoint, peer }), link));

        let (id, start) = (ChannelId(id), Instant::now());
        while link.is_none() && self.link(id).is_none_or(|link| Link::Udp.admits(link)) && start.elapsed() < SETTLING {
            self.run(id, Kind::PingPong, 8, 100, false)?;
        }
        Ok(Ok(id))
    }

    pub fn open_tcp(&mut self, wait: Wait) -> Result<ChannelId> {
        let id = self.next_id();
        let stream = TcpStream::connect_timeout(&self.control.remote, self.waiting.timeout);
        let mut stream = stream.context("cannot make a second TCP connection").map_err(|e| self.control.explain(e))?;
        stream.write_all(format!("{DATA}{}\n", self.control.token).as_bytes())?;
        self.control.ask::<()>(&Order::OpenTcp { id, wait })??;
        self.channels.insert(id, (Box::new(Tcp::new(stream, Waiting { wait, ..self.waiting })?), None));
        Ok(ChannelId(id))
    }

    fn next_id(&mut self) -> usize {
        self.opened += 1;
        self.opened
    }

    pub fn close(&mut self, ChannelId(id): ChannelId) -> Result<()> {
        self.channels.remove(&id);
        self.control.ask(&Order::Close { id })?
    }

    /// For emx, the link that a small message would take now.
    pub fn link(&self, ChannelId(id): ChannelId) -> Option<Link> {
        self.channels[&id].0.link()
    }

    pub fn run(
        &mut self,
        ChannelId(id): ChannelId,
        kind: Kind,
        size: usize,
        count: u64,
        nagle: bool,
    ) -> Result<Outcome> {
        self.seed = self.seed.map(|seed| seed + 1);
        let trial = Trial { kind, size, count, payload: Payload { seed: self.seed }, nagle };
        self.control.ask::<()>(&Order::Run { id, trial })??;
        let ((channel, only), used) = (self.channels.get_mut(&id).context("the channel is closed")?, cpu::time_used());
        let times = trial.lead(channel.as_mut(), &mut self.room, self.waiting).map_err(|e| self.control.explain(e))?;
        let used = cpu::time_used() - used;
        let usage: Usage = self.control.answer()??;
        let link = usage.received.map(|received| carrier(received, *only, size as u64 * count)).transpose()?;
        Ok(Outcome { times, cpu: used.saturating_add(usage.cpu), link })
    }

    /// Round trips on the bare link. The inner error says why there are none.
    pub fn floor(&mut self, link: Link, span: Duration) -> Result<Result<Vec<Duration>>> {
        if link == Link::Shm {
            // The follower hears nothing meanwhile, and must not give up.
            return Ok(Ok(floor::cache_line(self.other.cpu, self.waiting, span.min(GRACE / 4))));
        }
        let mut bare = match Bare::open(link, &self.control, self.waiting) {
            Ok(bare) => bare,
            Err(why) => return Ok(Err(why)),
        };
        let times =
            self.control.ask(&Order::Echo { link, wait: self.waiting.wait })?.and_then(|to| bare.ping(to, span));
        self.control.ask::<()>(&Order::StopEcho)??;
        Ok(times)
    }

    pub fn finish(mut self) -> Result<()> {
        self.control.ask(&Order::Finish)?
    }
}

/// The link that brought the most, after checking that the counters account for the `payload`.
fn carrier(received: [u64; Link::ALL.len()], only: Option<Link>, payload: u64) -> Result<Link> {
    let links = || Link::ALL.into_iter().zip(received).filter(|(link, _)| only.is_none_or(|only| only.admits(*link)));
    let counted = links().fold(0, |sum: u64, (_, bytes)| sum.saturating_add(bytes));
    let label = only.map_or("emx's links", Link::name);
    ensure!(counted >= payload, "{payload} bytes were sent, and the other end counted only {counted} on {label}");
    links().max_by_key(|(_, bytes)| *bytes).map(|(link, _)| link).context("there is no link")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_must_be_borne_out_by_the_counters() {
        let mostly_udp = Link::ALL.map(|link| if link == Link::Udp { 1000 } else { 50 });
        assert_eq!(carrier(mostly_udp, None, 1050).unwrap(), Link::Udp);
        assert_eq!(carrier(mostly_udp, Some(Link::Udp), 1050).unwrap(), Link::Udp);
        assert!(carrier(mostly_udp, Some(Link::Udp), 1051).is_err());
        assert!(carrier(mostly_udp, Some(Link::Raw), 1000).unwrap_err().to_string().contains("only 50 on raw"));
        assert!(carrier(mostly_udp, None, 2000).is_err());
    }
}
