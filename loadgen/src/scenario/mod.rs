//! What a run does, as users write it. `docs/scenarios.md` describes the format.

mod builtin;
mod check;
mod choices;
mod fault;
mod network;
mod nodes;
mod threshold;
mod world;

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};

use confstorm_document::{Diagnostic, Problem, Size, Source, Span, Table};
use confstorm_proto::{Origin, Tag};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use builtin::{BUILT_IN, DEFAULT_SCENARIO, open};
pub use check::MAX_KEYS;
pub use choices::{Action, Direction, FaultKind, Protocol, Sdk};
pub use fault::{Cut, Fault, Link};
pub use network::Network;
pub use threshold::{Threshold, Thresholds};
pub use world::Sim;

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
    pub sim: Sim,
    pub configs: BTreeMap<String, ConfigSet>,
    pub clients: BTreeMap<String, Fleet>,
    pub publishers: BTreeMap<String, Load>,
    pub readers: BTreeMap<String, Load>,
    pub rollouts: BTreeMap<String, Rollout>,
    pub faults: BTreeMap<String, Fault>,
    pub abort: AbortRule,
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
            sim: Sim::default(),
            configs: BTreeMap::new(),
            clients: BTreeMap::new(),
            publishers: BTreeMap::new(),
            readers: BTreeMap::new(),
            rollouts: BTreeMap::new(),
            faults: BTreeMap::new(),
            abort: AbortRule::default(),
            thresholds: Thresholds::default(),
        }
    }
}

impl Scenario {
    /// Reads and checks a scenario. The rest of this crate relies on the checks.
    pub fn load(source: &Source) -> Result<Self, Diagnostic> {
        let scenario: Self = source.parse()?;
        scenario.check().map_err(|problem| source.locate(problem))?;
        Ok(scenario)
    }

    /// For one that was changed after it was loaded.
    pub fn check(&self) -> Result<(), Problem> {
        check::check(self)
    }

    pub fn has_fault(&self, kind: FaultKind) -> bool {
        self.faults.values().any(|fault| fault.kind == kind)
    }

    /// Whether the nodes need a database server, where a file of their own will not do.
    pub fn shares_database(&self) -> bool {
        self.cluster.nodes > 1 || self.has_fault(FaultKind::DatabaseDown)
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
    /// Also the section of a result that counts such calls.
    pub fn noun(self) -> &'static str {
        match self {
            Self::Publish => "publish",
            Self::Read => "read",
        }
    }

    /// The table of a scenario that holds such loads.
    pub fn table(self) -> &'static str {
        match self {
            Self::Publish => "publishers",
            Self::Read => "readers",
        }
    }
}

/// The servers that the run starts, unless it is given targets.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Cluster {
    pub nodes: u32,
    /// Starts any server in place of confstorm. `{port}`, `{grpc_port}`, `{data_dir}`, `{peers}` and `{node}` are filled in.
    pub command: Vec<String>,
    /// How long a node may take to start, or to stop.
    pub ready_timeout: Span,
    /// Whether all connections use TLS, with a certificate that is made for the run.
    pub tls: bool,
    /// Settings of `confstorm serve`.
    #[schemars(with = "BTreeMap<String, serde_json::Value>")]
    pub settings: Table,
    /// By node: settings that replace the top-level entries of the same name in `settings`.
    #[schemars(with = "Vec<BTreeMap<String, serde_json::Value>>")]
    pub node_settings: Vec<Table>,
}

impl Cluster {
    pub fn settings_of(&self, node: usize) -> Table {
        self.settings
            .clone()
            .into_iter()
            .chain(self.node_settings.get(node).cloned().unwrap_or_default())
            .collect()
    }

    /// The top-level names that are set for any node.
    pub fn setting_names(&self) -> impl Iterator<Item = &str> {
        self.node_settings.iter().chain([&self.settings]).flat_map(Table::keys).map(String::as_str)
    }
}

impl Default for Cluster {
    fn default() -> Self {
        Self {
            nodes: 1,
            command: Vec::new(),
            ready_timeout: Span::secs(180),
            tls: false,
            settings: Table::new(),
            node_settings: Vec::new(),
        }
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Generator {
    /// Threads for the clients. The default is half of the cores that the run may use.
    pub threads: Option<u32>,
}

impl Generator {
    /// By default the other half of the cores is left to a server on the same machine.
    pub fn threads_on(&self, cores: u32) -> u32 {
        self.threads.unwrap_or((cores / 2).max(1))
    }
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
    /// The clients start on this node, counted from 0, and not on each in turn.
    pub node: Option<u32>,
    /// The addresses that the clients declare, in turn. The default is 127.0.0.1.
    pub ips: Option<Network>,
    /// The clients ask for this tag's versions.
    pub tag: Option<String>,
    /// The share of notifications that are ignored, from the end of the warm-up until the drain.
    #[serde(default)]
    pub drop_acks: f64,
    /// During `duration`, each client reads its socket only this often. As long as the duration, it does not read at all.
    pub reads_every: Option<Span>,
    /// During `duration`, each client drops its connection and comes back about this often.
    pub reconnects_every: Option<Span>,
    /// If false, the clients are in no latency and no count of pairs. They must still be current at the end.
    #[serde(default = "yes")]
    pub timed: bool,
    /// Connections a second. The default is 2,000, or all within 30 s if that is faster.
    pub connect_rate: Option<f64>,
    /// Replaces the SDK's period between health checks.
    pub health_check: Option<Span>,
    /// Replaces the SDK's period between checks of all keys.
    pub resync: Option<Span>,
}

fn yes() -> bool {
    true
}

fn default_listens() -> u32 {
    1
}

impl Fleet {
    pub fn connects_per_second(&self) -> f64 {
        self.connect_rate.unwrap_or((f64::from(self.count) / 30.0).max(2000.0))
    }

    /// What its client of this number says of itself.
    pub fn origin(&self, client: u32) -> Origin {
        let ip = self.ips.map_or(Ipv4Addr::LOCALHOST.into(), |network| network.address(client));
        Origin::new(ip, Tag::parse(self.tag.as_deref()).unwrap_or(None))
    }

    /// Each address once.
    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.ips.into_iter().flat_map(|network| {
            (0..self.count.min(network.size())).map(move |client| network.address(client))
        })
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
    #[serde(default)]
    pub protocol: Protocol,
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

/// Changes to every key of a set, one after another. Each is checked by what the clients then hold.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rollout {
    pub configs: String,
    pub steps: Vec<Step>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Step {
    /// From the end of the warm-up. A step also waits until the one before has reached everyone.
    #[serde(default)]
    pub at: Span,
    #[serde(rename = "do")]
    pub action: Action,
    /// For a beta: the fleet whose addresses get it.
    pub clients: Option<String>,
    /// For `tag` and `untag`.
    pub tag: Option<String>,
}

/// When to stop a run at once, to spare a server that others use.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AbortRule {
    /// Past this many failed calls and lost or refused connections.
    pub errors: Option<u64>,
    /// When any call or push has taken longer than this, finished or not.
    pub latency: Option<Span>,
}
