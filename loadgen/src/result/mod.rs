//! `result.json`. Every report is rendered from it, and its doc comments are its published schema.
//!
//! What was not measured is null, never 0.

mod cost;
mod faults;
mod load;
mod metrics;
mod simulation;
mod stages;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use cost::{Cost, Generator, Machine, NetOfLag, Server};
pub use faults::{FaultOutcome, Second};
pub use load::{
    Calls, Causes, Checks, Clients, DuringFaults, FleetOutcome, Latency, Percentile, Phases, Publishes, Push,
    RolloutStep,
};
pub use metrics::{metric_paths, schema};
pub use simulation::{Simulation, World};
pub use stages::{Merge, MergeStage, Retry, RetryStage, Stages, add_server_counts};

use crate::abort::Abort;
use crate::ledger::Accounts;
use crate::report::words::decimal;
use crate::scenario::Scenario;

/// Grows when a field is removed or changes its meaning.
pub const SCHEMA_VERSION: u32 = 1;

/// The result of one confstorm run. The measured sections are null if the run was aborted or could not be completed.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct RunResult {
    pub schema_version: u32,
    pub verdict: Verdict,
    /// Why the verdict is what it is, in words.
    pub reasons: Vec<String>,
    /// What a reader should know, though it did not decide the verdict.
    pub warnings: Vec<String>,
    /// Nodes that crashed or would not stop, and writes that never worked again after a fault. Each fails the run.
    #[serde(default)]
    pub breakdowns: Vec<String>,
    pub thresholds: Vec<ThresholdOutcome>,
    pub mode: Mode,
    pub seed: u64,
    /// The built-in scenario's name, or the scenario file.
    pub name: String,
    /// The version of confstorm that generated the load.
    pub version: String,
    /// In RFC 3339 form, UTC. A simulation starts in 1970.
    pub started_at: String,
    /// The group that held the run's keys.
    pub group: String,
    /// Their namespace. Empty is the default one.
    #[serde(default)]
    pub namespace: String,
    pub publish: Option<Publishes>,
    pub read: Option<Calls>,
    pub push: Option<Push>,
    #[serde(default)]
    pub fleets: BTreeMap<String, FleetOutcome>,
    pub merge: Option<Merge>,
    pub retry: Option<Retry>,
    #[serde(default)]
    pub rollouts: BTreeMap<String, Vec<RolloutStep>>,
    #[serde(default)]
    pub faults: BTreeMap<String, FaultOutcome>,
    pub checks: Option<Checks>,
    pub clients: Option<Clients>,
    pub server: Option<Server>,
    pub generator: Option<Generator>,
    #[serde(default)]
    pub timeline: Vec<Second>,
    /// Null in a live run.
    pub trace_hash: Option<String>,
    /// Null in a live run.
    #[serde(default)]
    pub simulation: Option<Simulation>,
    /// In a simulation, the machine on which its profile was fitted.
    pub machine: Machine,
    /// The scenario with its overrides and defaults.
    pub scenario: Scenario,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Pass,
    /// The server broke a check or missed a threshold.
    Fail,
    /// The evidence does not settle a comparison. A single run never has this verdict.
    Inconclusive,
    /// The generator could have caused the miss, so the run says nothing about the server.
    Invalid,
    /// The run could not be completed.
    Error,
}

impl Verdict {
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Pass => 0,
            Self::Fail => 1,
            Self::Inconclusive => 3,
            Self::Invalid => 4,
            Self::Error => 5,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// Measured over real sockets.
    Live,
    /// Predicted in virtual time.
    Sim,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ThresholdOutcome {
    pub path: String,
    pub condition: String,
    /// Null if there were no samples.
    pub value: Option<f64>,
    /// `pass`, `fail` or `invalid`.
    pub verdict: Verdict,
}

impl RunResult {
    /// A live run that has measured nothing yet.
    pub fn begin(name: &str, scenario: &Scenario, group: &str, started_at: String, machine: Machine) -> Self {
        Self {
            schema_version: SCHEMA_VERSION,
            verdict: Verdict::Error,
            reasons: Vec::new(),
            warnings: Vec::new(),
            breakdowns: Vec::new(),
            thresholds: Vec::new(),
            mode: Mode::Live,
            seed: scenario.seed,
            name: name.to_owned(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            started_at,
            group: group.to_owned(),
            namespace: String::new(),
            publish: None,
            read: None,
            push: None,
            fleets: BTreeMap::new(),
            merge: None,
            retry: None,
            rollouts: BTreeMap::new(),
            faults: BTreeMap::new(),
            timeline: Vec::new(),
            checks: None,
            clients: None,
            server: None,
            generator: None,
            trace_hash: None,
            simulation: None,
            machine,
            scenario: scenario.clone(),
        }
    }

    /// Gives the verdict, once the run is over and has been cleaned up.
    pub fn conclude(&mut self, outcome: Result<(), Abort>) {
        match outcome {
            Ok(()) => crate::verdict::judge(self),
            Err(Abort { verdict, reason }) => {
                (self.verdict, self.reasons) = (verdict, [vec![reason], self.breakdowns.clone()].concat())
            }
        }
    }

    /// Adds what the clients saw.
    pub fn enter(&mut self, accounts: Accounts) {
        // Under a load that changes, so does the latency. Otherwise flag half as slow again, by more
        // than timer noise.
        let steady = self.scenario.loads().all(|(_, _, load)| load.burst.is_none() && load.ramp_to.is_none())
            && self.scenario.faults.is_empty()
            && self.scenario.clients.values().all(|fleet| fleet.drop_acks == 0.0);
        if let Some((first, last)) =
            accounts.trend_ms.filter(|(first, last)| steady && *first > 1.5 * last + 5.0)
        {
            let [first, last] = [first, last].map(decimal);
            let change = format!("from {first} ms in the first third to {last} ms in the last");
            self.warnings.push(format!("latency was still falling, {change}: use a longer warmup"));
        }
        let Accounts { publish, read, push, merge, retry, checks, clients, faults, fleets, timeline, .. } =
            accounts;
        let fleets = self.scenario.clients.keys().cloned().zip(fleets);
        self.fleets = fleets.filter(|(_, fleet)| fleet.push_latency_ms.is_some()).collect();
        let faults = self
            .scenario
            .faults
            .keys()
            .cloned()
            .zip(faults)
            .filter_map(|(name, outcome)| Some((name, outcome?)));
        (self.faults, self.timeline) = (faults.collect(), timeline);
        (self.publish, self.read, self.push) = (Some(publish), Some(read), Some(push));
        (self.merge, self.retry) = (Some(merge), Some(retry));
        (self.checks, self.clients) = (Some(checks), Some(clients));
    }
}

/// To a thousandth, or `None` if there is nothing to divide by.
pub fn ratio(amount: f64, per: f64) -> Option<f64> {
    (per > 0.0).then(|| (amount / per * 1e3).round() / 1e3)
}
