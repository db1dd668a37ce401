//! Listening under a name, and connecting to one.

use std::fmt;

use emx_core::names::{Listen, ListenError, NameRecord, Target};

use crate::operation::{self, Guard, Work};
use crate::{Builder, Endpoint, Error, ErrorKind, Peer, Request, Result, Within};

/// What an endpoint that [listens](Builder::listen) is known by.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Name {
    host: String,
    record: NameRecord,
}

impl Name {
    /// What its host calls itself.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// Its board: an interface, by its place among its host's.
    pub fn board(&self) -> u8 {
        self.record.board
    }

    /// The board's Ethernet address. A board that has none gets one that is made up.
    pub fn nic_id(&self) -> [u8; 6] {
        self.record.nic.0
    }

    /// Its number, which no other listener on its host has.
    pub fn number(&self) -> u16 {
        self.record.number
    }
}

/// As in `endpoint 3 of node7:0`.
impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "endpoint {} of {}:{}", self.record.number, self.host, self.record.board)
    }
}

impl Builder {
    /// Lets others [`connect`](Endpoint::connect) to the endpoint by its host's name, `number` and `service` id. With
    /// `None`, it takes the lowest number that is free on the host, which [`Endpoint::name`] tells.
    ///
    /// The service id keeps programs from meeting by mistake, and is no secret. Only this user's processes are admitted:
    /// by uid on this host, and from another by proof of `~/.emx/user-key`, which is made at first use. To admit others,
    /// give both ends a [`key_file`](Self::key_file), or use [`allow`](Self::allow).
    ///
    /// ```
    /// # let builder = || emx::Endpoint::builder().interfaces("lo");
    /// let server = builder().listen(None, 0xc0ffee).open()?;
    /// let number = server.name().unwrap().number();
    ///
    /// let client = builder().open()?;
    /// let peer = client.connect("localhost", number, 0xc0ffee)?;
    /// client.send(peer, 1, "hello")?;
    ///
    /// let caller = server.accept()?;
    /// assert_eq!(server.receive(caller, &mut [0; 16])?.len(), 5);
    /// # Ok::<(), emx::Error>(())
    /// ```
    pub fn listen(mut self, number: impl Into<Option<u16>>, service: u32) -> Self {
        self.listen = Some(Listen { board: None, number: number.into(), service });
        self
    }

    /// Makes an endpoint that [listens](Self::listen) answer only to this board of its host. The default is any.
    ///
    /// A board is part of the name alone: [`interfaces`](Self::interfaces) chooses which carry traffic.
    pub fn board(mut self, board: u8) -> Self {
        self.board = Some(board);
        self
    }
}

impl Endpoint {
    pub(crate) fn listen(&self, listen: &Listen) -> Result<()> {
        self.core.lock().listen(listen).map(drop).map_err(|error| {
            let kind = match error {
                ListenError::Busy(_) => ErrorKind::NameInUse,
                ListenError::NoBoard(_) => ErrorKind::Setting,
                ListenError::System(_) => ErrorKind::System,
            };
            Error::text(kind, error.to_string())
        })
    }

    /// The endpoint's name, if it [listens](Builder::listen).
    pub fn name(&self) -> Option<Name> {
        let record = self.core.lock().record()?;
        Some(Name { host: emx_core::names::host_name(), record })
    }

    /// The name of a peer, if it listens and has answered.
    pub fn peer_name(&self, peer: Peer) -> Result<Option<Name>> {
        let name = self.core.lock().peer_name(peer.id_at(self.serial)?);
        Ok(name.and_then(|(host, record)| Some(Name { host, record: record? })))
    }

    /// Finds the endpoint that [listens](Builder::listen) on `host` under `number` and the id `service`, and greets it.
    ///
    /// | `host` | Is found |
    /// |---|---|
    /// | `node7`, or `node7:1` for its board 1 | by DNS. A name with no dot that DNS does not know is broadcast on the LAN |
    /// | `10.0.0.7`, `fd00::7`, `[fd00::7]:1` | at that address |
    /// | `02:00:5e:10:00:01`, a board's NIC id | by a broadcast on the LAN |
    ///
    /// Messages then stay on the network by which the listener was found.
    ///
    /// It fails with [`ErrorKind::HostNotFound`], [`ErrorKind::NoSuchEndpoint`], [`ErrorKind::WrongKey`] or
    /// [`ErrorKind::Denied`] as soon as that is known, and with [`ErrorKind::TimedOut`] after [`Builder::peer_timeout`] of silence.
    ///
    /// A server that was restarted is a new peer under the old name, so connect again once the old one is lost:
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use emx::{Endpoint, ErrorKind, Peer};
    /// fn connect_when_up(client: &Endpoint, host: &str, number: u16) -> emx::Result<Peer> {
    ///     loop {
    ///         match client.connect(host, number, 42) {
    ///             Err(error) if matches!(error.kind(), ErrorKind::HostNotFound | ErrorKind::NoSuchEndpoint) => {
    ///                 std::thread::sleep(Duration::from_millis(100));
    ///             }
    ///             result => return result,
    ///         }
    ///     }
    /// }
    /// # let server = Endpoint::builder().interfaces("lo").listen(None, 42).open()?;
    /// # connect_when_up(&server, "localhost", server.name().unwrap().number())?;
    /// # Ok::<(), emx::Error>(())
    /// ```
    pub fn connect(&self, host: &str, number: u16, service: u32) -> Result<Peer> {
        self.for_ever().connect(host, number, service)
    }

    /// As [`connect`](Self::connect), as a future. Dropping it gives up.
    pub async fn connect_async(&self, host: &str, number: u16, service: u32) -> Result<Peer> {
        let target = self.target(host, number, service)?;
        Ok(Request::post(self, Work::Connect(target), Vec::<u8>::new()).await.0?.peer)
    }

    /// Waits for a peer that has called this endpoint, which must [listen](Builder::listen).
    ///
    /// A server need not call it: a caller can send at once, and [`Envelope::peer`](crate::Envelope::peer) names it.
    /// Each caller is given once, oldest first. Only the latest 4,096 that have not been given are kept.
    pub fn accept(&self) -> Result<Peer> {
        self.for_ever().accept()
    }

    /// As [`accept`](Self::accept), as a future. It takes no caller before it ends.
    pub async fn accept_async(&self) -> Result<Peer> {
        self.eventually(next_caller()).await
    }

    pub(crate) fn target(&self, host: &str, number: u16, service: u32) -> Result<Box<Target>> {
        let invalid = |why| Error::text(ErrorKind::Address, format!("{host:?} is not valid: {why}"));
        let host = host.parse().map_err(invalid)?;
        Ok(Box::new(Target { host, number, service, timeout: self.core.lock().peer_timeout(), patient: false }))
    }
}

impl Within<'_> {
    /// As [`Endpoint::connect`].
    pub fn connect(&self, host: &str, number: u16, service: u32) -> Result<Peer> {
        let target = self.endpoint.target(host, number, service)?;
        Ok(self.run(Work::Connect(target), Vec::<u8>::new())?.peer)
    }

    /// As [`Endpoint::accept`].
    pub fn accept(&self) -> Result<Peer> {
        self.wait(next_caller()).ok_or_else(Error::timed_out)?
    }
}

/// Looks for a caller whenever something has happened.
fn next_caller() -> impl FnMut(&mut Guard<'_>) -> Option<Result<Peer>> {
    let mut seen = None;
    move |guard| {
        let state = Some((operation::reap(guard).closed, guard.events()));
        (std::mem::replace(&mut seen, state) != state).then(|| take_caller(guard))?
    }
}

/// `None`: nobody has called yet.
fn take_caller(guard: &mut Guard<'_>) -> Option<Result<Peer>> {
    if guard.state().closed {
        return Some(Err(Error::core(emx_core::Error::Closed)));
    }
    match guard.accept() {
        Some(id) => Some(Ok(Peer { endpoint: guard.state().serial, id })),
        None => {
            guard.record().is_none().then(|| Err(Error::invalid("only an endpoint that listens has callers to accept")))
        }
    }
}
