//! Merging and retries: as clients see them, and as a confstorm server counts them.

use confstorm_proto::{RetryGaps, ServerStats, StageCounters};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ratio;

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Merge {
    /// Notifications that reached clients, ignored ones included.
    pub notifications: u64,
    /// Queries that clients made for changed keys.
    pub fetches: u64,
    /// `push.expected` over `notifications`.
    pub publishes_per_notification: Option<f64>,
    /// Writes that shared one synced commit. Null unless the server is confstorm.
    pub writes_per_commit: Option<f64>,
    /// Null unless the server is confstorm.
    pub stages: Option<Stages<MergeStage>>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Retry {
    /// Notifications that clients ignored because of `drop_acks`.
    pub ignored_notifications: u64,
    /// Notifications that surely repeated an earlier one.
    pub repeated_notifications: u64,
    /// From an ignored notification to its repeat.
    pub gap_ms: Option<super::Latency>,
    /// Handshakes after a client's first.
    pub reconnects: u64,
    /// Null unless the server is confstorm.
    pub stages: Option<Stages<RetryStage>>,
    /// For the retries that syncs made: the first, the second, and so on.
    #[serde(default)]
    pub sync_gaps: Vec<SyncGap>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
pub struct SyncGap {
    pub count: u64,
    pub configured_ms: u64,
    /// The mean time from a failure to the next try.
    pub measured_ms: f64,
}

/// The server's task queues.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "{T}s")]
pub struct Stages<T> {
    /// One task for each change: tell the key's listeners.
    pub notify: T,
    /// One task for each change and listener: send a notification until it is acknowledged.
    pub push: T,
    /// On a shared database, one task for each change and node: update the copy on disk.
    pub dump: Option<T>,
    /// One for each commit and peer: say that there is something new.
    pub sync: Option<T>,
    /// One for each sync, poll and new connection: read what is new.
    pub load: Option<T>,
}

/// `submitted` = `merged` + `executed` + `dropped` + `pending`.
#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
pub struct MergeStage {
    /// Tasks in the measured time, and any left over from the warm-up.
    pub submitted: u64,
    pub merged: u64,
    pub executed: u64,
    pub dropped: u64,
    pub pending: u64,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
pub struct RetryStage {
    pub tries: u64,
    /// Tries that followed a failed one.
    pub retries: u64,
    /// The sum of the back-offs that were scheduled.
    pub backoff_ms: u64,
    pub given_up: u64,
}

/// Adds what the nodes counted between two readings. `after` has the last reading of every boot, those that
/// have ended included; if one is missing, nothing is added.
pub fn add_server_counts(
    merge: &mut Merge,
    retry: &mut Retry,
    before: &[ServerStats],
    after: &[ServerStats],
) {
    if !before.iter().all(|first| after.iter().any(|last| last.boot_id == first.boot_id)) {
        return;
    }
    let total =
        |nodes: &[ServerStats], count: &dyn Fn(&ServerStats) -> u64| nodes.iter().map(count).sum::<u64>();
    let growth =
        |count: &dyn Fn(&ServerStats) -> u64| total(after, count).saturating_sub(total(before, count));
    let stage = |of: fn(&ServerStats) -> StageCounters| {
        let merged = MergeStage {
            submitted: growth(&|stats| of(stats).submitted) + total(before, &|stats| of(stats).pending),
            merged: growth(&|stats| of(stats).merged),
            executed: growth(&|stats| of(stats).executed),
            dropped: growth(&|stats| of(stats).dropped),
            pending: total(after, &|stats| of(stats).pending),
        };
        let retried = RetryStage {
            tries: growth(&|stats| of(stats).tries),
            retries: growth(&|stats| of(stats).retries),
            backoff_ms: growth(&|stats| of(stats).backoff_ms),
            given_up: growth(&|stats| of(stats).given_up),
        };
        (merged, retried)
    };
    let (notify, push) = (stage(|stats| stats.stages.notify), stage(|stats| stats.stages.push));
    let [dump, sync, load] = [
        stage(|stats| stats.stages.dump),
        stage(|stats| stats.stages.sync),
        stage(|stats| stats.stages.load),
    ]
    .map(|stage| Some(stage).filter(|_| total(after, &|stats| stats.stages.load.submitted) > 0).unzip());
    merge.writes_per_commit =
        ratio(growth(&|stats| stats.writes) as f64, growth(&|stats| stats.commits) as f64);
    merge.stages = Some(Stages { notify: notify.0, push: push.0, dump: dump.0, sync: sync.0, load: load.0 });
    retry.stages = Some(Stages { notify: notify.1, push: push.1, dump: dump.1, sync: sync.1, load: load.1 });
    let gap = |(retry, gaps): (usize, &RetryGaps)| {
        let of = |stats: &ServerStats| stats.sync_gaps.get(retry).copied().unwrap_or_default();
        let count = growth(&|stats| of(stats).count);
        let measured_ms = ratio(growth(&|stats| of(stats).measured_ms) as f64, count as f64)?;
        Some(SyncGap { count, configured_ms: gaps.configured_ms, measured_ms })
    };
    retry.sync_gaps =
        after.iter().take(1).flat_map(|stats| stats.sync_gaps.iter().enumerate()).filter_map(gap).collect();
}
