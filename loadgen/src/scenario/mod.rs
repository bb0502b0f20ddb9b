//! What a run does, as users write it. `docs/scenarios.md` describes the format.

mod builtin;
mod check;
mod threshold;

use std::collections::BTreeMap;

use confstorm_document::{Diagnostic, Size, Source, Span, Table};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};

pub use builtin::{BUILT_IN, DEFAULT_SCENARIO, open};
pub use threshold::{Threshold, Thresholds};

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Scenario {
    pub description: String,
    pub seed: u64,
    /// Load runs, and nothing is counted.
    pub warmup: Span,
    pub duration: Span,
    /// The most to wait after the last publish.
    pub drain: Span,
    pub cluster: Cluster,
    pub generator: Generator,
    pub configs: BTreeMap<String, ConfigSet>,
    pub clients: BTreeMap<String, Fleet>,
    pub publishers: BTreeMap<String, Load>,
    pub readers: BTreeMap<String, Load>,
    pub thresholds: Thresholds,
}

impl Default for Scenario {
    fn default() -> Self {
        Self {
            description: String::new(),
            seed: 1,
            warmup: Span::secs(2),
            duration: Span::secs(20),
            drain: Span::secs(10),
            cluster: Cluster::default(),
            generator: Generator::default(),
            configs: BTreeMap::new(),
            clients: BTreeMap::new(),
            publishers: BTreeMap::new(),
            readers: BTreeMap::new(),
            thresholds: Thresholds::default(),
        }
    }
}

impl Scenario {
    /// Reads and checks a scenario. The rest of this crate relies on the checks.
    pub fn load(source: &Source) -> Result<Self, Diagnostic> {
        let scenario: Self = source.parse()?;
        check::check(&scenario).map_err(|problem| source.locate(problem))?;
        Ok(scenario)
    }

    pub fn client_count(&self) -> u64 {
        self.clients.values().map(|fleet| u64::from(fleet.count)).sum()
    }

    /// Publishers, then readers. An arrival names its load by its place in this order.
    pub fn loads(&self) -> impl Iterator<Item = (Operation, &str, &Load)> {
        let groups = [(Operation::Publish, &self.publishers), (Operation::Read, &self.readers)];
        groups.into_iter().flat_map(|(operation, loads)| {
            loads.iter().map(move |(name, load)| (operation, name.as_str(), load))
        })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Publish,
    Read,
}

impl Operation {
    /// The table of a scenario that holds such loads.
    pub fn table(self) -> &'static str {
        match self {
            Self::Publish => "publishers",
            Self::Read => "readers",
        }
    }
}

/// The server that the run starts, unless it is given targets.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Cluster {
    pub nodes: u32,
    /// Settings of `confstorm serve`.
    #[schemars(with = "BTreeMap<String, serde_json::Value>")]
    pub settings: Table,
}

impl Default for Cluster {
    fn default() -> Self {
        Self { nodes: 1, settings: Table::new() }
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Generator {
    /// Threads for the clients. The default is half of the cores that the run may use.
    pub threads: Option<u32>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ConfigSet {
    pub count: u32,
    pub size: Size,
}

impl Default for ConfigSet {
    fn default() -> Self {
        Self { count: 1, size: Size(1024) }
    }
}

/// Clients that listen, each on its own connection.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Fleet {
    pub count: u32,
    pub configs: String,
    /// Distinct keys for each client, picked by the seed.
    #[serde(default = "default_listens")]
    pub listens: u32,
    #[serde(default)]
    pub sdk: Sdk,
    /// The share of notifications that are ignored, from the end of the warm-up until the drain.
    #[serde(default)]
    pub drop_acks: f64,
    /// Connections a second. The default is 2,000, or all within 30 s if that is faster.
    pub connect_rate: Option<f64>,
    /// Replaces the SDK's period between health checks.
    pub health_check: Option<Span>,
    /// Replaces the SDK's period between checks of all keys.
    pub resync: Option<Span>,
}

fn default_listens() -> u32 {
    1
}

/// Whose messages and timers the clients imitate.
#[derive(Debug, Clone, Copy, Default, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Sdk {
    #[default]
    Java,
}

impl<'de> Deserialize<'de> for Sdk {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        match name.trim().to_lowercase().as_str() {
            "java" => Ok(Self::Java),
            _ => Err(de::Error::custom(format!("there is no profile for {name:?}; write \"java\""))),
        }
    }
}

/// Publishes or reads on a fixed schedule, which no slow reply moves.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Load {
    pub configs: String,
    /// Calls a second over the whole set, evenly from time 0.
    #[serde(default)]
    pub rate: f64,
    /// The rate at the end, reached in a straight line.
    pub ramp_to: Option<f64>,
    /// Further calls that are all due at once.
    pub burst: Option<Burst>,
    /// The Zipf exponent by which keys are picked. At 0 they take turns.
    #[serde(default)]
    pub skew: f64,
    #[serde(default = "default_connections")]
    pub connections: u32,
    /// Calls go only to this target, counted from 0.
    pub node: Option<u32>,
}

fn default_connections() -> u32 {
    8
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Burst {
    pub size: u32,
    /// The first burst is at time 0.
    pub every: Span,
}
