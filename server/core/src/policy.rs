//! The timings and limits that an operator can set. The defaults for pushes and probes are Nacos's.

use std::path::PathBuf;
use std::time::Duration;

use confstorm_document::Span;
use serde::{Deserialize, Serialize};

use crate::Backoff;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct NotifyPolicy {
    /// Changes wait for the next multiple of this. Zero notifies at once.
    pub window: Span,
}

impl NotifyPolicy {
    pub(crate) fn due(&self, now: Duration) -> Duration {
        match self.window.0.as_nanos() {
            0 => now,
            window => Duration::from_nanos_u128(now.as_nanos().next_multiple_of(window)),
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PushPolicy {
    /// Whether changes to a key that is already being pushed to a client share one notification.
    pub merge: bool,
    /// How long a client has to acknowledge.
    pub timeout: Span,
    /// After the nth failed try, the next waits n times this.
    pub backoff: Span,
    /// After this many failed tries in a row, the connection is closed.
    pub max_tries: u32,
    /// Without merging, the most notifications queued for one client. Past it, they merge after all.
    pub max_unmerged: u64,
}

impl Default for PushPolicy {
    fn default() -> Self {
        Self {
            merge: true,
            timeout: Span::secs(3),
            backoff: Span::secs(2),
            max_tries: 50,
            max_unmerged: 10_000,
        }
    }
}

impl Backoff for PushPolicy {
    fn after(&self, failures: u32) -> Option<Duration> {
        (failures < self.max_tries).then(|| self.backoff.0 * failures)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SessionPolicy {
    /// A client that is silent for this long is probed.
    pub idle: Span,
    /// How long it has to answer.
    pub probe_timeout: Span,
    /// A client that takes nothing from its stream for this long is closed.
    pub blocked: Span,
    /// The most keys that one connection may listen to. SDKs open another connection at 3,000.
    pub max_listens: usize,
    /// The most gRPC connections and held polls, together. 0 is no limit.
    pub max_connections: usize,
}

impl SessionPolicy {
    /// A client that is turned away polls again at once, so its refusal waits.
    pub const PAUSE_WHEN_FULL: Duration = Duration::from_secs(1);

    pub fn is_full(&self, sessions: usize) -> bool {
        (1..=sessions).contains(&self.max_connections)
    }

    /// How long a poll is held that asks for this time-out. The margin lets the reply arrive before it, and the
    /// least is Nacos's.
    pub fn poll_hold(timeout: Duration) -> Duration {
        const MARGIN: Duration = Duration::from_millis(500);
        timeout.saturating_sub(MARGIN).clamp(Duration::from_secs(10), Duration::from_secs(600))
    }
}

impl Default for SessionPolicy {
    fn default() -> Self {
        Self {
            idle: Span::secs(20),
            probe_timeout: Span::secs(5),
            blocked: Span::secs(300),
            max_listens: 100_000,
            max_connections: 0,
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LoadPolicy {
    /// How often a node looks at the database, whether or not a peer has told it to.
    pub poll: Span,
    /// The longest that a new connection waits for the node to catch up.
    pub catch_up: Span,
    /// The pause between looks while the database is down.
    pub retry: Span,
}

impl Default for LoadPolicy {
    fn default() -> Self {
        Self { poll: Span::secs(1), catch_up: Span::millis(500), retry: Span::millis(250) }
    }
}

impl Backoff for LoadPolicy {
    fn after(&self, _: u32) -> Option<Duration> {
        Some(self.retry.0)
    }
}

/// A sync's nth retry, counted from 0, waits `backoff` + `backoff_step` x n². It is never given up.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SyncPolicy {
    pub timeout: Span,
    pub backoff: Span,
    pub backoff_step: Span,
}

impl SyncPolicy {
    /// n stops growing here.
    pub const LAST_STEP: u32 = 7;

    pub fn wait(&self, retry: u32) -> Duration {
        self.backoff.0 + self.backoff_step.0 * retry.min(Self::LAST_STEP).pow(2)
    }
}

impl Default for SyncPolicy {
    fn default() -> Self {
        Self { timeout: Span::secs(1), backoff: Span::millis(500), backoff_step: Span::secs(1) }
    }
}

impl Backoff for SyncPolicy {
    fn after(&self, failures: u32) -> Option<Duration> {
        Some(self.wait(failures.saturating_sub(1)))
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ClusterPolicy {
    pub ca_cert: Option<PathBuf>,
    pub hand_over: Span,
    pub rebalance_rate: u32,
}

impl Default for ClusterPolicy {
    fn default() -> Self {
        Self { ca_cert: None, hand_over: Span::secs(10), rebalance_rate: 100 }
    }
}
