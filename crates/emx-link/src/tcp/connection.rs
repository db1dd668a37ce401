//! One connection's sending side: what its socket has not taken yet, and the pages that it has been lent.
//!
//! Lent pages reach the socket through a pipe, by reference. They are given back in one of two ways.
//!
//! - The peer says on this connection that it has read them. TCP's own ack has then come too, so only a needless resend can
//!   still hold them, and that is waited for.
//! - The connection is reset, and its packets are waited for. A peer on the same kernel may still find the pages in its socket.
//!   So each loan is followed by a word that is lent too, and that is wiped first. The peer counts a loan only with the right
//!   word, and on a connection that has not been reset.

use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use super::socket::{Socket, part};

/// The pages of the largest loan, however it is aligned, and one for its word.
const PIPE_PAGES: usize = 128;
/// All of a user's pipes share 16,384 pages (`pipe-user-pages-soft`). Without a pipe, bytes are copied.
const PIPES_MAX: usize = 4;
/// A full host's ranks could take all those pages, and the user's later pipes would be tiny. So room for this many more is left.
const PIPES_SPARE: usize = 4;
/// More than probes add up to. A proxy may go on acknowledging those for a connection that leads nowhere.
const MOVED_MIN: u64 = 1024;
/// A connection whose resends have had to be waited for takes no loan for this long.
const LOAN_PAUSE: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) struct Pipe(PipeReader, PipeWriter, #[expect(dead_code, reason = "it counts the pipes")] Arc<()>);

fn large_pipe() -> Option<(PipeReader, PipeWriter)> {
    let size = (PIPE_PAGES * crate::sys::page_size()) as libc::c_long;
    // SAFETY: the call takes no pointer.
    io::pipe().ok().filter(|(_, end)| unsafe { libc::fcntl(end.as_raw_fd(), libc::F_SETPIPE_SZ, size) } >= 0)
}

/// Empty pipes.
#[derive(Debug, Default)]
pub(super) struct Pipes {
    idle: Vec<Pipe>,
    count: Arc<()>,
    /// Whether a sandbox or a limit has refused one lately.
    refused: bool,
}

impl Pipes {
    /// Whether one is idle, or could be made.
    pub fn has_one(&mut self) -> bool {
        if self.idle.is_empty() && !self.refused && Arc::strong_count(&self.count) <= PIPES_MAX {
            let mut made: Vec<_> = std::iter::from_fn(large_pipe).take(1 + PIPES_SPARE).collect();
            self.idle
                .extend(made.drain(PIPES_SPARE.min(made.len())..).map(|(from, to)| Pipe(from, to, self.count.clone())));
            self.refused = self.idle.is_empty();
        }
        !self.idle.is_empty()
    }

    /// Gives the user's other processes the pages back.
    pub fn release(&mut self) {
        self.idle.clear();
        self.refused = false;
    }

    /// A pipe that holds `parts` by reference.
    fn fill(&mut self, parts: [libc::iovec; 2]) -> Option<Pipe> {
        let (pipe, len) = (self.idle.pop()?, parts[0].iov_len + parts[1].iov_len);
        // SAFETY: both parts are readable. The kernel holds their pages by reference, and only reads them.
        let taken = unsafe { libc::vmsplice(pipe.1.as_raw_fd(), parts.as_ptr(), parts.len(), libc::SPLICE_F_NONBLOCK) };
        self.refused |= taken != len as isize;
        (taken == len as isize).then_some(pipe)
    }
}

#[derive(Debug)]
pub(super) struct Connection {
    pub socket: Arc<Socket>,
    /// What the socket has yet to take: these bytes from an offset on, and then so many from a pipe.
    unsent: (Vec<u8>, usize),
    piped: Option<(Pipe, usize)>,
    /// There from the first loan on.
    word: Option<Box<AtomicU64>>,
    resends: u32,
    acked: u64,
    paused_at: Option<Instant>,
}

impl Connection {
    pub fn new(socket: Socket) -> Self {
        Self {
            socket: Arc::new(socket),
            unsent: (Vec::new(), 0),
            piped: None,
            word: None,
            resends: 0,
            acked: 0,
            paused_at: None,
        }
    }

    pub fn is_full(&self) -> bool {
        !self.unsent.0.is_empty() || self.piped.is_some()
    }

    pub fn has_moved(&mut self) -> bool {
        let before = std::mem::replace(&mut self.acked, self.socket.acked());
        self.acked >= before + MOVED_MIN
    }

    pub fn loan_word(&mut self) -> Option<u64> {
        if self.word.is_none() {
            let mut bytes = [0; 8];
            self.socket.in_host().and(crate::interfaces::random(&mut bytes).ok())?;
            self.word = Some(Box::new(AtomicU64::new((u64::from_le_bytes(bytes) | 1).to_le())));
        }
        self.paused_at.take_if(|at| at.elapsed() > LOAN_PAUSE);
        self.word.as_ref().filter(|_| self.paused_at.is_none()).map(|word| u64::from_le(word.load(SeqCst)))
    }

    /// Takes all of `head` and `tail`, and after a `lent` tail the loan word. It must not be full.
    pub fn send(&mut self, pipes: &mut Pipes, head: &[u8], tail: &[u8], lent: bool) -> io::Result<()> {
        let word = self.word.as_deref().filter(|_| lent);
        let place = word.map(|word| libc::iovec { iov_base: word.as_ptr().cast(), iov_len: size_of::<u64>() });
        self.piped = place.and_then(|word| Some((pipes.fill([part(tail), word])?, tail.len() + word.iov_len)));
        let word = word.map(|word| word.load(SeqCst).to_ne_bytes());
        let parts =
            if self.piped.is_some() { [head, &[], &[]] } else { [head, tail, word.as_ref().map_or(&[], |word| word)] };
        let mut taken = self.socket.send(parts, self.piped.is_some())?;
        for part in parts {
            self.unsent.0.extend_from_slice(part.get(taken..).unwrap_or_default());
            taken = taken.saturating_sub(part.len());
        }
        if self.unsent.0.is_empty() { self.flush(pipes) } else { Ok(()) }
    }

    /// Gives the socket what it has room for.
    pub fn flush(&mut self, pipes: &mut Pipes) -> io::Result<()> {
        let (bytes, offset) = &mut self.unsent;
        if !bytes.is_empty() {
            *offset += self.socket.send([&bytes[*offset..]], self.piped.is_some())?;
            if *offset < bytes.len() {
                return Ok(());
            }
            self.unsent = (Vec::new(), 0);
        }
        if let Some((pipe, len)) = &mut self.piped {
            *len -= self.socket.splice_from(pipe.0.as_fd(), *len)?;
        }
        pipes.idle.extend(self.piped.take_if(|(_, len)| *len == 0).map(|(pipe, _)| pipe));
        Ok(())
    }

    /// The peer has read some of what was lent.
    pub fn reclaim(&mut self) {
        let resends = self.socket.resends();
        if std::mem::replace(&mut self.resends, resends) != resends && self.socket.drain() {
            self.paused_at = Some(Instant::now());
        }
    }

    /// Ends all loans. Without `reset`, what was copied is still delivered once the socket closes, unless loans may be among it.
    pub fn end(&mut self, reset: bool) {
        let word = self.word.take().inspect(|word| word.store(0, SeqCst));
        if reset || (word.is_some() && self.socket.has_unacked()) {
            self.socket.reset();
        }
        self.unsent = (Vec::new(), 0);
        self.piped = None;
        if word.is_some() {
            self.socket.drain();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_host_leaves_its_user_pipes_of_the_usual_size() {
        if emx_testkit::become_user(54_323, 54_323).is_err() {
            return emx_testkit::skip("another user's quota needs root").unwrap_or(());
        }
        let mut others: Vec<_> = std::iter::from_fn(large_pipe).take(512).map(|(end, _)| end).collect();
        others.truncate(others.len() - 8);
        let mut ranks: Vec<Pipes> = (0..16).map(|_| Pipes::default()).collect();
        assert!(ranks.iter_mut().map(Pipes::has_one).filter(|&has| has).count() > 0);
        let later = [(); 16].map(|()| io::pipe().unwrap().0);
        // SAFETY: the call takes no pointer.
        let sizes = later.each_ref().map(|end| unsafe { libc::fcntl(end.as_raw_fd(), libc::F_GETPIPE_SZ) } as usize);
        assert_eq!(sizes, [16 * crate::sys::page_size(); 16]);
    }
}
