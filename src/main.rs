//! The `confstorm` command: it parses, wires and prints.

mod progress_line;
mod run;
mod scenarios;
mod serve;
mod signals;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use confstorm_document::Diagnostic;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const BAD_USAGE: u8 = 2;
const COULD_NOT_RUN: u8 = 5;

/// A Nacos-compatible config server, and a load harness that measures push latency, merging and retries.
#[derive(Parser)]
#[command(version, after_help = "Start with `confstorm run`: it needs no set-up.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Drive a server with a scenario, and give a verdict
    Run(run::Args),
    /// List the built-in scenarios, or print one to edit
    Scenarios(scenarios::Args),
    /// Run the config server
    Serve(serve::Args),
    /// Print the JSON Schema of result.json
    Schema,
}

fn main() -> ExitCode {
    let command = Cli::parse().command;
    // Every client is a socket. If this fails, a run's preflight reports the limit that is left.
    let _ = rlimit::increase_nofile_limit(u64::MAX);
    let outcome = match command {
        Command::Run(args) => run::run(args),
        Command::Scenarios(args) => scenarios::run(args).map(|()| ExitCode::SUCCESS),
        Command::Serve(args) => serve::run(args).map(|()| ExitCode::SUCCESS),
        Command::Schema => {
            print(format_args!("{:#}\n", confstorm_loadgen::result::schema())).map(|()| ExitCode::SUCCESS)
        }
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::from(if error.is::<Diagnostic>() { BAD_USAGE } else { COULD_NOT_RUN })
    })
}

/// Writes to standard output. A reader that has had enough, as `head` does, is no error.
fn print(text: impl std::fmt::Display) -> anyhow::Result<()> {
    match write!(io::stdout(), "{text}").and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
