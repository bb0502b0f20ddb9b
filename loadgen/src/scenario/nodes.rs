//! The checks that depend on which nodes a run has.

use confstorm_document::Problem;

use super::{FaultKind, Scenario};

impl Scenario {
    /// Whether it can run on this many.
    pub fn check_nodes(&self, nodes: u64) -> Result<(), Problem> {
        let loads =
            self.loads().map(|(operation, name, load)| ([operation.table(), name, "node"], load.node));
        let loads =
            loads.chain(self.clients.iter().map(|(name, fleet)| (["clients", name, "node"], fleet.node)));
        for (path, node) in
            loads.chain(self.faults.iter().map(|(name, fault)| (["faults", name, "node"], fault.node)))
        {
            if let Some(node) = node.filter(|&node| u64::from(node) >= nodes) {
                let hint = format!("nodes are counted from 0, so use at most {}", nodes - 1);
                return Err(Problem::new(&path, format!("there is no node {node}"), hint));
            }
        }
        if let Some((name, _)) =
            self.faults.iter().find(|(_, fault)| fault.kind == FaultKind::Partition && nodes < 2)
        {
            return Err(Problem::new(
                &["faults", name, "kind"],
                "a single node has no peers",
                "raise cluster.nodes",
            ));
        }
        if self.faults.values().filter(|fault| fault.heals_at(self).is_none()).count() as u64 >= nodes {
            return Err(Problem::new(
                &["faults"],
                "no node would be left to check at the end",
                "give a kill a `for`",
            ));
        }
        Ok(())
    }

    /// Whether a run can start its `cluster`.
    pub fn check_own_cluster(&self) -> Result<(), Problem> {
        if !self.cluster.command.is_empty()
            && (self.cluster.tls || self.cluster.setting_names().next().is_some())
        {
            return Err(Problem::new(
                &["cluster", "command"],
                "`settings` and `tls` are for confstorm's own server",
                "put them in the command",
            ));
        }
        if self.cluster.setting_names().any(|set| set == "tls") {
            return Err(Problem::new(
                &["cluster", "settings", "tls"],
                "the run makes its own certificate",
                "write cluster.tls = true instead",
            ));
        }
        match ["bind", "port", "data_dir", "database", "peers"]
            .into_iter()
            .find(|name| self.cluster.setting_names().any(|set| set == *name))
        {
            Some(name) => {
                Err(Problem::new(&["cluster", "settings", name], "the run chooses this itself", "remove it"))
            }
            None => Ok(()),
        }
    }
}
