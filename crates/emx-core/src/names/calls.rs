//! An endpoint's own name, and its connects: each a search, and then the handshake.

use std::io;
use std::time::{Duration, Instant};

use emx_proto::{Engine, Host, Key, Time};

use super::finder::{Finder, pause};
use super::responder::ResponderThread;
use super::{Failure, Listen, ListenError, NameRecord, Target};
use crate::driver::Driver;
use crate::output::Output;
use crate::{Context, Error, Guard, Memory, Outcome, PeerId, Settings};

#[derive(Clone, Copy)]
enum Stage {
    /// With the search's ticket.
    Searching(u64),
    Greeting(PeerId),
}

struct Call {
    context: Context,
    target: Target,
    began: Instant,
    stage: Stage,
}

pub(crate) struct Names {
    /// When [`Names::advance`] is next needed. Nothing wakes a sleeper for a lookup's sockets.
    pub look_at: Time,
    settings: Settings,
    key: Option<Key>,
    responder: Option<ResponderThread>,
    /// There while any call is.
    finder: Option<Box<Finder>>,
    /// Oldest first.
    calls: Vec<Call>,
    closed: bool,
}

impl Names {
    pub fn new(settings: &Settings, key: Option<Key>) -> Self {
        let settings = settings.clone();
        Self { look_at: Time::NEVER, settings, key, responder: None, finder: None, calls: Vec::new(), closed: false }
    }

    fn start(&mut self, target: Target, context: Context) -> Result<(), Error> {
        let finder = match &mut self.finder {
            _ if self.closed => return Err(Error::Closed),
            Some(finder) => finder,
            none => none.insert(Box::new(Finder::open(&self.settings, self.key.clone())?)),
        };
        let stage = Stage::Searching(finder.start(target.clone().into())?);
        self.calls.push(Call { context, target, began: Instant::now(), stage });
        Ok(())
    }

    #[cold]
    pub fn advance(&mut self, engine: &mut Engine<Memory>, output: &mut Output) {
        if let Some(finder) = &mut self.finder {
            finder.advance();
            self.calls.retain_mut(|call| {
                let end = call.advance(finder, engine, output).transpose();
                end.map(|end| finish(engine, call.context, end)).is_none()
            });
        }
        self.look_at = self.calls.last().map_or(Time::NEVER, |call| output.later() + pause(call.began.elapsed()));
        if self.calls.is_empty() {
            (self.finder, self.calls) = (None, Vec::new());
        }
    }

    fn cancel(&mut self, engine: &mut Engine<Memory>, context: Context) -> bool {
        let Some(at) = self.calls.iter().position(|call| call.context == context) else { return false };
        if let (Stage::Searching(ticket), Some(finder)) = (self.calls.remove(at).stage, &mut self.finder) {
            finder.cancel(ticket);
        }
        finish(engine, context, Err(Error::Cancelled));
        true
    }

    /// Frees the endpoint's number, and fails its connects.
    pub fn close(&mut self, engine: &mut Engine<Memory>) {
        (self.closed, self.responder, self.finder) = (true, None, None);
        self.calls.drain(..).for_each(|call| finish(engine, call.context, Err(Error::Closed)));
    }
}

impl Call {
    fn advance(
        &mut self,
        finder: &mut Finder,
        engine: &mut Engine<Memory>,
        output: &mut Output,
    ) -> Result<Option<PeerId>, Error> {
        let peer = match self.stage {
            Stage::Greeting(peer) => peer,
            Stage::Searching(ticket) => match finder.take(ticket) {
                Some(found) => engine.add_ephemeral_peer(output, &found?.address()?)?,
                None => return Ok(None),
            },
        };
        self.stage = Stage::Greeting(peer);
        if engine.meet(output, peer)? {
            return Ok(Some(peer));
        }
        let Target { host, number, timeout, .. } = &self.target;
        let Some(timeout) = timeout.filter(|&timeout| self.began.elapsed() >= timeout) else { return Ok(None) };
        let text = format!(
            "cannot connect to endpoint {number} of {host}: it was found, and has not answered a hello within {} s; \
             check that no firewall blocks its port (see EMX_PORTS)",
            timeout.as_secs_f64()
        );
        Err(Error::Connect(Failure::TimedOut, text.into()))
    }
}

fn finish(engine: &mut Engine<Memory>, context: Context, end: Result<PeerId, Error>) {
    engine.complete(context, end.map_or_else(Outcome::Failed, Outcome::Connected));
}

impl<S> Guard<'_, S> {
    /// Lets others find this endpoint by name, until it closes. Peers that were met before do not learn its record.
    pub fn listen(&mut self, listen: &Listen) -> Result<NameRecord, ListenError> {
        let (settings, key, own) = self.with_driver(|Driver { names, output, address, .. }| {
            let is_free = !names.closed && names.responder.is_none();
            let parts = is_free.then(|| (names.settings.clone(), names.key.clone(), (*address, output.topology.v6)));
            parts.ok_or_else(|| io::Error::other("the endpoint is closed, or has a name already"))
        })?;
        // Not within `with_driver`, where its thread would inherit a packet core.
        let responder = ResponderThread::open(&settings, listen, own, key)?;
        self.with_driver(|Driver { names, engine, output, .. }| {
            let record = names.responder.insert(responder).record;
            engine.listen(record);
            // A caller may have no other way to say hello.
            output.wants_raw |= output.topology.links.raw && !output.topology.is_confined();
            names.look_at = Time(0);
            Ok(record)
        })
    }

    /// This endpoint's name, if it listens.
    pub fn record(&mut self) -> Option<NameRecord> {
        self.with_engine(|engine, _| engine.record())
    }

    /// `EMX_PEER_TIMEOUT`, which suits a connect that has no other.
    pub fn peer_timeout(&mut self) -> Option<Duration> {
        self.with_driver(|driver| driver.names.settings.peer_timeout)
    }

    /// Never blocks. Exactly one completion follows: [`Outcome::Connected`] once the handshake is done, or an error.
    pub fn connect(&mut self, target: Target, context: Context) {
        self.with_driver(|Driver { names, engine, .. }| {
            names.look_at = Time(0);
            names.start(target, context).unwrap_or_else(|error| finish(engine, context, Err(error)));
        });
    }

    /// `true`: its completion, [`Error::Cancelled`], is queued. `false`: it has ended already.
    pub fn cancel_connect(&mut self, context: Context) -> bool {
        self.with_driver(|driver| driver.names.cancel(&mut driver.engine, context))
    }

    /// The oldest caller not yet taken. Callers are peers whether or not they are taken.
    pub fn accept(&mut self) -> Option<PeerId> {
        self.with_engine(|engine, _| engine.accept())
    }

    /// As [`Engine::peer_name`].
    pub fn peer_name(&mut self, peer: PeerId) -> Option<(String, Option<NameRecord>)> {
        self.with_engine(|engine, output| engine.peer_name(output, peer))
    }
}
