//! The flags and variables that say how to reach running servers, for every command that does.

use std::path::PathBuf;

use confstorm_client::{Address, Login};
use confstorm_loadgen::live::Target;
use confstorm_proto::ConfigKey;

use crate::Usage;

#[derive(Clone, clap::Args)]
#[group(id = "access")]
pub struct Access {
    /// The namespace's id [default: public]
    #[arg(long, short, global = true, value_name = "ID", value_parser = namespace)]
    namespace: Option<String>,
    /// The gRPC port, or one for each server, if it is not 1000 above the main port
    #[arg(long, global = true, value_name = "PORT,...", value_delimiter = ',')]
    grpc_port: Vec<u16>,
    /// For https:// servers: trust the certificates in this PEM file, and not the system's
    #[arg(long, global = true, value_name = "FILE")]
    ca_cert: Option<PathBuf>,
}

fn namespace(text: &str) -> Result<String, String> {
    ConfigKey::namespace_id(text.trim())
        .map(str::to_owned)
        .map_err(|fault| fault.0.replace("tenant", "a namespace's id"))
}

impl Access {
    pub fn is_given(&self) -> bool {
        self.namespace.is_some() || !self.grpc_port.is_empty() || self.ca_cert.is_some()
    }

    pub fn target(self, mut addresses: Vec<Address>) -> Result<Target, Usage> {
        if ![0, 1, addresses.len()].contains(&self.grpc_port.len()) {
            return Err(Usage("--grpc-port takes one port, or one for each server".to_owned()));
        }
        for (address, &port) in addresses.iter_mut().zip(self.grpc_port.iter().cycle()) {
            address.grpc_port = Some(port);
        }
        let target = Target {
            addresses,
            namespace: self.namespace.unwrap_or_default(),
            login: login(),
            ca_cert: self.ca_cert,
            balanced_nodes: None,
        };
        target.server_list().map_err(|error| Usage(error.to_string()))?;
        Ok(target)
    }
}

/// From the environment, because arguments show in process lists and CI logs.
fn login() -> Option<Login> {
    let user = std::env::var("CONFSTORM_USERNAME").ok().filter(|user| !user.is_empty())?;
    Some(Login { user, password: std::env::var("CONFSTORM_PASSWORD").unwrap_or_default() })
}
