//! Asking `emx raw-gate` for a packet socket, and what it and its clients agree on. The crate emx-gate is the service.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use super::{Port, Traffic};
use crate::sys::context;
use crate::unix::{self, Name};
use crate::wait;

/// Only root can make a name here.
pub const RUN: &str = "/run/emx";
/// The gate's socket, in its [`folder`]. A request is an EtherType and a [`Cookie`], from the socket of a port. The
/// answer is a packet socket, or why not, or [`ASK_AGAIN`] and the right cookie. Any change to that, or to the frames in
/// a cell, needs another name.
pub const SOCKET: &str = "gate2";
/// The first byte of an answer that holds a cookie.
pub const ASK_AGAIN: u8 = 0;
/// How the names of the cells' ends on the host start.
pub const OUTER_PREFIX: &str = "emxraw";
/// The index of a cell's interface. It is beyond those that the kernel may put in a new namespace.
pub const INNER_INTERFACE: u32 = 1000;
/// A cell takes the gate a few milliseconds, and all of a host's ranks may ask at once.
const PATIENCE: Duration = Duration::from_secs(5);

/// Shows that a request comes from the holder of a port. A socket in another network namespace can have the port's name
/// and reach the gate's path, but cannot read what the gate sends to that name.
pub type Cookie = [u8; 8];

/// Each network namespace has its own gate, and they may share `/run`.
pub fn folder() -> io::Result<PathBuf> {
    Ok(Path::new(RUN).join(format!("net-{}", fs::metadata("/proc/thread-self/ns/net")?.ino())))
}

fn address() -> io::Result<Name> {
    Ok(Name::at(&folder()?.join(SOCKET)))
}

/// The name of both ends of the veth pair of the cell for `port`.
pub fn cell_name(port: u32) -> String {
    format!("{OUTER_PREFIX}{port:08x}")
}

/// Unlike `if_nametoindex`, this never has the kernel look for a module of the cell's name.
pub(super) fn has_cell(port: u32) -> bool {
    Path::new("/proc/sys/net/ipv4/conf").join(cell_name(port)).exists()
}

/// Succeeds if a gate runs and this thread may ask it. It fails with `PermissionDenied` outside the group of one that runs.
pub(super) fn probe() -> io::Result<()> {
    match unix::connect(unix::unbound()?.as_fd(), &address()?) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied && !is_bound()? => {
            Err(io::ErrorKind::ConnectionRefused.into())
        }
        connected => connected,
    }
}

/// Whether a process holds the gate's socket. The folder does not tell: a gate that is killed leaves it, and a later
/// namespace may get the same number.
fn is_bound() -> io::Result<bool> {
    let (path, sockets) = (folder()?.join(SOCKET), fs::read("/proc/thread-self/net/unix")?);
    Ok(sockets.split(|&byte| byte == b'\n').any(|line| line.ends_with(path.as_os_str().as_encoded_bytes())))
}

/// The group of a gate that this thread may not ask, if there is such a gate.
pub fn missing_group() -> Option<u32> {
    probe().err().filter(|error| error.kind() == io::ErrorKind::PermissionDenied)?;
    Some(folder().and_then(fs::metadata).ok()?.gid())
}

/// Gets a socket in a new cell.
pub(super) fn ask(port: &Port, traffic: Traffic) -> io::Result<OwnedFd> {
    let failed = context("cannot get a packet socket from `emx raw-gate`");
    let (deadline, mut asked, mut why) = (Instant::now() + PATIENCE, false, [0; 512]);
    let (name, mut cookie) = (address().map_err(&failed)?, Cookie::default());
    while let Some(left) = deadline.checked_duration_since(Instant::now()) {
        if !asked {
            let request = [&(traffic as u16).to_be_bytes()[..], &cookie].concat();
            match unix::send(port.socket(), Some(&name), &request, None) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => thread::sleep(Duration::from_millis(2)),
                sent => asked = sent.map(|()| true).map_err(&failed)?,
            }
            continue;
        }
        wait::sleep(&[port.socket()], Some(left));
        // Anybody can send to a port, and would read all that went through a socket of theirs.
        let from_root = |answer: &unix::Received| answer.sender.is_some_and(|sender| sender.uid == 0);
        if let Some(answer) = unix::receive(port.socket(), &mut why).filter(from_root) {
            if let Some((&ASK_AGAIN, given)) = why.get(..answer.len).and_then(<[u8]>::split_first) {
                (cookie, asked) = (given.try_into().unwrap_or_default(), false);
                continue;
            }
            return answer.fd.ok_or_else(|| match answer.lost_fd {
                true => failed(io::Error::from_raw_os_error(libc::EMFILE)),
                false => failed(io::Error::other(String::from_utf8_lossy(why.get(..answer.len).unwrap_or(&why)))),
            });
        }
    }
    Err(failed(io::Error::new(io::ErrorKind::TimedOut, format!("no process of root's answered in {PATIENCE:?}"))))
}
