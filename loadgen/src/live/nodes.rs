//! The servers under test, and the untimed calls to them: seeding, rollouts, reading back, and cleaning up.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use confstorm_client::live::{Authenticator, ServerList};
use confstorm_client::{Address, ConfigClient, Error, Publish, Version};
use confstorm_proto::ServerStats;
use confstorm_wire::Clock;
use futures_util::{StreamExt, TryStreamExt, future, stream};
use parking_lot::Mutex;
use tokio::sync::RwLock;
use tokio::task::JoinSet;

use super::network::Network;
use super::{Target, cleanup};
use crate::conduct::{CONNECT_PATIENCE, RunError};
use crate::content::Seen;
use crate::footprint::{self, Footprint};
use crate::plan::Plan;

const STATS_PATIENCE: Duration = Duration::from_secs(2);
const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// Reads of an address's counters, to see whether one node answers them all.
const BALANCER_PROBES: usize = 8;

pub struct Nodes {
    /// All of them, for clients that may fail over.
    pub all: Arc<ServerList>,
    /// The same, through the proxies of any `disconnect`.
    pub for_fleet: Arc<ServerList>,
    /// The counters of the boots that faults have ended.
    last_stats: Mutex<Vec<ServerStats>>,
    /// For writes. It fails over too.
    writer: ConfigClient,
    /// For reading back: one to each node, or several to each balancer.
    probes: Vec<(Address, ConfigClient)>,
    /// Whether an address stands for several nodes, so that one's counters would mislead.
    balanced: bool,
    /// Each untimed write holds the lock for reading while it is out.
    write_in_doubt: Arc<RwLock<AtomicBool>>,
    _token_renewal: JoinSet<()>,
    plan: Arc<Plan>,
}

impl Nodes {
    /// Returns once every address has answered. It has written nothing.
    pub async fn connect(
        target: &Target,
        network: &Network,
        plan: Arc<Plan>,
        clock: Clock,
        warnings: &mut Vec<String>,
    ) -> Result<Self, RunError> {
        let failed = |error: Error| RunError(explain(&error, &target.namespace));
        let mut probes = Vec::new();
        for address in target
            .addresses
            .iter()
            .flat_map(|address| std::iter::repeat_n(address, target.probes_per_address()))
        {
            let (client, give_up) = (
                target.client(std::slice::from_ref(address)).map_err(failed)?,
                clock.now() + CONNECT_PATIENCE,
            );
            while let Err(error) = client.get(footprint::DATA_ID, &plan.group).await {
                if !matches!(error, Error::Unavailable(_)) || clock.now() >= give_up {
                    return Err(RunError(format!("the harness could not use {address}: {}", failed(error))));
                }
                tokio::time::sleep(RETRY_PAUSE).await;
            }
            probes.push((address.clone(), client));
        }
        let (all, mut token_renewal) = (Arc::new(target.server_list().map_err(failed)?), JoinSet::new());
        if let Some(login) = target.login.clone() {
            let authenticator = Authenticator::new(all.clone(), login);
            authenticator.ensure().await.map_err(failed)?;
            token_renewal.spawn(async move { authenticator.keep_fresh().await });
        }
        let writer = match &probes[..] {
            [(_, only)] => only.clone(),
            _ => target.client(&target.addresses).map_err(failed)?,
        };
        let for_fleet = Arc::new(all.by_way_of(&network.for_clients(&target.addresses)?).map_err(failed)?);
        let mut nodes = Self {
            for_fleet,
            last_stats: Mutex::default(),
            all,
            writer,
            probes,
            balanced: target.balanced_nodes.is_some(),
            write_in_doubt: Arc::default(),
            _token_renewal: token_renewal,
            plan,
        };
        if nodes.answer_as_several().await {
            nodes.balanced = true;
            warnings.push("several nodes answer at one address, and only one was read back: say how many with --load-balancer".to_owned());
        }
        Ok(nodes)
    }

    async fn answer_as_several(&self) -> bool {
        let mut boots = Vec::new();
        while boots.len() < BALANCER_PROBES
            && let Some(stats) = self.stats(&[]).await
        {
            boots.push(stats.into_iter().map(|node| node.boot_id).collect::<Vec<_>>());
        }
        boots.windows(2).any(|pair| pair[0] != pair[1])
    }

    /// Publishes the footprint, if there is one, and then version 0 of every key.
    pub async fn seed(&self, footprint: Option<&Footprint>, namespace: &str) -> Result<(), RunError> {
        let seeded = async {
            if let Some(footprint) = footprint {
                self.writer.publish(footprint::DATA_ID, &self.plan.group, &footprint.to_json()).await?;
            }
            self.write(0..self.plan.key_count(), &Version::Formal, Some(0)).await
        };
        seeded.await.map_err(|error| {
            RunError(format!("the server did not store the run's configs: {}", explain(&error, namespace)))
        })
    }

    /// Publishes the content of this number as a version of each key, or else removes the version.
    pub async fn write(
        &self,
        keys: Range<u32>,
        version: &Version,
        sequence: Option<u32>,
    ) -> Result<(), Error> {
        let write = async |key: u32| {
            let (writer, plan, version) = (self.writer.clone(), self.plan.clone(), version.clone());
            let in_doubt = self.write_in_doubt.clone().read_owned().await;
            // On a task of its own, so that its answer is awaited even if the run is cut short.
            let task = tokio::spawn(async move {
                let (data_id, group) = (plan.data_id(key), &plan.group);
                let outcome = match sequence {
                    Some(sequence) => {
                        writer
                            .publish_with(
                                data_id,
                                group,
                                &plan.text(key, sequence),
                                Publish { version, ..Publish::default() },
                            )
                            .await
                    }
                    None => writer.remove_version(data_id, group, &version).await,
                };
                in_doubt.fetch_or(matches!(outcome, Err(Error::Unknown(_))), Ordering::Relaxed);
                outcome
            });
            task.await.unwrap_or_else(|error| Err(Error::Unknown(error.to_string())))
        };
        stream::iter(keys).map(write).buffer_unordered(self.plan.calls_at_once()).try_collect().await
    }

    /// Waits for the writes that are out. False if one may still land.
    pub async fn writes_end(&self, patience: Duration) -> bool {
        tokio::time::timeout(patience, self.write_in_doubt.write())
            .await
            .is_ok_and(|in_doubt| !in_doubt.load(Ordering::Relaxed))
    }

    /// Removes the keys, and unless `writes_may_land` the footprint too.
    pub async fn remove(&self, footprint: &Footprint, writes_may_land: bool) -> Result<(), Error> {
        cleanup::remove_keys(&self.writer, &self.plan.group, footprint).await?;
        match writes_may_land {
            true => Err(Error::Unknown("a write was never answered, and may still land".to_owned())),
            false => cleanup::remove_footprint(&self.writer, &self.plan.group).await,
        }
    }

    /// Each probe's address, by its number.
    pub fn probes(&self) -> impl Iterator<Item = &Address> {
        self.probes.iter().map(|(address, _)| address)
    }

    pub async fn read(&self, probe: usize, key: u32) -> Result<Seen, Error> {
        let config = self.probes[probe].1.get(self.plan.data_id(key), &self.plan.group).await?;
        Ok(self.plan.identify(key, config.as_ref().map(|config| config.content())))
    }

    async fn stats_of(&self, node: usize) -> Option<ServerStats> {
        tokio::time::timeout(STATS_PATIENCE, self.all.only(node).stats()).await.ok()?.ok()
    }

    /// Call it before a node is stopped.
    pub async fn keep_last_stats(&self, node: usize) {
        let stats = self.stats_of(node).await;
        self.last_stats.lock().extend(stats);
    }

    /// The counters of every boot so far, if all nodes that are `alive` are confstorm servers that can be told apart.
    pub async fn stats(&self, alive: &[bool]) -> Option<Vec<ServerStats>> {
        if self.balanced {
            return None;
        }
        let asked = (0..self.all.count()).filter(|&node| alive.get(node) != Some(&false));
        let current = future::join_all(asked.map(|node| self.stats_of(node))).await;
        current.into_iter().chain(self.last_stats.lock().iter().cloned().map(Some)).collect()
    }
}

fn explain(error: &Error, namespace: &str) -> String {
    match error {
        Error::Denied(_) => format!(
            "{error} (CONFSTORM_USERNAME and CONFSTORM_PASSWORD must name a user who may read and write {namespace}:confstorm-*:*)"
        ),
        _ => error.to_string(),
    }
}
