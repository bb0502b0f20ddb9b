//! What the clients saw. Any Nacos-protocol server yields these numbers.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::scenario::Action;

/// A distribution in milliseconds, to three significant digits.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Latency {
    pub p50: f64,
    pub p90: f64,
    pub p99: f64,
    pub p999: f64,
    pub max: f64,
    pub mean: f64,
    /// Samples, unfinished operations included.
    pub count: u64,
    /// The figures that depend on unfinished operations. Each is a lower bound, and fails its threshold.
    pub censored: Vec<Percentile>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Percentile {
    P50,
    P90,
    P99,
    P999,
    Max,
    Mean,
}

/// `planned` = `acked` + `failed` + `unknown` + `unsent`.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Calls {
    pub planned: u64,
    pub acked: u64,
    /// Refused by the server, or due while there was no connection.
    pub failed: u64,
    /// Sent, with no clear answer.
    pub unknown: u64,
    /// Still waiting to be sent when the drain ended, or over a queue's limit.
    pub unsent: u64,
    /// Those of `failed` and `unknown` that met a fault. They are reported, and fail no run.
    #[serde(default)]
    pub during_faults: DuringFaults,
    /// Acknowledged calls a second, until the last of them or the end of the duration.
    pub per_s: Option<f64>,
    /// From the planned send to the answer. Failed calls are left out.
    pub latency_ms: Option<Latency>,
    pub first_error: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
pub struct DuringFaults {
    pub failed: u64,
    pub unknown: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Publishes {
    #[serde(flatten)]
    pub calls: Calls,
    /// The wait for the key's previous write. It is part of the latency.
    pub key_wait_ms: Option<Latency>,
}

/// Pairs of a publish and a subscriber: `expected` = `delivered` + `superseded` + `undelivered` + `excluded`.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Push {
    pub expected: u64,
    /// The subscriber got this very version.
    pub delivered: u64,
    /// It got a newer version first.
    pub superseded: u64,
    /// It had neither when the drain ended.
    pub undelivered: u64,
    /// The publish was not acknowledged.
    pub excluded: u64,
    /// From the planned send until the subscriber holds that version or a newer one.
    pub latency_ms: Option<Latency>,
    pub phases_ms: Phases,
    /// Until the last subscriber holds it: one sample for each publish.
    pub last_client_ms: Option<Latency>,
    pub cause: Causes,
}

/// Where the time went, for delivered and superseded pairs. A pair's phases add up to its latency.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Phases {
    /// From planned to sent.
    pub wait: Option<Latency>,
    /// From sent to acknowledged, or to notified if that came first.
    pub commit: Option<Latency>,
    /// From then to notified.
    pub notify: Option<Latency>,
    /// From notified to holding the content.
    pub fetch: Option<Latency>,
}

/// What brought each of the `delivered` pairs.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Causes {
    pub push: u64,
    /// A notification that repeated an ignored one.
    pub retry: u64,
    pub reconnect: u64,
    /// The client's periodic check of all its keys.
    pub resync: u64,
}

/// All but `rollbacks` fail the run unless they are 0.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Checks {
    /// Keys whose newest acknowledged value no node held at the end.
    pub lost_writes: u64,
    /// Sightings of content that was never published, was damaged, or was refused.
    pub invented: u64,
    /// Sightings of a rollout's version by a client that it was not meant for.
    #[serde(default)]
    pub misdirected: u64,
    /// Subscriptions and nodes without the newest acknowledged value after the drain.
    pub stale_at_end: u64,
    /// The nodes among those, including any that could not be read.
    pub stale_nodes: u64,
    /// After a run with faults, every key is published once more. These subscriptions did not get it.
    #[serde(default)]
    pub deaf: Option<u64>,
    /// Fetches that returned an older version than the client held, or none.
    pub rollbacks: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Clients {
    pub planned: u64,
    /// Clients that completed the handshake.
    pub connected: u64,
    /// Clients on each node at the end.
    #[serde(default)]
    pub spread: Vec<u64>,
    /// From a client's planned start to the end of its first handshake.
    pub connect_ms: Option<Latency>,
}

/// One step of a rollout. A rollout ends at the first step that fails or leaves a subscription stale.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct RolloutStep {
    pub action: Action,
    /// Subscriptions that the step gives another version, or none.
    pub affected: u64,
    /// Subscriptions that did not come to hold their version within the drain's length.
    pub stale: u64,
    /// From the step's start until its writes were acknowledged and every subscription held its version.
    pub settled_ms: Option<f64>,
    /// Why its writes failed.
    pub error: Option<String>,
}

/// One timed fleet's part of `push` and `merge`.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct FleetOutcome {
    pub push_latency_ms: Option<Latency>,
    pub notifications: u64,
    pub fetches: u64,
}
