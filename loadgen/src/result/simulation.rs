//! What a prediction rests on.

use confstorm_document::Span;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Simulation {
    /// The server whose costs the profile holds.
    pub fitted_to: String,
    /// Whether a load generator shared the nodes' machine, as in a live run.
    pub like_live: bool,
    pub world: World,
    /// How this run differs from those that were compared with live runs. Each makes the error unknown.
    pub beyond_checked_range: Vec<String>,
    /// The size of the simulation: packets, timers and turns on a core.
    pub events: u64,
}

/// The scenario's `sim` table, with what it left out filled in.
#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
pub struct World {
    pub delay: Span,
    pub jitter: Span,
    pub loss: f64,
    pub bandwidth_mbps: f64,
    pub cores: u32,
    pub commit: Span,
}
