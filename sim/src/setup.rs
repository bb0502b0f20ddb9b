//! What a scenario needs, besides itself, to be simulated.

use std::time::Duration;

use confstorm_document::{Problem, Span};
use confstorm_loadgen::report::words::grouped;
use confstorm_loadgen::result::World;
use confstorm_loadgen::scenario::{FaultKind, Scenario};

use crate::node::Settings;
use crate::profile::Profile;

/// At about 2 KiB each, more would not fit in the memory of a large workstation.
const MAX_CLIENTS: u64 = 20_000_000;
/// The largest runs that were compared with live ones. `docs/simulator.md` has the errors.
const CHECKED_CLIENTS: u64 = 15_000;
const CHECKED_NODES: u32 = 3;

#[derive(Debug, Clone)]
pub struct Setup<'a> {
    pub(crate) profile: &'a Profile,
    pub(crate) like_live: bool,
    pub(crate) world: World,
    /// By node.
    pub(crate) settings: Vec<Settings>,
}

impl<'a> Setup<'a> {
    /// Refuses what cannot be simulated.
    pub fn new(scenario: &Scenario, profile: &'a Profile, like_live: bool) -> Result<Self, Problem> {
        check(scenario)?;
        let micros = |micros| Span(Duration::from_micros(micros));
        let (delay, jitter, bandwidth_mbps, cores) = match like_live {
            true => (micros(10), micros(10), 100_000.0, profile.machine.usable_cores),
            false => (micros(250), micros(100), 10_000.0, 4),
        };
        let (sim, cluster) = (scenario.sim, &scenario.cluster);
        let world = World {
            delay: sim.delay.unwrap_or(delay),
            jitter: sim.jitter.unwrap_or(jitter),
            loss: sim.loss.unwrap_or(0.0),
            bandwidth_mbps: sim.bandwidth_mbps.unwrap_or(bandwidth_mbps),
            cores: sim.cores.unwrap_or(cores),
            commit: sim.commit.unwrap_or(profile.commit),
        };
        let settings = (0..cluster.nodes as usize)
            .map(|node| confstorm_document::deserialize(cluster.settings_of(node)));
        let settings =
            settings.collect::<Result<_, _>>().map_err(|problem| problem.under(&["cluster", "settings"]))?;
        Ok(Self { profile, like_live, world, settings })
    }

    pub(crate) fn beyond_checked_range(&self, scenario: &Scenario) -> Vec<String> {
        let has_auth = scenario.cluster.setting_names().any(|name| name == "auth");
        let sim = scenario.sim;
        let changes_world = sim.delay.or(sim.jitter).or(sim.commit).is_some()
            || sim.loss.or(sim.bandwidth_mbps).is_some()
            || sim.cores.is_some();
        let differences = [
            (scenario.client_count() > CHECKED_CLIENTS, format!("over {} clients", grouped(CHECKED_CLIENTS))),
            (scenario.cluster.nodes > CHECKED_NODES, format!("over {CHECKED_NODES} nodes")),
            (!self.like_live || changes_world, "other machines than the profile's".to_owned()),
            (scenario.cluster.tls || has_auth, "TLS or auth, which cost nothing here".to_owned()),
            (
                !self.profile.fitted_to.starts_with("confstorm"),
                "another server's costs on confstorm's logic".to_owned(),
            ),
        ];
        differences.into_iter().filter(|(differs, _)| *differs).map(|(_, what)| what).collect()
    }
}

fn check(scenario: &Scenario) -> Result<(), Problem> {
    let hint = "remove it, or use `confstorm run`";
    if !scenario.cluster.command.is_empty() {
        return Err(Problem::new(
            &["cluster", "command"],
            "the simulator runs only confstorm's own server",
            hint,
        ));
    }
    if let Some((name, fault)) = scenario.faults.iter().find(|(_, fault)| !fault.command.is_empty()) {
        let field = if fault.kind == FaultKind::Exec { "kind" } else { "command" };
        return Err(Problem::new(&["faults", name, field], "the simulator runs no commands", hint));
    }
    if scenario.client_count() > MAX_CLIENTS {
        let message = format!("the simulator takes at most {} clients", grouped(MAX_CLIENTS));
        return Err(Problem::new(&["clients"], message, "use fewer clients, and fewer nodes in proportion"));
    }
    scenario.check_own_cluster()?;
    scenario.check_nodes(scenario.cluster.nodes.into())
}
