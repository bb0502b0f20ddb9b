//! The body of confstorm's own statistics endpoint.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

pub const STATS_PATH: &str = "/confstorm/v1/stats";

/// Counters since the server started.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ServerStats {
    /// New at every start: counters under different boot ids cannot be subtracted.
    pub boot_id: String,
    pub version: String,
    /// The newest revision that this node serves.
    pub revision: u64,
    /// Synced transactions. Concurrent writes share one.
    pub commits: u64,
    pub connections: u64,
    /// Connections that the server closed for silence or for unanswered pushes.
    pub evictions: u64,
    /// Connections and long polls that were over the limit.
    #[serde(default)]
    pub refused_connections: u64,
    pub stages: Stages,
    /// The waits before a sync's first retry, its second, and so on. The last holds all later ones too.
    #[serde(default)]
    pub sync_gaps: Vec<RetryGaps>,
    /// Writes that this node committed.
    #[serde(default)]
    pub writes: u64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RetryGaps {
    pub configured_ms: u64,
    pub count: u64,
    /// The sum of the times from a failure to the next try.
    pub measured_ms: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Stages {
    pub notify: StageCounters,
    pub push: StageCounters,
    /// These three run only on a shared database.
    pub dump: StageCounters,
    pub sync: StageCounters,
    pub load: StageCounters,
}

/// One merging task queue: `submitted` = `merged` + `executed` + `dropped` + `pending`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StageCounters {
    pub submitted: u64,
    /// Folded into another task for the same key.
    pub merged: u64,
    /// Finished with success.
    pub executed: u64,
    /// Given up, or no longer wanted.
    pub dropped: u64,
    /// Waiting or running now.
    pub pending: u64,
    /// Attempts started.
    pub tries: u64,
    /// Attempts that followed a failed one.
    pub retries: u64,
    /// The sum of the back-offs that were scheduled.
    pub backoff_ms: u64,
    /// Keys whose tries ran out.
    pub given_up: u64,
}

impl AddAssign for StageCounters {
    fn add_assign(&mut self, other: Self) {
        self.submitted += other.submitted;
        self.merged += other.merged;
        self.executed += other.executed;
        self.dropped += other.dropped;
        self.pending += other.pending;
        self.tries += other.tries;
        self.retries += other.retries;
        self.backoff_ms += other.backoff_ms;
        self.given_up += other.given_up;
    }
}
