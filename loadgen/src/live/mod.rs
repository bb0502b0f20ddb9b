//! A run over real sockets.
//!
//! Threads: the caller's coordinates; one paces; one publishes and reads; one keeps the ledger; the rest
//! run the clients.

mod cleanup;
mod faults;
mod fleet;
mod gate;
mod lane;
mod launcher;
mod network;
mod nodes;
mod pacer;
mod pool;
mod preflight;
mod process;
mod recorder;
mod resources;
mod rig;
mod senders;
mod target;
mod window;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

pub use cleanup::Leftovers;
pub use gate::Gate;
pub use preflight::{Limits, preflight};
pub use process::free_port_pair;
use resources::Meter;
use rig::LiveRig;
pub use target::Target;

use crate::conduct::{Conductor, Phase, Progress, RunError};
use crate::plan::Plan;
use crate::result::RunResult;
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
    let mut conductor = Conductor::new(scenario, &plan, show_progress);
    let outcome = async {
        let mut rig = LiveRig::new(scenario, servers, plan.clone(), own_meter)?;
        let outcome = tokio::select! {
            outcome = conductor.conduct(&mut rig, &mut result) => outcome,
            () = interrupt => Err(RunError("the run was interrupted".to_owned()).into()),
        };
        conductor.announce(Phase::CleaningUp);
        rig.clean_up(&mut result).await;
        outcome
    };
    let outcome = outcome.await;
    result.conclude(outcome);
    result
}

/// Whether a run could read this process's CPU time and memory.
pub fn can_watch(pid: u32) -> bool {
    Meter::new(&[pid]).is_readable()
}

fn client_threads(scenario: &Scenario) -> usize {
    scenario.generator.threads_on(resources::usable_cores() as u32) as usize
}
