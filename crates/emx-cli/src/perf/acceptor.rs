//! The follower's listening socket. Each caller is handled on a thread of its own, so no stranger delays the leader.

use std::io::Write;
use std::net::{IpAddr, Shutdown, TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, OnceLock, Weak};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::admission::{self, Role};
use super::control::{Control, DATA, GREETING_TIMEOUT, plain};
use crate::show;

/// The most callers that are handled at once. Each takes a thread and two descriptors.
const CALLERS_MAX: usize = 64;
/// After a failure to accept, which is most likely for want of descriptors.
const PAUSE: Duration = Duration::from_millis(50);

pub struct Acceptor {
    leader: Receiver<Control>,
    data: Receiver<TcpStream>,
}

/// What the callers' threads share.
struct Shared {
    key_file: Option<PathBuf>,
    /// What the leader's further connections start with, once there is a leader.
    token: OnceLock<String>,
    leader: Sender<Control>,
    data: Sender<TcpStream>,
}

impl Acceptor {
    /// Its threads last as long as the process.
    pub fn open(listener: TcpListener, key_file: Option<PathBuf>) -> Result<Self> {
        let (leader, data) = (mpsc::channel(), mpsc::channel());
        let shared = Arc::new(Shared { key_file, token: OnceLock::new(), leader: leader.0, data: data.0 });
        thread::Builder::new().spawn(move || accept_all(&listener, &shared)).context("cannot start a thread")?;
        Ok(Self { leader: leader.1, data: data.1 })
    }

    /// Waits for the first `emx perf` of this user's.
    pub fn leader(&self) -> Result<Control> {
        Ok(self.leader.recv()?)
    }

    /// The leader's next connection on which TCP is measured.
    pub fn data(&self, timeout: Duration) -> Result<TcpStream> {
        self.data.recv_timeout(timeout).ok().context("the other end did not make its second TCP connection")
    }
}

fn accept_all(listener: &TcpListener, shared: &Arc<Shared>) {
    let mut callers: Vec<(IpAddr, Weak<TcpStream>)> = Vec::new();
    loop {
        let Ok((stream, from)) = listener.accept() else {
            thread::sleep(PAUSE);
            continue;
        };
        callers.retain(|(_, stream)| stream.strong_count() > 0);
        if callers.len() >= CALLERS_MAX {
            // The oldest caller of the host that has the most.
            let crowd = |at: &usize| callers.iter().filter(|(ip, _)| *ip == callers[*at].0).count();
            let evicted = (0..callers.len()).rev().max_by_key(crowd).and_then(|at| callers.remove(at).1.upgrade());
            _ = evicted.map(|stream| stream.shutdown(Shutdown::Both));
        }
        let (stream, shared) = (Arc::new(stream), shared.clone());
        callers.push((from.ip(), Arc::downgrade(&stream)));
        _ = thread::Builder::new().spawn(move || {
            if let Err(error) = shared.admit(&stream) {
                let line = format!("emx perf: ignoring {}: {}\n", plain(from), show::escaped(&format!("{error:#}")));
                _ = std::io::stderr().write_all(line.as_bytes());
            }
        });
    }
}

impl Shared {
    fn admit(&self, stream: &TcpStream) -> Result<()> {
        let mut control = Control::new(stream.try_clone()?, GREETING_TIMEOUT)?;
        let first = control.read_line()?;
        if let Some(given) = first.strip_prefix(DATA) {
            ensure!(self.token.get().is_some_and(|token| token == given.trim()), "it is not part of this run");
            return Ok(self.data.send(control.into_stream())?);
        }
        control.greet()?;
        control.check_greeting(&first)?;
        admission::check(&mut control, Role::Follower, self.key_file.as_deref())?;

        let mut random = [0; 16];
        emx_link::interfaces::random(&mut random)?;
        let token = format!("{:x}", u128::from_ne_bytes(random));
        let first = self.token.set(token.clone()).ok().context("the listener is serving another run");
        control.reply(first.as_ref().map(|()| &token))?;
        first?;
        self.leader.send(control).ok().context("the listener is ending")
    }
}
