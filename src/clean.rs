//! `confstorm clean`.

use std::process::ExitCode;

use confstorm_client::Address;
use confstorm_loadgen::live::Leftovers;
use confstorm_loadgen::report::words::counted;

use crate::access::Access;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  confstorm clean --target staging.internal:8848 --namespace load
  confstorm clean confstorm-1a2b3c4d --target staging.internal:8848 --namespace load

It removes only what that run's own footprint lists. Exit code 1 means that a group was no run's.")]
pub struct Args {
    /// The runs' groups. Without any, it lists the runs that have keys there, and removes nothing
    #[arg(value_name = "GROUP")]
    groups: Vec<String>,
    /// The servers, as for `confstorm run`
    #[arg(long, value_name = "HOST:PORT,...", value_delimiter = ',', required = true)]
    target: Vec<Address>,
    #[command(flatten)]
    access: Access,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let leftovers = Leftovers::on(&args.access.target(args.target)?)?;
    if args.groups.is_empty() {
        let runs = leftovers.list().await?;
        for (group, footprint) in &runs {
            crate::print(format_args!(
                "{group}\tstarted {}\t{}\n",
                footprint.started_at,
                counted(footprint.key_count(), "key")
            ))?;
        }
        eprintln!(
            "{}",
            if runs.is_empty() {
                "no run has keys in this namespace"
            } else {
                "some may still be running, so nothing was removed: name the groups to remove"
            }
        );
    }
    let mut code = ExitCode::SUCCESS;
    for group in &args.groups {
        match leftovers.remove(group).await? {
            Some(footprint) => {
                crate::print(format_args!("{group}: removed {}\n", counted(footprint.key_count(), "key")))?
            }
            None => {
                eprintln!("{group}: no run has keys in this group of this namespace");
                code = ExitCode::FAILURE;
            }
        }
    }
    Ok(code)
}
