//! Raw frames without privileges, from a service of root's.
//!
//! Nothing set on a packet socket keeps its holder from sending any frame by any interface of its
//! network namespace. So the gate makes each socket in a *cell*: a namespace of its own, whose one
//! way out is a veth pair. On the host's end a program in the kernel, the *guard*, lets through only
//! emx's frames, and writes their source itself. On the host's interfaces another moves each of emx's
//! frames into the cell of its port. No frame passes through the gate's process.
//!
//! A cell has one interface for all of the host's. So inside it, the field of a frame that would
//! hold the cell's own port holds the index of the host's interface, in the host's byte order.
//!
//! `docs/security.md` says what this rests on.

mod bpf;
mod cell;
mod door;
mod programs;
mod server;
mod setup;

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};
use std::{io, thread};

pub(super) use self::cell::exists as has_cell;
use self::door::{ASK_AGAIN, Cookie};
pub use self::server::{Gate, MAX_SOCKETS, MAX_SOCKETS_EACH, stop_signals};
use super::{Port, Traffic};
use crate::sys::context;
use crate::{unix, wait};

/// How the names of the cells' ends on the host start.
pub(crate) const OUTER_PREFIX: &str = "emxraw";
/// The index of a cell's interface. It is beyond those that the kernel may put in a new namespace.
pub(super) const INNER_INTERFACE: u32 = 1000;
/// A cell takes the gate a few milliseconds, and all of a host's ranks may ask at once.
const PATIENCE: Duration = Duration::from_secs(5);

/// Succeeds if a gate runs and this thread may ask it. It fails with `PermissionDenied` outside the gate's group.
pub(super) fn probe() -> io::Result<()> {
    let name = door::name(&door::folder()?);
    unix::connect(unix::unbound()?.as_fd(), &name)
}

/// The group of a gate that this thread may not ask, if there is such a gate.
pub fn missing_group() -> Option<u32> {
    probe().err().filter(|error| error.kind() == io::ErrorKind::PermissionDenied)?;
    Some(door::folder().and_then(std::fs::metadata).ok()?.gid())
}

/// Gets a socket in a new cell.
pub(super) fn ask(port: &Port, traffic: Traffic) -> io::Result<OwnedFd> {
    let failed = context("cannot get a packet socket from `emx raw-gate`");
    let (deadline, mut asked, mut why) = (Instant::now() + PATIENCE, false, [0; 512]);
    let (name, mut cookie) = (door::name(&door::folder().map_err(&failed)?), Cookie::default());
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
