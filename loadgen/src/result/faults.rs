//! What each fault cost, and the run second by second.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Latency;

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct FaultOutcome {
    /// When it really began and healed, in seconds from the end of the warm-up.
    pub began_s: f64,
    pub healed_s: Option<f64>,
    /// Clients that lost their connection to it.
    pub cut_off: u64,
    /// From the fault until each of those gave up its connection.
    pub notice_ms: Option<Latency>,
    /// From the fault until each had another.
    pub reconnect_ms: Option<Latency>,
    /// From the fault until each was connected, and held all that had been acknowledged by then.
    pub current_ms: Option<Latency>,
    /// The most of them that reconnected within one second.
    pub reconnect_peak_per_s: u64,
    /// From the start of the node's new process until it answered.
    pub boot_ms: Option<f64>,
    /// Clients on each node: as it began, and as it healed or else at the end.
    pub spread_before: Vec<u64>,
    pub spread_after: Vec<u64>,
    /// Of the publishes that were planned before it, during it, and after it. It lasts until it has healed and
    /// its clients are current.
    pub push_before_ms: Option<Latency>,
    pub push_during_ms: Option<Latency>,
    pub push_after_ms: Option<Latency>,
}

/// One second from the end of the warm-up. Calls and pairs count in the second for which they were planned.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Second {
    pub published: u64,
    /// Publishes and reads that failed or got no clear answer.
    pub errors: u64,
    /// Delivered and superseded pairs.
    pub pushed: u64,
    pub push_mean_ms: Option<f64>,
    pub push_max_ms: Option<f64>,
    pub disconnects: u64,
    pub reconnects: u64,
}
