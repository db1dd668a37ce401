//! The event loop: one round of input, output and timers.

use std::io;
use std::time::Duration;

use emx_link::{interfaces, raw, shm, wait};
use emx_proto::poll::PollPolicy;
use emx_proto::{Config, Engine, Host, Key, Time};
use emx_wire::{Address, EndpointId, HostId, Secret};

use crate::alarm::Alarm;
use crate::forks::Process;
use crate::links::{self, Input, Inputs, LinkEvents, RawInput, ShmInput, TcpInput, UdpInput};
use crate::names::Names;
use crate::output::Output;
use crate::settings::Links;
use crate::topology::Topology;
use crate::{Memory, Settings};

pub(crate) struct Driver {
    pub engine: Engine<Memory>,
    pub output: Output,
    pub address: Address,
    pub names: Names,
    /// Whether the caller of this round answers what it brings, and then flushes. Acks wait for that.
    pub caller_answers: bool,
    inputs: Inputs,
    events: LinkEvents,
    policy: PollPolicy,
    /// Whether there is a descriptor that the last alarm lacks.
    fds_changed: bool,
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
        let (wanted, ip) = (settings.links, topology.bind_address());
        let opened = wanted.udp.then(|| links::open_ip(ip, settings.ports.clone(), wanted.tcp)).transpose()?;
        let (udp_in, udp_out, tcp) =
            opened.map_or((None, None, None), |(input, output, tcp)| (Some(input), Some(output), tcp));
        let raw_port = optional(Some(raw::Port::claim(EndpointId(id).raw_port())), wanted.udp || !wanted.raw)?;
        let raw = optional(wanted.raw.then(raw::permitted), wanted.udp)?.is_some() && raw_port.is_some();
        let (inbox, outbox) = optional(wanted.shm.then(|| shm::open(id)), wanted.udp || raw)?.unzip();
        topology.links = Links { udp: wanted.udp, tcp: tcp.is_some(), raw, shm: inbox.is_some() };
        topology.v6 = ip.is_ipv6();

        let (port, locators) = (udp_in.as_ref().map_or(0, |udp| udp.port()), topology.locators());
        let address = Address::new(EndpointId(id), secret, host, port, &locators);
        let Settings { peer_timeout, patient, unexpected_max, .. } = *settings;
        let config = Config { peer_timeout, patient, unexpected_max, seed, key, ..Config::default() };
        let mut output = Output::new(topology, udp_out, tcp, outbox);
        output.key_holder = config.key.is_some().then(Process::current).transpose()?;
        // Where a hello can come no other way, the ring cannot wait for one.
        let raw_essential = !wanted.udp || matches!(locators[..], [emx_wire::Locator::Mac(_), ..]);
        output.wants_raw = raw && raw_essential;
        let inputs = Inputs {
            shm: inbox.map(ShmInput::new),
            raw: RawInput::new(raw_port, raw_essential),
            udp: udp_in.map(|socket| UdpInput::new(socket, &mut output)),
            tcp: output.tcp.is_some().then(TcpInput::new),
        };
        let (names, events) = (Names::new(settings, config.key.clone()), LinkEvents::new(watch));
        let (engine, policy) = (Engine::new(address, config), PollPolicy::default());
        Ok(Self { engine, output, address, names, caller_answers: false, inputs, events, policy, fds_changed: false })
    }

    /// One round. Returns how long nothing has come for, or `None` if something just has.
    #[inline]
    pub fn progress(&mut self) -> Option<Duration> {
        let Self { engine, output, inputs, policy, .. } = self;
        output.time_passes();
        engine.flush(output);
        let shm = inputs.shm.as_mut().is_some_and(|shm| shm.look(policy.looks()) && shm.read(engine, output, false));
        let busy = shm | inputs.raw.read(engine, output, false);
        if busy && policy.on_input() {
            engine.flush(output);
            return None;
        }
        self.by_the_clock(busy)
    }

    #[inline(never)]
    fn by_the_clock(&mut self, mut busy: bool) -> Option<Duration> {
        let Self { engine, output, inputs, policy, .. } = self;
        let now = output.now();
        let plan = policy.plan(now, output.take_activity());
        let events = engine.events();
        let mut found = plan.datagrams && inputs.udp.read(engine, output, plan.thorough);
        if let Some(thorough) = policy.reads_streams(plan, engine.events() != events) {
            found |= inputs.tcp.read(engine, output, thorough);
            if self.caller_answers && engine.events() != events && policy.ends_for_answer(plan) {
                return None;
            }
        }
        if found {
            policy.on_input();
            busy = true;
            // The caller may have something to see, and the timers can wait for a later round.
            if !plan.thorough {
                engine.flush(output);
                return None;
            }
        }
        engine.poll(output);
        let idle = (!busy).then(|| policy.idle(now));
        if plan.chores || output.shm.as_ref().is_some_and(shm::Outbox::attaching) {
            self.chores();
        }
        idle
    }

    #[inline(never)]
    fn chores(&mut self) {
        let Self { engine, output, inputs, names, events, .. } = self;
        let now = output.now();
        if now >= names.look_at {
            names.advance(engine, output);
        }
        if now >= events.look_at {
            events.read(now, inputs.udp.as_mut().map(|udp| &mut udp.socket), engine, output);
        }
        for input in inputs.all() {
            self.fds_changed |= input.maintain(engine, output);
        }
    }

    /// Gets ready for a thread to sleep. `None`: there is work already.
    pub fn prepare_sleep(&mut self) -> Option<Alarm> {
        self.engine.flush_acks(&mut self.output);
        let now = self.output.later();
        self.fds_changed = false;
        let mut at = Some(self.deadline()).filter(|&at| at > now)?;
        for input in self.inputs.all() {
            at = input.prepare_sleep(&self.output).map_or(at, |longest| at.min(now + longest));
        }
        let mut alarm = (at > now).then(|| Alarm::at(at, now))?;
        self.inputs.all().iter().enumerate().for_each(|(key, input)| input.watch(&self.output, &mut alarm, key));
        alarm.watch(Inputs::EVENTS, [&self.events]);
        Some(alarm)
    }

    pub fn unpolled_for(&mut self) -> Duration {
        self.policy.unpolled_for(self.output.later())
    }

    /// By when a thread that sleeps must be up.
    pub fn deadline(&self) -> Time {
        if self.fds_changed { Time(0) } else { self.engine.deadline().min(self.names.look_at) }
    }

    /// Makes the next round read what ended a sleep. `None`: there was no sleep, but nobody has polled for a while.
    pub fn after_sleep(&mut self, ready: Option<wait::Ready>) {
        let (chores, events) = ready.map_or((true, false), Inputs::needs);
        self.policy.hasten(chores);
        // A caller is not among the connections until it has been accepted.
        self.output.activity.has_streams |= ready.is_some_and(Inputs::has_streams);
        if events {
            self.events.look_at = Time(0);
        }
    }

    /// The limit that the kernel has put on the UDP socket's buffer, which it reports doubled. 0 with no socket.
    pub fn udp_buffer(&self) -> usize {
        self.inputs.udp.as_ref().map_or(0, |udp| udp.socket.buffer() / 2)
    }

    /// Spares peers on this host the doorbell, while somebody is polling.
    #[inline]
    pub fn awake(&mut self) {
        if let Some(shm) = &mut self.inputs.shm {
            shm.inbox.awake();
        }
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.inputs.raw.close(&mut self.output);
    }
}

/// A link that could not be opened is an error only where it is not `dispensable`.
fn optional<T>(opened: Option<io::Result<T>>, dispensable: bool) -> io::Result<Option<T>> {
    opened.transpose().or_else(|error| if dispensable { Ok(None) } else { Err(error) })
}
