//! The receiving halves of the links, behind one interface. Their sending halves are in [`Output`].

mod events;
mod raw;
mod shm;
mod tcp;
mod udp;

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::time::Duration;

use emx_link::wait::Ready;

pub(crate) use self::events::LinkEvents;
pub(crate) use self::raw::RawInput;
pub(crate) use self::shm::ShmInput;
pub(crate) use self::tcp::TcpInput;
pub(crate) use self::udp::UdpInput;
use crate::Memory;
use crate::alarm::Alarm;
use crate::output::Output;

type Engine = emx_proto::Engine<Memory>;

/// The most reads of one link in one round, so that the others and the caller get their turn.
const BUDGET: usize = 32;
/// The longest sleep while something is awaited that wakes nobody.
const NAP: Duration = Duration::from_millis(1);

pub(crate) trait Input {
    /// Gives the engine what has come, and returns whether anything had. It may stop once a caller has something to see.
    /// `thorough`: it is to look at all its descriptors, and not only at those in use.
    fn read(&mut self, engine: &mut Engine, output: &mut Output, thorough: bool) -> bool;

    /// Does the link's rare work. Returns whether it has a descriptor that it had not before.
    fn maintain(&mut self, engine: &mut Engine, output: &mut Output) -> bool;

    /// Readies it for a sleep, and returns the longest that this may last, if there is a limit.
    fn prepare_sleep(&mut self, _output: &Output) -> Option<Duration> {
        None
    }

    /// Adds the descriptors that end a sleep. They stay open for as long as the link lives.
    fn watch(&self, output: &Output, alarm: &mut Alarm, key: usize);
}

/// A link that the endpoint lacks.
impl<T: Input> Input for Option<T> {
    #[inline(always)]
    fn read(&mut self, engine: &mut Engine, output: &mut Output, thorough: bool) -> bool {
        self.as_mut().is_some_and(|link| link.read(engine, output, thorough))
    }

    fn maintain(&mut self, engine: &mut Engine, output: &mut Output) -> bool {
        self.as_mut().is_some_and(|link| link.maintain(engine, output))
    }

    fn prepare_sleep(&mut self, output: &Output) -> Option<Duration> {
        self.as_mut()?.prepare_sleep(output)
    }

    fn watch(&self, output: &Output, alarm: &mut Alarm, key: usize) {
        self.iter().for_each(|link| link.watch(output, alarm, key));
    }
}

pub(crate) struct Inputs {
    pub shm: Option<ShmInput>,
    pub raw: RawInput,
    pub udp: Option<UdpInput>,
    pub tcp: Option<TcpInput>,
}

impl Inputs {
    /// The places of some in [`Inputs::all`], which are their keys in an alarm, and the next key.
    const SHM: usize = 0;
    const UDP: usize = 2;
    const TCP: usize = 3;
    pub const EVENTS: usize = 4;

    pub fn all(&mut self) -> [&mut dyn Input; Self::EVENTS] {
        [&mut self.shm, &mut self.raw, &mut self.udp, &mut self.tcp]
    }

    pub fn has_streams(ready: Ready) -> bool {
        ready.has(Self::TCP)
    }

    /// Whether what has ended a sleep calls for rare work, and whether for a look at [`LinkEvents`].
    pub fn needs(ready: Ready) -> (bool, bool) {
        let events = ready.has(Self::EVENTS) || ready.has_error(Self::UDP);
        (events || ready.has(Self::SHM), events)
    }
}

type IpLinks = (emx_link::udp::Receiver, emx_link::udp::Sender, Option<emx_link::tcp::Streams>);

/// Opens UDP, and with `tcp` TCP on the same port. It does without TCP where none of the first few ports is free for both.
pub(crate) fn open_ip(ip: IpAddr, mut ports: Option<RangeInclusive<u16>>, tcp: bool) -> io::Result<IpLinks> {
    let mut passed = Vec::new();
    while passed.len() < 16 {
        let (receiver, sender) = match emx_link::udp::open(ip, ports.clone()) {
            Err(_) if !passed.is_empty() => break,
            opened => opened?,
        };
        match tcp.then(|| emx_link::tcp::Streams::open(SocketAddr::new(ip, receiver.port()))) {
            Some(Err(error)) if error.kind() == io::ErrorKind::AddrInUse => {}
            streams => return Ok((receiver, sender, streams.and_then(Result::ok))),
        }
        ports = ports.map(|ports| receiver.port()..=*ports.end());
        passed.push((receiver, sender, None));
    }
    Ok(passed.swap_remove(0))
}
