//! TCP at its best: one write a message with no framing, and small messages read many at a time.

use std::io::{self, BufReader, Read, Write};
use std::net::TcpStream;

use anyhow::{Result, anyhow};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::Channel;
use crate::perf::trial::Trial;
use crate::perf::waiting::{Wait, Waiting};

/// From here on, a system call for each message costs less than a second copy.
const READ_DIRECTLY: usize = 16 << 10;

pub struct Tcp(BufReader<Socket>);

impl Tcp {
    pub fn new(stream: TcpStream, waiting: Waiting) -> Result<Self> {
        stream.set_nodelay(true)?;
        stream.set_nonblocking(waiting.wait == Wait::Spin)?;
        stream.set_read_timeout(Some(waiting.timeout))?;
        stream.set_write_timeout(Some(waiting.timeout))?;
        Ok(Self(BufReader::with_capacity(64 << 10, Socket { stream, waiting })))
    }
}

impl Channel for Tcp {
    fn send(&mut self, bytes: &[u8]) -> Result<()> {
        self.0.get_mut().write_all(bytes).map_err(describe)
    }

    fn receive(&mut self, into: &mut [u8]) -> Result<()> {
        let direct = into.len() >= READ_DIRECTLY && self.0.buffer().is_empty();
        if direct { self.0.get_mut().read_exact(into) } else { self.0.read_exact(into) }.map_err(describe)
    }

    fn send_stream(&mut self, trial: &Trial, buffer: &mut [u8]) -> Result<()> {
        self.0.get_ref().stream.set_nodelay(!trial.nagle)?;
        for message in 0..trial.count {
            trial.payload.fill(message, buffer);
            self.send(buffer)?;
        }
        // This also sends what Nagle's algorithm is holding back.
        Ok(self.0.get_ref().stream.set_nodelay(true)?)
    }

    fn depth(&self, _size: usize) -> usize {
        1
    }

    fn receive_stream(&mut self, trial: &Trial, room: &mut [u8]) -> Result<()> {
        (0..trial.count).try_for_each(|message| {
            self.receive(room)?;
            trial.payload.check(message, room)
        })
    }
}

fn describe(error: io::Error) -> anyhow::Error {
    match error.kind() {
        io::ErrorKind::WouldBlock => anyhow!("the other end stopped answering on TCP"),
        io::ErrorKind::UnexpectedEof => anyhow!("the other end closed its TCP connection"),
        _ => anyhow!("TCP failed: {error}"),
    }
}

/// Gives `WouldBlock` only when the timeout has passed.
struct Socket {
    stream: TcpStream,
    waiting: Waiting,
}

impl Socket {
    #[inline]
    fn retry(&self, mut call: impl FnMut(&TcpStream) -> io::Result<usize>) -> io::Result<usize> {
        if self.waiting.wait == Wait::Sleep {
            return call(&self.stream);
        }
        let attempt = || match call(&self.stream) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => None,
            result => Some(result),
        };
        self.waiting.spin(self.waiting.timeout, attempt).unwrap_or(Err(io::ErrorKind::WouldBlock.into()))
    }
}

/// Unlike a failed read or write, this does not take the socket's lock from the kernel's packet work.
fn is_ready(stream: &TcpStream, event: PollFlags) -> bool {
    poll(&mut [PollFd::new(stream, event)], Some(&Timespec::default())) != Ok(0)
}

impl Read for Socket {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.retry(|mut stream| stream.read(into))
    }
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut full = false;
        self.retry(|mut stream| {
            if std::mem::replace(&mut full, true) && !is_ready(stream, PollFlags::OUT) {
                return Err(io::ErrorKind::WouldBlock.into());
            }
            stream.write(bytes)
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
