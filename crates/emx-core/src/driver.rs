//! The event loop: one round of input, output and timers.

use std::io;
use std::os::fd::AsFd;
use std::thread::JoinHandle;
use std::time::Duration;

use emx_link::{interfaces, raw, shm, udp, wait};
use emx_proto::{Config, Engine, Host, Key, Time};
use emx_wire::{Address, EndpointId, HostId, Secret};

use crate::alarm::Alarm;
use crate::forks::Generation;
use crate::input::{ShmInput, UdpInput, capacity, read_raw};
use crate::names::Names;
use crate::news::News;
use crate::output::{Output, say};
use crate::settings::Links;
use crate::topology::Topology;
use crate::{Memory, Settings};

/// A ring costs a memory read to poll, but the UDP socket a system call, during which a packet in
/// a ring waits. So the socket is read at every round only for this long after it was last used,
const UDP_BUSY: Duration = Duration::from_millis(1);
/// or once nothing has come for longer than a round trip by raw frames,
const RINGS_IDLE: Duration = Duration::from_micros(10);
/// and otherwise this often.
const UDP_EVERY: Duration = Duration::from_micros(60);
/// How often to look for new peers on this host, and for the raw ring.
const CHORES_EVERY: Duration = Duration::from_micros(250);
/// While the rings keep delivering, the clock and all that hangs on it get one round in so many.
const BUSY_ROUNDS: u32 = 16;
/// A caller whose rounds are this close together is waiting, not working.
const SPINNING: Duration = Duration::from_nanos(600);
/// A round for such a caller looks at shared memory this often, for about 100 ns, since a packet
/// that comes while the caller goes round its own loop waits for half of that loop.
const DWELL_LOOKS: u32 = 200;
/// The longest sleep while something is awaited that wakes nobody.
const NAP: Duration = Duration::from_millis(1);

type RawLink = (raw::Receiver, raw::Sender);

enum Raw {
    Unwanted,
    /// Setting the ring up takes tens of milliseconds, during which UDP serves.
    Opening(JoinHandle<io::Result<RawLink>>),
    Open(raw::Receiver),
    Failed,
}

/// The keys of the driver's descriptors in an [`Alarm`].
enum Source {
    Udp,
    Raw,
    Shm,
    News,
}

pub(crate) struct Driver {
    pub engine: Engine<Memory>,
    pub output: Output,
    pub address: Address,
    pub names: Names,
    udp: Option<UdpInput>,
    raw: Raw,
    /// Held whether or not the link is used, so that no other user is given frames that were meant for us.
    raw_port: Option<raw::Port>,
    /// Whether the link is the only way to some peers.
    raw_essential: bool,
    shm: Option<ShmInput>,
    news: News,
    /// Whether there is a descriptor that the last alarm lacks.
    fds_changed: bool,
    busy_rounds: u32,
    /// Whether a packet has come since the clock was last read, and when one last had.
    fresh: bool,
    active_at: Time,
    polled_at: Time,
    /// Whether the caller does nothing but poll, and only for peers on this host.
    dwells: bool,
    udp_used_at: Time,
    udp_read_at: Time,
    chores_at: Time,
}

impl Driver {
    pub fn open(settings: &Settings, key: Option<Key>) -> io::Result<Self> {
        let (mut words, mut secret) = ([[0; 8]; 3], Secret([0; 12]));
        interfaces::random(words.as_flattened_mut())?;
        interfaces::random(&mut secret.0)?;
        let [id, seed @ ..] = words.map(u64::from_ne_bytes);
        let (host, mut watch) = (HostId(interfaces::host_id()), interfaces::Watch::open()?);
        let mut topology = Topology::new(watch.list()?, settings.interfaces.clone(), settings.links, host);

        // Raw frames and shared memory are extras, unless the settings leave nothing else.
        let wanted = settings.links;
        let ip = topology.bind_address();
        let (udp_in, udp_out) = wanted.udp.then(|| udp::open(ip, settings.ports.clone())).transpose()?.unzip();
        let raw_port = optional(Some(raw::Port::claim(EndpointId(id).raw_port())), wanted.udp || !wanted.raw)?;
        let raw = optional(wanted.raw.then(raw::permitted), wanted.udp)?.is_some() && raw_port.is_some();
        let (inbox, outbox) = optional(wanted.shm.then(|| shm::open(id)), wanted.udp || raw)?.unzip();
        (topology.links, topology.v6) = (Links { udp: wanted.udp, raw, shm: inbox.is_some() }, ip.is_ipv6());

        let (port, locators) = (udp_in.as_ref().map_or(0, udp::Receiver::port), topology.locators());
        let address = Address::new(EndpointId(id), secret, host, port, &locators);
        let config = Config {
            peer_timeout: settings.peer_timeout,
            patient: settings.patient,
            unexpected_max: settings.unexpected_max,
            seed,
            first_number: 0,
            key,
        };
        let (mut udp, mut output) = (udp_in.map(UdpInput::new), Output::new(topology, udp_out, outbox));
        if let Some(udp) = udp.as_mut().filter(|_| output.topology.sources.matter) {
            udp.socket.ask_destinations();
        }
        output.key_holder = config.key.is_some().then(Generation::current).transpose()?;
        output.udp_capacity = udp.as_ref().map_or(0, |udp| capacity(&udp.socket, false));
        // Where a hello can come no other way, the ring cannot wait for one.
        let raw_essential = !wanted.udp || matches!(locators[..], [emx_wire::Locator::Mac(_), ..]);
        output.wants_raw = raw && raw_essential;
        Ok(Self {
            names: Names::new(settings, config.key.clone()),
            engine: Engine::new(address, config),
            output,
            address,
            udp,
            raw: Raw::Unwanted,
            raw_port,
            raw_essential,
            shm: inbox.map(ShmInput::new),
            news: News::new(watch),
            fds_changed: false,
            busy_rounds: 0,
            fresh: false,
            active_at: Time(0),
            polled_at: Time(0),
            dwells: false,
            udp_used_at: Time(0),
            udp_read_at: Time(0),
            chores_at: Time(0),
        })
    }

    /// One round. Returns how long nothing has come for, or `None` if something just has.
    #[inline]
    pub fn progress(&mut self) -> Option<Duration> {
        let (engine, output) = (&mut self.engine, &mut self.output);
        output.time_passes();
        engine.flush(output);
        let looks = if self.dwells { DWELL_LOOKS } else { 1 };
        let mut busy = self.shm.as_mut().filter(|shm| shm.look(looks)).map(|shm| shm.read(engine, output)).is_some();
        if let Raw::Open(ring) = &mut self.raw {
            busy |= read_raw(ring, engine, output);
        }
        if busy && self.busy_rounds < BUSY_ROUNDS {
            (self.busy_rounds, self.fresh) = (self.busy_rounds + 1, true);
            engine.flush(output);
            return None;
        }
        self.by_the_clock(busy)
    }

    #[inline(never)]
    fn by_the_clock(&mut self, mut busy: bool) -> Option<Duration> {
        let (engine, output) = (&mut self.engine, &mut self.output);
        let now = output.now();
        self.busy_rounds = 0;
        let spinning = now - std::mem::replace(&mut self.polled_at, now) < SPINNING;
        if std::mem::take(&mut output.sent_udp) {
            self.udp_used_at = now;
        }
        if std::mem::take(&mut self.fresh) || busy {
            self.active_at = now;
        }
        let thorough = now - self.udp_read_at > UDP_EVERY;
        let due =
            thorough || now - self.udp_used_at < UDP_BUSY || (output.has_remote && now - self.active_at > RINGS_IDLE);
        self.dwells = spinning && !due && !output.has_remote;
        if due && let Some(udp) = &mut self.udp {
            self.udp_read_at = if thorough { now } else { self.udp_read_at };
            if udp.read(thorough, engine, output) {
                (busy, self.fresh, output.sent_udp) = (true, true, true);
                // The caller has something to see, and the timers can wait for a later round.
                if !thorough {
                    engine.flush(output);
                    return None;
                }
            }
        }
        engine.poll(output);
        if now >= self.chores_at || output.shm.as_ref().is_some_and(shm::Outbox::attaching) {
            self.chores_at = now + CHORES_EVERY;
            self.chores();
        }
        (!busy).then(|| now - self.active_at)
    }

    #[inline(never)]
    fn chores(&mut self) {
        if let (Some(shm), Some(outbox)) = (&mut self.shm, &mut self.output.shm) {
            shm.inbox.serve(outbox);
            if let Some(failure) = shm.inbox.take_failure() {
                say(&format!("{failure}; peers on this host will use the network"));
            }
            for peer in shm.inbox.take_departed(outbox) {
                self.engine.on_departure(&mut self.output, EndpointId(peer));
            }
        }
        let now = self.output.now();
        if now >= self.names.look_at {
            self.names.advance(&mut self.engine, &mut self.output);
        }
        if now >= self.news.look_at {
            self.news.read(now, self.udp.as_mut().map(|udp| &mut udp.socket), &mut self.engine, &mut self.output);
        }
        if let Some(udp) = self.udp.as_mut().filter(|_| self.output.topology.sources.matter) {
            udp.socket.ask_destinations();
        }
        if let (Some(input), Some(sender)) = (&mut self.udp, &mut self.output.udp) {
            self.fds_changed |= udp::steer(&mut input.socket, sender);
        }
        self.raw = match std::mem::replace(&mut self.raw, Raw::Failed) {
            Raw::Unwanted if self.output.wants_raw => {
                let (port, essential) = (self.raw_port.clone(), self.raw_essential);
                let open = move || port.ok_or(io::ErrorKind::AddrInUse)?.open(essential);
                wait::spawn("emx-raw", open).map_or(Raw::Failed, Raw::Opening)
            }
            Raw::Opening(thread) if thread.is_finished() => {
                self.adopt_raw(thread.join().unwrap_or_else(|_| Err(io::ErrorKind::Other.into())))
            }
            unchanged => unchanged,
        };
    }

    fn adopt_raw(&mut self, opened: io::Result<RawLink>) -> Raw {
        match opened {
            Ok((ring, sender)) => {
                // The engine counts a KiB for a packet at least, and probes and acks need room too.
                (self.output.raw, self.output.raw_capacity) = (Some(sender), (ring.capacity() * 7 / 8) << 10);
                Raw::Open(ring)
            }
            Err(error) => {
                if self.udp.is_none() {
                    say(&format!("{error}, and EMX_LINKS allows no UDP"));
                }
                self.output.topology.links.raw = false;
                Raw::Failed
            }
        }
    }

    /// Gets ready for a thread to sleep. `None`: there is work already.
    pub fn prepare_sleep(&mut self) -> Option<Alarm> {
        self.engine.flush_acks(&mut self.output);
        self.output.time_passes();
        let now = self.output.now();
        let raw_pending =
            matches!(self.raw, Raw::Opening(_)) || (self.output.wants_raw && matches!(self.raw, Raw::Unwanted));
        let unsignalled =
            raw_pending || self.output.shm.as_ref().is_some_and(|shm| shm.attaching() || shm.has_departed());
        let mut at =
            self.engine.deadline().min(self.names.look_at).min(if unsignalled { now + NAP } else { Time::NEVER });
        match self.shm.as_mut().filter(|_| at > now).map(|shm| shm.inbox.prepare_sleep()) {
            Some(shm::Sleep::No) => return None,
            Some(shm::Sleep::AtMost(longest)) => at = at.min(now + longest),
            Some(shm::Sleep::Yes) | None => {}
        }
        self.fds_changed = false;
        let mut alarm = (at > now).then(|| Alarm::at(at, now))?;
        alarm.watch(Source::Udp as usize, self.udp.iter().flat_map(|udp| udp.socket.fds()));
        alarm.watch(Source::Raw as usize, if let Raw::Open(ring) = &self.raw { Some(ring) } else { None });
        alarm.watch(Source::Shm as usize, self.shm.as_ref().map(|shm| &shm.inbox));
        alarm.watch(Source::News as usize, [self.news.as_fd()]);
        Some(alarm)
    }

    /// By when a thread that sleeps must be up.
    pub fn deadline(&self) -> Time {
        if self.fds_changed { Time(0) } else { self.engine.deadline().min(self.names.look_at) }
    }

    /// Makes the next round read what ended a sleep. `None`: there was no sleep, but nobody has polled for a while.
    pub fn after_sleep(&mut self, ready: Option<wait::Ready>) {
        (self.udp_read_at, self.busy_rounds) = (Time(0), BUSY_ROUNDS);
        let news = ready.is_some_and(|ready| ready.has(Source::News as usize) || ready.has_error(Source::Udp as usize));
        if news {
            self.news.look_at = Time(0);
        }
        if news || ready.is_none_or(|ready| ready.has(Source::Shm as usize)) {
            self.chores_at = Time(0);
        }
    }

    /// Spares peers on this host the doorbell, while somebody is polling.
    #[inline]
    pub fn awake(&mut self) {
        if let Some(shm) = &mut self.shm {
            shm.inbox.awake();
        }
    }
}

/// Closing the ring takes as long as opening it, which the caller need not wait for.
impl Drop for Driver {
    fn drop(&mut self) {
        if let (Raw::Open(ring), sender) = (std::mem::replace(&mut self.raw, Raw::Failed), self.output.raw.take()) {
            let _ = wait::spawn("emx-raw", move || drop((ring, sender)));
        }
    }
}

/// A link that could not be opened is an error only where it is not `dispensable`.
fn optional<T>(opened: Option<io::Result<T>>, dispensable: bool) -> io::Result<Option<T>> {
    opened.transpose().or_else(|error| if dispensable { Ok(None) } else { Err(error) })
}
