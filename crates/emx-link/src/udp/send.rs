//! The sending half: single packets, batches, and batches whose pages are lent to the kernel.

use std::ffi::CStr;
use std::io::{self, PipeReader, PipeWriter};
use std::net::{SocketAddr, UdpSocket};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::{mem, ptr};

use libc::{c_int, c_long};

use super::address::Name;
use super::control::{Control, Local};
use crate::sys::check;

/// Below this, copying costs less than the two further calls that lending takes.
const LEND_MIN: usize = 40 << 10;

/// Why nothing was sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SendError {
    /// The socket's buffer is full.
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

#[derive(Debug)]
enum Lender {
    Untried,
    Ready(PipeReader, PipeWriter),
    Unable,
}

/// The sending half of the link.
#[derive(Debug)]
pub struct Sender {
    socket: Arc<UdpSocket>,
    v6: bool,
    batches: bool,
    lender: Lender,
}

impl Sender {
    pub(super) fn new(socket: Arc<UdpSocket>, v6: bool, batches: bool) -> Self {
        Self { socket, v6, batches, lender: Lender::Untried }
    }

    /// Sends `head` and then `tail`, as packets of `segment` bytes.
    ///
    /// With `lend`, the kernel may read `tail`'s pages at any later time instead of copying them
    /// now, and never says when it has. What arrives must then be checked.
    #[inline]
    pub fn send(
        &mut self,
        to: &SocketAddr,
        from: Option<&Local>,
        head: &[u8],
        tail: &[u8],
        segment: usize,
        lend: bool,
    ) -> Result<(), SendError> {
        let name = Name::new(to, self.v6);
        if !tail.is_empty() || head.len() > segment || from.is_some() {
            return self.send_long((&name, from), head, tail, segment, lend);
        }
        let fd = c_long::from(self.socket.as_raw_fd());
        // SAFETY: the bytes and the name are readable for the lengths given.
        let sent = unsafe {
            libc::syscall(libc::SYS_sendto, fd, head.as_ptr(), head.len(), 0usize, name.as_ptr(), name.len() as usize)
        };
        check(sent).map(drop).or_else(|error| self.retry(&error, (&name, None), [head, tail], None))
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
            _ => self.message(way, parts, segment, 0).or_else(|error| settle(&error)),
        }
    }

    fn send_long(
        &mut self,
        to: Way<'_>,
        head: &[u8],
        tail: &[u8],
        segment: usize,
        lend: bool,
    ) -> Result<(), SendError> {
        let batched = head.len() + tail.len() > segment;
        if batched && !self.batches {
            return Err(SendError::NoBatches);
        }
        let sent = if lend && tail.len() >= LEND_MIN && self.can_lend() {
            // The socket is corked after the head, which gives the batch its address and shape.
            self.message(to, [head, &[]], Some(segment), libc::MSG_MORE).and_then(|()| self.lend(to, tail))
        } else {
            self.message(to, [head, tail], batched.then_some(segment), 0)
        };
        sent.or_else(|error| self.retry(&error, to, [head, tail], batched.then_some(segment)))
    }

    fn message(&self, (to, from): Way<'_>, parts: [&[u8]; 2], segment: Option<usize>, flags: c_int) -> io::Result<()> {
        let mut parts =
            parts.map(|part| libc::iovec { iov_base: part.as_ptr().cast_mut().cast(), iov_len: part.len() });
        // SAFETY: it is a plain C struct, for which zeros are valid.
        let mut message: libc::msghdr = unsafe { mem::zeroed() };
        (message.msg_name, message.msg_namelen) = (to.as_ptr().cast_mut().cast(), to.len());
        (message.msg_iovlen, message.msg_iov) = (if parts[1].iov_len == 0 { 1 } else { 2 }, parts.as_mut_ptr());
        let mut control = Control::new(segment, from);
        control.attach(&mut message);
        let fd = c_long::from(self.socket.as_raw_fd());
        // SAFETY: all that the message points to outlives the call, which only reads it.
        check(unsafe { libc::syscall(libc::SYS_sendmsg, fd, &raw const message, c_long::from(flags)) }).map(drop)
    }

    fn can_lend(&mut self) -> bool {
        if matches!(self.lender, Lender::Untried) {
            let pipe = splices_pages().then(io::pipe).and_then(Result::ok);
            self.lender = pipe.map_or(Lender::Unable, |(reader, writer)| Lender::Ready(reader, writer));
        }
        matches!(self.lender, Lender::Ready(..))
    }

    /// Ends the corked batch with `tail`. However that goes, the socket is uncorked afterwards and
    /// the pipe is empty.
    fn lend(&mut self, to: Way<'_>, tail: &[u8]) -> io::Result<()> {
        let Lender::Ready(reader, writer) = &self.lender else { return self.message(to, [tail, &[]], None, 0) };
        let [reader, writer, socket] =
            [reader.as_raw_fd(), writer.as_raw_fd(), self.socket.as_raw_fd()].map(c_long::from);
        let pages = libc::iovec { iov_base: tail.as_ptr().cast_mut().cast(), iov_len: tail.len() };
        let (flags, no_offset) = (libc::SPLICE_F_NONBLOCK as usize, ptr::null::<i64>());
        // SAFETY: `tail` is readable. The kernel holds its pages by reference and only reads them,
        // so freeing or changing them later harms nothing but the packet.
        let piped = unsafe { libc::syscall(libc::SYS_vmsplice, writer, &raw const pages, 1usize, flags) };
        if piped != tail.len() as c_long {
            // A sandbox forbids the call, the pipe is small, or this memory cannot be pinned.
            self.lender = Lender::Unable;
            return self.message(to, [tail, &[]], None, 0);
        }
        // SAFETY: the call takes no pointers but the null offsets.
        let spliced =
            check(unsafe { libc::syscall(libc::SYS_splice, reader, no_offset, socket, no_offset, tail.len(), flags) });
        if spliced.as_ref().is_ok_and(|&len| len == piped) {
            return Ok(());
        }
        let code = spliced.as_ref().err().and_then(io::Error::raw_os_error);
        // The head may leave without all of its train, which the receiver takes for a loss. A
        // batch that was dropped on its way out has uncorked the socket already.
        if code != Some(libc::ENOBUFS) {
            let _ = self.message(to, [&[], &[]], None, 0);
        }
        let passing = matches!(
            code,
            Some(libc::EAGAIN | libc::ENOBUFS | libc::ENOMEM | libc::EINTR)
                | Some(libc::ECONNREFUSED | libc::EHOSTUNREACH | libc::ENETUNREACH | libc::EACCES)
        );
        self.lender = if passing { Lender::Untried } else { Lender::Unable };
        spliced.map(drop)
    }
}

/// Whether the kernel is 6.5 or later, from which a socket takes a pipe's pages in one call.
fn splices_pages() -> bool {
    // SAFETY: zeros are a valid `utsname`, which the call fills with terminated strings.
    let release = unsafe {
        let mut names: libc::utsname = mem::zeroed();
        libc::uname(&mut names);
        CStr::from_ptr(names.release.as_ptr()).to_string_lossy().into_owned()
    };
    release.split(['.', '-']).map_while(|part| part.parse::<u32>().ok()).ge([6, 5])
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
