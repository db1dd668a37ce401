//! The floor under each link: a ping-pong of 8 bytes with no protocol at all.

use std::hint::spin_loop;
use std::net::UdpSocket;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use emx_link::{interfaces, raw, wait};

use super::control::Control;
use super::cpu;
use super::report::Link;
use super::waiting::{Wait, Waiting};

/// How long a ping may take before it counts as lost. It is also how often an echo looks for its next order.
const LOST: Duration = Duration::from_millis(20);
/// How long the first answer may take.
const FIRST: Duration = Duration::from_millis(500);

pub type Mac = [u8; 6];

/// A socket that may lose what it is given.
pub struct Bare {
    socket: Socket,
    waiting: Waiting,
    /// This end's Ethernet address, for raw frames.
    pub mac: Mac,
}

enum Socket {
    Udp(UdpSocket),
    Raw { receiver: raw::Receiver, sender: raw::Sender, interface: u32, mac: Mac, port: u32 },
}

impl Bare {
    /// Takes the way and the port numbers of the control connection.
    pub fn open(link: Link, control: &Control, waiting: Waiting) -> Result<Self> {
        if link == Link::Udp {
            let socket = UdpSocket::bind(control.local).context("cannot open a UDP socket")?;
            socket.connect(control.remote)?;
            socket.set_nonblocking(waiting.wait == Wait::Spin)?;
            socket.set_read_timeout(Some(LOST))?;
            return Ok(Self { socket: Socket::Udp(socket), waiting, mac: Mac::default() });
        }
        let ip = control.local.ip();
        let interface =
            interfaces::list()?.into_iter().find(|interface| interface.ips.iter().any(|own| own.address == ip));
        let interface = interface.and_then(|interface| Some((interface.index, interface.mac?)));
        let (interface, mac) = interface.with_context(|| format!("{ip} is not on an Ethernet interface"))?;
        let (receiver, sender) = raw::open(control.local.port().into())?;
        let socket =
            Socket::Raw { receiver, sender, interface, mac: Mac::default(), port: control.remote.port().into() };
        Ok(Self { socket, waiting, mac })
    }

    /// Round trips to the [`echo`](Self::echo) at `to`, for `span`.
    pub fn ping(&mut self, to: Mac, span: Duration) -> Result<Vec<Duration>> {
        if let Socket::Raw { mac, .. } = &mut self.socket {
            *mac = to;
        }
        let (start, mut times, mut last) = (Instant::now(), Vec::new(), None);
        for ball in 0.. {
            self.send(ball);
            let now = Instant::now();
            times.extend(last.map(|last| now - last));
            if now - start > if times.is_empty() { span.max(FIRST) } else { span } {
                break;
            }
            last = std::iter::from_fn(|| self.receive()).take(16).any(|back| back == ball).then_some(now);
        }
        ensure!(!times.is_empty(), "nothing came back");
        Ok(times)
    }

    /// Sends back what comes, until `stop` is readable.
    pub fn echo(&mut self, stop: BorrowedFd<'_>) -> Result<()> {
        let mut silences = 0;
        loop {
            while let Some(ball) = self.receive() {
                self.send(ball);
                silences = 0;
            }
            silences += 1;
            if wait::sleep(&[stop], Some(Duration::ZERO)).any() {
                return Ok(());
            } else if LOST * silences > self.waiting.timeout + FIRST {
                bail!("the other end does not answer");
            }
        }
    }

    /// A failure is a loss like any other.
    fn send(&mut self, ball: u64) {
        match &mut self.socket {
            Socket::Udp(socket) => _ = socket.send(&ball.to_le_bytes()),
            Socket::Raw { sender, interface, mac, port, .. } => {
                _ = sender.send(*interface, *mac, *port, &ball.to_le_bytes(), &[]);
            }
        }
    }

    fn receive(&mut self) -> Option<u64> {
        match (self.waiting.wait, &self.socket) {
            (Wait::Spin, _) => return self.waiting.spin(LOST, || self.socket.read()),
            (Wait::Sleep, Socket::Raw { receiver, .. }) => _ = wait::sleep(&[receiver.as_fd()], Some(LOST)),
            (Wait::Sleep, Socket::Udp(_)) => {}
        }
        self.socket.read()
    }
}

impl Socket {
    #[inline]
    fn read(&mut self) -> Option<u64> {
        let mut ball = [0; 8];
        match self {
            Self::Udp(socket) => _ = socket.recv(&mut ball).ok()?,
            Self::Raw { receiver, mac, .. } => {
                let frame = receiver.next()?;
                (ball, *mac) = (*frame.bytes().first_chunk()?, frame.mac);
            }
        }
        Some(u64::from_le_bytes(ball))
    }
}

/// Two lines wide, because some processors fetch them in pairs.
#[derive(Default)]
#[repr(align(128))]
struct Line(AtomicU64);

/// Round trips of a cache line each way, between this thread and one on `other_cpu`. The hardware does the same
/// for threads as for processes.
pub fn cache_line(other_cpu: Option<usize>, waiting: Waiting, span: Duration) -> Vec<Duration> {
    const STOP: u64 = u64::MAX;
    let (out, back) = (Line::default(), Line::default());
    let next = |line: &Line, after: u64| loop {
        match line.0.load(Ordering::Acquire) {
            ball if ball != after => return ball,
            _ if waiting.shared_core => waiting.relax(),
            _ => spin_loop(),
        }
    };
    std::thread::scope(|threads| {
        threads.spawn(|| {
            other_cpu.map(cpu::pin);
            let mut ball = 0;
            while ball != STOP {
                ball = next(&out, ball);
                back.0.store(ball, Ordering::Release);
            }
        });
        // A round trip takes about as long as reading the clock, so each time is the mean of several.
        const BATCH: u32 = 16;
        let (start, mut times, mut ball) = (Instant::now(), Vec::new(), 0);
        while times.len() < 2 || start.elapsed() < span {
            let before = Instant::now();
            for _ in 0..BATCH {
                out.0.store(ball + 1, Ordering::Release);
                ball = next(&back, ball);
            }
            times.push(before.elapsed() / BATCH);
        }
        out.0.store(STOP, Ordering::Release);
        times
    })
}
