//! What the run cost, and whether the generator kept up.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Latency, ratio};
use crate::ledger::Accounts;

/// From the end of the warm-up to the end of the drain, summed over processes. Null without process ids.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Cost {
    /// User and system time.
    pub cpu_ms: Option<u64>,
    /// CPU time over elapsed time.
    pub cpu_cores: Option<f64>,
    /// All of the CPU time, over `push.delivered`.
    pub cpu_us_per_delivery: Option<f64>,
    /// All of the CPU time, over `read.acked`.
    pub cpu_us_per_read: Option<f64>,
    /// Resident memory before the clients connected.
    pub idle_kib: Option<u64>,
    /// The most resident memory that was sampled.
    pub peak_kib: Option<u64>,
    /// The growth from idle to peak, over `clients.connected`.
    pub kib_per_client: Option<f64>,
}

impl Cost {
    /// With nothing about memory.
    pub fn of_cpu(cpu: Duration, elapsed: Duration, accounts: &Accounts) -> Self {
        let cpu_us_per = |amount: f64| ratio(cpu.as_micros() as f64, amount);
        Self {
            cpu_ms: Some(cpu.as_millis() as u64),
            cpu_cores: cpu_us_per(elapsed.as_micros() as f64),
            cpu_us_per_delivery: cpu_us_per(accounts.push.delivered as f64),
            cpu_us_per_read: cpu_us_per(accounts.read.acked as f64),
            ..Self::default()
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Server {
    /// The nodes' main ports.
    pub addresses: Vec<String>,
    /// Null for any other server.
    pub confstorm_version: Option<String>,
    #[serde(flatten)]
    pub cost: Cost,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Generator {
    /// Threads that ran clients.
    pub threads: u32,
    #[serde(flatten)]
    pub cost: Cost,
    /// For each timed call and pair, the part of its latency in which the generator was running late.
    pub lag_ms: Option<Latency>,
    /// How late each call was picked up.
    pub schedule_lag_ms: Option<Latency>,
    /// How late a 5 ms timer fired, over all the threads that have sockets.
    pub loop_lag_ms: Option<Latency>,
    /// The share of the measured time and the drain in which the worst thread was running late.
    pub late_share: f64,
    /// The same, for the drain alone. Null unless the drain ran out.
    pub late_share_of_drain: Option<f64>,
    pub net_of_lag: NetOfLag,
    /// Time in which a CPU quota held back this process's control group.
    pub throttled_ms: Option<u64>,
    /// The share of this machine's CPU time that its hypervisor gave to others.
    pub steal_share: Option<f64>,
}

/// The main latencies with each sample's lag taken off: the best that the server could have done.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct NetOfLag {
    pub push_latency_ms: Option<Latency>,
    pub push_last_client_ms: Option<Latency>,
    pub publish_latency_ms: Option<Latency>,
    pub read_latency_ms: Option<Latency>,
}

/// Where the generator ran.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Machine {
    pub os: Option<String>,
    pub kernel: Option<String>,
    pub arch: String,
    pub cpu: Option<String>,
    pub cores: Option<u32>,
    /// Fewer than `cores` under an affinity mask or a quota.
    pub usable_cores: u32,
    pub memory_mib: Option<u64>,
}
