//! The end that does as it is told.

use std::collections::HashMap;
use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::acceptor::Acceptor;
use super::channel::{Channel, Emx, Tcp, open_endpoint};
use super::control::{Control, Order};
use super::cpu::{self, Placement};
use super::floor::Bare;
use super::report::Link;
use super::trial::{Buffers, Trial, Usage};
use super::waiting::{Wait, Waiting};

/// More than any run opens.
const MAX_CHANNELS: usize = 16;
/// How much longer than the timeout an order may take, since the leader may first wait that long itself.
pub const GRACE: Duration = Duration::from_secs(2);

struct Follower {
    control: Control,
    waiting: Waiting,
    channels: HashMap<usize, Box<dyn Channel>>,
    room: Buffers,
}

/// Serves one run.
pub fn serve(mut control: Control, acceptor: &Acceptor) -> Result<()> {
    let Order::Start { leader, timeout } = control.receive()? else { bail!("the other end did not start a run") };
    let timeout = timeout.min(Duration::from_secs(86400));
    let place = Placement::take(Some(&leader));
    control.set_timeout(timeout + GRACE)?;
    control.reply(Ok(&place))?;
    let waiting = Waiting { wait: Wait::Spin, shared_core: place.shares_cpu_with(&leader), timeout };
    let mut follower = Follower { control, waiting, channels: HashMap::new(), room: Buffers::default() };
    follower.obey(acceptor).inspect_err(|error| _ = follower.control.reply::<()>(Err(error)))
}

impl Follower {
    fn obey(&mut self, acceptor: &Acceptor) -> Result<()> {
        loop {
            ensure!(self.channels.len() <= MAX_CHANNELS, "the other end opened too many channels");
            match self.control.receive()? {
                Order::Start { .. } => bail!("the other end started a second run"),
                Order::OpenEmx { id, link, wait, limit } => self.open_emx(id, link, wait, limit)?,
                Order::OpenTcp { id, wait } => self.open_tcp(id, wait, acceptor)?,
                Order::Run { id, trial } => self.run(id, &trial)?,
                Order::Close { id } => {
                    self.channels.remove(&id);
                    self.control.reply(Ok(()))?;
                }
                Order::Echo { link, wait } => self.echo(link, wait)?,
                Order::StopEcho => self.control.reply(Ok(()))?,
                Order::Finish => {
                    self.channels.clear();
                    return self.control.reply(Ok(()));
                }
            }
        }
    }

    /// A link that fails here is left out, so only a failure of the control connection is an error.
    fn open_emx(&mut self, id: usize, link: Option<Link>, wait: Wait, limit: Duration) -> Result<()> {
        let endpoint = open_endpoint(link, Waiting { wait, ..self.waiting }, &self.control);
        self.control.reply(endpoint.as_ref().map(|endpoint| endpoint.address().to_string()))?;
        let Ok(endpoint) = endpoint else { return Ok(()) };
        let greeting = endpoint.within(limit.min(self.waiting.timeout + GRACE)).receive(0, &mut [0; 0]);
        match greeting.context("no message came") {
            Ok(greeting) => {
                self.channels.insert(id, Box::new(Emx { endpoint, peer: greeting.peer() }));
                self.control.reply(Ok(()))
            }
            Err(error) => self.control.reply::<()>(Err(&error)),
        }
    }

    fn open_tcp(&mut self, id: usize, wait: Wait, acceptor: &Acceptor) -> Result<()> {
        let stream = acceptor.data(self.waiting.timeout)?;
        self.channels.insert(id, Box::new(Tcp::new(stream, Waiting { wait, ..self.waiting })?));
        self.control.reply(Ok(()))
    }

    fn run(&mut self, id: usize, trial: &Trial) -> Result<()> {
        let channel = self.channels.get_mut(&id).context("the other end named a channel that is not open")?;
        let (received, used) = (channel.received(), cpu::time_used());
        self.control.reply(Ok(()))?;
        if let Err(error) = trial.follow(channel.as_mut(), &mut self.room) {
            return Err(self.control.explain(error));
        }
        let received = channel.received().zip(received).map(|(now, then)| std::array::from_fn(|i| now[i] - then[i]));
        self.control.reply(Ok(Usage { cpu: cpu::time_used() - used, received }))
    }

    fn echo(&mut self, link: Link, wait: Wait) -> Result<()> {
        let bare = Bare::open(link, &self.control, Waiting { wait, ..self.waiting });
        self.control.reply(bare.as_ref().map(|bare| bare.mac))?;
        bare.map_or(Ok(()), |mut bare| bare.echo(self.control.as_fd()))
    }
}
