//! Traffic that goes on in the background, while a test changes the network.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use emx::{Endpoint, Peer};

use super::{Outcome, done, pattern};

const STREAM: u64 = 2;
const VERDICT: u64 = 3;
/// So many messages in a row show that a stream is flowing again.
const HEADWAY: u64 = 50;

struct Progress {
    rounds: u64,
    longest: Duration,
    error: Option<String>,
}

static PROGRESS: Mutex<Progress> = Mutex::new(Progress { rounds: 0, longest: Duration::ZERO, error: None });
static TCP_RECEIVED: AtomicUsize = AtomicUsize::new(0);

/// Tells the sender of each message of a stream whether it was right.
pub fn answer(endpoint: &'static Endpoint) -> Outcome {
    let mut buffer = pattern(4 << 20).to_vec();
    buffer.fill(0);
    done(thread::spawn(move || {
        while let Ok(envelope) = endpoint.receive(STREAM, &mut buffer[..]) {
            let received = &mut buffer[..envelope.len()];
            let _ = endpoint.send(envelope.peer(), VERDICT, &[u8::from(received == pattern(envelope.len()))]);
            received.fill(0);
        }
    }))
}

pub fn stream(endpoint: &'static Endpoint, peer: Peer, len: usize) -> Outcome {
    let message = pattern(len);
    done(thread::spawn(move || {
        loop {
            let (start, mut right) = (Instant::now(), [0]);
            let result =
                endpoint.send(peer, STREAM, message).and_then(|()| endpoint.receive((peer, VERDICT), &mut right));
            let mut progress = PROGRESS.lock().unwrap();
            (progress.rounds, progress.longest) = (progress.rounds + 1, progress.longest.max(start.elapsed()));
            if result.is_err() || right != [1] {
                break progress.error = Some(format!("{result:?}, right: {right:?}"));
            }
        }
    }))
}

/// In microseconds.
pub fn stall() -> Outcome {
    let goal = PROGRESS.lock().unwrap().rounds + HEADWAY;
    loop {
        thread::sleep(Duration::from_millis(5));
        match &mut *PROGRESS.lock().unwrap() {
            Progress { error: Some(error), .. } => return Err(error.clone().into()),
            Progress { rounds, longest, .. } if *rounds >= goal => {
                return Ok(std::mem::take(longest).as_micros().to_string());
            }
            _ => {}
        }
    }
}

/// Gives the port.
pub fn tcp_sink() -> Outcome {
    let listener = TcpListener::bind("0.0.0.0:0")?;
    let port = listener.local_addr()?.port();
    thread::spawn(move || {
        let (mut stream, mut buffer) = (listener.accept().unwrap().0, vec![0; 1 << 16]);
        while let Ok(len @ 1..) = stream.read(&mut buffer) {
            TCP_RECEIVED.fetch_add(len, Relaxed);
        }
    });
    Ok(port.to_string())
}

pub fn tcp_source(to: &str) -> Outcome {
    let mut stream = TcpStream::connect(to)?;
    done(thread::spawn(move || while stream.write_all(pattern(1 << 20)).is_ok() {}))
}

pub fn tcp_received() -> Outcome {
    Ok(TCP_RECEIVED.load(Relaxed).to_string())
}
