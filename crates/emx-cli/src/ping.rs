//! `emx ping`: connects to a listener by name, and times round trips to it.
//!
//! A ping is a get. Any endpoint answers one, if only to refuse it, and its program sees nothing.
//! `--listen` also has a window, and tells each caller the window's key, so that pings can have a size.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use emx::{Endpoint, ErrorKind, Name, Peer};
use emx_core::names::Mac;
use serde::Serialize;

use crate::arguments::{seconds, service_id};
use crate::show;

/// Above the numbers that MX programs use, and among those that `emx peers HOST` tries.
pub const NUMBER: u16 = 63;
const SIZE_MAX: usize = 16 << 20;
/// Of the message with the window's key.
pub const TAG: u64 = u64::from_le_bytes(*b"emx ping");
/// The listener takes messages with this tag and of up to this size, and drops them, for `emx doctor`.
pub const SINK_TAG: u64 = u64::from_le_bytes(*b"emx sink");
pub const SINK_SIZE: usize = 1 << 20;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  emx ping --listen                        on node7
  emx ping node7                           on another host, which needs no IP address if both have raw frames
  emx ping node7 --size 16M                checks bulk too
  emx ping node7:0 --endpoint 0 -k 42      any other listener; its program gets no message

The exit status is 0 if every ping was answered, and 1 if not.")]
pub struct Args {
    /// A name or an IP address, with or without :BOARD, or a NIC id
    #[arg(required_unless_present = "listen")]
    host: Option<String>,
    /// Listen for this user's pings until interrupted
    #[arg(long, conflicts_with_all = ["host", "count", "interval", "size", "timeout"])]
    listen: bool,
    /// The listener's number
    #[arg(short, long, value_name = "NUMBER", default_value_t = NUMBER)]
    endpoint: u16,
    /// The listener's service id, in decimal or with 0x
    #[arg(short = 'k', long, alias = "key", value_name = "ID", default_value = "0", value_parser = service_id)]
    service_id: u32,
    /// How many pings
    #[arg(short, long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    count: u32,
    /// The pause between pings
    #[arg(short, long, value_name = "SECONDS", default_value = "0.2", value_parser = seconds(0.0))]
    interval: Duration,
    /// The bytes in each reply, up to 16M; needs `emx ping --listen` at the other end
    #[arg(short, long, value_name = "BYTES", default_value = "0", value_parser = size)]
    size: usize,
    /// How long to wait for the connection, and for each reply
    #[arg(long, value_name = "SECONDS", default_value = "5", value_parser = seconds(0.0))]
    timeout: Duration,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn size(text: &str) -> Result<usize, &'static str> {
    emx_core::settings::parse_bytes(text).filter(|&size| size <= SIZE_MAX).ok_or("it must be from 0 to 16M")
}

#[derive(Serialize)]
struct Listener {
    host: String,
    board: u8,
    nic_id: String,
    endpoint: u16,
}

impl From<&Name> for Listener {
    fn from(name: &Name) -> Self {
        let nic_id = Mac(name.nic_id()).to_string();
        Self { host: name.host().into(), board: name.board(), nic_id, endpoint: name.number() }
    }
}

#[derive(Default, Serialize)]
struct Report {
    listener: Option<Listener>,
    connect_ns: Option<u64>,
    size: usize,
    replies: Vec<Reply>,
    error: Option<String>,
}

#[derive(Serialize)]
struct Reply {
    round_trip_ns: u64,
    /// What small messages took then. `None` within the endpoint itself.
    link: Option<String>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let Some(host) = &args.host else { return listen(&args) };
    let mut report = Report { size: args.size, ..Report::default() };
    let result = ping(host, &args, &mut report);
    report.error = result.as_ref().err().map(|error| format!("{error:#}"));
    show::report(&report, args.json, summary)?;
    result.map(|()| ExitCode::SUCCESS)
}

/// No two nearby packets' worth of it are the same.
fn pattern(len: usize) -> Vec<u8> {
    (0..len).map(|at| (at % 251 + at / 4093) as u8).collect()
}

fn listen(args: &Args) -> Result<ExitCode> {
    let endpoint = Endpoint::builder().listen(args.endpoint, args.service_id).open()?;
    let window = endpoint.open_read_only_window(pattern(SIZE_MAX))?;
    let name = endpoint.name().context("the endpoint has no name")?;
    show::report(&Listener::from(&name), args.json, |it| format!("listening as {name} (NIC id {})\n", it.nic_id))?;
    std::thread::scope(|scope| {
        scope.spawn(|| sink(&endpoint));
        loop {
            match endpoint.accept() {
                // A caller that has left already does not need the window's key.
                Ok(caller) => drop(endpoint.post_send(caller, TAG, window.key().to_le_bytes().to_vec())),
                Err(error) => {
                    // That ends the sink.
                    let _ = endpoint.close();
                    return Err(error.into());
                }
            }
        }
    })
}

/// Any other error is one caller's.
fn sink(endpoint: &Endpoint) {
    let mut buffer = vec![0; SINK_SIZE];
    while !endpoint.receive(SINK_TAG, &mut buffer[..]).is_err_and(|error| error.kind() == ErrorKind::Closed) {}
}

fn ping(host: &str, args: &Args, report: &mut Report) -> Result<()> {
    let endpoint = Endpoint::builder().peer_timeout(Some(args.timeout)).open()?;
    let say = |line: String| if args.json { Ok(true) } else { show::print(line + "\n") };
    let began = Instant::now();
    let peer = endpoint.connect(host, args.endpoint, args.service_id)?;
    let (took, name) = (began.elapsed().as_nanos() as u64, endpoint.peer_name(peer)?.context("the peer has no name")?);
    let listener = Listener::from(&name);
    say(format!("connected to {name} (NIC id {}) in {}", listener.nic_id, show::nanoseconds(took)))?;
    (report.listener, report.connect_ns) = (Some(listener), Some(took));

    let window = (args.size > 0).then(|| window_of(&endpoint, peer, args.timeout)).transpose()?;
    let (expected, mut buffer) = (pattern(args.size), vec![0; args.size]);
    for round in 1..=args.count {
        std::thread::sleep(if round > 1 { args.interval } else { Duration::ZERO });
        buffer.fill(0xff);
        let began = Instant::now();
        match endpoint.remote(peer, window.unwrap_or(TAG)).get(0, &mut buffer[..]) {
            Err(error) if error.kind() == ErrorKind::Denied && window.is_none() => {}
            result => result?,
        }
        let round_trip_ns = began.elapsed().as_nanos() as u64;
        if buffer != expected {
            bail!("reply {round} from {name} has the wrong bytes");
        }
        let link = endpoint.link_to(peer)?.map(|link| link.to_string());
        let line = format!("reply {round} by {}: {}", show::list(&link), show::nanoseconds(round_trip_ns));
        report.replies.push(Reply { round_trip_ns, link });
        if !say(line)? {
            break;
        }
    }
    Ok(())
}

pub fn window_of(endpoint: &Endpoint, peer: Peer, timeout: Duration) -> Result<u64> {
    let mut key = [0; 8];
    let received = endpoint.within(timeout).receive((peer, TAG), &mut key);
    received.context("--size needs `emx ping --listen` at the other end")?;
    Ok(u64::from_le_bytes(key))
}

fn summary(report: &Report) -> String {
    let mut times: Vec<u64> = report.replies.iter().map(|reply| reply.round_trip_ns).collect();
    times.sort_unstable();
    let (Some(&least), Some(&most)) = (times.first(), times.last()) else { return String::new() };
    let median = times[times.len() / 2];
    let rate = match report.size {
        0 => String::new(),
        size => format!(" ({})", show::megabits((size as u64 * 8000 / median.max(1)) as u32)),
    };
    let [least, median, most] = [least, median, most].map(show::nanoseconds);
    format!("{}: least {least}, median {median}{rate}, most {most}\n", show::count(times.len() as u64, "round trip"))
}
