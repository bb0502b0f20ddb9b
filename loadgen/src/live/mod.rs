//! A run over real sockets.
//!
//! Threads: the caller's coordinates; one paces; one publishes and reads; one keeps the ledger; the rest
//! run the clients.

mod cleanup;
mod conductor;
mod faults;
mod fleet;
mod gate;
mod lane;
mod launcher;
mod network;
mod nodes;
mod observer;
mod pacer;
mod pool;
mod preflight;
mod process;
mod progress;
mod recorder;
mod resources;
mod rollouts;
mod senders;
mod target;
mod window;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

pub use cleanup::Leftovers;
use conductor::Conductor;
pub use gate::{Cut, Gate};
pub use preflight::{Limits, preflight};
pub use process::free_port_pair;
pub use progress::{Phase, Progress};
use resources::Meter;
pub use target::Target;

use crate::abort::Abort;
use crate::plan::Plan;
use crate::result::{RunResult, Verdict};
use crate::scenario::Scenario;

/// What the run drives.
pub enum Servers {
    /// `program serve`, or the scenario's command, started for this run. Without a `database`, several nodes share a file.
    Own { program: PathBuf, database: Option<String> },
    /// Running servers, and the processes whose cost to read.
    Targets { target: Target, pids: Vec<u32> },
}

impl Servers {
    /// The connections through which every key is read back.
    pub fn probes(&self, scenario: &Scenario) -> u64 {
        match self {
            Self::Own { .. } => scenario.cluster.nodes.into(),
            Self::Targets { target, .. } => (target.addresses.len() * target.probes_per_address()) as u64,
        }
    }
}

/// Why a run could not be completed.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct RunError(String);

impl From<RunError> for Abort {
    fn from(error: RunError) -> Self {
        Self { verdict: Verdict::Error, reason: error.0 }
    }
}

impl From<std::io::Error> for Abort {
    fn from(error: std::io::Error) -> Self {
        RunError::from(error).into()
    }
}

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
    let namespace = match servers {
        Servers::Own { .. } => "",
        Servers::Targets { target, .. } => &target.namespace,
    };
    let plan = Arc::new(Plan::new(scenario, rand::random(), namespace));
    let started_at = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
    let mut result = RunResult::begin(name, scenario, &plan.group, started_at, resources::machine());
    result.namespace = namespace.to_owned();
    let mut conductor = Conductor::new(scenario, plan, own_meter, show_progress);
    let outcome = tokio::select! {
        outcome = conductor.conduct(servers, &mut result) => outcome,
        () = interrupt => Err(RunError("the run was interrupted".to_owned()).into()),
    };
    conductor.clean_up(&mut result).await;
    match outcome {
        Ok(()) => crate::verdict::judge(&mut result),
        Err(Abort { verdict, reason }) => {
            (result.verdict, result.reasons) = (verdict, [vec![reason], result.breakdowns.clone()].concat())
        }
    }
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
