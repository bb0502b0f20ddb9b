//! Carries out a fault on real processes and sockets, and heals it.

use std::time::Duration;

use nix::sys::signal::Signal;
use parking_lot::Mutex;
use tokio::process::Command;

use super::gate::Gate;
use super::launcher::OwnCluster;
use super::network::Network;
use super::nodes::Nodes;
use super::process::Process;
use crate::conduct::{Course, Rig, RunError};
use crate::scenario::{FaultKind, Scenario};

pub struct Saboteur<'a> {
    pub scenario: &'a Scenario,
    pub cluster: Option<&'a OwnCluster>,
    pub network: &'a Network,
    pub nodes: &'a Nodes,
    pub owed: &'a Heals,
}

/// The `heal` commands of `exec` faults that have begun. They run however the run ends.
#[derive(Default)]
pub struct Heals(Mutex<Vec<Vec<String>>>);

impl Heals {
    pub async fn run_all(self, patience: Duration, warnings: &mut Vec<String>) {
        for command in self.0.into_inner() {
            warnings.extend(
                exec(&command, patience).await.err().map(|error| format!("a fault was not healed: {error}")),
            );
        }
    }
}

async fn exec(words: &[String], patience: Duration) -> Result<(), RunError> {
    let Some((program, arguments)) = words.split_first() else { return Ok(()) };
    match Process::start(Command::new(program).args(arguments))?.finish(patience).await {
        Some(status) if status.success() => Ok(()),
        Some(status) => Err(RunError(format!("{program} ended with {status}"))),
        None => Err(RunError(format!("{program} did not end within cluster.ready_timeout"))),
    }
}

impl Saboteur<'_> {
    pub async fn inflict(&self, course: Course<'_, impl Rig>) -> Result<(), RunError> {
        let (fault, node) = (course.fault, course.fault.node.unwrap_or(0) as usize);
        let mut boot = None;
        match (fault.kind, self.cluster) {
            (FaultKind::Kill | FaultKind::Restart, Some(cluster)) => {
                let mut running = cluster.take(node).await;
                self.nodes.keep_last_stats(node).await;
                let healing = course.begin();
                cluster
                    .stop(
                        node,
                        &mut running,
                        if fault.kind == FaultKind::Kill { Signal::SIGKILL } else { Signal::SIGTERM },
                    )
                    .await;
                if course.length.is_none() {
                    return Ok(());
                }
                healing.await;
                if !fault.command.is_empty() {
                    running.command.clone_from(&fault.command);
                }
                boot = Some(cluster.start(node, &mut running).await?);
            }
            (FaultKind::Pause, Some(cluster)) => {
                let running = cluster.take(node).await;
                let healing = course.begin();
                cluster.pause(&running).await?;
                healing.await;
                running.process.iter().for_each(|process| process.signal(Signal::SIGCONT));
            }
            (FaultKind::Kill | FaultKind::Restart | FaultKind::Pause, None) => {
                return Err(RunError("the run did not start the servers".to_owned()));
            }
            (FaultKind::Partition | FaultKind::DatabaseDown | FaultKind::Disconnect, _) => {
                let gates = self.network.gates_of(fault);
                let healing = course.begin();
                gates.iter().for_each(|gate| gate.close(fault.cut()));
                healing.await;
                // The ledger must know before any client gets through.
                course.healed(boot);
                gates.iter().for_each(|gate| gate.open());
                if fault.kind != FaultKind::Disconnect && !gates.iter().any(Gate::was_used) {
                    return Err(RunError(
                        "it cut nothing: the servers use neither {peers} nor CONFSTORM_DATABASE".to_owned(),
                    ));
                }
                return Ok(());
            }
            (FaultKind::Exec, cluster) => {
                let fill_in = |word: &String| {
                    cluster.map_or_else(|| word.clone(), |cluster| cluster.fill_in(node, word))
                };
                let [command, heal] =
                    [&fault.command, &fault.heal].map(|words| words.iter().map(fill_in).collect::<Vec<_>>());
                let patience = self.scenario.cluster.ready_timeout.0;
                self.owed.0.lock().push(heal.clone());
                let healing = course.begin();
                exec(&command, patience).await?;
                healing.await;
                exec(&heal, patience).await?;
                self.owed.0.lock().extract_if(.., |owed| *owed == heal).next();
            }
        }
        course.healed(boot);
        Ok(())
    }
}
