//! The addresses that a fleet declares. No socket uses them.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// An address, or a network such as `10.1.0.0/24`.
#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(with = "String")]
pub struct Network(IpNet);

impl Network {
    pub fn size(self) -> u32 {
        2u32.saturating_pow((self.0.max_prefix_len() - self.0.prefix_len()).into())
    }

    /// Counted from its first, and round again.
    pub fn address(self, number: u32) -> IpAddr {
        match (self.0.network(), number % self.size()) {
            (IpAddr::V4(first), offset) => Ipv4Addr::from(first.to_bits() + offset).into(),
            (IpAddr::V6(first), offset) => Ipv6Addr::from(first.to_bits() + u128::from(offset)).into(),
        }
    }
}

impl TryFrom<String> for Network {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let network = text.trim().parse().or_else(|_| text.trim().parse::<IpAddr>().map(IpNet::from));
        network
            .map(Self)
            .map_err(|_| format!("{text:?} is no address or network; write it like \"10.1.0.0/24\""))
    }
}

impl From<Network> for String {
    fn from(network: Network) -> Self {
        network.0.to_string()
    }
}
