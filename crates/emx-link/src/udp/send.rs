//! The sending half: single packets, batches, and batches whose pages are lent to the kernel.

use std::ffi::CStr;
use std::io::{self, PipeReader, PipeWriter};
use std::net::{SocketAddr, UdpSocket};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::{mem, ptr};

use libc::{c_int, c_long};

use super::address::Name;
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

/// The control message that gives a batch's packet size.
#[repr(C)]
struct Segment {
    header: libc::cmsghdr,
    size: u16,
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
        head: &[u8],
        tail: &[u8],
        segment: usize,
        lend: bool,
    ) -> Result<(), SendError> {
        let name = Name::new(to, self.v6);
        if !tail.is_empty() || head.len() > segment {
            return self.send_long(&name, head, tail, segment, lend);
        }
        let fd = c_long::from(self.socket.as_raw_fd());
        // SAFETY: the bytes and the name are readable for the lengths given.
        let sent = unsafe {
            libc::syscall(libc::SYS_sendto, fd, head.as_ptr(), head.len(), 0usize, name.as_ptr(), name.len() as usize)
        };
        check(sent).map(drop).map_err(|error| classify(&error, false))
    }

    fn send_long(&mut self, to: &Name, head: &[u8], tail: &[u8], segment: usize, lend: bool) -> Result<(), SendError> {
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
        sent.map_err(|error| classify(&error, batched))
    }

    fn message(&self, to: &Name, parts: [&[u8]; 2], segment: Option<usize>, flags: c_int) -> io::Result<()> {
        let mut parts =
            parts.map(|part| libc::iovec { iov_base: part.as_ptr().cast_mut().cast(), iov_len: part.len() });
        // SAFETY: both are plain C structs, for which zeros are valid.
        let (mut message, mut control): (libc::msghdr, Segment) = unsafe { mem::zeroed() };
        (message.msg_name, message.msg_namelen) = (to.as_ptr().cast_mut().cast(), to.len());
        (message.msg_iovlen, message.msg_iov) = (if parts[1].iov_len == 0 { 1 } else { 2 }, parts.as_mut_ptr());
        if let Some(segment) = segment {
            (control.header.cmsg_level, control.header.cmsg_type) = (libc::SOL_UDP, libc::UDP_SEGMENT);
            (control.header.cmsg_len, control.size) = ((size_of::<libc::cmsghdr>() + 2) as _, segment as u16);
            (message.msg_control, message.msg_controllen) = ((&raw mut control).cast(), size_of::<Segment>() as _);
        }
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
    fn lend(&mut self, to: &Name, tail: &[u8]) -> io::Result<()> {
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
        // The head may leave without all of its train, which the receiver takes for a loss.
        let _ = self.message(to, [&[], &[]], None, 0);
        let passing = spliced.as_ref().is_err_and(|error| {
            matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::ENOBUFS | libc::ENOMEM | libc::EINTR))
        });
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
        Some(libc::EAGAIN | libc::ENOBUFS | libc::ENOMEM | libc::EINTR) => SendError::Full,
        Some(libc::EMSGSIZE) => SendError::TooLarge,
        // Older kernels say this of a batch whose packets are too large.
        Some(libc::EINVAL) if batched => SendError::TooLarge,
        Some(libc::EIO) if batched => SendError::NoBatches,
        _ => SendError::Unreachable,
    }
}
