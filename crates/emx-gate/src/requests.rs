//! The socket on which the gate takes requests, and what keeps users from taking it or holding it up.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::hash::{BuildHasher, RandomState};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{io, mem, ptr, thread};

use emx_link::raw::gate::{ASK_AGAIN, Cookie, RUN, SOCKET, folder};
use emx_link::raw::{EVERYONE, Port, Traffic};
use emx_link::sys::{self, context};
use emx_link::unix::{self, Name};

/// `SO_PASSRIGHTS`, of Linux 6.16.
const PASS_RIGHTS: libc::c_int = if cfg!(target_arch = "sparc64") { 0x5c } else { 83 };
/// How long taking a request may sleep before it is interrupted.
const RECEIVE_MAX: Duration = Duration::from_millis(5);

pub struct Request {
    pub traffic: Traffic,
    pub port: u32,
    pub sender: libc::ucred,
    from: Name,
}

impl Request {
    pub fn answer(&self, bytes: &[u8], socket: Option<BorrowedFd<'_>>) {
        // An answer that is never read is charged to the socket that sent it, so each has its own.
        let _ = unix::unbound().and_then(|own| unix::send(own.as_fd(), Some(&self.from), bytes, socket));
    }
}

pub struct RequestSocket {
    socket: OwnedFd,
    folder: PathBuf,
    /// The folder, locked. The group may search it and not open it, so no user can take the lock.
    _lock: File,
    cookies: RandomState,
}

impl RequestSocket {
    /// Only root and the members of `group` can send to it.
    pub fn open(group: u32) -> io::Result<Self> {
        let folder = folder().map_err(context("cannot look at /proc/thread-self/ns/net"))?;
        let failed =
            |error: io::Error| io::Error::new(error.kind(), format!("cannot set up {}: {error}", folder.display()));
        let set_mode = |path: &Path, mode| fs::set_permissions(path, Permissions::from_mode(mode)).map_err(failed);
        DirBuilder::new().recursive(true).mode(0o700).create(&folder).map_err(failed)?;
        set_mode(Path::new(RUN), 0o755)?;
        let lock = File::open(&folder).map_err(failed)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => io::Error::new(io::ErrorKind::AddrInUse, "a gate is running already"),
            TryLockError::Error(error) => failed(error),
        })?;
        // A gate that was killed has left its socket, and perhaps the folder open to another group.
        set_mode(&folder, 0o700)?;
        let path = folder.join(SOCKET);
        let _ = fs::remove_file(&path);
        let socket = unix::bind(&Name::at(&path)).map_err(failed)?;
        // SAFETY: the option is an integer. On a kernel that lacks it, `take` sees to descriptors.
        let _ = unsafe { sys::set_option(socket.as_fd(), libc::SOL_SOCKET, PASS_RIGHTS, &0) };
        for (path, mode) in [(&path, 0o660), (&folder, 0o710)] {
            chown(path, Some(0), Some(group)).map_err(failed)?;
            set_mode(path, mode)?;
        }
        Ok(Self { socket, folder, _lock: lock, cookies: RandomState::new() })
    }

    /// Takes one datagram, and gives it if it is a request with the right cookie.
    pub fn take(&self) -> Option<Request> {
        let mut bytes = [0; 2 + size_of::<Cookie>()];
        let received = interrupting(|| unix::receive_bytes(self.socket.as_fd(), &mut bytes))?;
        let (ether_type, given) = bytes.split_first_chunk().filter(|_| received.len == bytes.len())?;
        let request = Request {
            traffic: Traffic::ALL.into_iter().find(|&each| *ether_type == (each as u16).to_be_bytes())?,
            port: Port::claimed_by(&received.from).filter(|&port| port != EVERYONE)?,
            sender: received.sender?,
            from: received.from,
        };
        let cookie: Cookie = self.cookies.hash_one((request.port, request.sender.uid)).to_ne_bytes();
        if given != cookie {
            request.answer(&[&[ASK_AGAIN], &cookie[..]].concat(), None);
            return None;
        }
        Some(request)
    }
}

impl AsFd for RequestSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Drop for RequestSocket {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.folder);
    }
}

/// Signals this thread for as long as `receive` takes. The kernel closes a datagram's descriptors on the thread that
/// reads it, even where that has no room for them, and a socket with `SO_LINGER` then sleeps until a signal comes.
fn interrupting<T>(receive: impl FnOnce() -> T) -> T {
    extern "C" fn ignore(_: libc::c_int) {}
    // SAFETY: an action is plain numbers, and the handler does nothing. Without one, this signal is discarded.
    let reader = unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (ignore as *const () as usize, libc::SA_RESTART);
        libc::sigaction(libc::SIGURG, &action, ptr::null_mut());
        libc::pthread_self()
    };
    thread::scope(|scope| {
        let (_receiving, received) = mpsc::channel::<()>();
        // Without this thread, the request is still served.
        let _ = thread::Builder::new().spawn_scoped(scope, move || {
            while received.recv_timeout(RECEIVE_MAX) == Err(RecvTimeoutError::Timeout) {
                // SAFETY: the reader outlives the scope.
                unsafe { libc::pthread_kill(reader, libc::SIGURG) };
            }
        });
        receive()
    })
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::net::{TcpListener, TcpStream};
    use std::os::unix::net::UnixDatagram;
    use std::time::Instant;

    use super::*;

    #[test]
    fn a_descriptor_that_lingers_does_not_hold_the_reader() {
        let linger = libc::linger { l_onoff: 1, l_linger: 60 };
        let unread = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut stream = TcpStream::connect(unread.local_addr().unwrap()).unwrap();
        stream.set_nonblocking(true).unwrap();
        while stream.write(&[0; 1 << 16]).is_ok() {}
        // SAFETY: the option holds no pointer.
        unsafe { sys::set_option(stream.as_fd(), libc::SOL_SOCKET, libc::SO_LINGER, &linger) }.unwrap();
        let (user, gate) = UnixDatagram::pair().unwrap();
        // SAFETY: the option is an integer.
        unsafe { sys::set_option(gate.as_fd(), libc::SOL_SOCKET, libc::SO_PASSCRED, &1) }.unwrap();
        unix::send(user.as_fd(), None, b"x", Some(stream.as_fd())).unwrap();
        drop(stream);

        let start = Instant::now();
        let received = interrupting(|| unix::receive_bytes(gate.as_fd(), &mut [0; 1])).unwrap();
        assert!(received.fd.is_none() && received.sender.is_some() && start.elapsed() < Duration::from_secs(30));
    }
}
