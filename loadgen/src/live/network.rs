//! The gates that a scenario's faults need. A link that no fault cuts has no proxy.

use std::collections::BTreeMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use confstorm_client::Address;
use confstorm_wire::Clock;
use parking_lot::Mutex;

use super::gate::Gate;
use super::lane::Lane;
use crate::scenario::{Fault, FaultKind, Link, Scenario};

pub struct Network {
    faults: Vec<Fault>,
    gates: Mutex<BTreeMap<Link, Gate>>,
    /// The proxies' thread.
    pub lane: Option<Lane>,
}

impl Network {
    pub fn new(scenario: &Scenario, clock: Clock) -> io::Result<Self> {
        let needed = [FaultKind::Disconnect, FaultKind::Partition, FaultKind::DatabaseDown]
            .into_iter()
            .any(|kind| scenario.has_fault(kind));
        let lane = needed.then(|| Lane::spawn("proxies", clock)).transpose()?;
        Ok(Self { faults: scenario.faults.values().cloned().collect(), gates: Mutex::default(), lane })
    }

    fn gate(&self, link: Link) -> Option<(Gate, &Lane)> {
        let lane = self.lane.as_ref().filter(|_| self.faults.iter().any(|fault| fault.cuts(link)))?;
        Some((self.gates.lock().entry(link).or_default().clone(), lane))
    }

    fn route(&self, link: Link, upstream: SocketAddr) -> io::Result<SocketAddr> {
        let Some((gate, lane)) = self.gate(link) else { return Ok(upstream) };
        let _on_lane = lane.runtime.enter();
        Ok((Ipv4Addr::LOCALHOST, gate.in_front_of(upstream)?).into())
    }

    /// The list of nodes, as this one reaches them.
    pub fn peers_of(&self, from: usize, mains: &[SocketAddr]) -> io::Result<Vec<String>> {
        mains
            .iter()
            .enumerate()
            .map(|(to, &main)| Ok(self.route(Link::Peers { from, to }, main)?.to_string()))
            .collect()
    }

    pub async fn database_of(&self, from: usize, url: &str) -> io::Result<String> {
        let (Some((gate, lane)), url) = (self.gate(Link::Database { from }), url.to_owned()) else {
            return Ok(url.to_owned());
        };
        lane.runtime.spawn(async move { gate.in_front_of_database(&url).await }).await?
    }

    /// The nodes, as the fleet reaches them.
    pub fn for_clients(&self, addresses: &[Address]) -> io::Result<Vec<Address>> {
        let routed = |(to, address): (usize, &Address)| {
            let (mut address, link) = (address.clone(), Link::Clients { to });
            let ip = address.ip.unwrap_or(Ipv4Addr::LOCALHOST.into());
            let main = self.route(link, (ip, address.port).into())?;
            address.grpc_port = address
                .grpc_port
                .map(|port| self.route(link, (ip, port).into()))
                .transpose()?
                .map(|grpc| grpc.port());
            (address.ip, address.port) = (Some(main.ip()), main.port());
            Ok(address)
        };
        addresses.iter().enumerate().map(routed).collect()
    }

    /// For a run that ends in the middle of a fault.
    pub fn open_all(&self) {
        self.faults.iter().flat_map(|fault| self.gates_of(fault)).for_each(|gate| gate.open());
    }

    pub fn gates_of(&self, fault: &Fault) -> Vec<Gate> {
        self.gates
            .lock()
            .iter()
            .filter(|(link, _)| fault.cuts(**link))
            .map(|(_, gate)| gate.clone())
            .collect()
    }
}
