//! The world in which a simulation runs. A live run ignores it.

use confstorm_document::{Problem, Span};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::check::within;

/// What is left out is as in one data centre, or with `--like-live` as on the profile's machine.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Sim {
    /// One way, between any two parties.
    pub delay: Option<Span>,
    /// Each packet takes up to this much longer.
    pub jitter: Option<Span>,
    /// The share of packets that have to be sent again.
    pub loss: Option<f64>,
    /// Of each node, in each direction, in megabits a second.
    pub bandwidth_mbps: Option<f64>,
    /// Of each node.
    pub cores: Option<u32>,
    /// How long the database takes to make a commit durable.
    pub commit: Option<Span>,
    /// Also check the nodes from inside: that no change waits needlessly, and that queues and retries are bounded.
    pub audit: bool,
}

impl Sim {
    pub(super) fn check(&self) -> Result<(), Problem> {
        for (field, time) in [("delay", self.delay), ("jitter", self.jitter), ("commit", self.commit)] {
            within(&[field], time.unwrap_or_default(), Span::secs(0)..=Span::secs(60))?;
        }
        within(&["loss"], self.loss.unwrap_or(0.0), 0.0..=0.5)?;
        within(&["bandwidth_mbps"], self.bandwidth_mbps.unwrap_or(1.0), 0.1..=1e7)?;
        within(&["cores"], self.cores.unwrap_or(1), 1..=1024)
    }
}
