//! The emx command.

mod arguments;
mod child;
mod compare;
mod doctor;
mod generate;
mod info;
mod keygen;
mod output_file;
mod peers;
mod perf;
mod ping;
mod progress;
mod raw_gate;
mod report;
mod run;
mod show;
mod stat;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

/// Fast message passing over ordinary Ethernet.
#[derive(Parser)]
#[command(name = "emx", version, after_help = emx_core::settings::help(), max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run an MPI job over emx
    Run(run::Args),
    /// Run an MPI job over emx and over TCP, in turns, and say which was faster
    Compare(compare::Args),
    /// Report on a job from its saved output, as `emx run --report` does
    Report(report::Args),
    /// Measure latency, bandwidth and message rate, beside TCP
    Perf(perf::Args),
    /// Show each interface, and which links emx can use on it
    Info(info::Args),
    /// Show this user's endpoints, their peers and paths, and who waits for whom
    Stat(stat::Args),
    /// Find what would stop or slow emx, and print the commands that would mend it
    Doctor(doctor::Args),
    /// List the endpoints that listen under a name, on this host and its LAN
    Peers(peers::Args),
    /// Connect to a listener by name, and time round trips to it
    Ping(ping::Args),
    /// Make a key that authenticates and encrypts a job's traffic
    Keygen(keygen::Args),
    /// Give ordinary users raw frames, which have the lowest latency (for root)
    RawGate(raw_gate::Args),
    /// Print the manual page, or a shell's completions
    Generate(generate::Args),
}

fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Run(args) => run::run(args),
        Command::Compare(args) => compare::run(args),
        Command::Report(args) => report::run(args),
        Command::Perf(args) => perf::run(args),
        Command::Info(args) => info::run(args),
        Command::Stat(args) => stat::run(args),
        Command::Doctor(args) => doctor::run(args),
        Command::Peers(args) => peers::run(args),
        Command::Ping(args) => ping::run(args),
        Command::Keygen(args) => keygen::run(args),
        Command::RawGate(args) => raw_gate::run(args),
        Command::Generate(args) => generate::run(args, Cli::command()),
    };
    result.unwrap_or_else(|error| {
        eprintln!("emx: {}", show::escaped_lines(&format!("{error:#}")));
        ExitCode::FAILURE
    })
}
