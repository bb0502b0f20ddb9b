//! A run over real sockets.
//!
//! Threads: the caller's coordinates; one paces; one publishes and reads; one keeps the ledger; the rest
//! run the clients.

mod admin_api;
mod conductor;
mod fleet;
mod lane;
mod launcher;
mod nodes;
mod pacer;
mod preflight;
mod progress;
mod recorder;
mod resources;
mod senders;
mod window;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

pub use admin_api::Login;
use conductor::Conductor;
pub use preflight::{Limits, preflight};
pub use progress::{Phase, Progress};
use resources::Meter;

use crate::plan::Plan;
use crate::result::RunResult;
use crate::scenario::Scenario;

/// What the run drives.
pub enum Servers {
    /// `program serve`, started for this run.
    Own { program: PathBuf },
    /// Running servers, by their main ports, and the processes whose cost to read.
    Targets { addresses: Vec<SocketAddr>, pids: Vec<u32>, login: Option<Login> },
}

/// Why a run could not be completed.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct RunError(String);

impl From<std::io::Error> for RunError {
    fn from(error: std::io::Error) -> Self {
        Self(format!("the harness failed: {error}"))
    }
}

/// Runs a scenario that has passed [`preflight`]. Whatever happens, it removes its keys from a target,
/// stops what it started, and returns a result.
pub async fn run(
    name: &str,
    scenario: &Scenario,
    servers: &Servers,
    interrupt: impl Future<Output = ()>,
    show_progress: &mut dyn FnMut(&Progress),
) -> RunResult {
    // Before the plan is made, so that its memory counts as the clients'.
    let own_meter = Meter::new(&[std::process::id()]);
    let plan = Arc::new(Plan::new(scenario, rand::random()));
    let started_at = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
    let mut result = RunResult::begin(name, scenario, &plan.group, started_at, resources::machine());
    let mut conductor = Conductor::new(scenario, plan, own_meter, show_progress);
    let outcome = tokio::select! {
        outcome = conductor.conduct(servers, &mut result) => outcome,
        () = interrupt => Err(RunError("the run was interrupted".to_owned())),
    };
    match outcome {
        Ok(()) => crate::verdict::judge(&mut result),
        Err(error) => result.reasons.push(error.0),
    }
    conductor.clean_up(&mut result.warnings).await;
    result
}

/// Whether a run could read this process's CPU time and memory.
pub fn can_watch(pid: u32) -> bool {
    Meter::new(&[pid]).is_readable()
}

/// By default the other half of the cores is left to a server on this machine.
fn client_threads(scenario: &Scenario) -> usize {
    scenario
        .generator
        .threads
        .map_or_else(|| (resources::usable_cores() / 2).max(1), |threads| threads as usize)
}
