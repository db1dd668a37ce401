//! `emx perf`: emx beside TCP.
//!
//! The `leader` decides what to run and keeps the figures. It tells the `follower` over a `control` connection,
//! which the follower's `acceptor` takes and which passes `admission`. Both then play their parts of a `trial` on a
//! `channel`. The `report` is shown as a `table`, JSON or `svg`.

mod acceptor;
mod admission;
mod channel;
mod control;
mod cpu;
mod floor;
mod follower;
mod leader;
mod payload;
mod plan;
mod report;
mod svg;
mod table;
mod trial;
mod waiting;

use std::io::{BufRead, BufReader, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::path::PathBuf;
use std::process::{Child, Command, ExitCode, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};

use self::acceptor::Acceptor;
use self::control::Control;
use self::waiting::Wait;
use crate::arguments::seconds;
use crate::output_file::OutputFile;
use crate::show;

/// It bounds the memory that a leader can make a follower take, which is twice this.
const MAX_SIZE: usize = 1 << 30;

#[derive(clap::Args)]
pub struct Args {
    /// The host on which `emx perf --listen` runs. Without it, both ends run on this host
    host: Option<String>,

    /// Wait for one run of this user's `emx perf HOST`, on all addresses or on this one
    #[arg(long, value_name = "ADDRESS", conflicts_with_all = ["host", "sizes", "seconds", "wait", "verify", "json", "svg"])]
    listen: Option<Option<IpAddr>>,

    /// The TCP port on which the two ends meet
    #[arg(long, default_value_t = 17471)]
    port: u16,

    /// The message sizes, in bytes or with K, M or G
    #[arg(long, value_delimiter = ',', value_parser = size, default_value = "8,64,512,4K,16K,32K,64K,256K,1M,4M")]
    sizes: Vec<usize>,

    /// About how long to measure
    #[arg(long, value_parser = seconds(0.1), default_value = "15")]
    seconds: Duration,

    /// How emx and TCP both wait
    #[arg(long, value_enum, default_value_t = Wait::Spin)]
    wait: Wait,

    /// Check every byte, which slows both emx and TCP
    #[arg(long)]
    verify: bool,

    /// Print JSON instead of tables
    #[arg(long)]
    json: bool,

    /// Draw the curves in this file
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,

    /// Seconds until a silent other end is given up
    #[arg(long, value_name = "SECONDS", value_parser = seconds(0.1), default_value = "10")]
    timeout: Duration,

    /// Be the other end of a run on one host
    #[arg(long, hide = true)]
    child: bool,
}

fn size(text: &str) -> Result<usize, &'static str> {
    let size = emx_core::settings::parse_bytes(text.trim()).filter(|size| (1..=MAX_SIZE).contains(size));
    size.ok_or("a size is from 1 to 1G, such as 512 or 4K")
}

pub fn run(mut args: Args) -> Result<ExitCode> {
    let settings = emx_core::Settings::from_env()?;
    if args.child {
        be_child(settings.key_file)?;
    } else if let Some(ip) = args.listen {
        listen(ip, args.port, settings.key_file)?;
    } else {
        args.sizes.sort_unstable();
        args.sizes.dedup();
        lead(&args, &settings)?;
    }
    Ok(ExitCode::SUCCESS)
}

fn lead(args: &Args, settings: &emx_core::Settings) -> Result<()> {
    let picture = args.svg.as_deref().map(OutputFile::new).transpose()?;
    let connect = |host, port| Control::connect(host, port, args.timeout, settings.key_file.as_deref());
    let (_child, control) = match &args.host {
        Some(host) => (None, connect(host.as_str(), args.port)?),
        None => {
            let (child, port) = OtherEnd::start()?;
            (Some(child), connect("127.0.0.1", port)?)
        }
    };
    let report = plan::measure(control, args, settings.links)?;
    let printed = show::report(&report, args.json, table::render);
    picture.map(|file| file.write(&svg::render(&report))).transpose()?;
    printed.map(drop)
}

fn listen(ip: Option<IpAddr>, port: u16, key_file: Option<PathBuf>) -> Result<()> {
    let listener = match ip {
        Some(ip) => TcpListener::bind((ip, port)),
        // The first takes IPv4 as well, and fails where the host has no IPv6.
        None => TcpListener::bind(
            &[SocketAddr::from((Ipv6Addr::UNSPECIFIED, port)), (Ipv4Addr::UNSPECIFIED, port).into()][..],
        ),
    };
    let listener = listener.with_context(|| format!("cannot listen on port {port}; choose another with --port"))?;
    eprintln!("emx perf: listening on {}; run `emx perf HOST` on the other host", listener.local_addr()?);
    let acceptor = Acceptor::open(listener, key_file)?;
    let control = acceptor.leader()?;
    eprintln!("emx perf: measuring with {}, which prints the results", control.remote.ip());
    follower::serve(control, &acceptor)
}

fn be_child(key_file: Option<PathBuf>) -> Result<()> {
    rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).context("cannot listen on loopback")?;
    writeln!(std::io::stdout(), "{}", listener.local_addr()?.port())?;
    let acceptor = Acceptor::open(listener, key_file)?;
    // The parent reports a failure, so saying it here would say it twice.
    if follower::serve(acceptor.leader()?, &acceptor).is_err() {
        std::process::exit(1);
    }
    Ok(())
}

/// The child process of a run on one host. Dropping it ends it.
struct OtherEnd(Child);

impl OtherEnd {
    fn start() -> Result<(Self, u16)> {
        let mut command = Command::new(std::env::current_exe()?);
        let child = command.args(["perf", "--child"]).stdin(Stdio::null()).stdout(Stdio::piped()).spawn();
        let mut child = Self(child.context("cannot start the other end")?);
        let mut port = String::new();
        BufReader::new(child.0.stdout.take().context("no pipe from the other end")?).read_line(&mut port)?;
        Ok((child, port.trim().parse().ok().context("the other end did not start")?))
    }
}

impl Drop for OtherEnd {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}
