//! The TCP connection on which the two ends agree what to do: a greeting, then lines of JSON, each answered.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::admission::{self, Role};
use super::cpu::Placement;
use super::report::Link;
use super::trial::Trial;
use super::waiting::Wait;
use crate::show;

/// Every release starts with this word and its version, so any two can tell that they differ.
const GREETING: &str = "emx-perf ";
const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), " (protocol 2)");
/// Starts a connection on which TCP is measured. The rest of its line is the run's token.
pub const DATA: &str = "emx-data ";
const MAX_LINE: u64 = 16 << 10;
/// How long a listener lets a connection take to greet, and a leader gives a listener to start.
pub const GREETING_TIMEOUT: Duration = Duration::from_secs(3);

/// What the leader tells the follower. The answer is a `Result<T, String>`, with the `T` named here.
#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    /// The follower's [`Placement`].
    Start { leader: Placement, timeout: Duration },
    /// The endpoint's address, and then `()` once the leader's greeting has come within `limit`.
    OpenEmx { id: usize, link: Option<Link>, wait: Wait, limit: Duration },
    /// `()`, once the follower has accepted the leader's second connection.
    OpenTcp { id: usize, wait: Wait },
    /// `()` when the follower is ready, and its [`Usage`](super::trial::Usage) at the end.
    Run { id: usize, trial: Trial },
    /// `()`.
    Close { id: usize },
    /// The follower's Ethernet address, if the link needs it. It then echoes until the next order.
    Echo { link: Link, wait: Wait },
    /// `()`.
    StopEcho,
    /// `()`, once the follower has closed its endpoints.
    Finish,
}

pub struct Control {
    stream: BufReader<TcpStream>,
    pub local: SocketAddr,
    pub remote: SocketAddr,
    /// What the leader's other connections show to be let in.
    pub token: String,
}

impl Control {
    pub fn connect(host: &str, port: u16, timeout: Duration, key_file: Option<&Path>) -> Result<Self> {
        let name = host.trim_start_matches('[').trim_end_matches(']');
        let addresses: Vec<_> =
            (name, port).to_socket_addrs().with_context(|| format!("cannot find {host}"))?.collect();
        let stream = connect(&addresses, timeout).with_context(|| {
            format!("cannot reach {host} on TCP port {port}; is `emx perf --listen` running there?")
        })?;
        let mut control = Self::new(stream, timeout)?;
        let remote = control.remote;
        let greeting = control.greet().and_then(|()| control.read_line());
        control.check_greeting(&greeting.with_context(|| format!("{remote} is not `emx perf --listen`"))?)?;
        admission::check(&mut control, Role::Leader, key_file)
            .with_context(|| format!("cannot measure with {remote}"))?;
        control.token = control.answer()??;
        Ok(control)
    }

    pub fn new(stream: TcpStream, timeout: Duration) -> Result<Self> {
        stream.set_nodelay(true)?;
        let (local, remote) = (plain(stream.local_addr()?), plain(stream.peer_addr()?));
        let control = Self { stream: BufReader::new(stream), local, remote, token: String::new() };
        control.set_timeout(timeout)?;
        Ok(control)
    }

    pub fn set_timeout(&self, timeout: Duration) -> Result<()> {
        self.stream.get_ref().set_read_timeout(Some(timeout))?;
        Ok(self.stream.get_ref().set_write_timeout(Some(timeout))?)
    }

    pub fn greet(&mut self) -> Result<()> {
        self.write_line(format!("{GREETING}{VERSION}"))
    }

    pub fn check_greeting(&self, line: &str) -> Result<()> {
        let host = self.remote.ip();
        let version = line
            .strip_prefix(GREETING)
            .with_context(|| format!("{host} speaks another protocol, so it is not `emx perf`"))?;
        let version = show::escaped(version.trim());
        ensure!(version == VERSION, "{host} runs emx {version}, and this is emx {VERSION}; run the same on both hosts");
        Ok(())
    }

    /// Nothing is lost if the other end has sent only lines that have been read.
    pub fn into_stream(self) -> TcpStream {
        self.stream.into_inner()
    }

    pub fn send(&mut self, message: &impl Serialize) -> Result<()> {
        self.write_line(serde_json::to_string(message)?)
    }

    pub fn receive<T: DeserializeOwned>(&mut self) -> Result<T> {
        let line = self.read_line()?;
        let parsed = serde_json::from_str(&line).map_err(|error| anyhow!(show::escaped(&error.to_string())));
        parsed.with_context(|| format!("cannot understand the other end, {}", self.remote.ip()))
    }

    /// The outer error is the connection's, and the inner one the follower's.
    pub fn answer<T: DeserializeOwned>(&mut self) -> Result<Result<T>> {
        Ok(self.receive::<Result<T, String>>()?.map_err(|why| anyhow!("at the other end: {}", show::escaped(&why))))
    }

    pub fn ask<T: DeserializeOwned>(&mut self, order: &Order) -> Result<Result<T>> {
        self.send(order)?;
        self.answer()
    }

    pub fn reply<T: Serialize>(&mut self, answer: Result<T, &anyhow::Error>) -> Result<()> {
        self.send(&answer.map_err(|error| format!("{error:#}")))
    }

    /// After a channel has failed, the other end's own error or its death is the likelier cause.
    pub fn explain(&mut self, error: anyhow::Error) -> anyhow::Error {
        let heard = emx_link::wait::sleep(&[self.as_fd()], Some(Duration::from_millis(200))).any();
        match heard.then(|| self.answer::<serde_json::Value>().flatten()) {
            Some(Err(cause)) => anyhow!("{cause:#} (here: {error:#})"),
            _ => error.context(format!("the run with the other end, {}, failed", self.remote.ip())),
        }
    }

    fn write_line(&mut self, line: String) -> Result<()> {
        self.stream.get_mut().write_all((line + "\n").as_bytes()).map_err(|error| self.lost(&error))
    }

    pub fn read_line(&mut self) -> Result<String> {
        let mut line = Vec::new();
        self.stream.by_ref().take(MAX_LINE).read_until(b'\n', &mut line).map_err(|error| self.lost(&error))?;
        match line.last() {
            Some(b'\n') => Ok(String::from_utf8_lossy(&line).into()),
            _ if line.len() as u64 == MAX_LINE => bail!("the other end, {}, sent too long a line", self.remote.ip()),
            _ => Err(self.lost(&io::ErrorKind::UnexpectedEof.into())),
        }
    }

    fn lost(&self, error: &io::Error) -> anyhow::Error {
        use io::ErrorKind::*;
        let host = self.remote.ip();
        match error.kind() {
            WouldBlock | TimedOut => anyhow!("the other end, {host}, does not answer"),
            UnexpectedEof | ConnectionReset | BrokenPipe => anyhow!("the other end, {host}, has gone"),
            _ => anyhow!("the other end, {host}, is cut off: {error}"),
        }
    }
}

/// Readable when an order waits. Orders and answers take turns, so none lies in the buffer unseen.
impl AsFd for Control {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.get_ref().as_fd()
    }
}

/// Tries again for a while after a refusal, so that the two ends may be started together.
fn connect(addresses: &[SocketAddr], timeout: Duration) -> io::Result<TcpStream> {
    let start = Instant::now();
    loop {
        let mut error = io::ErrorKind::AddrNotAvailable.into();
        for address in addresses {
            match TcpStream::connect_timeout(address, timeout / addresses.len() as u32) {
                Ok(stream) => return Ok(stream),
                Err(failure) => error = failure,
            }
        }
        if error.kind() != io::ErrorKind::ConnectionRefused || start.elapsed() > timeout.min(GREETING_TIMEOUT) {
            return Err(error);
        }
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// Undoes the mapping of IPv4 addresses into IPv6 by a socket that takes both.
pub fn plain(mut address: SocketAddr) -> SocketAddr {
    address.set_ip(address.ip().to_canonical());
    address
}
