//! Refuses, before anything starts, a scenario that this machine or these servers cannot run.

use confstorm_document::Problem;
use rlimit::Resource;

use super::Servers;
use crate::report::words::grouped;
use crate::scenario::{Fault, FaultKind, Scenario};

/// For standard streams, runtimes, control connections, and the server's listeners and database.
const SPARE_DESCRIPTORS: u64 = 64;

/// What the operating system allows.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    pub descriptors: u64,
    /// Source ports for connections to one address, if known.
    pub ports: Option<u64>,
}

impl Limits {
    /// Raise the soft limit of descriptors first.
    pub fn of_this_process() -> Self {
        let range = std::fs::read_to_string("/proc/sys/net/ipv4/ip_local_port_range").unwrap_or_default();
        let mut ends = range.split_whitespace().map_while(|end| end.parse::<u64>().ok());
        Self {
            descriptors: Resource::NOFILE.get_soft().unwrap_or(u64::MAX),
            ports: ends.next().zip(ends.next()).map(|(low, high)| (high + 1).saturating_sub(low)),
        }
    }
}

pub fn preflight(scenario: &Scenario, servers: &Servers, limits: Limits) -> Result<(), Problem> {
    let nodes = match servers {
        Servers::Own { .. } => scenario.check_own_cluster().map(|()| scenario.cluster.nodes.into())?,
        Servers::Targets { .. } if scenario.cluster.setting_names().next().is_some() => {
            let message = "settings are for a server that the run starts, and a --target is already running";
            return Err(Problem::new(
                &["cluster", "settings"],
                message,
                "remove them, or add --set 'cluster.settings={}'",
            ));
        }
        Servers::Targets { .. } if !scenario.cluster.command.is_empty() => {
            return Err(Problem::new(
                &["cluster", "command"],
                "a --target is already running",
                "remove it, or leave out --target",
            ));
        }
        Servers::Targets { .. } if scenario.cluster.tls => {
            let message = "this is for a server that the run starts, and a --target is already running";
            return Err(Problem::new(
                &["cluster", "tls"],
                message,
                "remove it, and write the target as https://HOST:PORT",
            ));
        }
        Servers::Targets { target, .. } => target.addresses.len() as u64,
    };
    for (name, fault) in &scenario.faults {
        check_fault(fault, servers)
            .map_err(|(message, hint)| Problem::new(&["faults", name, "kind"], message, hint))?;
    }
    scenario.check_nodes(nodes)?;
    check_sockets(scenario, nodes, servers.probes(scenario), limits)
}

/// The error is a message and a hint.
fn check_fault(fault: &Fault, servers: &Servers) -> Result<(), (&'static str, &'static str)> {
    match (servers, fault.kind) {
        (_, FaultKind::Disconnect | FaultKind::Exec) => Ok(()),
        (Servers::Targets { .. }, _) => Err((
            "the run cannot do this to a --target",
            "use kind = \"exec\", or let the run start the servers",
        )),
        (Servers::Own { database, .. }, FaultKind::DatabaseDown)
            if database.as_ref().is_none_or(|url| url.to_lowercase().starts_with("sqlite")) =>
        {
            Err((
                "a SQLite file cannot be cut off",
                "set CONFSTORM_DATABASE=mysql://USER:PASSWORD@HOST:PORT/NAME",
            ))
        }
        _ => Ok(()),
    }
}

fn check_sockets(scenario: &Scenario, nodes: u64, probes: u64, limits: Limits) -> Result<(), Problem> {
    let fleets = scenario.clients.iter().map(|(name, fleet)| (fleet.count, ["clients", name, "count"]));
    let loads = scenario
        .loads()
        .map(|(operation, name, load)| (load.connections, [operation.table(), name, "connections"]));
    let users: Vec<(u32, [&str; 3])> = fleets.chain(loads).collect();
    let sockets = probes + users.iter().map(|(count, _)| u64::from(*count)).sum::<u64>();
    let largest = users.iter().max_by_key(|(count, _)| count).map_or(&[][..], |(_, path)| path);
    // Each thread's runtime holds a few as well.
    // A proxy has two more for each client.
    let proxied = if scenario.has_fault(FaultKind::Disconnect) { 2 * scenario.client_count() } else { 0 };
    let descriptors = sockets + proxied + SPARE_DESCRIPTORS + 4 * super::client_threads(scenario) as u64;
    if descriptors > limits.descriptors {
        let message = format!(
            "the run needs {} file descriptors, and a process here may have {}",
            grouped(descriptors),
            grouped(limits.descriptors)
        );
        let hint = format!(
            "use {} fewer connections, raise the hard limit (`ulimit -Hn`), or predict it with `confstorm sim`",
            grouped(descriptors - limits.descriptors)
        );
        return Err(Problem::new(largest, message, hint));
    }
    if let Some(ports) = limits.ports.filter(|&ports| sockets.div_ceil(nodes) > ports) {
        let message = format!(
            "the run needs {} connections to each node, and this machine has {} source ports",
            grouped(sockets.div_ceil(nodes)),
            grouped(ports)
        );
        return Err(Problem::new(
            largest,
            message,
            "use fewer connections or more targets, or widen net.ipv4.ip_local_port_range",
        ));
    }
    Ok(())
}
