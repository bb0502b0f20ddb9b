//! Removes what a run stored: at its own end, or later if it was killed.

use std::pin::pin;
use std::time::Duration;

use confstorm_client::{ConfigClient, Error, Version};
use futures_util::{StreamExt, stream};

use super::Target;
use crate::footprint::{DATA_ID, Footprint, GROUP_PREFIX};

/// Enough to share commits, and little for a server that others use.
const REMOVALS_AT_ONCE: usize = 64;
/// A server that throttles gets these pauses, in milliseconds, before a removal is given up.
const RETRY_PAUSES_MS: [u64; 4] = [100, 300, 1000, 2000];

async fn remove(client: &ConfigClient, data_id: &str, group: &str, version: &Version) -> Result<(), Error> {
    let mut pauses = RETRY_PAUSES_MS.into_iter();
    loop {
        match (client.remove_version(data_id, group, version).await, pauses.next()) {
            (Err(Error::Unavailable(_)), Some(pause)) => {
                tokio::time::sleep(Duration::from_millis(pause)).await
            }
            (outcome, _) => return outcome,
        }
    }
}

/// Only after all the keys: without it, nobody can find them.
pub(super) async fn remove_footprint(client: &ConfigClient, group: &str) -> Result<(), Error> {
    remove(client, DATA_ID, group, &Version::Formal).await
}

/// Goes on past a refusal, and stops when the server no longer answers.
pub(super) async fn remove_keys(
    client: &ConfigClient,
    group: &str,
    footprint: &Footprint,
) -> Result<(), Error> {
    let removal = async |(data_id, version): (String, _)| remove(client, &data_id, group, &version).await;
    let mut removals =
        pin!(stream::iter(footprint.versions()).map(removal).buffer_unordered(REMOVALS_AT_ONCE));
    let mut outcome = Ok(());
    while let Some(removal) = removals.next().await {
        if let Err(Error::Unavailable(_) | Error::Unknown(_)) = removal {
            return removal;
        }
        outcome = outcome.and(removal);
    }
    outcome
}

/// The runs that have keys on a target: killed ones, and those that are still going.
pub struct Leftovers(ConfigClient);

impl Leftovers {
    pub fn on(target: &Target) -> Result<Self, Error> {
        target.client(&target.addresses).map(Self)
    }

    /// Each one's group and footprint.
    pub async fn list(&self) -> Result<Vec<(String, Footprint)>, Error> {
        let mut runs = Vec::new();
        for listed in self.0.list().await?.into_iter().filter(|listed| listed.data_id == DATA_ID) {
            runs.extend(self.footprint(&listed.group).await?.map(|footprint| (listed.group, footprint)));
        }
        Ok(runs)
    }

    /// Returns the footprint, or `None` if the group is no run's. Nothing else is ever removed.
    pub async fn remove(&self, group: &str) -> Result<Option<Footprint>, Error> {
        let Some(footprint) = self.footprint(group).await? else { return Ok(None) };
        remove_keys(&self.0, group, &footprint).await?;
        remove_footprint(&self.0, group).await.map(|()| Some(footprint))
    }

    async fn footprint(&self, group: &str) -> Result<Option<Footprint>, Error> {
        if !group.starts_with(GROUP_PREFIX) {
            return Ok(None);
        }
        Ok(self.0.get(DATA_ID, group).await?.and_then(|config| Footprint::parse(config.content())))
    }
}
