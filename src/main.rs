//! The `confstorm` command: it parses, wires and prints.

mod access;
mod aim;
mod calibrate;
mod clean;
mod config;
mod outcome;
mod own_cost;
mod progress_line;
mod run;
mod scenarios;
mod serve;
mod signals;
mod sim;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use confstorm_client::Error;
use confstorm_document::Diagnostic;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const FAILED: u8 = 1;
const BAD_USAGE: u8 = 2;
const COULD_NOT_RUN: u8 = 5;

/// A fault in the arguments or the input that the parser cannot see.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Usage(String);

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
    /// Predict a scenario in virtual time, for fleets too large to start, or hunt for bugs
    Sim(sim::Args),
    /// Fit the costs that `sim --profile` uses, from a few short live runs
    Calibrate(calibrate::Args),
    /// Remove the keys that a killed run left on a target
    Clean(clean::Args),
    /// List the built-in scenarios, or print one to edit
    Scenarios(scenarios::Args),
    /// Run the config server
    Serve(serve::Args),
    /// Get, publish, remove, watch, list, import or export configs
    Config(config::Args),
    /// Print the JSON Schema of result.json
    Schema,
}

fn main() -> ExitCode {
    let command = Cli::parse().command;
    // Every client is a socket. If this fails, a run's preflight reports the limit that is left.
    let _ = rlimit::increase_nofile_limit(u64::MAX);
    let outcome = match command {
        Command::Run(args) => run::run(args),
        Command::Sim(args) => sim::run(args),
        Command::Calibrate(args) => calibrate::run(args),
        Command::Clean(args) => block_on(clean::run(args)),
        Command::Config(args) => block_on(config::run(args)),
        Command::Scenarios(args) => scenarios::run(args).map(|()| ExitCode::SUCCESS),
        Command::Serve(args) => serve::run(args).map(|()| ExitCode::SUCCESS),
        Command::Schema => {
            print(format_args!("{:#}\n", confstorm_loadgen::result::schema())).map(|()| ExitCode::SUCCESS)
        }
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::from(match error.downcast_ref() {
            Some(Error::Conflict) => FAILED,
            Some(Error::Invalid(_) | Error::Failover { .. }) => BAD_USAGE,
            _ if error.is::<Diagnostic>() || error.is::<Usage>() => BAD_USAGE,
            _ => COULD_NOT_RUN,
        })
    })
}

/// On this thread alone.
fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}

/// Writes to standard output. A reader that has had enough, as `head` does, is no error.
fn print(text: impl std::fmt::Display) -> anyhow::Result<()> {
    match write!(io::stdout(), "{text}").and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
