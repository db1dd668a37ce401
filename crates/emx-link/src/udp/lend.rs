//! Hands pages to a socket through a pipe, so that the kernel need not copy them.

use std::ffi::CStr;
use std::io::{self, PipeReader, PipeWriter};
use std::net::UdpSocket;
use std::os::fd::AsRawFd;
use std::{mem, ptr};

use libc::c_long;

use crate::sys::check;

/// A train's sixteen pages and its head need one slot more than a pipe has by default.
const PIPE: libc::c_int = 128 << 10;
/// The kernel may read a head as late as its train, so heads take turns in this much memory:
/// several times what the socket's buffers can hold of trains.
const HEADS: usize = 128 << 10;
/// No head crosses a boundary of this size, so each is one fragment of the kernel's packet.
const PAGE: usize = 4096;

#[derive(Debug)]
enum State {
    Untried,
    Ready(PipeReader, PipeWriter),
    Unable,
}

/// Between its calls, the pipe is empty.
#[derive(Debug)]
pub(super) struct Lender {
    state: State,
    heads: Box<[u8]>,
    next_head: usize,
}

impl Lender {
    pub fn new() -> Self {
        Self { state: State::Untried, heads: Box::default(), next_head: 0 }
    }

    pub fn is_able(&mut self) -> bool {
        if matches!(self.state, State::Untried) {
            let pipe = splices_pages().then(io::pipe).and_then(Result::ok);
            // SAFETY: this command takes an integer.
            let pipe = pipe.filter(|(_, end)| unsafe { libc::fcntl(end.as_raw_fd(), libc::F_SETPIPE_SZ, PIPE) } >= 0);
            self.state = pipe.map_or(State::Unable, |(reader, writer)| State::Ready(reader, writer));
        }
        matches!(self.state, State::Ready(..))
    }

    /// Sends a copy of `head`, which is short, and the pages of `tail`, on a socket that is
    /// connected or corked. `None`: the socket was not touched.
    pub fn lend(&mut self, socket: &UdpSocket, head: &[u8], tail: &[u8]) -> Option<io::Result<()>> {
        let head = self.keep(head);
        let State::Ready(reader, writer) = &self.state else { return None };
        let [reader, writer, socket] = [reader.as_raw_fd(), writer.as_raw_fd(), socket.as_raw_fd()].map(c_long::from);
        let parts = [head, libc::iovec { iov_base: tail.as_ptr().cast_mut().cast(), iov_len: tail.len() }];
        let (len, flags, no_offset) = (head.iov_len + tail.len(), libc::SPLICE_F_NONBLOCK as usize, ptr::null::<i64>());
        // SAFETY: both parts are readable. The kernel holds their pages by reference and only
        // reads them, so freeing or changing them later harms nothing but the packet.
        if unsafe { libc::syscall(libc::SYS_vmsplice, writer, parts.as_ptr(), parts.len(), flags) } != len as c_long {
            // A sandbox forbids the call, or this memory cannot be pinned.
            self.state = State::Unable;
            return None;
        }
        // SAFETY: the call takes no pointers but the null offsets.
        let error =
            match check(unsafe { libc::syscall(libc::SYS_splice, reader, no_offset, socket, no_offset, len, flags) }) {
                Ok(spliced) if spliced == len as c_long => return Some(Ok(())),
                Ok(_) => io::Error::from_raw_os_error(libc::ENOBUFS),
                Err(error) => error,
            };
        // A new pipe is the cheapest way to an empty one. Most failures are the route's.
        let lasting = matches!(error.raw_os_error(), Some(libc::ENOSYS | libc::EOPNOTSUPP | libc::EBADF));
        self.state = if lasting { State::Unable } else { State::Untried };
        Some(Err(error))
    }

    fn keep(&mut self, head: &[u8]) -> libc::iovec {
        if self.heads.is_empty() && !head.is_empty() {
            self.heads = vec![0; HEADS + 2 * PAGE].into();
        }
        let mut at = if self.next_head < HEADS { self.next_head } else { 0 };
        let left = PAGE - (self.heads.as_ptr().addr() + at) % PAGE;
        at += if head.len() > left { left } else { 0 };
        self.next_head = at + head.len().next_multiple_of(64);
        let kept = &mut self.heads[at..][..head.len()];
        kept.copy_from_slice(head);
        libc::iovec { iov_base: kept.as_mut_ptr().cast(), iov_len: kept.len() }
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
