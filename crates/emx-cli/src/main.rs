//! The emx command.

mod run;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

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
}

fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Run(args) => run::run(args),
    };
    result.unwrap_or_else(|error| {
        eprintln!("emx: {error:#}");
        ExitCode::FAILURE
    })
}
