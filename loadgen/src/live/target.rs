//! Running servers, and how the user says to reach them.

use std::net::Ipv4Addr;
use std::path::PathBuf;

use confstorm_client::live::{Access, ServerList};
use confstorm_client::{Address, ConfigClient, Error, Login, Options};

use crate::conduct::CALL_PATIENCE;

/// A balancer that picks at random misses a given node with this many connections for each about once in 3,000 runs.
const CONNECTIONS_PER_BALANCED_NODE: usize = 8;

#[derive(Clone)]
pub struct Target {
    pub addresses: Vec<Address>,
    pub namespace: String,
    pub login: Option<Login>,
    pub ca_cert: Option<PathBuf>,
    /// Each address is a load balancer in front of this many nodes.
    pub balanced_nodes: Option<u32>,
}

impl Target {
    /// For the fleet, the publishers and the readers.
    pub fn server_list(&self) -> Result<ServerList, Error> {
        ServerList::new(&self.addresses, Access { ca_cert: self.ca_cert.as_deref(), shares_replies: true })
    }

    pub fn options(&self) -> Options {
        let mut options = Options::with_servers(self.addresses.clone());
        options.namespace = self.namespace.clone();
        options.login = self.login.clone();
        options.ca_cert = self.ca_cert.clone();
        options
    }

    /// For untimed calls to these of its addresses.
    pub(super) fn client(&self, addresses: &[Address]) -> Result<ConfigClient, Error> {
        let mut options = self.options();
        options.servers = addresses.to_vec();
        options.timeout = CALL_PATIENCE;
        // The address that the ledger expects of the harness's own reads.
        options.ip = Some(Ipv4Addr::LOCALHOST.into());
        ConfigClient::new(options)
    }

    /// The connections to each address through which every key is read back.
    pub(super) fn probes_per_address(&self) -> usize {
        self.balanced_nodes.map_or(1, |nodes| nodes as usize * CONNECTIONS_PER_BALANCED_NODE)
    }
}
