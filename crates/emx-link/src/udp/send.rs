//! The sending half: single packets and batches.

use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::Instant;
use std::{mem, ptr};

use libc::{c_int, c_long};

use super::backlog::Backlog;
use super::control::{Control, Local};
use super::flows::Flows;
use super::gauge::Gauge;
use super::lane::Lane;
use super::scout::Scout;
use crate::sockaddr::Name;
use crate::sys::check;

/// The most of the send buffer that packets to doubtful addresses may take: a thirteenth of an ordinary user's.
const DOUBTFUL_MAX: usize = 32 << 10;

/// Why nothing was sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SendError {
    /// The socket's buffer is full, or has enough batches in it.
    Full,
    /// The packets are above the route's MTU.
    TooLarge,
    /// The kernel or the interface cannot cut a batch into packets.
    NoBatches,
    /// There is no route, or a firewall forbids it.
    Unreachable,
}

/// Where to, and where from.
type Way<'a> = (&'a Name, Option<&'a Local>);

/// The sending half of the link.
#[derive(Debug)]
pub struct Sender {
    pub(super) socket: Arc<UdpSocket>,
    pub(super) v6: bool,
    pub(super) lane: Lane,
    batches: bool,
    backlog: Backlog,
    /// Whether the next packet's address may lead nowhere.
    doubtful: bool,
    scout: Scout,
    flows: Flows,
    gauge: Gauge,
}

impl Sender {
    pub(super) fn new(socket: Arc<UdpSocket>, flows: Flows, v6: bool, batches: bool, buffer: usize) -> Self {
        let (lane, scout, gauge) = Default::default();
        Self { socket, v6, batches, lane, backlog: Backlog::new(buffer), doubtful: false, scout, flows, gauge }
    }

    /// Says that no host may answer to the address of the next packet.
    pub fn expect_silence(&mut self) {
        self.doubtful = true;
    }

    /// How full the receive buffer is, from 0 to 1: the main one's or the lane's, whichever is fuller.
    pub fn fill(&mut self) -> Option<f32> {
        let by_lane = self.lane.socket().and_then(|lane| self.gauge.look(lane));
        Some(self.gauge.look(&self.socket)?.max(by_lane.unwrap_or(0.0)))
    }

    /// The payload that the receive buffer holds, once [`Sender::fill`] has seen enough.
    #[inline]
    pub fn capacity(&self) -> Option<usize> {
        self.gauge.capacity()
    }

    /// Sends `head` and then `tail`, as packets of `segment` bytes.
    #[inline]
    pub fn send(
        &mut self,
        to: &SocketAddr,
        from: Option<&Local>,
        head: &[u8],
        tail: &[u8],
        segment: usize,
    ) -> Result<(), SendError> {
        if self.doubtful && self.send_by_scout(to, from, [head, tail], segment) {
            return Ok(());
        }
        let (len, sockets) = (head.len() + tail.len(), [Some(&*self.socket), self.lane.socket()]);
        if len > segment
            && !self.backlog.admits(to.ip(), len, || sockets.into_iter().flatten().map(queued).sum(), Instant::now)
        {
            return Err(SendError::Full);
        }
        if self.lane.vote(from.is_none().then_some(to)) {
            match self.send_by_lane(head, tail, segment).map(|sent| sent.map_err(|error| error.raw_os_error())) {
                Some(Ok(()) | Err(Some(libc::ENOBUFS))) => return Ok(()),
                Some(Err(Some(libc::EAGAIN))) => return Err(SendError::Full),
                // The other socket tells what is wrong, if anything still is.
                _ => _ = self.lane.cut_at(0),
            }
        }
        let name = Name::new(to, self.v6);
        if !tail.is_empty() || head.len() > segment || from.is_some() {
            return self.send_long((&name, from), head, tail, segment);
        }
        send_to(&self.socket, head, Some(&name)).or_else(|error| self.retry(&error, (&name, None), [head, tail], None))
    }

    /// As [`Sender::send`], from the port of another `flow`.
    #[inline(never)]
    pub fn send_by_flow(
        &mut self,
        flow: u8,
        to: &SocketAddr,
        from: Option<&Local>,
        parts: [&[u8]; 2],
        segment: usize,
    ) -> Result<(), SendError> {
        let (doubtful, batched) = (mem::take(&mut self.doubtful), parts[0].len() + parts[1].len() > segment);
        if batched && !self.batches {
            return Err(SendError::NoBatches);
        }
        let socket = self.flows.socket(flow).ok_or(SendError::Unreachable)?;
        if doubtful && queued(socket) > DOUBTFUL_MAX {
            return Err(SendError::Full);
        }
        message(socket, Some((&Name::new(to, self.v6), from)), parts, batched.then_some(segment))
            .map_err(|error| classify(&error, batched))
    }

    /// After `false`, the packet is to go the usual way, which tells what is wrong if anything is.
    #[cold]
    fn send_by_scout(&mut self, to: &SocketAddr, from: Option<&Local>, parts: [&[u8]; 2], segment: usize) -> bool {
        self.doubtful = false;
        let name = Name::new(to, to.is_ipv6());
        let send = |socket: &UdpSocket| message(socket, Some((&name, from)), parts, None);
        parts[0].len() + parts[1].len() <= segment
            && queued(&self.socket) > DOUBTFUL_MAX
            && match self.scout.send(&self.socket, to.is_ipv6(), send) {
                Err(error) => error.raw_os_error() == Some(libc::ENOBUFS),
                Ok(()) => true,
            }
    }

    /// A failure may be an ICMP error about an earlier packet, to any peer. A second one is not.
    #[cold]
    fn retry(
        &self,
        error: &io::Error,
        way: Way<'_>,
        parts: [&[u8]; 2],
        segment: Option<usize>,
    ) -> Result<(), SendError> {
        let settle = |error: &io::Error| match error.raw_os_error() {
            // A queue or a filter has dropped it, which is a loss like any other.
            Some(libc::ENOBUFS) => Ok(()),
            _ => Err(classify(error, segment.is_some())),
        };
        match error.raw_os_error() {
            Some(libc::EAGAIN | libc::ENOBUFS) => settle(error),
            _ => message(&self.socket, Some(way), parts, segment).or_else(|error| settle(&error)),
        }
    }

    fn send_long(&mut self, to: Way<'_>, head: &[u8], tail: &[u8], segment: usize) -> Result<(), SendError> {
        let batched = head.len() + tail.len() > segment;
        if batched && !self.batches {
            return Err(SendError::NoBatches);
        }
        let sent = message(&self.socket, Some(to), [head, tail], batched.then_some(segment));
        sent.or_else(|error| self.retry(&error, to, [head, tail], batched.then_some(segment)))
    }

    /// `None`: the lane could not be used, and nothing was tried.
    #[inline]
    fn send_by_lane(&mut self, head: &[u8], tail: &[u8], segment: usize) -> Option<io::Result<()>> {
        let len = head.len() + tail.len();
        if len <= segment {
            self.lane.keep_whole(len).then_some(())?;
        } else if !(self.batches && self.lane.cut_at(segment)) {
            return None;
        }
        let socket = self.lane.socket()?;
        if tail.is_empty() {
            return Some(send_to(socket, head, None));
        }
        Some(message(socket, None, [head, tail], None))
    }
}

#[inline]
fn send_to(socket: &UdpSocket, bytes: &[u8], to: Option<&Name>) -> io::Result<()> {
    let (name, len) = to.map_or((ptr::null(), 0), |name| (name.as_ptr(), name.len() as usize));
    let fd = c_long::from(socket.as_raw_fd());
    // SAFETY: the bytes and the name are readable for the lengths given.
    check(unsafe { libc::syscall(libc::SYS_sendto, fd, bytes.as_ptr(), bytes.len(), 0usize, name, len) }).map(drop)
}

fn message(socket: &UdpSocket, way: Option<Way<'_>>, parts: [&[u8]; 2], segment: Option<usize>) -> io::Result<()> {
    let mut parts = parts.map(|part| libc::iovec { iov_base: part.as_ptr().cast_mut().cast(), iov_len: part.len() });
    // SAFETY: it is a plain C struct, for which zeros are valid.
    let mut message: libc::msghdr = unsafe { mem::zeroed() };
    if let Some((to, _)) = way {
        (message.msg_name, message.msg_namelen) = (to.as_ptr().cast_mut().cast(), to.len());
    }
    (message.msg_iovlen, message.msg_iov) = (if parts[1].iov_len == 0 { 1 } else { 2 }, parts.as_mut_ptr());
    let mut control = Control::new(segment, way.and_then(|(_, from)| from));
    control.attach(&mut message);
    let fd = c_long::from(socket.as_raw_fd());
    // SAFETY: all that the message points to outlives the call, which only reads it.
    check(unsafe { libc::syscall(libc::SYS_sendmsg, fd, &raw const message, 0usize) }).map(drop)
}

/// The bytes of the socket's packets that have yet to leave the host.
fn queued(socket: &UdpSocket) -> usize {
    let mut bytes: c_int = 0;
    // SAFETY: the request, which sockets know as SIOCOUTQ, writes one integer.
    unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) };
    bytes as usize
}

#[cold]
fn classify(error: &io::Error, batched: bool) -> SendError {
    match error.raw_os_error() {
        Some(libc::EAGAIN | libc::ENOMEM | libc::EINTR) => SendError::Full,
        Some(libc::EMSGSIZE) => SendError::TooLarge,
        // Older kernels say this of a batch whose packets are too large.
        Some(libc::EINVAL) if batched => SendError::TooLarge,
        Some(libc::EIO) if batched => SendError::NoBatches,
        _ => SendError::Unreachable,
    }
}
